"""How a section holds an attribute: the values of its documents, and those of the records that were dropped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby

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
    labels_among,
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
    _dropped_texts: dict[int, str] = field(default_factory=dict)
    """Of a field. Only the labels among them are stored."""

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
        if isinstance(value, str) and is_field:
            text, value = value, spelled_value(value) if is_cell else None
            if value is None and text:
                self._dropped_texts[position] = text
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
        values = chain(self._values, self._dropped_texts.values()) if self._dropped_texts else ()
        labels = labels_among(Counter(value for value in values if isinstance(value, str)))
        shown = {position: text for position, text in self._dropped_texts.items() if text in labels}
        return msgspec.msgpack.encode(self._dropped | shown)


def decode_documents(data: memoryview, kind: str) -> Attribute:
    runs = msgspec.msgpack.decode(data, type=list[_Run])
    return Attribute.concat([Attribute.from_buffers(*run) for run in runs], kind)


def decode_dropped(data: memoryview, kind: str) -> dict[int, object]:
    """By position. Values of another type than the attribute's are left out."""
    values = msgspec.msgpack.decode(data, type=dict[int, object])
    return {position: value for position, value in values.items() if type(value) in _SHOWN_AS.get(kind, ())}
