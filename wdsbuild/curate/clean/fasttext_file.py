"""Checks the layout of a fastText model's file. The library trusts it, and hangs or crashes on a cut or damaged one."""

import mmap
import os
import struct
from typing import Any

from wdsbuild.errors import BadData
from wdsbuild.read.unwrap.streams import COMPRESSIONS, FETCH_AGAIN, HEAD_BYTES, cut_short, match_magic

_MAGIC = struct.pack("<i", 793712314)
_VERSIONS = (11, 12)
_SUPERVISED = 3
_LOSSES = (1, 2, 3, 4)
_CENTROIDS = 256
_FLOAT_BYTES = 4


def labels_of(path: str) -> list[str]:
    """The labels of the classifier in a local file. Raises BadData unless all its parts are there, and fit together."""
    with open(path, "rb") as file:
        _check_start(file.read(HEAD_BYTES))
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            cursor = _Cursor(data)
            labels = _read_model(cursor)
        _expect(cursor.position == os.path.getsize(path))
    return labels


def _check_start(head: bytes) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise BadData("it is a Git LFS pointer. Run `git lfs pull`")
    if compression := match_magic(head, COMPRESSIONS):
        raise BadData(f"it is compressed with {compression}. Unpack it first")
    if not head.startswith(_MAGIC):
        raise BadData("it is no fastText model. Give the .bin or .ftz file that fastText saved")


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.position = 0
        self._data = data

    def skip(self, size: int) -> None:
        _expect(size >= 0)
        self.position += size
        if self.position > len(self._data):
            raise cut_short()

    def unpack(self, format: str) -> tuple[Any, ...]:
        start = self.position
        self.skip(struct.calcsize(format))
        return struct.unpack_from(format, self._data, start)

    def entry(self) -> tuple[bytes, bool]:
        """A word of the dictionary, and whether it is a label. Its count lies between the two."""
        start = self.position
        end = self._data.find(b"\0", start)
        if end < 0:
            raise cut_short()
        self.skip(end + 10 - start)
        return self._data[start:end], bool(self._data[end + 9])


def _expect(holds: bool) -> None:
    if not holds:
        raise BadData(f"the file is damaged. {FETCH_AGAIN}")


def _read_model(cursor: _Cursor) -> list[str]:
    _, version = cursor.unpack("<2i")
    if version not in _VERSIONS:
        raise BadData(f"its format has the unknown version {version}. Save it with fastText 0.9")
    dimension, _, _, _, _, word_ngrams, loss, kind, buckets, _, longest_subword, _, _ = cursor.unpack("<12id")
    if kind != _SUPERVISED:
        raise BadData("it holds word vectors, and no labels. Give a model that `train_supervised` made")
    uses_buckets = word_ngrams > 1 or (longest_subword > 0 and version > 11)
    _expect(dimension > 0 and loss in _LOSSES and buckets >= uses_buckets)

    entries, words, label_count, _, kept_buckets = cursor.unpack("<3i2q")
    _expect(words >= 0 and label_count > 0 and entries == words + label_count)
    _expect(not any(cursor.entry()[1] for _ in range(words)))
    labels = [cursor.entry() for _ in range(label_count)]
    _expect(all(is_label for _, is_label in labels))
    for _ in range(kept_buckets):  # -1 unless the model was pruned.
        _, row = cursor.unpack("<2i")
        _expect(0 <= row < kept_buckets)

    (is_quantized,) = cursor.unpack("?")
    _expect(is_quantized or kept_buckets < 0)
    _read_matrix(cursor, is_quantized, words + (buckets if kept_buckets < 0 else kept_buckets), dimension)
    (is_output_quantized,) = cursor.unpack("?")
    _read_matrix(cursor, is_quantized and is_output_quantized, label_count, dimension)
    return [label.decode(errors="replace") for label, _ in labels]


def _read_matrix(cursor: _Cursor, is_quantized: bool, rows: int, columns: int) -> None:
    if not is_quantized:
        _expect(cursor.unpack("<2q") == (rows, columns))
        cursor.skip(rows * columns * _FLOAT_BYTES)
        return
    has_norms, *shape, code_bytes = cursor.unpack("<?2qi")
    _expect(shape == [rows, columns])
    cursor.skip(code_bytes)
    _expect(code_bytes == rows * _read_quantizer(cursor, columns))
    if has_norms:
        cursor.skip(rows)
        _read_quantizer(cursor, 1)


def _read_quantizer(cursor: _Cursor, columns: int) -> int:
    """Returns how many codes a row has."""
    dimension, codes, width, last_width = cursor.unpack("<4i")
    _expect(min(codes, width, last_width) > 0 and dimension == columns == (codes - 1) * width + last_width)
    cursor.skip(dimension * _CENTROIDS * _FLOAT_BYTES)
    return int(codes)
