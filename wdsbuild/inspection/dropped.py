"""`wdsbuild inspect --dropped`: records that a dataset or a store left out, read again from its inputs."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TypedDict

import msgspec
import numpy as np

from wdsbuild import storage
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance.index import DOCUMENTS
from wdsbuild.dataset.provenance.lookup import Provenance
from wdsbuild.dataset.provenance.tables import Table
from wdsbuild.dataset.publish import load_inputs
from wdsbuild.errors import BadData, UsageError, printable, redact
from wdsbuild.read.attributes import attribute_name
from wdsbuild.read.documents import FILTERED, Origin, Skip
from wdsbuild.read.find.ours import is_store
from wdsbuild.read.mappers import TextMapper
from wdsbuild.read.places import InputLocations, Unreachable, records_at
from wdsbuild.store.manifest import OpenStore
from wdsbuild.terminal import one_line

_MOST_DETAILS = 40
"""How many details are listed for a reason that is unknown."""
_SHOWN_CHARACTERS = 2000
_FIELD_CHARACTERS = 200
"""A longer field is not shown beside the text."""


class DroppedRecord(TypedDict):
    file: str
    record: int
    id: str | None
    fate: str
    detail: str | None
    fields: dict[str, Any]
    """Its attributes, and its short fields other than the text."""
    text: str | None
    """As the input has it, before any transform. For a record with no text, its JSON."""
    unreachable: str | None
    """Why there is no text."""


class _Found(NamedTuple):
    """A dropped record, as the dataset or the store knows it."""

    source: int
    origin: Origin
    id: str | None
    fate: str
    detail: str | None
    attributes: dict[str, Any]


class _Reason:
    """A fate, or a detail or its start. It remembers the reasons that it was compared with."""

    def __init__(self, text: str) -> None:
        self._fate = text.replace(" ", "_")  # The summary writes a fate with spaces.
        self._start = text.lstrip("-")  # So that `where` stands for --where, which would be taken for a flag.
        self.matched = 0
        self.fates: Counter[str] = Counter()
        self.details: Counter[str] = Counter()

    def matches(self, fate: str, detail: str | None) -> bool:
        self.fates[fate] += 1
        if fate == FILTERED and detail and (detail in self.details or len(self.details) < _MOST_DETAILS):
            self.details[detail] += 1
        is_match = fate == self._fate or (detail is not None and detail.lstrip("-").startswith(self._start))
        self.matched += is_match
        return is_match


def dropped_records(url: str, reason: str, start: int, count: int) -> list[DroppedRecord]:
    """Of the records that were dropped for `reason`, in input order: `count` of them, from number `start` on."""
    folder = storage.absolute(url)
    wanted = _Reason(reason)
    if is_store(folder):
        found = list(islice(_of_store(OpenStore.at(folder, url), wanted), start, start + count))
    else:
        dataset = OpenDataset.at(folder)
        with dataset.reading():
            found = list(_of_dataset(dataset, wanted, range(start, start + count)))
    if count and not found:
        raise UsageError(_why_none(redact(url), reason, wanted, start))
    inputs = load_inputs(folder)
    records = []
    for source in sorted({one.source for one in found}):
        own = [one for one in found if one.source == source]
        located = inputs[source] if source < len(inputs) else []
        read = records_at(located, [one.origin for one in own], math.inf)
        records += [_described(one, read[one.origin], located) for one in own]
    return records


def _why_none(url: str, text: str, reason: _Reason, start: int) -> str:
    if reason.matched:
        return f"--start {start:,} is past the end: {reason.matched:,} records were dropped as {text!r}."
    if not reason.fates:
        return f"{url} dropped no records."
    lines = [f"No record of {url} was dropped as {text!r}. Pass a fate, or a detail or its start:"]
    for fate, count in reason.fates.most_common():
        lines.append(f"  {fate} ({count:,})")
        if fate == FILTERED:
            lines += [f"    {one_line(detail)} ({own:,})" for detail, own in reason.details.most_common()]
    return "\n".join(lines)


def _of_store(store: OpenStore, reason: _Reason) -> Iterator[_Found]:
    sections = store.tokens.sections
    types = store.tokens.attributes
    for index in np.flatnonzero(sections["records"] > sections["documents"]).tolist():
        section = store.tokens.open(index)
        records = section.records()
        values = {name: section.dropped_values(name, types[name]) for name in section.summary.attributes}
        files, numbers = records.origins(sections["first_record"][index])
        for position, fate, detail in records.skipped:
            if reason.matches(fate, detail):
                origin = Origin(records.files[files[position]], int(numbers[position]))
                attributes = {name: own.get(position) for name, own in values.items()}
                yield _Found(0, origin, records.ids[position] if records.ids else None, fate, detail, attributes)


def _of_dataset(dataset: OpenDataset, reason: _Reason, wanted: range) -> Iterator[_Found]:
    """`wanted` counts the records that match."""
    for number, volume in enumerate(Provenance.of(dataset).index.volumes):
        before = reason.matched
        if before >= wanted.stop:
            return
        table = Table(dataset.url, DOCUMENTS.format(number), volume.documents)
        fates, details = table.columns("fate", "detail").values()
        rows = [row for row in np.flatnonzero(fates != "kept").tolist() if reason.matches(fates[row], details[row])]
        if rows := rows[max(wanted.start - before, 0) : wanted.stop - before]:
            for row in table.rows(np.array(rows)):
                attributes = {name: value for column, value in row.items() if (name := attribute_name(column))}
                origin = Origin(row["file"], row["record"])
                yield _Found(volume.source, origin, row["id"], row["fate"], row["detail"], attributes)


def _described(found: _Found, record: object, located: Sequence[InputLocations]) -> DroppedRecord:
    text = text_of(record, located)
    fields = {
        str(name): value
        for name, value in (record.items() if isinstance(record, Mapping) else ())
        if isinstance(value, str | int | float) and value != text and len(str(value)) <= _FIELD_CHARACTERS
    }
    return DroppedRecord(
        file=found.origin.file,
        record=found.origin.record,
        id=found.id,
        fate=found.fate,
        detail=found.detail,
        fields=fields | {name: value for name, value in found.attributes.items() if value is not None},
        text=None if isinstance(text, Unreachable) else text,
        unreachable=text.why if isinstance(text, Unreachable) else None,
    )


def text_of(record: object, located: Sequence[InputLocations]) -> str | Unreachable:
    """The text of what `records_at` gave; or its JSON, if it has none."""
    if isinstance(record, Unreachable):
        return record
    for key in filter(None, (one.text_key for one in located)):
        with suppress(Skip, BadData):
            return TextMapper(key)(record)[:]
    if isinstance(record, str | BadData):
        return str(record)
    try:
        return msgspec.json.encode(record, enc_hook=str).decode()
    except (TypeError, ValueError, RecursionError):
        return Unreachable("it cannot be written as JSON")


def as_text(records: Sequence[DroppedRecord]) -> str:
    """For a terminal. Each line of a record stands behind a margin, so that it cannot pass for one of our own."""
    return printable("\n\n".join("\n".join(_lines(record)) for record in records))


def _lines(record: DroppedRecord) -> Iterator[str]:
    known_as = "" if record["id"] is None else f", id {record['id']!r}"
    yield one_line(f"--- {record['file']}, record {record['record']}{known_as} ---")
    yield one_line(record["fate"] + (f": {record['detail']}" if record["detail"] else ""))
    if record["fields"]:
        yield one_line(", ".join(f"{name} = {value!r}" for name, value in record["fields"].items()))
    text = record["text"]
    if text is None:
        yield one_line(f"Its text cannot be shown: {record['unreachable']}")
        return
    yield from (f"  | {line}" for line in text[:_SHOWN_CHARACTERS].split("\n"))
    if len(text) > _SHOWN_CHARACTERS:
        yield f"[{len(text) - _SHOWN_CHARACTERS:,} more characters, which --json has]"
