"""Samples as tar bytes, and back. A codec makes one member; a new format of ids starts there."""

import gzip
import io
import struct
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import msgspec
import numpy as np
from isal import igzip, isal_zlib

from wdsbuild.containers.base import key_of
from wdsbuild.containers.layout import FIELDS, Layout
from wdsbuild.errors import BadData
from wdsbuild.rows import IDS, Array, Rows, offsets_of

# One column of one sample as the bytes of a tar member, in each format.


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


class Fields(Utf8):
    """A text's id and attributes, as a JSON object of at most `size` bytes."""

    def __init__(self, size: int) -> None:
        super().__init__(FIELDS, "json", "uint8")
        self._size = size

    def most_bytes(self, lengths: Array) -> Array:
        return np.full_like(lengths, self._size)


ID_CODECS: dict[str, Callable[[str, str], Codec]] = {"npy": Npy, "pth": Pth, "open-lm": JsonList}
"""By the value of --format, how the ids are stored. Every other part of tokens is an npy file."""


@cache
def codecs_of(layout: Layout) -> tuple[Codec, ...]:
    """One for each member of a sample, first to last."""
    if not layout.kind.holds_tokens:
        text = Utf8(IDS, layout.format, layout.dtype)
        return (text, Fields(layout.field_bytes)) if layout.field_bytes else (text,)
    codecs = {IDS: ID_CODECS[layout.format]}
    return tuple(codecs.get(name, Npy)(name, dtype) for name, dtype in layout.kind.parts(layout).items())


# Many samples as tar bytes, and back. Headers hold no time and no owner, so the bytes never differ.


HEADER_BYTES = 512
"""A tar header's size, and the unit to which members are padded."""
END = bytes(2 * HEADER_BYTES)
"""What closes an archive."""

_BLOCK_SAMPLES = 32
_BLOCK_BYTES = 1 << 19

# Places in a header.
_NAME_BYTES = 100
_KEY_DIGITS = slice(len("sample_"), len("sample_") + 12)
_SIZE = slice(124, 135)
_CHECKSUM = slice(148, 154)

_FIELDS_AFTER_NAME = b"".join(
    [
        b"0000644\0",  # mode
        b"0000000\0" * 2,  # owner and group
        b"%011o\0",  # size, to be filled in
        b"00000000000\0",  # time
        b" " * 8,  # checksum, which counts as spaces in its own sum
        b"0",  # type: a regular file
        bytes(100),  # link target
        b"ustar\0" + b"00",  # format and version
    ]
)


def sample_bytes(layout: Layout, lengths: Array) -> Array:
    """The room that samples of these lengths take, at most."""
    if not layout.kind.has_aligned_parts:  # The members share the tokens. Each has a header, a head, and padding.
        overhead = len(codecs_of(layout)) * (2 * HEADER_BYTES + Npy.head_bytes)
        return np.asarray(overhead + lengths * np.dtype(layout.dtype).itemsize)
    contents = [codec.most_bytes(lengths) for codec in codecs_of(layout)]
    sizes = [HEADER_BYTES + size + -size % HEADER_BYTES for size in contents]  # Header, content and padding.
    total: Array = np.sum(sizes, axis=0)
    return total


