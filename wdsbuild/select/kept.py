"""The documents that one source gives to one split, as one run of tokens of which any range can be read."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from wdsbuild.execution.runner import Runner
from wdsbuild.execution.work import WorkDirectory
from wdsbuild.pack.packers import no_wrap
from wdsbuild.pack.rounds import Rounds
from wdsbuild.rows import Array, Rows, offsets_of
from wdsbuild.select.selection import ASSIGNMENT, DOCUMENT_BYTES, KEPT, Selection, Span
from wdsbuild.store.tokens import TokenStore

_MOST_SECTIONS_IN_A_RUN = 256

_ENTRY = np.dtype(
    [
        # The section's index in the store, and the round that takes documents of it. The tail comes after all rounds.
        ("section", "i4"),
        ("round", "i4"),
        # How many documents of the source come before the section: kept or not, and kept for the split.
        ("first_number", "i8"),
        ("first_index", "i8"),
        # The span whose file has its assignments, and how many assignments come before them there.
        ("span", "i4"),
        ("first_assignment", "i4"),
        # The documents and tokens that the round takes, and the position of the first token.
        ("documents", "i4"),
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
    """How many tokens come before it in the run."""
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
    """A document is in the run once for each of its uses."""

    source: int
    split: int
    """Its index in the selection's splits."""
    rounds: Rounds
    tokens: int
    """Those in the run."""
    uncut_tokens: int
    """The same, before any document is cut at the end of a sample."""
    distinct_tokens: int
    """The same, with each document counted once."""
    store: TokenStore
    work: WorkDirectory
    assignment_files: str
    """The start of their names."""
    entries: Array
    """An _ENTRY for each section in each round that takes any of it; or only those that a task needs."""
    no_wrap_width: int | None = None
    """If set, each document is cut where it would run past a multiple of this many tokens."""

    @classmethod
    def of(cls, runner: Runner, selection: Selection, source: int, split: str) -> "KeptDocuments":
        store = selection.stores[source]
        index = selection.splits.index(split)
        spans = {
            number: (span, counts[index])
            for number, (span, counts) in enumerate(zip(selection.spans, selection.counts))
            if span.source == source and index in counts
        }
        entries = np.zeros(len(store), _ENTRY)
        entries["section"] = np.arange(len(store))
        entries["first_number"] = offsets_of(store.sections["documents"])[:-1]
        for number, (span, counts) in spans.items():
            own = entries[span.first_section : span.first_section + len(span.store)]
            own["span"] = number
            own["first_assignment"] = own["first_number"] - own["first_number"][0]
            own["documents"], own["tokens"] = np.frombuffer(counts.kept, np.int64).reshape(-1, 2).T
        entries["first_index"] = offsets_of(entries["documents"])[:-1]

        distinct = int(entries["tokens"].sum())
        most_uses = max((counts.most_uses for _, counts in spans.values()), default=1)
        rounds = Rounds.of(most_uses, int(entries["documents"].sum()), distinct)
        if most_uses > 1 or any(counts.has_tail for _, counts in spans.values()):
            entries = _by_round(runner, [span for span, _ in spans.values()], index, rounds, entries)
        else:
            entries = entries[entries["tokens"] > 0]
        positions = offsets_of(entries["tokens"])
        entries["position"] = positions[:-1]
        tokens = int(positions[-1])
        return cls(source, index, rounds, tokens, tokens, distinct, store, runner.work, selection.key, entries)

    @property
    def count(self) -> int:
        """How many documents there are, each counted once."""
        return self.rounds.documents

    @property
    def end(self) -> int:
        """The position after the last token."""
        return int(self.entries["position"][-1] + self.entries["tokens"][-1]) if len(self.entries) else 0

    @property
    def tail(self) -> int:
        """The position at which the tail starts, or `end` if there is none."""
        first = bisect_left(self.entries["round"], self.rounds.count)
        return int(self.entries["position"][first]) if first < len(self.entries) else self.end

    def around(self, start: int, stop: int) -> "KeptDocuments":
        """Just the sections that hold the tokens between two positions, to send to a worker."""
        entries = self._entries_between(start, stop).copy()
        store = self.store[entries["section"]]
        entries["section"] = np.arange(len(entries))
        return replace(self, store=store, entries=entries)

    def positions_of(self, first_section: int, last_section: int) -> list[tuple[int, int]]:
        """The ranges of positions in which the tokens of a range of the source's sections lie."""
        order, sections = self._by_section
        own = np.sort(order[bisect_left(sections, first_section) : bisect_left(sections, last_section)])
        runs = np.split(self.entries[own], np.flatnonzero(np.diff(own) > 1) + 1) if len(own) else []
        return [(int(run["position"][0]), int(run["position"][-1] + run["tokens"][-1])) for run in runs]

    def by_section(self, start: int, stop: int) -> Iterator[Extents]:
        """All the documents of each entry that holds any token between two positions."""
        return map(self._extents, self._entries_between(start, stop))

    def starting_between(self, start: int, stop: int) -> Extents:
        extents = Extents.concat(list(self.by_section(start, stop)))
        return extents[slice(*np.searchsorted(extents.position, [start, stop]))]

    def read(self, extents: Extents) -> Rows:
        """A row for each extent. There must be at least one."""
        goes_back = extents.start[1:] < (extents.start + extents.length)[:-1]
        breaks = np.flatnonzero((np.diff(extents.section) != 0) | goes_back) + 1
        runs = (extents[first:last] for first, last in pairwise([0, *breaks.tolist(), len(extents)]))
        columns = list(self.store.columns)
        return Rows.concat([self.store.open(run.section[0]).tokens(columns, run.start, run.length) for run in runs])

    def in_runs(self, task_bytes: int) -> list["KeptDocuments"]:
        """Runs of its entries, each of few enough documents for one task to hold their lengths."""
        weights = self.entries["documents"].astype(np.int64) * DOCUMENT_BYTES + task_bytes // _MOST_SECTIONS_IN_A_RUN
        _, firsts = np.unique(offsets_of(weights)[:-1] // task_bytes, return_index=True)
        edges = [*self.entries["position"][firsts].tolist(), self.end]
        return [self.around(start, stop) for start, stop in pairwise(edges)]

    def lengths(self) -> list[Array]:
        """Those of the documents of each entry that it holds."""
        return [self._extents(entry).length for entry in self.entries]

    def cut_at(self, width: int, tokens: Array) -> "KeptDocuments":
        """These documents, each cut at the end of the sample that it starts in. That leaves each entry `tokens`."""
        entries = self.entries.copy()
        entries["tokens"] = tokens
        entries["position"] = offsets_of(tokens)[:-1]
        return replace(self, entries=entries, tokens=int(tokens.sum()), no_wrap_width=width)

    def with_laps_apart(self, window: int) -> "KeptDocuments":
        """These documents, with a gap in the positions so that each lap, and the tail, starts a window."""
        entries = self.entries.copy()
        laps = entries["round"] // self.rounds.lap_rounds
        tokens = np.zeros(self.rounds.laps + 1, np.int64)
        np.add.at(tokens, laps, entries["tokens"])
        entries["position"] += offsets_of(-tokens % window)[laps]
        return replace(self, entries=entries)

    @cached_property
    def _by_section(self) -> tuple[Array, Array]:
        """The indexes of the entries in the order of their sections, and those sections."""
        order = np.argsort(self.entries["section"], kind="stable")
        return order, self.entries["section"][order]

    def _entries_between(self, start: int, stop: int) -> Array:
        # Not searchsorted, which would copy the whole column for each task.
        positions = self.entries["position"]
        return self.entries[max(bisect_right(positions, start) - 1, 0) : bisect_left(positions, stop)]

    def _extents(self, entry: np.void) -> Extents:
        stored_documents = self.store.sections["documents"][entry["section"]]
        file = f"{self.assignment_files}-{entry['span']}"
        offset = int(entry["first_assignment"]) * ASSIGNMENT.itemsize
        assignments = self.work.array(file, offset, ASSIGNMENT, stored_documents)
        kept = np.flatnonzero((assignments["reason"] == KEPT) & (assignments["split"] == self.split))
        if len(kept) != entry["documents"]:
            kept = kept[self._in_round(int(entry["round"]), assignments, kept, int(entry["first_index"]))]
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

    def _in_round(self, round: int, assignments: Array, kept: Array, first_index: int) -> Array:
        """Those of a section's `kept` documents that a round takes, as indexes of that array."""
        in_tail = assignments["in_tail"][kept]
        if round == self.rounds.count:
            return np.flatnonzero(in_tail)
        uses = assignments["uses"][kept].astype(np.int64) - in_tail
        used = np.flatnonzero(uses)
        return used[self.rounds.has(round, used + first_index, uses[used])]


def _by_round(runner: Runner, spans: Sequence[Span], split: int, rounds: Rounds, by_section: Array) -> Array:
    """The entries of each round in turn, given one for each section. Tasks count them."""
    tasks = (
        partial(_count_rounds, span, split, rounds, int(by_section["first_index"][span.first_section]))
        for span in spans
    )
    counted = np.concatenate([own for _, own in runner.executor.run(tasks)])
    counted.sort(order=["round", "section"])
    entries: Array = by_section[counted["section"]]
    for name in ("round", "documents", "tokens"):
        entries[name] = counted[name]
    return entries


ROUND_COUNT = np.dtype([("round", "i4"), ("section", "i4"), ("documents", "i4"), ("tokens", "i8")])


def _count_rounds(span: Span, split: int, rounds: Rounds, first_index: int) -> Iterator[Array]:
    """A ROUND_COUNT for each section of a span, in each round that takes any of it."""
    table = span.assignment_table(0, span.documents)
    kept = np.flatnonzero((table["reason"] == KEPT) & (table["split"] == split))
    sections = np.searchsorted(offsets_of(span.store.sections["documents"]), kept, "right") - 1
    lengths = table["trimmed"][kept]
    in_tail = table["in_tail"][kept]
    uses = table["uses"][kept].astype(np.int64) - in_tail

    def counted(used: Array, numbers: Array | int) -> tuple[Array, Array, Array]:
        """A key for each pair of a round and a section that these uses have, with its documents and tokens."""
        return _sums(numbers * len(span.store) + sections[used], np.ones(len(used)), lengths[used])

    parts = [counted(np.flatnonzero(in_tail), rounds.count)]
    used = np.arange(len(kept))
    for use in range(uses.max(initial=0)):
        used = used[uses[used] > use]
        parts.append(counted(used, rounds.of_use(use, used + first_index, uses[used])))
    keys, documents, tokens = _sums(*map(np.concatenate, zip(*parts)))
    numbers, own_sections = np.divmod(keys, len(span.store))
    yield np.rec.fromarrays([numbers, own_sections + span.first_section, documents, tokens], ROUND_COUNT).view(
        np.ndarray
    )


def _sums(keys: Array, documents: Array, tokens: Array) -> tuple[Array, Array, Array]:
    """The distinct keys, and the sums of both columns for each."""
    distinct, which = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(which, documents).astype(np.int64), np.bincount(which, tokens).astype(np.int64)
