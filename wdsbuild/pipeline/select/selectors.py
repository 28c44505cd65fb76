"""The table of the selectors."""

from collections.abc import Callable, Sequence

from wdsbuild.execution.runner import Runner
from wdsbuild.options.fields import TRAIN, Recipe
from wdsbuild.pipeline.prepare import Corpus
from wdsbuild.pipeline.select.dedup import ExactCopies
from wdsbuild.pipeline.select.hold_out import HoldOut
from wdsbuild.pipeline.select.leaks import HeldOutBefore, HeldOutHere, TrainedBefore
from wdsbuild.pipeline.select.near import NearCopies
from wdsbuild.pipeline.select.selection import Selection, Selector
from wdsbuild.pipeline.select.spans import DOCUMENT_BYTES
from wdsbuild.tokens.columns import HASH, ROUTING


def _exact_copies(recipe: Recipe, corpus: Corpus) -> Selector | None:
    sources = {number for number, source in enumerate(corpus.sources) if source.given.recipe.dedup}
    return ExactCopies(sources) if sources else None


def _near_copies(recipe: Recipe, corpus: Corpus) -> Selector | None:
    thresholds = _thresholds(corpus)
    return NearCopies(thresholds, held_out_first=corpus.has_given_splits) if thresholds else None


def _trained_before(recipe: Recipe, corpus: Corpus) -> Selector | None:
    return TrainedBefore(corpus.earlier, _thresholds(corpus), not corpus.has_given_splits) if corpus.earlier else None


def _hold_out(recipe: Recipe, corpus: Corpus) -> Selector | None:
    if not recipe.validation_tokens:
        return None
    return HoldOut(recipe.validation_tokens, [source.route.held_out for source in corpus.sources])


def _held_out_before(recipe: Recipe, corpus: Corpus) -> Selector | None:
    return HeldOutBefore(corpus.earlier, _thresholds(corpus)) if corpus.earlier and TRAIN in corpus.splits else None


def _held_out_here(recipe: Recipe, corpus: Corpus) -> Selector | None:
    """Not needed where one cut-off alone decides, and equal texts have equal routing values."""
    if TRAIN not in corpus.splits or len(corpus.splits) == 1:
        return None
    if corpus.has_given_splits:
        return HeldOutHere([HASH])
    has_several_cutoffs = recipe.validation_by_source and recipe.validation_tokens
    splits_turns = any(source.given.recipe.split_turns for source in corpus.sources)
    return HeldOutHere([HASH, ROUTING]) if has_several_cutoffs or splits_turns or corpus.earlier else None


def _thresholds(corpus: Corpus) -> dict[int, float]:
    """--similarity, for each source that has --near-dedup."""
    recipes = enumerate(source.given.recipe for source in corpus.sources)
    return {number: own.similarity for number, own in recipes if own.near_dedup}


SELECTORS: list[Callable[[Recipe, Corpus], Selector | None]] = [
    _exact_copies,
    _near_copies,
    _trained_before,
    # It counts what the selectors above have kept. Those that need each document's final split come below it.
    _hold_out,
    _held_out_here,
    _held_out_before,
]
"""In the order in which they run. Each gives its selector, or None if the recipe does not ask for it."""


def selectors_for(recipe: Recipe, corpus: Corpus) -> list[Selector]:
    return [selector for make in SELECTORS if (selector := make(recipe, corpus))]


def document_bytes_of(selectors: Sequence[Selector]) -> int:
    """The memory that a document takes in the greediest selector's tasks."""
    return max((getattr(selector, "document_bytes", DOCUMENT_BYTES) for selector in selectors), default=DOCUMENT_BYTES)


def apply_selectors(runner: Runner, selection: Selection, selectors: Sequence[Selector]) -> Selection:
    for selector in selectors if selection.spans else ():
        selection = selector.apply(runner, selection)
    return selection
