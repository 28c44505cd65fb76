"""The plan of each split: its samples, and the shard that each goes to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from wdsbuild.containers.base import Container
from wdsbuild.containers.layout import Layout
from wdsbuild.containers.sizing import shard_count, shard_starts, shards_by_source
from wdsbuild.errors import InputError, human_bytes
from wdsbuild.execution.runner import Runner
from wdsbuild.options.table import TRAIN, Recipe
from wdsbuild.pack import mixing
from wdsbuild.pack.permutation import sample_permutation
from wdsbuild.pipeline.samples import MixedSamples, PackedSamples
from wdsbuild.rows import Array, offsets_of
from wdsbuild.select.kept import KeptDocuments

# The sizes of shards whose samples are whole documents of any length. Tasks read the lengths.


@dataclass(frozen=True)
class RaggedSizes:
    runner: Runner
    mixed: MixedSamples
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
        counts = self.mixed.counts
        for number, source in enumerate(self.mixed.sources):
            runs = source.documents.in_runs(self.runner.task_bytes) if source.count else []
            firsts = offsets_of([run.entries["documents"].sum() for run in runs]).tolist()
            order = (number, counts, self.shuffle_seed, self.samples, shards)
            yield from (partial(_measure_run, run, first, self.size_of, *order) for run, first in zip(runs, firsts))


def _measure_run(
    run: KeptDocuments,
    first: int,
    size_of: Callable[[Array], Array],
    source: int,
    counts: list[int],
    shuffle_seed: int | None,
    samples: int,
    shards: int,
) -> Iterator[tuple[Array, Array, int]]:
    """The shards that a run's documents go to, what they add to each, and the size of the largest of them."""
    lengths = np.concatenate(run.lengths())[: max(counts[source] - first, 0)]
    places = mixing.positions_of(counts, source, np.arange(first, first + len(lengths)))
    if shuffle_seed is not None:
        places = sample_permutation(sum(counts), shuffle_seed)(places)
    is_written = places < samples
    sample_sizes = size_of(lengths[is_written])
    sizes = np.zeros(shards, np.int64)
    np.add.at(sizes, np.searchsorted(shard_starts(samples, shards), places[is_written], "right") - 1, sample_sizes)
    numbers = np.flatnonzero(sizes)
    yield numbers, sizes[numbers], int(sample_sizes.max(initial=0))


# From counts to shards: how many samples each split has, and which go to each shard.


@dataclass(frozen=True)
class SplitPlan:
    name: str
    origin: str
    """The split whose samples these are: its own name, unless it is a subset."""
    layout: Layout
    mixed: MixedSamples
    shuffle_seed: int | None
    """None if the samples keep their order."""
    typical_length: int
    block_samples: int
    starts: Array
    """Each shard's first sample, and then the end."""

    @property
    def count(self) -> int:
        return int(self.starts[-1])

    @property
    def shards(self) -> int:
        return len(self.starts) - 1

    def tokens(self, runner: Runner | None) -> int:
        """All that the samples hold, padding too. Without a `runner`, no lengths are read."""
        if self.layout.length is None and self.count == self.mixed.count:
            return sum(source.tokens for source in self.mixed.sources)
        if self.layout.length is not None or runner is None:
            return self.count * self.typical_length
        return RaggedSizes(runner, self.mixed, self.shuffle_seed, self.count, np.asarray).total


