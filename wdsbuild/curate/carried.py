"""Values of fields that one step takes from the records, and that a batch carries to a later step."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from wdsbuild.read.batch import Batch
from wdsbuild.read.documents import Tally
from wdsbuild.read.mappers import as_fields, field

Values = dict[str, object]
"""Of one record, by path."""


def values_at(record: object, paths: Iterable[str], text_key: str) -> Values:
    """The value at each of `paths` that a record has."""
    fields = as_fields(record, text_key)
    values = {}
    for path in paths:
        try:
            values[path] = field(fields, path)
        except KeyError:
            continue
    return values


def put(batch: Batch, name: str, values: Sequence[Values]) -> Batch:
    """The batch with these values for its documents. They travel as a vector, which no table shows."""
    return batch.with_attribute(name, np.array(values, object).reshape(-1, 1))


def take(batch: Batch, name: str) -> tuple[Batch, list[Values]]:
    """The inverse of `put`, for the documents that are left."""
    others = dict(batch.attributes)
    values = others.pop(name).ravel().tolist()
    return replace(batch, attributes=others), values


def with_notes(batch: Batch, more: Tally) -> Batch:
    notes = Tally()
    notes.add(batch.notes or Tally())
    notes.add(more)
    return replace(batch, notes=notes)
