"""The plan of each split: each source's quota of samples, and the shard that each sample goes to."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, partial
from math import ceil, floor

import numpy as np

from wdsbuild.containers.base import Container
from wdsbuild.containers.layout import Layout
from wdsbuild.containers.sizing import shard_count, shard_starts, shards_by_source
from wdsbuild.errors import InputError, human_bytes, listing
from wdsbuild.execution.runner import Runner
from wdsbuild.options.table import TRAIN, Recipe
from wdsbuild.pack import mixing
from wdsbuild.pack.permutation import sample_permutation
from wdsbuild.pipeline.samples import MixedSamples, PackedSamples
from wdsbuild.pipeline.source import Source
from wdsbuild.rows import Array, offsets_of
from wdsbuild.select.kept import KeptDocuments

# How many train samples each source gives.


_NEIGHBOURS = 12


@dataclass(frozen=True)
class AvailableSamples:
    """The train samples that one source has."""

    name: str
    weight: float | None
    samples: int
    tokens: int
    max_epochs: float
    tokens_of: Callable[[int], int]
    """The tokens in a quota of so many samples, where samples differ in length."""

    def quota_within(self, tokens: int) -> int:
        """A quota of at most so many tokens, and close to that."""
        passes, rest = divmod(tokens, self.tokens)
        if not rest:
            return passes * self.samples
        tokens_of = cache(self.tokens_of)
        found = bisect_right(range(1, self.samples), rest, key=tokens_of)
        # Each quota strides over other samples, so a neighbour may come closer.
        near = range(max(found - _NEIGHBOURS, 0), min(found + _NEIGHBOURS, self.samples))
        return passes * self.samples + max((quota for quota in near if tokens_of(quota) <= rest), key=tokens_of)


@dataclass(frozen=True)
class TokenBudget:
    """The train split that the recipe asks for."""

    seq_len: int
    max_tokens: int | None

    def quotas(self, sources: Sequence[AvailableSamples]) -> list[int]:
        """For samples of `seq_len` tokens."""
        cap = self.max_tokens and self.max_tokens // self.seq_len
        if sources[0].weight is None or not any(source.samples for source in sources):
            return [min(source.samples, cap or source.samples) for source in sources]
        if empty := [source.name for source in sources if not source.samples]:
            raise InputError(
                f"The mix source {listing(empty)} has too few tokens for one train sample of {self.seq_len:,}. "
                "Leave it out, or lower --seq-len."
            )
        # Weights are by tokens, so a source whose samples hold more padding gives more of them.
        shares = [Fraction(str(source.weight)) * source.samples / source.tokens for source in sources]
        allowed = [int(source.samples * Fraction(str(source.max_epochs))) for source in sources]
        most = mixing.largest_total(allowed, shares)
        quotas = mixing.quotas(cap or most, shares)
        for source, quota, limit in zip(sources, quotas, allowed):
            if quota > limit:
                has, share = source.samples * self.seq_len, quota * self.seq_len
                raise _too_few_tokens(source.name, has, share, most * self.seq_len)
        return quotas

    def ragged_quotas(self, sources: Sequence[AvailableSamples]) -> list[int]:
        """For samples that differ in length. Each source gives whole ones, up to its share of the tokens."""
        if not all(source.samples for source in sources):
            return each_once(sources)
        if sources[0].weight is None:
            budgets = [min(source.tokens, self.max_tokens or source.tokens) for source in sources]
        else:
            budgets = self._token_budgets(sources)
        quotas = [source.quota_within(budget) for source, budget in zip(sources, budgets)]
        if self.max_tokens and not any(quotas):
            raise InputError(f"--max-tokens {self.max_tokens:,} is too few for one sample. Raise it.")
        return quotas

    def _token_budgets(self, sources: Sequence[AvailableSamples]) -> list[int]:
        weights = [Fraction(str(source.weight)) for source in sources]
        shares = [weight / sum(weights) for weight in weights]
        allowed = [source.tokens * Fraction(str(source.max_epochs)) for source in sources]
        most = min(limit / share for limit, share in zip(allowed, shares))
        budgets = [floor((self.max_tokens or most) * share) for share in shares]
        for source, budget, limit in zip(sources, budgets, allowed):
            if budget > limit:
                raise _too_few_tokens(source.name, source.tokens, budget, floor(most))
        return budgets


def _too_few_tokens(name: str, tokens: int, share: int, most: int) -> InputError:
    return InputError(
        f"The mix source {name} has {tokens:,} train tokens, but its share of --max-tokens is {share:,}. "
        f"Allow repeats with --max-epochs {ceil(Fraction(share, tokens))} (or max-epochs in its [[mix]] table, which "
        f"wins), lower its weight, or pass --max-tokens {most}."
    )


def each_once(sources: Sequence[AvailableSamples]) -> list[int]:
    """All that each source has. These are the quotas where the trainer applies the weights."""
    empty = [source.name for source in sources if not source.samples]
    if 0 < len(empty) < len(sources):
        raise InputError(f"The mix source {listing(empty)} has no document for train. Leave it out, or add input.")
    return [source.samples for source in sources]


# The sizes of quotas and shards whose samples are whole documents of any length. Tasks read the lengths.


def quota_tokens(runner: Runner | None, source: PackedSamples, quota: int) -> int:
    """The tokens in a source's quota of samples. Without a `runner`, no lengths are read, and it is an estimate."""
    if not quota:
        return 0
    passes, rest = divmod(quota, source.count)
    if runner is None or not rest:
        return source.tokens * quota // source.count
    return passes * source.tokens + RaggedSizes(runner, MixedSamples([source], [rest]), None, rest, np.asarray).total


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
    chosen, draws = mixing.draws_of(run.count, quotas[source], np.arange(first, first + len(lengths)))
    places = mixing.positions_of(quotas, source, draws)
    if shuffle_seed is not None:
        places = sample_permutation(sum(quotas), shuffle_seed)(places)
    is_written = places < samples
    sample_sizes = size_of(lengths[chosen[is_written]])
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
            return sum(map(partial(quota_tokens, runner), self.mixed.sources, self.mixed.quotas))
        if self.layout.length is not None or runner is None:
            return self.count * self.typical_length
        return RaggedSizes(runner, self.mixed, self.shuffle_seed, self.count, np.asarray).total


