"""A phase: the steps of a run from one change of its global batch or its mixture to the next. It is arithmetic.

Each dataset has an endless sequence of samples, epoch after epoch, and a step takes the next few of each. So a phase
need only note where each dataset stood when it began, and any later step follows from that.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

from wdsbuild.loading.shares import Shares

_ROOM_FOR_DEBTS = 4
"""In a smaller global batch, making up for earlier rounding could put a count more than a batch off its weight."""
_URGENT_DEBT = 2
"""A single phase leaves less than this. More shows that short phases keep rounding a dataset away."""


@dataclass(frozen=True)
class Place:
    """Where a dataset stands in its own sequence."""

    epoch: int
    taken: int
    """The turns of that epoch that are over."""
    lanes: int
    """The lanes of that epoch's order. They were chosen when it began."""
    alone: bool
    """Whether that epoch began with no other dataset beside this one."""


@dataclass(frozen=True)
class Progress:
    """Where a run stands. Datasets are known by their fingerprints, and those that have left keep their places."""

    epoch: int
    """The loader's epoch: the number of the pass."""
    done: int
    """The samples of that pass that have been given."""
    places: dict[str, Place]
    drawn: int
    """The samples that have been given since the weights were set."""
    repaying: bool
    """Whether the samples in `owed` are being made up for."""
    owed: dict[str, float] = field(default_factory=dict)
    """By how many samples rounding had left each dataset short, when the weights were set.

    torch.distributed.checkpoint saves no empty dict, so a state of version 2 may lack it.
    """


@dataclass(frozen=True)
class Demand:
    """What a loader was asked for. It has only the datasets whose weight is above 0."""

    slots: int
    """The global batch."""
    pad_last: bool
    is_mixture: bool
    """A mixture's datasets go on across passes. A single dataset begins a new epoch with each pass."""
    weights: dict[str, float]
    """They add up to 1."""
    sizes: dict[str, int]

    @cached_property
    def datasets(self) -> list[str]:
        """In an order that depends on their content alone."""
        return sorted(self.weights)

    @cached_property
    def samples(self) -> int:
        return sum(self.sizes.values())

    def pass_end(self, done: int = 0) -> int:
        """The samples that a pass has given at its end, if it goes on from `done` in whole steps."""
        return self.samples if self.pad_last else self.samples - (self.samples - done) % self.slots

    def steps(self, done: int = 0) -> range:
        """The steps that are left of a pass after `done` samples."""
        first = done // self.slots
        return range(first, first - (done - self.pass_end(done)) // self.slots)

    def start_of(self, dataset: str, epoch: int) -> Place:
        """The start of one of a dataset's epochs, with a lane for each sample that it gives to a step."""
        return Place(epoch, 0, math.ceil(self.weights[dataset] * self.slots), len(self.weights) == 1)

    def has_weights(self, weights: Mapping[str, float]) -> bool:
        """Whether these are its weights, but for the rounding of floats."""
        own = self.weights
        return own.keys() == weights.keys() and all(math.isclose(own[key], weights[key], rel_tol=1e-12) for key in own)


@dataclass(frozen=True)
class Phase:
    demand: Demand
    start: Progress

    @classmethod
    def first(cls, demand: Demand) -> "Phase":
        """The phase of a run that has not changed."""
        places = {dataset: demand.start_of(dataset, 0) for dataset in demand.datasets}
        return cls(demand, Progress(epoch=0, done=0, places=places, drawn=0, owed={}, repaying=False))

    @cached_property
    def shares(self) -> Shares:
        owed = self.start.owed if self.start.repaying else {}
        datasets = self.demand.datasets
        return Shares([self.demand.weights[key] for key in datasets], [owed.get(key, 0) for key in datasets])

    def steps(self, epoch: int) -> range:
        """The steps that this phase has of a pass."""
        return self.demand.steps(self._done_before(epoch))

    def done(self, epoch: int, step: int) -> int:
        """The samples of a pass that come before `step`."""
        return min(step * self.demand.slots + self._done_before(epoch) % self.demand.slots, self.demand.samples)

    def _done_before(self, epoch: int) -> int:
        """The samples of a pass that earlier phases gave."""
        return self.start.done if epoch == self.start.epoch else 0

    def progress(self, epoch: int, step: int) -> Progress:
        """Where the run stands before a step of this phase."""
        start = self.start
        demand = self.demand
        done = self.done(epoch, step)
        passes = epoch - start.epoch
        given = done - start.done
        if passes:
            given += demand.pass_end(start.done) + (passes - 1) * demand.pass_end()

        places = dict(start.places)
        for dataset, (before, after) in zip(demand.datasets, self.shares.counts([start.drawn, start.drawn + given])):
            place = places[dataset]
            if demand.is_mixture:
                epochs, taken = divmod(place.taken + after - before, demand.sizes[dataset])
            else:
                epochs, taken = passes, done
            places[dataset] = replace(demand.start_of(dataset, place.epoch + epochs) if epochs else place, taken=taken)
        return replace(start, epoch=epoch, done=done, places=places, drawn=start.drawn + given)

    def followed_by(self, demand: Demand, epoch: int, step: int) -> "Phase":
        """The phase in which `demand` takes over before a step of this one."""
        now = self.progress(epoch, step)
        if demand.has_weights(self.demand.weights):
            demand = replace(demand, weights=self.demand.weights)
        else:
            owed = self._owed(now.drawn, demand.weights)
            repaying = demand.slots >= _ROOM_FOR_DEBTS or max(map(abs, owed.values())) >= _URGENT_DEBT
            now = replace(now, drawn=0, owed=owed, repaying=repaying)
        if demand.samples < self.demand.samples:  # The pass is shorter now, and as large a part of it is over.
            now = replace(now, done=now.done * demand.samples // self.demand.samples)
        return begun(demand, now)

    def _owed(self, drawn: int, weights: Mapping[str, float]) -> dict[str, float]:
        """By how many samples each dataset of `weights` is short, after `drawn` under this phase's weights."""
        owed = dict.fromkeys(sorted(weights), 0.0)
        whole = sum(map(Fraction, self.demand.weights.values()))
        for dataset, (count,) in zip(self.demand.datasets, self.shares.counts([drawn])):
            if dataset in owed:
                due = drawn * Fraction(self.demand.weights[dataset]) / whole
                owed[dataset] = self.start.owed.get(dataset, 0) + float(due - count)
        # What is owed to datasets that have left is written off.
        total = math.fsum(owed.values())
        return {dataset: round(debt - total * weights[dataset], 9) for dataset, debt in owed.items()}


def begun(demand: Demand, now: Progress) -> Phase:
    """The phase in which the datasets of `demand` go on from their places in `now`, or start if they have none."""
    places = dict(now.places)
    for dataset in demand.datasets:
        place = places.get(dataset, demand.start_of(dataset, 0))
        # An epoch keeps its order once it has begun.
        taken = min(place.taken, demand.sizes[dataset])
        places[dataset] = replace(place, taken=taken) if taken else demand.start_of(dataset, place.epoch)
    done = min(now.done, demand.samples) if demand.is_mixture else places[demand.datasets[0]].taken
    return Phase(demand, replace(now, done=done, places=dict(sorted(places.items()))))
