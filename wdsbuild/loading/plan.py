"""The batch sampler: which sample of which dataset fills each slot (row) of each step's global batch.

The mixture's schedule says how many samples each dataset gives to a step, and their sort keys give their slots. Ranks
play no part in this, so a step holds the same samples however its slots are divided between ranks.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from wdsbuild.loading.order import SHUFFLE_BUFFER_BLOCKS
from wdsbuild.loading.phase import Phase
from wdsbuild.loading.turns import DatasetSampler, Shape
from wdsbuild.rows import Array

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


class Plan:
    """Samples the batches of a pass from `step` on. `shapes` are by fingerprint. `seed=None` does not shuffle."""

    def __init__(self, phase: Phase, epoch: int, step: int, shapes: Mapping[str, Shape], seed: int | None) -> None:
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
