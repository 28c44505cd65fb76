"""Parquet and Arrow, as record batches of only the columns that are used."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from wdsbuild.errors import BadData
from wdsbuild.inputs.chunks import CHUNK_BYTES, MAX_RECORD_BYTES, Meter, reached, too_large
from wdsbuild.inputs.formats.arrow import ArrowRows
from wdsbuild.inputs.formats.arrow_slices import Slicer, has_dictionary
from wdsbuild.inputs.picking import Picker, matching, no_text, wanted
from wdsbuild.inputs.unwrap.streams import ByteReader, cut_short, damaged
from wdsbuild.long_text import LONG_BYTES

MAX_READ_ROWS = 4096
DICTIONARY_READ_ROWS = 1 << 16
DICTIONARY_READ_BYTES = 64 << 20

_MOST_GROWTH = 8
"""A read takes at most this many times the rows of the one before."""
_PAGE_OVERHEAD = 1.01
"""The size that a row group states includes the headers of its pages."""


@contextmanager
def _explained(kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError, MemoryError) as error:
        raise damaged(kind, error) from None


def used_columns(names: list[str], picker: Picker) -> list[str]:
    if picker.marks and not matching(names, picker.marks):
        raise no_text(names, picker)
    used = wanted(names, picker) or names
    if len(set(used)) < len(used):
        raise BadData(f'several columns are named "{max(used, key=used.count)}". Rename all but one')
    return used


def cut_record_batches(name: str, record_batches: Iterable[pa.RecordBatch]) -> Iterator[ArrowRows]:
    """Number the rows, and divide the record batches that are much larger than a chunk."""
    slicer = Slicer()
    return numbered(name, (rows for record_batch in record_batches for rows in slicer.slices(record_batch)))


def numbered(name: str, record_batches: Iterable[pa.RecordBatch], row: int = 1) -> Iterator[ArrowRows]:
    """Number the rows of record batches that a Slicer has cut, from `row` on."""
    try:
        for record_batch in record_batches:
            yield ArrowRows(name, record_batch.nbytes + record_batch.num_rows, record_batch, row)
            row += record_batch.num_rows
    except BadData as fault:
        raise (reached(fault, f"row {row}") if row > 1 else fault) from None


def row_group_sizes(file: IO[bytes]) -> list[tuple[int, int]]:
    """The rows of each row group of a Parquet file, and its bytes before compression."""
    import pyarrow.parquet as pq

    with _explained("Parquet"):
        metadata = pq.read_metadata(file)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        sizes = [(group.num_rows, group.total_byte_size) for group in groups]
        if sum(rows for rows, _ in sizes) != metadata.num_rows:
            raise ValueError("its row groups do not add up")
        return sizes


def parquet_batches(
    file: IO[bytes], picker: Picker, meter: Meter, groups: range | None = None
) -> Iterator[pa.RecordBatch]:
    """Of some row groups, or of all."""
    import pyarrow.parquet as pq

    with _explained("Parquet"):
        size = file.seek(0, os.SEEK_END)
        table = pq.ParquetFile(file, buffer_size=CHUNK_BYTES, pre_buffer=False, page_checksum_verification=True)
        columns = used_columns(table.schema_arrow.names, picker)
        if table.num_row_groups and columns and table.metadata.row_group(0).column(0).file_path:
            raise BadData("this Parquet file only sums up others, as Dask's and Spark's _metadata does. Name those")
        with_dictionary = any(has_dictionary(table.schema_arrow.field(name).type) for name in columns)
        slicer = Slicer()
        done = 0
        step = 1
        for group in groups or range(table.num_row_groups):
            stated = table.metadata.row_group(group)
            if stated.total_byte_size > _PAGE_OVERHEAD * MAX_RECORD_BYTES * max(stated.num_rows, 1):
                raise too_large()
            if with_dictionary:  # Each record batch gets a copy of the whole dictionary, so there must be few.
                fitting = stated.num_rows * DICTIONARY_READ_BYTES // max(stated.total_byte_size, 1)
                step = max(1, min(fitting, DICTIONARY_READ_ROWS))
            record_batches = table.iter_batches(step, [group], columns, use_threads=False)
            for record_batch in _releasing_pages(record_batches, stated.total_byte_size):
                if not with_dictionary:
                    # The stated sizes are those of encoded pages, so the rows' real size has to be found by reading.
                    step = _next_step(record_batch, step)
                    table.reader.set_batch_size(step)
                for rows in slicer.slices(record_batch):
                    done += rows.num_rows
                    meter.position = size * done // max(table.metadata.num_rows, done, 1)
                    yield rows
        metadata = table.metadata
        expected = sum(metadata.row_group(group).num_rows for group in groups) if groups else metadata.num_rows
        if done != expected:
            raise ValueError(f"{done:,} rows of {expected:,}")


def _next_step(last: pa.RecordBatch, step: int) -> int:
    """How many rows to read next: an eighth more than would fill a chunk, if they are like the last ones."""
    target_bytes = CHUNK_BYTES * 9 // 8
    fitting = -(-last.num_rows * target_bytes // max(last.nbytes, 1))
    return max(1, min(fitting, step * _MOST_GROWTH, MAX_READ_ROWS))


def _releasing_pages(record_batches: Iterator[pa.RecordBatch], group_bytes: int) -> Iterator[pa.RecordBatch]:
    """The record batches of a row group.

    If one is most of a large group, the rest are read before it is handed on.
    Until its group ends, pyarrow holds a huge record three more times.
    """
    for record_batch in record_batches:
        rest = []
        if LONG_BYTES < group_bytes < 2 * record_batch.nbytes:
            rest = list(record_batches)
            pa.default_memory_pool().release_unused()
        yield record_batch
        yield from rest


def arrow_file_batches(file: IO[bytes], picker: Picker, meter: Meter) -> Iterator[pa.RecordBatch]:
    with _explained("Arrow"):
        size = file.seek(0, os.SEEK_END)
        table = pa.ipc.open_file(file)
        columns = used_columns(table.schema.names, picker)
        slicer = Slicer()
        for index in range(table.num_record_batches):
            record_batch = _checked(table.get_batch(index), columns)
            start = size * index // table.num_record_batches
            stop = size * (index + 1) // table.num_record_batches
            yield from _metered(slicer, record_batch, meter, start, stop)


class _ArrowStream:
    """A file for pyarrow that raises on a short read. pyarrow itself accepts a table without its end marker."""

    closed = False

    def __init__(self, stream: ByteReader) -> None:
        self._stream = stream

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        if len(data) < size:
            raise cut_short()
        return data


def arrow_stream_batches(stream: ByteReader, picker: Picker, meter: Meter) -> Iterator[pa.RecordBatch]:
    with _explained("Arrow"):
        slicer = Slicer()
        start = 0
        while True:  # Streams may be concatenated.
            table = pa.ipc.open_stream(_ArrowStream(stream))
            columns = used_columns(table.schema.names, picker)
            for record_batch in table:
                yield from _metered(slicer, _checked(record_batch, columns), meter, start, meter.position)
                start = meter.position
            if not stream.peek(1):
                stream.some()  # Raises the fault, if that is what ended the data.
                return


def _metered(
    slicer: Slicer, record_batch: pa.RecordBatch, meter: Meter, start: int, stop: int
) -> Iterator[pa.RecordBatch]:
    """The slices of a record batch. The meter moves from `start` to `stop` in step, so that estimates are right."""
    done = 0
    for rows in slicer.slices(record_batch):
        done += rows.num_rows
        meter.position = start + (stop - start) * done // record_batch.num_rows
        yield rows


def _checked(record_batch: pa.RecordBatch, columns: list[str]) -> pa.RecordBatch:
    record_batch = record_batch.select(columns)
    record_batch.validate()
    for column in record_batch.columns:
        _check_offsets(column)
    return record_batch


def _check_offsets(array: pa.Array) -> None:
    """Raise if an offset is damaged. pyarrow uses offsets unchecked, so that would crash the process.

    Many record batches may share a dictionary, so the Slicer checks that, and only once.
    """
    if pa.types.is_dictionary(array.type):
        array.indices.validate(full=True)
    elif pa.types.is_struct(array.type) and has_dictionary(array.type):
        for index in range(array.type.num_fields):
            _check_offsets(array.field(index))
    elif isinstance(array, pa.ListArray | pa.LargeListArray) and len(array) and has_dictionary(array.type):
        offsets = array.offsets.to_numpy()
        if (offsets[1:] < offsets[:-1]).any():
            raise ValueError("the offsets of a list are out of order")
        _check_offsets(array.values)
    else:
        array.validate(full=True)
