"""The sizes of quotas and shards whose samples are whole documents of any length. Tasks read the lengths."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from wdsbuild.containers.sizing import shard_starts
from wdsbuild.execution.runner import Runner
from wdsbuild.packing import mixing
from wdsbuild.packing.permutation import sample_permutation
from wdsbuild.pipeline.samples.mixed import Mixed
from wdsbuild.pipeline.samples.packed import Packed
from wdsbuild.pipeline.select.kept import KeptDocuments
from wdsbuild.rows import Array, offsets_of


def tokens_given(runner: Runner | None, source: Packed, quota: int) -> int:
    """The tokens in a source's quota of samples. Without a `runner`, no lengths are read, and it is an estimate."""
    if not quota:
        return 0
    passes, rest = divmod(quota, source.count)
    if runner is None or not rest:
        return source.tokens * quota // source.count
    return passes * source.tokens + RaggedSizes(runner, Mixed([source], [rest]), None, rest, np.asarray).total


@dataclass(frozen=True)
class RaggedSizes:
    runner: Runner
    mixed: Mixed
    shuffle_seed: int | None
    samples: int
    """So many are written: all of the mix, or the first for a subset."""
    size_of: Callable[[Array], Array]
    """Gives the sizes of samples, from their lengths."""

    @property
    def total(self) -> int:
        return self._total_and_largest_sample[0]

    def exceeds(self, shards: int, most: int) -> bool:
        """Whether the largest of so many shards is over `most`. The lengths are read only if that is in doubt."""
        total, largest_sample = self._total_and_largest_sample
        if total > shards * most or largest_sample > most:
            return True
        if min(total, -(-self.samples // shards) * largest_sample) <= most:
            return False
        return self._measure(shards)[0] > most

    @cached_property
    def _total_and_largest_sample(self) -> tuple[int, int]:
        return self._measure(1)

    def _measure(self, shards: int) -> tuple[int, int]:
        """The size of the largest of so many shards, and that of the largest sample."""
        sizes = np.zeros(shards, np.int64)
        largest_sample = 0
        for _, (numbers, own, largest) in self.runner.executor.run(self._tasks(shards)):
            sizes[numbers] += own
            largest_sample = max(largest_sample, largest)
        return int(sizes.max()), largest_sample

    def _tasks(self, shards: int) -> Iterator[Callable[[], Iterator[tuple[Array, Array, int]]]]:
        quotas = self.mixed.quotas
        for number, (source, quota) in enumerate(zip(self.mixed.sources, quotas)):
            if not quota:
                continue
            passes = -(-quota // source.count)
            runs = source.documents.in_runs(max(self.runner.task_bytes // passes, 1))
            firsts = offsets_of([run.entries["documents"].sum() for run in runs]).tolist()
            order = (number, quotas, self.shuffle_seed, self.samples, shards)
            yield from (partial(_measure_run, run, first, self.size_of, *order) for run, first in zip(runs, firsts))


def _measure_run(
    run: KeptDocuments,
    first: int,
    size_of: Callable[[Array], Array],
    source: int,
    quotas: list[int],
    shuffle_seed: int | None,
    samples: int,
    shards: int,
) -> Iterator[tuple[Array, Array, int]]:
    """The shards that a run's documents go to, what they add to each, and the size of the largest of them."""
    lengths = np.concatenate(run.lengths())
    chosen, turns = mixing.turns_of(run.count, quotas[source], np.arange(first, first + len(lengths)))
    places = mixing.positions_of(quotas, source, turns)
    if shuffle_seed is not None:
        places = sample_permutation(sum(quotas), shuffle_seed)(places)
    is_written = places < samples
    sample_sizes = size_of(lengths[chosen[is_written]])
    sizes = np.zeros(shards, np.int64)
    np.add.at(sizes, np.searchsorted(shard_starts(samples, shards), places[is_written], "right") - 1, sample_sizes)
    numbers = np.flatnonzero(sizes)
    yield numbers, sizes[numbers], int(sample_sizes.max(initial=0))
