"""The tasks that write a dataset's provenance, a volume each, beside those that write its shards.

How records are cut into volumes depends on the stores alone, and not on --memory.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.curate.minhash import BINS
from wdsbuild.dataset.manifest import Losses
from wdsbuild.dataset.output import Destination
from wdsbuild.dataset.provenance.index import DOCUMENTS, HASHES, PIECES, SIGNATURES, Checksum, Volume
from wdsbuild.dataset.provenance.tables import Column, Nullable, Texts, attribute_column, write_table
from wdsbuild.options.table import TRAIN
from wdsbuild.pack.pieces import Pieces
from wdsbuild.pipeline.funnels import Fates, fates_of
from wdsbuild.pipeline.plan import SplitPlan
from wdsbuild.pipeline.samples import TYPICAL_WIDTH, PackedSamples
from wdsbuild.read.attributes import BYTES, TEXT, Attribute, column_name, labels_among
from wdsbuild.read.documents import FILTERED
from wdsbuild.rows import Array, offsets_of
from wdsbuild.select.near import slices_of
from wdsbuild.select.sampling import NOT_SAMPLED
from wdsbuild.select.selection import KEPT, Assignments, Selection, Span
from wdsbuild.store.columns import HASH, Records
from wdsbuild.store.tokens import TokenStore, attribute_types

_SIGNATURES_AT_A_TIME = 1 << 15
VOLUME_ROWS = 1 << 18
"""About how many records and samples make a volume."""
_ROW_BYTES = 128
"""Where records have long ids or details, each so many bytes of them count as a row."""


@dataclass
class Usage:
    """What one split takes of some documents that the selectors kept."""

    tokens: int = 0
    """Padding aside. A token counts as often as it is given."""
    repeated: int = 0
    """How many of those were given before."""
    text_bytes: int | None = 0
    losses: Losses = field(default_factory=Losses)
    """What packing left out."""

    def add(self, other: "Usage") -> None:
        self.tokens += other.tokens
        self.repeated += other.repeated
        self.losses.add(other.losses)
        if self.text_bytes is None or other.text_bytes is None:
            self.text_bytes = None
        else:
            self.text_bytes += other.text_bytes


UsageTable = Mapping[tuple[int, str], Usage]
"""By source and split."""


@dataclass(frozen=True)
class VolumeReceipt:
    volume: Volume
    usage: dict[str, Usage]
    fates: Fates
    seconds: float


def usage_of(receipts: Sequence[VolumeReceipt]) -> UsageTable:
    total: defaultdict[tuple[int, str], Usage] = defaultdict(Usage)
    for receipt in receipts:
        for split, usage in receipt.usage.items():
            total[receipt.volume.source, split].add(usage)
    return total


@dataclass(frozen=True)
class _SplitSamples:
    """The samples that a volume's documents make in one split."""

    split: str
    split_number: int
    """Its place among the manifest's splits."""
    ranges: list[tuple[PackedSamples, int, int]]
    """For each run of the documents' uses: the samples around it, and the positions between which it lies."""
    wraps: bool
    """False under --pack no-wrap."""

    def pieces(self) -> list[Pieces]:
        """Those of each run that has any."""
        runs = (Pieces.concat(list(packed.pieces(start, stop))) for packed, start, stop in self.ranges)
        return [pieces for pieces in runs if len(pieces)]


@dataclass(frozen=True)
class _DocumentUsage:
    """What the samples hold of each of a volume's documents."""

    uses: Array
    """How many times it is there, whole or not."""
    given: Array
    """Its tokens, each as often as it is there."""
    used: Array
    """Its tokens, each once."""

    @classmethod
    def of(cls, pieces: Pieces, documents: int) -> "_DocumentUsage":
        given = np.bincount(pieces.document, pieces.length, documents).astype(np.int64)
        uses = np.maximum(np.bincount(pieces.document[pieces.offset == 0], minlength=documents), given > 0)
        ends = np.zeros(documents, np.int64)
        np.maximum.at(ends, pieces.document, pieces.offset + pieces.length)
        return cls(uses, given, np.minimum(given, ends))

    def total(self, documents: Array, table: Array, sizes: Attribute, wraps: bool) -> Usage:
        """Of some kept documents. `table` has the assignments of all, and `sizes` their bytes."""
        given, used, own = self.given[documents], self.used[documents], table.take(documents)
        lost = own["trimmed"] - used
        overflows = (lost > 0) & (used > 0) & (not wraps)
        losses = Losses(truncated_documents=int(overflows.sum()))
        losses.count("overflow", tokens=int(lost[overflows].sum()))
        losses.count("remainder", tokens=int(lost[~overflows & ~own["in_tail"]].sum()))
        unsampled = int(np.count_nonzero(own["in_tail"] & (used == 0)))
        losses.count(NOT_SAMPLED, documents=unsampled, tokens=int(lost[~overflows & own["in_tail"]].sum()))
        text_bytes = int((sizes.values[documents] * (given / own["length"])).round().sum())
        is_sized = sizes.is_valid[documents].all()
        return Usage(int(given.sum()), int((given - used).sum()), text_bytes if is_sized else None, losses)


