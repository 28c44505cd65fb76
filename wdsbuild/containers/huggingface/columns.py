"""Samples to the columns that Hugging Face's trainers read, and back. A new kind of sample is a new `Columns`.

Arrays are made from buffers where that is simple, because `pyarrow.array` would import pandas too.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from wdsbuild.containers.huggingface import record_types
from wdsbuild.containers.huggingface.record_types import Column, RecordType, Type
from wdsbuild.containers.layout import PAIRS, RECORDS, TEXTS, Layout, text_rows, texts_and_fields
from wdsbuild.errors import BadData, InputError
from wdsbuild.read.formats.shards import from_json, to_json
from wdsbuild.rows import IDS, MASK, PAIR_COLUMNS, SEGMENTS, SIDE, Array, Rows, offsets_of, pair_lengths

if TYPE_CHECKING:
    import pyarrow

LABELS = "labels"
ATTENTION = "attention_mask"
POSITIONS = "position_ids"
SEQ_LENGTHS = "seq_lengths"
IGNORED = -100
"""The label of a token that is not trained."""
FIELD_DTYPES = {"text": "string", "integer": "int64", "number": "float64", "boolean": "bool", "null": "null"}
"""What Arrow and `datasets` call each type of a text's fields."""

_MASK_COLUMNS = {
    "single": (LABELS, ATTENTION),
    # SFTTrainer drops attention_mask. It needs seq_lengths to keep the example from attending to the padding before it.
    "left-padded": (LABELS, ATTENTION, SEQ_LENGTHS),
    # With an attention_mask, models would let the documents of a row attend to each other.
    "packed": (LABELS, POSITIONS, SEQ_LENGTHS),
}
_RECORD_TYPE_KEY = b"wdsbuild.record_type"


@dataclass(frozen=True)
class Columns(ABC):
    """The columns of one split."""

    layout: Layout

    @property
    @abstractmethod
    def dtypes(self) -> dict[str, str]:
        """The type of each column's items, by the name under which a reader finds it."""

    @property
    def names(self) -> list[str]:
        return list(self.dtypes)

    @property
    @abstractmethod
    def schema(self) -> "pyarrow.Schema": ...

    @abstractmethod
    def normalized(self, samples: Rows) -> Rows:
        """The samples as `to_rows` will give them back."""

    @abstractmethod
    def to_batch(self, samples: Rows) -> "pyarrow.RecordBatch":
        """The columns of samples, which have been `normalized`."""

    @abstractmethod
    def to_rows(self, batch: "pyarrow.RecordBatch") -> Rows:
        """The samples of a batch that has this `schema`."""


def columns_for(layout: Layout, record_type: RecordType | None = None) -> Columns:
    """`record_type` is that of a raw split. An empty one has none."""
    if layout.kind is RECORDS:
        return RecordColumns(layout, record_types.storable(record_type or RecordType({})))
    if layout.kind is TEXTS:
        return DocumentColumns(layout) if layout.fields else TextColumns(layout)
    return PairColumns(layout) if layout.kind is PAIRS else TokenColumns(layout)


def stored_record_type(schema: "pyarrow.Schema") -> RecordType:
    """The type that a shard of a raw split states."""
    try:
        return msgspec.json.decode((schema.metadata or {}).get(_RECORD_TYPE_KEY, b""), type=RecordType)
    except msgspec.DecodeError:
        raise BadData("it does not state its records' type") from None


