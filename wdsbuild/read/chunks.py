"""What reading hands to parsing: whole records, still undecoded, that know where they came from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from wdsbuild.errors import BadData
from wdsbuild.long_text import Text

CHUNK_BYTES = 1 << 20
MAX_RECORD_BYTES = 512 << 20
RECORD_OVERHEAD = 32
"""Added to the size of a record that is an object of its own, so that empty ones fill a chunk too."""


@dataclass(slots=True)
class Fragment(ABC):
    """Whole records of one file, still undecoded. Each format has a subclass, which can be pickled and decodes them."""

    name: str
    """The file, or the member of an archive."""
    size: int
    """Roughly its bytes. Above 0."""

    has_fields: ClassVar[bool] = True
    """False if each record is a bare text."""
    has_cells: ClassVar[bool] = False
    """True if each value is a text, which may spell a number."""
    known_fields: ClassVar[tuple[str, ...]] = ()
    """The fields of every record, if the format decides them."""

    @abstractmethod
    def records(self, text_key: str | None) -> Iterator[tuple[int, object]]:
        """Each record, with an offset for `place`. It may be wrapped in MayHaveSurrogates or NoDocument.

        A bad one is a BadData. Given `text_key`, a record may be reduced to the string at that path.
        """

    @abstractmethod
    def place(self, offset: int, /) -> str:
        """Where a record is, for messages, such as "a.csv, line 7"."""

    def record_count(self) -> int | None:
        """How many records there are, if that is known without decoding them."""
        return None

    def all_records(self) -> list[object] | None:
        """What `records` gives, without the offsets, if the format can decode that in one call and none is bad."""
        return None

    def columns_at(self, paths: tuple[str, ...]) -> list[list[Any]] | None:
        """The fast path of --keep: every record's value at each path. None unless each has exactly these keys."""
        return None

    def texts(self, text_key: str) -> Sequence[Text | None] | None:
        """The fast path: every record's text in one call. It may raise UnicodeError.

        None unless each record has a string or null exactly at `text_key`.
        """
        return None


@dataclass(slots=True)
class Problem:
    """A file, or the rest of one, that cannot be read."""

    message: str
    size: int = 256


@dataclass(slots=True)
class PassedOver:
    """A member of an archive that is not data."""

    name: str
    size: int = 256


@dataclass(slots=True)
class Notice:
    """A warning for `Tally.warn`."""

    message: str
    size: int = 1


ChunkItem = Fragment | Problem | PassedOver | Notice


@dataclass(slots=True)
class Chunk:
    """About CHUNK_BYTES of one file. It can be pickled, and parsed without the file."""

    items: list[ChunkItem]
    size: int
    """Roughly its uncompressed bytes. Above 0."""
    stored: int
    """The file's stored bytes that were consumed since the previous chunk."""
    partitions: dict[str, object] = field(default_factory=dict)
    """Those of its file."""


@dataclass(slots=True)
class ByteCounter:
    """How many of a file's stored bytes have been consumed."""

    position: int = 0


def reached(fault: BadData, place: str) -> BadData:
    """Note how far reading had come, such as "line 7", unless code closer to the fault has."""
    if not hasattr(fault, "__notes__"):
        fault.add_note(place)
    return fault


def too_large(what: str = "a record") -> BadData:
    return BadData(f"{what} is larger than the limit of {MAX_RECORD_BYTES >> 20} MiB. Split it, if it is real data")


def sentence(place: str, fault: BadData) -> str:
    """A fault as a message that starts with where it is."""
    where = ", ".join([place, *getattr(fault, "__notes__", ())])
    return f"{where}: {str(fault).rstrip('. ')}."
