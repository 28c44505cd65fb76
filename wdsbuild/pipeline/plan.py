"""From counts to shards: how many samples each split has, and which go to each shard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wdsbuild.containers.base import Container
from wdsbuild.containers.layout import Layout
from wdsbuild.containers.sizing import shard_count, shard_starts, shards_by_source
from wdsbuild.errors import InputError, human_bytes
from wdsbuild.execution.runner import Runner
from wdsbuild.options.fields import TRAIN, Recipe
from wdsbuild.pipeline.quotas import Demand, Supply, each_once
from wdsbuild.pipeline.ragged import RaggedSizes, tokens_given
from wdsbuild.pipeline.samples.mixed import Mixed
from wdsbuild.pipeline.samples.packed import Packed
from wdsbuild.pipeline.source import Source
from wdsbuild.rows import Array, offsets_of


@dataclass(frozen=True)
class SplitPlan:
    name: str
    origin: str
    """The split whose samples these are: its own name, unless it is a subset."""
    layout: Layout
    mixed: Mixed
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
            return sum(map(partial(tokens_given, runner), self.mixed.sources, self.mixed.quotas))
        if self.layout.length is not None or runner is None:
            return self.count * self.typical_length
        return RaggedSizes(runner, self.mixed, self.shuffle_seed, self.count, np.asarray).total


@dataclass(frozen=True)
class Planner:
    """The options that decide which samples are written, and in how many shards."""

    container: Container
    layouts: Mapping[str, Layout]
    """By split."""
    demand: Demand
    shuffle_seed: int | None
    subsets: Mapping[str, tuple[str, int]]
    train_shards: int | None
    max_count: int | None
    max_size: int | None

    @classmethod
    def of(cls, recipe: Recipe, container: Container, layouts: Mapping[str, Layout]) -> "Planner":
        demand = Demand(recipe.seq_len, recipe.max_tokens)
        seed = recipe.seed if recipe.shuffle else None
        return cls(container, layouts, demand, seed, recipe.subset, recipe.shards, recipe.max_count, recipe.max_size)

    def plan(
        self, sources: Sequence[Source], packed: Mapping[str, list[Packed]], runner: Runner | None
    ) -> list[SplitPlan]:
        """`packed` has each split's samples, by source. Without a `runner`, no lengths are read, as for an estimate."""
        mixed = {split: self._mixed(split, own, sources, runner) for split, own in packed.items()}
        wanted = [(split, split, samples.count) for split, samples in mixed.items()]
        wanted += [(name, origin, min(count, mixed[origin].count)) for name, (origin, count) in self.subsets.items()]
        return [self._plan_split(name, origin, mixed[origin], count, runner) for name, origin, count in wanted]

    def even_shard_bytes(self, layout: Layout, length: int, samples: int, shards: int) -> int:
        """The size of the largest of so many shards, where all samples have one length."""
        sample_bytes = int(self.container.sample_bytes(layout, np.array([length]))[0])
        return -(-samples // shards) * sample_bytes + self.container.shard_overhead

    def _mixed(self, split: str, packed: list[Packed], sources: Sequence[Source], runner: Runner | None) -> Mixed:
        interleaved = not self.container.trainer_mixes
        if split != TRAIN:
            return Mixed(packed, [samples.count for samples in packed], interleaved)
        own_sources = [sources[samples.documents.source] for samples in packed]
        supplies = [
            Supply(
                source.name,
                source.weight,
                own.count,
                own.tokens,
                source.recipe.max_epochs,
                partial(tokens_given, runner, own),
            )
            for source, own in zip(own_sources, packed)
        ]
        if not interleaved:
            return Mixed(packed, each_once(supplies), interleaved)
        if self.layouts[split].length is None:
            return Mixed(packed, self.demand.ragged_quotas(supplies))
        return Mixed(packed, self.demand.quotas(supplies))

    def _plan_split(self, name: str, origin: str, mixed: Mixed, count: int, runner: Runner | None) -> SplitPlan:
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
        self, name: str, layout: Layout, mixed: Mixed, asked: int | None, runner: Runner | None
    ) -> Array:
        """As `_starts`, where the sources follow one another and no shard may hold two."""
        shards: Sequence[int | None] = [None] * len(mixed.sources)
        if asked and mixed.count:
            shards = shards_by_source(asked, mixed.quotas, [source.tokens for source in mixed.sources])
        sizes = [
            np.diff(self._starts(name, layout, Mixed([source], [quota]), None, quota, own_shards, runner))
            for source, quota, own_shards in zip(mixed.sources, mixed.quotas, shards)
        ]
        return offsets_of(np.concatenate(sizes))

    def _starts(
        self,
        name: str,
        layout: Layout,
        mixed: Mixed,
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

        shards = asked or shard_count(count, self.max_count, self.max_size or default_size, exceeds)
        if most and exceeds(shards, most):
            raise InputError(
                f"A shard of {name} would be too large: --format {self.container.format} allows {human_bytes(most)}. "
                "Ask for more shards, or for smaller ones."
            )
        return shard_starts(count, shards)


def _typical_length(layout: Layout, mixed: Mixed) -> int:
    return layout.length or sum(map(partial(tokens_given, None), mixed.sources, mixed.quotas)) // max(mixed.count, 1)
