"""The contract between reading records and using them."""

from collections.abc import Sized
from typing import Any, Protocol, TypeVar

Document = TypeVar("Document", bound=Sized, covariant=True)


class Skip(Exception):
    """A record holds no document, and that is no fault. The argument is the reason that the ledger counts."""


class Picker(Protocol[Document]):
    """Makes a document of a record. `len(document)` is its number of characters."""

    @property
    def marks(self) -> tuple[str, ...]:
        """Fields, or dotted paths, of which a usable file has at least one. Empty if any record will do."""

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The top-level fields that are used. None for all."""

    @property
    def advice(self) -> str:
        """What a user should do about a file that has none of the marks."""

    def __call__(self, record: Any, /) -> Document:
        """Raises Skip, or BadData for a record that is wrong."""
