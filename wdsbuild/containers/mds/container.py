"""MDS as a Container."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.containers.base import Container, Shard, ShardTarget, StoredSplit
from wdsbuild.containers.layout import Layout
from wdsbuild.containers.mds.columns import column_of
from wdsbuild.containers.mds.shard import NUMBER, USUAL_BYTES, VERSION, ShardFormat
from wdsbuild.errors import BadData
from wdsbuild.fingerprints import digest
from wdsbuild.rows import Array, Rows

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
        return [column_of(layout).name]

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
