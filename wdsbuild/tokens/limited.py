"""A section under --limit. It reads as the section that tokenizing the text under that limit would give."""

from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np

from wdsbuild.documents import Skipped
from wdsbuild.rows import IDS, Array, Rows, offsets_of
from wdsbuild.storage.sealed import Seal
from wdsbuild.tokens.columns import LENGTH, ROUTING, Records
from wdsbuild.tokens.section import Counts, Section, length_histogram

OVER_LIMIT = "over_limit"

CUT = np.dtype(
    [
        # False if the section loses nothing. The other fields are then 0.
        ("is_cut", "?"),
        # How many of its documents are read.
        ("documents", "<i8"),
        # Whether the last of those meets the limits, so that no later record is read.
        ("is_last", "?"),
        # Documents with lower routing values are held out.
        ("threshold", "<u8"),
        # How many of its documents the main split takes, and the held-out one. Further ones are over the limit.
        ("room", "<i8", 2),
        # Those in the file.
        ("stored_tokens", "<i8"),
    ]
)


class LimitedSection(Section):
    """A section without the documents that a CUT leaves out. Nothing is copied."""

    def __init__(self, url: str, seal: Seal, remedy: str, cut: np.void) -> None:
        super().__init__(url, seal, remedy)
        self._cut = cut

    def documents(self, *names: str) -> list[Array]:
        count = self.summary.counts.documents
        return [column.reshape(count, -1)[self._kept].ravel() for column in super().documents(*names)]

    def rows(self, name: str, start: int, stop: int) -> Array:
        kept = self._kept[start:stop]
        rows: Array = super().rows(name, int(kept[0]), int(kept[-1]) + 1)[kept - kept[0]]
        return rows

    def tokens(self, names: Sequence[str], starts: Array, lengths: Array) -> Rows:
        """Each range is read as a piece for each run of kept documents that it reaches."""
        kept = self._kept
        run_firsts = np.flatnonzero(np.diff(kept, prepend=-2) > 1)
        run_edges = offsets_of(self._lengths[kept])[[*run_firsts, len(kept)]]
        shifts = offsets_of(self._lengths)[kept[run_firsts]] - run_edges[:-1]

        stops = starts + lengths
        first_runs = run_edges[:-1].searchsorted(starts, "right") - 1
        counts = np.maximum(run_edges.searchsorted(stops) - first_runs, 1)
        ranges = np.repeat(np.arange(len(starts)), counts)
        runs = first_runs[ranges] + np.arange(len(ranges)) - offsets_of(counts)[ranges]
        piece_starts = np.maximum(starts[ranges], run_edges[runs])
        piece_stops = np.minimum(stops[ranges], run_edges[runs + 1])
        return Rows(super().tokens(names, piece_starts + shifts[runs], piece_stops - piece_starts).columns, lengths)

    def records(self) -> Records:
        records = super().records()
        positions = records.document_positions()[: self._cut["documents"]]
        if self._cut["is_last"]:
            records = records.head(int(positions[-1]) + 1)
        surplus = [(position, OVER_LIMIT, None) for position in np.delete(positions, self._kept).tolist()]
        records.skipped = sorted([*records.skipped, *surplus], key=lambda skip: skip[0])
        return records

    def counts(self, unknown_id: int | None) -> Counts:
        """Of what is left. The tally's notes, such as its problems, stay: they do not say which record they are of."""
        stored = self.summary.counts
        ids = stored.ids
        if self._cut["is_last"]:
            records = self.records()
            ids = len(records.ids) - records.ids.count(None)
            tally = msgspec.structs.replace(stored.tally, read=records.total, skipped={}, matches={})
            for skip in records.skipped:
                tally.skip(Skipped(*skip))
        else:
            surplus = stored.tally.skipped.get(OVER_LIMIT, 0) + stored.documents - len(self._kept)
            tally = msgspec.structs.replace(stored.tally, skipped=stored.tally.skipped | {OVER_LIMIT: surplus})
        lengths = self._lengths[self._kept]
        unknown_tokens = 0
        if stored.unknown_tokens and len(lengths):
            kept_ids = self.tokens([IDS], offsets_of(lengths)[:-1], lengths).columns[IDS]
            unknown_tokens = int(np.count_nonzero(kept_ids == unknown_id))
        return Counts(tally, len(lengths), int(lengths.sum()), unknown_tokens, ids, length_histogram(lengths))

    @cached_property
    def _stored_columns(self) -> list[Array]:
        return super().documents(LENGTH, ROUTING)

    @cached_property
    def _lengths(self) -> Array:
        """Of all the documents in the file."""
        return self._stored_columns[0].astype(np.int64)

    @cached_property
    def _kept(self) -> Array:
        """The numbers that the kept documents have in the file."""
        is_held_out = self._stored_columns[1][: self._cut["documents"]] < self._cut["threshold"]
        main_room, held_out_room = self._cut["room"]
        has_room = np.where(is_held_out, is_held_out.cumsum() <= held_out_room, (~is_held_out).cumsum() <= main_room)
        return np.flatnonzero(has_room)
