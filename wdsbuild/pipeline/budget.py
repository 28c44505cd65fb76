"""--mix and --max-tokens: each source's quota of the train split, and the whole documents that fill it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, floor

from wdsbuild.errors import InputError, listing
from wdsbuild.execution.runner import Runner
from wdsbuild.options.table import TRAIN
from wdsbuild.pack import mixing
from wdsbuild.pipeline.pack import PackConfig, pack
from wdsbuild.pipeline.samples import PackedSamples, WindowedSamples
from wdsbuild.pipeline.source import Source
from wdsbuild.select.kept import KeptDocuments
from wdsbuild.select.sampling import Amount, Sampler
from wdsbuild.select.selection import Selection

MOST_EPOCHS = 10_000


@dataclass(frozen=True)
class AvailableSamples:
    """The train samples that one source has in an epoch: with each document used once, or as --repeat says."""

    name: str
    weight: float | None
    max_epochs: float
    packed: PackedSamples

    @property
    def samples(self) -> int:
        return self.packed.count

    @property
    def tokens(self) -> int:
        return self.packed.tokens


def available_samples(sources: Sequence[Source], train: Sequence[PackedSamples]) -> list[AvailableSamples]:
    own_sources = [sources[packed.documents.source] for packed in train]
    return [AvailableSamples(one.name, one.weight, one.recipe.max_epochs, own) for one, own in zip(own_sources, train)]


@dataclass(frozen=True)
class TokenBudget:
    """The train split that the recipe asks for. A quota is in samples, or in tokens where those differ in length."""

    max_tokens: int | None
    seed: int
    trainer_mixes: bool
    """Whether the trainer applies the weights. Each source then gives all that it has."""

    def sample(
        self, runner: Runner, selection: Selection, sources: Sequence[AvailableSamples], packing: PackConfig
    ) -> tuple[Selection, list[PackedSamples]]:
        """The selection in which each source fills its quota, and the samples that they then give."""
        fits = {
            source.packed.documents.source: _Fit.first(source, quota, packing)
            for source, quota in zip(sources, self._quotas(sources))
            if quota != (source.samples if packing.shape.width else source.tokens)
        }
        packed = {source.packed.documents.source: source.packed for source in sources}
        sampler = Sampler(runner, selection, self.seed, counts_tokens=not packing.pads_each)
        unfilled = list(fits)
        while unfilled:
            selection = sampler.take({number: fit.amount for number, fit in fits.items()})
            for number in unfilled:
                packed[number] = pack(runner, KeptDocuments.of(runner, selection, number, TRAIN), packing)
            unfilled = [number for number in unfilled if not fits[number].is_met_by(packed[number])]
            fits |= {number: fits[number].corrected(packed[number]) for number in unfilled}
        samples = [fits[number].cut(own) if number in fits else own for number, own in packed.items()]
        if fits and self.max_tokens and not any(own.count for own in samples):
            raise InputError(f"--max-tokens {self.max_tokens:,} is too few for one sample. Raise it.")
        return selection, samples

    def estimate(self, sources: Sequence[AvailableSamples]) -> list[PackedSamples]:
        """The sources' samples with about the counts that `sample` gives. They can be planned, but not read."""
        estimates = []
        for source, quota in zip(sources, self._quotas(sources)):
            epochs = Fraction(quota, (source.samples if source.packed.shape.width else source.tokens) or 1)
            count = floor(source.samples * epochs)
            estimates.append(replace(source.packed, count=count, tokens=floor(source.tokens * epochs)))
        return estimates

    def _quotas(self, sources: Sequence[AvailableSamples]) -> list[int]:
        width = sources[0].packed.shape.width
        has = [source.samples if width else source.tokens for source in sources]
        cap = self.max_tokens and self.max_tokens // (width or 1)
        if sources[0].weight is None or not any(has):
            return [min(own, cap or own) for own in has]
        if empty := listing(source.name for source in sources if not source.samples):
            if not width:
                raise InputError(f"The mix source {empty} has no document for train. Leave it out, or add input.")
            raise InputError(
                f"The mix source {empty} has too few tokens for one train sample of {width:,}. "
                "Leave it out, or lower --seq-len."
            )
        if self.trainer_mixes:
            return has
        # Weights are by tokens, so a source whose samples hold more padding gives more of them.
        shares = [Fraction(str(source.weight)) * own / source.tokens for source, own in zip(sources, has)]
        allowed = [floor(own * Fraction(str(source.max_epochs))) for source, own in zip(sources, has)]
        most = min(limit * sum(shares) / share for limit, share in zip(allowed, shares))
        if width:
            quotas = mixing.quotas(cap or floor(most), shares)
        else:
            quotas = [floor((cap or most) * share / sum(shares)) for share in shares]
        for source, own, quota, limit in zip(sources, has, quotas, allowed):
            if quota > limit:
                raise _too_few_tokens(source.name, *(count * (width or 1) for count in (own, quota, floor(most))))
            if quota > own * MOST_EPOCHS:
                raise InputError(
                    f"The mix source {source.name} would be used {quota // own:,} times, and the limit is "
                    f"{MOST_EPOCHS:,}. Lower its weight or --max-tokens."
                )
        return quotas


