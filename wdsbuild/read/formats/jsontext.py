"""JSON and JSON Lines: cutting the text between records, without decoding it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice

import numpy as np

from wdsbuild import storage
from wdsbuild.errors import BadData
from wdsbuild.options.table import Reading
from wdsbuild.read.chunks import CHUNK_BYTES, MAX_RECORD_BYTES, ByteCounter, Fragment, reached, too_large
from wdsbuild.read.files import InputFile, StoredFile
from wdsbuild.read.formats.base import Format, OpenFile
from wdsbuild.read.formats.json_records import Lines
from wdsbuild.read.formats.records import MayHaveSurrogates, records
from wdsbuild.read.mappers import Mapper, fold, text_key_of, without_fields
from wdsbuild.read.unwrap.streams import FETCH_AGAIN, ByteReader, cut_short
from wdsbuild.storage.base import Entry

MAX_DEPTH = 1000
MOST_COUNTED_BYTES = 1 << 30
"""To give a bad line's number, the lines before its part are counted. Further on in a file, a byte is named."""

_LF = ord("\n")
_CR = ord("\r")
_SPACE = ord(" ")
_QUOTE = ord('"')
_COMMA = ord(",")
_OPEN = ord("[")
_CLOSE = ord("]")
_BACKSLASH = ord("\\")
_AS_SQUARE = 0xDF
"""Clears the one bit in which a brace differs from a square bracket."""
_HEAD_BYTES = 1 << 16
_FOLD_BYTES = 1 << 18
_STARTS_WITH_A_COLUMN = re.compile(rb'\s*\{\s*"[^"]*"\s*:\s*(\[|\{\s*"\d+")')
_FILLED_LINE = re.compile(r"\S[^\n]*")


def _cut(file: OpenFile, named_lines: bool) -> Iterator[Lines]:
    """`named_lines` says that the file's name promises a record a line."""
    if b"\0" in file.stream.peek(16):
        raise BadData(f"this is binary data, not JSON. {FETCH_AGAIN}")
    return _without_whole_table(_cut_any_layout(file.name, file.stream, named_lines), file.mapper, named_lines)


def _cut_any_layout(name: str, stream: ByteReader, named_lines: bool) -> Iterator[Lines]:
    """Cut UTF-8 text that holds a record a line, an array of records, or records one after another."""
    head = stream.peek(_HEAD_BYTES).lstrip()
    if not head or (named_lines and head.startswith(b"[")):
        head = stream.peek(4 * CHUNK_BYTES).lstrip()
    if _is_lines(head.decode(errors="replace")):
        return _cut_lines(name, stream, folded=False)
    return _cut_lines(name, LineFolder(head.startswith(b"[")).fold(stream), folded=True)


def _is_lines(head: str) -> bool:
    """Whether a text that starts with `head` has a record a line."""
    first, _, rest = head.partition("\n")
    end = _value_end(first)
    if end and first[end:].strip():
        return not first[end:].lstrip("\r\t ").startswith((",", "{", "[", '"'))
    if head.startswith("["):
        return bool(end and rest.strip())
    if end or not head.startswith("{") or not rest:
        return True
    # The first line is no whole record: either it goes on below, or it is a bad one among good ones.
    second = _FILLED_LINE.search(rest)
    if _value_end(head):
        return False
    return not second or rest[: second.start()].strip("\r\n") + second[0][0] == "{"


def _value_end(text: str) -> int:
    """Where the JSON value that starts `text` ends. 0 if there is none."""
    try:
        return json.JSONDecoder().raw_decode(text)[1]
    except (ValueError, RecursionError):
        return 0


def _count(data: bytearray, byte: int) -> int:
    # Several times faster than bytes.count. Slices keep the temporary in the processor's cache.
    array = np.frombuffer(data, np.uint8)
    step = CHUNK_BYTES // 4
    return sum(int(np.count_nonzero(array[at : at + step] == byte)) for at in range(0, len(array), step))


def _cut_lines(name: str, portions: Iterable[bytes], folded: bool) -> Iterator[Lines]:
    number = 1  # Of the next line in `portions`.
    line = 1  # Of the next line in the file. The two differ if the text is folded.
    blank = 0  # The bytes of white space since the last record.
    try:
        for data in _whole_lines(portions):
            count = _count(data, _LF) + (data[-1] != _LF)
            first = number
            first_line = line
            number += count
            line += _count(data, _CR) if folded else count
            blank = blank + len(data) if data.isspace() else 0
            if blank > MAX_RECORD_BYTES:
                raise too_large("a run of blank lines")
            if not blank:
                yield Lines(name, len(data), data, count, first, first_line if folded else None)
    except BadData as fault:
        raise reached(fault, f"line {line}") from None


