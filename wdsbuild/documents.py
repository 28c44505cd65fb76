"""Documents, the steps that they go through, and the count of what became of every record."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple, Protocol, cast

import msgspec
import numpy as np

from wdsbuild.errors import printable, redact, without_data
from wdsbuild.long_text import LongText, Text
from wdsbuild.remarks import bounded
from wdsbuild.rows import Array

MAX_PROBLEMS = 100
MAX_WARNINGS = 10
MAX_FIELDS = 40

FILTERED = "filtered"
CONTAMINATED = "contaminated"
BAD_RECORD = "bad_record"


class Rendered(Protocol):
    """A document that is more than its text, such as a conversation that knows which of its spans are trained."""

    @property
    def text(self) -> str:
        """What --dedup goes by."""

    @property
    def own_text(self) -> Text:
        """What --near-dedup goes by: what the record itself says, without system prompt, tools and template."""

    @property
    def routed_by(self) -> str | None:
        """What routing goes by, if that is not `text`. Documents that have the same go to one split."""

    @property
    def remarks(self) -> frozenset[str]:
        """What the user should know of how it was made."""

    def __len__(self) -> int:
        """What --min-chars goes by."""


@dataclass(frozen=True)
class Several:
    """The documents of one record. Steps see them as one; after the steps, each counts as a record of its own."""

    documents: Sequence[Rendered]
    text: str
    routed_by = None
    remarks: frozenset[str] = frozenset()

    @property
    def own_text(self) -> Text:
        return self.documents[-1].own_text

    def __len__(self) -> int:
        return len(self.text)


Content = Text | Rendered
"""What an encoder's picker makes of a record, and what the encoder then encodes."""


def text_of(content: Content) -> Text:
    return content if isinstance(content, str | LongText) else content.text


def own_text_of(content: Content) -> Text:
    return content if isinstance(content, str | LongText) else content.own_text


def routing_text_of(content: Content) -> Text:
    return content if isinstance(content, str | LongText) else content.routed_by or content.text


class Strings(list[str]):
    """Contents that are all plain strings. They are encoded as UTF-8 once, for the engine and for their hashes."""

    @cached_property
    def utf8(self) -> list[bytes]:
        return list(map(str.encode, self))


class Origin(NamedTuple):
    """Where a document came from."""

    file: str
    """As the user knows it, with the archive's member, and without credentials."""
    record: int
    """Its number there, from 0. A task that is given the middle of a file counts from where it was given."""


@dataclass(frozen=True)
class Document:
    """One record, on its way through the steps."""

    record: object
    origin: Origin
    pick: Callable[[object], Content]

    @cached_property
    def content(self) -> Content:
        """What will be encoded. It is made when it is first asked for, and that may raise Skip or BadData."""
        return self.pick(self.record)

    def with_record(self, record: object) -> "Document":
        return replace(self, record=record)


class Skip(Exception):
    """A record gives no document, and that is no fault. The ledger counts it under `reason`."""

    def __init__(self, reason: str, detail: str | None = None) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail


class Step(Protocol):
    """Looks at one document at a time, before it is encoded."""

    @property
    def fields(self) -> tuple[str, ...] | None:
        """The paths of the fields that it uses, each of which some record must have. Without any, it uses `content`.

        None if it takes the whole record, and may return one with other fields.
        """

    @property
    def fingerprint(self) -> str:
        """Differs wherever its results may, so that a resume reuses no work of another step."""

    def __call__(self, document: Document, /) -> Document:
        """The document to go on with. Raises Skip to drop it, and BadData if it is wrong."""


class Screen(Protocol):
    """Looks at many documents at a time, after the steps, where one at a time would be slow."""

    @property
    def columns(self) -> dict[str, str]:
        """The dtype of each column that it adds to `Parsed.columns`."""

    @property
    def fingerprint(self) -> str: ...

    def __call__(self, parsed: "Parsed", /) -> "Parsed": ...


class Skipped(NamedTuple):
    """A record that gave no document."""

    position: int
    reason: str
    detail: str | None = None
    problem: str | None = None
    """For the first few bad records, the whole message, with the place."""