@dataclass(frozen=True)
class Planner:
    """The options that decide which samples are written, and in how many shards."""

    container: Container
    layouts: Mapping[str, Layout]
    """By split."""
    budget: TokenBudget
    shuffle_seed: int | None
    subsets: Mapping[str, tuple[str, int]]
    train_shards: int | None
    max_count: int | None
    max_size: int | None

    @classmethod
    def of(cls, recipe: Recipe, container: Container, layouts: Mapping[str, Layout]) -> "Planner":
        budget = TokenBudget(recipe.seq_len, recipe.max_tokens)
        seed = recipe.seed if recipe.shuffle else None
        return cls(container, layouts, budget, seed, recipe.subset, recipe.shards, recipe.max_count, recipe.max_size)

    def plan(
        self, sources: Sequence[Source], packed: Mapping[str, list[PackedSamples]], runner: Runner | None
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

    def _mixed(
        self, split: str, packed: list[PackedSamples], sources: Sequence[Source], runner: Runner | None
    ) -> MixedSamples:
        interleaved = not self.container.trainer_mixes
        if split != TRAIN:
            return MixedSamples(packed, [samples.count for samples in packed], interleaved)
        own_sources = [sources[samples.documents.source] for samples in packed]
        available = [
            AvailableSamples(
                source.name,
                source.weight,
                own.count,
                own.tokens,
                source.recipe.max_epochs,
                partial(quota_tokens, runner, own),
            )
            for source, own in zip(own_sources, packed)
        ]
        if not interleaved:
            return MixedSamples(packed, each_once(available), interleaved)
        if self.layouts[split].length is None:
            return MixedSamples(packed, self.budget.ragged_quotas(available))
        return MixedSamples(packed, self.budget.quotas(available))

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
            shards = shards_by_source(asked, mixed.quotas, [source.tokens for source in mixed.sources])
        sizes = [
            np.diff(self._starts(name, layout, MixedSamples([source], [quota]), None, quota, own_shards, runner))
            for source, quota, own_shards in zip(mixed.sources, mixed.quotas, shards)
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

        shards = asked or shard_count(count, self.max_count, self.max_size or default_size, exceeds)
        if most and exceeds(shards, most):
            raise InputError(
                f"A shard of {name} would be too large: --format {self.container.format} allows {human_bytes(most)}. "
                "Ask for more shards, or for smaller ones."
            )
        return shard_starts(count, shards)


def _typical_length(layout: Layout, mixed: MixedSamples) -> int:
    return layout.length or sum(map(partial(quota_tokens, None), mixed.sources, mixed.quotas)) // max(mixed.count, 1)
