"""The steps that notice when a transform changes a kept field, which then has two values to filter by."""

from dataclasses import dataclass

import numpy as np

from wdsbuild.curate.carried import Values, put, take, values_at, with_notes
from wdsbuild.read.batch import Batch, Step
from wdsbuild.read.documents import Tally
from wdsbuild.read.mappers import is_null

_BEFORE = "before --transform"


def rewrite_warning(name: str) -> str:
    """A store records it, and each build from the store gives it again."""
    return (
        f'A --transform changed the field "{name}": the attribute has the new value. A --where sees that on a store '
        "or beside `tokens` or `bytes`, but otherwise the old one. To have both, give the new value another name."
    )


@dataclass(frozen=True)
class BeforeTransforms(Step):
    names: tuple[str, ...]
    text_key: str
    on_records = True
    fingerprint = "before transforms"

    def __call__(self, batch: Batch, /) -> Batch:
        batch, values = batch.apply(lambda record: values_at(record, self.names, self.text_key))
        return put(batch, _BEFORE, values)


@dataclass(frozen=True)
class AfterTransforms(Step):
    text_key: str
    on_records = True
    fingerprint = "after transforms"

    def __call__(self, batch: Batch, /) -> Batch:
        batch, before = take(batch, _BEFORE)
        olds = iter(before)
        batch, changed = batch.apply(lambda record: self._changed(next(olds), record))
        notes = Tally(warnings=[rewrite_warning(name) for name in sorted(set().union(*changed))])
        return with_notes(batch, notes)

    def _changed(self, old: Values, record: object) -> list[str]:
        new = values_at(record, old, self.text_key)
        return [name for name, value in old.items() if _differ(value, new.get(name))]


def _differ(old: object, new: object) -> bool:
    return old is not new and not (is_null(old) and is_null(new)) and not np.all(old == new)
