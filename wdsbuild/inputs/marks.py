"""Telling a file whose records lack the text now and then from one that has none at all."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from wdsbuild.errors import BadData
from wdsbuild.inputs.chunks import Content, Text
from wdsbuild.inputs.documents import text_key_of
from wdsbuild.inputs.picking import Picker, Skip, field, no_text
from wdsbuild.inputs.records import Unclean, records

MAX_UNMARKED_RECORDS = 100_000
_MOST_FIELDS = 200


def with_marks(contents: Iterable[Content], picker: Picker[Any]) -> Iterator[Content]:
    """Hand on one file's contents, decoding them only until a record has one of the picker's marks.

    Raises BadData if none has by the file's end, or within MAX_UNMARKED_RECORDS.
    """
    marked, seen, text_key = not picker.marks, 0, text_key_of(picker)
    fields: dict[str, None] = {}
    for part in contents:
        marked = marked or (isinstance(part, Text) and text_key is not None)
        for _, decoded in () if marked else records(part, text_key):
            record = decoded.record if isinstance(decoded, Unclean) else decoded
            if marked := _has_mark(record, picker):
                break
            seen += 1
            if len(fields) < _MOST_FIELDS:
                fields |= dict.fromkeys(_fields_of(record))
        decoded = record = None  # It may be huge.
        yield part
        if not marked and seen >= MAX_UNMARKED_RECORDS:
            raise no_text(fields, picker)
    if not marked and fields:
        raise no_text(fields, picker)


def _has_mark(record: Any, picker: Picker[Any]) -> bool:
    if isinstance(record, BadData) or record is None:
        return False
    try:
        if not isinstance(record, Mapping):
            picker(record)
            return True
    except Skip:
        return True
    except (BadData, RecursionError):
        return False
    for mark in picker.marks:
        try:
            field(record, mark)
        except KeyError:
            continue
        except BadData:  # Parsing will report it, with its line.
            pass
        return True
    return False


def _fields_of(record: Any) -> Iterator[str]:
    """The top-level fields, and those one level down."""
    if isinstance(record, Mapping):
        if not record:
            yield "{}"
        for key, value in record.items():
            if isinstance(value, Mapping) and 0 < len(value) <= 10:
                yield from (f"{key}.{inner}" for inner in value)
            else:
                yield str(key)