@dataclass(frozen=True)
class Planner:
    """The options that decide the samples' order, and in how many shards they are written."""

    container: Container
    layouts: Mapping[str, Layout]
    """By split."""
    shuffle_seed: int | None
    subsets: Mapping[str, tuple[str, int]]
    train_shards: int | None
    max_count: int | None
    max_size: int | None

    @classmethod
    def of(cls, recipe: Recipe, container: Container, layouts: Mapping[str, Layout]) -> "Planner":
        seed = recipe.seed if recipe.shuffle else None
        return cls(container, layouts, seed, recipe.subset, recipe.shards, recipe.max_count, recipe.max_size)

    def plan(self, packed: Mapping[str, list[PackedSamples]], runner: Runner | None) -> list[SplitPlan]:
        """`packed` has each split's samples, by source. Without a `runner`, no lengths are read, as for an estimate."""
        mixed = {split: MixedSamples(own, not self.container.trainer_mixes) for split, own in packed.items()}
        wanted = [(split, split, samples.count) for split, samples in mixed.items()]
        wanted += [(name, origin, min(count, mixed[origin].count)) for name, (origin, count) in self.subsets.items()]
        return [self._plan_split(name, origin, mixed[origin], count, runner) for name, origin, count in wanted]

    def even_shard_bytes(self, layout: Layout, length: int, samples: int, shards: int) -> int:
        """The size of the largest of so many shards, where all samples have one length."""
        sample_bytes = int(self.container.sample_bytes(layout, np.array([length]))[0])
        return -(-samples // shards) * sample_bytes + self.container.shard_overhead

    def _plan_split(self, name: str, origin: str, mixed: MixedSamples, count: int, runner: Runner | None) -> SplitPlan:
        layout = self.layouts[origin]
        seed = self.shuffle_seed if origin == TRAIN else None
        asked = self.train_shards if name == TRAIN else None
        if asked and 0 < count < asked:
            raise InputError(f"--shards {asked:,} is more than the {count:,} train samples. Ask for fewer.")
        if mixed.interleaved or len(mixed.sources) == 1:
            starts = self._starts(name, layout, mixed, seed, count, asked, runner)
        else:
            starts = self._starts_by_source(name, layout, mixed, asked, runner)
        most = self.container.most_shards
        if most and len(starts) - 1 > most:
            raise InputError(
                f"{name} would have {len(starts) - 1:,} shards, but --format {self.container.format} allows {most:,}. "
                "Ask for fewer shards, or for larger ones."
            )
        typical_length = _typical_length(layout, mixed)
        block_samples = self.container.block_samples(layout, typical_length)
        return SplitPlan(name, origin, layout, mixed, seed, typical_length, block_samples, starts)

    def _starts_by_source(
        self, name: str, layout: Layout, mixed: MixedSamples, asked: int | None, runner: Runner | None
    ) -> Array:
        """As `_starts`, where the sources follow one another and no shard may hold two."""
        shards: Sequence[int | None] = [None] * len(mixed.sources)
        if asked and mixed.count:
            shards = shards_by_source(asked, mixed.counts, [source.tokens for source in mixed.sources])
        sizes = [
            np.diff(self._starts(name, layout, MixedSamples([source]), None, source.count, own_shards, runner))
            for source, own_shards in zip(mixed.sources, shards)
        ]
        return offsets_of(np.concatenate(sizes))

    def _starts(
        self,
        name: str,
        layout: Layout,
        mixed: MixedSamples,
        seed: int | None,
        count: int,
        asked: int | None,
        runner: Runner | None,
    ) -> Array:
        """Each shard's first sample, and then the end. `asked` is the number of shards, if that is given."""
        if not count:
            return shard_starts(0, 0)
        most = self.container.most_shard_bytes
        default_size = None if self.max_count else self.container.default_shard_bytes
        # A container's default size is only an aim, which is not worth a pass over all lengths.
        is_rough = default_size and not (self.max_size or most)
        overhead = self.container.shard_overhead
        ragged = None
        if layout.length is None and runner and not is_rough:
            ragged = RaggedSizes(runner, mixed, seed, count, partial(self.container.sample_bytes, layout))

        def exceeds(shards: int, size: int) -> bool:
            if ragged:
                return ragged.exceeds(shards, size - overhead)
            return self.even_shard_bytes(layout, _typical_length(layout, mixed), count, shards) > size

        least = self.container.default_least_shards
        shards = asked or shard_count(count, self.max_count, self.max_size or default_size, exceeds, least)
        if most and exceeds(shards, most):
            raise InputError(
                f"A shard of {name} would be too large: --format {self.container.format} allows {human_bytes(most)}. "
                "Ask for more shards, or for smaller ones."
            )
        return shard_starts(count, shards)


def _typical_length(layout: Layout, mixed: MixedSamples) -> int:
    return layout.length or sum(source.tokens for source in mixed.sources) // max(mixed.count, 1)
