"""The `Encoder` protocol: what turns documents into columns of token ids."""

from collections.abc import Sequence
from typing import Protocol

from wdsbuild.documents import Content
from wdsbuild.inputs.picking import Picker
from wdsbuild.rows import Rows


class Encoder(Protocol):
    @property
    def columns(self) -> dict[str, str]:
        """The dtype of each column that `encode` gives. The ids come first."""

    @property
    def unknown_id(self) -> int | None:
        """The id of text that could not be encoded, if there can be any."""

    @property
    def template_fingerprint(self) -> str | None:
        """A hash of the template that renders records, if there is one."""

    @property
    def warnings(self) -> Sequence[str]:
        """Warnings about its template, for the user."""

    def picker(self, text_key: str) -> Picker:
        """What makes the content of a record."""

    def encode(self, contents: Sequence[Content]) -> Rows:
        """A row for each of the contents that its picker made."""
