"""The table of the selectors."""

from collections.abc import Callable, Sequence
from itertools import groupby

from wdsbuild.execution.runner import Runner
from wdsbuild.options.table import TRAIN
from wdsbuild.pipeline.job import Job
from wdsbuild.select.dedup import ExactCopies
from wdsbuild.select.groups import GroupsHeldOutBefore, GroupsStay
from wdsbuild.select.leaks import HeldOutBefore, HeldOutHere, TrainedBefore
from wdsbuild.select.matching import GROUP
from wdsbuild.select.near import NearCopies
from wdsbuild.select.routing import HoldOut
from wdsbuild.select.selection import DOCUMENT_BYTES, Selection, Selector
from wdsbuild.store.columns import HASH, ROUTING


def _filter(job: Job) -> Selector | None:
    sources = {number: source.filters for number, source in enumerate(job.sources) if source.filters}
    if not sources:
        return None
    from wdsbuild.select.query import Filter  # Only here, since importing Jinja takes time.

    return Filter(sources)


def _repeat(job: Job) -> Selector | None:
    sources = {number: source.repeat for number, source in enumerate(job.sources) if source.repeat}
    if not sources:
        return None
    from wdsbuild.select.query import Repeat

    return Repeat(sources, job.recipe.seed)


def _exact_copies(job: Job) -> Selector | None:
    sources = {number for number, source in enumerate(job.sources) if source.recipe.dedup}
    return ExactCopies(sources) if sources else None


def _near_copies(job: Job) -> Selector | None:
    thresholds = _thresholds(job)
    return NearCopies(thresholds, held_out_first=job.has_given_splits) if thresholds else None


def _trained_before(job: Job) -> Selector | None:
    return TrainedBefore(job.earlier, _thresholds(job), not job.has_given_splits) if job.earlier else None


def _groups_stay(job: Job) -> Selector | None:
    if not (job.earlier and _has_held_out_groups(job)):
        return None
    return GroupsStay(job.earlier, _group_fields(job), job.recipe.split_seed, not job.has_given_splits)


def _groups_held_out_before(job: Job) -> Selector | None:
    fields = _group_fields(job)
    is_needed = job.earlier and fields and TRAIN in job.splits
    return GroupsHeldOutBefore(job.earlier, fields, job.recipe.split_seed) if is_needed else None


def _group_fields(job: Job) -> list[str]:
    return sorted({field for source in job.sources if (field := source.route.group_by)})


def _has_held_out_groups(job: Job) -> bool:
    return any(source.route.group_by and source.route.splits != (TRAIN,) for source in job.sources)


def _hold_out(job: Job) -> Selector | None:
    if not job.recipe.validation_tokens:
        return None
    return HoldOut(job.recipe.validation_tokens, [source.route.held_out for source in job.sources])


def _held_out_before(job: Job) -> Selector | None:
    return HeldOutBefore(job.earlier, _thresholds(job)) if job.earlier and TRAIN in job.splits else None


def _held_out_here(job: Job) -> Selector | None:
    """Not needed where one cut-off alone decides, and equal texts have equal routing values."""
    if TRAIN not in job.splits or len(job.splits) == 1:
        return None
    groups = [GROUP] if _has_held_out_groups(job) else []
    if job.has_given_splits:
        return HeldOutHere([HASH, *groups])
    has_several_cutoffs = job.recipe.validation_by_source and job.recipe.validation_tokens
    splits_turns = any(source.recipe.split_turns for source in job.sources)
    is_needed = has_several_cutoffs or splits_turns or groups or job.earlier
    return HeldOutHere([HASH, ROUTING, *groups]) if is_needed else None


def _thresholds(job: Job) -> dict[int, float]:
    """--similarity, for each source that has --near-dedup."""
    recipes = enumerate(source.recipe for source in job.sources)
    return {number: own.similarity for number, own in recipes if own.near_dedup}


SELECTORS: list[Callable[[Job], Selector | None]] = [
    _filter,
    _exact_copies,
    _near_copies,
    _trained_before,
    _groups_stay,
    # It counts what the selectors above have kept. Those that need each document's final split come below it.
    _hold_out,
    _held_out_here,
    _held_out_before,
    _groups_held_out_before,
    _repeat,
]
"""In the order in which they run. Each gives its selector, or None if the recipe does not ask for it."""


def selectors_for(job: Job) -> list[Selector]:
    return [selector for make in SELECTORS if (selector := make(job))]


def by_document(selectors: Sequence[Selector]) -> list[Selector]:
    """Those that judge each document alone, and so do to a sample what they do to the whole."""
    return [selector for selector in selectors if getattr(selector, "is_by_document", False)]


def document_bytes_of(selectors: Sequence[Selector]) -> int:
    """The memory that a document takes in the greediest selector's tasks."""
    return max((getattr(selector, "document_bytes", DOCUMENT_BYTES) for selector in selectors), default=DOCUMENT_BYTES)


def _activity_of(selector: Selector) -> str:
    return getattr(selector, "activity", "choosing documents")


def apply_selectors(runner: Runner, selection: Selection, selectors: Sequence[Selector]) -> Selection:
    documents = sum(span.documents for span in selection.spans)
    for activity, group in groupby(selectors if selection.spans else (), _activity_of):
        neighbours = list(group)
        rounds = sum(getattr(selector, "rounds", 1) for selector in neighbours)
        with runner.progress.activity(activity, documents, "documents", rounds):
            for selector in neighbours:
                selection = selector.apply(runner, selection)
    return selection
