"""--group-by: the documents with one value of an attribute share a routing value, and so go everywhere together."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wdsbuild.dataset.earlier import Earlier
from wdsbuild.dataset.provenance.contents import VolumeTexts
from wdsbuild.execution.runner import Runner
from wdsbuild.options.table import TRAIN
from wdsbuild.read.attributes import TEXT, Attribute
from wdsbuild.rows import Array
from wdsbuild.select.matching import GROUP, SAME_TEXT_ROUNDS, MatchFinder, Reference, Search
from wdsbuild.select.selection import Assignments, Cause, Drops, Selection, Span
from wdsbuild.store.columns import hashes_of


def group_routing(groups: Attribute, own: Array, split_seed: int) -> Array:
    """The routing value of each document's group. One with no value keeps its `own`."""
    if groups.type == TEXT:
        names, which = list(groups.texts), groups.values[groups.is_valid]
    else:
        distinct, which = np.unique(groups.values[groups.is_valid], return_inverse=True)
        names = list(map(_name_of, distinct.tolist()))
    routing = own.copy()
    hashes = hashes_of([f"group\0{name}" for name in names], split_seed)[:, 0]
    routing[groups.is_valid] = hashes[which]
    return routing


def _name_of(value: float) -> str:
    """7, 7.0 and "7" are one group, since a value's type depends on the others in its source."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


@dataclass(frozen=True)
class _EarlierGroups:
    """The groups of some documents of an earlier dataset, by the routing values that they have in this build."""

    dataset: str
    texts: VolumeTexts
    field: str
    split_seed: int

    @property
    def most(self) -> int:
        return self.texts.most

    def hashes(self) -> Array:
        groups = self.texts.attribute(self.field)
        routing = group_routing(groups, np.zeros(len(groups.values), np.uint64), self.split_seed)
        return routing[routing > 0]  # A document without a value has kept its 0.


@dataclass(frozen=True)
class _GroupsBefore:
    datasets: Sequence[Earlier]
    fields: Collection[str]
    """Those that this build's sources are grouped by."""
    split_seed: int
    rounds = SAME_TEXT_ROUNDS + 1

    def earlier_groups(self, *, trained: bool) -> list[_EarlierGroups]:
        return [
            _EarlierGroups(dataset.name, texts, field, self.split_seed)
            for dataset in self.datasets
            for texts, field in dataset.grouped_texts(self.fields, trained=trained)
        ]


@dataclass(frozen=True)
class GroupsStay(_GroupsBefore):
    """A group stays in train if an earlier dataset trained on it, or on any document that it has here."""

    is_routed: bool
    """False if the splits are given. The group is then dropped from those that are held out."""
    activity = "finding text trained on before"

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        search = Search(runner, selection, "groups")
        references: list[Reference] = [*map(_Staying, selection.spans), *self.earlier_groups(trained=True)]
        finders = search.finders([search.same_texts(references, [GROUP])])
        train = selection.splits.index(TRAIN) if TRAIN in selection.splits else -1
        assigners = [
            partial(_with_groups_staying, *pair, train, self.is_routed) for pair in zip(selection.spans, finders)
        ]
        return selection.reassigned(runner, "groups", assigners)


@dataclass(frozen=True)
class _Staying:
    """The groups of the documents of a span that an earlier dataset trained on."""

    span: Span

    @property
    def most(self) -> int:
        return self.span.documents

    def hashes(self) -> Array:
        table = self.span.assignment_table(0, self.span.documents)
        return np.unique(table["routing"][table["stays"]])


def _with_groups_staying(span: Span, find: MatchFinder, train: int, is_routed: bool) -> Assignments:
    assignments = span.assignments()
    documents, _ = find()
    if is_routed:
        assignments.table["split"][documents] = train
        assignments.table["stays"][documents] = True
    assignments.drop(documents[assignments.table["split"][documents] != train], "trained_before")
    return assignments


@dataclass(frozen=True)
class GroupsHeldOutBefore(_GroupsBefore):
    """Drops from train the new documents of the groups that an earlier dataset held out."""

    activity = "keeping held-out text out of train"

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        references = self.earlier_groups(trained=False)
        search = Search(runner, selection, "groups", TRAIN)
        finders = search.finders([search.same_texts(references, [GROUP])])
        datasets = [reference.dataset for reference in references]
        return selection.without(runner, "groups", [partial(_held_out_before, find, datasets) for find in finders])


def _held_out_before(find: MatchFinder, datasets: Sequence[str]) -> Iterator[Drops]:
    documents, references = find()
    yield Drops("held_out_before", documents, [Cause(datasets[number]) for number in references])
