"""MDS as a Container: the bytes of a shard, index.json, and the lines that load a split."""

import json
import pickle
import posixpath
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import IO

import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.containers.base import Container, Shard, ShardTarget, StoredSplit, checked_stream, create_hashed
from wdsbuild.containers.layout import Layout
from wdsbuild.containers.mds.columns import Column, EncodedSamples, column_of
from wdsbuild.errors import BadData, StorageError
from wdsbuild.fingerprints import digest
from wdsbuild.read.unwrap.streams import ByteReader, decompress
from wdsbuild.rows import Array, Rows, offsets_of

# A shard's file. All numbers are little-endian uint32.
#
#     count | each sample's offset in the file, and then the end | the settings, as JSON | the samples
#
# A compressed shard is that as one zstd frame. The frame states its size, or StreamingDataset fails on a large one.


if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

VERSION = 2
USUAL_BYTES = 1 << 26
"""MDSWriter's default size for a shard."""
NUMBER = np.dtype("<u4")

_PORTION_BYTES = 1 << 20
_ZSTD_LEVEL = 1


@dataclass(frozen=True)
class ShardFormat:
    """Writes and reads the shards of one split."""

    column: Column
    is_compressed: bool

    @property
    def settings(self) -> dict[str, object]:
        """What MDSWriter, with its defaults, records of a shard."""
        return {
            "column_encodings": list(self.column.encodings.values()),
            "column_names": list(self.column.encodings),
            "column_sizes": [None] * len(self.column.encodings),
            "compression": "zstd" if self.is_compressed else None,
            "format": "mds",
            "hashes": [],
            "size_limit": USUAL_BYTES,
            "version": VERSION,
        }

    def head(self, sizes: Array) -> bytes:
        """All that stands before samples of these sizes."""
        settings = json.dumps(self.settings, sort_keys=True).encode()
        first = (len(sizes) + 2) * NUMBER.itemsize + len(settings)
        return np.append(len(sizes), first + offsets_of(sizes)).astype(NUMBER).tobytes() + settings

    def write(self, folder: str, name: str, samples: Iterable[Rows]) -> Shard:
        """The head needs every sample's size, so the samples wait: in memory, or a large shard's in a file."""
        with tempfile.SpooledTemporaryFile(USUAL_BYTES) as waiting:
            sizes_by_portion = []
            for encoded in map(self.column.encode, samples):
                sizes_by_portion.append(encoded.sizes)
                _put_aside(encoded, waiting, name)
            sizes = np.concatenate(sizes_by_portion)
            head = self.head(sizes)
            content_bytes = len(head) + int(sizes.sum())
            waiting.seek(0)
            portions = (pickle.load(waiting).data() for _ in sizes_by_portion)
            content_hash = xxhash.xxh3_128()
            content = _hashed(chain([head], portions), content_hash)
            with create_hashed(folder, name) as file:
                for portion in _compressed(content, content_bytes) if self.is_compressed else content:
                    file.write(portion)
        sha256 = file.sha256.hexdigest()
        return Shard(name, len(sizes), file.size, sha256, content_hash.hexdigest(), content_bytes=content_bytes)

    def read(self, split: StoredSplit, number: int) -> Iterator[Rows]:
        """All of a shard's samples. After the last, its checksums are checked."""
        shard = split.shards[number]
        content_hash = xxhash.xxh3_128()
        content = ByteReader(_hashed(self._inflated(checked_stream(split, number)), content_hash))
        offsets = self._read_head(content, shard)
        cuts = np.unique(np.r_[np.searchsorted(offsets, range(0, offsets[-1], _PORTION_BYTES)), shard.samples])
        for first, last in pairwise(cuts.tolist()):
            own = offsets[first : last + 1] - offsets[first]
            yield self.column.decode(b"".join(content.exactly(int(own[-1]))), own)
        if content.some():
            raise BadData("it goes on past its last sample")
        if content_hash.hexdigest() != shard.content_xxh3:
            raise BadData("its content's checksum is not the manifest's")

    def read_one(self, url: str, shard: Shard, sample: int) -> Rows:
        """A sample, by its number in the shard. No more is read than it needs, so no checksum is checked."""
        if self.is_compressed:
            content = ByteReader(self._inflated(storage.stream(url)))
            offsets = self._read_head(content, shard)
            start, stop = offsets[sample : sample + 2].tolist()
            for _ in content.exactly(start - int(offsets[0])):
                pass
            data = content.read(stop - start)
        else:
            place = (1 + sample) * NUMBER.itemsize
            pair = storage.read(url, place, place + 2 * NUMBER.itemsize)
            start = int.from_bytes(pair[: NUMBER.itemsize], "little")
            stop = int.from_bytes(pair[NUMBER.itemsize :], "little")
            if not place < start < stop <= shard.bytes:
                raise BadData("a sample's offsets are out of order")
            data = storage.read(url, start, stop)
        return self.column.decode(data, np.array([0, len(data)]))

    def _inflated(self, stored: Iterator[bytes]) -> Iterator[bytes]:
        return decompress(ByteReader(stored), "zstd") if self.is_compressed else stored

    def _read_head(self, content: ByteReader, shard: Shard) -> Array:
        """Check the head, and return its offsets."""
        numbers = b"".join(content.exactly((shard.samples + 2) * NUMBER.itemsize))
        offsets = np.frombuffer(numbers, NUMBER)[1:].astype(np.int64)
        sizes = np.diff(offsets)
        head = self.head(sizes)
        found = numbers + content.read(len(head) - len(numbers))
        if found != head or sizes.min() <= 0 or offsets[-1] != shard.content_bytes:
            raise BadData("its head does not describe the manifest's samples")
        return offsets


