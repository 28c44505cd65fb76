"""How a section holds an attribute: the values of its documents, and those of the records that were dropped."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import msgspec

from wdsbuild.read.attributes import (
    BOOLEAN,
    CELL,
    DROPPED,
    INTEGER,
    NUMBER,
    TEXT,
    Attribute,
    conflict,
    form_of,
    forms_of,
    spelled_value,
    type_of,
)

_Run = tuple[str, bytes, bytes, list[str]]
"""Consecutive documents whose values are stored in one type, as `Attribute.buffers` gives them."""

_SHOWN_AS = {INTEGER: (int,), NUMBER: (int, float), BOOLEAN: (bool,), TEXT: (str,)}


def documents_column(name: str) -> str:
    return f"attribute:{name}"


def dropped_column(name: str) -> str:
    return f"dropped:{name}"


@dataclass
class AttributeWriter:
    """Gathers a section's values of one attribute. Its type is known only once all sections are there."""

    forms: dict[str, int] = field(default_factory=dict)
    """Each form that its values have, and the first document that has it; or -1."""
    _values: list[object] = field(default_factory=list)
    _dropped: dict[int, object] = field(default_factory=dict)

    def add_documents(self, values: Sequence[object], are_cells: bool) -> None:
        if are_cells:
            values = [None if value == "" else value for value in values]
        unseen = {form for form in forms_of(values, are_cells) if self.forms.get(form, -1) < 0}
        for index, value in enumerate(values):
            if not unseen:
                break
            if value is not None and (form := form_of(value, are_cells)) in unseen:
                unseen.remove(form)
                self.forms[form] = len(self._values) + index
        self._values += values

    def add_dropped(self, position: int, value: object, is_cell: bool, is_field: bool) -> None:
        """The text of a field is left out, since a record may have been dropped for being private."""
        if isinstance(value, str) and is_field:
            value = spelled_value(value) if is_cell else None
        if value is not None:
            self._dropped[position] = value
            self.forms[form_of(value, False) + DROPPED] = -1

    def encode_documents(self) -> bytes:
        """Cells stay texts, since a later section may show that they are ids."""
        forms = {TEXT if form.endswith(CELL) else form for form in self.forms if not form.endswith(DROPPED)}
        if conflict(forms):
            groups = [list(own) for _, own in groupby(self._values, type)]
            runs = [Attribute.of(own, type_of(forms_of(own, False))) for own in groups]
        else:
            runs = [Attribute.of(self._values, type_of(forms))]
        return msgspec.msgpack.encode([run.buffers() for run in runs])

    def encode_dropped(self) -> bytes:
        return msgspec.msgpack.encode(self._dropped)


def decode_documents(data: memoryview, kind: str) -> Attribute:
    runs = msgspec.msgpack.decode(data, type=list[_Run])
    return Attribute.concat([Attribute.from_buffers(*run) for run in runs], kind)


def decode_dropped(data: memoryview, kind: str) -> dict[int, object]:
    """By position. Values of another type than the attribute's are left out."""
    values = msgspec.msgpack.decode(data, type=dict[int, object])
    return {position: value for position, value in values.items() if type(value) in _SHOWN_AS.get(kind, ())}
