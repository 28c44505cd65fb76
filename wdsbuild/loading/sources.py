"""The sources of a dataset that was built with --mix, and which of them gave a sample."""

from dataclasses import dataclass

import numpy as np

from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance import index as indexes
from wdsbuild.options.fields import TRAIN
from wdsbuild.packing import mixing
from wdsbuild.packing.permutation import sample_permutation
from wdsbuild.rows import Array


@dataclass(frozen=True)
class Sources:
    """How the samples of a split were taken from the sources of a mix."""

    names: list[str]
    """All the sources of the mix. Empty if the split was not made from a mix."""
    quotas: list[int]
    """How many samples each of them gave."""
    shuffle_seed: int | None = None

    @classmethod
    def of(cls, dataset: OpenDataset, split: str) -> "Sources":
        manifest = dataset.manifest
        names = [source.name for source in manifest.sources]
        if not names:
            return cls([], [])
        if (manifest.splits[split].subset_of or split) == TRAIN:
            seed = manifest.recipe["seed"] if manifest.recipe["shuffle"] else None
            return cls(names, [source.samples for source in manifest.sources], seed)
        # The manifest has the quotas of train alone.
        orders = indexes.load(dataset.url, manifest).splits
        quota_by_source = dict(zip(orders[split].sources, orders[split].quotas))
        quotas = [quota_by_source.get(source, 0) for source in orders[TRAIN].sources]
        return cls(names, quotas, orders[split].shuffle_seed) if any(quotas) else cls([], [])

    def numbers(self, samples: Array) -> Array:
        """The source of each of these samples, as an index into `names`. Without names, 0."""
        if not self.names:
            return np.zeros(len(samples), np.int64)
        if self.shuffle_seed is not None:
            samples = sample_permutation(sum(self.quotas), self.shuffle_seed).inverse(samples)
        return mixing.sources_at(self.quotas, samples)
