"""From a sample to its records, and from a record to its samples. Each question reads only a few row groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NotRequired, TypedDict

import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance import index as indexes
from wdsbuild.dataset.provenance.index import DOCUMENTS, IDS, PIECES, Index, SampleOrder
from wdsbuild.dataset.provenance.tables import Table
from wdsbuild.errors import UsageError
from wdsbuild.pack import mixing
from wdsbuild.pack.permutation import sample_permutation
from wdsbuild.rows import Array, even_cuts


class Piece(TypedDict):
    """The tokens from `start` up to `stop` of a sample are those of a record from `offset` on."""

    sample: int
    start: int
    stop: int
    offset: int
    source: str
    file: str
    record: int
    id: str | None
    text: NotRequired[str]
    """Only from `trace` with `text`."""


def keys_of_ids(ids: Sequence[str]) -> Array:
    """What the tables of ids are sorted by: 63 bits of each id's hash."""
    return np.array([xxhash.xxh3_64_intdigest(id.encode(errors="backslashreplace")) >> 1 for id in ids], np.int64)


@dataclass(frozen=True)
class Provenance:
    dataset: OpenDataset
    index: Index

    @classmethod
    def of(cls, dataset: OpenDataset) -> "Provenance":
        return cls(dataset, indexes.load(dataset.url, dataset.manifest))

    def pieces(self, split: str, samples: Sequence[int]) -> list[Piece]:
        """The pieces of each of `samples` in turn."""
        order = self.index.splits[split]
        sources, packed = _unmixed(order, np.array(samples, np.int64))
        wanted = []
        for number, volume in enumerate(self.index.volumes):
            own = packed[(sources == volume.source) & volume.may_have(order.origin, packed)]
            if len(own):
                wanted.append((number, own))
        by_packed: dict[tuple[int, int], list[Piece]] = {}
        found = storage.map_reads(self.dataset.url, partial(self._pieces_in, order.origin), wanted)
        for (number, _), pieces in zip(wanted, found):
            for piece in pieces:
                by_packed.setdefault((self.index.volumes[number].source, piece["sample"]), []).append(piece)
        return [
            {**piece, "sample": sample}
            for sample, key in zip(samples, zip(sources.tolist(), packed.tolist()))
            for piece in sorted(by_packed[key], key=lambda piece: piece["start"])
        ]

    def documents_with(self, id: str) -> list[dict[str, Any]]:
        """The row of each record that has this id, with the `pieces` of it in all splits."""
        if not self.index.ids:
            raise UsageError(f"The records of {self.dataset.url} have no ids. Build it with --id-key FIELD.")
        key = keys_of_ids([id])
        number = int(np.searchsorted(even_cuts(len(self.index.ids))[1:-1], key[0], "right"))
        rows = Table(self.dataset.url, IDS.format(number), self.index.ids[number]).where("key", key)["row"]
        volumes = np.searchsorted([volume.first_row for volume in self.index.volumes], rows, "right") - 1
        documents = []
        for number in np.unique(volumes).tolist():
            own = np.sort(rows[volumes == number]) - self.index.volumes[number].first_row
            pieces = self._piece_table(number).where("row", own)
            for row, document in zip(own.tolist(), self._document_table(number).rows(own)):
                if document["id"] == id:
                    own_pieces = {name: column[pieces["row"] == row] for name, column in pieces.items()}
                    documents.append({**document, "pieces": self._placed(number, document["split"], own_pieces)})
        return documents

    def _document_table(self, volume: int) -> Table:
        return Table(self.dataset.url, DOCUMENTS.format(volume), self.index.volumes[volume].documents)

    def _piece_table(self, volume: int) -> Table:
        return Table(self.dataset.url, PIECES.format(volume), self.index.volumes[volume].pieces)

    def _pieces_in(self, split: str, wanted: tuple[int, Array]) -> list[Piece]:
        """The pieces that a volume has of some packed samples. They still have the numbers of those."""
        volume, samples = wanted
        pieces = self._piece_table(volume).where("sample", samples)
        is_own = pieces["split"] == list(self.index.splits).index(split)
        columns = [pieces[name][is_own].tolist() for name in ("sample", "start", "length", "offset")]
        documents = self._document_table(volume).rows(pieces["row"][is_own])
        return [
            Piece(
                sample=sample,
                start=start,
                stop=start + length,
                offset=offset,
                source=document["source"],
                file=document["file"],
                record=document["record"],
                id=document["id"],
            )
            for sample, start, length, offset, document in zip(*columns, documents)
        ]

    def _placed(self, volume: int, origin: object, pieces: dict[str, Array]) -> list[dict[str, object]]:
        """Each place that a document's pieces have in the split `origin`, and in its subsets."""
        placed: list[dict[str, object]] = []
        for split, order in self.index.splits.items():
            if order.origin != origin or not len(pieces["sample"]):
                continue
            indexes, samples = _mixed(order, self.index.volumes[volume].source, pieces["sample"])
            columns = (samples, *(pieces[name][indexes] for name in ("start", "length", "offset")))
            for sample, start, length, offset in sorted(zip(*(column.tolist() for column in columns))):
                if sample < self.dataset.manifest.splits[split].samples:
                    placed.append(
                        {"split": split, "sample": sample, "start": start, "stop": start + length, "offset": offset}
                    )
        return placed


