"""Spans: runs of sections whose documents one task can hold. Each has one work file of verdicts.

That file holds a VERDICT for each document, and then for each section the causes of its drops, as JSON.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import msgspec
import numpy as np

from wdsbuild.dataset.ledger import Losses
from wdsbuild.execution import exchange
from wdsbuild.execution.work import Work
from wdsbuild.rows import Array, Rows, offsets_of
from wdsbuild.storage.sealed import SealedWriter
from wdsbuild.tokens.drops import Cause
from wdsbuild.tokens.store import TokenStore

VERDICT = np.dtype(
    [
        ("length", "<u4"),
        # What trimming leaves of it.
        ("trimmed", "<u4"),
        ("split", "<u2"),
        # Whether it must stay in train, since an earlier dataset trained on it.
        ("stays", "?"),
        # KEPT, or the index of the reason for leaving it out.
        ("reason", "u1"),
    ]
)
KEPT = 0
NOTES = {"note": "u1"}

DOCUMENT_BYTES = 128
"""The memory that a document takes in a task, sorting included, unless a selector needs more."""


@dataclass
class Verdicts:
    """The verdicts of a span's documents, while a task makes them."""

    table: Array
    """A VERDICT for each document."""
    reasons: list[str] = field(default_factory=lambda: ["kept"])
    causes: dict[int, Cause] = field(default_factory=dict)
    """By document, for the drops that have one."""

    @classmethod
    def concat(cls, several: Sequence["Verdicts"]) -> "Verdicts":
        reasons = ["kept", *sorted({reason for one in several for reason in one.reasons[1:]})]
        table = np.concatenate([one.table for one in several])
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


class SplitCounts(msgspec.Struct):
    """What a span gives to one split."""

    made: int
    """The tokens of all the documents that were routed there."""
    losses: Losses
    kept: bytes
    """For each section, as int64: the documents and the tokens that are kept."""


class Receipt(msgspec.Struct):
    reasons: list[str]
    splits: dict[int, SplitCounts]
    cause_offsets: bytes
    """For each section, as int64: where its causes start. Then the end."""


@dataclass(frozen=True)
class VerdictFile:
    work: Work
    name: str
    reasons: list[str]
    cause_offsets: Array
    first_document: int = 0
    """How many of the file's verdicts come before those of the span, if that was cut from a larger one."""


@dataclass(frozen=True)
class Span:
    source: int
    first_section: int
    """How many sections of its source come before it."""
    first_document: int
    """How many documents come before it, in all sources."""
    store: TokenStore
    file: VerdictFile | None = None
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

    def verdict_table(self, start: int, stop: int) -> Array:
        """The VERDICT of each of its documents from `start` up to `stop`."""
        file = self.file
        assert file is not None
        return file.work.array(file.name, (file.first_document + start) * VERDICT.itemsize, VERDICT, stop - start)

    def verdicts(self) -> Verdicts:
        file = self.file
        assert file is not None
        table = self.verdict_table(0, self.documents).copy()
        first, *_, last = file.cause_offsets.tolist()
        lines = msgspec.json.Decoder(dict[int, Cause]).decode_lines(file.work.read(file.name, first, last - first))
        causes = {number - file.first_document: cause for line in lines for number, cause in line.items()}
        return Verdicts(table, list(file.reasons), causes)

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

    def write(self, file: SealedWriter, verdicts: Verdicts) -> Receipt:
        """Write new verdicts for these documents, and count them."""
        edges = offsets_of(self.store.sections["documents"])
        file.write(verdicts.table)
        offsets = [file.write(line) for line in _cause_lines(verdicts.causes, edges)]
        sections = np.repeat(np.arange(len(self.store)), np.diff(edges))
        splits = {}
        for split in np.unique(verdicts.table["split"]).tolist():
            own = verdicts.table["split"] == split
            splits[split] = _count(verdicts.table[own], verdicts.reasons, sections[own], len(self.store))
        return Receipt(verdicts.reasons, splits, np.array([*offsets, file.size], np.int64).tobytes())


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
    """`table` has the verdicts of one split, and `sections` the section of each."""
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
    return SplitCounts(int(lengths.sum()), losses, np.column_stack([documents, tokens]).astype(np.int64).tobytes())