class TokenColumns(Columns):
    """Each column is a list, as `datasets` would store a tokenizer's output."""

    @property
    def dtypes(self) -> dict[str, str]:
        arrangement = self.layout.arrangement
        names = [IDS] if arrangement is msgspec.UNSET else [IDS, *_MASK_COLUMNS[arrangement]]
        return {name: "int8" if name == ATTENTION else "int32" for name in names}

    @cached_property
    def schema(self) -> "pyarrow.Schema":
        import pyarrow

        items = {name: pyarrow.from_numpy_dtype(dtype) for name, dtype in self.dtypes.items()}
        return pyarrow.schema([(name, pyarrow.list_(item)) for name, item in items.items()])

    def normalized(self, samples: Rows) -> Rows:
        columns = self.layout.kind.mask_first_tokens(samples).columns
        typed = {name: columns[name].astype(dtype, copy=False) for name, dtype in self.layout.columns.items()}
        return Rows(typed, samples.lengths)

    def to_batch(self, samples: Rows) -> "pyarrow.RecordBatch":
        import pyarrow

        arrays = [self._column(name, samples) for name in self.schema.names]
        return pyarrow.RecordBatch.from_arrays(arrays, schema=self.schema)

    def to_rows(self, batch: "pyarrow.RecordBatch") -> Rows:
        ids, lengths = _from_lists(batch[IDS])
        if not lengths.all() or (self.layout.length is not None and (lengths != self.layout.length).any()):
            raise BadData("a row has the wrong length")
        columns = {IDS: ids}
        if self.layout.masks:
            columns[SEGMENTS] = self._segments(batch, lengths)
            columns[MASK] = _for_each_token(batch[LABELS], lengths) != IGNORED
        return self.normalized(Rows(columns, lengths))

    def _column(self, name: str, samples: Rows) -> "pyarrow.Array":
        if name == SEQ_LENGTHS:  # They must add up to the row, so padding has a length too.
            starts = _run_starts(samples)
            lengths = np.diff(starts, append=samples.tokens).astype(np.int32)
            return _to_lists(lengths, np.searchsorted(starts, samples.offsets))
        if name == POSITIONS:
            return _to_lists(_positions(samples), samples.offsets)
        if name == ATTENTION:
            return _to_lists((samples.columns[SEGMENTS] != 0).view(np.int8), samples.offsets)
        values = samples.columns[IDS].astype(np.int32)
        if name == LABELS:
            values[samples.columns[MASK] == 0] = IGNORED
        return _to_lists(values, samples.offsets)

    def _segments(self, batch: "pyarrow.RecordBatch", lengths: Array) -> Array:
        if self.layout.arrangement != "packed":
            return np.asarray(_for_each_token(batch[ATTENTION], lengths) != 0)
        run_lengths, runs_in_row = _from_lists(batch[SEQ_LENGTHS])
        if run_lengths.sum() != lengths.sum() or run_lengths.min() < 1:
            raise BadData(f"its {SEQ_LENGTHS} do not add up to its rows")
        numbers = np.arange(1, len(run_lengths) + 1) - np.repeat(offsets_of(runs_in_row)[:-1], runs_in_row)
        is_document = _for_each_token(batch[POSITIONS], lengths)[offsets_of(run_lengths)[:-1]] == 0
        return np.repeat((numbers * is_document).astype(self.layout.columns[SEGMENTS]), run_lengths)


class PairColumns(TokenColumns):
    @property
    def dtypes(self) -> dict[str, str]:
        return dict.fromkeys(PAIR_COLUMNS, "int32")

    def to_rows(self, batch: "pyarrow.RecordBatch") -> Rows:
        columns = {name: _from_lists(batch[name]) for name in PAIR_COLUMNS}
        parts = {name: np.split(ids, np.cumsum(lengths[:-1])) for name, (ids, lengths) in columns.items()}
        return self.normalized(PAIRS.from_parts(parts))

    def _column(self, name: str, samples: Rows) -> "pyarrow.Array":
        side = PAIR_COLUMNS.index(name)
        ids = samples.columns[IDS][samples.columns[SIDE] == side]
        return _to_lists(ids.astype(np.int32), offsets_of(pair_lengths(samples)[:, side]))


class TextColumns(Columns):
    @property
    def dtypes(self) -> dict[str, str]:
        return {"text": self.layout.dtype}

    @cached_property
    def schema(self) -> "pyarrow.Schema":
        import pyarrow

        return pyarrow.schema([("text", pyarrow.string())])

    def normalized(self, samples: Rows) -> Rows:
        """UTF-8 bytes, also where the samples were cut as code points."""
        if samples.columns[IDS].dtype == np.uint8:
            return samples
        texts = (row.astype("<u4").tobytes().decode("utf-32-le") for row in samples.matrix(IDS))
        return _rows_of_bytes(text.encode() for text in texts)

    def to_batch(self, samples: Rows) -> "pyarrow.RecordBatch":
        import pyarrow

        buffers = [None, _offset_buffer(samples.offsets), pyarrow.py_buffer(samples.columns[IDS])]
        texts = pyarrow.Array.from_buffers(pyarrow.string(), len(samples), buffers)
        return pyarrow.RecordBatch.from_arrays([texts], schema=self.schema)

    def to_rows(self, batch: "pyarrow.RecordBatch") -> Rows:
        return _rows_of_bytes((text or "").encode() for text in batch["text"].to_pylist())


class DocumentColumns(TextColumns):
    """The text, and a column for each of the layout's fields."""

    @property
    def names(self) -> list[str]:
        return ["text", *self.layout.field_types]

    @cached_property
    def schema(self) -> "pyarrow.Schema":
        import pyarrow

        types = {"text": "text"} | self.layout.field_types
        return pyarrow.schema([(name, pyarrow.type_for_alias(FIELD_DTYPES[kind])) for name, kind in types.items()])

    def to_batch(self, samples: Rows) -> "pyarrow.RecordBatch":
        import pyarrow

        _offset_buffer(samples.offsets)  # Refuses a document that is too long.
        records = [{"text": text, **from_json(fields)} for text, fields in texts_and_fields(samples)]
        return pyarrow.RecordBatch.from_pylist(records, self.schema)

    def to_rows(self, batch: "pyarrow.RecordBatch") -> Rows:
        records = batch.to_pylist()
        return text_rows(((record.pop("text") or "").encode(), to_json(record)) for record in records)


