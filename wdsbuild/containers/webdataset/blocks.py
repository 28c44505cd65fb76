"""A shard's blocks: how they are compressed and indexed, and SplitReader, which fetches and checks them."""

import hashlib
import struct
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
import xxhash
from isal import isal_zlib

from wdsbuild import storage
from wdsbuild.containers.base import StoredSplit
from wdsbuild.containers.webdataset import tar
from wdsbuild.errors import BadData, DamagedError
from wdsbuild.rows import Array, Rows, offsets_of
from wdsbuild.storage.base import Bytes, Sink

# A shard's bytes as blocks that can be fetched, checked and inflated one at a time.
#
# A compressed shard is one gzip stream, because webdataset silently stops after the first of several. A full flush
# ends each block, so none refers to an earlier one. The first block includes the gzip header and the last one the
# trailer: every byte is under a checksum.


INDEX_FOLDER = "blocks"
INDEX_ENTRY = np.dtype([("end", "<u8"), ("checksum", "<u8")])

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_LEVEL = 1  # On token ids, level 2 is slower and saves under 1%; level 0 is no faster.
_PRIMER_BYTES = 4
_RAW_DEFLATE = -15  # The `wbits` for a stream without a header or trailer.
_INFLATE_ERROR = cast(type[Exception], isal_zlib.error)  # Its stub declares an instance.


class BlockWriter:
    """Writes the blocks of one shard, and keeps its checksums and index."""

    def __init__(self, sink: Sink, compressed: bool) -> None:
        self._sink = sink
        self._deflater = isal_zlib.compressobj(_LEVEL, wbits=_RAW_DEFLATE) if compressed else None
        self._entries: list[tuple[int, int]] = []
        self._crc = 0
        self._content_bytes = 0
        self.size = 0
        self.sha256 = hashlib.sha256()
        self.content_hash = xxhash.xxh3_128()

    def write(self, block: Bytes, last: bool) -> None:
        if last:
            block = bytes(block) + tar.END
        self.content_hash.update(block)
        if self._deflater is not None:
            self._crc = isal_zlib.crc32(block, self._crc)
            self._content_bytes += len(block)
            deflated = [
                b"" if self._entries else _GZIP_HEADER,
                # With no history, ISA-L's fast loop for levels 1 and 2 hashes the compressor's address in place of the
                # third byte, and that can change a match. A few bytes flushed alone bypass it, and give it a history.
                self._deflater.compress(block[:_PRIMER_BYTES]),
                self._deflater.flush(isal_zlib.Z_SYNC_FLUSH),
                self._deflater.compress(memoryview(block)[_PRIMER_BYTES:]),
                self._deflater.flush(isal_zlib.Z_FINISH if last else isal_zlib.Z_FULL_FLUSH),
                gzip_trailer(self._crc, self._content_bytes) if last else b"",
            ]
            block = b"".join(deflated)
        self._sink.write(block)
        self.sha256.update(block)
        self.size += len(block)
        self._entries.append((self.size, checksum(block)))

    def index(self) -> bytes:
        """The content of the shard's index file: where each block ends, and its checksum."""
        return np.array(self._entries, INDEX_ENTRY).tobytes()


def index_name(shard_name: str) -> str:
    return f"{INDEX_FOLDER}/{shard_name.removesuffix('.gz').removesuffix('.tar')}.idx"


def gzip_trailer(crc: int, content_bytes: int) -> bytes:
    """The last bytes of a gzip stream whose content has this CRC-32 and size."""
    return struct.pack("<II", crc, content_bytes % 2**32)


def checksum(stored: Bytes) -> int:
    return xxhash.xxh3_64_intdigest(stored)


def inflate(stored: bytes, first: bool) -> bytes:
    """The tar bytes of a compressed block. `first` says that it is its shard's first, which has the gzip header."""
    start = len(_GZIP_HEADER) if first else 0
    try:
        return isal_zlib.decompressobj(_RAW_DEFLATE).decompress(memoryview(stored)[start:])
    except _INFLATE_ERROR as error:
        raise BadData(f"a block does not inflate ({error})") from None


# A split of a finished dataset, read block by block. Every block is checked as it is read.


class Block(NamedTuple):
    """Where a block lies. `number` counts within its shard, `first_sample` within its split."""

    shard: int
    number: int
    first_sample: int
    samples: int
    start: int
    stop: int
    checksum: int