def _whole_lines(portions: Iterable[bytes]) -> Iterator[bytearray]:
    """Runs of lines. Before a fault is raised, the lines that had ended are given."""
    held: list[bytes | bytearray | memoryview] = []
    size = 0
    ended = 0  # How many of the bytes held are whole lines.
    try:
        for portion in portions:
            end = portion.rfind(b"\n") + 1
            if size - ended + (portion.find(b"\n") if end else len(portion)) > MAX_RECORD_BYTES:
                raise too_large()
            if end and size + end >= CHUNK_BYTES:
                held.append(memoryview(portion)[:end])
                yield _joined(held)
                held = [memoryview(portion)[end:]]
                size = len(portion) - end
                ended = 0
            else:
                ended = size + end if end else ended
                held.append(portion)
                size += len(portion)
                if size > 2 * CHUNK_BYTES:  # A long line grows in place, where a join would hold it twice.
                    held = [_joined(held)]
    except BadData:
        if ended:
            yield _joined(held)[:ended]
        raise
    if size:
        yield _joined(held)


def _joined(held: list[bytes | bytearray | memoryview]) -> bytearray:
    """Empties `held`. If it starts with a bytearray, that is extended."""
    first = held[0]
    if isinstance(first, bytearray):
        first += b"".join(held[1:])
    else:
        first = bytearray().join(held)
    held.clear()
    return first


class LineFolder:
    """Rewrites an array's items, or top-level values, to a line each. It follows only strings and brackets.

    The file's own line ends become carriage returns, which JSON takes for spaces and messages can still count.
    """

    def __init__(self, array: bool) -> None:
        self._array = array
        self._depth = 0
        self._in_string = False
        self._escaped = False  # Whether the last portion ended with a backslash that escapes the next byte.
        self._line = 1

    def fold(self, stream: ByteReader) -> Iterator[bytes]:
        while portion := stream.some(_FOLD_BYTES):
            folded, fault = self._fold(portion)
            yield folded
            if fault:
                raise reached(BadData(f"not valid JSON ({fault}). Mend the file"), f"line {self._line}")
        if self._depth or self._in_string:
            raise cut_short()

    def _symbols(self, portion: bytes) -> tuple[np.ndarray, np.ndarray]:
        """The places and values of the quotes that are not escaped, and of all brackets, commas and line ends."""
        data = np.frombuffer(b"_" + portion[1:] if self._escaped else portion, np.uint8)
        square = data & _AS_SQUARE
        wanted = (square == _OPEN) | (square == _CLOSE) | (data == _QUOTE) | (data == _COMMA)
        wanted |= (data == _LF) | (data == _CR)
        # The byte after an odd number of backslashes is escaped.
        edges = np.flatnonzero(np.diff(data == _BACKSLASH, prepend=False, append=False))
        run_starts = edges[::2]
        run_stops = edges[1::2]
        escaped = run_stops[(run_stops - run_starts) % 2 == 1]
        self._escaped = bool(len(escaped) and escaped[-1] == len(data))
        escaped = escaped[: len(escaped) - self._escaped]
        wanted[escaped[data[escaped] == _QUOTE]] = False
        places = np.flatnonzero(wanted)
        return places, data[places]

    def _fold(self, portion: bytes) -> tuple[bytes, str | None]:
        """The rewritten portion, up to its first fault, and that fault."""
        places, symbols = self._symbols(portion)
        if not len(places):
            return portion, None
        quotes = symbols == _QUOTE
        line_ends = symbols == _LF
        outside = np.logical_xor.accumulate(quotes) == self._in_string  # Not within a string.
        opens = outside & (symbols & _AS_SQUARE == _OPEN)
        closes = outside & (symbols & _AS_SQUARE == _CLOSE)
        depth = self._depth + np.cumsum(opens.view(np.int8) - closes.view(np.int8), dtype=np.int32)
        commas = outside & (symbols == _COMMA)
        self._depth = int(depth[-1])
        self._in_string = not outside[-1]

        faults = {
            "a string runs past the end of its line": line_ends & ~outside,
            "a bracket closes that was never opened": depth < 0,
            f"nested more than {MAX_DEPTH:,} deep": depth > MAX_DEPTH,
        }
        data = np.frombuffer(portion, np.uint8).copy()
        data[places[outside & (symbols == _CR)]] = _SPACE
        data[places[line_ends]] = _CR
        if self._array:
            top = depth - opens == 0
            faults["the array is not closed, or more follows it"] = top & ~np.isin(symbols, (_OPEN, _CLOSE, _LF, _CR))
            data[places[top & opens]] = _SPACE
            data[places[(top & closes) | (commas & (depth == 1))]] = _LF
            ends = places[:0]
        else:
            data[places[commas & (depth == 0)]] = _SPACE
            ends = places[(depth == 0) & (closes | (quotes & outside))] + 1

        found = [(int(where.argmax()), fault) for fault, where in faults.items() if where.any()]
        index, fault = min(found) if found else (len(places), None)
        self._line += int(np.count_nonzero(line_ends[:index]))
        if fault:
            data = data[: places[index]]
            ends = ends[ends <= places[index]]
        return (np.insert(data, ends, _LF) if len(ends) else data).tobytes(), fault