@dataclass(frozen=True)
class WriteVolume:
    """A task that writes the files of one volume."""

    destination: Destination
    number: int
    source_name: str
    first_row: int
    first_number: int
    """How many documents of its source come before it."""
    store: TokenStore
    spans: list[Span]
    splits: tuple[str, ...]
    shares: list[_SplitSamples]
    counts_tokens: bool
    """False for raw records, which the ledger gives no tokens."""
    has_signatures: bool
    attributes: Mapping[str, str]
    """The types of those that documents/ shows. They are the same in all volumes."""
    kept_fields: Collection[str]
    """Those of them that are fields of its records, and not what a step found."""

    def __call__(self) -> VolumeReceipt:
        began = time.perf_counter()
        records, record_numbers = _records_of(self.store)
        assignments = Assignments.concat([span.assignments() for span in self.spans])
        rows = records.document_positions()
        runs = {share.split: share.pieces() for share in self.shares}
        by_split = {split: Pieces.concat(own) for split, own in runs.items()}
        pieces = Pieces.concat(list(by_split.values()))
        pieces = replace(pieces, document=pieces.document - self.first_number)
        of_documents = _DocumentUsage.of(pieces, len(rows))
        is_used = of_documents.used > 0
        sizes = self.store.measure(BYTES)
        usage = {}
        for share in self.shares:
            own = assignments.kept(self.splits.index(share.split))
            usage[share.split] = of_documents.total(own, assignments.table, sizes, share.wraps)
        assignments.drop(np.flatnonzero(assignments.table["in_tail"] & ~is_used), NOT_SAMPLED)
        split_numbers = np.repeat([share.split_number for share in self.shares], list(map(len, by_split.values())))

        fates, details = _fates_and_details(records, assignments)
        self.destination.confirm()
        train_runs = runs.get(TRAIN, [])
        volume = Volume(
            source=self.spans[0].source,
            first_row=self.first_row,
            samples={split: _sample_range(own) for split, own in by_split.items() if len(own)},
            documents=self._write_documents(records, record_numbers, assignments, sizes, of_documents, fates, details),
            pieces=self._write_pieces(split_numbers, pieces, rows),
            hashes=self._write_hashes(is_used),
            signatures=self._write_signatures(is_used) if self.has_signatures else None,
            train_ranges=list(map(_sample_range, train_runs)) if len(train_runs) > 1 else [],
        )
        funnel = fates_of(fates, details, records, record_numbers, assignments)
        return VolumeReceipt(volume, usage, funnel, time.perf_counter() - began)

    def _url(self, name: str) -> str:
        return storage.join(self.destination.url, name.format(self.number))

    def _write_documents(
        self,
        records: Records,
        record_numbers: Array,
        assignments: Assignments,
        sizes: Attribute,
        usage: _DocumentUsage,
        fates: Texts,
        details: Mapping[int, str],
    ) -> Checksum:
        rows = records.document_positions()

        def for_each_record(of_documents: Array, otherwise: int) -> Array:
            column = np.full(records.total, otherwise, np.int64)
            column[rows] = of_documents
            return column

        columns: dict[str, Column] = {
            "source": Texts(np.zeros(records.total, np.int64), [self.source_name]),
            "file": Texts(np.repeat(np.arange(len(records.files)), records.counts), records.files),
            "record": record_numbers,
            "id": Texts.of(records.ids) if records.ids else Texts(np.full(records.total, -1), []),
            "split": Texts(for_each_record(assignments.table["split"], -1), self.splits),
            "tokens": for_each_record(assignments.table["length"] * self.counts_tokens, 0),
            "bytes": Nullable(for_each_record(sizes.values, 0), for_each_record(sizes.is_valid, False).astype(bool)),
            "used": for_each_record(usage.used * self.counts_tokens, 0),
            "uses": for_each_record(usage.uses, 0),
            "fate": fates,
            "detail": Texts.sparse(records.total, details),
        }
        is_filtered = np.array([fate == FILTERED for fate in fates.values])[fates.codes]
        for name, kind in self.attributes.items():
            values = self.store.record_attribute(name, kind, rows)
            if kind == TEXT and name in self.kept_fields:
                values = _only_labels(values, is_filtered)
            columns[column_name(name)] = attribute_column(values)
        return write_table(self._url(DOCUMENTS), columns, rising=["record"])

    def _write_pieces(self, splits: Array, pieces: Pieces, rows: Array) -> Checksum:
        """`splits` has the split of each piece, and `rows` the row of each document."""
        columns = {
            "split": splits,
            "sample": pieces.sample,
            "start": pieces.start,
            "length": pieces.length,
            "offset": pieces.offset,
            "row": rows[pieces.document],
        }
        return write_table(self._url(PIECES), columns, rising=["split", "sample", "row"])

    def _write_hashes(self, is_used: Array) -> Checksum:
        hashes = np.concatenate([span.columns(HASH)[0][::2] for span in self.spans])
        return self._write_array(HASHES, hashes[is_used])

    def _write_signatures(self, is_used: Array) -> Checksum:
        size = int(is_used.sum()) * BINS * 2
        checksum = xxhash.xxh3_64()
        with storage.create(self._url(SIGNATURES)) as sink:
            for some in slices_of(self.spans, _SIGNATURES_AT_A_TIME):
                used, is_used = np.split(is_used, [some.stop - some.start])
                data = some.signatures()[used].tobytes()
                sink.write(data)
                checksum.update(data)
        return Checksum(size, checksum.hexdigest())

    def _write_array(self, name: str, array: Array) -> Checksum:
        data = array.reshape(-1).view(np.uint8).data
        storage.write(self._url(name), data)
        return Checksum.of(data)


