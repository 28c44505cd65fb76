"""How many shards a split gets, and which samples go to each."""

from collections.abc import Callable, Sequence

import numpy as np

from wdsbuild.rows import Array

DEFAULT_COUNT = 100_000
DEFAULT_BYTES = 10**9

Exceeds = Callable[[int, int], bool]
"""Takes a number of shards and a size. Says whether the largest of so many shards would be larger than that."""

_SHAREABLE_SHARDS = 64
_SHAREABLE_SAMPLES = 1000
_FEW_SAMPLES = 4


def shard_starts(samples: int, shards: int) -> Array:
    """Each shard's first sample, and then the end. Shards differ by at most one sample, the larger first.

    >>> shard_starts(10, 4).tolist()
    [0, 3, 6, 8, 10]
    """
    numbers = np.arange(shards + 1)
    size, larger = divmod(samples, max(shards, 1))
    return numbers * size + np.minimum(numbers, larger)


def shard_count(samples: int, max_count: int | None, max_size: int | None, exceeds: Exceeds, least: int = 1) -> int:
    """As few shards as meet the given caps. A sample that is larger than the cap gets its own shard.

    With no cap there are `least` or more, if each keeps a few samples.

    >>> [shard_count(samples, None, None, lambda *_: False, least=8) for samples in (7, 8, 31, 32, 15_999, 16_000)]
    [1, 2, 4, 8, 8, 16]
    """
    if max_count is None and max_size is None:
        return _shareable_count(samples, exceeds, least)
    enough = -(-samples // (max_count or samples))
    if max_size is None:
        return enough
    too_few = enough - 1
    while enough < samples and exceeds(enough, max_size):
        too_few = enough
        enough = min(2 * enough, samples)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        if exceeds(middle, max_size):
            too_few = middle
        else:
            enough = middle
    return enough


def shards_by_source(shards: int, samples: Sequence[int], tokens: Sequence[int]) -> list[int]:
    """Share out so many shards. A source with samples gets one, and each further one goes where shards are largest.

    >>> shards_by_source(6, samples=[50, 0, 1, 50], tokens=[900, 0, 5000, 200])
    [4, 0, 1, 1]
    """
    counts = [min(own, 1) for own in samples]
    for _ in range(shards - sum(counts)):
        divisible = (source for source, own in enumerate(samples) if counts[source] < own)
        counts[max(divisible, key=lambda source: tokens[source] / counts[source])] += 1
    return counts


def _shareable_count(samples: int, exceeds: Exceeds, least: int) -> int:
    """Loaders need shards to share out. So: a power of two, up to `least` while each keeps 4 samples.

    Then up to 64 while each keeps 1,000. There are more only as the default caps demand.
    """
    count = 1
    while count < samples:
        least_samples = _FEW_SAMPLES if count < least else _SHAREABLE_SAMPLES
        could_share_more = count < _SHAREABLE_SHARDS and samples >= 2 * count * least_samples
        if not (could_share_more or samples > count * DEFAULT_COUNT or exceeds(count, DEFAULT_BYTES)):
            break
        count *= 2
    return min(count, samples)
