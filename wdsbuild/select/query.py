"""--where and --repeat on a token store: the selectors that evaluate an expression over its attributes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wdsbuild.curate.columns import Evaluated, holds, numbers
from wdsbuild.curate.expression import Expression
from wdsbuild.errors import InputError, UsageError
from wdsbuild.execution.runner import Runner
from wdsbuild.fingerprints import digest
from wdsbuild.options.table import TRAIN
from wdsbuild.read.attributes import CELL, DROPPED, TEXT, Attribute
from wdsbuild.read.documents import BAD_RECORD, FILTERED
from wdsbuild.rows import Array, offsets_of
from wdsbuild.select.sampling import NOT_SAMPLED, chances
from wdsbuild.select.selection import KEPT, Assignments, Cause, Selection, Span
from wdsbuild.store.tokens import TokenStore

MOST_USES = 1000


@dataclass(frozen=True)
class Query:
    """An expression, and the attribute that each of its names means."""

    expression: Expression
    attributes: Mapping[str, str]
    uses_measures: bool
    """Whether a name means the size of a document."""

    def evaluate(self, how: Callable[..., Evaluated], store: TokenStore, documents: Array) -> Evaluated:
        """`how` is `holds` or `numbers`, and `documents` has the numbers of some of the store's."""
        columns = {name: self._column(store, name)[documents] for name in self.attributes}
        return how(self.expression, columns, len(documents))

    def _column(self, store: TokenStore, name: str) -> Attribute:
        """Cells of CSV that spell numbers are still texts to an expression such as year == "2020", as when read."""
        attribute = self.attributes[name]
        forms = store.forms.get(attribute, ())
        are_cells = any(form.endswith(CELL) for form in forms) and all(form.endswith((CELL, DROPPED)) for form in forms)
        return store.attribute(attribute, TEXT if are_cells and name in self.expression.term.used_as_text else None)


@dataclass(frozen=True)
class Queries:
    """The queries of one source. Its parts differ in them, since some may have been filtered as they were read."""

    of_text: Sequence[Query]
    of_stores: Mapping[str, Sequence[Query]]
    """By the folder of a store's sections."""
    skips_faults: bool = False
    """Whether a document on which --where cannot be evaluated is dropped as a bad record. If not, it is an error."""

    @property
    def fingerprints(self) -> list[str]:
        """Of the queries of each part, in order."""
        parts = (self.of_text, *self.of_stores.values())
        return [digest([query.expression.cause for query in part], self.skips_faults) for part in parts]

    def of(self, section: TokenStore) -> Sequence[Query]:
        return self.of_stores.get(section.folders[section.sections["folder"][0]].url, self.of_text)

    def count_for_limit(self, section: TokenStore) -> Array:
        """Whether --limit counts each document. As from text, it comes after every --where but one on measures."""
        passing = np.arange(section.total("documents"))
        for query in self.of(section):
            if not query.uses_measures:
                passing = passing[query.evaluate(holds, section, passing).values]
        return np.isin(np.arange(section.total("documents")), passing)


def _sections(span: Span) -> Iterator[tuple[int, TokenStore]]:
    """Each section that has documents, after the number of its first one. One at a time keeps memory flat."""
    for index, first in enumerate(offsets_of(span.store.sections["documents"])[:-1].tolist()):
        if span.store.sections["documents"][index]:
            yield first, span.store[index : index + 1]


def _error_at(span: Span, document: int, problem: str) -> InputError:
    (origin,) = span.as_originals(np.array([document]))
    return InputError(f"{origin.text}: {problem}")


@dataclass(frozen=True)
class Filter:
    """--where. It runs first."""

    sources: Mapping[int, Queries]
    activity = "filtering"
    is_by_document = True
    document_bytes = 384
    """Every document may get a cause."""

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        assigners = [partial(_filtered, span, self.sources.get(span.source)) for span in selection.spans]
        return selection.reassigned(runner, "filter", assigners)


def _filtered(span: Span, queries: Queries | None) -> Assignments:
    assignments = span.assignments()
    if queries is None:
        return assignments
    for first, section in _sections(span):
        passing = np.arange(section.total("documents"))
        for query in queries.of(section):
            passes, faults = query.evaluate(holds, section, passing)
            fails = ~passes
            if faults:
                bad = passing[list(faults)] + first
                problems = list(map(str, faults.values()))
                if not queries.skips_faults:
                    remedy = "To go on past bad records, pass --on-error skip."
                    raise _error_at(span, bad[0], f"{problems[0]}. {remedy}")
                _drop(assignments, bad, BAD_RECORD, [Cause(f"{query.expression.cause} cannot be evaluated")] * len(bad))
                fails[list(faults)] = False
            _drop(assignments, passing[fails] + first, FILTERED, [Cause(query.expression.cause)] * int(fails.sum()))
            passing = passing[passes]
    return assignments


def _drop(assignments: Assignments, documents: Array, reason: str, causes: Sequence[Cause]) -> None:
    """Routing has dropped or truncated some already. From text they would not have got that far."""
    table = assignments.table
    table["reason"][documents] = KEPT
    table["trimmed"][documents] = table["length"][documents]
    assignments.drop(documents, reason, causes)


@dataclass(frozen=True)
class Repeat:
    """--repeat. It runs last, and sets the uses of the documents that are kept in train."""

    sources: Mapping[int, Queries]
    seed: int
    activity = "repeating documents"
    is_by_document = True

    def apply(self, runner: Runner, selection: Selection) -> Selection:
        train = selection.splits.index(TRAIN)
        assigners = [
            partial(_repeated, span, self.sources.get(span.source), train, self.seed) for span in selection.spans
        ]
        return selection.reassigned(runner, "repeat", assigners)


def _repeated(span: Span, queries: Queries | None, train: int, seed: int) -> Assignments:
    assignments = span.assignments()
    if queries is None:
        return assignments
    table = assignments.table
    kept = assignments.kept(train)
    for first, section in _sections(span):
        start, stop = kept.searchsorted([first, first + section.total("documents")])
        documents = kept[start:stop]
        (query,) = queries.of(section)
        counts, faults = query.evaluate(numbers, section, documents - first)
        for index, fault in faults.items():
            raise _error_at(span, documents[index], f"{fault}. Mend the expression.")
        for index in np.flatnonzero(~((counts >= 0) & (counts <= MOST_USES))).tolist():
            raise _error_at(span, documents[index], f"{query.expression.cause} {_wrong_count(counts[index])}")
        whole = np.floor(counts)
        table["uses"][documents] = whole + (chances(table["routing"][documents], seed, "repeat") < counts - whole)
    assignments.drop(kept[table["uses"][kept] == 0], NOT_SAMPLED)
    return assignments


def refuse_wrong_constant(text: str) -> None:
    """A --repeat without names is the same for every document, so it can be checked before any is read."""
    repeat = Expression(text, "--repeat")
    if repeat.names:
        return
    (count,), faults = numbers(repeat, {}, 1)
    if faults:
        raise UsageError(f"{faults[0]}. Mend the expression.")
    if not 0 <= count <= MOST_USES:
        raise UsageError(f"{repeat.cause} {_wrong_count(count)}")


def _wrong_count(count: float) -> str:
    if np.isnan(count):
        return "gives null, and no count. Give every document one, as in 'weight|default(1)' or '2 if ok else 1'."
    return f"gives {count:g}, but a count must be from 0 to {MOST_USES:,}. Mend the expression."
