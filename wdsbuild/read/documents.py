"""What a document holds, and the count of what became of every record."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import msgspec

from wdsbuild.errors import printable, redact, without_data
from wdsbuild.long_text import LongText, Text
from wdsbuild.read.remarks import bounded, bounded_details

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
        """The whole example, as it is rendered. --dedup compares it."""

    @property
    def own_text(self) -> Text:
        """What the record itself says, without system prompt, tools and template. --near-dedup compares it."""

    @property
    def routed_by(self) -> str | None:
        """The text whose hash is the routing value, if not `text`. Documents that have the same go to one split."""

    @property
    def remarks(self) -> frozenset[str]:
        """What the user should know of how it was made."""

    def __len__(self) -> int:
        """The characters that --min-chars counts."""


@dataclass(frozen=True)
class Several:
    """The documents of one record. Steps on records see them as one. After those, each counts as a record."""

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
"""What an encoder's mapper makes of a record, and what the encoder then encodes."""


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
    """Its number there, from 0."""


class Skip(Exception):
    """A record gives no document, and that is no fault. The ledger counts it under `reason`."""

    def __init__(self, reason: str, detail: str | None = None) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail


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
    filtered: dict[str, int] = {}
    """How many of the filtered records have each detail, such as "gopher: too few words". See `bounded_details`."""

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
        if other.filtered:
            self.filtered = bounded_details(Counter(self.filtered) + Counter(other.filtered))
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
        if record.reason == FILTERED and record.detail:
            self.filtered[record.detail] = self.filtered.get(record.detail, 0) + 1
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
