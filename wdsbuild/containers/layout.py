"""What a split's samples hold: the Layout that the manifest stores, and the kind of sample that follows from it.

There are five kinds: tokens, masked tokens, preference pairs, text and raw records. A kind says what is true of its
samples in every container. How a container stores each kind is in that container's own code.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from wdsbuild.errors import BadData
from wdsbuild.read.formats.shards import from_json
from wdsbuild.rows import IDS, MASK, PAIR_COLUMNS, SEGMENTS, SIDE, Array, Rows, join_pairs, segment_dtype, split_pair

_TEXT_FORMAT = "txt"
_RECORDS_FORMAT = "json"

FIELDS = "fields"
"""The part of a text sample that has its id and attributes, as a JSON object."""
_BEFORE_FIELDS = b"\xff"
"""UTF-8 has no such byte."""

SHARED_ROWS = "Documents that share a row attend to each other in ALiBi and hybrid models, and in some trainers."
"""For the lines that load a packed split."""

Arrangement = Literal["packed", "single", "left-padded", "pair"]
Unit = Literal["tokens", "characters", "bytes"]
Role = Literal["trained", "masked", "padding", "text", "prompt", "chosen", "rejected"]


class Layout(msgspec.Struct, frozen=True):
    format: str
    """The value of --format for ids, "txt" for text, and "json" for raw records."""
    dtype: Literal["uint8", "uint16", "uint32"]
    length: int | None
    """Tokens in every sample, or None where samples differ."""
    masks: bool = False
    """Whether samples also hold segment ids and a loss mask."""
    arrangement: Arrangement | msgspec.UnsetType = msgspec.UNSET
    """Whether a sample is several documents, one, one after padding, or a pair. Set where that decides the columns."""
    fields: tuple[tuple[str, str], ...] | msgspec.UnsetType = msgspec.UNSET
    """The name and type of each value that a text has beside it: its id, and then the attributes."""
    field_bytes: int | msgspec.UnsetType = msgspec.UNSET
    """No sample's fields are longer than this, as JSON."""

    def __post_init__(self) -> None:
        if self.length is not None and not 0 <= self.length < 2**31:
            raise ValueError(f"there is no such layout as {self}")

    @property
    def kind(self) -> "SampleKind":
        if self.format == _RECORDS_FORMAT:
            return RECORDS
        if self.format == _TEXT_FORMAT:
            return TEXTS
        if self.arrangement == "pair":
            return PAIRS
        return MASKED_TOKENS if self.masks else TOKENS

    @property
    def unit(self) -> Unit:
        return self.kind.unit(self)

    @property
    def columns(self) -> dict[str, str]:
        return self.kind.columns(self)

    @property
    def field_types(self) -> dict[str, str]:
        return dict(self.fields or ())

    @property
    def token_bytes(self) -> int:
        """The memory that one token takes, with its masks."""
        return sum(np.dtype(dtype).itemsize for dtype in self.columns.values())


def layout_of(recipe: Mapping[str, Any], vocab_size: int | None, split: str) -> Layout:
    """The layout that a recipe, as a manifest has it, gives a split. `vocab_size` is None without a tokenizer."""
    if split in (recipe.get("raw") or ()):
        return Layout(_RECORDS_FORMAT, "uint8", None)
    if vocab_size is None:
        return Layout(_TEXT_FORMAT, "uint32" if recipe["concat_text"] else "uint8", recipe["concat_text"])
    length = None if recipe["pack"] == "none" else recipe["seq_len"]
    dtype: Literal["uint16", "uint32"] = "uint16" if vocab_size <= 1 << 16 else "uint32"
    return Layout(recipe["format"], dtype, length, recipe["boundaries"], _arrangement(recipe))


def _arrangement(recipe: Mapping[str, Any]) -> Arrangement | msgspec.UnsetType:
    if recipe.get("preference"):
        return "pair"
    if recipe["format"] not in ("arrow", "parquet") or not recipe["boundaries"]:
        return msgspec.UNSET
    if recipe["pack"] not in ("pad", "none"):
        return "packed"
    return "left-padded" if recipe.get("pad_side") == "left" else "single"


