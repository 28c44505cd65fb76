"""One column of one sample as the bytes of a tar member, in each format. A new format starts here."""

import gzip
import io
import struct
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, lru_cache

import msgspec
import numpy as np
from isal import igzip, isal_zlib

from wdsbuild.containers.layout import Layout
from wdsbuild.errors import BadData
from wdsbuild.rows import IDS, Array


class Codec(ABC):
    """Stores `column`, whose values have `dtype`, under the name KEY.`suffix`."""

    def __init__(self, column: str, suffix: str, dtype: str) -> None:
        self.column = column
        self.suffix = suffix
        self.dtype = np.dtype(dtype).newbyteorder("<")

    @abstractmethod
    def encode(self, row: Array) -> bytes: ...

    @abstractmethod
    def decode(self, data: memoryview) -> Array:
        """Raises BadData for bytes that `encode` would not have made."""

    @abstractmethod
    def most_bytes(self, lengths: Array) -> Array:
        """The size of rows of these lengths, or a bound where it depends on their values."""


class ArrayCodec(Codec):
    """A format whose member holds the values as a plain array, so that many members are made or read at once.

    `members` is always a matrix of bytes, with one member's content in each row.
    """

    stored: np.dtype[np.generic]
    """The type of the values within a member."""
    head_bytes: int
    """The bytes before the values."""

    @abstractmethod
    def blank(self, length: int) -> bytes:
        """The content of a member that holds `length` zeros."""

    def seal(self, members: Array) -> None:
        """Update whatever depends on the values, such as a checksum."""

    def fill(self, members: Array, rows: Array) -> None:
        """Write `rows` into blank members."""
        self.values(members, rows.shape[1])[:] = rows
        self.seal(members)

    def values(self, members: Array, length: int) -> Array:
        """A view of the `length` values in each member."""
        stop = self.head_bytes + length * self.stored.itemsize
        values: Array = members[:, self.head_bytes : stop].view(self.stored)
        return values

    def encode(self, row: Array) -> bytes:
        members = np.frombuffer(bytearray(self.blank(len(row))), np.uint8)[None]
        self.fill(members, row[None])
        return members.tobytes()

    def decode(self, data: memoryview) -> Array:
        length = max(len(data) - len(self.blank(0)), 0) // self.stored.itemsize
        blank = self.blank(length)
        if len(data) != len(blank) or not self.same_head(data, blank):
            raise BadData(f"{self.suffix} is not a flat array of {self.stored.name}")
        return np.frombuffer(data, self.stored, length, self.head_bytes).astype(self.dtype, copy=False)

    def same_head(self, data: memoryview, blank: bytes) -> bool:
        """Whether `data` starts as `blank` does, and so declares the same type and length."""
        return data[: self.head_bytes] == blank[: self.head_bytes]

    def most_bytes(self, lengths: Array) -> Array:
        return np.asarray(len(self.blank(0)) + lengths * self.stored.itemsize)


class Npy(ArrayCodec):
    """A flat array in version 1.0 of NumPy's file format."""

    head_bytes = 128
    _START = b"\x93NUMPY\x01\x00v\x00"  # The magic string, the version, and the size of the rest of the head.

    def __init__(self, column: str, dtype: str) -> None:
        super().__init__(column, f"{column}.npy", dtype)
        self.stored = self.dtype

    def blank(self, length: int) -> bytes:
        # Not np.save, whose padding has changed between versions: the bytes must not.
        header = f"{{'descr': '{self.dtype.str}', 'fortran_order': False, 'shape': ({length},), }}"
        head = (self._START + header.encode()).ljust(self.head_bytes - 1) + b"\n"
        return head + bytes(length * self.dtype.itemsize)


