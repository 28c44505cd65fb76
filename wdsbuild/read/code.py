"""Reading a tree of code under --include. Each file is one record: its text, or the reason why it is left out."""

import codecs
import io
import json
import posixpath
import tempfile
import tokenize
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from wdsbuild import storage
from wdsbuild.errors import BadData, StorageError, printable, redact
from wdsbuild.read import filetypes
from wdsbuild.read.chunks import CHUNK_BYTES, MAX_RECORD_BYTES, ByteCounter, Fragment
from wdsbuild.read.documents import Skip
from wdsbuild.read.files import InputFile, StoredFile
from wdsbuild.read.find.ours import marks_a_build
from wdsbuild.read.formats.base import MAX_COPY_BYTES
from wdsbuild.read.formats.records import NoDocument
from wdsbuild.read.globs import GIT, NOT_INCLUDED, Globs, is_in_git
from wdsbuild.read.mappers import Mapper
from wdsbuild.read.unwrap import archives
from wdsbuild.read.unwrap.streams import (
    COMPRESSIONS,
    HEAD_BYTES,
    ByteReader,
    decompressed,
    has_byte_order_mark,
    match_magic,
)

ARCHIVE = "archive"
BINARY = "binary"
EARLIER_BUILD = "earlier_build"
LINK = "link"

SORTED_BYTES = 1 << 30
"""So much of an archive's text is sorted at a time, in a temporary file."""

_SNIFFED_BYTES = 8000
"""As in git, a zero among so many first bytes shows a binary file."""
_FILE_OVERHEAD = 256
_LFS_POINTER = "version https://git-lfs.github.com/spec/"


@dataclass(slots=True)
class _TreeFragment(Fragment):
    path: str

    known_fields = ("text", "path", "repo")

    def place(self, offset: int) -> str:
        return self.name

    def _fields(self) -> dict[str, object]:
        return {"path": self.path, "repo": self.path.partition("/")[0] if "/" in self.path else ""}


@dataclass(slots=True)
class Code(_TreeFragment):
    """The bytes of one file."""

    data: bytes
    encoding: str | None

    def records(self, text_key: str | None) -> Iterator[tuple[int, object]]:
        try:
            text = _text_of(self.data, self.encoding)
        except Skip as skip:
            yield 0, NoDocument(self._fields(), skip.reason)
        else:
            yield 0, text if text_key == "text" else {"text": text, **self._fields()}

    def texts(self, text_key: str) -> Sequence[str] | None:
        with suppress(Skip):
            return [_text_of(self.data, self.encoding)] if text_key == "text" else None
        return None


@dataclass(slots=True)
class LeftOut(_TreeFragment):
    """A file that is only counted."""

    reason: str

    def records(self, text_key: str | None) -> Iterator[tuple[int, object]]:
        yield 0, NoDocument(self._fields(), self.reason)


def _text_of(data: bytes, encoding: str | None) -> str:
    """The text as it is, but for a byte-order mark. Raises Skip if there is none, or its encoding is unknown."""
    for candidate in _encodings(data, encoding):
        try:
            text = data.decode(candidate)
            if candidate != "utf-8":
                text.encode()  # A few codecs can give lone surrogates.
        except (UnicodeError, LookupError):
            continue
        if "\0" in text or text.startswith("%PDF-"):
            raise Skip(BINARY)
        if text.startswith(_LFS_POINTER):
            raise Skip("lfs_pointer")
        return text
    raise Skip(BINARY if b"\0" in data or data.startswith(b"%PDF-") else "not_utf8")


def _encodings(data: bytes, encoding: str | None) -> Iterator[str]:
    """What to try, in order. A tree mixes encodings, so --encoding is only for the files that tell none."""
    if has_byte_order_mark(data[:4]):
        yield json.detect_encoding(data[:4])
        return
    if encoding and _is_wide(encoding) and b"\0" in data:
        yield encoding
        return
    yield "utf-8"
    with suppress(SyntaxError, UnicodeError):
        yield tokenize.detect_encoding(io.BytesIO(data).readline)[0]  # A comment such as "# coding: latin-1".
    if encoding and not _is_wide(encoding):
        yield encoding


def _is_wide(encoding: str) -> bool:
    return codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))


def is_archive(path: str) -> bool:
    return filetypes.named(path).kind in (filetypes.TAR, filetypes.ZIP)


