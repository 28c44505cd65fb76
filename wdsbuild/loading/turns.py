"""The sampler of one dataset: its endless sequence of samples, epoch after epoch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from wdsbuild.loading.order import GOLDEN, DrawnSamples, EpochShuffle, hashed, key_of
from wdsbuild.loading.phase import DatasetCursor
from wdsbuild.rows import Array

_SMALL = 256
"""A dataset of at most so many samples stays in memory. In a mixture, it is shuffled whole: it may repeat so often
that an EpochShuffle for each epoch would be slow."""
_FRACTION_BITS = 32
_FOREVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Shape:
    """How a dataset's samples lie in shards and blocks. Its shuffle depends on nothing else of it."""

    fingerprint: str
    shard_samples: Array
    block_samples: int


class DatasetSampler:
    """Maps a dataset's draws to its samples. Draws are numbered from the start of the epoch of `cursor`.

    That epoch has the lanes of `cursor`, and later ones those of `next_epoch`. `seed=None` keeps the stored order.
    """

    def __init__(self, shape: Shape, seed: int | None, cursor: DatasetCursor, next_epoch: DatasetCursor) -> None:
        self._shape = shape
        self._size = int(shape.shard_samples.sum())
        self._seed = seed
        self._cursor = cursor
        self._next_epoch = next_epoch
        self._shuffles: dict[int, EpochShuffle] = {}

    def sorted_draws(self, bounds: Array, number: int) -> tuple[Array, Array]:
        """The draws of some steps in batch order, and their sort keys. Step n has those from `bounds[n]` to the next.

        A sort key is the step in the high bits, and then the position in the global batch, as a fraction. A lane always
        has the same fraction, so that one rank reads its blocks. The dataset's `number` offsets its fractions from
        those of the other datasets.
        """
        counts = np.diff(bounds)
        draws = np.arange(bounds[0], bounds[-1])
        steps = np.repeat(np.arange(len(counts)), counts)
        offset = (number + 1) * GOLDEN % 1
        fractions = (draws - bounds[steps] + offset) / counts[steps]
        for own, epoch in self._shuffled_epochs(draws):
            lanes = self._shuffle(epoch).lanes_of(draws[own] - epoch * self._size)
            fractions[own] = (lanes + offset) / self._epoch_cursor(epoch).lanes
        sort_keys = (steps << _FRACTION_BITS) + (fractions * 2**_FRACTION_BITS).astype(np.int64)
        epochs = draws // self._size - bounds[0] // self._size
        # Where an epoch ends within a step, its last samples get the earlier rows.
        by_row = np.argsort(sort_keys + (epochs << _FRACTION_BITS), kind="stable")
        return draws[by_row], np.sort(sort_keys)

    def take(self, draws: Array) -> DrawnSamples:
        """The sample that each draw takes. Their epochs must ascend."""
        epochs, samples = np.divmod(draws, self._size)
        needed_until = draws + self._shape.block_samples
        if self._seed is not None and self._size <= _SMALL:
            samples = self._shuffled_whole(epochs, samples)
        for own, epoch in self._shuffled_epochs(draws):
            taken = self._shuffle(epoch).take(draws[own] - epoch * self._size)
            samples[own] = taken.samples
            needed_until[own] = epoch * self._size + taken.needed_until
        return DrawnSamples(samples, needed_until if self._size > _SMALL else np.full(len(draws), _FOREVER))

    def _epoch_cursor(self, epoch: int) -> DatasetCursor:
        """The cursor that has the `lanes` and `alone` of this epoch."""
        return self._next_epoch if epoch else self._cursor

    def _shuffled_epochs(self, draws: Array) -> Iterator[tuple[slice, int]]:
        """Each epoch of these draws that has an EpochShuffle, and which of the draws lie in it."""
        if self._seed is None or not len(draws):
            return
        epochs = draws // self._size
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(epochs)) + 1).tolist(), len(draws)]):
            epoch = int(epochs[start])
            if self._size > _SMALL or self._epoch_cursor(epoch).alone:
                yield slice(start, stop), epoch

    def _shuffle(self, epoch: int) -> EpochShuffle:
        if epoch not in self._shuffles:
            cursor = self._epoch_cursor(epoch)
            # In a mixture, each dataset has its own seed. Otherwise two of one size would have the same order.
            seed = str(self._seed) if cursor.alone else f"{self._seed}:{self._shape.fingerprint}"
            shuffle = EpochShuffle(
                self._shape.shard_samples, self._shape.block_samples, cursor.lanes, seed, self._cursor.epoch + epoch
            )
            self._shuffles[epoch] = shuffle
        return self._shuffles[epoch]

    def forget_before(self, draw: int) -> None:
        """Free the shuffles of the epochs that end before this draw."""
        self._shuffles = {epoch: shuffle for epoch, shuffle in self._shuffles.items() if epoch >= draw // self._size}

    def _shuffled_whole(self, epochs: Array, draws: Array) -> Array:
        """The sample that each draw of each epoch takes."""
        distinct, inverse = np.unique(epochs, return_inverse=True)
        own_epochs = distinct.astype(np.uint64) + np.uint64(self._cursor.epoch % 2**64)
        keys = hashed(own_epochs, key_of(f"whole:{self._seed}:{self._shape.fingerprint}"))
        return np.argsort(hashed(np.arange(self._size), keys[:, None]), axis=1)[inverse, draws]
