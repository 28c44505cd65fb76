"""--fim: documents in fill-in-the-middle order.

prefix middle suffix  ─▶  BOS <prefix sentinel> prefix <suffix sentinel> suffix <middle sentinel> middle EOS
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import msgspec
import numpy as np
import xxhash

from wdsbuild.encode.tokenizing.components import flattened
from wdsbuild.encode.tokenizing.files import TOKENIZER
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.encode.tokenizing.vocabulary import any_of
from wdsbuild.errors import UsageError, listing
from wdsbuild.long_text import LongText, Text
from wdsbuild.read.documents import Content, text_of
from wdsbuild.read.mappers import Mapper, TextMapper
from wdsbuild.rows import IDS, Array, Rows

_USUAL_SENTINELS = (
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, CodeGemma
    ("\u2581<PRE>", "\u2581<SUF>", "\u2581<MID>"),  # Code Llama
    ("<PRE>", "<SUF>", "<MID>"),
    ("<\uff5cfim\u2581begin\uff5c>", "<\uff5cfim\u2581hole\uff5c>", "<\uff5cfim\u2581end\uff5c>"),  # DeepSeek
)
_STAGES = ("normalizer", "piece_normalizer", "pre_tokenizer")
_NO_NORMALIZER: dict[str, object] = {"type": "Sequence", "normalizers": []}


@dataclass(frozen=True)
class FimEncoder:
    tokenizer: Tokenizer
    rate: float
    sentinels: tuple[str, ...]
    """Those of the prefix, the suffix and the middle, as `sentinels_of` gives them."""
    seed: int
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
        documents = [self._parts(text_of(content)) for content in contents]
        starts = self._encode_bare([parts[0] for parts in documents], self.tokenizer)
        rests = self._encode_bare([part for parts in documents for part in parts[1:]], self._within_text)
        dtype = self.tokenizer.dtype
        bos, eos = (
            np.array([] if id is None else [id], dtype) for id in (self.tokenizer.bos_id, self.tokenizer.eos_id)
        )
        before_prefix, before_suffix, before_middle = self._sentinel_ids.reshape(3, 1)
        arrays = [np.empty(0, dtype)]
        lengths = []
        for parts, start in zip(documents, starts):
            if len(parts) > 1:
                middle, suffix = islice(rests, 2)
                own = [bos, before_prefix, start, before_suffix, suffix, before_middle, middle, eos]
            elif self.tokenizer.allow_special:
                own = [bos, self.tokenizer.without_own_ends(parts[0], start), eos]
            else:
                own = [bos, start, eos]
            arrays += own
            lengths.append(sum(map(len, own)))
        return Rows({IDS: np.concatenate(arrays, dtype=dtype, casting="unsafe")}, np.array(lengths, np.int64))

    def _parts(self, text: Text) -> list[Text]:
        """The prefix, middle and suffix; or the text alone, if it is left whole."""
        cuts = cuts_of(text, self.rate, self.seed)
        if cuts is None or (self.tokenizer.allow_special and self._special_tokens.search(str(text))):
            return [text]
        bounds = zip((0, *cuts), (*cuts, len(text)))
        return [text.part(start, stop) if isinstance(text, LongText) else text[start:stop] for start, stop in bounds]

    def _encode_bare(self, texts: Sequence[Text], tokenizer: Tokenizer) -> Iterator[Array]:
        """Each text's ids. A sentinel that a text spells stays text, unless special tokens are allowed."""
        rows = tokenizer.encode_bare(texts, special=tokenizer.allow_special)
        for text, row in zip(texts, rows):
            is_forged = tokenizer is self.tokenizer and any(id in row for id in self._forgeable_ids)
            yield self._with_special_sentinels.encode_bare([text], special=False)[0] if is_forged else row

    @cached_property
    def _sentinel_ids(self) -> Array:
        return np.array([self.tokenizer.vocabulary.ids[token] for token in self.sentinels], self.tokenizer.dtype)

    @cached_property
    def _forgeable_ids(self) -> list[int]:
        """Those of the sentinels that are added but not special, as Qwen's. An engine finds these in any text."""
        vocabulary = self.tokenizer.vocabulary
        plain = [vocabulary.ids[token] for token in self.sentinels if token not in vocabulary.special]
        return [] if self.tokenizer.allow_special else plain

    @cached_property
    def _special_tokens(self) -> re.Pattern[str]:
        return any_of({*self.tokenizer.vocabulary.special, *self.sentinels})

    @cached_property
    def _with_special_sentinels(self) -> Tokenizer:
        return self._variant(leading_space=True)

    @cached_property
    def _within_text(self) -> Tokenizer:
        """For the middle and the suffix. The space that SentencePiece puts before a text would be a wrong one there."""
        vocabulary = self.tokenizer.vocabulary
        components = [one for stage in _STAGES for one in vocabulary.components(stage)]
        # Where white space is removed first, the space before each word is all that is left of it.
        if any(
            one.get("type") == "WhitespaceSplit" or one.get("whitespace_match") == "any_unicode" for one in components
        ):
            return self.tokenizer
        return self._variant(leading_space=False) if any(map(_without_leading_space, components)) else self.tokenizer

    def _variant(self, *, leading_space: bool) -> Tokenizer:
        """The tokenizer with its sentinels as special tokens, on the engine whose ids are right by definition."""
        vocabulary = self.tokenizer.vocabulary
        allow_special = self.tokenizer.allow_special
        file = msgspec.json.decode(vocabulary.engine_json(drop_special=not allow_special))
        file["added_tokens"] = [
            msgspec.structs.replace(token, special=token.special or token.content in self.sentinels)
            for token in vocabulary.added
        ]
        for stage in () if leading_space else _STAGES:
            for component in flattened(file.get(stage)):
                if changed := _without_leading_space(component):
                    component.clear()
                    component.update(changed)
            if file.get(stage) == _NO_NORMALIZER:  # A piece normalizer cannot be a sequence.
                file[stage] = None
        files = {TOKENIZER: msgspec.json.encode(file)}
        return Tokenizer.from_files(
            vocabulary.name, files, eos="none", allow_special=allow_special, engine="tokenizers"
        )


