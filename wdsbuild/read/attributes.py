"""Attributes: their names, the rule that gives each one type, and the column that holds their values."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, time
from decimal import Decimal
from itertools import filterfalse
from typing import Any
from uuid import UUID

import numpy as np

from wdsbuild.errors import SURROGATE, BadData
from wdsbuild.rows import Array, offsets_of

MAX_ATTRIBUTE_CHARACTERS = 2048

TOKENS = "tokens"
BYTES = "bytes"
MEASURES = (TOKENS, BYTES)
"""The attributes that every document has, once it is encoded."""

INTEGER = "integer"
NUMBER = "number"
BOOLEAN = "boolean"
TEXT = "text"
NULL = "null"
"""The type of an attribute of which no document has a value."""

_DTYPES = {INTEGER: "<i8", NUMBER: "<f8", BOOLEAN: "?", TEXT: "<i4", NULL: "?"}

# Names. An attribute may have any, since documents/ shows one that clashes with a column under another.


_OWN_COLUMNS = {
    *("source", "file", "record", "id", "split", "tokens", "bytes", "used", "uses", "fate", "detail", "pieces"),
}
_CLASHING = re.compile(f"(field_)*({'|'.join(sorted(_OWN_COLUMNS))})", re.IGNORECASE)


def column_name(attribute: str) -> str:
    """The column of documents/ that shows an attribute.

    >>> column_name("score"), column_name("source"), column_name("field_source")
    ('score', 'field_source', 'field_field_source')
    """
    return f"field_{attribute}" if _CLASHING.fullmatch(attribute) else attribute


def attribute_name(column: str) -> str | None:
    """The attribute that a column of documents/ shows. None for one of wdsbuild's own columns."""
    if column in _OWN_COLUMNS:
        return None
    return column.removeprefix("field_") if _CLASHING.fullmatch(column) else column


_LONGEST_LABEL = 32
_MOST_LABELS = 200
_LEAST_RECORDS_OF_A_LABEL = 5


def labels_among(records: Mapping[str, int]) -> set[str]:
    """Given how many records have each text of a field: those that name a category, such as a language.

    Only these are kept of a record that was dropped, since any other text may be the private part of it.

    >>> labels_among({"de": 40, "ann@example.com": 1})
    {'de'}
    """
    if len(records) > _MOST_LABELS:
        return set()
    return {
        text for text, count in records.items() if count >= _LEAST_RECORDS_OF_A_LABEL and len(text) <= _LONGEST_LABEL
    }


# Values: None, bool, int, float or str, whichever format they were read from.


_TYPES: dict[type, str] = {int: INTEGER, float: NUMBER, bool: BOOLEAN, str: TEXT}


def plain(value: object) -> object:
    """A field's value as an attribute's. Raises BadData, which says what it is instead, if it cannot be one."""
    if isinstance(value, np.datetime64):
        value = None if np.isnat(value) else str(value)
    elif isinstance(value, np.floating):
        value = float(str(value))  # The decimal that it was rounded from, however narrow it is.
    elif isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float | Decimal | date) and value != value:  # pandas writes NaN and NaT for no value.
        return None
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise BadData("an integer that does not fit 64 bits with a sign. Make it a text with --transform")
        return int(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeError:
            raise BadData("bytes that are not UTF-8. Make them a text with --transform") from None
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, str):
        if len(value) > MAX_ATTRIBUTE_CHARACTERS:
            raise BadData(
                f"a text of {len(value):,} characters, and the limit is {MAX_ATTRIBUTE_CHARACTERS:,}. "
                "Shorten it with --transform, or drop such records with --where"
            )
        return SURROGATE.sub("\ufffd", value)
    if isinstance(value, Mapping):
        raise BadData("an object. Keep one of its fields, by a path with a dot")
    if isinstance(value, list | tuple | np.ndarray):
        raise BadData("a list. Keep one of its items, by a path that ends in .0, or join them with --transform")
    raise BadData(f"a {type(value).__name__}. Make it a number or a text with --transform")


def are_plain(values: Sequence[Any]) -> bool:
    """Whether `plain` would leave all the values as they are. A quick check, which may err towards False."""
    classes = set(map(type, values))
    if type(None) in classes:
        classes.remove(type(None))
        values = [value for value in values if value is not None]
    if classes == {str}:
        texts = set(values)
        if max(map(len, texts)) > MAX_ATTRIBUTE_CHARACTERS:
            return False
        joined = "".join(texts)
        return joined.isascii() or not SURROGATE.search(joined)
    if classes <= {bool}:
        return True
    if not classes <= {int, float} or (int in classes and not -(2**63) <= min(values) <= max(values) < 2**63):
        return False
    total = sum(values)
    return bool(total == total)  # It is NaN if any value is.


