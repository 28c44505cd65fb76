"""The selectors that keep train and the held-out splits apart: within this build, and from earlier datasets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wdsbuild.dataset.earlier import Earlier
from wdsbuild.execution.runner import Runner
from wdsbuild.options.table import TRAIN
from wdsbuild.rows import Array
from wdsbuild.select.matching import NEAR_COPY_ROUNDS, SAME_TEXT_ROUNDS, MatchFinder, Search, hashes_of
from wdsbuild.select.selection import Assignments, Cause, Drops, Selection, Span

_EXCLUDED = "excluded"


@dataclass(frozen=True)
class _Origin:
    """The earlier dataset that a reference is a part of."""

    name: str
    is_excluded: bool


@dataclass(frozen=True)
class _Before:
    datasets: Sequence[Earlier]
    thresholds: Mapping[int, float]
    """For each source whose near-copies count too, the similarity from which they do."""

    @property
    def rounds(self) -> int:
        return SAME_TEXT_ROUNDS + (NEAR_COPY_ROUNDS if self.thresholds else 0) + 1

    def matches(self, search: Search, *, trained: bool) -> tuple[list[MatchFinder], list[_Origin]]:
        """A finder for each span, and the origin of each reference. Those of excluded datasets come first."""
        datasets = sorted(self.datasets, key=lambda dataset: not dataset.is_excluded)
        parts = [(dataset, texts) for dataset in datasets for texts in dataset.texts(trained=trained)]
        references = [texts for _, texts in parts]
        matches = [search.same_texts(references)]
        if self.thresholds and references:
            matches.append(search.near_copies(references, self.thresholds))
        return search.finders(matches), [_Origin(dataset.name, dataset.is_excluded) for dataset, _ in parts]


@dataclass(frozen=True)
class TrainedBefore(_Before):
    """What an earlier dataset trained on is not held out: it goes to train, or is dropped from a given split."""

    is_routed: bool
    """False if the splits are given."""
    activity = "finding text trained on before"

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        finders, origins = self.matches(Search(runner, selection, "after"), trained=True)
        train = selection.splits.index(TRAIN) if TRAIN in selection.splits else -1
        assigners = [
            partial(_trained_before, span, find, origins, train, self.is_routed)
            for span, find in zip(selection.spans, finders)
        ]
        return selection.reassigned(runner, "after", assigners)


def _trained_before(
    span: Span, find: MatchFinder, origins: Sequence[_Origin], train: int, is_routed: bool
) -> Assignments:
    assignments = span.assignments()
    documents, references = find()
    if is_routed:
        assignments.table["split"][documents] = train
        assignments.table["stays"][documents] = True
    in_train = assignments.table["split"][documents] == train
    is_excluded = np.array([origin.is_excluded for origin in origins], bool)[references]
    for reason, chosen in ((_EXCLUDED, in_train & is_excluded), ("trained_before", ~in_train)):
        assignments.drop(documents[chosen], reason, [Cause(origins[number].name) for number in references[chosen]])
    return assignments


@dataclass(frozen=True)
class HeldOutBefore(_Before):
    """What an earlier dataset held out is dropped from train."""

    activity = "keeping held-out text out of train"

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        finders, origins = self.matches(Search(runner, selection, "after", TRAIN), trained=False)
        causes = [(_EXCLUDED if origin.is_excluded else "held_out_before", origin.name) for origin in origins]
        return selection.without(runner, "after", [partial(_drops, find, causes) for find in finders])


@dataclass(frozen=True)
class HeldOutHere:
    """What this build holds out is dropped from train."""

    columns: Sequence[str]
    """Two documents count as one if they agree in any of these."""
    activity = "keeping held-out text out of train"
    rounds = SAME_TEXT_ROUNDS + 1

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        references = [
            _HeldOut(span, split, self.columns)
            for span, counts in zip(selection.spans, selection.counts)
            for split in counts
            if selection.splits[split] != TRAIN
        ]
        search = Search(runner, selection, "overlap", TRAIN)
        finders = search.finders([search.same_texts(references, self.columns)])
        causes = [("in_other_split", f"the split {selection.splits[one.split]}") for one in references]
        return selection.without(runner, "overlap", [partial(_drops, find, causes) for find in finders])


@dataclass(frozen=True)
class _HeldOut:
    """The documents that a span keeps for one held-out split."""

    span: Span
    split: int
    columns: Sequence[str]

    @property
    def most(self) -> int:
        return self.span.documents * len(self.columns)

    def hashes(self) -> Array:
        return hashes_of(self.span, self.span.assignments().kept(self.split), self.columns)


def _drops(find: MatchFinder, causes: Sequence[tuple[str, str]]) -> Iterator[Drops]:
    """`causes` has the reason and the cause for each reference."""
    documents, references = find()
    for number in np.unique(references).tolist():
        reason, cause = causes[number]
        own = documents[references == number]
        yield Drops(reason, own, [Cause(cause)] * len(own))
