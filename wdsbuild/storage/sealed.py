"""A file that describes and checks itself, and of which any range can be read and checked.

    data | footer | trailer

The footer is JSON: a `summary` that the writer chose, and the XXH3-64 of each page of the data. The trailer is two
little-endian uint64: the footer's offset, and its XXH3-64.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.errors import BadData
from wdsbuild.storage.base import Bytes, Sink

Summary = TypeVar("Summary")

PAGE_BYTES = 1 << 15

_TRAILER = struct.Struct("<QQ")
_CHECKSUM_BYTES = 8


class Seal(NamedTuple):
    """A file's size and its footer's place and checksum, which identify the file."""

    size: int
    footer: int
    """The offset at which the footer starts."""
    checksum: int
    """Of the footer."""


class _Footer(msgspec.Struct):
    summary: msgspec.Raw
    pages: bytes


class SealedWriter:
    """Writes the data of a sealed file, and keeps the checksum of each page."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._page = xxhash.xxh3_64()
        self._checksums = bytearray()
        self.size = 0

    def write(self, data: Bytes | np.ndarray) -> int:
        """Returns the offset at which `data` starts."""
        if isinstance(data, np.ndarray):
            data = np.ascontiguousarray(data).view(np.uint8).reshape(-1).data
        self._sink.write(data)
        offset = self.size
        rest = memoryview(data)
        while rest:
            head = rest[: PAGE_BYTES - self.size % PAGE_BYTES]
            rest = rest[len(head) :]
            self._page.update(head)
            self.size += len(head)
            if self.size % PAGE_BYTES == 0:
                self._end_page()
        return offset

    def seal(self, summary: object) -> Seal:
        """End the file with its footer and trailer."""
        if self.size % PAGE_BYTES:
            self._end_page()
        footer = msgspec.json.encode(_Footer(msgspec.Raw(msgspec.json.encode(summary)), bytes(self._checksums)))
        checksum = xxhash.xxh3_64_intdigest(footer)
        self._sink.write(footer + _TRAILER.pack(self.size, checksum))
        return Seal(self.size + len(footer) + _TRAILER.size, self.size, checksum)

    def _end_page(self) -> None:
        self._checksums += self._page.digest()
        self._page.reset()


def write_sealed(url: str, fill: Callable[[SealedWriter], Summary]) -> tuple[Summary, Seal]:
    """`fill` writes the data, and returns the summary. The file appears whole or not at all, and is not synced."""
    with storage.create(url, durable=False) as sink:
        writer = SealedWriter(sink)
        summary = fill(writer)
        return summary, writer.seal(summary)


@dataclass(frozen=True)
class SealedFile(Generic[Summary]):
    """A file whose footer has been read. Whatever differs from what was written raises BadData."""

    url: str
    seal: Seal
    summary: Summary
    _checksums: bytes

    @staticmethod
    def open(url: str, kind: type[Summary], seal: Seal) -> "SealedFile[Summary]":
        tail = storage.read(url, seal.footer, seal.size)
        if len(tail) != seal.size - seal.footer:
            raise BadData(f"it ends before byte {seal.size:,}")
        data = tail[: -_TRAILER.size]
        trailer = _TRAILER.pack(seal.footer, seal.checksum)
        if xxhash.xxh3_64_intdigest(data) != seal.checksum or not tail.endswith(trailer):
            raise BadData("its footer fails its checksum")
        try:
            footer = msgspec.json.decode(data, type=_Footer)
            return SealedFile(url, seal, msgspec.json.decode(footer.summary, type=kind), footer.pages)
        except msgspec.DecodeError as error:
            raise BadData(f"its footer is not as expected ({error})") from None

    def read(self, start: int, stop: int) -> memoryview:
        """The data from `start` to `stop`. The pages that it lies on are read whole, and checked."""
        return read_pages(self.url, self.seal.footer, self._checksums, start, stop)

    def check(self) -> None:
        """Read and check all the data, and that nothing follows the trailer."""
        entry = storage.stat(self.url)
        if entry and (entry.size or 0) > self.seal.size:
            raise BadData(f"it goes on past byte {self.seal.size:,}")
        step = 256 * PAGE_BYTES
        for start in range(0, self.seal.footer, step):
            self.read(start, min(start + step, self.seal.footer))


def read_pages(url: str, data_bytes: int, checksums: bytes, start: int, stop: int) -> memoryview:
    """A range of a file's first `data_bytes`, whose pages have these checksums. Raises BadData if one does not."""
    if start == stop:
        return memoryview(b"")
    first = start - start % PAGE_BYTES
    end_of_page = stop + -stop % PAGE_BYTES
    last = min(end_of_page, data_bytes)
    pages = memoryview(storage.read(url, first, last))
    for offset in range(first, last, PAGE_BYTES):
        checksum_at = offset // PAGE_BYTES * _CHECKSUM_BYTES
        page = pages[offset - first : offset - first + PAGE_BYTES]
        if xxhash.xxh3_64_digest(page) != checksums[checksum_at : checksum_at + _CHECKSUM_BYTES]:
            raise BadData(f"bytes {offset:,} to {min(offset + PAGE_BYTES, last):,} fail their checksum")
    return pages[start - first : stop - first]


def page_checksums(data: memoryview) -> bytes:
    """The XXH3-64 of each page of `data`, packed as in a footer."""
    return b"".join(
        xxhash.xxh3_64_digest(data[start : start + PAGE_BYTES]) for start in range(0, len(data), PAGE_BYTES)
    )


def seal_of(url: str, size: int) -> Seal:
    """The seal that a file of `size` bytes states in its trailer."""
    trailer = storage.read(url, max(size - _TRAILER.size, 0), size)
    if len(trailer) == _TRAILER.size:
        seal = Seal(size, *_TRAILER.unpack(trailer))
        if seal.footer <= size - _TRAILER.size:
            return seal
    raise BadData("its end is missing or damaged")


def with_checksum(key: str, value: object) -> dict[str, object]:
    """For a small JSON file that checks itself: `value` under `key`, after the XXH3-64 of its compact JSON."""
    data = msgspec.json.encode(value)
    return {"xxh3": xxhash.xxh3_64_hexdigest(data), key: msgspec.Raw(data)}


def decode_checked(data: bytes, key: str, kind: type[Summary]) -> Summary:
    """The value in the JSON of `with_checksum`, indented or not. Raises BadData if that is damaged."""
    wrapper = msgspec.defstruct("Checked", [("xxh3", str), (key, msgspec.Raw)])
    try:
        checksum, value = msgspec.structs.astuple(msgspec.json.decode(data, type=wrapper))
        if xxhash.xxh3_64_hexdigest(msgspec.json.format(value, indent=-1)) != checksum:
            raise BadData("it fails its checksum")
        return msgspec.json.decode(value, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadData(f"it is not as expected ({error})") from None
