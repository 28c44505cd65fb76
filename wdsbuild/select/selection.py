"""The assignment of every document, and how a selector leads to new ones."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from wdsbuild.dataset.manifest import Losses
from wdsbuild.execution import exchange
from wdsbuild.execution.runner import Runner
from wdsbuild.execution.work import WorkDirectory
from wdsbuild.fingerprints import digest
from wdsbuild.options.table import TRAIN
from wdsbuild.rows import Array, Rows, offsets_of
from wdsbuild.storage.sealed import SealedWriter
from wdsbuild.store.tokens import TokenStore


class Cause(NamedTuple):
    """What made a document go."""

    text: str
    original: int | None = None
    """If it is a copy: the number of the document that it matched, among those of all sources."""


@dataclass(frozen=True)
class Drops:
    """Documents that are left out for one reason. The store that holds them never changes."""

    reason: str
    """The ledger counts them under this name."""
    documents: Array
    """Their numbers within their span."""
    causes: Sequence[Cause] | None = None
    """For each."""


# Spans: runs of sections whose documents one task can hold. Each has one work file of assignments.
#
# That file holds an ASSIGNMENT for each document, and then for each section the causes of its drops, as JSON.


ASSIGNMENT = np.dtype(
    [
        ("length", "<u4"),
        # What trimming leaves of it.
        ("trimmed", "<u4"),
        # The store's routing value, or under --group-by that of its group.
        ("routing", "<u8"),
        # How many times it is used, if it is kept.
        ("uses", "<u4"),
        # Whether its last use is in the tail of a sampled source.
        ("in_tail", "?"),
        ("split", "<u2"),
        # Whether it must stay in train, since an earlier dataset trained on it.
        ("stays", "?"),
        # KEPT, or the index of the reason for leaving it out.
        ("reason", "u1"),
    ]
)
KEPT = 0
NOTES = {"note": "u1"}

DOCUMENT_BYTES = 192
"""The memory that a document takes in a task, sorting included, unless a selector needs more."""


@dataclass
class Assignments:
    """The assignments of a span's documents, while a task makes them."""

    table: Array
    """An ASSIGNMENT for each document. Select rows with `take`: indexing copies field by field, which is slow."""
    reasons: list[str] = field(default_factory=lambda: ["kept"])
    causes: dict[int, Cause] = field(default_factory=dict)
    """By document, for the drops that have one."""

    @classmethod
    def concat(cls, several: Sequence["Assignments"]) -> "Assignments":
        reasons = ["kept", *sorted({reason for one in several for reason in one.reasons[1:]})]
        table = _joined([one.table for one in several])
        causes: dict[int, Cause] = {}
        start = 0
        for one in several:
            codes = np.array([reasons.index(reason) for reason in one.reasons])
            table["reason"][start : start + len(one.table)] = codes[one.table["reason"]]
            causes |= {start + number: cause for number, cause in one.causes.items()}
            start += len(one.table)
        return cls(table, reasons, causes)

    def drop(self, documents: Array, reason: str, causes: Sequence[Cause] | None = None) -> None:
        """Leave out those of `documents` that are still kept."""
        is_kept = self.table["reason"][documents] == KEPT
        if reason not in self.reasons:
            self.reasons.append(reason)
        self.table["reason"][documents[is_kept]] = self.reasons.index(reason)
        if causes is not None:
            self.causes |= {number: cause for number, cause, new in zip(documents.tolist(), causes, is_kept) if new}

    def kept(self, split: int | None = None) -> Array:
        """The numbers of the documents that are kept: in the split with this index, or in any."""
        is_kept = self.table["reason"] == KEPT
        return np.flatnonzero(is_kept if split is None else is_kept & (self.table["split"] == split))


def _joined(tables: Sequence[Array]) -> Array:
    """A copy of tables of assignments, end to end. It is made of their bytes, since numpy would go field by field."""
    return np.frombuffer(bytearray().join(table.data for table in tables), ASSIGNMENT)


class SplitCounts(msgspec.Struct):
    """What a span gives to one split."""

    made: int
    """The tokens of all the documents that were routed there."""
    losses: Losses
    kept: bytes
    """For each section, as int64: the documents and the tokens that are kept, each counted once."""
    most_uses: int = 1
    """Of any kept document, the tail aside."""
    has_tail: bool = False
    staying: int = 0
    """How many kept documents must stay in train."""


class Receipt(msgspec.Struct):
    reasons: list[str]
    splits: dict[int, SplitCounts]
    cause_offsets: bytes
    """For each section, as int64: where its causes start. Then the end."""


@dataclass(frozen=True)
class AssignmentFile:
    work: WorkDirectory
    name: str
    reasons: list[str]
    cause_offsets: Array
    first_document: int = 0
    """How many of the file's assignments come before those of the span, if that was cut from a larger one."""


