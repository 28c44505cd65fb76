"""A seeded shuffle as a pure function of an index, so that no list of all the indices is ever held."""

import numpy as np
import xxhash

from wdsbuild.rows import Array, mix64

_ROUNDS = 8
_LEAST_HALF_BITS = 3  # A narrower network reaches too few permutations to be fair to tiny sizes.


class Permutation:
    """A bijection on range(size), chosen by `seeds`. It does not depend on numpy's random generators or version.

    It is a Feistel network over the next power of four. A value that lands outside the range goes through again.
    """

    def __init__(self, size: int, *seeds: int | str) -> None:
        self.size = size
        index_bits = (size - 1).bit_length()
        self._half_bits = np.uint64(max(_LEAST_HALF_BITS, (index_bits + 1) // 2))
        label = ":".join(map(str, seeds)).encode()
        self._keys = [np.uint64(xxhash.xxh3_64_intdigest(label, seed=number)) for number in range(_ROUNDS)]

    def __call__(self, indices: Array) -> Array:
        return self._walk(indices, self._keys)

    def inverse(self, indices: Array) -> Array:
        return self._walk(indices, self._keys[::-1])

    def _walk(self, indices: Array, keys: list[np.uint64]) -> Array:
        """Send each index through the network, one round for each key, until it lands inside the range."""
        values = np.array(indices, np.uint64).reshape(-1)
        assert (values < self.size).all()
        mask = (np.uint64(1) << self._half_bits) - np.uint64(1)
        outside = np.arange(len(values))
        while len(outside):
            left = values[outside] >> self._half_bits
            right = values[outside] & mask
            for key in keys:
                left, right = right, left ^ (mix64(right + key) & mask)
            values[outside] = (right << self._half_bits) | left
            outside = outside[values[outside] >= self.size]
        return values.astype(np.int64).reshape(np.shape(indices))


def sample_permutation(samples: int, seed: int) -> Permutation:
    """Takes each of a split's mixed samples to its place after --shuffle."""
    return Permutation(samples, "samples", str(seed))
