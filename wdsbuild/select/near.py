"""--near-dedup: leaves out each document that an earlier one is similar to, by MinHash and LSH.

    slices of spans ─▶ band ─▶ pair ─▶ choose ─▶ judge ─▶ drops

Given held-out splits count as earliest. Routed ones do not, so a page is held out no more often for having copies.

The exchange joins these steps. `band` sends each document to the keys of its signature's bands. `pair` pairs it with
the few before it under each key. `choose` keeps the earlier documents that it was paired with most often, and sends its
signature to their slices. `judge` compares the signatures there, and sends the origin of a match back.

So a document has a bounded number of comparisons, however many others resemble it. Under each key, only the first and
last few of a slice's documents travel; the rest are paired where they are.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from wdsbuild.curate.minhash import BINS, SIGNATURE, band_count, band_keys, similarities
from wdsbuild.execution.exchange import Keyed, exchange, key_of_hash
from wdsbuild.execution.runner import Runner
from wdsbuild.rows import Array, Rows, even_cuts, join, offsets_of
from wdsbuild.select.selection import KEPT, NOTES, Drops, Selection, Span, as_notes, causes_in

NEIGHBOURS = 3
"""How many earlier documents a document is paired with under one key."""
COMPARISONS = 4
"""The most signatures that a document's is compared with."""

# A document's place says how early it is: its split's rank, and below that its number.
_NUMBER_BITS = 47
_NUMBER_MASK = (1 << _NUMBER_BITS) - 1
_SIGNATURE_WORDS = BINS // 4
"""A signature travels as so many int64."""
_COMPARISONS_AT_A_TIME = 1 << 14
_SMALLEST_SLICE = 256


@dataclass(frozen=True)
class Slice:
    """The documents of a span from `start` up to `stop`. One section may have more signatures than a task can hold."""

    span: Span
    start: int
    stop: int

    @property
    def first_document(self) -> int:
        return self.span.first_document + self.start

    def assignments(self) -> Array:
        return self.span.assignment_table(self.start, self.stop)

    def signatures(self) -> Array:
        edges = offsets_of(self.span.store.sections["documents"])
        starts = (self.start - edges[:-1]).clip(0)
        counts = np.minimum(self.stop, edges[1:]) - edges[:-1] - starts

        def read(section: int) -> Array:
            start = int(starts[section])
            return self.span.store.open(section).rows(SIGNATURE, start, start + int(counts[section]))

        sections = np.flatnonzero(counts > 0).tolist()
        if not sections:
            return np.zeros((0, BINS), np.uint16)
        if len(sections) == 1 or self.stop - self.start < self.span.documents:
            return join(list(map(read, sections)))
        return self.span.columns(SIGNATURE)[0].reshape(-1, BINS)


