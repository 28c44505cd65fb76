"""The funnel of each source. A volume's task counts its fates, and the driver adds them up."""

from collections.abc import Mapping, Sequence

import numpy as np

from wdsbuild import storage
from wdsbuild.dataset.provenance.funnel import FUNNEL, Example, Fate, Funnel, encode
from wdsbuild.dataset.provenance.tables import Texts
from wdsbuild.pipeline.select.spans import Verdicts
from wdsbuild.rows import Array
from wdsbuild.tokens.columns import Records

_EXAMPLES = 3
"""How many records of each fate the report shows."""
_NOT_SHOWN = ("kept", "not_sampled", "over_limit")

Fates = dict[str, Fate]


def fates_of(fates: Texts, details: Mapping[int, str], records: Records, numbers: Array, verdicts: Verdicts) -> Fates:
    """The first four arguments go by a volume's records, and `verdicts` by its documents."""
    files = np.repeat(np.arange(len(records.files)), records.counts)
    documents = np.full(records.total, -1)
    documents[records.document_positions()] = np.arange(len(verdicts.table))

    def example(row: int) -> Example:
        cause = verdicts.causes.get(int(documents[row]))
        origin = f"{records.files[files[row]]}, record {numbers[row]}".encode(errors="backslashreplace").decode()
        return Example(origin, details.get(row), is_copy=cause is not None and cause.original is not None)

    found: Fates = {}
    for code, fate in enumerate(fates.values):
        rows = np.flatnonzero(fates.codes == code)
        if len(rows):
            found[fate] = Fate(len(rows), [] if fate in _NOT_SHOWN else list(map(example, rows[:_EXAMPLES].tolist())))
    return found


def write_funnels(folder: str, names: Sequence[str], volumes: Sequence[tuple[int, Fates]]) -> None:
    """`names` are those of the sources, and `volumes` has the source and the fates of each volume."""
    funnels = [Funnel(name) for name in names]
    for source, fates in volumes:
        for name, own in fates.items():
            fate = funnels[source].fates.setdefault(name, Fate())
            fate.records += own.records
            fate.examples += own.examples[: _EXAMPLES - len(fate.examples)]
    for funnel in funnels:
        funnel.fates = dict(sorted(funnel.fates.items()))
    storage.write(storage.join(folder, FUNNEL), encode(funnels))