class Tally(msgspec.Struct):
    """What became of the records. Those read are the documents given plus all that were skipped."""

    read: int = 0
    skipped: dict[str, int] = {}
    """By reason: empty, null, missing, too_short, bad_record, or a step's own."""
    surrogates: int = 0
    """Lone surrogates that became U+FFFD."""
    bad_files: int = 0
    problems: list[str] = []
    """What was wrong with the first MAX_PROBLEMS bad records and files."""
    passed_over: int = 0
    passed_over_names: list[str] = []
    """The first MAX_PROBLEMS of the files that are not data."""
    warnings: list[str] = []
    """What may not be as the user meant: the first of each topic, and at most MAX_WARNINGS."""
    matches: dict[str, int] = {}
    """How many documents were dropped for each item of a benchmark, by its place."""
    found_fields: list[str] = []
    """Those of the fields that the steps use that any record had."""
    other_fields: list[str] = []
    """Up to MAX_FIELDS of the fields of the records that lacked one."""
    remarks: dict[str, int] = {}
    """How many documents have each remark."""

    def add(self, other: "Tally") -> None:
        self.read += other.read
        for reason, count in other.skipped.items():
            self.skipped[reason] = self.skipped.get(reason, 0) + count
        self.surrogates += other.surrogates
        self.bad_files += other.bad_files
        self.problems += other.problems[: MAX_PROBLEMS - len(self.problems)]
        self.passed_over += other.passed_over
        self.passed_over_names += other.passed_over_names[: MAX_PROBLEMS - len(self.passed_over_names)]
        for warning in other.warnings:
            self.warn(warning)
        for match, count in other.matches.items():
            self.matches[match] = self.matches.get(match, 0) + count
        if other.remarks:
            self.remarks = bounded(Counter(self.remarks) + Counter(other.remarks))
        if other.found_fields or other.other_fields:
            self.found_fields = sorted({*self.found_fields, *other.found_fields})
            self.other_fields = sorted({*self.other_fields, *other.other_fields})[:MAX_FIELDS]

    def top_matches(self, most: int) -> dict[str, int]:
        """The `matches` that dropped the most documents."""
        return dict(sorted(self.matches.items(), key=lambda entry: (-entry[1], entry[0]))[:most])

    def to_store(self) -> "Tally":
        """The tally as a file keeps it. Its problems have their places, and quote nothing."""
        parts = (problem.partition(": ") for problem in self.problems)
        return msgspec.structs.replace(self, problems=[f"{place}: {without_data(fault)}" for place, _, fault in parts])

    def skip(self, record: Skipped) -> None:
        self.skipped[record.reason] = self.skipped.get(record.reason, 0) + 1
        if record.problem:
            _note(self.problems, record.problem)
        if record.reason == CONTAMINATED and record.detail:
            self.matches[record.detail] = self.matches.get(record.detail, 0) + 1

    def bad_file(self, message: str) -> None:
        self.bad_files += 1
        _note(self.problems, message)

    def pass_over(self, name: str) -> None:
        self.passed_over += 1
        _note(self.passed_over_names, name)

    def warn(self, warning: str) -> None:
        """Keep a warning, unless there is one on its topic, which is the text before its first colon."""
        topics = [kept.partition(":")[0] for kept in self.warnings]
        if len(topics) < MAX_WARNINGS and warning.partition(":")[0] not in topics:
            _note(self.warnings, warning)


def _note(notes: list[str], text: str) -> None:
    if len(notes) < MAX_PROBLEMS:
        notes.append(printable(redact(text))[:2000])


@dataclass(slots=True)
class Parsed:
    """What became of some records in a row of one file. Documents travel like this, as columns, for speed.

    A position counts these records from 0.
    """

    file: str
    size: int
    """Roughly their uncompressed bytes."""
    stored: int = 0
    """The input's stored bytes that were consumed for them."""
    count: int = 0
    contents: list[Content] = field(default_factory=list)
    """Of the records that gave a document."""
    skipped: list[Skipped] = field(default_factory=list)
    repeats: list[int] = field(default_factory=list)
    """The positions that stand for a further document of the record before them."""
    surrogates: dict[int, int] = field(default_factory=dict)
    """By position, how many lone surrogates became U+FFFD."""
    ids: list[str | None] = field(default_factory=list)
    """For each record; or empty, without --id-key."""
    notes: Tally | None = None
    """What was met besides records: a bad file, a file that is no data, a reason to warn, or a field."""
    columns: dict[str, Array] = field(default_factory=dict)
    """What a screen made: a row for each of `contents`."""

    def add_several(self, several: Several) -> None:
        """Add the documents of the record at position `count`, which is left at the last of them."""
        self.contents += several.documents
        for _ in several.documents[1:]:
            self.count += 1
            self.repeats.append(self.count)
            self.ids += self.ids[-1:]

    def positions(self) -> list[int]:
        """The position of each of `contents`."""
        skipped = {record.position for record in self.skipped}
        return [position for position in range(self.count) if position not in skipped]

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

    def head(self, documents: int) -> "Parsed":
        """The records up to the one that gives the last of the first `documents` documents."""
        count = self.positions()[documents - 1] + 1
        return replace(
            self,
            count=count,
            contents=self.contents[:documents],
            columns={name: values[:documents] for name, values in self.columns.items()},
            ids=self.ids[:count],
            repeats=[position for position in self.repeats if position < count],
            skipped=self.skipped[: bisect_left(self.skipped, count, key=lambda record: record.position)],
            surrogates={position: found for position, found in self.surrogates.items() if position < count},
        )

    def skipping(self, indexes: Sequence[int], reason: str, details: Sequence[str] = ()) -> "Parsed":
        """The same records, with the documents at these indexes of `contents` skipped. Each may have a detail."""
        if not indexes:
            return self
        positions = self.positions()
        unwanted = set(indexes)
        skipped = [Skipped(positions[index], reason, detail) for index, detail in zip_longest(indexes, details)]
        return replace(
            self,
            contents=[content for index, content in enumerate(self.contents) if index not in unwanted],
            columns={name: np.delete(values, indexes, axis=0) for name, values in self.columns.items()},
            skipped=sorted([*self.skipped, *skipped]),
        )