class SplitReader:
    """Blocks are numbered through the whole split. Each has `block_samples` samples, but for a shard's last one.

    It holds no open file, so it pickles, and threads may share it.
    """

    def __init__(self, split: StoredSplit) -> None:
        self.split = split
        block_counts = -(-np.diff(split.first_samples) // split.block_samples)  # Rounded up.
        self.first_blocks = offsets_of(block_counts)
        """Each shard's first block, and then the end."""
        self._indexes: dict[int, Array] = {}

    def locate(self, samples: Array) -> tuple[Array, Array]:
        """The block of each sample, and its row in that block."""
        shards = np.searchsorted(self.split.first_samples, samples, "right") - 1
        numbers, rows = np.divmod(samples - self.split.first_samples[shards], self.split.block_samples)
        return self.first_blocks[shards] + numbers, rows

    def block(self, number: int) -> Block:
        """Look a block up. The first look-up in a shard fetches that shard's index."""
        shard = int(self.first_blocks.searchsorted(number, "right")) - 1
        within = number - int(self.first_blocks[shard])
        index = self._index(shard)
        samples_before = within * self.split.block_samples
        first_sample = int(self.split.first_samples[shard]) + samples_before
        samples = min(self.split.block_samples, self.split.shards[shard].samples - samples_before)
        start, _ = index[within - 1].item() if within else (0, 0)  # Where the block before it ends.
        stop, expected = index[within].item()
        return Block(shard, within, first_sample, samples, start, stop, expected)

    def fetch(self, block: Block) -> bytes:
        """A block's stored bytes, not yet checked."""
        return storage.read(self.split.shard_url(block.shard), block.start, block.stop)

    def stored_blocks(self, shard: int) -> Iterator[tuple[Block, bytes]]:
        """All of a shard's blocks, not yet checked, from one sequential read."""
        stream = storage.stream(self.split.shard_url(shard))
        held = bytearray()
        for number in range(self.first_blocks[shard], self.first_blocks[shard + 1]):
            block = self.block(number)
            size = block.stop - block.start
            while len(held) < size and (data := next(stream, None)):
                held += data
            yield block, bytes(held[:size])
            del held[:size]
        if held or next(stream, None):
            raise self.damaged(shard, f"it goes on past byte {block.stop:,}")

    def check(self, block: Block, stored: bytes) -> None:
        """Raises DamagedError unless `stored` has the block's size and checksum."""
        if len(stored) != block.stop - block.start:
            raise self.damaged(block.shard, f"it ends before byte {block.stop:,}")
        if checksum(stored) != block.checksum:
            raise self.damaged(block.shard, f"bytes {block.start:,} to {block.stop:,} fail their checksum")

    def tar_bytes(self, block: Block, stored: bytes) -> bytes:
        """Check stored bytes, and inflate them if the shard is compressed."""
        self.check(block, stored)
        plain = self.split.shards[block.shard].name.endswith(".tar")
        return stored if plain else inflate(stored, first=block.number == 0)

    def decode(self, block: Block, stored: bytes) -> Rows:
        """Check stored bytes, and give their samples. Text and raw records come as UTF-8 bytes in the ids' column."""
        try:
            return tar.parse(self.tar_bytes(block, stored), block.first_sample, block.samples, self.split.layout)
        except BadData as fault:
            raise self.damaged(block.shard, str(fault)) from None

    def read(self, number: int) -> Rows:
        """The samples of a block, fetched and checked."""
        block = self.block(number)
        return self.decode(block, self.fetch(block))

    def damaged(self, shard: int, fault: str) -> DamagedError:
        error = DamagedError(
            f"{self.split.shard_url(shard)} is damaged: {fault}. Copy it again, or build with --overwrite."
        )
        error.fault = fault
        return error

    def _index(self, shard: int) -> Array:
        if shard not in self._indexes:
            entry = self.split.shards[shard]
            name = index_name(entry.name)
            data = storage.read(storage.join(self.split.url, name))
            expected = (self.first_blocks[shard + 1] - self.first_blocks[shard]) * INDEX_ENTRY.itemsize
            if xxhash.xxh3_64_hexdigest(data) != entry.index_xxh3 or len(data) != expected:
                raise self.damaged(shard, f"its index {name} does not match the manifest")
            self._indexes[shard] = np.frombuffer(data, INDEX_ENTRY)
        return self._indexes[shard]
