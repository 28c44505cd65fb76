"""Parquet tables, of which a few rows can be found without reading the rest.

    row groups | a checksum for each page of those bytes | Parquet's footer

Parquet's own checksums leave out the footer and the page headers, and pyarrow may misread or abort on damage there.
So it is given only bytes that have been checked. The index has the checksum of the tail: all after the row groups.

pyarrow is imported where it is used, since that takes a tenth of a second. Arrays are made from buffers, because
`pyarrow.array` would import pandas too.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.dataset.provenance.index import Checksum, damaged, read_whole
from wdsbuild.errors import BadData, NotFoundError
from wdsbuild.read.attributes import TEXT, Attribute
from wdsbuild.rows import Array, offsets_of
from wdsbuild.storage.sealed import page_checksums, read_pages

if TYPE_CHECKING:
    import pyarrow
    import pyarrow.parquet

GROUP_ROWS = 8192
"""The rows of a row group, which is the least that a search reads."""
_GROUP_CHARACTERS = 4 << 20
"""A row group has fewer rows where their texts are longer than this."""
_TYPES = {"INT64": "integer", "DOUBLE": "number", "BOOLEAN": "boolean", "BYTE_ARRAY": "text"}
_END_BYTES = 8
"""A Parquet file ends with the size of its footer and four letters."""


@dataclass(frozen=True)
class Texts:
    """A column of text. Each code is an index of `values`, or -1 for null."""

    codes: Array
    values: Sequence[str]

    @classmethod
    def of(cls, texts: Sequence[str | None]) -> "Texts":
        is_text = np.array([text is not None for text in texts], bool)
        return cls(np.where(is_text, np.cumsum(is_text) - 1, -1), [text for text in texts if text is not None])

    @classmethod
    def sparse(cls, rows: int, texts: Mapping[int, str]) -> "Texts":
        """A column that is null but for these rows."""
        codes = np.full(rows, -1)
        filled = sorted(texts)
        codes[filled] = np.arange(len(filled))
        return cls(codes, [texts[row] for row in filled])

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, which: slice) -> "Texts":
        return Texts(self.codes[which], self.values)


@dataclass(frozen=True)
class Nullable:
    """A column of int64, float64 or bool. It is null where `is_valid` is False."""

    values: Array
    is_valid: Array

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: slice) -> "Nullable":
        return Nullable(self.values[which], self.is_valid[which])


Column = Array | Texts | Nullable
"""A plain array is written as int64."""


def attribute_column(attribute: Attribute) -> Column:
    if attribute.type == TEXT:
        return Texts(attribute.values, attribute.texts)
    return Nullable(attribute.values, attribute.is_valid)


def write_table(url: str, columns: Mapping[str, Column], *, rising: Collection[str] = ()) -> Checksum:
    """The columns that are mostly `rising` can be searched."""
    import pyarrow
    import pyarrow.parquet

    def row_group(start: int, stop: int) -> "pyarrow.Table":
        arrays = [_to_arrow(column[start:stop]) for column in columns.values()]
        return pyarrow.Table.from_arrays(arrays, list(columns))

    schema = row_group(0, 1).schema
    # Differences are about as small as a dictionary, and quicker to write.
    integers = [field.name for field in schema if field.type == pyarrow.int64()]
    buffer = pyarrow.BufferOutputStream()
    with pyarrow.parquet.ParquetWriter(
        buffer,
        schema,
        compression="zstd",
        use_dictionary=[name for name in columns if name not in integers],
        write_statistics=list(rising),
        column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        write_page_checksum=True,
        store_schema=False,  # So that readers get plain strings, and not dictionaries.
    ) as writer:
        for start, stop in pairwise(_group_edges(list(columns.values()))):
            writer.write_table(row_group(start, stop))
    plain = memoryview(buffer.getvalue()).cast("B")
    footer = len(plain) - _footer_bytes(plain)
    tail = page_checksums(plain[:footer]) + plain[footer:]
    data = b"".join([plain[:footer], tail])
    storage.write(url, data)
    return Checksum(len(data), xxhash.xxh3_64_hexdigest(data), (footer, xxhash.xxh3_64_hexdigest(tail)))


def _group_edges(columns: Sequence[Column]) -> list[int]:
    """Each row group's first row, and then the end."""
    rows = len(columns[0])
    characters = np.zeros(rows, np.int64)
    for column in columns:
        if isinstance(column, Texts):
            characters += np.array([*map(len, column.values), 0])[column.codes]
    is_first = np.diff(offsets_of(characters)[:-1] // _GROUP_CHARACTERS, prepend=0) > 0
    is_first[::GROUP_ROWS] = True
    return [*np.flatnonzero(is_first).tolist(), rows]


def _footer_bytes(file: bytes | memoryview) -> int:
    return int.from_bytes(file[-_END_BYTES:-4], "little") + _END_BYTES


def _to_arrow(column: Column) -> "pyarrow.Array":
    import pyarrow

    def from_buffers(kind: "pyarrow.DataType", length: int, *buffers: Array | bytes | None) -> "pyarrow.Array":
        wrapped = [None if buffer is None else pyarrow.py_buffer(buffer) for buffer in buffers]
        return pyarrow.Array.from_buffers(kind, length, wrapped)

    if isinstance(column, Nullable):
        data = np.packbits(column.values, bitorder="little") if column.values.dtype == bool else column.values
        is_valid = np.packbits(column.is_valid, bitorder="little")
        return from_buffers(pyarrow.from_numpy_dtype(column.values.dtype), len(column), is_valid, data)
    if not isinstance(column, Texts):
        return from_buffers(pyarrow.int64(), len(column), None, np.ascontiguousarray(column, np.int64))
    is_text = column.codes >= 0
    codes = np.zeros(len(column), np.int32)
    used = column.codes[is_text]
    if len(column.values) <= len(column):  # Counting is then quicker than sorting.
        is_present = np.bincount(used, minlength=len(column.values)) > 0
        present, places = np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[used]
    else:
        present, places = np.unique(used, return_inverse=True)
    # Given a dictionary that holds a value twice, pyarrow writes other bytes each time.
    values: dict[bytes, int] = {}
    encoded = (column.values[code].encode(errors="backslashreplace") for code in present.tolist())
    codes[is_text] = np.array([values.setdefault(value, len(values)) for value in encoded], np.int32)[places]
    offsets = offsets_of([len(value) for value in values]).astype(np.int32)
    return pyarrow.DictionaryArray.from_arrays(
        from_buffers(pyarrow.int32(), len(codes), np.packbits(is_text, bitorder="little"), codes),
        from_buffers(pyarrow.string(), len(values), None, offsets, b"".join(values)),
    )


@dataclass(frozen=True)
class Table:
    """A table that has been written. Damage in what is read raises a DamagedError that names the file."""

    folder: str
    name: str
    checksum: Checksum

    def rows(self, numbers: Array) -> list[dict[str, Any]]:
        """The rows with these numbers, in their order."""
        found: dict[int, dict[str, Any]] = {}
        with self._opened() as file:
            firsts = offsets_of([group.num_rows for group in file.groups])
            groups = firsts.searchsorted(numbers, "right") - 1
            for group in np.unique(groups).tolist():
                table = file.read([group])
                for number in np.unique(numbers[groups == group]).tolist():
                    (found[number],) = table.slice(number - int(firsts[group]), 1).to_pylist()
        return [found[number] for number in numbers.tolist()]

    def columns(self, *names: str) -> dict[str, Array]:
        """Whole columns. One of text, or with nulls, is an array of objects."""
        with self._opened() as file:
            table = file.read(range(len(file.groups)), names)
        return {name: _whole_column(table[name]) for name in names}

    def types(self) -> dict[str, str]:
        """The type of each column, as an attribute's type is named."""
        with self._opened() as file:
            return file.types

    def where(self, column: str, values: Array) -> dict[str, Array]:
        """The rows whose `column` holds one of `values`. Only for tables of numbers."""
        with self._opened() as file:
            ranges = (group.column(file.names.index(column)).statistics for group in file.groups)
            groups = [group for group, own in enumerate(ranges) if ((own.min <= values) & (values <= own.max)).any()]
            table = file.read(groups)
        columns = {name: _to_numpy(table[name]) for name in table.column_names}
        is_wanted = np.isin(columns[column], values)
        return {name: own[is_wanted] for name, own in columns.items()}

    @contextmanager
    def _opened(self) -> Iterator["_CheckedFile"]:
        try:
            yield _CheckedFile(self)
        except NotFoundError:
            raise damaged(self.folder, self.name, "it is missing") from None
        except BadData as fault:
            raise damaged(self.folder, self.name, fault) from None


class _CheckedFile:
    """An open table. pyarrow reads an image of the file in memory, which is filled where it is needed."""

    def __init__(self, table: Table) -> None:
        import pyarrow
        import pyarrow.parquet

        self._url = storage.join(table.folder, table.name)
        self._pages: tuple[int, bytes] | None = None
        if table.checksum.tail is None:  # Version 1 has only the checksum of the whole file.
            self._image = np.frombuffer(read_whole(table.folder, table.name, table.checksum), np.uint8)
        else:
            start, expected = table.checksum.tail
            tail = storage.read(self._url, start, table.checksum.bytes)
            if xxhash.xxh3_64_hexdigest(tail) != expected:
                raise BadData("its footer fails its checksum")
            self._pages = start, tail[: -_footer_bytes(tail)]
            self._image = np.zeros(table.checksum.bytes, np.uint8)
            self._image[start:] = np.frombuffer(tail, np.uint8)
        self._file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(pyarrow.py_buffer(self._image)))
        self.names: list[str] = self._file.schema.names
        self.types = {column.name: _TYPES[column.physical_type] for column in self._file.schema}
        self.groups = list(map(self._file.metadata.row_group, range(self._file.num_row_groups)))

    def read(self, groups: Sequence[int], names: Sequence[str] | None = None) -> "pyarrow.Table":
        """Some columns of these row groups; by default, all."""
        names = names or self.names
        if self._pages:
            for group in groups:
                chunks = [self.groups[group].column(self.names.index(name)) for name in names]
                starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
                start = min(starts)
                stop = max(own + chunk.total_compressed_size for own, chunk in zip(starts, chunks))
                self._image[start:stop] = np.frombuffer(read_pages(self._url, *self._pages, start, stop), np.uint8)
        return self._file.read_row_groups(list(groups), list(names), use_threads=False)


def _whole_column(column: "pyarrow.ChunkedArray") -> Array:
    if column.type == "int64" and not column.null_count:
        return _to_numpy(column)
    return np.array(column.to_pylist(), object)


def _to_numpy(column: "pyarrow.ChunkedArray") -> Array:
    arrays = [
        np.frombuffer(chunk.buffers()[1], np.int64, len(chunk), 8 * chunk.offset)
        for chunk in column.chunks
        if len(chunk)
    ]
    return np.concatenate([np.zeros(0, np.int64), *arrays])
