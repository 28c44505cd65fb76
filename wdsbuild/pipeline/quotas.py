"""How many train samples each source gives."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import ceil, floor

from wdsbuild.errors import InputError, listing
from wdsbuild.packing import mixing

_NEIGHBOURS = 12


@dataclass(frozen=True)
class Supply:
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
class Demand:
    """The train split that the recipe asks for."""

    seq_len: int
    max_tokens: int | None

    def quotas(self, supplies: Sequence[Supply]) -> list[int]:
        """For samples of `seq_len` tokens."""
        cap = self.max_tokens and self.max_tokens // self.seq_len
        if supplies[0].weight is None or not any(supply.samples for supply in supplies):
            return [min(supply.samples, cap or supply.samples) for supply in supplies]
        if empty := [supply.name for supply in supplies if not supply.samples]:
            raise InputError(
                f"The mix source {listing(empty)} has too few tokens for one train sample of {self.seq_len:,}. "
                "Leave it out, or lower --seq-len."
            )
        # Weights are by tokens, so a source whose samples hold more padding gives more of them.
        shares = [Fraction(str(supply.weight)) * supply.samples / supply.tokens for supply in supplies]
        allowed = [int(supply.samples * Fraction(str(supply.max_epochs))) for supply in supplies]
        most = mixing.largest_total(allowed, shares)
        quotas = mixing.quotas(cap or most, shares)
        for supply, quota, limit in zip(supplies, quotas, allowed):
            if quota > limit:
                has, share = supply.samples * self.seq_len, quota * self.seq_len
                raise _too_few_tokens(supply.name, has, share, most * self.seq_len)
        return quotas

    def ragged_quotas(self, supplies: Sequence[Supply]) -> list[int]:
        """For samples that differ in length. Each source gives whole ones, up to its share of the tokens."""
        if not all(supply.samples for supply in supplies):
            return each_once(supplies)
        if supplies[0].weight is None:
            budgets = [min(supply.tokens, self.max_tokens or supply.tokens) for supply in supplies]
        else:
            budgets = self._token_budgets(supplies)
        quotas = [supply.quota_within(budget) for supply, budget in zip(supplies, budgets)]
        if self.max_tokens and not any(quotas):
            raise InputError(f"--max-tokens {self.max_tokens:,} is too few for one sample. Raise it.")
        return quotas

    def _token_budgets(self, supplies: Sequence[Supply]) -> list[int]:
        weights = [Fraction(str(supply.weight)) for supply in supplies]
        shares = [weight / sum(weights) for weight in weights]
        allowed = [supply.tokens * Fraction(str(supply.max_epochs)) for supply in supplies]
        most = min(limit / share for limit, share in zip(allowed, shares))
        budgets = [floor((self.max_tokens or most) * share) for share in shares]
        for supply, budget, limit in zip(supplies, budgets, allowed):
            if budget > limit:
                raise _too_few_tokens(supply.name, supply.tokens, budget, floor(most))
        return budgets


def _too_few_tokens(name: str, tokens: int, share: int, most: int) -> InputError:
    return InputError(
        f"The mix source {name} has {tokens:,} train tokens, but its share of --max-tokens is {share:,}. "
        f"Allow repeats with --max-epochs {ceil(Fraction(share, tokens))} (or max-epochs in its [[mix]] table, which "
        f"wins), lower its weight, or pass --max-tokens {most}."
    )


def each_once(supplies: Sequence[Supply]) -> list[int]:
    """All that each source has. These are the quotas where the trainer applies the weights."""
    empty = [supply.name for supply in supplies if not supply.samples]
    if 0 < len(empty) < len(supplies):
        raise InputError(f"The mix source {listing(empty)} has no document for train. Leave it out, or add input.")
    return [supply.samples for supply in supplies]