@dataclass(frozen=True)
class RecordColumns(Columns):
    """A column for each field of a raw split's records. They come back as they were, but for the order of keys."""

    record_type: RecordType

    @property
    def dtypes(self) -> dict[str, str]:
        """The columns are known only from the records, so a record counts as its JSON."""
        return {"the records' fields": self.layout.dtype}

    @cached_property
    def schema(self) -> "pyarrow.Schema":
        import pyarrow

        fields = [
            (name, pyarrow.json_() if column.is_json else _arrow_type(column.type))
            for name, column in self.record_type.columns.items()
        ]
        return pyarrow.schema(fields, {_RECORD_TYPE_KEY: msgspec.json.encode(self.record_type)})

    def normalized(self, samples: Rows) -> Rows:
        return _rows_of_bytes(map(_json, record_types.records_of(samples)))

    def to_batch(self, samples: Rows) -> "pyarrow.RecordBatch":
        import pyarrow

        records = list(record_types.records_of(samples))
        if self.record_type.is_wrapped:
            records = [dict.fromkeys(self.record_type.columns, record) for record in records]
        arrays = []
        for field, column in zip(self.schema, self.record_type.columns.values()):
            if column.is_json:
                values = [_json(record[field.name]) if field.name in record else None for record in records]
            else:
                values = [record.get(field.name) for record in records]
            arrays.append(pyarrow.array(values, field.type))
        return pyarrow.RecordBatch.from_arrays(arrays, schema=self.schema)

    def to_rows(self, batch: "pyarrow.RecordBatch") -> Rows:
        records: list[Any] = [self._record(row) for row in batch.to_pylist()]
        if self.record_type.is_wrapped:
            records = [value for record in records for value in record.values()]
        return _rows_of_bytes(map(_json, records))

    def _record(self, row: dict[str, Any]) -> dict[str, object]:
        return {
            name: _field_value(row[name], column)
            for name, column in self.record_type.columns.items()
            if row[name] is not None or not column.has_gaps
        }


def _field_value(stored: Any, column: Column) -> object:
    return msgspec.json.decode(stored or "null") if column.is_json else record_types.restored(stored, column.type)


def _json(value: object) -> bytes:
    return msgspec.json.encode(value, order="sorted")


def _arrow_type(type_: Type) -> "pyarrow.DataType":
    import pyarrow

    if isinstance(type_, list):
        return pyarrow.list_(_arrow_type(type_[0]))
    if isinstance(type_, dict):
        return pyarrow.struct([(key, _arrow_type(own)) for key, own in type_.items()])
    if type_ in (record_types.INT, record_types.LONG):
        return pyarrow.int64()
    if type_ in (record_types.FRACTION, record_types.FLOAT, record_types.NUMBER):
        return pyarrow.float64()
    return pyarrow.type_for_alias(type_)


def _run_starts(samples: Rows) -> Array:
    """Where each piece of a document, and each stretch of padding, starts among all the samples' tokens."""
    segments = samples.columns[SEGMENTS]
    is_start = np.ones(len(segments), bool)
    np.not_equal(segments[1:], segments[:-1], out=is_start[1:])
    is_start[samples.offsets[:-1]] = True
    return np.flatnonzero(is_start)


def _positions(samples: Rows) -> Array:
    """Each token's distance from the latest document's start. Padding counts on, which tells it from a document."""
    runs = _run_starts(samples)
    starts = runs[samples.columns[SEGMENTS][runs] != 0].astype(np.int32)
    positions = np.arange(samples.tokens, dtype=np.int32)
    positions -= np.repeat(starts, np.diff(starts, append=samples.tokens))
    return positions


def _rows_of_bytes(rows: Iterable[bytes]) -> Rows:
    held = list(rows)
    return Rows({IDS: np.frombuffer(b"".join(held), np.uint8)}, np.array([len(row) for row in held], np.int64))


def _offset_buffer(offsets: Array) -> "pyarrow.Buffer":
    import pyarrow

    if offsets[-1] >= 2**31:
        raise InputError("A document is too long for Arrow or Parquet, whose limit is 2**31. Use --format npy.")
    return pyarrow.py_buffer(offsets.astype(np.int32))


def _to_lists(values: Array, offsets: Array) -> "pyarrow.Array":
    import pyarrow

    item = pyarrow.from_numpy_dtype(values.dtype)
    items = pyarrow.Array.from_buffers(item, len(values), [None, pyarrow.py_buffer(values)])
    buffers = [None, _offset_buffer(offsets)]
    return pyarrow.Array.from_buffers(pyarrow.list_(item), len(offsets) - 1, buffers, children=[items])


def _from_lists(lists: "pyarrow.ListArray") -> tuple[Array, Array]:
    """The values end to end, and each list's length."""
    offsets = _from_integers(lists.offsets).astype(np.int64)
    return _from_integers(lists.values)[offsets[0] : offsets[-1]], np.diff(offsets)


def _from_integers(integers: "pyarrow.Array") -> Array:
    dtype = np.dtype(str(integers.type))
    return np.frombuffer(integers.buffers()[1] or b"", dtype, len(integers), integers.offset * dtype.itemsize)


def _for_each_token(lists: "pyarrow.ListArray", lengths: Array) -> Array:
    values, own_lengths = _from_lists(lists)
    if not np.array_equal(own_lengths, lengths):
        raise BadData("the columns of a row differ in length")
    return values
