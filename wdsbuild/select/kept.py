"""The documents that one source gives to one split, as one run of tokens of which any range can be read."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np

from wdsbuild.execution.work import WorkDirectory
from wdsbuild.pack.packers import no_wrap
from wdsbuild.rows import Array, Rows, offsets_of
from wdsbuild.select.selection import ASSIGNMENT, DOCUMENT_BYTES, KEPT, Selection
from wdsbuild.store.tokens import TokenStore

_MOST_SECTIONS_IN_A_RUN = 256

_ENTRY = np.dtype(
    [
        # Its index in the store, and how many documents of the source, kept or not, come before it.
        ("section", "i4"),
        ("first_number", "i8"),
        # The span whose file has its assignments, and how many assignments come before them there.
        ("span", "i4"),
        ("first_assignment", "i8"),
        # The documents and tokens that it gives to the split, and how many tokens come before them.
        ("documents", "i8"),
        ("tokens", "i8"),
        ("position", "i8"),
    ]
)


@dataclass(frozen=True)
class Extents:
    """Where some kept documents lie, one for each index of these arrays."""

    section: Array
    start: Array
    """Of its tokens, within its section."""
    length: Array
    position: Array
    """How many kept tokens come before it."""
    number: Array
    """How many documents of its source, kept or not, come before it."""

    @classmethod
    def concat(cls, several: Sequence["Extents"]) -> "Extents":
        none = np.zeros(0, np.int64)
        return cls(*(np.concatenate([none, *(getattr(one, field.name) for one in several)]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.length)

    def __getitem__(self, which: slice | Array) -> "Extents":
        return Extents(*(getattr(self, field.name)[which] for field in fields(self)))

    def clipped(self, start: int, stop: int) -> "Extents":
        """What lies between two positions."""
        begins = np.clip(self.position, start, stop)
        ends = np.clip(self.position + self.length, start, stop)
        return replace(self, start=self.start + begins - self.position, length=ends - begins, position=begins)[
            ends > begins
        ]


@dataclass(frozen=True)
class KeptDocuments:
    source: int
    split: int
    """Its index in the selection's splits."""
    count: int
    tokens: int
    store: TokenStore
    work: WorkDirectory
    assignment_files: str
    """The start of their names."""
    entries: Array
    """An _ENTRY for each section that gives any tokens; or only for those that a task needs."""
    no_wrap_width: int | None = None
    """If set, each document is cut where it would run past a multiple of this many tokens."""

    @classmethod
    def of(cls, selection: Selection, work: WorkDirectory, source: int, split: str) -> "KeptDocuments":
        store = selection.stores[source]
        index = selection.splits.index(split)
        first_numbers = offsets_of(store.sections["documents"])[:-1]
        entries = np.zeros(len(store), _ENTRY)
        entries["section"] = np.arange(len(store))
        entries["first_number"] = first_numbers
        count = 0
        for number, (span, counts) in enumerate(zip(selection.spans, selection.counts)):
            if span.source == source and index in counts:
                documents, tokens = np.frombuffer(counts[index].kept, np.int64).reshape(-1, 2).T
                own = entries[span.first_section : span.first_section + len(span.store)]
                own["span"] = number
                own["first_assignment"] = own["first_number"] - own["first_number"][0]
                own["documents"] = documents
                own["tokens"] = tokens
                count += int(documents.sum())
        entries = entries[entries["tokens"] > 0]
        positions = offsets_of(entries["tokens"])
        entries["position"] = positions[:-1]
        return cls(source, index, count, int(positions[-1]), store, work, selection.key, entries)

    def around(self, start: int, stop: int) -> "KeptDocuments":
        """Just the sections that hold the tokens between two positions, to send to a worker."""
        entries = self._entries_between(start, stop).copy()
        store = self.store[entries["section"]]
        entries["section"] = np.arange(len(entries))
        return replace(self, store=store, entries=entries)

    def positions_of(self, first_section: int, last_section: int) -> tuple[int, int]:
        """The positions between which the tokens of a range of the source's sections lie."""
        edges = [bisect_left(self.entries["section"], section) for section in (first_section, last_section)]
        start, stop = (int(self.entries["position"][at]) if at < len(self.entries) else self.tokens for at in edges)
        return start, stop

    def by_section(self, start: int, stop: int) -> Iterator[Extents]:
        """All the kept documents of each section that holds any token between two positions."""
        return map(self._extents, self._entries_between(start, stop))

    def starting_between(self, start: int, stop: int) -> Extents:
        extents = Extents.concat(list(self.by_section(start, stop)))
        return extents[slice(*np.searchsorted(extents.position, [start, stop]))]

    def read(self, extents: Extents) -> Rows:
        """A row for each extent. There must be at least one."""
        by_section = []
        for section in np.unique(extents.section).tolist():
            own = extents[slice(*np.searchsorted(extents.section, [section, section + 1]))]
            by_section.append(self.store.open(section).tokens(list(self.store.columns), own.start, own.length))
        return Rows.concat(by_section)

    def in_runs(self, task_bytes: int) -> list["KeptDocuments"]:
        """Runs of its sections, each of few enough documents for one task to hold their lengths."""
        weights = self.entries["documents"] * DOCUMENT_BYTES + task_bytes // _MOST_SECTIONS_IN_A_RUN
        _, firsts = np.unique(offsets_of(weights)[:-1] // task_bytes, return_index=True)
        edges = [*self.entries["position"][firsts].tolist(), self.tokens]
        return [self.around(start, stop) for start, stop in pairwise(edges)]

    def lengths(self) -> list[Array]:
        """Those of the documents of each section that it holds."""
        return [self._extents(entry).length for entry in self.entries]

    def cut_at(self, width: int, tokens: Array) -> "KeptDocuments":
        """These documents, each cut at the end of the sample that it starts in. That leaves each section `tokens`."""
        entries = self.entries.copy()
        entries["tokens"] = tokens
        entries["position"] = offsets_of(tokens)[:-1]
        return replace(self, entries=entries, tokens=int(tokens.sum()), no_wrap_width=width)

    def _entries_between(self, start: int, stop: int) -> Array:
        # Not searchsorted, which would copy the whole column for each task.
        positions = self.entries["position"]
        return self.entries[max(bisect_right(positions, start) - 1, 0) : bisect_left(positions, stop)]

    def _extents(self, entry: np.void) -> Extents:
        stored_documents = self.store.sections["documents"][entry["section"]]
        file = f"{self.assignment_files}-{entry['span']}"
        assignments = self.work.array(
            file, entry["first_assignment"] * ASSIGNMENT.itemsize, ASSIGNMENT, stored_documents
        )
        kept = np.flatnonzero((assignments["reason"] == KEPT) & (assignments["split"] == self.split))
        lengths = assignments["trimmed"][kept].astype(np.int64)
        if self.no_wrap_width:
            lengths = no_wrap(lengths, self.no_wrap_width, int(entry["position"]))
        return Extents(
            section=np.full(len(kept), entry["section"], np.int64),
            start=offsets_of(assignments["length"])[kept],
            length=lengths,
            position=offsets_of(lengths)[:-1] + entry["position"],
            number=kept + entry["first_number"],
        )
