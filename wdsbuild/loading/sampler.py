"""Sampling: one epoch's shuffle, one dataset's endless sequence, and the global batches. There is no I/O."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from wdsbuild.loading.phase import DatasetCursor, Phase
from wdsbuild.pack.permutation import Permutation
from wdsbuild.rows import Array, mix64, offsets_of

# The shuffle of one dataset in one epoch. It is computed on demand: nothing is stored for each sample or block.
#
# An epoch lays the blocks end to end in a seeded order, and cuts that sequence into lanes, which are interleaved: a
# round draws one sample from every lane. Each lane is cut into shuffle buffers, and the samples of a buffer are
# shuffled.
#
#     sequence   | block 7   | block 2   | block 9 | block 0   | block 4   | ...
#     lanes      | 0                           | 1                           | ...
#     buffers    | 0                 | 1       | 0                 | 1       | ...
#
# A block's place is its number within the sequence, and a sample's position is its number within the sequence.
# A draw takes one sample. Draws are numbered round by round, so their count says which samples have been taken.


SHUFFLE_BUFFER_BLOCKS = 2
"""The length of a lane's shuffle buffer, in blocks."""
GOLDEN = (math.sqrt(5) - 1) / 2
"""Its multiples, modulo 1, are spread evenly however few of them are taken."""


class DrawnSamples(NamedTuple):
    """The samples that some draws take."""

    samples: Array
    """Each sample's number within its split."""
    needed_until: Array
    """For each sample, the draw from which on its block is not needed, and can be freed."""


def hashed(numbers: Array, key: Array | np.uint64) -> Array:
    """A seeded hash without collisions. With no ties, every sorting algorithm gives the same result."""
    return mix64(mix64(numbers.astype(np.uint64)) ^ key)


def key_of(label: str) -> np.uint64:
    return np.uint64(xxhash.xxh3_64_intdigest(label.encode()))