class TokenCounts(NamedTuple):
    """What some samples add to the ledger, in their layout's unit."""

    written: int
    padding: int
    trained: int


class SampleKind:
    """Plain token ids, all of them trained. The other kinds override what differs.

    A kind's *columns* are its arrays in `Rows`. Its *parts* are the arrays of one sample as a reader gets them.
    """

    name = "tokens"
    """For messages. Splits can be mixed only if their kinds have the same name."""
    holds_tokens = True
    in_ledger = True
    """Whether its splits count towards the dataset's total of tokens."""
    has_aligned_parts = True
    """Whether every part is as long as the sample. If not, the parts' lengths add up to it."""
    roles: tuple[Role, ...] = ("trained",)

    def unit(self, layout: Layout) -> Unit:
        """What a sample's length counts."""
        return "tokens"

    def columns(self, layout: Layout) -> dict[str, str]:
        """The dtype of each column."""
        return {IDS: layout.dtype}

    def parts(self, layout: Layout) -> dict[str, str]:
        """The dtype of each part."""
        return self.columns(layout)

    def to_parts(self, row: dict[str, Array]) -> dict[str, Array]:
        return row

    def from_parts(self, parts: Mapping[str, list[Array]]) -> Rows:
        """`parts` has a list for each part, with an array for each sample."""
        columns = {name: np.concatenate(arrays) for name, arrays in parts.items()}
        return Rows(columns, np.array([len(ids) for ids in parts[IDS]], np.int64))

    def to_sample(self, row: dict[str, Array]) -> dict[str, Any]:
        """A row as `Dataset` returns it, in memory of its own."""
        return {name: part.astype(np.int64) for name, part in self.to_parts(row).items()}

    def role_indexes(self, row: dict[str, Array]) -> Array:
        """For each token, an index into `roles`."""
        return np.zeros(len(row[IDS]), np.uint8)

    def mask_first_tokens(self, samples: Rows) -> Rows:
        """If the samples have masks, mask each segment's first token: only another segment could predict it."""
        return samples

    def count(self, samples: Rows, layout: Layout) -> TokenCounts:
        return TokenCounts(written=samples.tokens, padding=0, trained=samples.tokens)

    def check(self, samples: Rows) -> None:
        """Raises BadData if the columns contradict each other."""


class MaskedTokens(SampleKind):
    """Token ids with segment ids, which are 0 for padding, and a loss mask."""

    roles = ("masked", "trained")

    def columns(self, layout: Layout) -> dict[str, str]:
        return {IDS: layout.dtype, SEGMENTS: segment_dtype(layout.length), MASK: "uint8"}

    def role_indexes(self, row: dict[str, Array]) -> Array:
        return row[MASK]

    def mask_first_tokens(self, samples: Rows) -> Rows:
        segments = samples.columns[SEGMENTS]
        mask = samples.columns[MASK].copy()
        mask[1:][segments[1:] != segments[:-1]] = 0
        mask[samples.offsets[:-1]] = 0
        return Rows(samples.columns | {MASK: mask}, samples.lengths)

    def count(self, samples: Rows, layout: Layout) -> TokenCounts:
        padding = samples.tokens - int(np.count_nonzero(samples.columns[SEGMENTS]))
        return TokenCounts(samples.tokens, padding, trained=int(np.count_nonzero(samples.columns[MASK])))

    def check(self, samples: Rows) -> None:
        mask = samples.columns[MASK]
        is_padding = samples.columns[SEGMENTS] == 0
        if mask.max() > 1 or mask[is_padding].any():
            raise BadData("a loss mask covers padding, or is not 0 or 1")


