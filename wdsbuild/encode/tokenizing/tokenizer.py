"""Text to ids and back, with a document's BOS and EOS."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self, TypedDict, Unpack

import numpy as np
import numpy.typing as npt

from wdsbuild.encode.tokenizing import engines, excerpts
from wdsbuild.encode.tokenizing.advice import advice_for_id, refuse_doubtful_ends
from wdsbuild.encode.tokenizing.engines import Engine, Ids
from wdsbuild.encode.tokenizing.files import read_files
from wdsbuild.encode.tokenizing.probe import GigatokenUnusable, checked_gigatoken
from wdsbuild.encode.tokenizing.vocabulary import Vocabulary
from wdsbuild.errors import SURROGATE, Error, UsageError, listing
from wdsbuild.long_text import Text

_LONGEST_UNIGRAM_WORD = 1 << 21
"""A Unigram model settles ties over a whole word. A longer word is cut, and may get another split of equal score."""
_LONGEST_JOINED = 1000
"""For texts of more bytes than this, on average, joining them costs more than a call for each."""
_MOST_SPACE_AFTER_EOS = 64


class _TokenizerKeywords(TypedDict, total=False):
    bos: str | None
    eos: str | None
    allow_special: bool
    engine: str


class Tokenizer:
    """Encodes documents as a build does.

    Truncation, padding and dropout that were saved with the tokenizer are ignored.

    Args:
        name: a hub name (`NAME` or `NAME@REVISION`), a folder, a tokenizer.json, or the built-in "bytes".
        bos: the token before each document, or "none". By default the tokenizer decides.
        eos: the token after each document, likewise. Either is required if the tokenizer's files disagree on it.
        allow_special: read special-token strings in a text as those tokens.
        engine: the library that encodes: "auto", "tokenizers" or "gigatoken".

    >>> tokenizer = Tokenizer("bytes")
    >>> tokenizer.encode("Hi").tolist()
    [72, 105, 256]
    >>> tokenizer.decode([72, 105, 256])
    'Hi<|endoftext|>'
    """

    bos_id: int | None
    """The id before each document, if any."""
    eos_id: int | None
    """The id after each document, if any."""
    pad_id: int
    """The tokenizer's pad token, else EOS, else 0."""
    vocab_size: int
    """The highest id plus one."""
    dtype: np.dtype[np.unsignedinteger]
    """uint16 if every id fits that, else uint32."""

    def __init__(
        self,
        name: str | os.PathLike[str],
        *,
        bos: str | None = None,
        eos: str | None = None,
        allow_special: bool = False,
        engine: str = "auto",
    ) -> None:
        if not isinstance(name, str | os.PathLike) or not os.fspath(name):
            raise UsageError(f"A tokenizer is named by a hub name, a path or 'bytes', not by {name!r:.80}.")
        files = read_files(os.fspath(name))
        self._set_up(os.fspath(name), files, bos=bos, eos=eos, allow_special=allow_special, engine=engine)
        refuse_doubtful_ends(self.vocabulary, bos, eos)

    @classmethod
    def from_files(cls, name: str, files: dict[str, bytes], **options: Unpack[_TokenizerKeywords]) -> Self:
        """A tokenizer of files that have been read already, given by base name.

        It takes a doubtful BOS or EOS, which a store may have been made with.
        """
        tokenizer = cls.__new__(cls)
        cls._set_up(tokenizer, name, files, **options)
        return tokenizer

    def _set_up(
        self,
        name: str,
        files: dict[str, bytes],
        *,
        bos: str | None = None,
        eos: str | None = None,
        allow_special: bool = False,
        engine: str = "auto",
    ) -> None:
        if engine not in ("auto", "tokenizers", "gigatoken"):
            raise UsageError(f"--engine takes one of auto, tokenizers, gigatoken, not {engine!r}.")
        vocabulary = Vocabulary(name, files)
        self._name = name
        self._files = files
        self.allow_special = allow_special
        self.vocabulary = vocabulary
        self._requested_engine = engine
        self._chosen_engine: str | None = None
        self._loaded: dict[tuple[str, bool], Engine] = {}
        self.vocab_size = vocabulary.size
        self.dtype = np.dtype(np.uint16 if vocabulary.size <= 1 << 16 else np.uint32)
        self.bos_id = vocabulary.own_bos_id if bos is None else self._id_of(bos, "--bos")
        self.eos_id = self._own_eos() if eos is None else self._id_of(eos, "--eos")
        pads = (vocabulary.role_id("pad_token"), self.eos_id, vocabulary.role_id("eos_token"), 0)
        self.pad_id = next(id for id in pads if id is not None)

    @property
    def fingerprint(self) -> str:
        """A hash of what decides a text's ids, apart from BOS, EOS and the engine."""
        return self.vocabulary.fingerprint

    @property
    def unknown_id(self) -> int | None:
        """The id of text that the tokenizer cannot spell. None if there is none, or if it serves as BOS or EOS."""
        unknown = self.vocabulary.unknown_id
        return None if unknown in (self.bos_id, self.eos_id) else unknown

    def encode(self, text: str) -> Ids:
        """A document's ids in `dtype`, with its BOS and EOS. A lone surrogate counts as U+FFFD."""
        if not isinstance(text, str):
            raise UsageError(f"Tokenizer.encode takes one str, not {type(text).__name__}.")
        return self.encode_documents([text])[0]

    def decode(self, ids: Iterable[int] | Ids) -> str:
        """The text of `ids`, with special tokens shown."""
        row = np.asarray(ids if hasattr(ids, "__len__") else list(ids))
        if row.ndim != 1 or not _are_ids(row, self.vocab_size):
            raise UsageError(f"Tokenizer.decode takes one row of ids from 0 to {self.vocab_size - 1:,}.")
        decoder = self._load(self._reference_engine, special=True)
        assert isinstance(decoder, engines.Tokenizers | engines.Utf8Bytes)
        return decoder.decode(row.tolist())

    def __repr__(self) -> str:
        return f"Tokenizer({self._name!r})"

    def __getstate__(self) -> dict[str, object]:
        """The files are pickled, and not what was loaded from them. The engine is chosen first, so copies agree."""
        self._engine_version()
        return self.__dict__ | {"_loaded": {}, "vocabulary": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        self.vocabulary = Vocabulary(self._name, self._files)
        here = engines.version_of(self._engine_name)
        if here != self.engine:
            raise Error(
                f"The tokenizer was set up with {self.engine}, but this process has {here}, whose ids may differ. "
                "Install the same version everywhere."
            )

    def encode_documents(self, texts: Sequence[Text]) -> tuple[Ids, npt.NDArray[np.int64]]:
        """The documents' ids end to end, each with its BOS and EOS, and how many each has."""
        rows = self.encode_bare(texts, special=self.allow_special)
        if self.allow_special:
            rows = list(map(self.without_own_ends, texts, rows))
        return self._as_documents(rows)

    def without_own_ends(self, text: Text, row: Ids) -> Ids:
        """The ids of `text` without a BOS at its start, and without an EOS that only white space follows."""
        if self.starts_with_bos(row):
            row = row[1:]
        eos = self._special_eos
        if eos and text[max(0, len(text) - len(eos) - _MOST_SPACE_AFTER_EOS) :].rstrip().endswith(eos):
            # The white space has a token for each byte at most, and perhaps one for a space that is put before it.
            start = max(0, len(row) - 3 * _MOST_SPACE_AFTER_EOS - 2)
            if len(places := np.flatnonzero(row[start:] == self.eos_id)):
                return row[: start + places[-1]]
        return row

    @cached_property
    def _special_eos(self) -> str | None:
        """The text of the EOS, if that is a special token."""
        return next((text for text, token in self.vocabulary.special.items() if token.id == self.eos_id), None)

    def _as_documents(self, rows: list[Ids]) -> tuple[Ids, npt.NDArray[np.int64]]:
        bos = np.array([] if self.bos_id is None else [self.bos_id], self.dtype)
        eos = np.array([] if self.eos_id is None else [self.eos_id], self.dtype)
        lengths = np.fromiter(map(len, rows), np.int64, len(rows)) + len(bos) + len(eos)
        arrays: list[Ids] = [np.empty(0, self.dtype)]
        if not len(bos):
            arrays += [eos] * (2 * len(rows))
            arrays[1::2] = rows
            return np.concatenate(arrays, dtype=self.dtype, casting="unsafe"), lengths
        for row in rows:
            arrays += bos, row, eos
        return np.concatenate(arrays, dtype=self.dtype, casting="unsafe"), lengths

    def encode_utf8(self, texts: Sequence[bytes]) -> tuple[Ids, npt.NDArray[np.int64]] | None:
        """As `encode_documents`, by a quicker way. None where the engine, the options or the texts rule that out."""
        engine = self._load(self._engine_name, special=self.allow_special)
        if not (isinstance(engine, engines.Gigatoken) and engine.joins and self.eos_id is not None and texts):
            return None
        if max(map(len, texts)) > excerpts.LONG:
            return None
        if sum(map(len, texts)) > _LONGEST_JOINED * len(texts):
            return self._as_documents(engine.encode(texts))
        joined = engine.encode_joined(texts, gap=1 if self.bos_id is None else 2)
        if joined is None:
            return None
        ids, gaps = joined[0].astype(self.dtype), joined[1]
        ids[gaps] = self.eos_id
        if self.bos_id is None:
            return ids, np.diff(gaps, prepend=-1)
        ids[gaps + 1] = self.bos_id
        return np.roll(ids, 1), np.diff(gaps, prepend=-2)  # The last BOS becomes the first document's.

    def starts_with_bos(self, row: Ids) -> bool:
        """Whether `row` has its BOS already. An ordinary token that was chosen as BOS is text, and does not count."""
        starts = len(row) > 0 and row[0] == self.bos_id
        return starts and any(token.id == self.bos_id for token in self.vocabulary.special.values())

    def encode_bare(self, texts: Sequence[Text], *, special: bool) -> list[Ids]:
        """Each text's ids, of any integer type, without BOS or EOS."""
        engine = self._load(self._engine_name, special=special)
        try:
            return self._encode_with(engine, texts)
        except (TypeError, UnicodeError):  # How the engines refuse a lone surrogate.
            return self._encode_with(engine, [without_surrogates(str(text)) for text in texts])

    def _encode_with(self, engine: Engine, texts: Sequence[Text]) -> list[Ids]:
        if max(map(len, texts), default=0) <= excerpts.LONG:
            return engine.encode(list(map(str, texts)))
        return [
            self._encode_long(engine, text) if len(text) > excerpts.LONG else engine.encode([str(text)])[0]
            for text in texts
        ]

    def _encode_long(self, engine: Engine, text: Text) -> Ids:
        longest_word = _LONGEST_UNIGRAM_WORD if self.vocabulary.kind == "Unigram" else 0

        def encode(excerpt: str) -> Ids:
            return engine.encode([excerpt])[0]

        ids = bytearray()
        for more in excerpts.encode_in_excerpts(encode, text, longest_word=longest_word):
            ids += more.astype(self.dtype).data
        return np.frombuffer(ids, self.dtype)

    @property
    def _reference_engine(self) -> str:
        """The engine whose ids are right by definition. It also decodes."""
        return "tokenizers" if self._files else "bytes"

    @property
    def engine(self) -> str:
        """The engine and its version."""
        return self._engine_version()

    @property
    def _engine_name(self) -> str:
        return self.engine.split()[0]

    def _engine_version(self) -> str:
        """Chooses the engine, if that has not been done."""
        if self._chosen_engine is None:
            self.choose_engine(self._requested_engine, [])
        assert self._chosen_engine
        return self._chosen_engine

    def choose_engine(self, requested: str, texts: list[str], *, special: bool = False) -> list[str]:
        """Choose and load the engine, and return what to tell the user.

        `texts` are the first documents; `special` says that templates will be encoded.
        """
        name = self._reference_engine
        lines = []
        # An engine is loaded either to read special-token strings as tokens, or as text. Templates may need both.
        modes = {self.allow_special, special or self.allow_special}
        if requested == "gigatoken" and not engines.has_gigatoken():
            raise Error("--engine gigatoken needs gigatoken. Run: pip install 'wdsbuild[fast]'")
        if requested == "gigatoken" or (requested == "auto" and self._files and engines.has_gigatoken()):
            try:
                checked = {mode: checked_gigatoken(self.vocabulary, mode, texts) for mode in modes}
                self._loaded = {("gigatoken", mode): engine for mode, engine in checked.items()}
                name = "gigatoken"
            except GigatokenUnusable as why:
                if requested == "gigatoken":
                    raise Error(f"gigatoken {why}{why.detail}. For {self._name}, pass --engine tokenizers.") from None
                lines.append(f"Using tokenizers, because gigatoken {why}.")
        if name == "tokenizers" and engines.has_slow_tokenizers():
            fast = "" if engines.has_gigatoken() or self.vocabulary.kind != "BPE" else "'wdsbuild[fast]' or "
            lines.append(f"{engines.version_of(name)} is slow. For the fast path, pip install {fast}'tokenizers>=1'.")
        self._load(name, special=any(modes))
        self._chosen_engine = engines.version_of(name)
        return lines

    def _load(self, name: str, *, special: bool) -> Engine:
        if (name, special) not in self._loaded:
            self._loaded[name, special] = engines.ENGINES[name](self.vocabulary, special)
        return self._loaded[name, special]

    def _own_eos(self) -> int:
        vocabulary = self.vocabulary
        id = vocabulary.role_id("eos_token")
        if id is not None:
            return id
        if vocabulary.appended:
            advice = f"Pass --eos '{vocabulary.token(vocabulary.appended[-1])}', which it appends to a text"
        else:
            advice = f"Pass --eos TOKEN{self._special_tokens_note()}"
        raise UsageError(f"The tokenizer {self._name} names no EOS among its tokens. {advice}, or --eos none.")

    def _id_of(self, token: str, flag: str) -> int | None:
        """The id of a token, spelled as in the vocabulary or as text."""
        if token == "none":
            return None
        if isinstance(token, str) and token == without_surrogates(token):
            if self._files and token in self.vocabulary.ids:
                return self.vocabulary.ids[token]
            [row] = self._load(self._reference_engine, special=True).encode([token])
            if len(row) == 1 and self.decode(row) == token:
                return int(row[0])
        refusal = f"{flag} {token!r} is not a token of {self._name}{self._special_tokens_note()}."
        advice = advice_for_id(self.vocabulary, flag, str(token))
        raise UsageError(f"{refusal} {advice}" if advice else refusal)

    def _special_tokens_note(self) -> str:
        special = self.vocabulary.special
        return f" (its special tokens are {listing(special)})" if special else ""


def _are_ids(row: Ids, vocab_size: int) -> bool:
    return not row.size or (row.dtype.kind in "iu" and bool(row.min() >= 0 and row.max() < vocab_size))


def without_surrogates(text: str) -> str:
    """`text` with U+FFFD for each surrogate, which UTF-8 cannot hold."""
    try:
        if not text.isascii():
            text.encode()  # Several times quicker than a search.
    except UnicodeError:
        return SURROGATE.sub("\ufffd", text)
    return text
