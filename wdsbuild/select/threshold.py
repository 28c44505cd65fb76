"""Finds the key up to which some items must be taken, lowest first, for their weights to reach a sum.

Tasks add up the weights in each of a fixed number of bins, and the bin in which the sum is reached becomes the next
range. Keys are hashes, so a billion items need three or four rounds.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from wdsbuild.execution.executor import Executor
from wdsbuild.rows import Array

BINS = 4096
HIGHEST_KEY = 2**64 - 1

Items = Callable[[], Iterable[tuple[Array, Array]]]
"""Called in a task. Gives keys as uint64, each with its weight."""


@dataclass
class _Histogram:
    """For each bin: the weight of its items, and their lowest and highest key."""

    weights: Array
    lowest: Array
    highest: Array

    @classmethod
    def empty(cls) -> "_Histogram":
        return cls(np.zeros(BINS, np.int64), np.full(BINS, HIGHEST_KEY, np.uint64), np.zeros(BINS, np.uint64))

    def add(self, bins: Array, weights: Array, lowest: Array, highest: Array) -> None:
        np.add.at(self.weights, bins, weights)
        np.minimum.at(self.lowest, bins, lowest)
        np.maximum.at(self.highest, bins, highest)


@dataclass(frozen=True)
class ThresholdSearch:
    executor: Executor
    parts: Sequence[Items]
    """One task looks at each."""

    @property
    def total(self) -> int:
        """The weight of all the items."""
        return int(self._whole.weights.sum())

    @property
    def highest_key(self) -> int:
        return int(self._whole.highest.max())

    def key_reaching(self, weight: int) -> int:
        """The lowest key whose items, with all those of lower keys, have this weight. It is from 1 to `total`."""
        histogram = self._whole
        while True:
            reached = int(np.searchsorted(histogram.weights.cumsum(), weight))
            weight -= int(histogram.weights[:reached].sum())
            low = int(histogram.lowest[reached])
            high = int(histogram.highest[reached])
            if low == high:
                return low
            histogram = self._measure(low, high)

    @cached_property
    def _whole(self) -> _Histogram:
        return self._measure(0, HIGHEST_KEY)

    def _measure(self, low: int, high: int) -> _Histogram:
        """The histogram of the items with keys from `low` to `high`, both included."""
        total = _Histogram.empty()
        for _, own in self.executor.run(partial(_measure_part, items, low, high) for items in self.parts):
            total.add(np.arange(BINS), own.weights, own.lowest, own.highest)
        return total


def _measure_part(items: Items, low: int, high: int) -> Iterator[_Histogram]:
    histogram = _Histogram.empty()
    for keys, weights in items():
        is_inside = (keys >= np.uint64(low)) & (keys <= np.uint64(high))
        inside = keys[is_inside]
        bins = (inside - np.uint64(low)) // np.uint64((high - low) // BINS + 1)
        histogram.add(bins.astype(np.int64), weights[is_inside].astype(np.int64), inside, inside)
    yield histogram
