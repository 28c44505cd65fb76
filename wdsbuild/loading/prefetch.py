"""Prefetching: a thread reads the samples of a window of steps ahead of the training loop."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from itertools import islice, pairwise
from queue import SimpleQueue
from typing import NamedTuple, TypeVar

import numpy as np

from wdsbuild.loading.mixture import Mixture
from wdsbuild.loading.sampler import WindowIndices
from wdsbuild.rows import Array, Rows, join, mix64
from wdsbuild.storage.base import ABANDONED

Item = TypeVar("Item")
T = TypeVar("T")


class DaemonThreadPool:
    """Runs calls on at most `count` threads, in the order of their submission.

    They are daemon threads. Python waits at exit for a ThreadPoolExecutor's, so a stalled server would block Ctrl-C.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._started = 0
        self._closed = threading.Event()
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()  # None tells a thread to end.
        self._lock = threading.RLock()  # The garbage collector may call `close` on a thread that is in `submit`.

    def submit(self, function: Callable[[Item], T], argument: Item) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._calls.put(partial(self._run, future, function, argument))
            if self._closed.is_set():
                future.cancel()
            elif self._started < self._count:
                self._started += 1
                threading.Thread(target=self._work, name="wdsbuild-loading", daemon=True).start()
        return future

    def map(self, function: Callable[[Item], T], arguments: Iterable[Item]) -> list[T]:
        futures = [self.submit(function, argument) for argument in arguments]
        return [future.result() for future in futures]

    def close(self) -> None:
        """Cancel the calls that wait. Each thread ends with the call that it is in, whose reads are not retried."""
        with self._lock:
            self._closed.set()
            for _ in range(self._count):
                self._calls.put(None)

    def _work(self) -> None:
        ABANDONED.set(self._closed)
        while call := self._calls.get():
            call()

    def _run(self, future: Future[T], function: Callable[[Item], T], argument: Item) -> None:
        if self._closed.is_set():
            future.cancel()
        elif future.set_running_or_notify_cancel():
            try:
                future.set_result(function(argument))
            except BaseException as error:
                future.set_exception(error)


_FETCHES_AT_ONCE = 16


class WindowSamples(NamedTuple):
    """The prefetched samples of a window, in any order. Each array has a value for each sample."""

    rows: Rows
    flat_slots: Array
    """Each sample's index in the window's batches, laid end to end."""
    datasets: Array
    samples: Array

    @classmethod
    def concat(cls, several: list["WindowSamples"]) -> "WindowSamples":
        rows, *arrays = zip(*several)
        return cls(Rows.concat(rows), *map(join, arrays))


class _Block(NamedTuple):
    dataset: int
    number: int


def prefetch(
    mixture: Mixture, windows: Iterator[WindowIndices], worker: int = 0, workers: int = 1
) -> Generator[WindowSamples | None]:
    """Yield each window's samples. A thread reads the next window while the caller uses this one.

    Several `workers` divide the blocks, so that none is read twice. One that has no block of a window gives None.
    """
    with closing(DaemonThreadPool(1)) as ahead, closing(DaemonThreadPool(_FETCHES_AT_ONCE)) as fetchers:
        reader = _WindowReader(mixture, fetchers, worker, workers)

        def read_next(count: int) -> list[WindowSamples | None]:
            return [reader.read(window) for window in islice(windows, count)]

        pending = ahead.submit(read_next, 1)
        while ready := pending.result():
            pending = ahead.submit(read_next, 1)
            yield from ready


class _WindowReader:
    """Reads windows in their order, and keeps the blocks that later ones need."""

    def __init__(self, mixture: Mixture, fetchers: DaemonThreadPool, worker: int, workers: int) -> None:
        self._mixture = mixture
        self._fetchers = fetchers
        self._worker = worker
        self._workers = workers
        self._kept: dict[_Block, Rows] = {}
        self._needed_until: dict[_Block, int] = {}

    def read(self, window: WindowIndices) -> WindowSamples | None:
        datasets = window.datasets.reshape(-1)
        samples = window.samples.reshape(-1)
        blocks, rows = self._mixture.locate(datasets, samples)
        keys = blocks * len(self._mixture.splits) + datasets
        flat_slots = np.lexsort((blocks, datasets))
        flat_slots = flat_slots[mix64(keys[flat_slots].astype(np.uint64)) % np.uint64(self._workers) == self._worker]
        if not len(flat_slots):
            return None

        starts = np.flatnonzero(np.diff(keys[flat_slots], prepend=-1))
        needed = list(map(_Block, datasets[flat_slots[starts]].tolist(), blocks[flat_slots[starts]].tolist()))
        missing = [block for block in needed if block not in self._kept]
        self._kept.update(zip(missing, self._read_blocks(missing)))
        rows = rows[flat_slots]
        spans = pairwise([*starts.tolist(), len(flat_slots)])
        taken = [self._kept[block].take(rows[start:stop]) for block, (start, stop) in zip(needed, spans)]

        needed_until = np.maximum.reduceat(window.needed_until.reshape(-1)[flat_slots], starts)
        self._keep(zip(needed, needed_until.tolist()), window.next_draws.tolist())
        return WindowSamples(Rows.concat(taken), flat_slots, datasets[flat_slots], samples[flat_slots])

    def _keep(self, used: Iterable[tuple[_Block, int]], next_draws: list[int]) -> None:
        """Note until which draw each `used` block is needed, and free the blocks that `next_draws` has passed."""
        for block, draw in used:
            self._needed_until[block] = max(draw, self._needed_until.get(block, 0))
        for block, draw in list(self._needed_until.items()):
            if draw <= next_draws[block.dataset]:
                del self._needed_until[block], self._kept[block]

    def _read_blocks(self, blocks: list[_Block]) -> list[Rows]:
        splits = self._mixture.splits
        if all(split.is_local for split in splits):
            return list(map(self._read_block, blocks))
        # Looking up one block of each shard loads that shard's index. Otherwise several threads would each fetch it.
        one_block_by_shard = {
            (block.dataset, splits[block.dataset].reader.first_blocks.searchsorted(block.number, "right")): block
            for block in blocks
        }
        self._fetchers.map(lambda block: splits[block.dataset].look_up(block.number), one_block_by_shard.values())
        return self._fetchers.map(self._read_block, blocks)

    def _read_block(self, block: _Block) -> Rows:
        return self._mixture.read(block.dataset, block.number)