def _only_labels(texts: Attribute, is_filtered: Array) -> Attribute:
    """The attribute without the texts of filtered records, but for labels."""
    counts = np.bincount(texts.values[texts.is_valid], minlength=len(texts.texts))
    labels = labels_among(dict(zip(texts.texts, counts.tolist())))
    is_hidden = is_filtered & ~np.array([*(text in labels for text in texts.texts), False])[texts.values]
    return replace(texts, values=np.where(is_hidden, -1, texts.values), is_valid=texts.is_valid & ~is_hidden)


def _sample_range(pieces: Pieces) -> tuple[int, int]:
    return int(pieces.sample.min()), int(pieces.sample.max())


def _fates_and_details(records: Records, assignments: Assignments) -> tuple[Texts, dict[int, str]]:
    """Of each record."""
    rows = records.document_positions()
    reasons = list(dict.fromkeys([*assignments.reasons, *(reason for _, reason, _ in records.skipped)]))
    fates = np.full(records.total, KEPT, np.int64)
    fates[rows] = assignments.table["reason"]
    details = dict(zip(rows[list(assignments.causes)].tolist(), (cause.text for cause in assignments.causes.values())))
    for row, reason, detail in records.skipped:
        fates[row] = reasons.index(reason)
        if detail is not None:
            details[row] = detail
    return Texts(fates, reasons), details


@dataclass(frozen=True)
class VolumeRange:
    """The sections of one source that make a volume."""

    source: int
    start: int
    stop: int
    first_row: int
    first_number: int


def cut_into_volumes(stores: Sequence[TokenStore], width: int | None) -> list[VolumeRange]:
    """`stores` has the store of each source, and `width` is that of the samples."""
    ranges = []
    rows_before = 0
    for source, store in enumerate(stores):
        first_rows = offsets_of(store.sections["records"]) + rows_before
        first_numbers = offsets_of(store.sections["documents"])
        rows = store.sections["records"] + store.sections["tokens"] // (width or TYPICAL_WIDTH)
        weights = offsets_of(np.maximum(rows, store.record_bytes // _ROW_BYTES))
        _, starts = np.unique(weights[:-1] // VOLUME_ROWS, return_index=True)
        for start, stop in pairwise([*starts.tolist(), len(store)]):
            if first_rows[start] < first_rows[stop]:
                ranges.append(VolumeRange(source, start, stop, int(first_rows[start]), int(first_numbers[start])))
        rows_before = int(first_rows[-1])
    return ranges


def volume_tasks(
    ranges: Sequence[VolumeRange],
    selection: Selection,
    plans: Sequence[SplitPlan],
    source_names: Sequence[str],
    has_signatures: Sequence[bool],
    kept_fields: Sequence[Collection[str]],
    destination: Destination,
) -> Iterator[WriteVolume]:
    """`source_names`, `has_signatures` and `kept_fields` go by source."""
    attributes = attribute_types(selection.stores)
    for number, own in enumerate(ranges):
        shares = list(_shares(plans, own))
        yield WriteVolume(
            destination=destination,
            number=number,
            source_name=source_names[own.source],
            first_row=own.first_row,
            first_number=own.first_number,
            store=selection.stores[own.source][own.start : own.stop],
            spans=selection.spans_of(own.source, own.start, own.stop),
            splits=selection.splits,
            shares=shares,
            counts_tokens=all(plans[share.split_number].layout.kind.in_ledger for share in shares),
            has_signatures=has_signatures[own.source],
            attributes=attributes,
            kept_fields=kept_fields[own.source],
        )


def _shares(plans: Sequence[SplitPlan], volume: VolumeRange) -> Iterator[_SplitSamples]:
    for number, plan in enumerate(plans):
        for packed in plan.mixed.sources:
            documents = packed.documents
            if plan.origin == plan.name and documents.source == volume.source:
                positions = documents.positions_of(volume.start, volume.stop)
                ranges = [(packed.around_positions(start, stop), start, stop) for start, stop in positions]
                yield _SplitSamples(plan.name, number, ranges, documents.no_wrap_width is None)


def _records_of(store: TokenStore) -> tuple[Records, Array]:
    """All the records of some sections, and each one's number in its file."""
    by_section = store.map_sections(lambda section: section.records())
    numbers = [own.origins(first)[1] for own, first in zip(by_section, store.sections["first_record"].tolist())]
    return Records.concat(by_section), np.concatenate(numbers)