# Types. Each value has a *form*, and an attribute's type follows from the set of all its values' forms.
# So neither the order of the documents matters, nor how they are spread over files.


CELL = " cell"
"""Ends the form of a cell of CSV, which is a text that may spell something else."""
DROPPED = " dropped"
"""Ends the form of a dropped record's value, which conflicts with no other."""

_SPELLINGS = {
    INTEGER: re.compile(r" *(?:0|-?[1-9]\d{0,18}) *", re.ASCII),
    # A plus sign, a leading zero or more digits than an integer holds would be lost: those are ids.
    NUMBER: re.compile(
        r" *-?(?:(?:(?:0|[1-9]\d*+)(?=[.e])(?:\.\d*+)?|\.\d++)(?:e[-+]?\d+)?|inf|infinity) *", re.IGNORECASE | re.ASCII
    ),
    BOOLEAN: re.compile(r" *(?:true|false) *", re.IGNORECASE | re.ASCII),
    # No value among numbers. Among texts, "NA" is Namibia and "nan" a language.
    NULL: re.compile(r" *(?:nan|na|n/a|#n/a|<na>|null|none|\\N)? *", re.IGNORECASE | re.ASCII),
}


def spelled_type(cell: str) -> str:
    """The type of the value that a cell spells.

    >>> [spelled_type(cell) for cell in ("7", "007", "1e-05", "TRUE", "NA", "en")]
    ['integer', 'text', 'number', 'boolean', 'null', 'text']
    """
    for kind, pattern in _SPELLINGS.items():
        if pattern.fullmatch(cell):
            return TEXT if kind == INTEGER and not -(2**63) <= int(cell) < 2**63 else kind
    return TEXT


def spelled_value(cell: str) -> object:
    """The number or truth value that a cell spells, or None."""
    kind = spelled_type(cell)
    if kind == BOOLEAN:
        return cell.strip().lower() == "true"
    return int(cell) if kind == INTEGER else float(cell) if kind == NUMBER else None


def form_of(value: object, is_cell: bool) -> str:
    """Of a plain value that is not None."""
    return spelled_type(value) + CELL if is_cell and isinstance(value, str) else _TYPES[type(value)]


def forms_of(values: Collection[object], are_cells: bool) -> set[str]:
    """Of some plain values."""
    classes = set(map(type, values))
    forms = {_TYPES[own] for own in classes if own in _TYPES}
    if are_cells and str in classes:
        forms.remove(TEXT)
        cells = {cell for cell in values if isinstance(cell, str)}
        others = list(filterfalse(_SPELLINGS[NUMBER].fullmatch, cells))  # Numbers seldom repeat, so they go first.
        forms |= {kind + CELL for kind in map(spelled_type, others)}
        if len(others) < len(cells):
            forms.add(NUMBER + CELL)
    return forms


def conflict(forms: Collection[str]) -> tuple[str, str] | None:
    """Two of the forms that cannot be values of one attribute, if there are such."""
    for one in sorted(set(forms) & {INTEGER, NUMBER, BOOLEAN}):
        fitting = (NULL, BOOLEAN) if one == BOOLEAN else (NULL, INTEGER, NUMBER)
        for other in sorted(forms):
            if not other.endswith(DROPPED) and other.removesuffix(CELL) not in fitting:
                return one, other
    return None


def type_of(forms: Collection[str]) -> str:
    """The type of an attribute whose values have these forms, which must not conflict.

    >>> type_of({"integer", "number"}), type_of({"integer cell", "null cell"}), type_of({"integer cell", "text cell"})
    ('number', 'integer', 'text')
    """
    kinds = {form.removesuffix(CELL) for form in forms if not form.endswith(DROPPED)} - {NULL}
    dropped = {form.removesuffix(DROPPED) for form in forms if form.endswith(DROPPED)}
    if not kinds:
        kinds = dropped - {BOOLEAN} or dropped
    if not kinds:
        return TEXT if NULL + CELL in forms else NULL
    if kinds <= {INTEGER, NUMBER}:
        return NUMBER if NUMBER in kinds | dropped else INTEGER
    return BOOLEAN if kinds == {BOOLEAN} else TEXT