def _put_aside(encoded: EncodedSamples, waiting: IO[bytes], shard_name: str) -> None:
    try:
        pickle.dump(encoded, waiting, pickle.HIGHEST_PROTOCOL)
        waiting.flush()
    except OSError as error:
        raise StorageError(
            f"Cannot hold {shard_name} in {tempfile.gettempdir()} while it is made: {error.strerror}. "
            "Set TMPDIR to a folder with more room, and run the same command again to resume."
        ) from None


def _hashed(portions: Iterable[bytes], hash: xxhash.xxh3_128) -> Iterator[bytes]:
    for portion in portions:
        hash.update(portion)
        yield portion


def _compressed(portions: Iterable[bytes], size: int) -> Iterator[bytes]:
    compressor = zstd.ZstdCompressor(_ZSTD_LEVEL)
    compressor.set_pledged_input_size(size)
    yield from map(compressor.compress, portions)
    yield compressor.flush()


_PLAIN = ".mds"
_ZSTD = ".zstd"
_STREAMED_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "hf": "hf", "sftp": "sftp"}
"""The storages that StreamingDataset fetches from, each with its name there."""


class Mds(Container):
    title = "MDS shards"
    tags = ("mosaicml-streaming", "wdsbuild")
    has_split_folders = True
    shard_overhead = 256  # More than any head takes, apart from its samples' offsets.
    default_shard_bytes = USUAL_BYTES
    most_shard_bytes = int(np.iinfo(NUMBER).max)

    def sample_bytes(self, layout: Layout, lengths: Array) -> Array:
        return NUMBER.itemsize + column_of(layout).most_bytes(lengths)

    @property
    def ending(self) -> str:
        return _PLAIN + _ZSTD if self._is_compressed else _PLAIN

    def side_file_names(self, split: str) -> list[str]:
        return [_index_name(split)]

    def cache_patterns(self, stem: str) -> list[str]:
        """StreamingDataset inflates each shard beside it, by way of a .tmp file, and from then on reads that copy."""
        return [rf"{re.escape(stem)}\d{{6,}}{re.escape(_PLAIN)}(?:\.tmp)?"] if self._is_compressed else []

    def write_shard(self, target: ShardTarget, samples: Iterable[Rows]) -> Shard:
        return self._format(target.layout).write(target.folder, self.shard_name(target.stem, target.number), samples)

    def index_files(self, splits: Sequence[StoredSplit]) -> dict[str, bytes]:
        files = {}
        for split in splits:
            index = {"shards": [self._index_entry(split.layout, shard) for shard in split.shards], "version": VERSION}
            files[_index_name(split.name)] = json.dumps(index, sort_keys=True).encode()
        return files

    def loading_lines(self, split: StoredSplit) -> list[str]:
        lines = ["from streaming import StreamingDataset"]
        url = storage.absolute(split.url) if split.url.startswith(("~", "file://")) else split.url
        # StreamingDataset takes whatever it finds in its local folder for the data, so other data gets another folder.
        copy = f"mds-{digest([shard.sha256 for shard in split.shards])[:8]}"
        if storage.is_local(url):
            place = f"local={url!r}"
        elif scheme := _STREAMED_SCHEMES.get(storage.scheme(url)):
            remote = f"{scheme}://{url.partition('://')[2]}"
            place = f"remote={remote!r}, local={copy!r}"
        else:
            lines.append(f"# StreamingDataset cannot fetch from {url!r}. Copy that folder to {copy!r} first.")
            place = f"local={copy!r}"
        column = column_of(split.layout)
        if column.name == "tokens" and split.layout.length:
            lines.append(f"# In llm-foundry, set `max_seq_len: {split.layout.length}`: it cuts longer samples.")
        lines.append(f"samples = StreamingDataset({place}, split={split.name!r}, batch_size=8)")
        if column.name == "turns":
            lines.append("# In llm-foundry's `dataset`, set `target_responses: all`, or only last answers are trained.")
        elif column.encoding == "bytes":
            lines += ["import numpy as np", "ids = np.frombuffer(samples[0]['tokens'], np.int64)"]
        return lines

    def contents(self, layout: Layout) -> list[str]:
        return list(column_of(layout).encodings)

    def read_shard(self, split: StoredSplit, shard: int) -> Iterator[Rows]:
        yield from self._format(split.layout).read(split, shard)
        if self._is_compressed and storage.is_local(split.url):
            _check_inflated_copy(split.url, split.shards[shard])

    def read_sample(self, split: StoredSplit, sample: int) -> Rows:
        shard = int(np.searchsorted(split.first_samples, sample, "right")) - 1
        within = sample - int(split.first_samples[shard])
        return self._format(split.layout).read_one(split.shard_url(shard), split.shards[shard], within)

    @property
    def _is_compressed(self) -> bool:
        return self.compression == "zstd"

    def _format(self, layout: Layout) -> ShardFormat:
        return ShardFormat(column_of(layout), self._is_compressed)

    def _index_entry(self, layout: Layout, shard: Shard) -> dict[str, object]:
        """StreamingDataset refuses any further key. Its `validate_hash` checks only the file that it fetches."""
        name = posixpath.basename(shard.name)
        stored = {"basename": name, "bytes": shard.bytes, "hashes": {"sha256": shard.sha256}}
        inflated = {"basename": name.removesuffix(_ZSTD), "bytes": shard.content_bytes, "hashes": {}}
        return self._format(layout).settings | {
            "hashes": ["sha256"],
            "samples": shard.samples,
            "raw_data": inflated if self._is_compressed else stored,
            "zip_data": stored if self._is_compressed else None,
        }


def _index_name(split: str) -> str:
    return f"{split}/index.json"


def _check_inflated_copy(folder: str, shard: Shard) -> None:
    name = shard.name.removesuffix(_ZSTD)
    url = storage.join(folder, name)
    if storage.stat(url) is None:
        return
    content_hash = xxhash.xxh3_128()
    for portion in storage.stream(url):
        content_hash.update(portion)
    if content_hash.hexdigest() != shard.content_xxh3:
        raise BadData(f"it is sound, but StreamingDataset would read {name} instead, which differs. Delete that copy")