class Pth(ArrayCodec):
    """An int32 tensor as torch.save writes it: a zip of a pickle and the values. It loads with weights_only."""

    stored = np.dtype("<i4")
    _VALUES = "archive/data/0"
    # A zip holds the values' CRC twice: in the header before them, and in the central directory at its end.
    # These are the sizes of its fixed structures, and the CRC's offset in each.
    _LOCAL_HEADER = 30
    _LOCAL_CRC = 14
    _CENTRAL_HEADER = 46
    _CENTRAL_CRC = 16
    _DIRECTORY_END = 22

    def __init__(self, column: str, dtype: str) -> None:
        super().__init__(column, "input_id.pth", dtype)
        empty = self.blank(0)
        self.head_bytes = empty.index(self._VALUES.encode()) + len(self._VALUES)
        self._tail_bytes = len(empty) - self.head_bytes
        self._crc_places = (
            self.head_bytes - len(self._VALUES) - self._LOCAL_HEADER + self._LOCAL_CRC,
            -self._DIRECTORY_END - len(self._VALUES) - self._CENTRAL_HEADER + self._CENTRAL_CRC,
        )

    def blank(self, length: int) -> bytes:
        return _zero_tensor(length, self._VALUES)

    def seal(self, members: Array) -> None:
        values = members[:, self.head_bytes : -self._tail_bytes]
        crcs = np.array([isal_zlib.crc32(row.data) for row in values], "<u4")
        for place in self._crc_places:
            members[:, place : place + 4] = crcs.view(np.uint8).reshape(-1, 4)

    def same_head(self, data: memoryview, blank: bytes) -> bool:
        return data[: self._crc_places[0]] == blank[: self._crc_places[0]]


@lru_cache(maxsize=2)
def _zero_tensor(length: int, values_name: str) -> bytes:
    """The zip of a tensor of `length` zeros. Its pickle is written opcode by opcode, so torch is not needed."""

    def string(text: bytes) -> bytes:
        return b"X" + struct.pack("<I", len(text)) + text

    count = b"J" + struct.pack("<i", length)
    storage = b"(" + string(b"storage") + b"ctorch\nIntStorage\n" + string(b"0") + string(b"cpu") + count + b"tQ"
    # _rebuild_tensor_v2(storage, offset=0, size=(length,), stride=(1,), requires_grad=False, hooks=OrderedDict())
    arguments = storage + b"K\x00" + count + b"\x85K\x01\x85\x89ccollections\nOrderedDict\n)R"
    entries = {
        "archive/data.pkl": b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n(" + arguments + b"tR.",
        "archive/byteorder": b"little",
        "archive/version": b"3\n",
        values_name: bytes(4 * length),
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in entries.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return file.getvalue()


class JsonList(Codec):
    """What open_lm reads: a gzipped JSON list of ids."""

    # The output of ISA-L's levels 1 and 2 depends on the compressor's address (see blocks.py). Level 3 runs other code.
    # These bytes are part of a shard's content, so another level or compressor would change its content hash.
    _LEVEL = 3
    _MOST_OVERHEAD = 64  # Bytes for the brackets and for gzip's framing.

    def __init__(self, column: str, dtype: str) -> None:
        super().__init__(column, "json.gz", dtype)

    def encode(self, row: Array) -> bytes:
        return igzip.compress(msgspec.json.encode(row.tolist()), self._LEVEL, mtime=0)

    def decode(self, data: memoryview) -> Array:
        try:
            return np.array(msgspec.json.decode(gzip.decompress(data), type=list[int]), self.dtype)
        except Exception as error:  # gzip, zlib, msgspec and numpy each have their own.
            raise BadData(f"json.gz is not a list of ids ({error})") from None

    def most_bytes(self, lengths: Array) -> Array:
        longest_id = len(f"{np.iinfo(self.dtype).max},")
        return np.asarray(self._MOST_OVERHEAD + lengths * longest_id)


class Utf8(Codec):
    """Text or a JSON record. A row is UTF-8 bytes, or code points where samples are cut by characters."""

    def encode(self, row: Array) -> bytes:
        return row.tobytes() if row.dtype == np.uint8 else row.astype("<u4").tobytes().decode("utf-32-le").encode()

    def decode(self, data: memoryview) -> Array:
        return np.frombuffer(data, np.uint8)

    def most_bytes(self, lengths: Array) -> Array:
        return lengths * self.dtype.itemsize


ID_CODECS: dict[str, Callable[[str, str], Codec]] = {"npy": Npy, "pth": Pth, "open-lm": JsonList}
"""By the value of --format, how the ids are stored. Every other part of tokens is an npy file."""


@cache
def codecs_of(layout: Layout) -> tuple[Codec, ...]:
    """One for each member of a sample, first to last."""
    if not layout.kind.holds_tokens:
        return (Utf8(IDS, layout.format, layout.dtype),)
    codecs = {IDS: ID_CODECS[layout.format]}
    return tuple(codecs.get(name, Npy)(name, dtype) for name, dtype in layout.kind.parts(layout).items())
