"""One section of a token store: a sealed file of columns. docs/format.md specifies it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise

import msgspec
import numpy as np

from wdsbuild import storage
from wdsbuild.errors import BadData, DamagedError, NotFoundError, redact, without_data
from wdsbuild.read.attributes import Attribute, Forms, merge_forms
from wdsbuild.read.batch import SCALARS, Batch
from wdsbuild.read.documents import BAD_RECORD, CONTAMINATED, Tally
from wdsbuild.rows import IDS, Array, Rows, gather, join
from wdsbuild.storage.sealed import Seal, SealedFile, SealedWriter
from wdsbuild.store.attributes import (
    AttributeWriter,
    decode_documents,
    decode_dropped,
    documents_column,
    dropped_column,
)
from wdsbuild.store.columns import LENGTH, Records, document_dtypes

STORE_VERSION = 2

_RECORDS = "records"
_LOCAL_GAP_BYTES = 1 << 16
_REMOTE_GAP_BYTES = 4 << 20
"""Two ranges are fetched in one read unless more than this lies between them."""


class Column(msgspec.Struct, array_like=True):
    dtype: str
    start: int
    stop: int


class Counts(msgspec.Struct):
    """What some sections hold."""

    tally: Tally = msgspec.field(default_factory=Tally)
    documents: int = 0
    tokens: int = 0
    unknown_tokens: int = 0
    ids: int = 0
    """How many records have one."""
    length_histogram: list[int] = []
    """Entry k counts the documents whose length is at least 2**k, and under 2**(k + 1)."""
    forms: Forms = {}
    """For each attribute, the forms of its values, which decide its type."""

    def add(self, other: "Counts") -> None:
        self.tally.add(other.tally)
        self.documents += other.documents
        self.tokens += other.tokens
        self.ids += other.ids
        self.forms = merge_forms([self.forms, other.forms])
        self.unknown_tokens += other.unknown_tokens
        self.length_histogram += [0] * (len(other.length_histogram) - len(self.length_histogram))
        for power, count in enumerate(other.length_histogram):
            self.length_histogram[power] += count


class Summary(msgspec.Struct):
    """A section's footer."""

    columns: dict[str, Column]
    counts: Counts
    input_bytes: int
    """How many of the input's stored bytes it was made from."""
    first_file: str | None
    last_file: str | None
    last_file_records: int
    repeats: int = 0
    """How many of the records that it counts are further documents of one record. `last_file_records` has none."""
    version: int = 1
    """The store version whose section it is."""
    attributes: dict[str, dict[str, int]] = {}
    """For each attribute, the forms of its values, each with the first document that has it."""


def length_histogram(lengths: Array) -> list[int]:
    """As `Counts` has it."""
    _, powers = np.frexp(lengths)
    return list(np.bincount(powers).tolist()[1:])


def upgrade_counts(counts: Counts) -> None:
    """Take a benchmark's words, and what bad records held, out of the counts of a store of version 1."""
    counts.tally = msgspec.structs.replace(counts.tally.to_store(), matches={})


def _upgraded_detail(reason: str, detail: str | None) -> str | None:
    """A detail of version 1, without a benchmark's words, a bad record's data or a filter's credentials."""
    if detail is None or reason == CONTAMINATED:
        return None
    return redact(without_data(detail) if reason == BAD_RECORD else detail)


class SectionWriter:
    """Writes the ids as they come, and the other columns at the end.

    `token_columns` gives the dtypes of those for each token, and `attributes` the types of the steps' attributes.
    `kept_fields` are attributes too, whose values tell their types.
    """

    def __init__(
        self,
        file: SealedWriter,
        token_columns: Mapping[str, str],
        attributes: Mapping[str, str],
        unknown_id: int | None,
        kept_fields: Sequence[str] = (),
    ) -> None:
        self._file = file
        vectors = {name: kind for name, kind in attributes.items() if kind not in SCALARS}
        self._dtypes = {**token_columns, **document_dtypes(token_columns), **vectors}
        self._kept_fields = kept_fields
        self._attributes = {name: AttributeWriter({kind: -1}) for name, kind in attributes.items() if kind in SCALARS}
        self._attributes |= {name: AttributeWriter() for name in kept_fields}
        self._unknown_id = unknown_id
        self._held: defaultdict[str, list[Array]] = defaultdict(list)
        self._records = Records()
        self._counts = Counts()

    def add_records(self, batch: Batch) -> None:
        for name, values in batch.attributes.items():
            if name in self._attributes:
                self._attributes[name].add_documents(values.tolist(), batch.has_cells and name in self._kept_fields)
            else:
                self._held[name].append(values)
        for name in self._attributes.keys() & batch.dropped_attributes:
            is_field = name in self._kept_fields
            for position, value in sorted(batch.dropped_attributes[name].items()):
                self._attributes[name].add_dropped(self._records.total + position, value, batch.has_cells, is_field)
        self._records.add(batch)
        self._counts.tally.add(batch.tally().to_store())
        self._counts.ids += len(batch.ids) - batch.ids.count(None)

    def add_documents(self, documents: Rows, document_columns: Mapping[str, Array]) -> None:
        ids = documents.columns[IDS]
        self._file.write(ids.astype(self._dtypes[IDS], copy=False))
        for name, values in {**documents.columns, **document_columns}.items():
            if name != IDS:
                self._held[name].append(values)
        self._counts.documents += len(documents)
        self._counts.tokens += documents.tokens
        if self._unknown_id is not None:
            self._counts.unknown_tokens += int(np.count_nonzero(ids == self._unknown_id))

    def finish(self, input_bytes: int) -> Summary:
        columns = {IDS: Column(self._dtypes[IDS], 0, self._file.size)}
        for name, dtype in self._dtypes.items():
            if name != IDS:
                start = self._file.size
                for part in self._held[name]:
                    self._file.write(part.astype(dtype, copy=False))
                columns[name] = Column(dtype, start, self._file.size)
        for name, writer in self._attributes.items():
            start = self._file.write(writer.encode_documents())
            columns[documents_column(name)] = Column("msgpack", start, self._file.size)
            start = self._file.write(writer.encode_dropped())
            columns[dropped_column(name)] = Column("msgpack", start, self._file.size)
        forms = {name: dict(sorted(writer.forms.items())) for name, writer in self._attributes.items()}
        self._counts.forms = merge_forms([forms])
        start = self._file.write(msgspec.json.encode(self._records))
        columns[_RECORDS] = Column("json", start, self._file.size)
        if self._held[LENGTH]:
            self._counts.length_histogram = length_histogram(join(self._held[LENGTH]))
        files = self._records.files
        if not files:
            return Summary(columns, self._counts, input_bytes, None, None, 0, version=STORE_VERSION, attributes=forms)
        repeats = self._records.repeats
        in_last_file = self._records.counts[-1]
        in_last_file -= len(repeats) - bisect_left(repeats, self._records.total - in_last_file)
        return Summary(
            columns, self._counts, input_bytes, files[0], files[-1], in_last_file, len(repeats), STORE_VERSION, forms
        )


