"""ShardWriter: writes samples to numbered shards, for a user's own loop and for a build alike."""

import os
from contextlib import ExitStack
from types import TracebackType
from typing import Self

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from wdsbuild import storage
from wdsbuild.containers.base import Shard, ShardTarget
from wdsbuild.containers.layout import Layout
from wdsbuild.containers.sizing import DEFAULT_BYTES, DEFAULT_COUNT
from wdsbuild.containers.webdataset import tar
from wdsbuild.containers.webdataset.blocks import BlockWriter
from wdsbuild.containers.webdataset.tar import ID_CODECS
from wdsbuild.errors import UsageError
from wdsbuild.pack.buffer import as_ids
from wdsbuild.rows import IDS, Rows

_NO_CAP = 2**62


class ShardWriter:
    """Writes contexts as samples to numbered WebDataset shards.

    A shard appears only when it is whole: leaving the `with` block by an exception discards the open one.

    Args:
        pattern: a path or URL with a place for the shard's number. It ends in .tar, or for gzip in .tar.gz or .tgz.
        maxcount: the most samples in a shard.
        maxsize: the most bytes in a shard, before compression. A sample that is larger gets a shard to itself.
        format: how a sample's ids are stored: "npy", "pth" or "open-lm".

    >>> with ShardWriter("shards/train-%06d.tar.gz", maxcount=2) as writer:
    ...     for context in [[1, 2, 3], [4, 5, 6], [7, 8, 9]]:
    ...         writer.write(context)
    >>> sorted(os.listdir("shards"))
    ['train-000000.tar.gz', 'train-000001.tar.gz']
    """

    def __init__(
        self,
        pattern: str | os.PathLike[str],
        maxcount: float = DEFAULT_COUNT,
        maxsize: float = DEFAULT_BYTES,
        *,
        format: str = "npy",
    ) -> None:
        self._folder, _, self._pattern = storage.absolute(pattern).rpartition("/")
        try:
            usable = (self._pattern % 0).endswith((".tar", ".tar.gz", ".tgz"))
        except (TypeError, ValueError):
            usable = False
        if not usable:
            raise UsageError(
                f"{pattern} is no shard pattern. It needs a number and an ending, as in train-%06d.tar.gz."
            )
        if format not in ID_CODECS:
            raise UsageError(f"format takes one of {', '.join(ID_CODECS)}, not {format!r}.")
        if maxcount < 1 or maxsize < 1:
            raise UsageError("maxcount and maxsize must be 1 or more.")
        self._maxcount = int(min(maxcount, _NO_CAP))
        self._maxsize = int(min(maxsize, _NO_CAP))
        self._format = format
        self._layout: Layout | None = None
        self._block_samples = 0  # Not known until the first sample.
        self._next_shard = 0
        self._next_sample = 0
        self._open: _OpenShard | None = None
        self._closed = False
        self._durable = True
        self.finished: list[tuple[Shard, bytes]] = []
        """For each published shard, its entry for the manifest and its block index."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
        elif self._open is not None:
            shard = self._open
            self._open = None
            self._closed = True
            # The caller's error is not passed in: storage would take an OSError for a failure of its own.
            shard.commit.__exit__(_Abandoned, _Abandoned(), None)

    def write(self, context: ArrayLike) -> None:
        """Write one context. It is stored as uint16 if it has that type, else as uint32."""
        ids = as_ids(context)
        self._layout = Layout(self._format, "uint16" if ids.dtype == np.uint16 else "uint32", len(ids))
        self._block_samples = self._block_samples or tar.block_samples(self._layout, len(ids))
        self.write_rows(Rows({IDS: ids}, np.array([len(ids)])))

    def close(self) -> None:
        """Publish the open shard. Leaving the `with` block does this."""
        self._closed = True
        self._finish_shard()

    @classmethod
    def for_target(cls, target: ShardTarget, ending: str) -> Self:
        """A writer of one shard of a planned split, whose other shards other writers make. It does not sync."""
        writer = cls(storage.join(target.folder, f"{target.stem}%06d{ending}"), _NO_CAP, _NO_CAP)
        cls._aim_at(writer, target)
        return writer

    def _aim_at(self, target: ShardTarget) -> None:
        self._durable = False
        self._next_shard = target.number
        self._next_sample = target.first_sample
        self._layout = target.layout
        self._block_samples = target.block_samples

    def write_rows(self, samples: Rows) -> None:
        """Write many samples of the layout that this writer was made for."""
        if self._closed:
            raise UsageError("This ShardWriter is closed. Write inside its `with` block.")
        assert self._layout is not None
        data, offsets = tar.render(samples, self._next_sample, self._layout)
        self._next_sample += len(samples)
        start = 0
        while start < len(samples):
            if self._open is None:
                name = self._pattern % self._next_shard
                self._open = _OpenShard(self._folder, name, self._block_samples, self._durable)
                self._next_shard += 1
            shard = self._open
            furthest_offset = offsets[start] + self._maxsize - shard.tar_bytes
            stop_by_size = int(np.searchsorted(offsets, furthest_offset, "right")) - 1
            stop_by_count = start + self._maxcount - shard.samples
            least_stop = start if shard.samples else start + 1  # An empty shard takes a sample of any size.
            stop = min(max(stop_by_size, least_stop), stop_by_count)
            shard.add(data, offsets[start : stop + 1].tolist())
            if stop < len(samples):
                self._finish_shard()
            start = stop

    def _finish_shard(self) -> None:
        if self._open is not None:
            shard = self._open
            self._open = None
            self.finished.append(shard.finish())


class _Abandoned(Exception):
    """Unwinds a shard's commit without publishing it."""


class _OpenShard:
    """Groups rendered samples into blocks, so that the bytes do not depend on how many came at a time."""

    def __init__(self, folder: str, name: str, block_samples: int, durable: bool) -> None:
        self._name = name
        self._block_samples = block_samples
        self.commit = ExitStack()
        sink = self.commit.enter_context(storage.create(storage.join(folder, name), durable=durable))
        self._writer = BlockWriter(sink, compressed=not name.endswith(".tar"))
        self._block: list[memoryview] = []
        self.samples = 0
        self.tar_bytes = len(tar.END)

    def add(self, data: memoryview, offsets: list[int]) -> None:
        """Append the rendered samples that lie in `data` between consecutive `offsets`."""
        count = len(offsets) - 1
        start = 0
        while start < count:
            # A full block waits for the next sample: the last block is written differently.
            if self.samples and not self.samples % self._block_samples:
                self._write_block(last=False)
            stop = min(count, start + self._block_samples - self.samples % self._block_samples)
            self._block.append(data[offsets[start] : offsets[stop]])
            self.samples += stop - start
            start = stop
        self.tar_bytes += offsets[-1] - offsets[0]

    def _write_block(self, last: bool) -> None:
        try:
            self._writer.write(self._block[0] if len(self._block) == 1 else b"".join(self._block), last)
        except OSError:
            with self.commit:  # Discards the shard, and says what the disk refused.
                raise
        self._block = []

    def finish(self) -> tuple[Shard, bytes]:
        """Publish the shard. Returns its entry for the manifest, and its block index."""
        with self.commit:
            self._write_block(last=True)
        index = self._writer.index()
        shard = Shard(
            name=self._name,
            samples=self.samples,
            bytes=self._writer.size,
            sha256=self._writer.sha256.hexdigest(),
            content_xxh3=self._writer.content_hash.hexdigest(),
            index_xxh3=xxhash.xxh3_64_hexdigest(index),
        )
        return shard, index