def slices_of(spans: Sequence[Span], most: int) -> list[Slice]:
    """The spans' documents, in slices of up to `most`."""
    slices = []
    for span in spans:
        count = -(-span.documents // most) or 1
        cuts = [span.documents * number // count for number in range(count + 1)]
        slices += [Slice(span, start, stop) for start, stop in pairwise(cuts)]
    return slices


def cuts_of(slices: Sequence[Slice]) -> Array:
    """For an exchange by document, with a bucket for each slice."""
    return offsets_of([one.stop - one.start for one in slices])


def slice_size(task_bytes: int, bands: int) -> int:
    """The most documents in a slice. Spans end with a section, so they are allowed half as much again."""
    return max(task_bytes // _document_bytes(bands) * 3 // 2, _SMALLEST_SLICE)


def _document_bytes(bands: int) -> int:
    """The pairs under every key take the most room."""
    return bands * NEIGHBOURS * 64


@dataclass(frozen=True)
class NearCopies:
    thresholds: Mapping[int, float]
    """For each source whose documents are compared, the similarity from which one of them is dropped."""
    held_out_first: bool = False
    activity = "deduplicating"
    rounds = 5

    @property
    def bands(self) -> int:
        return band_count(min(self.thresholds.values()))

    @property
    def document_bytes(self) -> int:
        return _document_bytes(self.bands)

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        ranks = selection.ranks if self.held_out_first else np.zeros(len(selection.splits), np.int64)
        size = slice_size(runner.task_bytes, self.bands)
        every_slice = slices_of(selection.spans, size)
        cuts = cuts_of(every_slice)
        slices = {number: one for number, one in enumerate(every_slice) if one.span.source in self.thresholds}
        banded = {number: partial(_Banded.of, one, ranks, self.bands) for number, one in slices.items()}
        key = f"{selection.key}-near-{size}"

        tasks = [partial(_travelling, own) for own in banded.values()]
        by_key = exchange(runner, "band", f"{key}-band", tasks, even_cuts(len(slices) or 1), {"entry": "i8"})
        tasks = [partial(_pairs, by_key.reader(number)) for number in range(len(slices))]
        by_later = exchange(runner, "pair", f"{key}-pair", tasks, cuts, {"earlier": "i8"})
        tasks = [partial(_chosen, one, banded[number], by_later.reader(number)) for number, one in slices.items()]
        by_earlier = exchange(runner, "choose", f"{key}-choose", tasks, cuts, {"later": "i8"})
        tasks = [partial(_matches, one, self.thresholds, by_earlier.reader(number)) for number, one in slices.items()]
        by_match = exchange(runner, "judge", f"{key}-judge", tasks, selection.span_cuts, NOTES)
        finders = [partial(_drops, span, by_match.reader(number)) for number, span in enumerate(selection.spans)]
        return selection.without(runner, "near", finders)


@dataclass(frozen=True)
class _Banded:
    """An entry for each band of each signed document that a slice still keeps, sorted by key and place."""

    keys: Array
    places: Array
    is_head: Array
    is_tail: Array
    """Whether it is among the first, or last, NEIGHBOURS with its key and split."""

    @classmethod
    def of(cls, own: Slice, ranks: Array, bands: int) -> "_Banded":
        assignments = own.assignments()
        signatures = own.signatures()
        signed = np.flatnonzero((assignments["reason"] == KEPT) & signatures.any(axis=1))
        places = np.repeat(ranks[assignments["split"][signed]] << _NUMBER_BITS | signed + own.first_document, bands)
        keys = key_of_hash(band_keys(signatures[signed], bands)).reshape(-1)
        order = np.lexsort((places, keys))
        keys = keys[order]
        places = places[order]
        own_ranks = places >> _NUMBER_BITS
        differs = (keys[NEIGHBOURS:] != keys[:-NEIGHBOURS]) | (own_ranks[NEIGHBOURS:] != own_ranks[:-NEIGHBOURS])
        ends = np.ones(min(NEIGHBOURS, len(keys)), bool)
        return cls(keys, places, np.concatenate([ends, differs]), np.concatenate([differs, ends]))


def _neighbours(keys: Array, places: Array, is_asked: Array) -> tuple[Array, Array]:
    """For the entries that are asked about, the numbers of each pair: the later document's, and the earlier one's."""
    later = []
    earlier = []
    for distance in range(1, NEIGHBOURS + 1):
        entries = np.flatnonzero((keys[distance:] == keys[:-distance]) & is_asked[distance:])
        later.append(places[entries + distance])
        earlier.append(places[entries])
    return np.concatenate(later) & _NUMBER_MASK, np.concatenate(earlier) & _NUMBER_MASK


def _travelling(read_banded: Callable[[], _Banded]) -> Iterator[Keyed]:
    banded = read_banded()
    travels = banded.is_head | banded.is_tail
    entries = np.column_stack([banded.places[travels], banded.is_head[travels]])
    yield banded.keys[travels], Rows.of_matrices({"entry": entries})


def _pairs(read_bucket: Callable[[], Keyed]) -> Iterator[Keyed]:
    keys, rows = read_bucket()
    places, is_head = rows.columns["entry"].reshape(-1, 2).T
    order = np.lexsort((places, keys))
    later, earlier = _neighbours(keys[order], places[order], is_head[order].astype(bool))
    yield later, Rows.of_matrices({"earlier": earlier[:, None]})


def _chosen(own: Slice, read_banded: Callable[[], _Banded], read_bucket: Callable[[], Keyed]) -> Iterator[Keyed]:
    banded = read_banded()
    own_later, own_earlier = _neighbours(banded.keys, banded.places, ~banded.is_head)
    del banded
    later, rows = read_bucket()
    return comparisons(own, np.append(later, own_later), np.append(rows.columns["earlier"], own_earlier))


def comparisons(own: Slice, later: Array, earlier: Array) -> Iterator[Keyed]:
    """For each pair worth comparing, keyed by the earlier text: the later one's number, source and signature."""
    later, earlier = _most_frequent(later - own.first_document, earlier)
    signatures = own.signatures().view(np.int64)
    for start in range(0, len(later), _COMPARISONS_AT_A_TIME):
        some = slice(start, start + _COMPARISONS_AT_A_TIME)
        columns = [
            later[some] + own.first_document,
            np.full_like(later[some], own.span.source),
            signatures[later[some]],
        ]
        yield earlier[some], Rows.of_matrices({"later": np.column_stack(columns)})


def _most_frequent(later: Array, earlier: Array) -> tuple[Array, Array]:
    """For each later document, the COMPARISONS pairs that occur most often."""
    base = int(earlier.max(initial=0)) + 1
    pairs, counts = np.unique(later * base + earlier, return_counts=True)
    later, earlier = np.divmod(pairs[np.lexsort((-counts, pairs // base))], base)
    is_chosen = np.arange(len(later)) - np.searchsorted(later, later) < COMPARISONS
    return later[is_chosen], earlier[is_chosen]


def compare(signatures: Array, earlier: Array, rows: Rows, thresholds: Mapping[int, float]) -> tuple[Array, Array]:
    """For each of `rows`, which `comparisons` made: its document, and whether that is near `signatures[earlier]`."""
    entries = rows.columns["later"].reshape(-1, 2 + _SIGNATURE_WORDS)
    least = np.array([thresholds.get(source, 1) for source in range(max(thresholds) + 1)])
    is_match = np.zeros(len(earlier), bool)
    for start in range(0, len(earlier), _COMPARISONS_AT_A_TIME):
        some = slice(start, start + _COMPARISONS_AT_A_TIME)
        theirs = np.ascontiguousarray(entries[some, 2:]).view(np.uint16)
        is_match[some] = similarities(signatures[earlier[some]], theirs) >= least[entries[some, 1]]
    return entries[:, 0], is_match


def _matches(own: Slice, thresholds: Mapping[int, float], read_bucket: Callable[[], Keyed]) -> Iterator[Keyed]:
    """For each later document that is similar enough to any of this slice's, the cause that names the first."""
    earlier, rows = read_bucket()
    earlier = earlier - own.first_document
    later, is_match = compare(own.signatures(), earlier, rows, thresholds)
    matched = np.flatnonzero(is_match)
    matched = matched[np.argsort(earlier[matched])]
    later, firsts = np.unique(later[matched], return_index=True)
    yield later, as_notes(own.span.as_originals(earlier[matched[firsts]] + own.start))


def _drops(span: Span, read_bucket: Callable[[], Keyed]) -> Iterator[Drops]:
    later, notes = read_bucket()
    # Of a document's causes, the one that is put in last stays: that with the lowest number.
    causes = dict(sorted(zip(later.tolist(), causes_in(notes)), key=lambda pair: -(pair[1].original or 0)))
    yield Drops("near_duplicate", np.array(list(causes), np.int64) - span.first_document, list(causes.values()))
