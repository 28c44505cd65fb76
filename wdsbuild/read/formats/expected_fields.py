"""Refusing a file in which no record has a field that the mapper expects, such as "text".

Where only some records lack one, those are skipped later, in parsing.
"""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from wdsbuild.errors import BadData
from wdsbuild.long_text import LONG_BYTES
from wdsbuild.read import filetypes
from wdsbuild.read.chunks import ChunkItem, Fragment
from wdsbuild.read.documents import Skip
from wdsbuild.read.formats.records import MayHaveSurrogates, all_texts, records
from wdsbuild.read.mappers import Mapper, field, fields_of, matching, no_text, text_key_of

MAX_SEARCHED_RECORDS = 100_000
_MOST_FIELDS = 200
_HELD_BYTES = 8 << 20


def require_expected_field(contents: Iterable[ChunkItem], mapper: Mapper) -> Iterator[ChunkItem]:
    """Hand on one file's contents, decoding them only until a record has an expected field.

    Raises BadData if none has by the file's end, or within MAX_SEARCHED_RECORDS.
    """
    items = iter(contents)
    if mapper.expected_fields:
        yield from _until_found(items, mapper)
    yield from items


def _until_found(items: Iterator[ChunkItem], mapper: Mapper) -> Iterator[ChunkItem]:
    # Some are held back, so that the fault of the whole file is told before that of its first record.
    held: list[Fragment] = []
    fields: dict[str, None] = {}
    seen = 0
    size = 0
    is_found = False
    try:
        for item in items:
            if not isinstance(item, Fragment):
                yield item
                continue
            held.append(item)
            lacking = _count_lacking(item, mapper, fields)
            is_found = lacking is None
            seen += lacking or 0
            if is_found or seen >= MAX_SEARCHED_RECORDS:
                break
            if (size := size + item.size) > _HELD_BYTES and seen > 1:
                yield from held
                held = []
                size = 0
    except BadData:
        yield from held
        raise
    if not is_found and fields:
        wrapped = _wrapped_records(held[0], mapper) if seen == 1 else None
        raise wrapped or no_text(fields, mapper)
    yield from held
    if not is_found and seen >= MAX_SEARCHED_RECORDS:
        raise BadData(f"none of its first {MAX_SEARCHED_RECORDS:,} records can be used. Check its format")


def _wrapped_records(fragment: Fragment, mapper: Mapper) -> BadData | None:
    """The fault of a file whose one object holds the records in a list, as in {"data": [...]}."""
    _, decoded = next(records(fragment), (0, None))
    record = decoded.record if isinstance(decoded, MayHaveSurrogates) else decoded
    for key, value in record.items() if isinstance(record, Mapping) else ():
        if isinstance(value, list) and len(value) > 1 and isinstance(value[0], Mapping):
            command = f"jq -c {shlex.quote(f'.[{json.dumps(key)}][]')}"
            if matching(value[0], [path.removeprefix(f"{key}.") for path in mapper.expected_fields]):
                is_lines = filetypes.named(fragment.name).kind == filetypes.JSONL
                remedy = "Give each a line of its own" if is_lines else "Convert it to JSON Lines"
                return BadData(f'the records are in a list under "{key}". {remedy}, as with: {command} FILE')
    return None


def _count_lacking(fragment: Fragment, mapper: Mapper, fields: dict[str, None]) -> int | None:
    """How many records there are, or None as soon as one has an expected field. Adds what it meets to `fields`."""
    text_key = text_key_of(mapper)
    count = 0
    if not fragment.has_fields and text_key is not None:
        return None
    if fragment.known_fields:  # Decoding would be costly.
        fields |= dict.fromkeys(fragment.known_fields)
        return None if matching(fragment.known_fields, mapper.expected_fields) else MAX_SEARCHED_RECORDS
    if text_key is not None and fragment.size > LONG_BYTES and all_texts(fragment, text_key):
        return None
    for _, decoded in islice(records(fragment, text_key), MAX_SEARCHED_RECORDS):
        record = decoded.record if isinstance(decoded, MayHaveSurrogates) else decoded
        if has_expected_field(record, mapper):
            return None
        count += 1
        if len(fields) < _MOST_FIELDS:
            fields |= dict.fromkeys(fields_of(record))
    return count


def starts_with_expected_field(fragment: Fragment, mapper: Mapper) -> bool:
    """Whether a file that starts with this fragment passes `require_expected_field`, whatever follows."""
    return not mapper.expected_fields or _count_lacking(fragment, mapper, {}) is None


def has_expected_field(record: object, mapper: Mapper) -> bool:
    """Whether a record has an expected field, or is a bare value that the mapper takes."""
    if isinstance(record, BadData) or record is None:
        return False
    if isinstance(record, str) and "text" in mapper.expected_fields:  # A template's other fields may be partitions.
        return True
    try:
        if not isinstance(record, Mapping):
            mapper(record)
            return True
    except Skip:
        return True
    except (BadData, RecursionError):
        return False
    for path in mapper.expected_fields:
        try:
            field(record, path)
        except KeyError:
            continue
        except BadData:  # Parsing will report it, with its line.
            pass
        return True
    return False
