"""MinHash signatures, from which the Jaccard similarity of two texts' word 5-grams can be estimated.

This is one-permutation hashing: the top bits of a 5-gram's hash choose one of BINS bins, and each bin keeps its least
hash. Two texts agree in a bin about as often as they share a 5-gram.
"""

import numpy as np

from wdsbuild.curate.words import Words
from wdsbuild.rows import Array, mix64

SIGNATURE = "signature"
"""The name of their column."""
BINS = 128
NGRAM = 5
EMPTY = 0
"""The value of a bin that no 5-gram fell into. A text of fewer than five words has no other."""

_BIN_SHIFT = np.uint64(57)
_NO_HASH = np.uint32(2**32 - 1)
_LEAST_CANDIDATE_CHANCE = 0.85


class MinHasher:
    """Makes the signatures of `count` texts, from the lots of their words."""

    def __init__(self, count: int) -> None:
        self.signatures = np.empty((count, BINS), np.uint16)
        self._last_text = -1
        self._last_minima = np.zeros(0, np.uint32)

    def add(self, first: int, words: Words) -> None:
        least = _minima(words.with_operators())
        if first == self._last_text:  # A long text goes on.
            least[0] = np.minimum(least[0], self._last_minima)
        self._last_text = first
        self._last_minima = least[0]
        # The low bits are kept, since the high bits of a minimum are mostly zero.
        self.signatures[first : first + len(words)] = np.where(least == _NO_HASH, EMPTY, least % 0xFFFF + 1)


def signatures_of(words: Words) -> Array:
    """A row of BINS uint16 for each text."""
    hasher = MinHasher(len(words))
    hasher.add(0, words)
    return hasher.signatures


def _minima(words: Words) -> Array:
    grams = words.ngrams(NGRAM)
    bins = np.repeat(np.arange(len(words)) * BINS, np.diff(words.edges)) + (grams >> _BIN_SHIFT).view(np.int64)
    values = (grams >> np.uint64(25)).astype(np.uint32)
    values[words.overhanging(NGRAM)] = _NO_HASH
    least = np.full(len(words) * BINS, _NO_HASH)
    np.minimum.at(least, bins, values)
    return least.reshape(-1, BINS)


def similarities(some: Array, others: Array) -> Array:
    """The estimate for each pair of rows. Bins that are empty in both do not count.

    >>> texts = ["one two three four five six", "One, two, three, four, five.", "six seven eight nine ten"]
    >>> signatures = signatures_of(Words.of(texts))
    >>> similarities(signatures[[0, 0]], signatures[[1, 2]]).tolist()
    [0.5, 0.0]
    """
    filled = np.count_nonzero(some | others, axis=1)
    agreeing = np.count_nonzero((some == others) & (some != EMPTY), axis=1)
    return np.asarray(agreeing / np.maximum(filled, 1))


def band_count(similarity: float) -> int:
    """The fewest bands with which most pairs of just this similarity agree in a whole band.

    >>> band_count(0.8)
    16
    """
    for bands in (4, 8, 16, 32):
        if 1 - (1 - similarity ** (BINS // bands)) ** bands >= _LEAST_CANDIDATE_CHANCE:
            return bands
    return 64


def band_keys(signatures: Array, bands: int) -> Array:
    """For each signature, a hash of each run of bins. An empty bin counts as the last filled one before it."""
    places = np.maximum.accumulate(np.where(signatures != EMPTY, np.arange(BINS, dtype=np.int8), np.int8(-1)), axis=1)
    filled = np.take_along_axis(signatures, np.where(places < 0, places[:, -1:], places), axis=1)
    keys = np.tile(np.arange(bands, dtype=np.uint64), (len(signatures), 1))
    for column in filled.view(np.uint32).reshape(len(signatures), bands, BINS // bands // 2).transpose(2, 0, 1):
        keys = mix64((keys << np.uint64(32) | keys >> np.uint64(32)) ^ column)
    return keys
