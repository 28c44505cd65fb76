"""Regroups more rows than fit in memory by a key. The shuffle and the selectors all go through it.

Keys are cut into buckets. A task sorts the rows that it can hold by bucket and writes them as one *run*, with a
table of offsets; a bucket is then one range of each run. Where there are so many runs that those ranges would be
small, they are first merged, a pass at a time, into runs that each cover fewer buckets.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from wdsbuild import storage
from wdsbuild.execution.runner import Runner
from wdsbuild.execution.work import WorkDirectory
from wdsbuild.rows import Array, Rows
from wdsbuild.storage.sealed import SealedWriter

LEAST_FAN_IN = 32
_LARGE_READ = 1 << 20

Keyed = tuple[Array, Rows]
"""Rows, each with its int64 key."""


class Run(NamedTuple):
    file: str
    table: int
    """Where the offsets are: one for each bucket from `first_bucket` on, and then the end."""
    first_bucket: int = 0


class Group(NamedTuple):
    """The runs that hold the buckets from `start` up to `stop`."""

    start: int
    stop: int
    runs: list[Run]


@dataclass(frozen=True)
class Buckets:
    """Rows that can be read back by bucket. `dtypes` names their columns."""

    work: WorkDirectory
    groups: list[Group]
    dtypes: dict[str, str]

    def around(self, start: int, stop: int) -> Self:
        """A copy with only what `read` needs for these buckets, to send to a worker."""
        return replace(self, groups=self.groups[self._group_of(start) : self._group_of(stop - 1) + 1])

    def reader(self, bucket: int) -> Callable[[], Keyed]:
        """A function that reads one bucket, to send to a worker."""
        return partial(self.around(bucket, bucket + 1).read, bucket)

    def read(self, bucket: int) -> Keyed:
        """A bucket's keys and rows, in no useful order."""
        runs = self.groups[self._group_of(bucket)].runs
        empty = np.zeros(0, np.int64)
        found = [(empty, Rows({name: np.zeros(0, dtype) for name, dtype in self.dtypes.items()}, empty))]
        for _, data in storage.map_reads(self.work.url, partial(_read_range, self.work, bucket, bucket + 1), runs):
            found += self._decode(data)
        return np.concatenate([keys for keys, _ in found]), Rows.concat([rows for _, rows in found])

    def _group_of(self, bucket: int) -> int:
        return bisect_right(self.groups, bucket, key=lambda group: group.start) - 1

    def _decode(self, data: memoryview) -> Iterator[Keyed]:
        offset = 0

        def take(dtype: str, count: int) -> Array:
            nonlocal offset
            array = np.frombuffer(data, dtype, count, offset)
            offset += array.nbytes + -array.nbytes % 8
            return array

        while offset < len(data):
            count = int(take("i8", 1)[0])
            keys = take("i8", count)
            lengths = take("i8", count)
            values = int(lengths.sum())
            yield keys, Rows({name: take(self.dtypes[name], values) for name in sorted(self.dtypes)}, lengths)


@dataclass(frozen=True)
class Scatter:
    """A task that writes each lot of rows that `produce` gives as a run, and returns where their tables are."""

    produce: Callable[[], Iterator[Keyed]]
    cuts: Array

    def __call__(self, file: SealedWriter) -> list[int]:
        return [self._write_run(file, keys, rows) for keys, rows in self.produce()]

    def _write_run(self, file: SealedWriter, keys: Array, rows: Rows) -> int:
        buckets = np.searchsorted(self.cuts[1:-1], keys, "right")
        order = np.argsort(buckets, kind="stable")
        offsets = [file.size]
        for start, stop in pairwise(np.searchsorted(buckets[order], np.arange(len(self.cuts))).tolist()):
            if stop > start:
                own = rows.take(order[start:stop])
                head = np.concatenate([[len(own)], keys[order[start:stop]], own.lengths], dtype=np.int64)
                for array in (head, *(own.columns[name] for name in sorted(own.columns))):
                    file.write(array)
                    file.write(bytes(-array.nbytes % 8))
            offsets.append(file.size)
        return file.write(np.array(offsets, np.int64))