class Pairs(SampleKind):
    """A prompt, its chosen answer and its rejected one, end to end. Both answers are trained."""

    name = "preference pairs"
    has_aligned_parts = False
    roles = ("prompt", "chosen", "rejected")

    def columns(self, layout: Layout) -> dict[str, str]:
        return {IDS: layout.dtype, SIDE: "uint8"}

    def parts(self, layout: Layout) -> dict[str, str]:
        return dict.fromkeys(PAIR_COLUMNS, layout.dtype)

    def to_parts(self, row: dict[str, Array]) -> dict[str, Array]:
        return split_pair(row)

    def from_parts(self, parts: Mapping[str, list[Array]]) -> Rows:
        return join_pairs(list(zip(*parts.values())))

    def role_indexes(self, row: dict[str, Array]) -> Array:
        return row[SIDE]

    def count(self, samples: Rows, layout: Layout) -> TokenCounts:
        return TokenCounts(samples.tokens, padding=0, trained=int(np.count_nonzero(samples.columns[SIDE])))


class Texts(SampleKind):
    """UTF-8 bytes in the ids' column. Text that is cut to a fixed length is held as code points until it is written.

    If the layout has fields, they follow each text in its row, so that they go wherever the row does.
    """

    name = "text"
    holds_tokens = False
    key = "text"
    """Its name in a sample and in a batch."""

    def unit(self, layout: Layout) -> Unit:
        return "bytes" if layout.length is None else "characters"

    def to_parts(self, row: dict[str, Array]) -> dict[str, Array]:
        if row[IDS].dtype != np.uint8:
            return row
        text, _, fields = row[IDS].tobytes().partition(_BEFORE_FIELDS)
        return {IDS: np.frombuffer(text, np.uint8), FIELDS: np.frombuffer(fields, np.uint8)}

    def from_parts(self, parts: Mapping[str, list[Array]]) -> Rows:
        if FIELDS not in parts:
            return super().from_parts(parts)
        return text_rows((text.tobytes(), fields.tobytes()) for text, fields in zip(parts[IDS], parts[FIELDS]))

    def to_sample(self, row: dict[str, Array]) -> dict[str, Any]:
        text, _, fields = row[IDS].tobytes().partition(_BEFORE_FIELDS)
        return {self.key: text.decode(), **(from_json(fields) if fields else {})}

    def filler(self) -> object:
        """What stands for a sample in a batch that is not full."""
        return ""

    def count(self, samples: Rows, layout: Layout) -> TokenCounts:
        values = samples.columns[IDS]
        written = len(values)
        if layout.fields:
            written = sum(len(text) for text, _ in texts_and_fields(samples))
        if self.unit(layout) == "characters" and values.dtype == np.uint8:
            is_continuation = (values & 0b1100_0000) == 0b1000_0000
            written -= int(np.count_nonzero(is_continuation))
        return TokenCounts(written, padding=0, trained=written)


def text_rows(samples: Iterable[tuple[bytes, bytes]]) -> Rows:
    """A row for each text in UTF-8, with its fields as JSON. Those are empty if the layout has none."""
    rows = [text + _BEFORE_FIELDS + fields if fields else text for text, fields in samples]
    return Rows({IDS: np.frombuffer(b"".join(rows), np.uint8)}, np.fromiter(map(len, rows), np.int64, len(rows)))


def texts_and_fields(samples: Rows) -> Iterator[tuple[bytes, bytes]]:
    """What `text_rows` was given.

    >>> list(texts_and_fields(text_rows([(b"Hi.", b'{"id":"a"}')])))
    [(b'Hi.', b'{"id":"a"}')]
    """
    data = samples.columns[IDS].tobytes()
    for start, stop in pairwise(samples.offsets.tolist()):
        text, _, fields = data[start:stop].partition(_BEFORE_FIELDS)
        yield text, fields


class Records(Texts):
    """The records of a raw split, as JSON."""

    name = "raw records"
    in_ledger = False
    key = "record"

    def to_sample(self, row: dict[str, Array]) -> dict[str, Any]:
        return {self.key: json.loads(row[IDS].tobytes().decode())}

    def filler(self) -> object:
        return {}


TOKENS = SampleKind()
MASKED_TOKENS = MaskedTokens()
PAIRS = Pairs()
TEXTS = Texts()
RECORDS = Records()


def kind_of_tokens(columns: Collection[str]) -> SampleKind:
    """The kind of tokenized rows that have these columns. A token store's documents have no Layout to say it."""
    if SIDE in columns:
        return PAIRS
    return MASKED_TOKENS if MASK in columns else TOKENS
