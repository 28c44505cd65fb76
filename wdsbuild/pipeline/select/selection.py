"""The verdicts of all documents, and how a selector leads to new ones."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Protocol

import numpy as np

from wdsbuild.dataset.ledger import Losses
from wdsbuild.execution.runner import Runner
from wdsbuild.fingerprints import digest
from wdsbuild.options.fields import TRAIN
from wdsbuild.pipeline.select.spans import Receipt, Span, SplitCounts, VerdictFile, Verdicts
from wdsbuild.rows import Array, offsets_of
from wdsbuild.storage.sealed import SealedWriter
from wdsbuild.tokens.drops import Drops
from wdsbuild.tokens.store import TokenStore

DropFinder = Callable[[], Iterable[Drops]]
"""Gives the drops of one span. It is called in a task."""


class Selector(Protocol):
    """Looks at all the documents that are still kept, and moves some to another split, or leaves them out.

    One that needs more memory for a document than `spans.DOCUMENT_BYTES` says so in an attribute `document_bytes`.
    """

    def apply(self, runner: Runner, selection: "Selection") -> "Selection":
        """The new selection. Work files of its own take names that start with the old one's key."""


@dataclass(frozen=True)
class Selection:
    """A verdict for each document. The driver holds only their counts."""

    key: str
    """Differs wherever the spans or the verdicts do."""
    splits: tuple[str, ...]
    """A verdict names its split by its index here."""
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

    def judged(self, runner: Runner, stage: str, judges: Sequence[Callable[[], Verdicts]]) -> "Selection":
        """The selection with new verdicts, which a task for each span gets from that span's judge."""
        key = f"{stage}-{digest(self.key)}"
        tasks = [partial(_write_verdicts, span, judge) for span, judge in zip(self.spans, judges, strict=True)]
        written = runner.fill_files(stage, key, Receipt, tasks)
        spans = []
        for span, done in zip(self.spans, written):
            offsets = np.frombuffer(done.receipt.cause_offsets, np.int64)
            spans.append(replace(span, file=VerdictFile(runner.work, done.name, done.receipt.reasons, offsets)))
        return replace(self, key=key, spans=spans, counts=[done.receipt.splits for done in written])

    def without(self, runner: Runner, stage: str, finders: Sequence[DropFinder]) -> "Selection":
        """The selection without the documents that the finder of each span names."""
        return self.judged(runner, stage, [partial(_after_drops, *pair) for pair in zip(self.spans, finders)])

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


def _write_verdicts(span: Span, judge: Callable[[], Verdicts], file: SealedWriter) -> Receipt:
    return span.write(file, judge())


def _after_drops(span: Span, find: DropFinder) -> Verdicts:
    verdicts = span.verdicts()
    for drops in find():
        verdicts.drop(drops.documents, drops.reason, drops.causes)
    return verdicts