def why_left_out(path: str, globs: Globs, is_link: bool) -> str | None:
    """Why a file of a tree is not opened. An archive at the top is, whatever the patterns. One below is a fixture."""
    if is_link:
        return GIT if is_in_git(path) else LINK
    reason = globs.why_left_out(path)
    if reason in (None, NOT_INCLUDED) and is_archive(path):
        return ARCHIVE if "/" in path or path.startswith(".") else None
    return reason


def is_below(path: str, folders: set[str]) -> bool:
    """Whether one of `folders` lies above `path`. "" is the top."""
    while folders and path:
        path = path.rpartition("/")[0]
        if path in folders:
            return True
    return False


@dataclass
class LeftOutFiles(InputFile):
    """The files of a source's folders that are never opened.

    Its stamp is constant, so that a `git fetch` or a log in the tree does not make a build another one.
    """

    files: Iterable[tuple[str, str, str]] = ()
    """The name, the path and the reason of each."""

    def contents(self, mapper: Mapper, counter: ByteCounter, peeking: bool) -> Iterator[Fragment]:
        return (LeftOut(shown(name), _FILE_OVERHEAD, path, reason) for name, path, reason in self.files)


def shown(name: str) -> str:
    return printable(redact(name))


class _Member(NamedTuple):
    name: str
    """Its path within the input. Empty for the input itself."""
    path: str
    """Its record's path."""
    content: ByteReader | None
    reason: str | None
    """Why it is left out, if its path or its type says so."""


@dataclass
class CodeFile(InputFile):
    """A file or an archive of a tree. Without a `tree_path` the user named it, and its content tells which it is."""

    globs: Globs = Globs(())
    encoding: str | None = None
    _pipe: StoredFile | None = field(default=None, repr=False, compare=False)
    """Keeps what has been peeked at."""

    def _stored(self) -> StoredFile:
        stored = self._pipe or StoredFile(self.name, self.url, self.size, self.stamp)
        self._pipe = stored if self.stamp is None else None
        return stored

    @property
    def may_be_archive(self) -> bool:
        return not self.tree_path or is_archive(self.tree_path)

    def paths(self) -> Generator[str, None, None]:
        """The paths of the files that it stands for, but for links."""
        return (member.path for member in self._members(ByteCounter(), peeking=True) if member.content)

    def contents(self, mapper: Mapper, counter: ByteCounter, peeking: bool) -> Iterator[Fragment]:
        members = self._members(counter, peeking)
        # A look at the first records must not wait for a whole archive.
        return self._sorted(members) if self.may_be_archive and not peeking else map(self._fragment, members)

    def _members(self, counter: ByteCounter, peeking: bool) -> Iterator[_Member]:
        stored = self._stored()
        stream = ByteReader(stored.portions(counter, peeking))
        if not self.may_be_archive:
            yield _Member("", self.tree_path, stream, None)
            return
        path = self.tree_path or storage.basename(self.url or "")
        head = stream.peek(HEAD_BYTES)
        members = _unpacked(stream, counter, stored)
        if members is None and is_archive(path) and not self.tree_path:
            raise BadData(
                filetypes.why_not_data(head, filetypes.TAR)
                or "this is no tar or zip archive. Download or write it again"
            )
        if members is None:
            yield self._not_unpacked("", path, stream, head)
            return
        for name, content in members:
            # An archive of a folder gives what the folder does, so the archives at its top are opened too.
            is_opened = not self.tree_path and is_archive(name) and not why_left_out(name, self.globs, not content)
            if not (is_opened and content):
                yield self._member(name, content)
                continue
            head = content.peek(HEAD_BYTES)
            if (inner := _unpacked(content, ByteCounter(), None)) is None:
                yield self._not_unpacked(name, name, content, head)
            else:
                yield from (self._member(f"{name}/{inner_name}", own) for inner_name, own in inner)

    def _member(self, name: str, content: ByteReader | None) -> _Member:
        path = posixpath.join(self.tree_path, name)
        return _Member(name, path, content, why_left_out(path, self.globs, is_link=content is None))

    def _not_unpacked(self, name: str, path: str, content: ByteReader, head: bytes) -> _Member:
        """A file that has turned out to be no archive. If it is compressed, its start has been used up."""
        is_compressed = match_magic(head, COMPRESSIONS) is not None
        return _Member(name, path, content, self.globs.why_left_out(path) or (BINARY if is_compressed else None))

    def _fragment(self, member: _Member) -> Code | LeftOut:
        name = f"{self.name}/{printable(member.name)}" if member.name else self.name
        if member.reason or not member.content:
            return LeftOut(name, _FILE_OVERHEAD, member.path, member.reason or LINK)
        head = member.content.peek(_SNIFFED_BYTES)
        if b"\0" in head and not (has_byte_order_mark(head) or (self.encoding and _is_wide(self.encoding))):
            return LeftOut(name, _FILE_OVERHEAD, member.path, BINARY)
        data = member.content.read(MAX_RECORD_BYTES + 1)
        if len(data) > MAX_RECORD_BYTES:
            return LeftOut(name, _FILE_OVERHEAD, member.path, "too_large")
        return Code(name, len(data) + _FILE_OVERHEAD, member.path, data, self.encoding)

    def _sorted(self, members: Iterator[_Member]) -> Iterator[Fragment]:
        """An archive's files in the order in which its folder gives them, so that both give the same shards."""
        builds: set[str] = set()
        with _temporary_file(self.name) as file:
            held = _HeldFiles(file)
            try:
                for member in members:
                    if member.content and marks_a_build(member.path, member.content.peek):
                        builds.add(posixpath.dirname(member.path))
                    held.add(self._fragment(member))
                    if held.size >= SORTED_BYTES:
                        yield from held.release(builds)
            except BadData:
                yield from held.release(builds)
                raise
            yield from held.release(builds)


