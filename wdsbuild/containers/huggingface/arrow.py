"""--format arrow: a folder for each split, as `datasets.Dataset.save_to_disk` writes it.

A shard is an Arrow IPC stream. That cannot be read from the middle, so an index beside it says where its blocks end.
"""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.containers.base import HashedFile, Shard, StoredSplit
from wdsbuild.containers.huggingface.columns import columns_for
from wdsbuild.containers.huggingface.container import BlockReader, FileSink, HuggingFace, loading_call
from wdsbuild.errors import BadData
from wdsbuild.rows import offsets_of

if TYPE_CHECKING:
    import pyarrow

_SPLIT_LIST = "dataset_dict.json"
_STATE = "state.json"
_INFO = "dataset_info.json"
_EMPTY = "empty.arrow"
"""Stands for the shards of an empty split, since `load_from_disk` needs a file to take the columns from."""

_INDEX_ENTRY = np.dtype([("end", "<u8"), ("samples", "<u8"), ("checksum", "<u8")])
"""There is one for each block. The first block includes the schema."""


class Arrow(HuggingFace):
    title = "Arrow shards"
    has_split_folders = True

    @property
    def ending(self) -> str:
        return ".arrow"

    def files_of(self, shard_name: str) -> list[str]:
        return [shard_name, _index_name(shard_name)]

    def side_file_names(self, split: str) -> list[str]:
        return [_SPLIT_LIST, *(f"{split}/{name}" for name in (_STATE, _INFO, _EMPTY))]

    def cache_patterns(self, stem: str) -> list[str]:
        return [re.escape(posixpath.dirname(stem)) + r"/cache-[^/]+\.arrow"]

    def write_blocks(
        self, file: HashedFile, schema: "pyarrow.Schema", blocks: Iterable["pyarrow.RecordBatch"]
    ) -> bytes:
        import pyarrow

        options = pyarrow.ipc.IpcWriteOptions(
            compression=None if self.compression == "none" else self.compression, use_threads=False
        )
        sink = _IndexingSink(file)
        with pyarrow.ipc.new_stream(sink, schema, options=options) as writer:
            for block in blocks:
                writer.write_batch(block)
                sink.end_block(block.num_rows)
        return np.array(sink.entries, _INDEX_ENTRY).tobytes()

    def index_files(self, splits: Sequence[StoredSplit]) -> dict[str, bytes]:
        files = {_SPLIT_LIST: _json({"splits": [split.name for split in splits]})}
        for split in splits:
            files[f"{split.name}/{_INFO}"] = _json({})
            files[f"{split.name}/{_STATE}"] = _json(_state(split))
            if not split.shards:
                files[f"{split.name}/{_EMPTY}"] = columns_for(split.layout).schema.serialize().to_pybytes()
        return files

    def opening_call(self, split: StoredSplit) -> str:
        if not storage.is_local(split.url):  # load_from_disk cannot list over HTTP, and reuses its copy of a bucket.
            return loading_call("arrow", split)
        return f"datasets.load_from_disk({storage.join(split.url, split.name)!r})"

    @contextmanager
    def open_blocks(self, split: StoredSplit, shard: int) -> Iterator[BlockReader]:
        index = _sound_index(split.url, split.shards[shard])
        if index is None:
            raise BadData(f"its index {_index_name(split.shards[shard].name)} is missing, or is not the manifest's")
        yield _StreamReader(split.shard_url(shard), index)

    def is_present(self, folder: str, shard: Shard) -> bool:
        return _sound_index(folder, shard) is not None and super().is_present(folder, shard)


class _IndexingSink(FileSink):
    """Passes a stream on to a file, and notes where each block ends."""

    def __init__(self, file: HashedFile) -> None:
        super().__init__(file)
        self._checksum = xxhash.xxh3_64()
        self.entries: list[tuple[int, int, int]] = []

    def write(self, data: "pyarrow.Buffer | bytes", /) -> int:
        self._checksum.update(data)
        return super().write(data)

    def end_block(self, samples: int) -> None:
        self.entries.append((self.file.size, samples, self._checksum.intdigest()))
        self._checksum.reset()


class _StreamReader(BlockReader):
    def __init__(self, url: str, index: bytes) -> None:
        import pyarrow

        self._url = url
        self._entries = np.frombuffer(index, _INDEX_ENTRY)
        self.first_samples = offsets_of(self._entries["samples"].astype(np.int64))
        self.schema = pyarrow.ipc.open_stream(self._fetch(0)).schema

    def read(self, block: int) -> "pyarrow.RecordBatch":
        import pyarrow

        if block == 0:
            return pyarrow.ipc.open_stream(self._fetch(block)).read_next_batch()
        return pyarrow.ipc.read_record_batch(pyarrow.py_buffer(self._fetch(block)), self.schema)

    def _fetch(self, block: int) -> bytes:
        start = int(self._entries["end"][block - 1]) if block else 0
        stop, _, checksum = self._entries[block].item()
        data = storage.read(self._url, start, stop)
        if xxhash.xxh3_64_intdigest(data) != checksum:
            raise BadData(f"bytes {start:,} to {stop:,} fail their checksum")
        return data


def _index_name(shard_name: str) -> str:
    return shard_name.removesuffix(".arrow") + ".blocks"


def _sound_index(folder: str, shard: Shard) -> bytes | None:
    index = storage.read_if_there(storage.join(folder, _index_name(shard.name)))
    return index if index and xxhash.xxh3_64_hexdigest(index) == shard.index_xxh3 else None


def _state(split: StoredSplit) -> dict[str, object]:
    names = [posixpath.basename(shard.name) for shard in split.shards] or [_EMPTY]
    # `map` and `filter` reuse their cached results for as long as the fingerprint is the same.
    content = [*columns_for(split.layout).schema.names, *(shard.sha256 for shard in split.shards)]
    return {
        "_data_files": [{"filename": name} for name in names],
        "_fingerprint": xxhash.xxh3_64_hexdigest(" ".join(content).encode()),
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }


def _json(value: object) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"
