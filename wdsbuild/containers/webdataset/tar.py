"""Many samples as tar bytes, and back. Headers hold no time and no owner, so the bytes never differ."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wdsbuild.containers.base import key_of
from wdsbuild.containers.layout import Layout
from wdsbuild.containers.webdataset.codecs import ArrayCodec, Npy, codecs_of
from wdsbuild.errors import BadData
from wdsbuild.rows import IDS, Array, Rows, offsets_of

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


class _Stencil(NamedTuple):
    """The tar bytes of sample 0 with all values zero. Other samples are copies with their keys and values filled in."""

    sample: Array
    places: list[tuple[ArrayCodec, int, slice]]
    """For each member: its codec, where its header starts, and where its content lies."""


@lru_cache(maxsize=16)
def _stencil(layout: Layout) -> _Stencil | None:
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
    return _Stencil(np.frombuffer(sample, np.uint8), places)


def render(samples: Rows, first: int, layout: Layout) -> tuple[memoryview, Array]:
    """The tar entries of samples numbered from `first`, and the offset at which each starts."""
    stencil = _stencil(layout)
    if stencil is None:
        entries = [_render_one(samples.row(row), first + row, layout) for row in range(len(samples))]
        return memoryview(b"".join(entries)), offsets_of(np.array([len(entry) for entry in entries], np.int64))

    out = np.tile(stencil.sample, (len(samples), 1))
    key_digits = _digits(np.arange(first, first + len(samples)), base=10, field=_KEY_DIGITS)
    for codec, at, content in stencil.places:
        headers = out[:, at : at + HEADER_BYTES]
        headers[:, _KEY_DIGITS] = key_digits + ord("0")
        # A header's checksum is the sum of its bytes, and only the key's digits differ from the stencil's zeros.
        stencil_checksum = int(stencil.sample[at:][_CHECKSUM].tobytes(), 8)
        checksums = stencil_checksum + key_digits.sum(axis=1)
        headers[:, _CHECKSUM] = _digits(checksums, base=8, field=_CHECKSUM) + ord("0")
        codec.fill(out[:, content], samples.matrix(codec.column))
    return out.reshape(-1).data, np.arange(len(samples) + 1) * len(stencil.sample)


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
    # A stencil is as large as a sample, so none is made for a length that the data cannot hold.
    stencil = _stencil(layout) if (layout.length or 0) <= len(data) else None
    if stencil is None or not _fits(stencil, data, first, count):
        return parse_strictly(data, first, count, layout)
    return _values(stencil, data, count, layout)


def _values(stencil: _Stencil, data: bytes, count: int, layout: Layout) -> Rows:
    assert layout.length is not None
    rows = np.frombuffer(data, np.uint8, count * len(stencil.sample)).reshape(count, -1)
    return Rows.of_matrices(
        {
            codec.column: codec.values(rows[:, content], layout.length).astype(codec.dtype)
            for codec, _, content in stencil.places
        }
    )


def _fits(stencil: _Stencil, data: bytes, first: int, count: int) -> bool:
    """Whether `data` has room for just `count` such samples, and starts with one. A block's samples are all alike."""
    size = count * len(stencil.sample)
    if len(data) < size or data[size:] not in (b"", END):
        return False
    return all(
        data[at : at + HEADER_BYTES] == _header(first, codec.suffix, content.stop - content.start)
        and codec.same_head(memoryview(data)[content], stencil.sample[content][: codec.head_bytes].tobytes())
        for codec, at, content in stencil.places
    )


def parse_strictly(data: bytes, first: int, count: int, layout: Layout) -> Rows:
    """Like `parse`, but checks each header, type and shape, and that nothing else follows. Raises BadData."""
    stencil = _stencil(layout) if (layout.length or 0) <= len(data) else None
    if stencil is not None and _fits(stencil, data, first, count):
        samples = _values(stencil, data, count, layout)
        if data.startswith(render(samples, first, layout)[0]):  # Else the loop below finds what is wrong.
            return samples
    kind = layout.kind
    is_fixed = layout.length is not None and kind.holds_tokens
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
        if not kind.has_aligned_parts:
            continue
        expected = layout.length if is_fixed else len(parts[IDS][-1])
        if any(len(arrays[-1]) != expected for arrays in parts.values()):
            raise BadData(f"{key_of(number)} does not have the shape ({expected},)")
    if data[at:].strip(b"\0"):
        raise BadData(f"more than the expected samples follow {key_of(first + count - 1)}")
    return kind.from_parts(parts)
