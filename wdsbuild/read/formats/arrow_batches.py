"""Parquet and Arrow, as small record batches of only the columns that are used."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa

from wdsbuild.errors import BadData
from wdsbuild.long_text import LONG_BYTES
from wdsbuild.read.chunks import CHUNK_BYTES, MAX_RECORD_BYTES, ByteCounter, reached, too_large
from wdsbuild.read.formats.arrow import ArrowRows
from wdsbuild.read.mappers import Mapper, matching, no_text, wanted
from wdsbuild.read.unwrap.streams import ByteReader, cut_short, damaged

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


def used_columns(names: list[str], mapper: Mapper) -> list[str]:
    if mapper.expected_fields and not matching(names, mapper.expected_fields):
        raise no_text(names, mapper)
    used = wanted(names, mapper) or names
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
    file: IO[bytes], mapper: Mapper, counter: ByteCounter, groups: range | None = None
) -> Iterator[pa.RecordBatch]:
    """Of some row groups, or of all."""
    import pyarrow.parquet as pq

    with _explained("Parquet"):
        size = file.seek(0, os.SEEK_END)
        table = pq.ParquetFile(file, buffer_size=CHUNK_BYTES, pre_buffer=False, page_checksum_verification=True)
        columns = used_columns(table.schema_arrow.names, mapper)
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
                    counter.position = size * done // max(table.metadata.num_rows, done, 1)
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


def arrow_file_batches(file: IO[bytes], mapper: Mapper, counter: ByteCounter) -> Iterator[pa.RecordBatch]:
    with _explained("Arrow"):
        size = file.seek(0, os.SEEK_END)
        table = pa.ipc.open_file(file)
        columns = used_columns(table.schema.names, mapper)
        slicer = Slicer()
        for index in range(table.num_record_batches):
            record_batch = _checked(table.get_batch(index), columns)
            start = size * index // table.num_record_batches
            stop = size * (index + 1) // table.num_record_batches
            yield from _counted(slicer, record_batch, counter, start, stop)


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


def arrow_stream_batches(stream: ByteReader, mapper: Mapper, counter: ByteCounter) -> Iterator[pa.RecordBatch]:
    with _explained("Arrow"):
        slicer = Slicer()
        start = 0
        while True:  # Streams may be concatenated.
            table = pa.ipc.open_stream(_ArrowStream(stream))
            columns = used_columns(table.schema.names, mapper)
            for record_batch in table:
                yield from _counted(slicer, _checked(record_batch, columns), counter, start, counter.position)
                start = counter.position
            if not stream.peek(1):
                stream.some()  # Raises the fault, if that is what ended the data.
                return


def _counted(
    slicer: "Slicer", record_batch: pa.RecordBatch, counter: ByteCounter, start: int, stop: int
) -> Iterator[pa.RecordBatch]:
    """The slices of a record batch. The counter moves from `start` to `stop` in step, so that estimates are right."""
    done = 0
    for rows in slicer.slices(record_batch):
        done += rows.num_rows
        counter.position = start + (stop - start) * done // record_batch.num_rows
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


# Cutting Arrow record batches into small ones that own their data.
#
# A slice of a dictionary or view array keeps all of its parent's strings, and its `nbytes` counts them all. So rows are
# measured by what they hold once decoded, and such arrays are rewritten as plain ones.


_WINDOW_ROWS = 1 << 16
_VALUE_OVERHEAD = 8
_PLAIN_OF_VIEW = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
_STRINGS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def is_json(type_: pa.DataType) -> bool:
    return getattr(type_, "extension_name", None) == "arrow.json"


def has_dictionary(type_: pa.DataType) -> bool:
    children = (type_.field(index).type for index in range(type_.num_fields))
    return pa.types.is_dictionary(type_) or any(map(has_dictionary, children))


class Slicer:
    """Cuts the record batches of one table. A dictionary that they share is checked and measured only once."""

    def __init__(self) -> None:
        self._measured: dict[object, tuple[pa.Array, np.ndarray]] = {}
        self._measured_before: dict[object, tuple[pa.Array, np.ndarray]] = {}

    def slices(self, record_batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """The rows of `record_batch`, in record batches of about CHUNK_BYTES."""
        shares_data = any(_plain_type(type_) != type_ for type_ in record_batch.schema.types)
        held_bytes = record_batch.get_total_buffer_size()
        if not shares_data and max(held_bytes, _VALUE_OVERHEAD * len(record_batch)) <= 2 * CHUNK_BYTES:
            if len(record_batch):
                yield record_batch
            return
        # One large row that holds no data of other rows needs no copy.
        is_own_row = len(record_batch) == 1 and not shares_data and held_bytes < 2 * record_batch.nbytes
        if is_own_row and record_batch.nbytes <= MAX_RECORD_BYTES:
            yield record_batch
            return
        self._measured_before = self._measured
        self._measured = {}
        for at in range(0, len(record_batch), _WINDOW_ROWS):
            window = record_batch.slice(at, _WINDOW_ROWS)
            ends = np.cumsum(sum(map(self._sizes, window.columns), np.zeros(len(window), np.int64)))
            start = 0
            while start < len(window):
                before = ends[start - 1] if start else 0
                stop = max(int(np.searchsorted(ends, before + CHUNK_BYTES, "right")), start + 1)
                if ends[stop - 1] - before > MAX_RECORD_BYTES + _VALUE_OVERHEAD:
                    raise too_large()
                columns = [_own_copy(column[start:stop]) for column in window.columns]
                yield pa.RecordBatch.from_arrays(columns, record_batch.schema.names)
                start = stop

    def _sizes(self, array: pa.Array) -> np.ndarray:
        """About how many bytes each value takes once decoded."""
        type_ = array.type
        sizes: np.ndarray
        if not len(array):
            return np.zeros(0, np.int64)
        if isinstance(array, pa.ExtensionArray):
            return self._sizes(array.storage)
        if type_ in _STRINGS:
            sizes = _string_lengths(array)
        elif str(type_) in _PLAIN_OF_VIEW:  # A view is four integers, of which the first is its length.
            views = np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)
            sizes = views[::4] * array.is_valid().to_numpy(zero_copy_only=False)
        elif pa.types.is_dictionary(type_):
            sizes = pa.array(self._dictionary_sizes(array.dictionary)).take(array.indices).fill_null(0).to_numpy()
        elif pa.types.is_struct(type_):
            sizes = sum(map(self._sizes, array.flatten()), np.zeros(len(array), np.int64))
        elif isinstance(array, pa.ListArray | pa.LargeListArray):
            offsets = array.offsets.to_numpy()
            ends = np.cumsum(self._sizes(array.values[offsets[0] : offsets[-1]]))
            sizes = np.diff(np.concatenate([[0], ends])[offsets - offsets[0]])
        else:
            sizes = np.full(len(array), array.nbytes // len(array))
        return sizes.astype(np.int64) + (_VALUE_OVERHEAD if not pa.types.is_primitive(type_) else 0)

    def _dictionary_sizes(self, dictionary: pa.Array) -> np.ndarray:
        # The dictionary is kept with its sizes, so that its addresses cannot come to mean another.
        key = (dictionary.offset, len(dictionary), *(buffer and buffer.address for buffer in dictionary.buffers()))
        known = self._measured.get(key) or self._measured_before.get(key)
        if known is None:
            dictionary.validate(full=True)
            known = (dictionary, self._sizes(dictionary))
        self._measured[key] = known
        return known[1]


def _string_lengths(array: pa.Array) -> np.ndarray:
    # From the offsets, since importing pyarrow.compute would slow the start of every worker.
    dtype = np.dtype(np.int64 if array.type in (pa.large_string(), pa.large_binary()) else np.int32)
    return np.diff(np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize))


def _own_copy(array: pa.Array) -> pa.Array:
    """The same values in a plain array that shares no memory with `array`."""
    copy = pa.concat_arrays([array])
    plain = _plain_type(array.type)
    if plain == array.type:
        return copy
    stored = _plain_type(array.type, keep_json=False)
    try:
        return copy.cast(stored).cast(plain)
    except pa.ArrowNotImplementedError:  # As for a dictionary of views, which Polars writes.
        return pa.array(copy.to_pylist(), stored).cast(plain)


def _plain_type(type_: pa.DataType, keep_json: bool = True) -> pa.DataType:
    """The same type without dictionaries and views, at any depth."""

    def plain_field(field: pa.Field) -> pa.Field:
        return field.with_type(_plain_type(field.type, keep_json))

    if is_json(type_):
        storage = _plain_type(type_.storage_type)
        return pa.json_(storage) if keep_json else storage
    if pa.types.is_dictionary(type_):
        return _plain_type(type_.value_type, keep_json)
    if pa.types.is_struct(type_):
        return pa.struct(map(plain_field, type_))
    if pa.types.is_map(type_):
        return pa.map_(plain_field(type_.key_field), plain_field(type_.item_field), type_.keys_sorted)
    if pa.types.is_list(type_):
        return pa.list_(plain_field(type_.value_field))
    if pa.types.is_large_list(type_):
        return pa.large_list(plain_field(type_.value_field))
    if pa.types.is_fixed_size_list(type_):
        return pa.list_(plain_field(type_.value_field), type_.list_size)
    return _PLAIN_OF_VIEW.get(str(type_), type_)