def block_samples(layout: Layout, typical_length: int) -> int:
    """Samples in a block: few enough to read one cheaply, enough to compress well."""
    typical_bytes = int(sample_bytes(layout, np.array([typical_length]))[0])
    return max(1, min(_BLOCK_SAMPLES, _BLOCK_BYTES // typical_bytes))


def _header(sample: int, suffix: str, size: int) -> bytes:
    header = f"{key_of(sample)}.{suffix}".encode().ljust(_NAME_BYTES, b"\0") + _FIELDS_AFTER_NAME % size
    checksum = b"%06o\0" % sum(header)
    return (header[: _CHECKSUM.start] + checksum + header[_CHECKSUM.stop + 1 :]).ljust(HEADER_BYTES, b"\0")


def _padding(size: int) -> int:
    return -size % HEADER_BYTES


class _SampleTemplate(NamedTuple):
    """The tar bytes of sample 0 with all values zero. Other samples are copies with their keys and values filled in."""

    sample: Array
    places: list[tuple[ArrayCodec, int, slice]]
    """For each member: its codec, where its header starts, and where its content lies."""


@lru_cache(maxsize=16)
def _template(layout: Layout) -> _SampleTemplate | None:
    """None where samples differ in size, and so must be handled one by one."""
    sample = b""
    places = []
    for codec in codecs_of(layout):
        if layout.length is None or not isinstance(codec, ArrayCodec):
            return None
        content = codec.blank(layout.length)
        at = len(sample)
        places.append((codec, at, slice(at + HEADER_BYTES, at + HEADER_BYTES + len(content))))
        sample += _header(0, codec.suffix, len(content)) + content + bytes(_padding(len(content)))
    return _SampleTemplate(np.frombuffer(sample, np.uint8), places)


def render(samples: Rows, first: int, layout: Layout) -> tuple[memoryview, Array]:
    """The tar entries of samples numbered from `first`, and the offset at which each starts."""
    template = _template(layout)
    if template is None:
        entries = [_render_one(samples.row(row), first + row, layout) for row in range(len(samples))]
        return memoryview(b"".join(entries)), offsets_of(np.array([len(entry) for entry in entries], np.int64))

    out = np.tile(template.sample, (len(samples), 1))
    key_digits = _digits(np.arange(first, first + len(samples)), base=10, field=_KEY_DIGITS)
    for codec, at, content in template.places:
        headers = out[:, at : at + HEADER_BYTES]
        headers[:, _KEY_DIGITS] = key_digits + ord("0")
        # A header's checksum is the sum of its bytes, and only the key's digits differ from the template's zeros.
        template_checksum = int(template.sample[at:][_CHECKSUM].tobytes(), 8)
        checksums = template_checksum + key_digits.sum(axis=1)
        headers[:, _CHECKSUM] = _digits(checksums, base=8, field=_CHECKSUM) + ord("0")
        codec.fill(out[:, content], samples.matrix(codec.column))
    return out.reshape(-1).data, np.arange(len(samples) + 1) * len(template.sample)


def _digits(numbers: Array, base: int, field: slice) -> Array:
    """For each number, a row of as many digits as a header's `field` holds, the most significant first."""
    powers = base ** np.arange(field.stop - field.start - 1, -1, -1)
    digits: Array = numbers[:, None] // powers % base
    return digits


def _render_one(sample: dict[str, Array], number: int, layout: Layout) -> bytes:
    rendered = []
    parts = layout.kind.to_parts(sample)
    for codec in codecs_of(layout):
        content = codec.encode(parts[codec.column])
        rendered += [_header(number, codec.suffix, len(content)), content, bytes(_padding(len(content)))]
    return b"".join(rendered)


def parse(data: bytes, first: int, count: int, layout: Layout) -> Rows:
    """The samples in tar bytes that passed their checksum. Raises BadData if they do not have this layout."""
    # A template is as large as a sample, so none is made for a length that the data cannot hold.
    template = _template(layout) if (layout.length or 0) <= len(data) else None
    if template is None or not _fits(template, data, first, count):
        return parse_strictly(data, first, count, layout)
    return _values(template, data, count, layout)


def _values(template: _SampleTemplate, data: bytes, count: int, layout: Layout) -> Rows:
    assert layout.length is not None
    rows = np.frombuffer(data, np.uint8, count * len(template.sample)).reshape(count, -1)
    return Rows.of_matrices(
        {
            codec.column: codec.values(rows[:, content], layout.length).astype(codec.dtype)
            for codec, _, content in template.places
        }
    )


def _fits(template: _SampleTemplate, data: bytes, first: int, count: int) -> bool:
    """Whether `data` has room for just `count` such samples, and starts with one. A block's samples are all alike."""
    size = count * len(template.sample)
    if len(data) < size or data[size:] not in (b"", END):
        return False
    return all(
        data[at : at + HEADER_BYTES] == _header(first, codec.suffix, content.stop - content.start)
        and codec.same_head(memoryview(data)[content], template.sample[content][: codec.head_bytes].tobytes())
        for codec, at, content in template.places
    )


def parse_strictly(data: bytes, first: int, count: int, layout: Layout) -> Rows:
    """Like `parse`, but checks each header, type and shape, and that nothing else follows. Raises BadData."""
    template = _template(layout) if (layout.length or 0) <= len(data) else None
    if template is not None and _fits(template, data, first, count):
        samples = _values(template, data, count, layout)
        if data.startswith(render(samples, first, layout)[0]):  # Else the loop below finds what is wrong.
            return samples
    kind = layout.kind
    view = memoryview(data)
    at = 0
    parts: dict[str, list[Array]] = {codec.column: [] for codec in codecs_of(layout)}
    for number in range(first, first + count):
        for codec in codecs_of(layout):
            header = data[at : at + HEADER_BYTES]
            is_octal = header[_SIZE] and not header[_SIZE].strip(b"01234567")
            size = int(header[_SIZE], 8) if is_octal else 0
            if header != _header(number, codec.suffix, size) or at + HEADER_BYTES + size > len(data):
                raise BadData(f"{key_of(number)}.{codec.suffix} is not where it belongs")
            parts[codec.column].append(codec.decode(view[at + HEADER_BYTES : at + HEADER_BYTES + size]))
            at += HEADER_BYTES + size + _padding(size)
        if not kind.has_aligned_parts or not kind.holds_tokens:
            continue
        expected = len(parts[IDS][-1]) if layout.length is None else layout.length
        if any(len(arrays[-1]) != expected for arrays in parts.values()):
            raise BadData(f"{key_of(number)} does not have the shape ({expected},)")
    if data[at:].strip(b"\0"):
        raise BadData(f"more than the expected samples follow {key_of(first + count - 1)}")
    return kind.from_parts(parts)
