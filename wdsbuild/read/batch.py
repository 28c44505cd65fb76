"""Batch, in which documents travel from a file to the encoder, and Step, which curates a batch."""

import copy
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Annotated, TypeVar, cast

import msgspec
import numpy as np

from wdsbuild.errors import BadData, UsageError
from wdsbuild.read.attributes import MAX_ATTRIBUTE_CHARACTERS, are_plain, plain
from wdsbuild.read.documents import BAD_RECORD, MAX_PROBLEMS, Content, Rendered, Several, Skip, Skipped, Tally
from wdsbuild.read.formats.records import too_deep
from wdsbuild.read.mappers import Mapper, is_null, text_key_of, value_at, values_at
from wdsbuild.read.remarks import bounded
from wdsbuild.rows import Array, offsets_of

Item = TypeVar("Item")

OVER_LIMIT = "over_limit"

SCALARS: dict[str, object] = {
    "integer": Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
    "number": float,
    "boolean": bool,
    "text": Annotated[str, msgspec.Meta(max_length=MAX_ATTRIBUTE_CHARACTERS)],
}
"""The types of the attributes that have one value, or None, for each document. documents/ shows these."""


class Step(ABC):
    """Takes a batch and returns one. It may drop documents with a reason, rewrite them, or add attributes."""

    fields: tuple[str, ...] | None = ()
    """The paths of the fields that it reads, each of which some record must have. None if it rewrites whole records."""
    option = "--where"
    """What an error says has asked for `fields`."""
    optional_fields: tuple[str, ...] = ()
    """The paths of the fields that it reads if they are there."""

    @property
    def on_records(self) -> bool:
        """Whether it is given `Batch.records`. Such steps run first. The others are given `Batch.contents`."""
        return self.fields != ()

    @property
    def attributes(self) -> Mapping[str, str]:
        """The type of each attribute that it adds: one of SCALARS, or the NumPy dtype of a vector of fixed length.

        A dropped record keeps its values. So a text must be a label, such as a language, and never quote the document.
        """
        return {}

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Differs wherever its results may, so that a resume reuses no work of another step."""

    @abstractmethod
    def __call__(self, batch: "Batch", /) -> "Batch": ...

    @property
    def spans_files(self) -> bool:
        """Whether the batches of several small files should be given to `on_several` together."""
        return False

    def on_several(self, batches: Sequence["Batch"]) -> list["Batch"]:
        return list(map(self, batches))


@dataclass(slots=True)
class Batch:
    """Consecutive records of one file: the documents that they give, as columns, and the records that were dropped.

    A *position* counts all the records from 0. An *index* counts the documents that are left.
    """

    file: str
    size: int
    """Roughly the records' uncompressed bytes."""
    stored: int = 0
    """The input's stored bytes that were consumed for them."""
    count: int = 0
    """How many records there are, dropped ones included."""

    # By index.
    records: list[object] = field(default_factory=list)
    """Each document's fields. Empty once the steps on records have run."""
    contents: list[Content] = field(default_factory=list)
    """What will be encoded. Empty before `with_contents`."""
    attributes: dict[str, Array] = field(default_factory=dict)
    """By name, a row for each document."""
    has_cells: bool = False
    """Whether the texts in its records' fields are cells, which may spell numbers."""

    # By position.
    skipped: list[Skipped] = field(default_factory=list)
    """The records that were dropped."""
    ids: list[str | None] = field(default_factory=list)
    """For each record; or empty, without --id-key."""
    surrogates: dict[int, int] = field(default_factory=dict)
    """How many lone surrogates became U+FFFD."""
    repeats: list[int] = field(default_factory=list)
    """The positions that stand for a further document of the record before them."""
    dropped_attributes: dict[str, dict[int, object]] = field(default_factory=dict)
    """By name, the values that records had when they were dropped."""

    notes: Tally | None = None
    """What was met besides records: a bad file, a file that is no data, a reason to warn, or a field."""

    # Only while the steps on records run.
    mapper: Mapper | None = None
    kept_fields: tuple[str, ...] = ()
    """The paths that --keep names."""
    stops_at_fault: bool = False
    """Whether a bad record ends the batch. Otherwise it is dropped."""
    faults: dict[int, BadData] = field(default_factory=dict)
    """By position, what is wrong with the first bad records."""

    def positions(self) -> list[int]:
        """The position of each document."""
        skipped = {record.position for record in self.skipped}
        return [position for position in range(self.count) if position not in skipped]

    def drop(self, indexes: Sequence[int], reason: str, details: Sequence[str] = ()) -> "Batch":
        """The batch without these documents, which the ledger counts under `reason`. Each may have a detail."""
        return self._without({index: (reason, detail) for index, detail in zip_longest(indexes, details)})

    def with_attribute(self, name: str, values: Sequence[object] | Array) -> "Batch":
        """The batch with a value of this attribute for each document."""
        column = values if isinstance(values, np.ndarray) else np.fromiter(values, object, len(values))
        return replace(self, attributes=self.attributes | {name: column})

    def apply(self, function: Callable[[object], Item]) -> tuple["Batch", list[Item]]:
        """Call `function` on each record. Returns the batch that is left, and a result for each of its documents.

        `function` raises Skip to drop a record, and BadData if it is wrong.
        """
        results = []
        dropped: dict[int, tuple[str, str | None]] = {}
        faults: dict[int, BadData] = {}
        for index, record in enumerate(self.records):
            try:
                results.append(function(record))
            except Skip as skip:
                dropped[index] = (skip.reason, skip.detail)
            except (BadData, RecursionError) as error:
                # The copy has no traceback, which would keep the records in memory.
                fault = copy.copy(error) if isinstance(error, BadData) else too_deep()
                if self.stops_at_fault:
                    position = self.positions()[index]
                    return replace(self._without(dropped).before(position), faults={position: fault}), results
                dropped[index] = (BAD_RECORD, str(fault))
                if len(faults) < MAX_PROBLEMS:
                    faults[index] = fault
        positions = self.positions() if faults else []
        placed = {positions[index]: fault for index, fault in faults.items()}
        return replace(self._without(dropped), faults=self.faults | placed), results

    def map_records(self, function: Callable[[object], object]) -> "Batch":
        """The batch with each record replaced by what `function` returns. That may raise, as for `apply`."""
        batch, records = self.apply(function)
        return replace(batch, records=records, contents=[])

    def with_contents(self) -> "Batch":
        """The batch with the content of each record. Those that have none, such as an empty text, are dropped."""
        if self.contents or self.mapper is None:
            return self
        if (text_key := text_key_of(self.mapper)) and self.records and type(self.records[0]) is dict:
            with suppress(BadData):
                texts = values_at(self.records, text_key)
                if set(map(type, texts)) == {str} and all(texts):
                    return replace(self, contents=texts)
        batch, contents = self.apply(self.mapper)
        return replace(batch, contents=contents)

    def with_kept_fields(self) -> "Batch":
        """The batch with an attribute for each of `kept_fields`. A record whose value cannot be one is bad."""
        batch = self
        for path in self.kept_fields:
            try:
                values = values_at(batch.records, path)
            except BadData:
                values = None
            if values is None or not are_plain(values):
                batch, values = batch.apply(partial(_kept_value, path))
            batch = batch.with_attribute(path, values)
        return replace(batch, kept_fields=())

    def flattened(self) -> "Batch":
        """The batch with a position for each document of a record that gave several. It must have no `records`."""
        if Several not in set(map(type, self.contents)):
            return self
        documents = [content.documents if isinstance(content, Several) else [content] for content in self.contents]
        counts = list(map(len, documents))
        copies = np.ones(self.count, np.int64)
        copies[self.positions()] = counts
        *moved, count = offsets_of(copies).tolist()
        return replace(
            self,
            count=count,
            contents=[document for own in documents for document in own],
            attributes={name: np.repeat(values, counts, axis=0) for name, values in self.attributes.items()},
            skipped=[record._replace(position=moved[record.position]) for record in self.skipped],
            ids=[id for id, times in zip(self.ids, copies.tolist()) for _ in range(times)],
            surrogates={moved[position]: found for position, found in self.surrogates.items()},
            repeats=np.delete(np.arange(count), moved).tolist(),
            dropped_attributes={
                name: {moved[position]: value for position, value in values.items()}
                for name, values in self.dropped_attributes.items()
            },
        )

    def head(self, documents: int) -> "Batch":
        """The records up to the one that gives the last of the first `documents` documents."""
        return self.before(self.positions()[documents - 1] + 1)

    def tally(self) -> Tally:
        tally = Tally(read=self.count, surrogates=sum(self.surrogates.values()))
        if self.notes:
            tally.add(self.notes)
        for record in self.skipped:
            tally.skip(record)
        if self.contents and hasattr(self.contents[0], "remarks"):
            rendered = cast(list[Rendered], self.contents)
            tally.remarks = bounded(Counter(remark for one in rendered for remark in one.remarks))
        return tally

    def before(self, stop: int) -> "Batch":
        """The records at the positions before `stop`."""
        skipped = self.skipped[: bisect_left(self.skipped, stop, key=lambda record: record.position)]
        documents = stop - len(skipped)
        return replace(
            self,
            count=stop,
            records=self.records[:documents],
            contents=self.contents[:documents],
            attributes={name: values[:documents] for name, values in self.attributes.items()},
            skipped=skipped,
            ids=self.ids[:stop],
            surrogates={position: found for position, found in self.surrogates.items() if position < stop},
            repeats=[position for position in self.repeats if position < stop],
            dropped_attributes={
                name: {position: value for position, value in values.items() if position < stop}
                for name, values in self.dropped_attributes.items()
            },
        )

    def _without(self, dropped: Mapping[int, tuple[str, str | None]]) -> "Batch":
        """`dropped` has a reason and a detail, by index."""
        if not dropped:
            return self
        positions = self.positions()
        skipped = [Skipped(positions[index], reason, detail) for index, (reason, detail) in dropped.items()]
        return replace(
            self,
            records=_omitting(self.records, dropped),
            contents=_omitting(self.contents, dropped),
            attributes={name: np.delete(values, list(dropped), axis=0) for name, values in self.attributes.items()},
            skipped=sorted([*self.skipped, *skipped]),
            dropped_attributes=self._dropped_attributes(
                {index: positions[index] for index, (reason, _) in dropped.items() if reason != OVER_LIMIT}
            ),
        )

    def _dropped_attributes(self, positions: Mapping[int, int]) -> dict[str, dict[int, object]]:
        """With the values of these documents too, whose positions are given by index."""
        found = {name: dict(values) for name, values in self.dropped_attributes.items()}
        for name in {*self.kept_fields, *(name for name, values in self.attributes.items() if values.ndim == 1)}:
            column = self.attributes.get(name)
            own = found.setdefault(name, {})
            for index, position in positions.items():
                with suppress(BadData):
                    own[position] = plain(value_at(self.records[index], name) if column is None else column[index])
        return found


