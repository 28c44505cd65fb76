"""Text files: each is one document, or is cut into documents at a separator."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

from wdsbuild.errors import BadData
from wdsbuild.long_text import Text
from wdsbuild.read.chunks import (
    CHUNK_BYTES,
    MAX_RECORD_BYTES,
    RECORD_OVERHEAD,
    ChunkItem,
    Fragment,
    Notice,
    reached,
    too_large,
)
from wdsbuild.read.formats.base import Format, OpenFile
from wdsbuild.read.formats.records import MayHaveSurrogates, from_utf8
from wdsbuild.read.mappers import not_text
from wdsbuild.read.unwrap.streams import FETCH_AGAIN, gather

LINE = "line"
BLANK = "blank"
NONE = "none"
"""Says that each text file is one document, whatever it looks like and whatever lies beside it."""

_DAT_LENGTH_DIGITS = 16


@dataclass(slots=True)
class WholeText(Fragment):
    """One document, in UTF-8."""

    data: bytes | bytearray
    number: int | None = None
    """Which document of its file it is, from 1, if that has several."""

    has_fields = False

    def place(self, offset: int) -> str:
        line = 1 + self.data.count(b"\n", 0, offset)
        document = f", document {self.number}" if self.number else ""
        return f"{self.name}{document}, line {line}"

    def records(self, text_key: str | None) -> Iterator[tuple[int, object]]:
        return iter([_text_record(self.data)])

    def texts(self, text_key: str) -> Sequence[Text | None] | None:
        return [from_utf8(self.data)]


@dataclass(slots=True)
class Passages(Fragment):
    """Documents that were cut from a text file, in UTF-8, each with its first line."""

    passages: list[tuple[int, bytes]]

    has_fields = False

    def place(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def records(self, text_key: str | None) -> Iterator[tuple[int, object]]:
        return (_passage_record(line, data) for line, data in self.passages)

    def texts(self, text_key: str) -> Sequence[Text | None] | None:
        return [from_utf8(data) for _, data in self.passages]


def _text_record(data: bytes | bytearray) -> tuple[int, object]:
    try:
        return 0, data.decode()
    except UnicodeDecodeError:
        pass
    try:
        return 0, MayHaveSurrogates(data.decode(errors="surrogatepass"))
    except UnicodeDecodeError as error:
        return error.start, not_text()


def _passage_record(line: int, data: bytes) -> tuple[int, object]:
    offset, record = _text_record(data)
    return line + data.count(b"\n", 0, offset), record


def _cut(file: OpenFile) -> Iterator[ChunkItem]:
    separator = file.reading.separator
    if separator is None and (separator := file.separator_check.choose(file)):
        yield Notice(f"A benchmark's text file holds many items: {file.name} is cut as by --separator {separator}")
    if separator is None or separator == NONE:
        data = _whole_text(file.stream if file.is_member else with_line_feeds(file.stream))
        yield WholeText(file.name, len(data) + RECORD_OVERHEAD, data)
    else:
        yield from cut_text(file.name, file.stream, separator, partial(file.separator_check.check_uncut, file))


def cuts(separator: str | None) -> bool:
    return separator not in (None, NONE)


def _whole_text(portions: Iterable[bytes]) -> bytearray:
    """All of a text file that is one document."""
    data = bytearray()
    for portion in portions:
        data += portion
        if len(data) > MAX_RECORD_BYTES:
            raise _too_long("If the file holds many documents, pass --separator")
    return data


def with_line_feeds(portions: Iterable[bytes]) -> Iterator[bytes]:
    """The same text, with a line feed for each CRLF and each lone carriage return."""
    after_return = False
    for portion in portions:
        rest = portion.removeprefix(b"\n") if after_return else portion
        after_return = portion.endswith(b"\r")
        yield rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in rest else rest


def cut_text(
    name: str, portions: Iterable[bytes], separator: str, if_absent: Callable[[bytearray], None] | None = None
) -> Iterator[Passages]:
    """The documents between separators. Only the one that has not ended yet is held.

    If the file has no separator, `if_absent` is first given its text, or as much of it as a document may hold.
    """
    cutter = _Cutter(separator, if_absent)
    passages: list[tuple[int, bytes]] = []
    size = 0
    try:
        for line, document in cutter.documents(with_line_feeds(portions)):
            passages.append((line, document))
            size += len(document) + RECORD_OVERHEAD
            if size >= CHUNK_BYTES:
                yield Passages(name, size, passages)
                passages = []
                size = 0
    except BadData as fault:
        if passages:
            yield Passages(name, size, passages)
        raise reached(fault, f"line {cutter.line}") from None
    if passages:
        yield Passages(name, size, passages)


@dataclass(frozen=True)
class _Rule:
    """How a separator is found in a text."""

    boundary: re.Pattern[bytes]
    margin: re.Pattern[bytes]
    """What is dropped after a boundary."""
    last_byte: bytes
    """Every boundary ends with it."""


def _rule(separator: str) -> _Rule:
    if separator == LINE:
        return _Rule(re.compile(rb"\n+"), re.compile(rb"\n*"), b"\n")
    if separator == BLANK:
        return _Rule(re.compile(rb"\n(?:[ \t]*+\n)++"), re.compile(rb"(?:[ \t]*+(?:\n|\Z))*+"), b"\n")
    text = b"".join(with_line_feeds([separator.encode()]))
    return _Rule(re.compile(re.escape(text)), re.compile(rb"\n?"), text[-1:])


class _Cutter:
    """Finds the documents of a text that comes in portions, wherever those end."""

    def __init__(self, separator: str, if_absent: Callable[[bytearray], None] | None = None) -> None:
        self._if_absent = if_absent
        self._separator = separator
        self._rule = _rule(separator)
        self._held = bytearray()
        self._has_margin = separator in (LINE, BLANK)
        self._since_document = 0
        self.line = 1
        """The line at which the held text starts."""

    def documents(self, portions: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
        """Each document that is not empty, with its first line."""
        for portion in portions:
            searched = len(self._held)
            self._held += portion
            self._since_document += len(portion)
            if self._rule.last_byte in portion:
                yield from self._ended(self._earliest_boundary(searched))
            if self._since_document > MAX_RECORD_BYTES + 2 * CHUNK_BYTES:
                self._report_absence()
                raise _too_long("Check --separator")
        self._report_absence()
        yield from self._document(0, len(self._held))

    def _report_absence(self) -> None:
        if self._if_absent and self._held:
            self._if_absent(self._held)

    def _earliest_boundary(self, searched: int) -> int:
        """Where a boundary may start, given that none lies wholly within the first `searched` bytes."""
        if self._separator == BLANK:
            return max(self._held.rfind(b"\n", 0, searched), 0)
        return max(searched - len(self._separator.encode()), 0)

    def _ended(self, search_from: int) -> Iterator[tuple[int, bytes]]:
        start = 0
        for end, after in [match.span() for match in self._rule.boundary.finditer(self._held, search_from)]:
            yield from self._document(start, end)
            self.line += self._held.count(b"\n", start, after)
            self._has_margin = True
            self._if_absent = None
            start = after
        del self._held[:start]

    def _document(self, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        held = self._held
        margin = self._rule.margin.match(held, start, end) if self._has_margin else None
        first = margin.end() if margin else start
        if self._separator == BLANK and end == len(held):  # The file may end with a blank line that has no line end.
            last_line = held.rfind(b"\n", first)
            if last_line >= 0 and not held[last_line + 1 :].strip(b" \t"):
                end = last_line
        elif held.endswith(b"\n", first, end):
            end -= 1
        if end - first > MAX_RECORD_BYTES:
            raise _too_long("Check --separator")
        if first < end:
            self._since_document = len(held) - end
            yield self.line + held.count(b"\n", start, first), bytes(memoryview(held)[first:end])


def _too_long(advice: str) -> BadData:
    return BadData(f"a document is larger than the limit of {MAX_RECORD_BYTES >> 20} MiB. {advice}")


def _cut_dat(file: OpenFile) -> Iterator[WholeText]:
    """lm_dataformat's .dat: each document follows its length in bytes, in 16 digits."""
    for number in count(1):
        try:
            length = file.stream.read(_DAT_LENGTH_DIGITS)
            if not length:
                return
            if len(length) < _DAT_LENGTH_DIGITS or not length.isdigit():
                raise BadData(f"a document's length is not 16 digits, so this is no whole .dat archive. {FETCH_AGAIN}")
            if int(length) > MAX_RECORD_BYTES:
                raise too_large()
            data = gather(file.stream.exactly(int(length)))
        except BadData as fault:
            raise reached(fault, f"document {number}") from None
        yield WholeText(file.name, len(data) + RECORD_OVERHEAD, data, number)


TEXT = Format(
    name="text", suffixes=("txt", "text", "md", "markdown", "rst"), cut=_cut, is_text=True, allows_markup=True
)
DAT = Format(name="dat", suffixes=("dat",), cut=_cut_dat)
