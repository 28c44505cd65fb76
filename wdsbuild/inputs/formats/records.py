"""Decoding the fragments of a chunk into records."""

import json
import operator
import pickle
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import TYPE_CHECKING

import msgspec

from wdsbuild import long_text
from wdsbuild.errors import BadData, first_line
from wdsbuild.inputs.chunks import ArrowRows, CsvRows, Fragment, Items, Lines, Passages, WholeText
from wdsbuild.inputs.formats.long_records import from_json, from_utf8
from wdsbuild.inputs.picking import Struct, not_text
from wdsbuild.long_text import LONG_BYTES

if TYPE_CHECKING:
    import pyarrow as pa

MAX_BRACKETS = 1 << 23
"""Decoded, an object takes some thirty times the bytes of its brackets."""

_FILLED = re.compile(rb"[^ \t\r\n]")
_GAP = re.compile("[ \t\r\n\ufeff]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_JSON = {("#", "//", "/*"): "a comment", ("```",): "a Markdown fence", ("'",): "a single quote"}
_JSON_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
_ANY_JSON = msgspec.json.Decoder()
_LENIENT_JSON = json.JSONDecoder()
_ARROW_ROWS_AT_ONCE = 64


@dataclass(slots=True)
class Unclean:
    """A record that may hold lone surrogates."""

    record: object


def records(fragment: Fragment, text_key: str | None = None) -> Iterator[tuple[int, object]]:
    """Each record, with a position for `fragment.place`. A record may be wrapped in Unclean. A bad one is a BadData.

    Given `text_key`, a record may be reduced to the string at that path.
    """
    match fragment:
        case Lines():
            return _json_records(fragment.data, _text_decoder(text_key))
        case WholeText():
            return iter([_text_record(fragment.data)])
        case Passages():
            return (_passage_record(line, data) for line, data in fragment.passages)
        case CsvRows():
            return ((line, _csv_record(fragment, row)) for line, row in fragment.rows)
        case ArrowRows():
            return enumerate(_arrow_records(fragment.record_batch))
        case Items():
            return enumerate(map(_item_record, fragment.items))


def all_texts(fragment: Fragment, text_key: str) -> Sequence[long_text.Text | None] | None:
    """The text of every record, decoded in one call. None unless each has a string or null exactly at `text_key`."""
    try:
        if isinstance(fragment, Lines) and (decoder := _text_decoder(text_key)):
            texts = decoder.long_texts(fragment.data) if fragment.size > LONG_BYTES else decoder.texts(fragment.data)
            # The decoder lets a value span lines, which must not depend on the lines round it.
            return texts if texts is not None and len(texts) == fragment.count else None
        if isinstance(fragment, WholeText):
            return [from_utf8(fragment.data)]
        if isinstance(fragment, Passages):
            return [from_utf8(data) for _, data in fragment.passages]
        if isinstance(fragment, ArrowRows) and "." not in text_key and fragment.record_batch.schema.names == [text_key]:
            column = fragment.record_batch.column(0)
            if str(column.type) not in ("string", "large_string"):
                return None
            if fragment.size > LONG_BYTES:
                return [from_utf8(memoryview(cell.as_buffer())) if cell.is_valid else None for cell in column]
            return list(column.to_pylist())
    except UnicodeError:
        pass
    return None


def scrub(value: object) -> tuple[object, int]:
    """`value` with U+FFFD for each lone surrogate at any depth, and how many there were."""
    count = 0

    def clean(item: object) -> object:
        nonlocal count
        if isinstance(item, str):
            if item.isascii() or not _SURROGATE.search(item):
                return item
            paired = item.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
            item, found = _SURROGATE.subn("\ufffd", paired)
            count += found
            return item
        if isinstance(item, Mapping):
            kind = Struct if isinstance(item, Struct) else dict
            return kind(zip(map(clean, item), map(clean, item.values())))
        return list(map(clean, item)) if isinstance(item, list | tuple) else item

    return clean(value), count


def too_deep() -> BadData:
    return BadData("the record is nested too deeply. Flatten it")


class _TextDecoder:
    """Decodes one field of JSON records and builds nothing for the others."""

    def __init__(self, path: str) -> None:
        steps = path.split(".")
        self._decoder = msgspec.json.Decoder(_shape(steps, str | None) | str)
        self._raw_decoder = msgspec.json.Decoder(_shape(steps, msgspec.Raw))
        self._text_of = operator.attrgetter(".".join(["value"] * len(steps)))

    def long_texts(self, data: bytearray) -> Sequence[long_text.Text | None] | None:
        try:
            return [from_json(self._text_of(row)) for row in self._raw_decoder.decode_lines(data)]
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
            found.append(Unclean(record))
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


def _text_record(data: bytes | bytearray) -> tuple[int, object]:
    try:
        return 0, data.decode()
    except UnicodeDecodeError:
        pass
    try:
        return 0, Unclean(data.decode(errors="surrogatepass"))
    except UnicodeDecodeError as error:
        return error.start, not_text()


def _passage_record(line: int, data: bytes) -> tuple[int, object]:
    offset, record = _text_record(data)
    return line + data.count(b"\n", 0, offset), record


def _csv_record(fragment: CsvRows, row: list[str] | BadData) -> object:
    if isinstance(row, BadData):
        return row
    try:
        for cell in row:
            if not cell.isascii():
                cell.encode()
    except UnicodeError:
        try:
            cells = [cell.encode(errors="surrogateescape").decode(errors="surrogatepass") for cell in row]
        except UnicodeError:
            return not_text()
        return Unclean(_csv_fields(fragment, cells))
    return _csv_fields(fragment, row)


def _csv_fields(fragment: CsvRows, cells: list[str]) -> dict[str, str | None]:
    record: dict[str, str | None] = dict(zip(fragment.columns, cells))
    for column in fragment.text_columns:
        if record[column] in ("nan", "NaN"):
            record[column] = None
    return record


def _arrow_records(record_batch: "pa.RecordBatch") -> Iterator[object]:
    from wdsbuild.inputs.formats.arrow_values import has_json, row_decoder

    decoder = row_decoder(record_batch.schema)
    rows = _arrow_rows(record_batch)
    is_unclean = has_json(record_batch.schema)
    return (_decoded_row(row, decoder, is_unclean) for row in rows) if decoder else rows


def _decoded_row(row: object, decoder: Callable[[object], object], is_unclean: bool) -> object:
    if isinstance(row, BadData):
        return row
    try:
        return Unclean(decoder(row)) if is_unclean else decoder(row)
    except RecursionError:
        return too_deep()
    except (ValueError, TypeError) as error:
        return BadData(f"a JSON or map value cannot be read ({first_line(error)}). Mend or remove the row")


def _arrow_rows(record_batch: "pa.RecordBatch") -> Iterator[object]:
    # In slices, since the check for a file's fields wants only the first row.
    for at in range(0, record_batch.num_rows, _ARROW_ROWS_AT_ONCE):
        rows = record_batch.slice(at, _ARROW_ROWS_AT_ONCE)
        try:
            yield from rows.to_pylist()
        except (ValueError, OverflowError, LookupError):
            yield from (_arrow_record(rows.slice(index, 1)) for index in range(rows.num_rows))


def _arrow_record(row: "pa.RecordBatch") -> object:
    try:
        return row.to_pylist()[0]
    except (ValueError, OverflowError, LookupError) as error:
        return BadData(f"a value cannot be read ({first_line(error)}). Mend or remove the row")


def _item_record(item: str | bytes | BadData) -> object:
    if isinstance(item, BadData):
        return item
    return Unclean(item if isinstance(item, str) else pickle.loads(item))
