"""Decoding JSON, a record a line."""

import json
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import Any

import msgspec

from wdsbuild.errors import BadData, first_line
from wdsbuild.long_text import LONG_BYTES, PORTION_BYTES, LongText, Text
from wdsbuild.read.chunks import Fragment
from wdsbuild.read.formats.records import MayHaveSurrogates, too_deep
from wdsbuild.read.mappers import not_text

MAX_BRACKETS = 1 << 23
"""Decoded, an object takes some thirty times the bytes of its brackets."""

_LONG_LINE_BYTES = 2000
"""From here on, decoding all of a record's fields is faster than checking its text a second time."""

_FILLED = re.compile(rb"[^ \t\r\n]")
_GAP = re.compile("[ \t\r\n\ufeff]*")
_NOT_JSON = {("#", "//", "/*"): "a comment", ("```",): "a Markdown fence", ("'",): "a single quote"}
_JSON_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
_ANY_JSON = msgspec.json.Decoder()
_LENIENT_JSON = json.JSONDecoder()
_LONGEST_ESCAPE = len(r"\ud83d\ude42")
_JSON_TEXT = msgspec.json.Decoder(str | None)


@dataclass(slots=True)
class Lines(Fragment):
    """JSON text, a record a line."""

    data: bytearray
    count: int
    first: int
    """The number of the first line."""
    folded_line: int | None = None
    """Set if the lines were made of an array or of indented objects: the file's line at which `data` starts.

    The file's own line ends are then carriage returns.
    """
    describe_line: Callable[[int], str] | None = None
    """Set for a part of a file, whose lines are counted from its own start. It says where such a line is."""

    def place(self, offset: int) -> str:
        number = self.first + self.data.count(b"\n", 0, offset)
        if self.describe_line:
            return f"{self.name}, {self.describe_line(number)}"
        if self.folded_line is None:
            return f"{self.name}, line {number}"
        line = self.folded_line + self.data.count(b"\r", 0, offset)
        return f"{self.name}, line {line}, record {number}"

    def records(self, text_key: str | None) -> Iterator[tuple[int, object]]:
        return _json_records(self.data, _text_decoder(text_key))

    def all_records(self) -> list[object] | None:
        if len(self.data) > MAX_BRACKETS:
            return None
        try:
            found: list[object] = _ANY_JSON.decode_lines(self.data)
        except _JSON_ERRORS:
            return None
        return found if len(found) == self.count else None

    def columns_at(self, paths: tuple[str, ...]) -> list[list[Any]] | None:
        if len(self.data) > MAX_BRACKETS:
            return None
        try:
            decoder, getters = _column_decoder(paths)
            # `decoder` does not check the UTF-8 of the fields that it passes over, but `records` does.
            if len(self.data) > _LONG_LINE_BYTES * self.count:
                rows = [msgspec.convert(row, decoder.type) for row in _ANY_JSON.decode_lines(self.data)]
            else:
                rows = decoder.decode_lines(self.data)
                self.data.decode()
        except _JSON_ERRORS:
            return None
        return [list(map(getter, rows)) for getter in getters] if len(rows) == self.count else None

    def texts(self, text_key: str) -> Sequence[Text | None] | None:
        decoder = _text_decoder(text_key)
        if decoder is None:
            return None
        texts = decoder.long_texts(self.data) if self.size > LONG_BYTES else decoder.texts(self.data)
        # The decoder lets a value span lines, which must not depend on the lines round it.
        return texts if texts is not None and len(texts) == self.count else None


class _TextDecoder:
    """Decodes one field of JSON records and builds nothing for the others."""

    def __init__(self, path: str) -> None:
        steps = path.split(".")
        self._decoder = msgspec.json.Decoder(_shape(steps, str | None) | str)
        self._raw_decoder = msgspec.json.Decoder(_shape(steps, msgspec.Raw))
        self._text_of = operator.attrgetter(".".join(["value"] * len(steps)))

    def long_texts(self, data: bytearray) -> Sequence[Text | None] | None:
        try:
            return [_decode_text(self._text_of(row)) for row in self._raw_decoder.decode_lines(data)]
        except _JSON_ERRORS:
            return self.texts(data)

    def texts(self, data: bytearray | memoryview) -> list[str | None] | None:
        try:
            rows = self._decoder.decode_lines(data)
            if str in set(map(type, rows)):
                return [row if type(row) is str else self._text_of(row) for row in rows]
            return list(map(self._text_of, rows))
        except _JSON_ERRORS:
            return None


