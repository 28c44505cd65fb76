"""The funnel of each source. A volume's task counts its fates, and the driver adds them up."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from wdsbuild import storage
from wdsbuild.dataset.provenance.funnel import FUNNEL, Example, Fate, Funnel, encode
from wdsbuild.dataset.provenance.tables import Texts
from wdsbuild.read.documents import FILTERED
from wdsbuild.read.remarks import bounded_details
from wdsbuild.rows import Array
from wdsbuild.select.sampling import NOT_SAMPLED
from wdsbuild.select.selection import Assignments
from wdsbuild.store.columns import Records

_EXAMPLES = 3
"""How many records of each fate the report shows."""
_EXAMPLES_OF_A_RULE = 2
_RULES_WITH_EXAMPLES = 30
"""Filtered records are shown by rule, for the commonest rules."""
_NOT_SHOWN = ("kept", NOT_SAMPLED, "over_limit")

Fates = dict[str, Fate]


def fates_of(
    fates: Texts, details: Mapping[int, str], records: Records, numbers: Array, assignments: Assignments
) -> Fates:
    """The first four arguments go by a volume's records, and `assignments` by its documents."""
    files = np.repeat(np.arange(len(records.files)), records.counts)
    documents = np.full(records.total, -1)
    documents[records.document_positions()] = np.arange(len(assignments.table))

    def example(row: int) -> Example:
        cause = assignments.causes.get(int(documents[row]))
        origin = f"{records.files[files[row]]}, record {numbers[row]}".encode(errors="backslashreplace").decode()
        return Example(origin, details.get(row), is_copy=cause is not None and cause.original is not None)

    found: Fates = {}
    for code, fate in enumerate(fates.values):
        rows = np.flatnonzero(fates.codes == code)
        if len(rows):
            found[fate] = Fate(len(rows), [] if fate in _NOT_SHOWN else list(map(example, rows[:_EXAMPLES].tolist())))
            if fate == FILTERED:
                found[fate].details = bounded_details(Counter(filter(None, map(details.get, rows.tolist()))))
                rules = [details.get(row) for row in rows.tolist()]
                found[fate].examples = [example(int(rows[n])) for n in _first_by_rule(rules, found[fate].details)]
    return found


def _first_by_rule(rules: Sequence[str | None], counts: Mapping[str, int]) -> Iterator[int]:
    """The positions of the first records of each common rule, and of the first that have no rule."""
    room = dict.fromkeys([None, *dict(Counter(counts).most_common(_RULES_WITH_EXAMPLES))], _EXAMPLES_OF_A_RULE)
    for position, rule in enumerate(rules):
        if room.get(rule):
            room[rule] -= 1
            yield position


def filtered_by_detail(volumes: Iterable[Fates]) -> dict[str, int]:
    """How many of the filtered records of these volumes have each detail."""
    counts: dict[str, int] = {}
    for fates in volumes:
        if FILTERED in fates:
            counts = bounded_details(Counter(counts) + Counter(fates[FILTERED].details))
    return counts


def write_funnels(folder: str, names: Sequence[str], volumes: Sequence[tuple[int, Fates]]) -> None:
    """`names` are those of the sources, and `volumes` has the source and the fates of each volume."""
    funnels = [Funnel(name) for name in names]
    for source, fates in volumes:
        for name, own in fates.items():
            fate = funnels[source].fates.setdefault(name, Fate())
            fate.records += own.records
            fate.details = bounded_details(Counter(fate.details) + Counter(own.details))
            examples = fate.examples + own.examples
            if name == FILTERED:
                fate.examples = [examples[n] for n in _first_by_rule([one.detail for one in examples], fate.details)]
            else:
                fate.examples = examples[:_EXAMPLES]
    for funnel in funnels:
        funnel.fates = dict(sorted(funnel.fates.items()))
    storage.write(storage.join(folder, FUNNEL), encode(funnels))
