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
from wdsbuild.read.batch import SCALARS, Batch
from wdsbuild.read.documents import BAD_RECORD, CONTAMINATED, Tally
from wdsbuild.rows import IDS, Array, Rows, gather, join
from wdsbuild.storage.sealed import Seal, SealedFile, SealedWriter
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

    def add(self, other: "Counts") -> None:
        self.tally.add(other.tally)
        self.documents += other.documents
        self.tokens += other.tokens
        self.ids += other.ids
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
    """

    def __init__(
        self,
        file: SealedWriter,
        token_columns: Mapping[str, str],
        attributes: Mapping[str, str],
        unknown_id: int | None,
    ) -> None:
        self._file = file
        self._dtypes = {**token_columns, **document_dtypes(token_columns), **attributes}
        self._unknown_id = unknown_id
        self._held: defaultdict[str, list[Array]] = defaultdict(list)
        self._records = Records()
        self._counts = Counts()

    def add_records(self, batch: Batch) -> None:
        self._records.add(batch)
        for name, values in batch.attributes.items():
            self._held[name].append(values)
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
                self._write_column(self._held[name], dtype)
                columns[name] = Column(dtype, start, self._file.size)
        start = self._file.write(msgspec.json.encode(self._records))
        columns[_RECORDS] = Column("json", start, self._file.size)
        if self._held[LENGTH]:
            self._counts.length_histogram = length_histogram(join(self._held[LENGTH]))
        files = self._records.files
        if not files:
            return Summary(columns, self._counts, input_bytes, None, None, 0, version=STORE_VERSION)
        repeats = self._records.repeats
        in_last_file = self._records.counts[-1]
        in_last_file -= len(repeats) - bisect_left(repeats, self._records.total - in_last_file)
        return Summary(
            columns, self._counts, input_bytes, files[0], files[-1], in_last_file, len(repeats), STORE_VERSION
        )

    def _write_column(self, parts: Sequence[Array], dtype: str) -> None:
        if dtype in SCALARS:
            self._file.write(msgspec.msgpack.encode([value for part in parts for value in part]))
        else:
            for part in parts:
                self._file.write(part.astype(dtype, copy=False))


def _decode_column(data: memoryview, dtype: str) -> Array:
    return np.array(msgspec.msgpack.decode(data), object) if dtype in SCALARS else np.frombuffer(data, dtype)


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
        return [_decode_column(data[column.start - first : column.stop - first], column.dtype) for column in columns]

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