@dataclass(frozen=True)
class Span:
    source: int
    first_section: int
    """How many sections of its source come before it."""
    first_document: int
    """How many documents come before it, in all sources."""
    store: TokenStore
    file: AssignmentFile | None = None
    """None until its documents are routed."""

    @property
    def documents(self) -> int:
        return self.store.total("documents")

    def only(self, start: int, stop: int) -> "Span":
        """The span of some of its sections."""
        assert self.file is not None
        before = self.store[:start].total("documents")
        offsets = self.file.cause_offsets[start : stop + 1]
        file = replace(self.file, cause_offsets=offsets, first_document=self.file.first_document + before)
        return Span(self.source, self.first_section + start, self.first_document + before, self.store[start:stop], file)

    def columns(self, *names: str) -> list[Array]:
        """Columns of the store that have a value for each document."""
        by_section = self.store.map_sections(lambda section: section.documents(*names))
        return [np.concatenate(column) for column in zip(*by_section)]

    def assignment_table(self, start: int, stop: int) -> Array:
        """The ASSIGNMENT of each of its documents from `start` up to `stop`."""
        file = self.file
        assert file is not None
        return file.work.array(file.name, (file.first_document + start) * ASSIGNMENT.itemsize, ASSIGNMENT, stop - start)

    def assignments(self) -> Assignments:
        file = self.file
        assert file is not None
        table = _joined([self.assignment_table(0, self.documents)])
        first, *_, last = file.cause_offsets.tolist()
        lines = msgspec.json.Decoder(dict[int, Cause]).decode_lines(file.work.read(file.name, first, last - first))
        causes = {number - file.first_document: cause for line in lines for number, cause in line.items()}
        return Assignments(table, list(file.reasons), causes)

    def as_originals(self, documents: Array) -> list[Cause]:
        """For each of these documents, the cause that a copy of it gets: its file and record."""
        edges = offsets_of(self.store.sections["documents"])
        sections = np.searchsorted(edges, documents, "right") - 1
        origins = [""] * len(documents)
        for section in np.unique(sections).tolist():
            records = self.store.open(section).records()
            files, numbers = records.origins(self.store.sections["first_record"][section])
            asked = np.flatnonzero(sections == section)
            positions = records.document_positions()[documents[asked] - edges[section]]
            for index, file, number in zip(asked.tolist(), files[positions].tolist(), numbers[positions].tolist()):
                origins[index] = f"{records.files[file]}, record {number}"
        return list(map(Cause, origins, (documents + self.first_document).tolist()))

    def write(self, file: SealedWriter, assignments: Assignments) -> Receipt:
        """Write new assignments for these documents, and count them."""
        edges = offsets_of(self.store.sections["documents"])
        file.write(assignments.table)
        offsets = [file.write(line) for line in _cause_lines(assignments.causes, edges)]
        sections = np.repeat(np.arange(len(self.store)), np.diff(edges))
        splits = {}
        for split in np.unique(assignments.table["split"]).tolist():
            own = np.flatnonzero(assignments.table["split"] == split)
            splits[split] = _count(assignments.table.take(own), assignments.reasons, sections[own], len(self.store))
        return Receipt(assignments.reasons, splits, np.array([*offsets, file.size], np.int64).tobytes())


