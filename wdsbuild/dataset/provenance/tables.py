"""Parquet tables, of which a few rows can be found without reading the rest.

pyarrow is imported where it is used, since that takes a tenth of a second. Arrays are made from buffers, because
`pyarrow.array` would import pandas too.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from wdsbuild import storage
from wdsbuild.dataset.provenance.index import Checksum, damaged
from wdsbuild.errors import Error, NotFoundError, first_line
from wdsbuild.rows import Array, offsets_of

if TYPE_CHECKING:
    import pyarrow
    import pyarrow.parquet

GROUP_ROWS = 8192
"""The rows of a row group, which is the least that a search reads."""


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


def write_table(url: str, columns: Mapping[str, Array | Texts], *, rising: Collection[str] = ()) -> Checksum:
    """Numbers are int64. The columns that are mostly `rising` are stored as differences, and can be searched."""
    import pyarrow
    import pyarrow.parquet

    def row_group(start: int) -> "pyarrow.Table":
        arrays = [_to_arrow(column[start : start + GROUP_ROWS]) for column in columns.values()]
        return pyarrow.Table.from_arrays(arrays, list(columns))

    buffer = pyarrow.BufferOutputStream()
    with pyarrow.parquet.ParquetWriter(
        buffer,
        row_group(0).schema,
        compression="zstd",
        use_dictionary=[name for name in columns if name not in rising],
        write_statistics=list(rising),
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_page_checksum=True,
        store_schema=False,  # So that readers get plain strings, and not dictionaries.
    ) as writer:
        for start in range(0, len(next(iter(columns.values()))), GROUP_ROWS):
            writer.write_table(row_group(start))
    data = memoryview(buffer.getvalue())
    storage.write(url, data)
    return Checksum.of(data)


def _to_arrow(column: Array | Texts) -> "pyarrow.Array":
    import pyarrow

    def from_buffers(kind: "pyarrow.DataType", length: int, *buffers: Array | bytes | None) -> "pyarrow.Array":
        wrapped = [None if buffer is None else pyarrow.py_buffer(buffer) for buffer in buffers]
        return pyarrow.Array.from_buffers(kind, length, wrapped)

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
        groups, places = np.unique(numbers // GROUP_ROWS, return_inverse=True)
        with self._opened() as file:
            table = file.read_row_groups(groups.tolist(), use_threads=False)
        rows = (places * GROUP_ROWS + numbers % GROUP_ROWS).tolist()
        return [table.slice(row, 1).to_pylist()[0] for row in rows]

    def columns(self, *names: str) -> dict[str, Array]:
        """Whole columns. One of text is an array of objects."""
        with self._opened() as file:
            table = file.read(list(names), use_threads=False)
        return {name: table[name].to_numpy() for name in names}

    def where(self, column: str, values: Array) -> dict[str, Array]:
        """The rows whose `column` holds one of `values`. Only for tables of numbers."""
        with self._opened() as file:
            position = file.schema.names.index(column)
            ranges = (
                file.metadata.row_group(group).column(position).statistics for group in range(file.num_row_groups)
            )
            groups = [group for group, own in enumerate(ranges) if ((own.min <= values) & (values <= own.max)).any()]
            table = file.read_row_groups(groups, use_threads=False)
        columns = {name: _to_numpy(table[name]) for name in table.column_names}
        is_wanted = np.isin(columns[column], values)
        return {name: own[is_wanted] for name, own in columns.items()}

    @contextmanager
    def _opened(self) -> Iterator["pyarrow.parquet.ParquetFile"]:
        import pyarrow.parquet

        try:
            with storage.open_seekable(storage.join(self.folder, self.name), self.checksum.bytes) as file:
                yield pyarrow.parquet.ParquetFile(file, page_checksum_verification=True)
        except NotFoundError:
            raise damaged(self.folder, self.name, "it is missing") from None
        except Error:
            raise
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise damaged(self.folder, self.name, first_line(error)) from None


def _to_numpy(column: "pyarrow.ChunkedArray") -> Array:
    arrays = [
        np.frombuffer(chunk.buffers()[1], np.int64, len(chunk), 8 * chunk.offset)
        for chunk in column.chunks
        if len(chunk)
    ]
    return np.concatenate([np.zeros(0, np.int64), *arrays])