def _kept_value(path: str, record: object) -> object:
    value = value_at(record, path)
    try:
        return plain(value)
    except BadData as fault:
        raise BadData(f"--keep {path} cannot keep {fault}") from None


def _omitting(items: list[Item], indexes: Collection[int]) -> list[Item]:
    return [item for index, item in enumerate(items) if index not in indexes]


def run_steps(steps: Sequence[Step], batches: list[Batch]) -> list[Batch]:
    """Run each step in turn, and check that it gives the attributes that it declares."""
    for step in steps:
        batches = step.on_several(batches)
        for name, kind in step.attributes.items():
            batches = [batch.with_attribute(name, _checked_attribute(batch, name, kind)) for batch in batches]
    return batches


def _checked_attribute(batch: Batch, name: str, kind: str) -> Sequence[object] | Array:
    values = batch.attributes.get(name, np.zeros(0))
    documents = batch.count - len(batch.skipped)
    if len(values) != documents:
        raise UsageError(f"A step gave {len(values):,} values of {name} for {documents:,} documents. Mend the step.")
    if kind not in SCALARS:
        return values
    try:
        scalars = [value.item() if isinstance(value, np.generic) else value for value in values.tolist()]
        scalars = [None if is_null(value) else value for value in scalars]
        return cast(list[object], msgspec.convert(scalars, list[SCALARS[kind] | None]))  # type: ignore
    except msgspec.ValidationError as error:
        raise UsageError(f"A step gave a value of {name} that is no {kind}: {error}. Mend the step.") from None


def merge_attributes(several: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """The type of each attribute that any of several steps adds. A name may have only one."""
    merged: dict[str, str] = {}
    for attributes in several:
        for name, kind in attributes.items():
            if merged.setdefault(name, kind) != kind:
                raise UsageError(f"The attribute {name} has two types: {merged[name]} and {kind}. Rename one of them.")
    return merged
