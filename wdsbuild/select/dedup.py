"""--dedup: leaves out exact copies. Of each text, the first in a held-out split stays, else the first in train.

    spans ─▶ hash ─▶ compare ─▶ name ─▶ drops

The exchange joins these steps. `hash` sends each text to the bucket of its hash. `compare` finds the copies there,
and sends them to the span of their original. `name` looks the original's origin up, and sends that to the copy's span.
Copies within one span and split never travel, so that a text that occurs a billion times cannot flood a bucket.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from wdsbuild.execution.exchange import Keyed, exchange, key_of_hash
from wdsbuild.execution.runner import Runner
from wdsbuild.rows import Array, Rows, even_cuts
from wdsbuild.select.selection import NOTES, DropFinder, Drops, Selection, Span, as_notes, causes_in
from wdsbuild.store.columns import HASH

_REASONS = ("duplicate", "in_other_split")

# The columns of a table of texts. Once it is sorted, each text's original comes first, then its copies by split.
_HASH = slice(0, 2)
_HASH_AND_RANK = slice(0, 3)
_NUMBER = 3


@dataclass(frozen=True)
class ExactCopies:
    sources: Collection[int]
    """Those whose documents are compared."""
    activity = "deduplicating"
    rounds = 4

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        spans = selection.spans
        numbers = range(len(spans))
        span_cuts = selection.span_cuts
        ranks = selection.ranks

        texts = [partial(_distinct_texts, span, ranks) for span in spans if span.source in self.sources]
        by_hash = exchange(runner, "hash", f"{selection.key}-hash", texts, even_cuts(len(spans)), {"text": "u8"})
        copies = [partial(_copies, by_hash.reader(number)) for number in numbers]
        by_original = exchange(runner, "compare", f"{selection.key}-compare", copies, span_cuts, {"copy": "i8"})
        named = [partial(_named, spans[number], by_original.reader(number)) for number in numbers]
        by_copy = exchange(runner, "name", f"{selection.key}-name", named, 2 * span_cuts, NOTES)
        finders: list[DropFinder] = [
            partial(_drops, span, ranks, by_copy.reader(number)) if span.source in self.sources else list
            for number, span in enumerate(spans)
        ]
        return selection.without(runner, "dedup", finders)


def _sorted(texts: Array) -> Array:
    return texts[np.lexsort(texts.T[::-1])]


def _texts_of(span: Span, ranks: Array) -> Array:
    """The sorted table of the span's kept documents. `ranks` orders the splits."""
    assignments = span.assignments()
    kept = assignments.kept()
    (hashes,) = span.columns(HASH)
    rank = ranks[assignments.table["split"][kept]]
    return _sorted(np.column_stack([hashes.reshape(-1, 2)[kept], rank.astype("u8"), kept.astype("u8")]))


def _first_alike(texts: Array, columns: slice) -> Array:
    """For each row of a sorted table, the index of the first row that agrees with it in these columns."""
    is_first = np.ones(len(texts), bool)
    is_first[1:] = (texts[1:, columns] != texts[:-1, columns]).any(axis=1)
    return np.maximum.accumulate(np.arange(len(texts)) * is_first)


def _distinct_texts(span: Span, ranks: Array) -> Iterator[Keyed]:
    texts = _texts_of(span, ranks)
    texts = texts[_first_alike(texts, _HASH_AND_RANK) == np.arange(len(texts))]
    texts[:, _NUMBER] += np.uint64(span.first_document)
    yield key_of_hash(texts[:, 0]), Rows.of_matrices({"text": texts})


def _copies(read_bucket: Callable[[], Keyed]) -> Iterator[Keyed]:
    """Each copy's number and reason, keyed by the number of its original."""
    _, rows = read_bucket()
    texts = _sorted(rows.columns["text"].reshape(-1, 4))
    indexes = np.arange(len(texts))
    originals = _first_alike(texts, _HASH)
    is_first_in_split = _first_alike(texts, _HASH_AND_RANK) == indexes
    numbers = texts[:, _NUMBER].astype(np.int64)
    is_copy = originals != indexes
    copies = np.column_stack([numbers, is_first_in_split])[is_copy]
    yield numbers[originals[is_copy]], Rows.of_matrices({"copy": copies})


def _named(span: Span, read_bucket: Callable[[], Keyed]) -> Iterator[Keyed]:
    """The cause of each copy of one of this span's documents. Its key is twice its number, plus its reason."""
    originals, rows = read_bucket()
    copies, reasons = rows.columns["copy"].reshape(-1, 2).T
    yield 2 * copies + reasons, as_notes(span.as_originals(originals - span.first_document))


def _drops(span: Span, ranks: Array, read_bucket: Callable[[], Keyed]) -> Iterator[Drops]:
    keys, notes = read_bucket()
    copies = keys // 2 - span.first_document
    codes = keys % 2
    causes = dict(zip(copies.tolist(), causes_in(notes)))
    for code, reason in enumerate(_REASONS):
        own = copies[codes == code]
        yield Drops(reason, own, [causes[copy] for copy in own.tolist()])

    # A copy that did not travel has the cause of the first one of its span and split, if that is a copy too.
    texts = _texts_of(span, ranks)
    numbers = texts[:, _NUMBER].astype(np.int64)
    firsts = numbers[_first_alike(texts, _HASH_AND_RANK)]
    is_copy = firsts != numbers
    originals = np.setdiff1d(firsts[is_copy], copies)
    causes |= zip(originals.tolist(), span.as_originals(originals))
    yield Drops("duplicate", numbers[is_copy], [causes[first] for first in firsts[is_copy].tolist()])
