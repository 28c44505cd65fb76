"""What reading hands to parsing: whole records, still undecoded, that know where they came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from wdsbuild.errors import BadData

if TYPE_CHECKING:
    import pyarrow as pa

CHUNK_BYTES = 1 << 20
MAX_RECORD_BYTES = 512 << 20
RECORD_OVERHEAD = 32
"""Added to the size of a record that is an object of its own, so that empty ones fill a chunk too."""


@dataclass(slots=True)
class Lines:
    """JSON text, a record a line."""

    name: str
    data: bytearray
    count: int
    first: int
    """The number of the first line."""
    folded_line: int | None = None
    """Set if the lines were made of an array or of indented objects: the file's line at which `data` starts.

    The file's own line ends are then carriage returns.
    """
    describe_line: Callable[[int], str] | None = None
    """Set for a part of a file, whose lines are counted from its own start. It says where such a line is."""

    @property
    def size(self) -> int:
        return len(self.data)

    def place(self, offset: int) -> str:
        number = self.first + self.data.count(b"\n", 0, offset)
        if self.describe_line:
            return f"{self.name}, {self.describe_line(number)}"
        if self.folded_line is None:
            return f"{self.name}, line {number}"
        line = self.folded_line + self.data.count(b"\r", 0, offset)
        return f"{self.name}, line {line}, record {number}"


@dataclass(slots=True)
class WholeText:
    """One document, in UTF-8."""

    name: str
    data: bytes | bytearray
    number: int | None = None
    """Which document of its file it is, from 1, if that has several."""

    @property
    def size(self) -> int:
        return len(self.data) + RECORD_OVERHEAD

    def place(self, offset: int) -> str:
        line = 1 + self.data.count(b"\n", 0, offset)
        document = f", document {self.number}" if self.number else ""
        return f"{self.name}{document}, line {line}"


@dataclass(slots=True)
class Passages:
    """Documents that were cut from a text file, in UTF-8, each with its first line."""

    name: str
    passages: list[tuple[int, bytes]]
    size: int

    def place(self, line: int) -> str:
        return f"{self.name}, line {line}"


@dataclass(slots=True)
class CsvRows:
    """Rows of a CSV file, each with its line. Bytes that are not UTF-8 are surrogate escapes."""

    name: str
    columns: list[str]
    rows: list[tuple[int, list[str] | BadData]]
    size: int
    text_columns: list[str]
    """Those that are encoded, in which NaN stands for no value."""

    def place(self, line: int) -> str:
        return f"{self.name}, line {line}"


@dataclass(slots=True)
class ArrowRows:
    """An Arrow record batch."""

    name: str
    record_batch: "pa.RecordBatch"
    first: int
    size: int
    within: str = ""
    """What `first` counts from, if that is not the start."""

    def place(self, index: int) -> str:
        return f"{self.name}, row {self.first + index}{self.within}"


@dataclass(slots=True)
class Items:
    """What a Python iterable gave: strings as they are, and anything else pickled."""

    name: str
    items: list[str | bytes | BadData]
    first: int
    size: int

    def place(self, index: int) -> str:
        return f"{self.name}, item {self.first + index}"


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


Fragment = Lines | WholeText | Passages | CsvRows | ArrowRows | Items
"""Undecoded records of one file. Each kind has a `size` in bytes, and a `place` that words a position for messages."""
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
class Meter:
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