def _unmixed(order: SampleOrder, samples: Array) -> tuple[Array, Array]:
    """For each of a split's samples: its source, and its number among the packed samples of that."""
    if order.shuffle_seed is not None:
        samples = sample_permutation(sum(order.quotas), order.shuffle_seed).inverse(samples)
    arrange = mixing.interleave if order.interleaved else mixing.end_to_end
    sources = []
    packed = []
    for position in samples.tolist():
        (entry,), draws = arrange(order.quotas, position, position + 1)
        sources.append(order.sources[entry])
        packed.append(sample_on_draw(order.available[entry], order.quotas[entry], draws[entry].start))
    return np.array(sources, np.int64), np.array(packed, np.int64)


def _mixed(order: SampleOrder, source: int, packed: Array) -> tuple[Array, Array]:
    """For each use of a source's `packed` samples: the index in `packed`, and the sample's number in the split."""
    entry = order.sources.index(source)
    indexes, draws = draws_of(order.available[entry], order.quotas[entry], packed)
    samples = (
        mixing.positions_of(order.quotas, entry, draws) if order.interleaved else draws + sum(order.quotas[:entry])
    )
    if order.shuffle_seed is not None:
        samples = sample_permutation(sum(order.quotas), order.shuffle_seed)(samples)
    return indexes, samples


# In a dataset of release 1.0, a source's quota may differ from the packed samples that it has. It then gave whole
# passes while it could, and a last one that strides over its whole extent. In later datasets draw n gives sample n.


def sample_on_draw(available: int, quota: int, draw: int) -> int:
    """The packed sample that a source gives on one of its draws.

    >>> [sample_on_draw(available=4, quota=6, draw=draw) for draw in range(6)]
    [0, 1, 2, 3, 1, 3]
    """
    passes, in_pass = divmod(draw, available)
    return (2 * in_pass + 1) * available // (2 * min(available, quota - passes * available))


def draws_of(available: int, quota: int, samples: Array) -> tuple[Array, Array]:
    """Each draw that gives one of `samples`: the index of that in `samples`, and the draw.

    >>> [found.tolist() for found in draws_of(available=4, quota=6, samples=np.array([0, 1]))]
    [[0, 1, 1], [0, 1, 4]]
    """
    whole_passes, wanted = divmod(quota, available)
    exact = samples.astype(object)  # Python's integers cannot overflow.
    # The formula of `sample_on_draw`, solved for the draw and rounded up.
    last_draws = -((available - 2 * wanted * exact) // (2 * available))
    in_last_pass = np.flatnonzero((2 * last_draws + 1) * available < 2 * wanted * (exact + 1))
    indexes = [np.arange(len(samples))] * whole_passes + [in_last_pass]
    draws = [samples + number * available for number in range(whole_passes)]
    draws.append(last_draws[in_last_pass].astype(np.int64) + whole_passes * available)
    return np.concatenate(indexes), np.concatenate(draws)
