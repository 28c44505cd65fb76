"""A token store: the table of its sections, and a section's view under --limit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.errors import InputError, UsageError, listing
from wdsbuild.read.attributes import (
    BYTES,
    CELL,
    INTEGER,
    MEASURES,
    TOKENS,
    Attribute,
    Forms,
    conflict,
    merge_forms,
    types_of,
)
from wdsbuild.read.batch import OVER_LIMIT
from wdsbuild.read.documents import Skipped
from wdsbuild.rows import IDS, Array, Rows, offsets_of
from wdsbuild.storage.sealed import Seal
from wdsbuild.store.columns import LENGTH, ROUTING, Records
from wdsbuild.store.section import Counts, Section, length_histogram

# A section under --limit. It reads as the section that tokenizing the text under that limit would give.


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

    def attribute(self, name: str, kind: str) -> Attribute:
        return super().attribute(name, kind)[self._kept]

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
        histogram = length_histogram(lengths)
        return Counts(tally, len(lengths), int(lengths.sum()), unknown_tokens, ids, histogram, stored.forms)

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


# A token store: the table of its sections. It holds about 100 bytes for each, and nothing for each document.


Result = TypeVar("Result")

SECTION = np.dtype(
    [
        ("folder", "<u4"),
        ("name", "S48"),
        # The section's Seal.
        ("size", "<i8"),
        ("footer", "<i8"),
        ("checksum", "<u8"),
        ("records", "<i8"),
        ("documents", "<i8"),
        ("tokens", "<i8"),
        # How many records of its first file lie in the sections before it.
        ("first_record", "<i8"),
    ]
)


class Folder(NamedTuple):
    """Where sections lie."""

    url: str
    remedy: str
    """What a user should do if one of them is damaged."""
    count_bytes: Callable[[Section], Array] | None = None
    """Gives each document's bytes of text, for a section that was written without them."""