def _without_leading_space(component: dict[str, object]) -> dict[str, object] | None:
    """What replaces a component that puts a space before a text. None for any other."""
    match component:
        case {"type": "Prepend" | "PrefixSpace"}:
            return _NO_NORMALIZER
        case {"type": "ByteLevel", "add_prefix_space": True}:
            return component | {"add_prefix_space": False}
        case {"type": "Metaspace", "prepend": scheme}:  # As tokenizers 1.x saves it.
            return None if scheme == "never" else component | {"prepend": "never"}
        case {"type": "Metaspace"} if component.get("prepend_scheme") != "never":
            others = {key: value for key, value in component.items() if key != "add_prefix_space"}
            return others | {"prepend_scheme": "never"}
    return None


def cuts_of(text: Text, rate: float, seed: int) -> tuple[int, int] | None:
    """The characters at which the middle starts and stops. None for a text that is left whole.

    >>> cuts_of("def f(): return 1", rate=1, seed=0), cuts_of("def f(): return 1", rate=0, seed=0)
    ((4, 8), None)
    """
    # The routing value is a hash of the same text under the same seed. This one must say nothing about it.
    hashed = xxhash.xxh3_128_digest(text.encode())
    chance, *places = (xxhash.xxh3_64_intdigest(b"fim %d %d " % (seed, draw) + hashed) for draw in range(3))
    if chance >= rate * 2**64 or not len(text):
        return None
    start, stop = sorted(place % (len(text) + 1) for place in places)
    return start, stop


def sentinels_of(tokenizer: Tokenizer, given: str | None) -> tuple[str, ...]:
    """The three that --fim-tokens names, or else the tokenizer's own."""
    vocabulary = tokenizer.vocabulary
    added = {token.content: token.id for token in vocabulary.added}
    note = f"Its added tokens are: {listing(added) or 'none'}."
    if given is None:
        found = [usual for usual in _USUAL_SENTINELS if added.keys() >= set(usual)]
        if len(found) != 1:
            raise UsageError(
                f"--fim needs three sentinels, and the tokenizer {vocabulary.name} has "
                f"{'several sets' if found else 'none'} of the usual spellings, such as <fim_prefix>. Name them with "
                f"--fim-tokens PREFIX,SUFFIX,MIDDLE, or use a tokenizer that has them. {note}"
            )
        return found[0]
    sentinels = tuple(token.strip() for token in given.split(","))
    if len(sentinels) != 3 or len(set(sentinels)) != 3:
        raise UsageError(f"--fim-tokens takes three different tokens, as PREFIX,SUFFIX,MIDDLE, not {given!r:.200}.")
    for token in sentinels:
        if token not in added:
            why = "an ordinary token, which any text can give" if token in vocabulary.ids else "no token"
            raise UsageError(f"--fim-tokens names {token!r}, but in {vocabulary.name} that is {why}. {note}")
        if added[token] in (tokenizer.bos_id, tokenizer.eos_id, tokenizer.unknown_id):
            raise UsageError(f"--fim-tokens names {token!r}, which is the BOS, EOS or unknown token. Choose another.")
    return sentinels
