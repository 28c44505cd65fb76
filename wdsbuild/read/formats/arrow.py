"""The Parquet and Arrow formats. pyarrow is slow to import, so arrow_batches.py is imported only when needed."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING, Any, cast

from wdsbuild import storage
from wdsbuild.errors import BadData, first_line
from wdsbuild.long_text import LONG_BYTES, Text
from wdsbuild.options.table import Reading
from wdsbuild.read.chunks import ByteCounter, Fragment
from wdsbuild.read.files import InputFile, StoredFile
from wdsbuild.read.formats.base import Format, OpenFile
from wdsbuild.read.formats.records import MayHaveSurrogates, from_utf8, too_deep
from wdsbuild.read.mappers import Mapper
from wdsbuild.rows import offsets_of
from wdsbuild.storage.base import Entry

if TYPE_CHECKING:
    import pyarrow as pa

_ARROW_ROWS_AT_ONCE = 64


@dataclass(slots=True)
class ArrowRows(Fragment):
    """An Arrow record batch."""

    record_batch: "pa.RecordBatch"
    first: int
    within: str = ""
    """What `first` counts from, if that is not the start."""

    def place(self, index: int) -> str:
        return f"{self.name}, row {self.first + index}{self.within}"

    def records(self, text_key: str | None) -> Iterator[tuple[int, object]]:
        return enumerate(_arrow_records(self.record_batch))

    def columns_at(self, paths: tuple[str, ...]) -> list[list[Any]] | None:
        from wdsbuild.read.formats.arrow_values import plain_column

        if self.size > LONG_BYTES or any("." in path or path not in self.record_batch.schema.names for path in paths):
            return None
        columns = [plain_column(self.record_batch.column(path)) for path in paths]
        return None if None in columns else cast(list[list[Any]], columns)

    def texts(self, text_key: str) -> Sequence[Text | None] | None:
        if "." in text_key or self.record_batch.schema.names != [text_key]:
            return None
        column = self.record_batch.column(0)
        if str(column.type) not in ("string", "large_string"):
            return None
        if self.size > LONG_BYTES:
            return [from_utf8(memoryview(cell.as_buffer())) if cell.is_valid else None for cell in column]
        return list(column.to_pylist())


def _arrow_records(record_batch: "pa.RecordBatch") -> Iterator[object]:
    from wdsbuild.read.formats.arrow_values import has_json, row_decoder

    decoder = row_decoder(record_batch.schema)
    rows = _arrow_rows(record_batch)
    may_have_surrogates = has_json(record_batch.schema)
    return (_decoded_row(row, decoder, may_have_surrogates) for row in rows) if decoder else rows


def _decoded_row(row: object, decoder: Callable[[object], object], may_have_surrogates: bool) -> object:
    if isinstance(row, BadData):
        return row
    try:
        return MayHaveSurrogates(decoder(row)) if may_have_surrogates else decoder(row)
    except RecursionError:
        return too_deep()
    except (ValueError, TypeError) as error:
        return BadData(f"a JSON or map value cannot be read ({first_line(error)}). Mend or remove the row")


def _arrow_rows(record_batch: "pa.RecordBatch") -> Iterator[object]:
    # In slices, since the check for a file's fields wants only the first row.
    for at in range(0, record_batch.num_rows, _ARROW_ROWS_AT_ONCE):
        rows = record_batch.slice(at, _ARROW_ROWS_AT_ONCE)
        try:
            yield from rows.to_pylist()
        except (ValueError, OverflowError, LookupError):
            yield from (_arrow_record(rows.slice(index, 1)) for index in range(rows.num_rows))


def _arrow_record(row: "pa.RecordBatch") -> object:
    try:
        return row.to_pylist()[0]
    except (ValueError, OverflowError, LookupError) as error:
        return BadData(f"a value cannot be read ({first_line(error)}). Mend or remove the row")


def _cut_parquet(file: OpenFile) -> Iterator[ArrowRows]:
    from wdsbuild.read.formats import arrow_batches

    with file.seekable() as (opened, counter):
        yield from arrow_batches.numbered(file.name, arrow_batches.parquet_batches(opened, file.mapper, counter))


def _cut_arrow_file(file: OpenFile) -> Iterator[ArrowRows]:
    from wdsbuild.read.formats import arrow_batches

    with file.seekable() as (opened, counter):
        yield from arrow_batches.numbered(file.name, arrow_batches.arrow_file_batches(opened, file.mapper, counter))


def _cut_arrow_stream(file: OpenFile) -> Iterator[ArrowRows]:
    from wdsbuild.read.formats import arrow_batches

    counter = ByteCounter() if file.is_wrapped else file.counter
    return arrow_batches.numbered(file.name, arrow_batches.arrow_stream_batches(file.stream, file.mapper, counter))


@dataclass
class _RowGroups(InputFile):
    entry: Entry = field(kw_only=True)
    groups: range = field(kw_only=True)
    rows_before: int = field(kw_only=True)

    def contents(self, mapper: Mapper, counter: ByteCounter, peeking: bool) -> Iterator[Fragment]:
        from wdsbuild.read.formats import arrow_batches

        with storage.open_seekable(self.entry) as file:
            record_batches = arrow_batches.parquet_batches(file, mapper, counter, self.groups)
            yield from arrow_batches.numbered(self.name, record_batches, self.rows_before + 1)


def _row_groups(file: StoredFile, first: Fragment, reading: Reading, part_bytes: int) -> list[InputFile]:
    from wdsbuild.read.formats import arrow_batches

    if storage.read(file.entry, 0, 4) != b"PAR1":
        return []
    with file.open_seekable() as opened:
        sizes = arrow_batches.row_group_sizes(opened)
    first_rows = offsets_of([rows for rows, _ in sizes]).tolist()
    first_bytes = offsets_of([size for _, size in sizes]).tolist()
    parts: list[InputFile] = []
    for part, (_, numbers) in enumerate(groupby(range(len(sizes)), lambda group: first_bytes[group] // part_bytes)):
        own = list(numbers)
        groups = range(own[0], own[-1] + 1)
        rows_before = first_rows[groups.start]
        size = (file.size or 0) * (first_rows[groups.stop] - rows_before) // first_rows[-1]
        parts.append(
            _RowGroups(
                file.name,
                file.url,
                size,
                portable=True,
                part=part,
                entry=file.entry,
                groups=groups,
                rows_before=rows_before,
            )
        )
    return parts


PARQUET = Format(
    name="Parquet",
    suffixes=("parquet", "parq", "pq"),
    magic=re.compile(rb"PAR1\x15"),
    cut=_cut_parquet,
    split=_row_groups,
)
ARROW = Format(
    name="Arrow",
    suffixes=("arrow", "arrows", "feather", "ipc"),
    magic=re.compile(rb"ARROW1\x00\x00"),
    cut=_cut_arrow_file,
)
ARROW_STREAM = Format(
    name="Arrow stream",
    suffixes=(),
    magic=re.compile(rb"\xff\xff\xff\xff...\x00", re.DOTALL),
    cut=_cut_arrow_stream,
)