def cut_into_spans(stores: Sequence[TokenStore], task_bytes: int, document_bytes: int) -> list[Span]:
    """`stores` has the store of each source. A document takes `document_bytes` in a task."""
    total = sum(store.total("documents") for store in stores)
    step = max(1, exchange.task_size(task_bytes, total * document_bytes) // document_bytes)
    spans = []
    documents_before = 0
    for source, store in enumerate(stores):
        firsts = offsets_of(store.sections["documents"])
        _, starts = np.unique(firsts[:-1] // step, return_index=True)
        for start, stop in pairwise([*starts.tolist(), len(store)]):
            spans.append(Span(source, start, documents_before + int(firsts[start]), store[start:stop]))
        documents_before += int(firsts[-1])
    return spans


def as_notes(causes: Sequence[Cause]) -> Rows:
    """Causes as rows for the exchange. NOTES names their column."""
    notes = [msgspec.json.encode(cause) + b"\n" for cause in causes]
    return Rows({"note": np.frombuffer(b"".join(notes), np.uint8)}, np.array(list(map(len, notes)), np.int64))


def causes_in(notes: Rows) -> list[Cause]:
    return msgspec.json.Decoder(Cause).decode_lines(notes.columns["note"].tobytes())


def _cause_lines(causes: Mapping[int, Cause], edges: Array) -> Iterator[bytes]:
    numbers = sorted(causes)
    for start, stop in pairwise(np.searchsorted(numbers, edges).tolist()):
        yield msgspec.json.encode({number: causes[number] for number in numbers[start:stop]}) + b"\n"


def _count(table: Array, reasons: Sequence[str], sections: Array, section_count: int) -> SplitCounts:
    """`table` has the assignments of one split, and `sections` the section of each."""
    lengths = table["length"].astype(np.int64)
    trimmed = table["trimmed"].astype(np.int64)
    losses = Losses(truncated_documents=int(np.count_nonzero(trimmed < lengths)))
    losses.count("truncated", tokens=int((lengths - trimmed).sum()))
    for code, reason in enumerate(reasons):
        if code != KEPT:
            dropped = table["reason"] == code
            losses.count(reason, documents=int(dropped.sum()), tokens=int(trimmed[dropped].sum()))
    is_kept = table["reason"] == KEPT
    documents = np.bincount(sections[is_kept], minlength=section_count)
    tokens = np.bincount(sections[is_kept], trimmed[is_kept], minlength=section_count)
    return SplitCounts(
        made=int(lengths.sum()),
        losses=losses,
        kept=np.column_stack([documents, tokens]).astype(np.int64).tobytes(),
        most_uses=int((table["uses"] - table["in_tail"])[is_kept].max(initial=1)),
        has_tail=bool(table["in_tail"][is_kept].any()),
        staying=int(np.count_nonzero(table["stays"][is_kept])),
    )


# The assignments of all documents, and how a selector leads to new ones.


DropFinder = Callable[[], Iterable[Drops]]
"""Gives the drops of one span. It is called in a task."""


class Selector(Protocol):
    """Looks at all the documents that are still kept, and moves some to another split, or leaves them out.

    One that needs more memory for a document than DOCUMENT_BYTES says so in an attribute `document_bytes`.
    It may name its progress bar in `activity`; neighbours with one name share a bar. If it runs more than one round
    of tasks, it says how many in `rounds`.
    """

    def apply(self, runner: Runner, selection: "Selection") -> "Selection":
        """The new selection. Work files of its own take names that start with the old one's key."""


@dataclass(frozen=True)
class Selection:
    """An assignment for each document. The driver holds only their counts."""

    key: str
    """Differs wherever the spans or the assignments do."""
    splits: tuple[str, ...]
    """An assignment names its split by its index here."""
    stores: Sequence[TokenStore]
    """Of each source."""
    spans: Sequence[Span]
    counts: Sequence[dict[int, SplitCounts]] = ()
    """For each span, by split."""
    cutoffs: Mapping[str, float] = field(default_factory=dict)
    """For each split that routing fills, the share of the range of routing values that goes there."""

    @property
    def span_cuts(self) -> Array:
        """The number of each span's first document, and then the end."""
        return offsets_of([span.documents for span in self.spans])

    @property
    def ranks(self) -> Array:
        """For each split, how early its documents count as when copies are compared. Train's come last."""
        return np.array([len(self.splits) if name == TRAIN else index for index, name in enumerate(self.splits)])

    def reassigned(self, runner: Runner, stage: str, assigners: Sequence[Callable[[], Assignments]]) -> "Selection":
        """The selection with new assignments, which a task for each span gets from that span's assigner."""
        key = f"{stage}-{digest(self.key)}"
        tasks = [partial(_write_assignments, span, assign) for span, assign in zip(self.spans, assigners, strict=True)]
        written = runner.fill_files(stage, key, Receipt, tasks)
        spans = []
        for span, done in zip(self.spans, written):
            offsets = np.frombuffer(done.receipt.cause_offsets, np.int64)
            spans.append(replace(span, file=AssignmentFile(runner.work, done.name, done.receipt.reasons, offsets)))
        return replace(self, key=key, spans=spans, counts=[done.receipt.splits for done in written])

    def without(self, runner: Runner, stage: str, finders: Sequence[DropFinder]) -> "Selection":
        """The selection without the documents that the finder of each span names."""
        return self.reassigned(runner, stage, [partial(_after_drops, *pair) for pair in zip(self.spans, finders)])

    def spans_of(self, source: int, start: int, stop: int) -> list[Span]:
        """Spans that hold just the sections from `start` up to `stop` of one source."""
        place = attrgetter("source", "first_section")
        first = bisect_right(self.spans, (source, start), key=place) - 1
        last = bisect_left(self.spans, (source, stop), key=place)
        return [
            span.only(max(start - span.first_section, 0), min(stop - span.first_section, len(span.store)))
            for span in self.spans[first:last]
        ]

    def made(self, split: str) -> int:
        """The tokens of all the documents that were routed to `split`."""
        return sum(counts.made for counts in self._counts_of(split))

    def losses(self, split: str) -> Losses:
        total = Losses()
        for counts in self._counts_of(split):
            total.add(counts.losses)
        return total

    def _counts_of(self, split: str) -> list[SplitCounts]:
        index = self.splits.index(split)
        return [by_split[index] for by_split in self.counts if index in by_split]


def _write_assignments(span: Span, assign: Callable[[], Assignments], file: SealedWriter) -> Receipt:
    return span.write(file, assign())


def _after_drops(span: Span, find: DropFinder) -> Assignments:
    assignments = span.assignments()
    for drops in find():
        assignments.drop(drops.documents, drops.reason, drops.causes)
    return assignments