def _without_whole_table(contents: Iterator[Lines], mapper: Mapper, named_lines: bool) -> Iterator[Lines]:
    """Refuse a file whose one object is a whole table, stored by columns. It would be read as a single record."""
    held = list(islice(contents, 1))
    if held and _is_table(held[0], mapper, named_lines):
        held += islice(contents, 1)
        if len(held) == 1:
            raise BadData(
                "its one object is a whole table, stored by columns. Save a record a line, as with: "
                "pandas.read_json(FILE).to_json(NEW, orient='records', lines=True)"
            )
    while held:
        yield held.pop(0)
    yield from contents


def _is_table(lines: Lines, mapper: Mapper, named_lines: bool) -> bool:
    if not mapper.expected_fields or not _STARTS_WITH_A_COLUMN.match(lines.data):
        return False
    found = [record for _, record in islice(records(lines), 2)]
    table = found[0].record if isinstance(found[0], MayHaveSurrogates) else found[0]
    if len(found) > 1 or not isinstance(table, Mapping):
        return False
    used = [column for name, column in table.items() if fold(name) in map(fold, mapper.expected_fields)]
    if not used:
        return False
    if all(isinstance(column, Mapping) for column in table.values()):
        return all(row.isdecimal() for column in table.values() for row in column)
    if not all(isinstance(column, list) and len(column) == len(used[0]) > 1 for column in table.values()):
        return False
    if any(isinstance(cell, Mapping) for column in used for cell in column):  # The messages of a conversation.
        return False
    # One list of strings may also be the paragraphs of a text, or the turns of a conversation.
    return len(table) > 1 or (not named_lines and text_key_of(without_fields(mapper)) is not None)


@dataclass
class _LineRange(InputFile):
    """The lines that start within `size` bytes from `start`."""

    entry: Entry = field(kw_only=True)
    start: int = field(kw_only=True)

    def contents(self, mapper: Mapper, counter: ByteCounter, peeking: bool) -> Iterator[Fragment]:
        try:
            for lines in _cut_lines(self.name, self._portions(counter), folded=False):
                lines.describe_line = self._describe_line
                yield lines
        except BadData as fault:
            fault.__notes__ = [f"past byte {self.start:,}"]
            raise

    def _portions(self, counter: ByteCounter) -> Iterator[bytes]:
        assert self.size is not None
        stop = self.start + self.size
        position = max(self.start - 1, 0)  # A line starts at `start` only if the byte before it ends one.
        has_begun = self.start == 0
        while portion := storage.read(self.entry, position, position + CHUNK_BYTES):
            last_end = portion.find(b"\n", max(stop - 1 - position, 0))
            position += len(portion)
            counter.position = min(position, stop) - self.start
            portion = portion[: last_end + 1] if last_end >= 0 else portion
            if not has_begun:
                _, has_line_end, portion = portion.partition(b"\n")
                has_begun = bool(has_line_end)
            yield portion
            if last_end >= 0 or (position >= stop and not has_begun):
                return

    def _describe_line(self, number: int) -> str:
        if self.start > MOST_COUNTED_BYTES:
            return f"line {number} of those that start at byte {self.start:,} or later"
        return f"line {self._lines_before + number}"

    @cached_property
    def _lines_before(self) -> int:
        """How many lines start before this part."""
        ends = range(0, self.start - 1, CHUNK_BYTES)
        portions = (storage.read(self.entry, at, min(at + CHUNK_BYTES, self.start - 1)) for at in ends)
        return sum(portion.count(b"\n") for portion in portions) + (self.start > 0)


def _line_ranges(file: StoredFile, first: Fragment, reading: Reading, part_bytes: int) -> list[InputFile]:
    """Only a file that is stored as UTF-8, with a record a line, can be read from the middle."""
    if not isinstance(first, Lines) or first.folded_line is not None or reading.encoding not in (None, "utf-8"):
        return []
    if storage.read(file.entry, 0, first.size) != first.data:
        return []
    size = file.size or 0
    return [
        _LineRange(
            file.name, file.url, min(part_bytes, size - start), portable=True, part=part, entry=file.entry, start=start
        )
        for part, start in enumerate(range(0, size, part_bytes))
    ]


JSONL = Format(
    name="JSON Lines",
    suffixes=("jsonl", "ndjson", "jsonlines", "ldjson", "jl"),
    cut=partial(_cut, named_lines=True),
    split=_line_ranges,
    is_text=True,
)
JSON = Format(name="JSON", suffixes=("json",), cut=partial(_cut, named_lines=False), split=_line_ranges, is_text=True)
