"""The type of each column of a raw split. No value is changed to fit: where values disagree, the column holds JSON."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import pairwise
from typing import Any, TypeAlias

import msgspec

from wdsbuild.rows import IDS, Rows

Type: TypeAlias = "str | list[Type] | dict[str, Type]"
"""One of the names below; a list that holds the type of its items; or a dict with the type of each key."""

NULL = "null"
BOOL = "bool"
STRING = "string"
INT = "int"
"""Integers that a float holds exactly."""
LONG = "long"
"""Integers of up to 64 bits."""
FRACTION = "fraction"
"""Floats, of which none is whole."""
FLOAT = "float"
NUMBER = "number"
"""INT and FRACTION together. They are stored as floats, and the whole ones were integers."""
JSON = "json"

_WIDER = {
    frozenset({INT, LONG}): LONG,
    frozenset({FRACTION, FLOAT}): FLOAT,
    frozenset({INT, FRACTION}): NUMBER,
    frozenset({INT, NUMBER}): NUMBER,
    frozenset({FRACTION, NUMBER}): NUMBER,
}
_MOST_DEPTH = 16
_MOST_COLUMNS = 1000
"""With more fields than this, whole records go in one JSON column."""


class Column(msgspec.Struct):
    type: Any
    """A Type. msgspec cannot check recursive aliases."""
    has_nulls: bool = False
    has_gaps: bool = False
    """Whether some records lack the field."""

    @property
    def is_json(self) -> bool:
        """With both nulls and gaps, only JSON tells them apart."""
        return self.type == JSON or (self.has_nulls and self.has_gaps)


class RecordType(msgspec.Struct):
    """What some records have in common."""

    columns: dict[str, Column]
    is_wrapped: bool = False
    """Whether whole records lie in one column, since not all of them are objects with a usable number of fields."""

    @classmethod
    def of(cls, record: object) -> "RecordType":
        if isinstance(record, dict) and len(record) <= _MOST_COLUMNS:
            return cls({key: Column(_type_of(value), value is None) for key, value in record.items()})
        return cls({"text": Column(STRING)}, is_wrapped=True) if isinstance(record, str) else _ANY_RECORD

    def merged(self, other: "RecordType") -> "RecordType":
        if self == other:
            return self
        names = self.columns | other.columns
        if self.is_wrapped or other.is_wrapped or len(names) > _MOST_COLUMNS:
            return _ANY_RECORD
        gap = Column(NULL, has_gaps=True)
        return RecordType({name: _column(self.columns.get(name, gap), other.columns.get(name, gap)) for name in names})


_ANY_RECORD = RecordType({"record": Column(JSON)}, is_wrapped=True)


def common_type(types: Iterable[RecordType]) -> RecordType:
    """The type that holds all of `types`, of which there is at least one. Columns come in order of appearance."""
    return reduce(RecordType.merged, types)


def storable(record_type: RecordType) -> RecordType:
    """The same, unless it has no column: a table without columns cannot count its rows."""
    return record_type if record_type.columns else _ANY_RECORD


def type_of_samples(samples: Iterable[Rows]) -> RecordType:
    return common_type(RecordType.of(record) for rows in samples for record in records_of(rows))


def records_of(samples: Rows) -> Iterator[Any]:
    """A raw split's samples, parsed."""
    data = samples.columns[IDS].data
    return (msgspec.json.decode(data[start:stop]) for start, stop in pairwise(samples.offsets.tolist()))


def restored(value: Any, type_: Type) -> object:
    """A value as its record had it, given what a column of `type_` holds."""
    if value is None:
        return None
    if isinstance(type_, list):
        return [restored(item, type_[0]) for item in value]
    if isinstance(type_, dict):
        return {key: restored(value[key], own) for key, own in type_.items()}
    return int(value) if type_ == NUMBER and value.is_integer() else value


def _type_of(value: object, depth: int = 0) -> Type:
    match value:
        case None:
            return NULL
        case str():
            return STRING
        case bool():
            return BOOL
        case int() if -(2**63) <= value < 2**63:
            return INT if abs(value) <= 2**53 else LONG
        case float():
            return FLOAT if value.is_integer() else FRACTION
        case list() if depth < _MOST_DEPTH:
            items = [_type_of(item, depth + 1) for item in value]
            return _list(reduce(_merged, items) if items else NULL)
        case dict() if depth < _MOST_DEPTH and 0 < len(value) <= _MOST_COLUMNS:
            return _struct({key: _type_of(item, depth + 1) for key, item in value.items()})
    return JSON


def _column(one: Column, other: Column) -> Column:
    return Column(_merged(one.type, other.type), one.has_nulls or other.has_nulls, one.has_gaps or other.has_gaps)


def _merged(one: Type, other: Type) -> Type:
    if other in (one, NULL):
        return one
    if one == NULL:
        return other
    if isinstance(one, list) and isinstance(other, list):
        return _list(_merged(one[0], other[0]))
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        return _struct({key: _merged(one[key], other[key]) for key in one})
    if isinstance(one, str) and isinstance(other, str):
        return _WIDER.get(frozenset({one, other}), JSON)
    return JSON


def _list(item: Type) -> Type:
    return JSON if item == JSON else [item]


def _struct(fields: dict[str, Type]) -> Type:
    return JSON if JSON in fields.values() else fields