Forms = dict[str, list[str]]
"""By attribute, the forms of its values, sorted."""


def merge_forms(several: Iterable[Mapping[str, Collection[str]]]) -> Forms:
    merged: Forms = {}
    for forms in several:
        for name, own in forms.items():
            merged[name] = sorted({*merged.get(name, ()), *own})
    return merged


def types_of(forms: Forms) -> dict[str, str]:
    """By attribute. `--keep tokens` adds none where no record has such a field, since the measure is there anyway."""
    return {name: type_of(own) for name, own in forms.items() if own or name not in MEASURES}


# The column.


@dataclass(frozen=True)
class Attribute:
    """The values of one attribute, for some documents.

    >>> language = Attribute.of(["en", None, "de", "en"], TEXT)
    >>> language.values.tolist(), language.texts, language[1:3].tolist()
    ([0, -1, 1, 0], ['en', 'de'], [None, 'de'])
    """

    type: str
    values: Array
    """int64, float64 or bool, with 0 for null. For texts, each is an index of `texts`, or -1 for null."""
    is_valid: Array
    """False where a document has no value."""
    texts: Sequence[str] = ()
    """All differ. Some may be unused."""

    @classmethod
    def nulls(cls, count: int, kind: str) -> "Attribute":
        return cls(kind, np.full(count, -(kind == TEXT), _DTYPES[kind]), np.zeros(count, bool))

    @classmethod
    def of_integers(cls, values: Array) -> "Attribute":
        return cls(INTEGER, values.astype(np.int64), np.ones(len(values), bool))

    @classmethod
    def of(cls, values: Sequence[Any], kind: str) -> "Attribute":
        """Of plain values of this type."""
        if kind == TEXT:
            texts = [text for text in dict.fromkeys(values) if text is not None]
            code_of = dict(zip([None, *texts], range(-1, len(texts))))
            codes = np.fromiter(map(code_of.__getitem__, values), _DTYPES[TEXT], len(values))
            return cls(TEXT, codes, codes >= 0, texts)
        if type(None) not in set(map(type, values)):
            return cls(kind, np.array(values, _DTYPES[kind]), np.ones(len(values), bool))
        filled = np.array([0 if value is None else value for value in values], _DTYPES[kind])
        return cls(kind, filled, np.array([value is not None for value in values], bool))

    @classmethod
    def concat(cls, several: Sequence["Attribute"], kind: str) -> "Attribute":
        """Each in turn, as values of this type."""
        several = [one.as_type(kind) for one in several] or [cls.nulls(0, kind)]
        if len(several) == 1:
            return several[0]
        is_valid = np.concatenate([one.is_valid for one in several])
        if kind != TEXT:
            return cls(kind, np.concatenate([one.values for one in several]), is_valid)
        texts = cls.of([text for one in several for text in one.texts], TEXT)
        new_codes = np.split(texts.values, offsets_of([len(one.texts) for one in several])[1:-1])
        codes = [np.append(own, np.int32(-1))[one.values] for one, own in zip(several, new_codes)]
        return cls(TEXT, np.concatenate(codes), is_valid, texts.texts)

    @classmethod
    def from_buffers(cls, kind: str, values: bytes, is_valid: bytes, texts: Sequence[str]) -> "Attribute":
        """The inverse of `buffers`."""
        return cls(kind, np.frombuffer(values, _DTYPES[kind]), np.frombuffer(is_valid, bool), texts)

    def buffers(self) -> tuple[str, bytes, bytes, Sequence[str]]:
        return self.type, self.values.tobytes(), self.is_valid.tobytes(), self.texts

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: slice | Array) -> "Attribute":
        return replace(self, values=self.values[which], is_valid=self.is_valid[which])

    def tolist(self) -> list[Any]:
        """The plain values."""
        if self.type == TEXT:
            return list(map([*self.texts, None].__getitem__, self.values.tolist()))
        return list(np.where(self.is_valid, self.values.astype(object), np.array(None)).tolist())

    def as_type(self, kind: str) -> "Attribute":
        """The same values in the type that `type_of` gave. Texts are then cells, and become what they spell."""
        if kind == self.type:
            return self
        if self.type == NULL or kind == NULL:
            return Attribute.nulls(len(self), kind)
        if self.type == TEXT:
            return Attribute.of([*map(spelled_value, self.texts), None], kind)[self.values]
        assert (self.type, kind) == (INTEGER, NUMBER)
        return Attribute(kind, self.values.astype(_DTYPES[kind]), self.is_valid)
