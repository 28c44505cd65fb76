"""--validation-tokens: holds out the documents with the lowest routing values, until they have enough tokens.

All documents start in train. The highest routing value to hold out is found by narrowing a range. Tasks
count the kept tokens in each of a fixed number of bins, and the bin in which the sum is reached becomes the next
range. Routing values are hashes, so a billion documents need three or four rounds.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wdsbuild.errors import InputError
from wdsbuild.execution.runner import Runner
from wdsbuild.pipeline.select.selection import Selection
from wdsbuild.pipeline.select.spans import Span, Verdicts
from wdsbuild.rows import Array
from wdsbuild.tokens.columns import ROUTING

BINS = 4096
_HIGHEST = 2**64 - 1


@dataclass
class _Histogram:
    """For each bin: the tokens of its documents, and their lowest and highest routing value."""

    tokens: Array
    lowest: Array
    highest: Array
    staying: int = 0
    """The kept documents that are in no bin, since they must stay in train."""

    @classmethod
    def empty(cls) -> "_Histogram":
        return cls(np.zeros(BINS, np.int64), np.full(BINS, _HIGHEST, np.uint64), np.zeros(BINS, np.uint64))

    def add(self, bins: Array, tokens: Array, lowest: Array, highest: Array) -> None:
        np.add.at(self.tokens, bins, tokens)
        np.minimum.at(self.lowest, bins, lowest)
        np.maximum.at(self.highest, bins, highest)


@dataclass(frozen=True)
class HoldOut:
    tokens: int
    """For each held-out split."""
    splits: Sequence[str | None]
    """For each source, the split that takes its held-out documents."""

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        thresholds = {}
        with runner.progress.stage("measure", None, "task"):
            for split in filter(None, dict.fromkeys(self.splits)):
                spans = [span for span in selection.spans if self.splits[span.source] == split]
                thresholds[split] = self._threshold(runner, spans, split)
        judges = []
        for span in selection.spans:
            own = self.splits[span.source]
            assert own is not None
            judges.append(partial(_moved, span, thresholds[own], selection.splits.index(own)))
        cutoffs = {split: _as_share(threshold) for split, threshold in thresholds.items()}
        return replace(selection.judged(runner, "holdout", judges), cutoffs=cutoffs)

    def _threshold(self, runner: Runner, spans: Sequence[Span], split: str) -> int:
        """The lowest routing value that is not held out."""
        histogram = _measure(runner, spans, 0, _HIGHEST)
        total = int(histogram.tokens.sum())
        has_others = histogram.staying > 0
        if has_others and total < self.tokens:
            raise InputError(
                f"--validation-tokens {self.tokens:,} cannot be met: only {total:,} tokens for {split} are in "
                "documents that no earlier dataset trained on. Ask for fewer, or add input."
            )
        if not total:
            return 0  # The plan says why there are no documents.
        last_value = int(histogram.highest.max())
        missing = min(self.tokens, total)
        while True:
            reached = int(np.searchsorted(histogram.tokens.cumsum(), missing))
            missing -= int(histogram.tokens[:reached].sum())
            low = int(histogram.lowest[reached])
            high = int(histogram.highest[reached])
            if low == high:
                break
            histogram = _measure(runner, spans, low, high)
        if high == last_value and not has_others:
            raise InputError(
                f"--validation-tokens {self.tokens:,} leaves nothing to train on: {split} would take every document "
                f"of its input, which has {total:,} tokens. Ask for fewer, or add input."
            )
        return high + 1


def _as_share(threshold: int) -> float:
    """The least --validation-frac that holds out all routing values under `threshold`."""
    share = threshold / 2**64
    return share if share * 2**64 >= threshold else math.nextafter(share, 1)


def _measure(runner: Runner, spans: Sequence[Span], low: int, high: int) -> _Histogram:
    """The histogram of the kept documents with routing values from `low` to `high`, both included."""
    total = _Histogram.empty()
    for _, own in runner.executor.run(partial(_measure_span, span, low, high) for span in spans):
        total.add(np.arange(BINS), own.tokens, own.lowest, own.highest)
        total.staying += own.staying
    return total


def _measure_span(span: Span, low: int, high: int) -> Iterator[_Histogram]:
    verdicts = span.verdicts()
    (routing,) = span.columns(ROUTING)
    kept = verdicts.kept()
    free = kept[~verdicts.table["stays"][kept]]
    inside = free[(routing[free] >= np.uint64(low)) & (routing[free] <= np.uint64(high))]
    values = routing[inside]
    bins = (values - np.uint64(low)) // np.uint64((high - low) // BINS + 1)
    histogram = _Histogram.empty()
    histogram.add(bins.astype(np.int64), verdicts.table["trimmed"][inside].astype(np.int64), values, values)
    histogram.staying = len(kept) - len(free)
    yield histogram


def _moved(span: Span, threshold: int, split: int) -> Verdicts:
    """Dropped documents move too, so that a copy is counted in the split of its original."""
    verdicts = span.verdicts()
    (routing,) = span.columns(ROUTING)
    verdicts.table["split"][(routing < np.uint64(threshold)) & ~verdicts.table["stays"]] = split
    return verdicts