class _HeldFiles:
    """Fragments that wait to be sorted by their paths. Their bytes wait in `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._held: list[tuple[str, int, int, Code | LeftOut]] = []
        self.size = 0

    def add(self, fragment: Code | LeftOut) -> None:
        start = self._file.tell()
        if isinstance(fragment, Code):
            self._file.write(fragment.data)
            fragment.data = b""
        self._held.append((fragment.path, start, self._file.tell(), fragment))
        self.size += fragment.size

    def release(self, builds: set[str]) -> Iterator[Fragment]:
        """Give them all, and start afresh. `builds` are the folders that wdsbuild wrote."""
        held = sorted(self._held, key=lambda one: in_tree_order(one[0]))
        for index, (path, start, stop, fragment) in enumerate(held):
            if is_below(path, builds):
                yield LeftOut(fragment.name, _FILE_OVERHEAD, path, EARLIER_BUILD)
            elif index + 1 < len(held) and held[index + 1][0] == path and "\ufffd" not in path:
                yield LeftOut(fragment.name, _FILE_OVERHEAD, path, "replaced")  # As unpacking does.
            elif isinstance(fragment, Code):
                self._file.seek(start)
                yield Code(fragment.name, fragment.size, path, self._file.read(stop - start), fragment.encoding)
            else:
                yield fragment
        self._file.seek(0)
        self._held = []
        self.size = 0


def in_tree_order(path: str) -> str:
    """A sort key by which a folder's files stay together."""
    return path.replace("/", "\0")


def _unpacked(stream: ByteReader, counter: ByteCounter, stored: StoredFile | None) -> Iterator[archives.Member] | None:
    """The members, or None if this is no archive. `stream` is the whole of `stored`, if that is given."""
    inner, depth = decompressed(stream, 0)
    kind = filetypes.by_magic(inner.peek(HEAD_BYTES))
    if kind == filetypes.TAR:
        members = archives.tar_members(inner, lambda path: None)
    elif kind == filetypes.ZIP:
        members = _zip_members(inner, counter, stored if stored and stored.size is not None and not depth else None)
    elif inner.fault:
        raise inner.fault
    else:
        return None
    return ((posixpath.normpath(f"/{path}").lstrip("/"), content) for path, content in members)


def _zip_members(stream: ByteReader, counter: ByteCounter, stored: StoredFile | None) -> Iterator[archives.Member]:
    with stored.open_seekable() if stored else _temporary_file("a zip") as file:
        for portion in () if stored else stream:
            file.write(portion)
            if file.tell() > MAX_COPY_BYTES:
                raise BadData(f"it is wrapped, and over {MAX_COPY_BYTES >> 30} GiB. Save it as a plain file")
        for path, content in archives.zip_members(file, counter if stored else ByteCounter(), lambda path: None):
            with suppress(UnicodeError):  # Many programs write UTF-8 names, and do not say so.
                path = path.encode("cp437").decode()
            yield path if "/" in path else path.replace("\\", "/"), content


@contextmanager
def _temporary_file(name: str) -> Iterator[IO[bytes]]:
    try:
        with tempfile.SpooledTemporaryFile(16 * CHUNK_BYTES) as file:
            yield file
    except OSError as error:
        raise StorageError(f"Cannot keep a copy of {name}: {error.strerror}. Set TMPDIR.") from None
