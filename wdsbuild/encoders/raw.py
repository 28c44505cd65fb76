"""--raw: the "ids" of a document are the bytes of its whole record, as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import msgspec

from wdsbuild.documents import Content, Several, Skip, text_of
from wdsbuild.encoders.base import Encoder
from wdsbuild.encoders.characters import rows_of_text
from wdsbuild.encoders.own_text import text_of_values
from wdsbuild.errors import BadData
from wdsbuild.inputs.picking import Picker
from wdsbuild.rows import IDS, Rows


@dataclass(frozen=True)
class RawRecord:
    json: str
    usual: Content | None
    """What the record would be in another split, if anything, so that its copies are found there."""
    routed_by = None
    remarks: frozenset[str] = frozenset()

    @property
    def text(self) -> str:
        return self.json if self.usual is None else str(text_of(self.usual))

    @property
    def own_text(self) -> str:
        if self.usual is None:
            return text_of_values([self.json])
        whole = self.usual.documents[-1] if isinstance(self.usual, Several) else self.usual
        return str(getattr(whole, "own_text", self.text))

    def __len__(self) -> int:
        return len(self.json)


@dataclass(frozen=True)
class RawPicker:
    """Keeps any record whole."""

    usual: Picker
    marks = ()
    columns = None
    advice = ""

    def __call__(self, record: object, /) -> RawRecord:
        try:
            json = msgspec.json.encode(record).decode()
        except (TypeError, ValueError, OverflowError) as error:
            raise BadData(f"the record cannot be stored as JSON ({error})") from None
        try:
            return RawRecord(json, self.usual(record))
        except (Skip, BadData):
            return RawRecord(json, None)


@dataclass(frozen=True)
class RawEncoder:
    usual: Encoder
    """The encoder of the other splits."""
    unknown_id = None
    warnings = ()

    @property
    def columns(self) -> dict[str, str]:
        return {IDS: "uint8"}

    @property
    def template_fingerprint(self) -> str | None:
        return self.usual.template_fingerprint

    def picker(self, text_key: str) -> Picker:
        return RawPicker(self.usual.picker(text_key))

    def encode(self, contents: Sequence[Content]) -> Rows:
        return rows_of_text((cast(RawRecord, content).json for content in contents), "uint8")