def _too_few_tokens(name: str, tokens: int, share: int, most: int) -> InputError:
    return InputError(
        f"The mix source {name} has {tokens:,} train tokens, but its share of --max-tokens is {share:,}. "
        f"Allow repeats with --max-epochs {ceil(Fraction(share, tokens))} (or max-epochs in its [[mix]] table, which "
        f"wins), lower its weight, or pass --max-tokens {most}."
    )


_FIRST_TAIL_SHARE = 10_000
"""Where the amount must be searched for, the first tail is one part in so many of it."""
_MOST_TRIES = 30


@dataclass(frozen=True)
class _Fit:
    """The amount of a source's documents that packs into its quota.

    Under best-fit and no-wrap, only packing tells how many samples an amount makes. So the amount is corrected, and the
    tail widened, until the quota's last sample lies in the tail. For the other ways to pack, the first amount is right.
    """

    quota: int
    amount: Amount
    per_sample: int = 0
    """About the amount that makes a sample. 0 if the quota is in tokens."""
    most: int = 0
    """The amount at which some document would be used more often than --max-epochs allows."""
    tries: int = 1

    @classmethod
    def first(cls, source: AvailableSamples, quota: int, packing: PackConfig) -> "_Fit":
        width = packing.shape.width
        if not width:
            return cls(quota, Amount(quota, quota))
        has = source.samples if packing.pads_each else source.packed.documents.uncut_tokens
        most = has * ceil(source.max_epochs)
        if packing.wraps and not packing.packer:
            tokens = min(quota * width, most)
            return cls(quota, Amount(tokens, tokens), width, most)
        start = quota * has // source.samples
        is_exact = packing.pads_each or quota % source.samples == 0
        tail = 0 if is_exact else start // _FIRST_TAIL_SHARE
        return cls(quota, Amount(start - tail // 2, start + tail // 2), has // source.samples, most)

    def is_met_by(self, packed: PackedSamples) -> bool:
        if not self.per_sample:
            return True
        is_enough = packed.count >= self.quota or self.amount.start == self.most or self.tries >= _MOST_TRIES
        return packed.before_tail <= self.quota and is_enough

    def corrected(self, packed: PackedSamples) -> "_Fit":
        tail = min(2 * (self.amount.stop - self.amount.start) + self.per_sample // 8, self.most // 2)
        start = self.amount.start + (self.quota - packed.before_tail) * self.per_sample
        start = min(max(start - tail // 4, 0), self.most)
        return replace(self, amount=Amount(start, min(start + tail, self.most)), tries=self.tries + 1)

    def cut(self, packed: PackedSamples) -> PackedSamples:
        if self.per_sample:
            return packed.head(min(self.quota, packed.count))
        assert isinstance(packed, WindowedSamples)
        return packed.head(packed.samples_within(self.quota))
