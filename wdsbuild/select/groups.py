"""--group-by: the documents with one value of an attribute share a routing value, and so go everywhere together."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from wdsbuild.execution.runner import Runner
from wdsbuild.options.table import TRAIN
from wdsbuild.read.attributes import TEXT, Attribute
from wdsbuild.rows import Array
from wdsbuild.select.matching import GROUP, MatchFinder, Search
from wdsbuild.select.selection import Assignments, Cause, Drops, Selection, Span
from wdsbuild.store.columns import hashes_of


def group_routing(groups: Attribute, own: Array, split_seed: int) -> Array:
    """The routing value of each document's group. One with no value, or an empty text, keeps its `own`."""
    if groups.type == TEXT:
        names, which = list(groups.texts), groups.values[groups.is_valid]
    else:
        distinct, which = np.unique(groups.values[groups.is_valid], return_inverse=True)
        names = list(map(_name_of, distinct.tolist()))
    routing = own.copy()
    hashes = hashes_of([f"group\0{name}" for name in names], split_seed)[:, 0]
    is_named = np.array(list(map(bool, names)), bool)
    routing[groups.is_valid] = np.where(is_named[which], hashes[which], own[groups.is_valid])
    return routing


def _name_of(value: float) -> str:
    """7, 7.0 and "7" are one group, since a value's type depends on the others in its source."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


@dataclass(frozen=True)
class GroupsStay:
    """A group stays in train if an earlier dataset trained on any of its documents."""

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        search = Search(runner, selection, "groups")
        finders = search.finders([search.same_texts(list(map(_Staying, selection.spans)), [GROUP])])
        train = selection.splits.index(TRAIN)
        assigners = [partial(_with_groups_staying, *pair, train) for pair in zip(selection.spans, finders)]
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


def _with_groups_staying(span: Span, find: MatchFinder, train: int) -> Assignments:
    assignments = span.assignments()
    documents, _ = find()
    assignments.table["split"][documents] = train
    assignments.table["stays"][documents] = True
    return assignments


@dataclass(frozen=True)
class GroupsHeldOutBefore:
    """Drops from train the new documents of the groups that an earlier dataset held out."""

    cutoffs: Mapping[int, tuple[float, str]]
    """For each source: the highest cut-off of an earlier dataset that grouped and routed as it does, and its name."""

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        train = selection.splits.index(TRAIN)
        finders = [partial(_below, span, train, *self.cutoffs.get(span.source, (0, ""))) for span in selection.spans]
        return selection.without(runner, "groups", finders)


def _below(span: Span, train: int, cutoff: float, dataset: str) -> Iterator[Drops]:
    table = span.assignment_table(0, span.documents)
    documents = np.flatnonzero((table["split"] == train) & ~table["stays"] & (table["routing"] < cutoff * 2**64))
    yield Drops("held_out_before", documents, [Cause(dataset)] * len(documents))
