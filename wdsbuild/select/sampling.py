"""Sampling by whole documents: how many times each train document is used, so that a source gives a certain amount.

Each use of a document has a key. The first is a seeded hash of its routing value, and under --repeat the others follow
at even steps. A source gives whole passes while it can, and then the uses with the lowest keys. So a smaller amount
takes a subset of a larger one's documents, and a group's documents go together.

The uses with the very last keys are the *tail*. They are packed after all others, so that only they can be cut short.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import xxhash

from wdsbuild.execution.runner import Runner
from wdsbuild.fingerprints import digest
from wdsbuild.options.table import TRAIN
from wdsbuild.rows import Array, mix64
from wdsbuild.select.selection import Assignments, Selection, Span
from wdsbuild.select.threshold import HIGHEST_KEY, ThresholdSearch

NOT_SAMPLED = "not_sampled"


def seeded_hashes(routing: Array, seed: int, purpose: str) -> Array:
    """A uint64 for each routing value. Those of another seed or purpose are unrelated to it."""
    return mix64(routing ^ np.uint64(xxhash.xxh3_64_intdigest(f"{purpose}:{seed}".encode())))


def chances(routing: Array, seed: int, purpose: str) -> Array:
    """As `seeded_hashes`, but as floats from 0 up to 1."""
    floats: Array = (seeded_hashes(routing, seed, purpose) >> np.uint64(11)) / 2**53
    return floats


class Amount(NamedTuple):
    """How much a source gives, in tokens or in documents. The tail is from the use that reaches `start` to `stop`."""

    start: int
    stop: int


class _Bounds(NamedTuple):
    """A source gives so many whole passes, and then the uses whose keys lie below `low`. Its tail ends at `high`."""

    passes: int
    low: int = 0
    high: int | None = None


@dataclass(frozen=True)
class Sampler:
    runner: Runner
    selection: Selection
    seed: int
    counts_tokens: bool
    """If not, amounts are in documents."""

    def take(self, amounts: Mapping[int, Amount]) -> Selection:
        """The selection in which some sources, named by their numbers, give these amounts to train."""
        bounds = {source: self._bounds(source, amount) for source, amount in amounts.items()}
        assigners = [
            partial(_sampled, span, self._train, self.seed, bounds[span.source])
            if span.source in bounds
            else span.assignments
            for span in self.selection.spans
        ]
        keyed = replace(self.selection, key=digest(self.selection.key, sorted(bounds.items())))
        return keyed.reassigned(self.runner, "sample", assigners)

    @property
    def _train(self) -> int:
        return self.selection.splits.index(TRAIN)

    def _bounds(self, source: int, amount: Amount) -> _Bounds:
        spans = [span for span in self.selection.spans if span.source == source]
        parts = [partial(_uses, span, self._train, self.seed, self.counts_tokens) for span in spans]
        search = ThresholdSearch(self.runner.executor, parts)
        passes, rest = divmod(amount.start, search.total)
        width = amount.stop - amount.start
        if not (rest or width):
            return _Bounds(passes)
        low = search.key_reaching(rest) if rest else 0
        return _Bounds(passes, low, search.key_reaching(min(rest + width, search.total)) if width else low)


def _first_keys_and_steps(table: Array, seed: int) -> tuple[Array, Array]:
    """For each assignment: the key of its first use, and the step from there to each further one."""
    uses = table["uses"].astype(np.uint64)
    steps = np.uint64(HIGHEST_KEY) // uses
    return np.minimum(seeded_hashes(table["routing"], seed, "sample") // uses, steps - np.uint64(1)), steps


def _uses(span: Span, train: int, seed: int, counts_tokens: bool) -> Iterator[tuple[Array, Array]]:
    """The key and the weight of each use in one pass: all first uses, then all second ones, and so on."""
    assignments = span.assignments()
    table = assignments.table.take(assignments.kept(train))
    keys, steps = _first_keys_and_steps(table, seed)
    weights = table["trimmed"] if counts_tokens else np.ones(len(table), np.int64)
    documents = np.arange(len(table))
    for use in range(table["uses"].max(initial=0)):
        documents = documents[table["uses"][documents] > use]
        yield keys[documents] + np.uint64(use) * steps[documents], weights[documents]


def _sampled(span: Span, train: int, seed: int, bounds: _Bounds) -> Assignments:
    assignments = span.assignments()
    kept = assignments.kept(train)
    table = assignments.table.take(kept)
    keys, steps = _first_keys_and_steps(table, seed)

    def uses_below(key: int) -> Array:
        further = (np.uint64(key) - keys - np.uint64(1)) // steps
        return np.where(keys < np.uint64(key), np.minimum(further + np.uint64(1), table["uses"]), 0).astype(np.int64)

    in_last_pass = uses_below(bounds.low)
    in_tail = in_last_pass < (0 if bounds.high is None else uses_below(bounds.high + 1))
    uses = bounds.passes * table["uses"].astype(np.int64) + in_last_pass + in_tail
    assignments.table["uses"][kept] = uses
    assignments.table["in_tail"][kept] = in_tail
    assignments.drop(kept[uses == 0], NOT_SAMPLED)
    return assignments