class Section:
    """Reads a section. Damage raises a DamagedError that names the file, and ends with `remedy`."""

    def __init__(self, url: str, seal: Seal, remedy: str) -> None:
        self._url = url
        self._remedy = remedy
        with self._damage_named():
            self._file = SealedFile.open(url, Summary, seal)
        self.summary = self._file.summary
        if self.summary.version == 1:
            upgrade_counts(self.summary.counts)

    def documents(self, *names: str) -> list[Array]:
        """Columns that have a value for each document, fetched in one read."""
        columns = [self.summary.columns[name] for name in names]
        first = min(column.start for column in columns)
        data = self._read(first, max(column.stop for column in columns))
        return [np.frombuffer(data[column.start - first : column.stop - first], column.dtype) for column in columns]

    def attribute(self, name: str, kind: str) -> Attribute:
        """Each document's value of one of `summary.attributes`, in the type that the whole store gives it."""
        column = self.summary.columns[documents_column(name)]
        return decode_documents(self._read(column.start, column.stop), kind)

    def dropped_values(self, name: str, kind: str) -> dict[int, object]:
        """By position, the values of the records that hold no document."""
        column = self.summary.columns[dropped_column(name)]
        return decode_dropped(self._read(column.start, column.stop), kind)

    def rows(self, name: str, start: int, stop: int) -> Array:
        """A column of fixed width, as a row for each document from `start` up to `stop`. Only those are read."""
        column = self.summary.columns[name]
        row_bytes = (column.stop - column.start) // self.summary.counts.documents
        data = self._read(column.start + start * row_bytes, column.start + stop * row_bytes)
        return np.frombuffer(data, column.dtype).reshape(stop - start, -1)

    def tokens(self, names: Sequence[str], starts: Array, lengths: Array) -> Rows:
        """Rising ranges of the columns that have a value for each token. Each range becomes a row."""
        return Rows({name: self._ranges(self.summary.columns[name], starts, lengths) for name in names}, lengths)

    def records(self) -> Records:
        column = self.summary.columns[_RECORDS]
        records = msgspec.json.decode(self._read(column.start, column.stop), type=Records)
        if self.summary.version == 1:
            records.skipped = [(at, reason, _upgraded_detail(reason, detail)) for at, reason, detail in records.skipped]
        return records

    def check(self) -> None:
        """Read and check every byte."""
        with self._damage_named():
            self._file.check()

    def _ranges(self, column: Column, starts: Array, lengths: Array) -> Array:
        size = np.dtype(column.dtype).itemsize
        stops = starts + lengths
        widest_gap = _LOCAL_GAP_BYTES if storage.is_local(self._url) else _REMOTE_GAP_BYTES
        breaks = np.flatnonzero((starts[1:] - stops[:-1]) * size > widest_gap) + 1
        fetched = []
        for first, last in pairwise([0, *breaks.tolist(), len(starts)]):
            start = int(starts[first])
            data = self._read(column.start + start * size, column.start + int(stops[last - 1]) * size)
            fetched.append(gather(np.frombuffer(data, column.dtype), starts[first:last] - start, lengths[first:last]))
        return join(fetched)

    def _read(self, start: int, stop: int) -> memoryview:
        with self._damage_named():
            return self._file.read(start, stop)

    @contextmanager
    def _damage_named(self) -> Iterator[None]:
        try:
            yield
        except (BadData, NotFoundError) as fault:
            why = str(fault) if isinstance(fault, BadData) else "it is missing"
            error = DamagedError(f"{self._url} is damaged: {why}. {self._remedy}")
            error.fault = why
            raise error from None
