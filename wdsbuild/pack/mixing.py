"""Mixing by index arithmetic: how many samples each source gives, and at which positions.

A source has one draw for each sample that it gives.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import floor

import numpy as np

from wdsbuild.rows import Array, offsets_of


def quotas(total: int, shares: Sequence[Fraction]) -> list[int]:
    """Whole numbers that add up to `total`, each within one of its share. The largest remainders are rounded up."""
    exact = [total * share / sum(shares) for share in shares]
    counts = [floor(value) for value in exact]
    largest_remainder_first = sorted(range(len(exact)), key=lambda source: counts[source] - exact[source])
    missing = total - sum(counts)
    for source in largest_remainder_first[:missing]:
        counts[source] += 1
    return counts


def interleave(counts: Sequence[int], start: int, stop: int) -> tuple[Array, list[range]]:
    """For the positions from `start` to `stop`: the source of each, and which of its draws each source takes there.

    A source's draw j is due at the time (j + 1/2) / count, and the earliest goes first.
    """
    total = sum(counts)
    margin = len(counts) + 1  # No draw lands this far from the position at which it is due.

    def due_before(position: int) -> list[int]:
        """For each source, how many of its draws are due before the time `position / total`."""
        return [min(max((2 * position * count + total - 1) // (2 * total), 0), count) for count in counts]

    firsts = due_before(start - margin)
    lasts = due_before(stop + margin)
    times = [(np.arange(first, last) + 0.5) / (count or 1) for first, last, count in zip(firsts, lasts, counts)]
    sources = np.repeat(np.arange(len(counts)), [len(due) for due in times])
    sources = sources[np.argsort(np.concatenate(times), kind="stable")]
    first_position = sum(firsts)
    before = sources[: start - first_position]
    within = sources[start - first_position : stop - first_position]
    begins = (firsts + np.bincount(before, minlength=len(counts))).tolist()
    taken = np.bincount(within, minlength=len(counts)).tolist()
    return within, [range(begin, begin + count) for begin, count in zip(begins, taken)]


def sources_at(counts: Sequence[int], positions: Array) -> Array:
    """The source that `interleave` gives each of these positions, which may lie anywhere.

    >>> sources_at([4, 0, 2], np.array([5, 1, 0])).tolist()
    [0, 2, 0]
    """
    total = sum(counts)
    dtype = np.int64 if total < 2**30 else object  # Python's integers cannot overflow.
    quotas = np.array(counts, dtype)
    # Start with the draws that are due a margin earlier, as `interleave` does, and then take one draw at a time.
    earlier = np.maximum(positions - len(counts) - 1, 0).astype(dtype)
    taken = ((2 * earlier[:, None] * quotas + total - 1) // (2 * total)).astype(np.int64)
    draws_left = positions - taken.sum(axis=1)
    sources = np.zeros(len(positions), np.int64)
    for draw in range(draws_left.max(initial=0) + 1):
        rows = np.flatnonzero(draws_left >= draw)
        times = np.where(taken[rows] < counts, (taken[rows] + 0.5) / np.maximum(counts, 1), np.inf)
        sources[rows] = times.argmin(axis=1)
        taken[rows, sources[rows]] += 1
    return sources


def end_to_end(counts: Sequence[int], start: int, stop: int) -> tuple[Array, list[range]]:
    """As `interleave`, where each source takes all its draws before the next one begins.

    >>> sources, draws = end_to_end([2, 0, 3], 1, 4)
    >>> sources.tolist(), draws
    ([0, 2, 2], [range(1, 2), range(0, 0), range(0, 2)])
    """
    firsts = offsets_of(counts)[:-1]
    begins = np.clip(start - firsts, 0, counts)
    ends = np.clip(stop - firsts, 0, counts)
    return np.repeat(np.arange(len(counts)), ends - begins), list(map(range, begins.tolist(), ends.tolist()))


def positions_of(counts: Sequence[int], source: int, draws: Array) -> Array:
    """The positions that `interleave` gives to these draws of one source."""
    positions = draws.copy()
    due = (draws + 0.5) / (counts[source] or 1)
    for other, count in enumerate(counts):
        if other != source and count:
            # The other's draws near that time are compared one by one, so that rounding goes as in `interleave`.
            earlier = np.clip((due * count).astype(np.int64) - 2, 0, count)
            near = (earlier[:, None] + np.arange(4) + 0.5) / count
            goes_first = near <= due[:, None] if other < source else near < due[:, None]
            positions += earlier + goes_first.sum(axis=1)
    return positions
