"""The first verdicts: which split each document goes to, and what is too long or has nothing to train on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wdsbuild.documents import Content
from wdsbuild.execution.runner import Runner
from wdsbuild.fingerprints import digest
from wdsbuild.pipeline.select.selection import Selection
from wdsbuild.pipeline.select.spans import DOCUMENT_BYTES, VERDICT, Span, Verdicts, cut_into_spans
from wdsbuild.rows import SIDE, Array
from wdsbuild.tokens.columns import FIRST_TARGET, LENGTH, LONGER_SIDE, ROUTING, routing_values
from wdsbuild.tokens.store import TokenStore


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

    @property
    def splits(self) -> tuple[str, ...]:
        return (self.main, self.held_out) if self.held_out else (self.main,)

    def is_held_out(self, routing: Array) -> Array:
        return routing < np.uint64(math.ceil(self.share * 2**64))

    def splits_of(self, seed: int, contents: Sequence[Content]) -> list[str]:
        """The splits of documents that are not in a store yet."""
        if self.held_out is None:
            return [self.main] * len(contents)
        routing = routing_values(contents, seed)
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
    return unrouted.judged(runner, "route", [partial(_judge, span, routes[span.source], splits) for span in spans])


def _judge(span: Span, route: Route, splits: tuple[str, ...]) -> Verdicts:
    lengths, first_targets, routing = span.columns(LENGTH, FIRST_TARGET, ROUTING)
    table = np.zeros(len(lengths), VERDICT)
    table["length"] = lengths
    table["split"] = splits.index(route.main)
    if route.held_out:
        table["split"][route.is_held_out(routing)] = splits.index(route.held_out)

    verdicts = Verdicts(table)
    verdicts.drop(np.flatnonzero(lengths == 0), "no_tokens")
    if route.too_long == "drop":
        (needed,) = span.columns(LONGER_SIDE) if SIDE in span.store.columns else (lengths,)
        verdicts.drop(np.flatnonzero(needed > route.width), "too_long")
    trimmed = np.minimum(lengths, route.width) if route.too_long == "truncate" else lengths
    verdicts.drop(np.flatnonzero(first_targets >= trimmed), "nothing_to_train")

    kept = verdicts.kept()
    table["trimmed"] = lengths  # A document that is dropped here is lost whole, and not truncated first.
    table["trimmed"][kept] = trimmed[kept]
    return verdicts
