"""The `Encoder` protocol, the encoders of plain text and of raw records, and the table that chooses one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, cast

import msgspec
import numpy as np

from wdsbuild.encode.examples import ExampleEncoder, ExampleMapper, PairEncoder
from wdsbuild.encode.fim import FimEncoder, sentinels_of
from wdsbuild.encode.own_text import text_of_values
from wdsbuild.encode.template import TemplateMapper
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import BadData
from wdsbuild.options.table import Recipe
from wdsbuild.read.documents import Content, Several, Skip, Strings, text_of
from wdsbuild.read.mappers import Mapper, TextMapper
from wdsbuild.rows import IDS, Rows

# The `Encoder` protocol: what turns documents into columns of token ids.


class Encoder(Protocol):
    @property
    def columns(self) -> dict[str, str]:
        """The dtype of each column that `encode` gives. The ids come first."""

    @property
    def unknown_id(self) -> int | None:
        """The id of text that could not be encoded, if there can be any."""

    @property
    def template_fingerprint(self) -> str | None:
        """A hash of the template that renders records, if there is one."""

    @property
    def warnings(self) -> Sequence[str]:
        """Warnings about its template, for the user."""

    def mapper(self, text_key: str) -> Mapper:
        """What makes the content of a record."""

    def encode(self, contents: Sequence[Content]) -> Rows:
        """A row for each of the contents that its mapper made."""


# Plain text: each document's ids, with its BOS and EOS.


@dataclass(frozen=True)
class TextEncoder:
    tokenizer: Tokenizer
    template_fingerprint = None
    warnings = ()

    @property
    def columns(self) -> dict[str, str]:
        return {IDS: self.tokenizer.dtype.name}

    @property
    def unknown_id(self) -> int | None:
        return self.tokenizer.unknown_id

    def mapper(self, text_key: str) -> Mapper:
        return TextMapper(text_key)

    def encode(self, contents: Sequence[Content]) -> Rows:
        if isinstance(contents, Strings):
            ids, lengths = self.tokenizer.encode_utf8(contents.utf8) or self.tokenizer.encode_documents(contents)
        else:
            ids, lengths = self.tokenizer.encode_documents(list(map(text_of, contents)))
        return Rows({IDS: ids}, lengths)


# --tokenizer none: the "ids" of a document are its UTF-8 bytes, or its code points where samples are cut.


@dataclass(frozen=True)
class CharacterEncoder:
    dtype: str
    before: str
    after: str
    """What is put round each document."""
    template: ExampleMapper | None
    unknown_id = None
    warnings = ()

    @property
    def columns(self) -> dict[str, str]:
        return {IDS: self.dtype}

    @property
    def template_fingerprint(self) -> str | None:
        return self.template.fingerprint if self.template else None

    def mapper(self, text_key: str) -> Mapper:
        return self.template or TextMapper(text_key)

    def encode(self, contents: Sequence[Content]) -> Rows:
        return rows_of_text((f"{self.before}{text_of(content)}{self.after}" for content in contents), self.dtype)


def rows_of_text(texts: Iterable[str], dtype: str) -> Rows:
    """Each text as a row of UTF-8 bytes for uint8, or of code points for uint32."""
    encoded = [text.encode("utf-8" if dtype == "uint8" else "utf-32-le") for text in texts]
    lengths = np.array([len(data) for data in encoded], np.int64) // np.dtype(dtype).itemsize
    return Rows({IDS: np.frombuffer(b"".join(encoded), dtype)}, lengths)


# --raw: the "ids" of a document are the bytes of its whole record, as JSON.


@dataclass(frozen=True)
class RawRecord:
    json: str
    usual: Content | None
    """What the record would be in another split, if anything, so that its copies are found there."""
    routed_by = None
    remarks: frozenset[str] = frozenset()

    @property
    def text(self) -> str:
        return self.json if self.usual is None else str(text_of(self.usual))

    @property
    def own_text(self) -> str:
        if self.usual is None:
            return text_of_values([self.json])
        whole = self.usual.documents[-1] if isinstance(self.usual, Several) else self.usual
        return str(getattr(whole, "own_text", self.text))

    def __len__(self) -> int:
        return len(self.json)


@dataclass(frozen=True)
class RawMapper:
    """Keeps any record whole."""

    usual: Mapper
    expected_fields = ()
    columns = None
    advice = ""

    def __call__(self, record: object, /) -> RawRecord:
        try:
            json = msgspec.json.encode(record).decode()
        except (TypeError, ValueError, OverflowError) as error:
            raise BadData(f"the record cannot be stored as JSON ({error})") from None
        try:
            return RawRecord(json, self.usual(record))
        except (Skip, BadData):
            return RawRecord(json, None)


@dataclass(frozen=True)
class RawEncoder:
    usual: Encoder
    """The encoder of the other splits."""
    unknown_id = None
    warnings = ()

    @property
    def columns(self) -> dict[str, str]:
        return {IDS: "uint8"}

    @property
    def template_fingerprint(self) -> str | None:
        return self.usual.template_fingerprint

    def mapper(self, text_key: str) -> Mapper:
        return RawMapper(self.usual.mapper(text_key))

    def encode(self, contents: Sequence[Content]) -> Rows:
        return rows_of_text((cast(RawRecord, content).json for content in contents), "uint8")


# The table of the encoders.


def _pairs(options: Recipe, tokenizer: Tokenizer, handled_fields: Sequence[str]) -> Encoder | None:
    if not options.preference:
        return None
    from wdsbuild.encode.chat.pairs import PairMapper  # Only here, since importing Jinja takes time.

    return PairEncoder(tokenizer, PairMapper(tokenizer, options, handled_fields))


def _chat(options: Recipe, tokenizer: Tokenizer, handled_fields: Sequence[str]) -> Encoder | None:
    if not options.chat:
        return None
    from wdsbuild.encode.chat.mapper import ChatMapper

    return ExampleEncoder(tokenizer, ChatMapper(tokenizer, options, handled_fields), has_masks=True)


def _template(options: Recipe, tokenizer: Tokenizer, handled_fields: Sequence[str]) -> Encoder | None:
    mapper = _template_mapper(options, handled_fields)
    return ExampleEncoder(tokenizer, mapper, has_masks=options.completion is not None) if mapper else None


def _fim(options: Recipe, tokenizer: Tokenizer, handled_fields: Sequence[str]) -> Encoder | None:
    if not options.fim:
        return None
    # A store holds the cuts, so their seed is the one that a store records.
    return FimEncoder(tokenizer, options.fim, sentinels_of(tokenizer, options.fim_tokens), options.split_seed)


ENCODERS: list[Callable[[Recipe, Tokenizer, Sequence[str]], Encoder | None]] = [
    _pairs,
    _chat,
    _template,
    _fim,
    lambda options, tokenizer, handled_fields: TextEncoder(tokenizer),
]
"""Each gives its encoder, or None if the options do not ask for it. The first that gives one is used."""


def encoder_for(options: Recipe, tokenizer: Tokenizer | None, handled_fields: Sequence[str] = ()) -> Encoder:
    """The encoder that the options ask for, with its template checked. Without a tokenizer, text stays text.

    `handled_fields` are the paths that --where and --id-key use. The user has not overlooked those.
    """
    if tokenizer is not None:
        return next(encoder for make in ENCODERS if (encoder := make(options, tokenizer, handled_fields)))
    before, after = ("" if mark is None or mark == "none" else mark for mark in (options.bos, options.eos))
    return CharacterEncoder(
        "uint32" if options.concat_text else "uint8", before, after, _template_mapper(options, handled_fields)
    )


def _template_mapper(options: Recipe, handled_fields: Sequence[str]) -> TemplateMapper | None:
    if options.template is None:
        return None
    return TemplateMapper(
        options.template,
        options.completion,
        options.system_prompt,
        train_all=options.train_on == "all" or options.completion is None,
        allow_special=options.allow_special,
        handled_fields=handled_fields,
    )