@dataclass(frozen=True)
class TokenStore:
    """Encoded documents in their order; or the few sections of them that a task needs."""

    columns: dict[str, str]
    """The dtype of each column that has a value for each token."""
    folders: tuple[Folder, ...]
    sections: Array
    """A SECTION for each."""
    cuts: Array | None = None
    """Under --limit, a CUT for each. `sections` counts what those leave."""
    forms: Forms = field(default_factory=dict)
    """For each attribute, the forms of its values in the whole store."""

    @classmethod
    def concat(cls, stores: Sequence["TokenStore"]) -> "TokenStore":
        """The documents of each store in turn. They must have the same columns."""
        sections = np.concatenate([store.sections for store in stores])
        folders_before = offsets_of([len(store.folders) for store in stores])[:-1]
        sections["folder"] += np.repeat(folders_before, [len(store) for store in stores]).astype(np.uint32)
        folders = tuple(folder for store in stores for folder in store.folders)
        forms = _checked_forms(stores)
        if all(store.cuts is None for store in stores):
            return cls(stores[0].columns, folders, sections, None, forms)
        cuts = [np.zeros(len(store), CUT) if store.cuts is None else store.cuts for store in stores]
        return cls(stores[0].columns, folders, sections, np.concatenate(cuts), forms)

    def __len__(self) -> int:
        return len(self.sections)

    def __getitem__(self, which: slice | Array) -> "TokenStore":
        return replace(self, sections=self.sections[which], cuts=None if self.cuts is None else self.cuts[which])

    def __iter__(self) -> Iterator[Section]:
        return map(self.open, range(len(self)))

    @property
    def fingerprint(self) -> str:
        """A hash of all that the sections hold."""
        cuts = b"" if self.cuts is None else self.cuts.tobytes()
        return xxhash.xxh3_64_hexdigest(self.sections["checksum"].tobytes() + cuts)

    @property
    def record_bytes(self) -> Array:
        """For each section, the size of all its data but the tokens. Long ids and details make it large."""
        tokens = self.sections["tokens"]
        if self.cuts is not None:
            tokens = np.maximum(tokens, self.cuts["stored_tokens"])
        token_bytes = sum(np.dtype(dtype).itemsize for dtype in self.columns.values())
        return np.asarray(self.sections["footer"] - tokens * token_bytes)

    def total(self, count: str) -> int:
        """How many `records`, `documents` or `tokens` there are, or bytes for `size`."""
        return int(self.sections[count].sum())

    def open(self, index: int) -> Section:
        entry = self.sections[index]
        folder = self.folders[entry["folder"]]
        seal = Seal(int(entry["size"]), int(entry["footer"]), int(entry["checksum"]))
        url = storage.join(folder.url, entry["name"].decode())
        if self.cuts is not None and self.cuts["is_cut"][index]:
            return LimitedSection(url, seal, folder.remedy, self.cuts[index])
        return Section(url, seal, folder.remedy)

    @property
    def attributes(self) -> dict[str, str]:
        """The type of each attribute that was kept or that a step added."""
        return types_of(self.forms)

    def attribute(self, name: str, kind: str | None = None) -> Attribute:
        """Each document's value of one of `attributes`, or of `tokens` or `bytes` unless a kept field has that name.

        It is null in a section that lacks the attribute. `kind` is its type in `attribute_types`, if not this store's.
        """
        if kind is None and name not in (*self.forms, *MEASURES):
            found = listing(dict.fromkeys([*self.forms, *MEASURES]), 30)
            raise UsageError(f"There is no attribute {name} (found: {found}). Tokenize the text with --keep {name}.")
        is_measure = name in MEASURES and name not in self.attributes and kind in (None, INTEGER)
        own_type = kind or self.attributes.get(name, INTEGER)

        def read(index: int) -> Attribute:
            section = self.open(index)
            if not is_measure and name in section.summary.attributes:
                return section.attribute(name, own_type)
            if not is_measure:
                return Attribute.nulls(self.sections["documents"][index], own_type)
            count_bytes = self.folders[self.sections["folder"][index]].count_bytes
            if name == BYTES and BYTES not in section.summary.columns and count_bytes:
                return Attribute.of_integers(count_bytes(section))
            return self._measure(index, section, name)

        return Attribute.concat(self._map_indexes(read), own_type)

    def measure(self, name: str) -> Attribute:
        """Each document's `tokens` or `bytes`, whatever was kept. It is null where an old store has no bytes."""
        return Attribute.concat(self._map_indexes(lambda index: self._measure(index, self.open(index), name)), INTEGER)

    def record_attribute(self, name: str, kind: str, rows: Array) -> Attribute:
        """Each record's value, dropped ones included. `rows` are the positions of the documents among the records."""

        def read(index: int) -> tuple[Attribute, dict[int, object]]:
            section = self.open(index)
            if name in section.summary.attributes:
                return section.attribute(name, kind), section.dropped_values(name, kind)
            return Attribute.nulls(self.sections["documents"][index], kind), {}

        by_section = self._map_indexes(read)
        edges = offsets_of(self.sections["records"]).tolist()
        dropped = {
            start + position: value
            for (_, own), (start, stop) in zip(by_section, pairwise(edges))
            for position, value in own.items()
            if start + position < stop  # --limit may end the section early.
        }
        parts = [*(own for own, _ in by_section), Attribute.of([*dropped.values(), None], kind)]
        order = np.full(edges[-1], -1)
        order[np.array([*rows.tolist(), *dropped], np.int64)] = np.arange(len(rows) + len(dropped))
        return Attribute.concat(parts, kind)[order]

    def _measure(self, index: int, section: Section, name: str) -> Attribute:
        column = LENGTH if name == TOKENS else BYTES
        if column not in section.summary.columns or not self.sections["documents"][index]:
            return Attribute.nulls(self.sections["documents"][index], INTEGER)
        return Attribute.of_integers(section.documents(column)[0])

    def _map_indexes(self, read: Callable[[int], Result]) -> list[Result]:
        return storage.map_reads(self._first_url, read, range(len(self)))

    @property
    def _first_url(self) -> str:
        return self.folders[self.sections["folder"][0]].url if len(self) else ""

    def map_sections(self, read: Callable[[Section], Result]) -> list[Result]:
        """`read` of each section: side by side, if they lie across a network."""
        return self._map_indexes(lambda index: read(self.open(index)))


def attribute_types(stores: Sequence[TokenStore]) -> dict[str, str]:
    """The type of each attribute that any of the stores has. Raises InputError if its values have several."""
    return types_of(_checked_forms(stores))


def _checked_forms(stores: Sequence[TokenStore]) -> Forms:
    merged = merge_forms(store.forms for store in stores)
    for name, forms in merged.items():
        if pair := conflict(forms):
            one, other = (f"{form.removesuffix(CELL)} in {_first_place(stores, name, form)}" for form in pair)
            raise InputError(
                f"The attribute {name} has values of two types: {one}, and {other}. "
                "Give them one type with --transform, or drop the odd records with --where, as the text is read."
            )
    return merged


def _first_place(stores: Sequence[TokenStore], name: str, form: str) -> str:
    """The first record whose value of an attribute has this form."""
    for store in stores:
        whole = replace(store, cuts=None)
        for index in range(len(whole)) if form in store.forms.get(name, ()) else ():
            section = whole.open(index)
            document = section.summary.attributes.get(name, {}).get(form, -1)
            if document >= 0:
                records = section.records()
                position = records.document_positions()[document]
                files, numbers = records.origins(whole.sections["first_record"][index])
                return f"{records.files[files[position]]}, record {numbers[position]}"
    return "another input"
