"""One token store for each source: the stores that it was given, and what was tokenized between them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from wdsbuild.execution.runner import Runner
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.source import Source
from wdsbuild.read.parser import ALL
from wdsbuild.store.columns import ROUTING
from wdsbuild.store.section import Counts, Summary
from wdsbuild.store.tokenize import Tokenized, Tokenizing, tokenize
from wdsbuild.store.tokens import CUT, LimitedSection, TokenStore, attribute_types
from wdsbuild.store.work_units import FileGroup


def tokenizing_of(job: Job) -> list[Tokenizing]:
    """What workers need of each source."""
    return [Tokenizing(one.parser, one.encoder, job.recipe.split_seed, job.runtime.flush_every) for one in job.sources]


def tokenize_sources(
    runner: Runner, job: Job, groups: Sequence[FileGroup], seen: Callable[[Summary], None] = lambda section: None
) -> list[Tokenized]:
    """The first half of a build, and all of `tokenize`. `seen` is shown each section as it is made."""
    activity = "tokenizing" if job.tokenizer else "reading"
    return join_sources(runner, job.sources, tokenize(runner, tokenizing_of(job), groups, seen, activity))


def join_sources(
    runner: Runner, sources: Sequence[Source], runs: Mapping[tuple[int, int], Tokenized]
) -> list[Tokenized]:
    """`runs` is what the tokenize stage made of the sources' files. The limits are applied to the stores here."""
    joined = []
    for number, source in enumerate(sources):
        parts = [runs.get((number, 0))]
        for run, store in enumerate(source.stores, 1):
            parts += [Tokenized(store.tokens, store.manifest.counts), runs.get((number, run))]
        whole = _concat([part for part in parts if part])
        joined.append(_within_limits(runner, source, whole) if source.stores and source.limits else whole)
    attribute_types([one.store for one in joined])  # Refuses an attribute with values of two types.
    return joined


def _concat(several: Sequence[Tokenized]) -> Tokenized:
    counts = Counts()
    for one in several:
        counts.add(one.counts)
    return Tokenized(TokenStore.concat([one.store for one in several]), counts)


def _within_limits(runner: Runner, source: Source, whole: Tokenized) -> Tokenized:
    """The sections as reading the text under the limits gives them."""
    assert source.limits is not None
    cuts = np.array(list(_cuts(whole.store, source, source.limits.most)), CUT)
    if not cuts["is_cut"].any():
        return whole
    store = replace(whole.store, sections=whole.store.sections[: len(cuts)].copy(), cuts=cuts)
    total = Counts()
    with runner.progress.stage("limit"), runner.progress.activity("applying --limit"):
        for index, section in enumerate(store):
            own = section.summary.counts
            if isinstance(section, LimitedSection):
                own = section.counts(source.encoder.unknown_id)
            store.sections[["records", "documents", "tokens"]][index] = (own.tally.read, own.documents, own.tokens)
            total.add(own)
    total.tally.passed_over = whole.counts.tally.passed_over
    total.tally.passed_over_names = whole.counts.tally.passed_over_names
    return Tokenized(store, total)


def _cuts(store: TokenStore, source: Source, most: Mapping[str, int]) -> Iterator[np.void]:
    """The CUT of each section, until the limits are met. This is `Limits.apply`, on columns.

    A document that --where will drop does not count.
    """
    route = source.route
    threshold = math.ceil(route.share * 2**64) if route.held_out else 0
    taken: Counter[str] = Counter()
    for index, section in enumerate(store):
        (routing,) = section.documents(ROUTING)
        counts = (
            source.filters.count_for_limit(store[index : index + 1]) if source.filters else np.ones(len(routing), bool)
        )
        splits = (routing < np.uint64(threshold)).astype(int)
        surplus = np.zeros(len(routing), bool)
        all_are_full = np.ones(len(routing), bool)
        room = [0, 0]
        for number, split in enumerate(route.splits):
            is_own = splits == number
            so_far = taken[split] + np.cumsum(is_own & counts)
            surplus |= is_own & (so_far - counts >= most.get(split, np.inf))
            all_are_full &= so_far >= most.get(split, np.inf)
            taken[split] += int(np.count_nonzero(is_own & counts))
            room[number] = int(np.count_nonzero(is_own & ~surplus))
        ends = np.flatnonzero(all_are_full | (taken[ALL] + np.cumsum(counts & ~surplus) >= most.get(ALL, np.inf)))
        taken[ALL] += int(np.count_nonzero(counts & ~surplus))
        is_last = len(ends) > 0
        cut = np.zeros(1, CUT)
        if is_last or surplus.any():
            documents = int(ends[0]) + 1 if is_last else len(routing)
            cut[0] = (True, documents, is_last, threshold, room, section.summary.counts.tokens)
        yield cut[0]
        if is_last:
            return
