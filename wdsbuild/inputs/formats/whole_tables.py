"""Refusing a JSON file whose one object is a whole table, stored by columns. It would be read as a single record."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

from wdsbuild.errors import BadData
from wdsbuild.inputs.chunks import Lines
from wdsbuild.inputs.formats.records import Unclean, records
from wdsbuild.inputs.picking import Picker, fold, text_key_of, without_fields

_STARTS_WITH_A_COLUMN = re.compile(rb'\s*\{\s*"[^"]*"\s*:\s*(\[|\{\s*"\d+")')


def without_whole_table(contents: Iterator[Lines], picker: Picker, named_lines: bool) -> Iterator[Lines]:
    """Hand on one file's contents. `named_lines` says that its name promises a record a line."""
    held = list(islice(contents, 1))
    if held and _is_table(held[0], picker, named_lines):
        held += islice(contents, 1)
        if len(held) == 1:
            raise BadData(
                "its one object is a whole table, stored by columns. Save a record a line, as with: "
                "pandas.read_json(FILE).to_json(NEW, orient='records', lines=True)"
            )
    while held:
        yield held.pop(0)
    yield from contents


def _is_table(lines: Lines, picker: Picker, named_lines: bool) -> bool:
    if not picker.marks or not _STARTS_WITH_A_COLUMN.match(lines.data):
        return False
    found = [record for _, record in islice(records(lines), 2)]
    table = found[0].record if isinstance(found[0], Unclean) else found[0]
    if len(found) > 1 or not isinstance(table, Mapping):
        return False
    used = [column for name, column in table.items() if fold(name) in map(fold, picker.marks)]
    if not used:
        return False
    if all(isinstance(column, Mapping) for column in table.values()):
        return all(row.isdecimal() for column in table.values() for row in column)
    if not all(isinstance(column, list) and len(column) == len(used[0]) > 1 for column in table.values()):
        return False
    if any(isinstance(cell, Mapping) for column in used for cell in column):  # The messages of a conversation.
        return False
    # One list of strings may also be the paragraphs of a text, or the turns of a conversation.
    return len(table) > 1 or (not named_lines and text_key_of(without_fields(picker)) is not None)