class EpochShuffle:
    """One shuffled epoch over shards of `shard_samples` samples. Saved states rely on it, so it must never change."""

    def __init__(self, shard_samples: Array, block_samples: int, lanes: int, seed: str, epoch: int) -> None:
        self._samples = int(shard_samples.sum())
        self._lanes = lanes
        self._block_samples = block_samples
        self._buffer_rounds = SHUFFLE_BUFFER_BLOCKS * block_samples
        # Each lane has a sample for each whole round, and the first `_longer_lanes` have one more.
        self._whole_rounds, self._longer_lanes = divmod(self._samples, lanes)
        # A round visits the lanes in strides, so that any part of it reaches all over them.
        self._stride = next(
            stride for stride in range(round(lanes * GOLDEN), lanes + 1) if math.gcd(stride, lanes) == 1
        )

        shard_blocks = (shard_samples + block_samples - 1) // block_samples
        self._first_blocks = offsets_of(shard_blocks)
        self._first_samples = offsets_of(shard_samples)
        self._permutation = Permutation(int(self._first_blocks[-1]), "blocks", seed, epoch)
        self._key = key_of(f"samples:{seed}:{epoch}")

        # Only a shard's last block, its tail, can be short. So the tails' places tell where every block starts.
        self._tails = self._first_blocks[1:] - 1
        self._deficits = shard_blocks * block_samples - shard_samples  # What each tail lacks of a full block.
        places = self._permutation.inverse(self._tails)
        by_place = np.argsort(places)
        self._deficits_before = offsets_of(self._deficits[by_place])
        self._tail_ends = (places[by_place] + 1) * block_samples - self._deficits_before[1:]

    def lanes_of(self, draws: Array) -> Array:
        """The lane that each draw reads."""
        rounds, visits = np.divmod(draws, self._lanes)
        return np.where(rounds < self._whole_rounds, visits * self._stride % self._lanes, visits)

    def take(self, draws: Array) -> DrawnSamples:
        """The sample that each draw takes."""
        lanes = self.lanes_of(draws)
        depths = self._depths(lanes, draws // self._lanes)
        samples, before, after = self._locate(self._lane_starts(lanes) + depths)
        buffers_needed = (depths + after) // self._buffer_rounds + 1
        needed_until = np.minimum(buffers_needed * self._buffer_rounds * self._lanes, self._samples)
        # A block that starts before its lane does is also the last of the lane before.
        return DrawnSamples(samples, np.where(before > depths, self._samples, needed_until))

    def _lane_starts(self, lanes: Array) -> Array:
        return np.asarray(lanes * self._whole_rounds + np.minimum(lanes, self._longer_lanes))

    def _depths(self, lanes: Array, rounds: Array) -> Array:
        """How far from its lane's start the sample of each round lies."""
        buffers, columns = np.divmod(rounds, self._buffer_rounds)
        distinct, inverse = np.unique(buffers * self._lanes + lanes, return_inverse=True)
        distinct_buffers, distinct_lanes = np.divmod(distinct[:, None], self._lanes)
        depths = distinct_buffers * self._buffer_rounds + np.arange(self._buffer_rounds)
        hashes = hashed(self._lane_starts(distinct_lanes) + depths, self._key)
        hashes[depths >= self._whole_rounds] = np.iinfo(np.uint64).max  # The partial round stays last.
        return np.asarray(buffers * self._buffer_rounds + np.argsort(hashes, axis=1, kind="stable")[inverse, columns])

    def _locate(self, positions: Array) -> tuple[Array, Array, Array]:
        """The sample at each position, and how many positions of its block lie before it and after it."""
        tails_before = np.searchsorted(self._tail_ends, positions, "right")
        places, before = np.divmod(positions + self._deficits_before[tails_before], self._block_samples)
        distinct, inverse = np.unique(places, return_inverse=True)
        blocks = self._permutation(distinct)[inverse]
        shards = np.searchsorted(self._tails, blocks)
        sizes = self._block_samples - self._deficits[shards] * (blocks == self._tails[shards])
        # Each block is entered at a seeded row. Lanes end at fixed positions, so the same rows would else be left out.
        # `~` keeps these hashes apart from those of positions, and the shift keeps the sum within an int64.
        entry_rows = (hashed(~blocks, self._key) >> np.uint64(2)).astype(np.int64)
        block_starts = self._first_samples[shards] + (blocks - self._first_blocks[shards]) * self._block_samples
        return block_starts + (before + entry_rows) % sizes, before, sizes - 1 - before


# The sampler of one dataset: its endless sequence of samples, epoch after epoch.


_SMALL = 256
"""A dataset of at most so many samples stays in memory. In a mixture, it is shuffled whole: it may repeat so often
that an EpochShuffle for each epoch would be slow."""
_FRACTION_BITS = 32
_FOREVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class DatasetShape:
    """How a dataset's samples lie in shards and blocks. Its shuffle depends on nothing else of it."""

    fingerprint: str
    shard_samples: Array
    block_samples: int


class DatasetSampler:
    """Maps a dataset's draws to its samples. Draws are numbered from the start of the epoch of `cursor`.

    That epoch has the lanes of `cursor`, and later ones those of `next_epoch`. `seed=None` keeps the stored order.
    """

    def __init__(self, shape: DatasetShape, seed: int | None, cursor: DatasetCursor, next_epoch: DatasetCursor) -> None:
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


# The batch sampler: which sample of which dataset fills each slot (row) of each step's global batch.
#
# The mixture's schedule says how many samples each dataset gives to a step, and their sort keys give their slots. Ranks
# play no part in this, so a step holds the same samples however its slots are divided between ranks.


_SAMPLES_AT_A_TIME = 1 << 14
"""Several windows are worked out together, since each dataset costs a fixed time however few draws it takes."""


class WindowIndices(NamedTuple):
    """The samples to read for a window: the steps that are prefetched together. Three arrays are by step and slot."""

    datasets: Array
    """Each sample's dataset, as an index into the config's `datasets`."""
    samples: Array
    """Each sample's number within its dataset."""
    needed_until: Array
    """For each sample, the draw of its dataset from which on its block is not needed."""
    next_draws: Array
    """For each dataset, its first draw after these steps."""


class BatchSampler:
    """Samples the batches of a pass from `step` on. `shapes` are by fingerprint. `seed=None` does not shuffle."""

    def __init__(
        self, phase: Phase, epoch: int, step: int, shapes: Mapping[str, DatasetShape], seed: int | None
    ) -> None:
        config = phase.config
        now = phase.cursor_at(epoch, step)
        self.steps = range(step, phase.steps(epoch).stop)
        self._global_batch_size = config.global_batch_size
        self._samples_left = config.samples - now.done
        self._window_steps = SHUFFLE_BUFFER_BLOCKS * min(shapes[dataset].block_samples for dataset in config.datasets)
        self._schedule = phase.schedule
        self._drawn = now.drawn
        self._samplers = [
            DatasetSampler(shapes[key], seed, now.cursors[key], config.epoch_start(key, 0)) for key in config.datasets
        ]
        taken = np.array([[now.cursors[dataset].taken] for dataset in config.datasets], object)
        self._count_to_draw = taken - self._schedule.counts([now.drawn])

    def window_steps(self) -> Iterator[range]:
        """The steps of each window."""
        return _cut(self.steps, self._window_steps)

    def filled(self, step: int, slots: Array) -> int:
        """How many of `slots`, which ascend, have a sample in this step. They are the first ones."""
        return int(slots.searchsorted(self._samples_left - (step - self.steps.start) * self._global_batch_size))

    def windows(self, slots: Array) -> Iterator[WindowIndices]:
        """The indices of `slots` in each window. In a partial last step, empty slots repeat its last sample."""
        for steps in self._window_groups():
            # These count from the first of `self.steps`.
            edges = (np.arange(steps.start, steps.stop + 1) - self.steps.start) * self._global_batch_size
            edges = np.minimum(edges, self._samples_left)
            counts = self._schedule.counts([self._drawn + edge for edge in edges.tolist()])
            bounds = (counts + self._count_to_draw).astype(np.int64)
            flat_slots = np.minimum(edges[:-1, None] + slots, edges[-1] - 1) - edges[0]
            arrays = self._sample(bounds, flat_slots)
            for window in _cut(steps, self._window_steps):
                own = slice(window.start - steps.start, window.stop - steps.start)
                datasets, samples, needed_until = (array[own] for array in arrays)
                yield WindowIndices(datasets, samples, needed_until, bounds[:, own.stop])

    def _window_groups(self) -> Iterator[range]:
        """The steps that are worked out together. The first window is alone, so that the first batch comes soon."""
        for first in islice(self.window_steps(), 1):
            yield first
            windows = max(1, _SAMPLES_AT_A_TIME // (self._window_steps * self._global_batch_size))
            yield from _cut(range(first.stop, self.steps.stop), windows * self._window_steps)

    def _sample(self, bounds: Array, flat_slots: Array) -> tuple[Array, Array, Array]:
        """The `datasets`, `samples` and `needed_until` of the wanted slots in some steps.

        `bounds` has each dataset's draw before each step, and after the last. `flat_slots` are the wanted slots, as
        indices into these steps' global batches laid end to end.
        """
        by_dataset = [sampler.sorted_draws(bounds[number], number) for number, sampler in enumerate(self._samplers)]
        chosen = np.argsort(np.concatenate([sort_keys for _, sort_keys in by_dataset]), kind="stable")[flat_slots]
        all_draws = np.concatenate([draws for draws, _ in by_dataset])
        datasets = np.searchsorted(np.cumsum(bounds[:, -1] - bounds[:, 0]), chosen, "right")
        samples = np.empty_like(flat_slots)
        needed_until = np.empty_like(flat_slots)
        for number, sampler in enumerate(self._samplers):
            own = datasets == number
            samples[own], needed_until[own] = sampler.take(all_draws[chosen[own]])
            sampler.forget_before(bounds[number, -1])
        return datasets, samples, needed_until


def _cut(steps: range, length: int) -> Iterator[range]:
    """The steps in parts that end at the multiples of `length`."""
    for start in range(steps.start - steps.start % length, steps.stop, length) if steps else ():
        yield range(max(start, steps.start), min(start + length, steps.stop))
