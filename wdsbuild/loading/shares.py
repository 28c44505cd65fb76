"""How many of a mixture's first n samples each dataset gives, for any n at once.

The datasets are the leaves of a binary tree. Each node divides its samples between its two sides by weight, and
rounds to the nearest. So counts never go down, and add up to n. A rounding is off by at most half a sample, and a
leaf bears its share of each one above it. The tree is Huffman's, where weights grow towards the root at least as
fast as Fibonacci's numbers. That keeps a count within 1.7 samples of its share, however many datasets there are.
"""

import heapq
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from wdsbuild.rows import Array

_BITS = 128
"""The binary places of a share. Counts are worked out in Python's integers, so no n is too large."""


class _Node(NamedTuple):
    weight: Fraction
    number: int
    """Leaves come first, in the order of their weights as given."""
    owed: Fraction


class _Branch(NamedTuple):
    left: int
    right: int
    share: int
    """The left side's part of each sample."""
    start: int
    """What the left side has before the first sample: its debt, and the half that rounds to the nearest."""


class MixtureSchedule:
    """Divides samples between datasets by their `weights`, which are above 0.

    `owed` has the samples that each dataset is to give beyond its share, to make up for earlier rounding.

    >>> MixtureSchedule([0.6, 0.3, 0.1], owed=[0, 0, 0]).counts([1, 4, 10**12]).tolist()
    [[1, 2, 600000000000], [0, 1, 300000000000], [0, 1, 100000000000]]
    """

    def __init__(self, weights: Sequence[float], owed: Sequence[float]) -> None:
        nodes = [_Node(Fraction(weights[leaf]), leaf, Fraction(owed[leaf])) for leaf in range(len(weights))]
        heapq.heapify(nodes)
        self._leaves = len(nodes)
        self._branches: list[_Branch] = []
        while len(nodes) > 1:
            left = heapq.heappop(nodes)
            right = heapq.heappop(nodes)
            both = _Node(left.weight + right.weight, self._leaves + len(self._branches), left.owed + right.owed)
            share = left.weight / both.weight
            start = left.owed - share * both.owed + Fraction(1, 2)
            self._branches.append(_Branch(left.number, right.number, int(share * 2**_BITS), int(start * 2**_BITS)))
            heapq.heappush(nodes, both)

    def counts(self, totals: Sequence[int]) -> Array:
        """Python integers, by dataset and total: how many of so many samples that dataset gives."""
        counts = [np.array(totals, object)] * (self._leaves + len(self._branches))  # The last is the root's.
        for node, branch in reversed(list(enumerate(self._branches, self._leaves))):
            rounded = (counts[node] * branch.share + branch.start) >> _BITS
            counts[branch.left] = np.minimum(np.maximum(rounded, 0), counts[node])
            counts[branch.right] = counts[node] - counts[branch.left]
        return np.array(counts[: self._leaves], object)
