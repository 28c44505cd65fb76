"""The mixture's schedule and the phases of a run: where each dataset's cursor is at any step. There is no I/O."""

import heapq
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from wdsbuild.rows import Array

# How many of a mixture's first n samples each dataset gives, for any n at once.
#
# The datasets are the leaves of a binary tree. Each node divides its samples between its two sides by weight, and
# rounds to the nearest. So counts never go down, and add up to n. A rounding is off by at most half a sample, and a
# leaf bears its share of each one above it. The tree is Huffman's, where weights grow towards the root at least as
# fast as Fibonacci's numbers. That keeps a count within 1.7 samples of its share, however many datasets there are.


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


# The phases of a training run. A phase lasts from one change of the global batch or the mixture to the next.
#
# Each dataset is an endless sequence of samples, epoch after epoch, and a step draws the next few of each. So a phase
# holds only its config and the cursors at its start, and the cursors at any later step are computed from those.
# A phase is saved in a Loader's state. `rename` gives the stored key of a field, which must never change.


_ROOM_FOR_DEBTS = 4
"""In a smaller global batch, making up for earlier rounding could put a count more than a batch off its weight."""
_URGENT_DEBT = 2
"""A single phase leaves less than this. More shows that short phases keep rounding a dataset away."""


class DatasetCursor(Struct, frozen=True):
    """A position in one dataset's endless sequence of samples."""

    epoch: int
    taken: int
    """The samples that have been drawn in that epoch."""
    lanes: int
    """The number of lanes in that epoch's shuffle. It is fixed when the epoch begins."""
    alone: bool
    """Whether this was the loader's only dataset when that epoch began."""


class LoaderCursor(Struct, frozen=True, rename={"cursors": "places"}):
    """A position in a training run."""

    epoch: int
    """The loader's epoch: the number of the pass."""
    done: int
    """The samples of that pass that have been given."""
    cursors: dict[str, DatasetCursor]
    """By the dataset's fingerprint. A dataset that was removed from the mixture keeps its cursor."""
    drawn: int
    """The samples that have been given since the weights were set."""
    repaying: bool
    """Whether the samples in `owed` are being made up for."""
    owed: dict[str, float] = field(default_factory=dict)
    """By how many samples rounding had left each dataset short, when the weights were set.

    torch.distributed.checkpoint saves no empty dict, so a state of version 2 may lack it.
    """


