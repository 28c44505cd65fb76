"""Finds the documents whose text, or a near-copy of it, is among some reference texts.

exact:  spans and references ─▶ exchange by hash ─▶ matches, by span
near:   spans and references ─▶ exchange by LSH band ─▶ pairs ─▶ signatures, by reference ─▶ matches, by span

Texts are compared by 64 bits of their hash. Between two corpora of a billion documents, one build in twenty
therefore drops one document by chance.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from wdsbuild.curate.minhash import band_count, band_keys
from wdsbuild.execution.exchange import Buckets, Keyed, exchange, key_of_hash
from wdsbuild.execution.runner import Runner
from wdsbuild.rows import Array, Rows, even_cuts, offsets_of
from wdsbuild.select import near
from wdsbuild.select.selection import KEPT, Selection, Span
from wdsbuild.store.columns import HASH

SAME_TEXT_ROUNDS = 2
NEAR_COPY_ROUNDS = 4
"""The rounds of tasks that each kind of search runs."""
_ENTRY_BYTES = 64
"""The memory that one hash or band takes in a task, sorting included."""
_SIGNATURES_AT_A_TIME = 1 << 13
_MATCH = {"reference": "i8"}

GROUP = "group"
"""Stands among the store's columns for the routing value of an assignment, which under --group-by is its group's."""


class Reference(Protocol):
    """As many texts as one task can hold."""

    @property
    def most(self) -> int:
        """An upper bound on their count."""

    def hashes(self) -> Array:
        """The values that `hashes_of` gives for such texts."""


class SignedReference(Reference, Protocol):
    def signatures(self) -> Array: ...


MatchFinder = Callable[[], tuple[Array, Array]]
"""Called in a task. Gives the numbers of a span's documents that match, and the index of each one's first reference."""


@dataclass(frozen=True)
class Search:
    """A search among the kept documents of a selection."""

    runner: Runner
    selection: Selection
    name: str
    """Of its stage."""
    split: str | None = None
    """The split that is searched, or None for all."""

    def same_texts(self, references: Sequence[Reference], columns: Sequence[str] = (HASH,)) -> Buckets:
        """The matches, by span. A document matches if its value in any of `columns` does."""
        producers = [partial(_own_hashes, span, self._split_index, columns) for span in self.selection.spans]
        producers += [partial(_reference_hashes, reference, number) for number, reference in enumerate(references)]
        count = len(self.selection.spans) + self._buckets_for(sum(reference.most for reference in references))
        by_hash = self._exchange(f"hash-{count}", producers, even_cuts(count), {"entry": "i8"})
        producers = [partial(_equal_hashes, by_hash.reader(bucket)) for bucket in range(count)]
        return self._exchange(f"same-{count}", producers, self.selection.span_cuts, _MATCH)

    def near_copies(self, references: Sequence[SignedReference], thresholds: Mapping[int, float]) -> Buckets:
        """The matches, by span. `thresholds` has the least similarity for each source that is searched."""
        bands = band_count(min(thresholds.values()))
        size = near.slice_size(self.runner.task_bytes, bands)
        every_slice = near.slices_of(self.selection.spans, size)
        slices = {number: one for number, one in enumerate(every_slice) if one.span.source in thresholds}
        reference_cuts = offsets_of([reference.most for reference in references])
        firsts = reference_cuts.tolist()

        producers = [partial(_own_bands, one, self._split_index, bands) for one in slices.values()]
        producers += [partial(_reference_bands, one, first, bands) for one, first in zip(references, firsts)]
        count = len(every_slice) + self._buckets_for(firsts[-1] * bands)
        by_band = self._exchange(f"band-{count}-{size}", producers, even_cuts(count), {"owner": "i8"})
        producers = [partial(_pairs, by_band.reader(bucket)) for bucket in range(count)]
        pairs = self._exchange(f"pair-{count}-{size}", producers, near.cuts_of(every_slice), {"earlier": "i8"})
        producers = [partial(_chosen, one, pairs.reader(number)) for number, one in slices.items()]
        chosen = self._exchange(f"choose-{count}-{size}", producers, reference_cuts, {"later": "i8"})
        producers = [
            partial(_similar, reference, number, firsts[number], thresholds, chosen.reader(number))
            for number, reference in enumerate(references)
        ]
        return self._exchange(f"near-{count}-{size}", producers, self.selection.span_cuts, _MATCH)

    def finders(self, matches: Sequence[Buckets]) -> list[MatchFinder]:
        """For each span, a finder of what any of these searches has found."""
        return [
            partial(_first_matches, span.first_document, [buckets.reader(number) for buckets in matches])
            for number, span in enumerate(self.selection.spans)
        ]

    @property
    def _split_index(self) -> int | None:
        return None if self.split is None else self.selection.splits.index(self.split)

    def _buckets_for(self, reference_entries: int) -> int:
        return reference_entries * _ENTRY_BYTES // self.runner.task_bytes

    def _exchange(
        self, step: str, producers: Sequence[Callable[[], Iterator[Keyed]]], cuts: Array, dtypes: dict[str, str]
    ) -> Buckets:
        return exchange(self.runner, self.name, f"{self.selection.key}-{self.name}-{step}", producers, cuts, dtypes)


def hashes_of(span: Span, documents: Array, columns: Sequence[str]) -> Array:
    """For each of `columns`, the first 64 bits that it has for each of `documents`."""
    if not len(documents):
        return np.zeros(0, np.uint64)
    stored = [name for name in columns if name != GROUP]
    found = span.columns(*stored) if stored else []
    if GROUP in columns:
        found.append(span.assignment_table(0, span.documents)["routing"])
    return np.concatenate([column.reshape(span.documents, -1)[documents, 0] for column in found])


def _first_matches(first_document: int, readers: Sequence[Callable[[], Keyed]]) -> tuple[Array, Array]:
    found = [read() for read in readers]
    documents = np.concatenate([keys for keys, _ in found])
    references = np.concatenate([rows.columns["reference"] for _, rows in found])
    order = np.argsort(references, kind="stable")
    documents, firsts = np.unique(documents[order], return_index=True)
    return documents - first_document, references[order][firsts]


# In the exchanges, an entry's owner is a document's number. A negative one, ~n, stands for a reference or its text.


def _hash_entries(hashes: Array, owners: Array) -> Keyed:
    return key_of_hash(hashes), Rows.of_matrices({"entry": np.column_stack([hashes.view(np.int64), owners])})


def _own_hashes(span: Span, split: int | None, columns: Sequence[str]) -> Iterator[Keyed]:
    documents = span.assignments().kept(split)
    yield _hash_entries(hashes_of(span, documents, columns), np.tile(documents + span.first_document, len(columns)))


def _reference_hashes(reference: Reference, number: int) -> Iterator[Keyed]:
    hashes = np.unique(reference.hashes())
    yield _hash_entries(hashes, np.full(len(hashes), ~number))


def _equal_hashes(read_bucket: Callable[[], Keyed]) -> Iterator[Keyed]:
    """For each document that a reference has, keyed by its number: the first such reference."""
    _, rows = read_bucket()
    entries = rows.columns["entry"].reshape(-1, 2)
    known = entries[entries[:, 1] < 0]
    known = known[np.lexsort((~known[:, 1], known[:, 0]))]
    own = entries[entries[:, 1] >= 0]
    matched = own[np.isin(own[:, 0], known[:, 0])]
    references = ~known[np.searchsorted(known[:, 0], matched[:, 0]), 1]
    yield matched[:, 1], Rows.of_matrices({"reference": references[:, None]})


def _band_entries(signatures: Array, rows: Array, owners: Array, bands: int) -> Iterator[Keyed]:
    """An entry for each band of these rows. A text that is too short for a signature has none."""
    for start in range(0, len(rows), _SIGNATURES_AT_A_TIME):
        some = slice(start, start + _SIGNATURES_AT_A_TIME)
        own = signatures[rows[some]]
        is_signed = own.any(axis=1)
        keys = key_of_hash(band_keys(own[is_signed], bands)).reshape(-1)
        yield keys, Rows.of_matrices({"owner": np.repeat(owners[some][is_signed], bands)[:, None]})


def _own_bands(own: near.Slice, split: int | None, bands: int) -> Iterator[Keyed]:
    assignments = own.assignments()
    is_kept = assignments["reason"] == KEPT
    documents = np.flatnonzero(is_kept if split is None else is_kept & (assignments["split"] == split))
    return _band_entries(own.signatures(), documents, documents + own.first_document, bands)


def _reference_bands(reference: SignedReference, first: int, bands: int) -> Iterator[Keyed]:
    signatures = reference.signatures()
    rows = np.arange(len(signatures))
    return _band_entries(signatures, rows, ~(rows + first), bands)


def _pairs(read_bucket: Callable[[], Keyed]) -> Iterator[Keyed]:
    """Pairs each document with the first few reference texts under each of its keys."""
    keys, rows = read_bucket()
    owners = rows.columns["owner"]
    is_own = owners >= 0
    order = np.lexsort((~owners[~is_own], keys[~is_own]))
    known_keys = keys[~is_own][order]
    known = ~owners[~is_own][order]
    starts = np.searchsorted(known_keys, keys[is_own])
    counts = np.searchsorted(known_keys, keys[is_own], "right") - starts
    for place in range(near.NEIGHBOURS):
        has_one = counts > place
        yield owners[is_own][has_one], Rows.of_matrices({"earlier": known[starts[has_one] + place, None]})


def _chosen(own: near.Slice, read_bucket: Callable[[], Keyed]) -> Iterator[Keyed]:
    documents, rows = read_bucket()
    return near.comparisons(own, documents, rows.columns["earlier"])


def _similar(
    reference: SignedReference,
    number: int,
    first: int,
    thresholds: Mapping[int, float],
    read_bucket: Callable[[], Keyed],
) -> Iterator[Keyed]:
    texts, rows = read_bucket()
    if len(texts):
        documents, is_match = near.compare(reference.signatures(), texts - first, rows, thresholds)
        matched = np.unique(documents[is_match])
        yield matched, Rows.of_matrices({"reference": np.full((len(matched), 1), number)})