def _shape(steps: list[str], shape: type | UnionType) -> type | UnionType:
    """The type of a record that has a value of type `shape` at the path `steps`."""
    for step in reversed(steps):
        shape = msgspec.defstruct("Record", [("value", shape)], rename={"value": step}, gc=False)
    return shape


@cache
def _text_decoder(path: str | None) -> _TextDecoder | None:
    try:
        return None if path is None else _TextDecoder(path)
    except ValueError:  # msgspec takes no key with a quote, a backslash or a control code.
        return None


@cache
def _column_decoder(paths: tuple[str, ...]) -> tuple[msgspec.json.Decoder[Any], list[Callable[[Any], object]]]:
    """A decoder of only the values at `paths`, and a getter for each. It may raise ValueError for odd paths."""
    steps = [path.split(".") for path in paths]
    names = {key: f"key{number}" for number, key in enumerate(dict.fromkeys(key for own in steps for key in own))}

    def shape(rests: list[list[str]]) -> Any:
        if not any(rests):
            return Any
        if not all(rests):
            raise ValueError("one path lies within another")
        keys = dict.fromkeys(rest[0] for rest in rests)
        fields = [(names[key], shape([rest[1:] for rest in rests if rest[0] == key])) for key in keys]
        return msgspec.defstruct("Record", fields, rename={names[key]: key for key in keys}, gc=False)

    getters = [operator.attrgetter(".".join(names[key] for key in own)) for own in steps]
    return msgspec.json.Decoder(shape(steps)), list(getters)


def _json_records(data: bytearray, decoder: _TextDecoder | None) -> Iterator[tuple[int, object]]:
    view = memoryview(data)
    end = 0
    while filled := _FILLED.search(data, end):
        start = filled.start()
        end = data.find(b"\n", start) + 1 or len(data)
        texts = decoder.texts(view[start:end]) if decoder else None
        if texts and None not in texts:
            found: Sequence[object] = texts
        elif end - start > MAX_BRACKETS and sum(data.count(byte, start, end) for byte in b"[{") > MAX_BRACKETS:
            found = [BadData(f"the line is over the limit of {MAX_BRACKETS:,} objects and lists. Split it")]
        else:
            found = _json_line(view[start:end])
        for record in found:
            yield start, record


def _json_line(line: memoryview) -> list[object]:
    """A line's records: one, or several where files were joined that lacked their last line end."""
    try:
        return _ANY_JSON.decode_lines(line)
    except _JSON_ERRORS:
        pass
    # The standard library also takes NaN, Infinity and lone surrogates, all of which it writes.
    try:
        text = str(line, "utf-8", "surrogatepass")
        found: list[object] = []
        at = 0
        while (gap := _GAP.match(text, at)) and gap.end() < len(text):
            record, at = _LENIENT_JSON.raw_decode(text, gap.end())
            found.append(MayHaveSurrogates(record))
    except UnicodeError as error:
        cut = "end of data" in str(error)
        return [BadData("the line is cut short. Mend or remove it") if cut else not_text()]
    except RecursionError:
        return [too_deep()]
    except ValueError as error:
        why = first_line(error)
        if isinstance(error, json.JSONDecodeError):
            # Not the text itself, which may be private and would end up in the manifest.
            found_instead = next((what for start, what in _NOT_JSON.items() if text.startswith(start, error.pos)), None)
            why = f"{found_instead or error.msg.removesuffix(' at')} at character {error.pos + 1}"
        return [BadData(f"not valid JSON ({why}). Mend or remove the record")]
    return found


def _decode_text(value: msgspec.Raw) -> Text | None:
    """A JSON string or null, in portions if it is long. Anything else raises ValueError, as does a lone surrogate."""
    data = memoryview(value)
    if len(data) <= LONG_BYTES or data[0] != ord('"'):
        text: str | None = _JSON_TEXT.decode(data)
        return text
    utf8 = bytearray()
    escaped = data[1:-1]
    while escaped:
        portion, length = _unescaped_head(escaped)
        utf8 += portion.encode()
        escaped = escaped[length:]
    return LongText(utf8)


def _unescaped_head(data: memoryview) -> tuple[str, int]:
    """The text of about the first PORTION_BYTES, and the exact number of bytes that it took.

    A cut within an escape or a character fails to decode, and is then tried one byte later.
    """
    for length in range(PORTION_BYTES, PORTION_BYTES + _LONGEST_ESCAPE):
        try:
            return msgspec.json.decode(b'"%b"' % bytes(data[:length]), type=str), length
        except (msgspec.DecodeError, UnicodeError):
            continue
    raise ValueError("the string is not valid")
