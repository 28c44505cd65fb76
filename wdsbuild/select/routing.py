"""Which split each document goes to, by its routing value."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wdsbuild.errors import InputError
from wdsbuild.execution.runner import Runner
from wdsbuild.fingerprints import digest
from wdsbuild.read.attributes import INTEGER, MEASURES, NULL
from wdsbuild.read.documents import Content
from wdsbuild.rows import SIDE, Array, offsets_of
from wdsbuild.select.groups import group_routing
from wdsbuild.select.selection import ASSIGNMENT, DOCUMENT_BYTES, KEPT, Assignments, Selection, Span, cut_into_spans
from wdsbuild.select.threshold import ThresholdSearch
from wdsbuild.store.columns import FIRST_TARGET, LENGTH, LONGER_SIDE, ROUTING, routing_values
from wdsbuild.store.tokens import TokenStore

# The first assignments: which split each document goes to, and what is too long or has nothing to train on.


@dataclass(frozen=True)
class Route:
    """Where one source's documents go. Copies have one routing value, and so cannot land on both sides."""

    main: str
    held_out: str | None = None
    share: float = 0
    """The share of the documents that goes to `held_out`. It is 0 where `HoldOut` moves them later."""
    width: int = 0
    too_long: str | None = None
    """What becomes of a document of over `width` tokens: drop, truncate, or with None, nothing."""
    group_by: str | None = None
    split_seed: int = 0

    @property
    def splits(self) -> tuple[str, ...]:
        return (self.main, self.held_out) if self.held_out else (self.main,)

    def is_held_out(self, routing: Array) -> Array:
        return routing < np.uint64(math.ceil(self.share * 2**64))

    def splits_of(self, contents: Sequence[Content]) -> list[str]:
        """The splits of documents that are not in a store yet."""
        if self.held_out is None:
            return [self.main] * len(contents)
        routing = routing_values(contents, self.split_seed)
        return [self.held_out if is_held_out else self.main for is_held_out in self.is_held_out(routing)]


def route(
    runner: Runner,
    stores: Sequence[TokenStore],
    routes: Sequence[Route],
    splits: tuple[str, ...],
    document_bytes: int = DOCUMENT_BYTES,
) -> Selection:
    """`stores` and `routes` have an entry for each source. `document_bytes` is what the selectors will need."""
    spans = cut_into_spans(stores, runner.task_bytes, document_bytes)
    cutoffs = {route.held_out: route.share for route in routes if route.held_out}
    unrouted = Selection(digest([span.first_section for span in spans]), splits, stores, spans, cutoffs=cutoffs)
    return unrouted.reassigned(runner, "route", [partial(_assign, span, routes[span.source], splits) for span in spans])


def _by_group(store: TokenStore, routing: Array, attribute: str, split_seed: int) -> Iterator[Array]:
    """The routing values of each section's groups. A section at a time, since their names may be long."""
    kind = store.attributes.get(attribute, INTEGER if attribute in MEASURES else NULL)
    for index, own in enumerate(np.split(routing, offsets_of(store.sections["documents"])[1:-1])):
        yield group_routing(store[index : index + 1].attribute(attribute, kind), own, split_seed)


def _assign(span: Span, route: Route, splits: tuple[str, ...]) -> Assignments:
    lengths, first_targets, routing = span.columns(LENGTH, FIRST_TARGET, ROUTING)
    if route.group_by and len(lengths):
        routing = np.concatenate(list(_by_group(span.store, routing, route.group_by, route.split_seed)))
    table = np.zeros(len(lengths), ASSIGNMENT)
    table["length"] = lengths
    table["routing"] = routing
    table["uses"] = 1
    table["split"] = splits.index(route.main)
    if route.held_out:
        table["split"][route.is_held_out(routing)] = splits.index(route.held_out)

    assignments = Assignments(table)
    assignments.drop(np.flatnonzero(lengths == 0), "no_tokens")
    if route.too_long == "drop":
        (needed,) = span.columns(LONGER_SIDE) if SIDE in span.store.columns else (lengths,)
        assignments.drop(np.flatnonzero(needed > route.width), "too_long")
    trimmed = np.minimum(lengths, route.width) if route.too_long == "truncate" else lengths
    assignments.drop(np.flatnonzero(first_targets >= trimmed), "nothing_to_train")

    kept = assignments.kept()
    table["trimmed"] = lengths  # A document that is dropped here is lost whole, and not truncated first.
    table["trimmed"][kept] = trimmed[kept]
    return assignments


@dataclass(frozen=True)
class HoldOut:
    """--validation-tokens. All documents start in train, and those with the lowest routing values are moved."""

    tokens: int
    """For each held-out split."""
    splits: Sequence[str | None]
    """For each source, the split that takes its held-out documents."""
    activity = "holding out validation"

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        thresholds = {}
        with runner.progress.stage("measure"):
            for split in filter(None, dict.fromkeys(self.splits)):
                numbers = [number for number, span in enumerate(selection.spans) if self.splits[span.source] == split]
                parts = [partial(_free_documents, selection.spans[number]) for number in numbers]
                has_others = any(counts.staying for number in numbers for counts in selection.counts[number].values())
                thresholds[split] = self._threshold(ThresholdSearch(runner.executor, parts), split, has_others)
        assigners = []
        for span in selection.spans:
            own = self.splits[span.source]
            assert own is not None
            assigners.append(partial(_moved, span, thresholds[own], selection.splits.index(own)))
        cutoffs = {split: _as_share(threshold) for split, threshold in thresholds.items()}
        return replace(selection.reassigned(runner, "holdout", assigners), cutoffs=cutoffs)

    def _threshold(self, search: ThresholdSearch, split: str, has_others: bool) -> int:
        """The lowest routing value that is not held out. `has_others` says that some documents must stay in train."""
        if has_others and search.total < self.tokens:
            raise InputError(
                f"--validation-tokens {self.tokens:,} cannot be met: only {search.total:,} tokens for {split} are in "
                "documents that no earlier dataset trained on. Ask for fewer, or add input."
            )
        if not search.total:
            return 0  # The plan says why there are no documents.
        last = search.key_reaching(min(self.tokens, search.total))
        if last == search.highest_key and not has_others:
            raise InputError(
                f"--validation-tokens {self.tokens:,} leaves nothing to train on: {split} would take every document "
                f"of its input, which has {search.total:,} tokens. Ask for fewer, or add input."
            )
        return last + 1


def _as_share(threshold: int) -> float:
    """The least --validation-frac that holds out all routing values under `threshold`."""
    share = threshold / 2**64
    return share if share * 2**64 >= threshold else math.nextafter(share, 1)


def _free_documents(span: Span) -> Iterator[tuple[Array, Array]]:
    """The routing values and the tokens of the kept documents that may be held out."""
    table = span.assignment_table(0, span.documents)
    free = table[(table["reason"] == KEPT) & ~table["stays"]]
    yield free["routing"], free["trimmed"]


def _moved(span: Span, threshold: int, split: int) -> Assignments:
    """Dropped documents move too, so that a copy is counted in the split of its original."""
    assignments = span.assignments()
    table = assignments.table
    table["split"][(table["routing"] < np.uint64(threshold)) & ~table["stays"]] = split
    return assignments
