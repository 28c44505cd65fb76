"""The shuffle of one dataset in one epoch. It is computed on demand: nothing is stored for each sample or block.

An epoch lays the blocks end to end in a seeded order, and cuts that sequence into lanes, which are interleaved: a
round draws one sample from every lane. Each lane is cut into shuffle buffers, and the samples of a buffer are
shuffled.

    sequence   | block 7   | block 2   | block 9 | block 0   | block 4   | ...
    lanes      | 0                           | 1                           | ...
    buffers    | 0                 | 1       | 0                 | 1       | ...

A block's place is its number within the sequence, and a sample's position is its number within the sequence.
A draw takes one sample. Draws are numbered round by round, so their count says which samples have been taken.
"""

import math
from typing import NamedTuple

import numpy as np
import xxhash

from wdsbuild.packing.permutation import Permutation
from wdsbuild.rows import Array, mix64, offsets_of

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
