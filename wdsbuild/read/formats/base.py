"""What a format must provide, and what it is given."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

from wdsbuild.errors import BadData, StorageError
from wdsbuild.options.table import Reading
from wdsbuild.read.chunks import CHUNK_BYTES, ByteCounter, ChunkItem, Fragment
from wdsbuild.read.files import InputFile, StoredFile
from wdsbuild.read.mappers import Mapper
from wdsbuild.read.unwrap.streams import ByteReader, FileType

if TYPE_CHECKING:
    from wdsbuild.read.formats.separators import SeparatorCheck

MAX_COPY_BYTES = 4 << 30
"""The limit on the temporary copy of a zip, Parquet or Arrow file that is itself compressed or in an archive."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Format(FileType):
    """A type of file that holds records. Once it is in `filetypes.FILE_TYPES`, it is read wherever a file can be."""

    cut: Callable[["OpenFile"], Iterable[ChunkItem]]
    """Cuts a file between records, into Fragments of about CHUNK_BYTES, in the same places every time.

    It runs in order, so it leaves all costly work to `Fragment.records`. It raises BadData for a damaged file.
    """
    split: Callable[[StoredFile, Fragment, Reading, int], list[InputFile]] | None = None
    """Divides a huge, uncompressed file into parts that workers read side by side. Empty if this file cannot be.

    It is also given the file's first fragment, the options, and the bytes that a part should have.
    """
    is_text: bool = False
    """Its files are converted to UTF-8 before they are cut."""
    allows_markup: bool = False
    """Its files may start like HTML or XML, which otherwise shows a failed download."""


@dataclass(slots=True)
class OpenFile:
    """A file, or a member of an archive, with its compressions undone."""

    name: str
    stream: ByteReader
    is_member: bool
    is_wrapped: bool
    """It is compressed, or a member."""
    stored: StoredFile
    """The file in the storage that it is, or that holds it."""
    counter: ByteCounter
    """That of `stored`. Reading `stream` moves it."""
    mapper: Mapper
    """Says which fields are used."""
    reading: Reading
    separator_check: "SeparatorCheck"

    @contextmanager
    def seekable(self) -> Iterator[tuple[IO[bytes], ByteCounter]]:
        """For formats that are read from their end: the stored file itself where it can be, else a temporary copy."""
        if self.stored.size is not None and not self.is_wrapped:
            self.counter.position = 0
            with self.stored.open_seekable() as opened:
                yield opened, self.counter
            return
        with tempfile.SpooledTemporaryFile(16 * CHUNK_BYTES) as copy:
            try:
                for portion in self.stream:
                    copy.write(portion)
                    if copy.tell() > MAX_COPY_BYTES:
                        raise BadData(f"it is wrapped, and over {MAX_COPY_BYTES >> 30} GiB. Save it as a plain file")
                copy.seek(0)
            except OSError as error:
                raise StorageError(f"Cannot keep a copy of {self.stored.name}: {error.strerror}. Set TMPDIR.") from None
            yield copy, ByteCounter()