class SamplerConfig(Struct, frozen=True, dict=True, rename={"global_batch_size": "slots"}):
    """A loader's global batch, and the weights and sizes of its datasets by fingerprint. No weight is 0."""

    global_batch_size: int
    pad_last: bool
    is_mixture: bool
    """A mixture's datasets go on across passes. A single dataset begins a new epoch with each pass."""
    weights: dict[str, float]
    """They add up to 1."""
    sizes: dict[str, int]

    @cached_property
    def datasets(self) -> list[str]:
        """The fingerprints, sorted, so that the order in which the datasets were given does not matter."""
        return sorted(self.weights)

    @cached_property
    def samples(self) -> int:
        return sum(self.sizes.values())

    def pass_end(self, done: int = 0) -> int:
        """The samples that a pass has given at its end, if it goes on from `done` in whole steps."""
        if self.pad_last:
            return self.samples
        return self.samples - (self.samples - done) % self.global_batch_size

    def steps(self, done: int = 0) -> range:
        """The steps that are left of a pass after `done` samples."""
        first = done // self.global_batch_size
        return range(first, first - (done - self.pass_end(done)) // self.global_batch_size)

    def epoch_start(self, dataset: str, epoch: int) -> DatasetCursor:
        """The start of one of a dataset's epochs, with a lane for each sample that it gives to a step."""
        return DatasetCursor(
            epoch, 0, math.ceil(self.weights[dataset] * self.global_batch_size), len(self.weights) == 1
        )

    def has_weights(self, weights: Mapping[str, float]) -> bool:
        """Whether these are its weights, but for the rounding of floats."""
        own = self.weights
        return own.keys() == weights.keys() and all(math.isclose(own[key], weights[key], rel_tol=1e-12) for key in own)


class Phase(Struct, frozen=True, dict=True, rename={"config": "demand"}):
    """The steps of a run that have one config, from the cursor `start` on."""

    config: SamplerConfig
    start: LoaderCursor

    @classmethod
    def first(cls, config: SamplerConfig) -> "Phase":
        """The phase with which a run begins."""
        cursors = {dataset: config.epoch_start(dataset, 0) for dataset in config.datasets}
        return cls(config, LoaderCursor(epoch=0, done=0, cursors=cursors, drawn=0, owed={}, repaying=False))

    @cached_property
    def schedule(self) -> MixtureSchedule:
        owed = self.start.owed if self.start.repaying else {}
        datasets = self.config.datasets
        return MixtureSchedule([self.config.weights[key] for key in datasets], [owed.get(key, 0) for key in datasets])

    def steps(self, epoch: int) -> range:
        """The steps of a pass that belong to this phase."""
        return self.config.steps(self._done_before(epoch))

    def done(self, epoch: int, step: int) -> int:
        """The samples of a pass that come before `step`."""
        global_batch = self.config.global_batch_size
        return min(step * global_batch + self._done_before(epoch) % global_batch, self.config.samples)

    def _done_before(self, epoch: int) -> int:
        """The samples of a pass that earlier phases gave."""
        return self.start.done if epoch == self.start.epoch else 0

    def cursor_at(self, epoch: int, step: int) -> LoaderCursor:
        """The cursor before a step of this phase."""
        start = self.start
        config = self.config
        done = self.done(epoch, step)
        passes = epoch - start.epoch
        given = done - start.done
        if passes:
            given += config.pass_end(start.done) + (passes - 1) * config.pass_end()

        cursors = dict(start.cursors)
        for dataset, (before, after) in zip(config.datasets, self.schedule.counts([start.drawn, start.drawn + given])):
            cursor = cursors[dataset]
            if config.is_mixture:
                epochs, taken = divmod(cursor.taken + after - before, config.sizes[dataset])
            else:
                epochs, taken = passes, done
            cursors[dataset] = replace(
                config.epoch_start(dataset, cursor.epoch + epochs) if epochs else cursor, taken=taken
            )
        return replace(start, epoch=epoch, done=done, cursors=cursors, drawn=start.drawn + given)

    def followed_by(self, config: SamplerConfig, epoch: int, step: int) -> "Phase":
        """The phase in which `config` takes over before a step of this one."""
        now = self.cursor_at(epoch, step)
        if config.has_weights(self.config.weights):
            config = replace(config, weights=self.config.weights)
        else:
            owed = self._owed(now.drawn, config.weights)
            repaying = config.global_batch_size >= _ROOM_FOR_DEBTS or max(map(abs, owed.values())) >= _URGENT_DEBT
            now = replace(now, drawn=0, owed=owed, repaying=repaying)
        if config.samples < self.config.samples:  # The pass is shorter now, and as large a part of it is over.
            now = replace(now, done=now.done * config.samples // self.config.samples)
        return begin_phase(config, now)

    def _owed(self, drawn: int, weights: Mapping[str, float]) -> dict[str, float]:
        """By how many samples each dataset of `weights` is short, after `drawn` under this phase's weights."""
        owed = dict.fromkeys(sorted(weights), 0.0)
        whole = sum(map(Fraction, self.config.weights.values()))
        for dataset, (count,) in zip(self.config.datasets, self.schedule.counts([drawn])):
            if dataset in owed:
                due = drawn * Fraction(self.config.weights[dataset]) / whole
                owed[dataset] = self.start.owed.get(dataset, 0) + float(due - count)
        # What is owed to datasets that have left is written off.
        total = math.fsum(owed.values())
        return {dataset: round(debt - total * weights[dataset], 9) for dataset, debt in owed.items()}


def begin_phase(config: SamplerConfig, now: LoaderCursor) -> Phase:
    """A new phase. Each dataset of `config` goes on from its cursor in `now`, or starts if it has none."""
    cursors = dict(now.cursors)
    for dataset in config.datasets:
        cursor = cursors.get(dataset, config.epoch_start(dataset, 0))
        # An epoch keeps its order once it has begun.
        taken = min(cursor.taken, config.sizes[dataset])
        cursors[dataset] = replace(cursor, taken=taken) if taken else config.epoch_start(dataset, cursor.epoch)
    done = min(now.done, config.samples) if config.is_mixture else cursors[config.datasets[0]].taken
    return Phase(config, replace(now, done=done, cursors=dict(sorted(cursors.items()))))