@dataclass(frozen=True)
class Merge:
    """A task that copies a group's ranges of its runs into one run, and returns where its table is."""

    work: WorkDirectory
    group: Group

    def __call__(self, file: SealedWriter) -> int:
        start, stop, runs = self.group
        ranges = storage.map_reads(self.work.url, partial(_read_range, self.work, start, stop), runs)
        offsets = [file.size]
        for bucket in range(stop - start):
            file.write(b"".join(data[table[bucket] : table[bucket + 1]] for table, data in ranges))
            offsets.append(file.size)
        return file.write(np.array(offsets, np.int64))


def exchange(
    runner: Runner,
    stage: str,
    name: str,
    producers: Sequence[Callable[[], Iterator[Keyed]]],
    cuts: Array,
    dtypes: dict[str, str],
) -> Buckets:
    """Run each producer as a task, and regroup their rows: bucket b gets the keys from cuts[b] up to cuts[b + 1].

    `name` starts the names of the work files, and must differ wherever the rows or the cuts do.
    """
    scattered = runner.fill_files(stage, name, list[int], [Scatter(produce, cuts) for produce in producers])
    runs = [Run(done.name, table) for done in scattered for table in done.receipt]
    return Buckets(runner.work, _merged(runner, name, Group(0, len(cuts) - 1, runs)), dtypes)


def key_of_hash(hashes: Array) -> Array:
    """Keys that suit `even_cuts`."""
    return (hashes >> np.uint64(1)).astype(np.int64)


def task_size(task_bytes: int, total_bytes: int) -> int:
    """Bytes for each task: within the budget, and for a small corpus few enough that the workers can share it."""
    return min(task_bytes, max(total_bytes // 16, 4 * _LARGE_READ))


def fan_in(task_bytes: int) -> int:
    """The most runs that a bucket is read from."""
    return max(LEAST_FAN_IN, task_bytes // _LARGE_READ)


def _read_range(work: WorkDirectory, start: int, stop: int, run: Run) -> tuple[Array, memoryview]:
    offsets = work.array(run.file, run.table + 8 * (start - run.first_bucket), np.int64, stop - start + 1)
    return offsets - offsets[0], memoryview(work.read(run.file, int(offsets[0]), int(offsets[-1] - offsets[0])))


def _next_pass(group: Group, most_runs: int) -> list[list[Group]]:
    """The merges that thin a group's runs out: for each narrower range of buckets, a few runs at a time.

    Each merge reads 1/n of n runs, which is as much as one run holds.
    """
    ways = min(most_runs, group.stop - group.start, -(-len(group.runs) // most_runs))
    if ways < 2:
        return []
    cuts = [group.start + (group.stop - group.start) * way // ways for way in range(ways + 1)]
    lots = [group.runs[first : first + ways] for first in range(0, len(group.runs), ways)]
    return [[Group(start, stop, runs) for runs in lots] for start, stop in pairwise(cuts)]


def _merged(runner: Runner, name: str, group: Group) -> list[Group]:
    """Merge until each bucket can be had in few reads."""
    most_runs = fan_in(runner.task_bytes)
    finished: list[Group] = []
    groups = [group]
    while True:
        passes = [_next_pass(group, most_runs) for group in groups]
        finished += [group for group, ranges in zip(groups, passes) if not ranges]
        narrower = [merges for ranges in passes for merges in ranges]
        if not narrower:
            return sorted(finished, key=lambda group: group.start)
        name = f"{name}-merge{most_runs}"
        tasks = [Merge(runner.work, merge) for merges in narrower for merge in merges]
        runner.progress.add_round()
        merged = iter(runner.fill_files("merge", name, int, tasks))
        groups = [
            Group(start, stop, [Run(done.name, done.receipt, start) for _, done in zip(merges, merged)])
            for merges in narrower
            for start, stop, _ in merges[:1]
        ]
