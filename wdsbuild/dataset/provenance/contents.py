"""The texts that a dataset holds, known by their hashes and MinHash signatures. Later builds compare theirs."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from wdsbuild.curate.minhash import BINS
from wdsbuild.dataset.provenance import index as indexes
from wdsbuild.dataset.provenance.index import DOCUMENTS, HASHES, SIGNATURES, Checksum, Index, Volume
from wdsbuild.dataset.provenance.tables import Table
from wdsbuild.errors import BadData
from wdsbuild.read.attributes import Attribute, column_name
from wdsbuild.rows import Array


@dataclass(frozen=True)
class VolumeTexts:
    """The documents of one volume that have a token in one of `splits`."""

    folder: str
    number: int
    volume: Volume
    splits: Collection[str]

    @property
    def most(self) -> int:
        """An upper bound on their count."""
        return self.volume.hashes.bytes // 8

    def hashes(self) -> Array:
        return np.frombuffer(self._read(HASHES, self.volume.hashes), "<u8")[self._rows()]

    def signatures(self) -> Array:
        """No rows if their source was built without --near-dedup."""
        if self.volume.signatures is None:
            return np.zeros((0, BINS), "<u2")
        return np.frombuffer(self._read(SIGNATURES, self.volume.signatures), "<u2").reshape(-1, BINS)[self._rows()]

    def attribute(self, name: str) -> Attribute:
        """Their values of an attribute that the dataset has."""
        table = Table(self.folder, DOCUMENTS.format(self.number), self.volume.documents)
        types = table.types()
        column = column_name(name) if column_name(name) in types else name  # `tokens` and `bytes` are own columns.
        columns = table.columns(*{"split", "used", column})
        is_theirs = (columns["used"] > 0) & np.any([columns["split"] == split for split in self.splits], axis=0)
        return Attribute.of(columns[column][is_theirs].tolist(), types[column])

    def _rows(self) -> Array | slice:
        """Which entries of the volume's files are theirs. Those have one for each document that is used."""
        if self.volume.samples.keys() <= {*self.splits}:
            return slice(None)
        table = Table(self.folder, DOCUMENTS.format(self.number), self.volume.documents).columns("split", "used")
        splits = table["split"][table["used"] > 0]
        return np.flatnonzero(np.any([splits == name for name in self.splits], axis=0))

    def _read(self, pattern: str, checksum: Checksum) -> bytes:
        name = pattern.format(self.number)
        try:
            return indexes.read_whole(self.folder, name, checksum)
        except BadData as fault:
            raise indexes.damaged(self.folder, name, fault) from None


def texts_in(folder: str, index: Index, splits: Collection[str]) -> list[VolumeTexts]:
    """The documents of `splits`, in the volumes that have any."""
    numbered = enumerate(index.volumes)
    return [
        VolumeTexts(folder, number, volume, splits) for number, volume in numbered if volume.samples.keys() & splits
    ]


def are_comparable(templates: Collection[str], others: Collection[str]) -> bool:
    """False if two datasets may hold one example as different texts, since each has a template that the other lacks."""
    return {*templates} <= {*others} or {*others} <= {*templates}
