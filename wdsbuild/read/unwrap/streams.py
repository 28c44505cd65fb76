"""Bytes in portions: looking ahead, decompressing, and turning any text encoding into UTF-8."""

import bz2
import codecs
import json
import lzma
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from isal import igzip_lib

from wdsbuild.errors import BadData, first_line
from wdsbuild.read.chunks import CHUNK_BYTES, MAX_RECORD_BYTES, too_large

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_BYTES = 512
"""How many of a file's first bytes are needed to tell what it is."""
MAX_NESTING = 8
FETCH_AGAIN = "Download or write it again"


@dataclass(frozen=True, eq=False, kw_only=True)
class FileType:
    """How a compression, an archive or a format is recognised."""

    name: str
    suffixes: tuple[str, ...]
    """In lower case, without the dot. The first is the usual one."""
    magic: re.Pattern[bytes] | None = None
    """Matches the start of every such file, and of no other. It outranks the file's name."""

    def __str__(self) -> str:
        return self.name


COMPRESSIONS = (
    FileType(name="zstd", suffixes=("zst", "zstd"), magic=re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")),
    FileType(name="gzip", suffixes=("gz", "gzip"), magic=re.compile(rb"\x1f\x8b")),
    FileType(name="xz", suffixes=("xz",), magic=re.compile(rb"\xfd7zXZ\x00")),
    FileType(name="bzip2", suffixes=("bz2", "bzip2"), magic=re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)")),
)


def match_magic(head: bytes, file_types: Iterable[FileType]) -> FileType | None:
    """The first of `file_types` whose magic bytes start `head`."""
    for file_type in file_types:
        if file_type.magic and file_type.magic.match(head):
            return file_type
    return None


class _Decompressor(Protocol):
    """Inflates one frame, as `bz2.BZ2Decompressor` does."""

    @property
    def eof(self) -> bool: ...

    @property
    def needs_input(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


_FRAME_HEADER_BYTES = 4096
_COMPRESSED_READ_BYTES = 1 << 16
_ZSTD_FRAME = b"\x28\xb5\x2f\xfd"
_WARC_DICTIONARY = b"\x5d\x2a\x4d\x18"
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
_DECOMPRESSORS: dict[str, Callable[[], _Decompressor]] = {
    "zstd": lambda: zstd.ZstdDecompressor(options=_ZSTD_OPTIONS),
    "gzip": lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP),
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
    "bzip2": bz2.BZ2Decompressor,
}
_ERRORS: tuple[type[BaseException], ...] = (  # type: ignore[assignment]  # isal's stub declares an instance.
    zstd.ZstdError,
    igzip_lib.IsalError,
    lzma.LZMAError,
    OSError,
    MemoryError,
)
_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")
"""What `json.detect_encoding` answers for a byte-order mark."""

# What an encoding cannot decode becomes a byte that UTF-8 forbids, so that only its own record is bad.
codecs.register_error("wdsbuild.mark", lambda error: ("\udcff", getattr(error, "end", 0)))


class ByteReader:
    """An iterator of portions of bytes that can also look ahead and read exact amounts.

    A fault is raised only once all that came before it has been consumed, and then at every further read.
    """

    def __init__(self, portions: Iterable[bytes]) -> None:
        self._portions = iter(portions)
        self._held = b""
        self._at = 0
        self.fault: BadData | None = None

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.some, b"")

    def _fetch(self) -> bytes:
        try:
            return next(filter(None, self._portions), b"")
        except BadData as fault:
            self.fault = fault
            return b""

    def some(self, most: int = sys.maxsize) -> bytes:
        """The next portion, or its first `most` bytes. Empty at the end."""
        if self._at == len(self._held):
            self._held = self._fetch()
            self._at = 0
            if self.fault and not self._held:
                raise self.fault
        portion = self._held[self._at : self._at + most]
        self._at += len(portion)
        return portion

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or as many as there are, which stay unread."""
        missing = size - (len(self._held) - self._at)
        if missing > 0:
            portions = [self._held[self._at :]] if self._at < len(self._held) else []
            while missing > 0 and (portion := self._fetch()):
                portions.append(portion)
                missing -= len(portion)
            self._held = b"".join(portions)
            self._at = 0
        return self._held[self._at : self._at + size]

    def read(self, size: int) -> bytes:
        """The next `size` bytes; fewer only at the end."""
        portions = []
        while size > 0 and (portion := self.some(size)):
            portions.append(portion)
            size -= len(portion)
        return b"".join(portions)

    def exactly(self, size: int) -> Iterator[bytes]:
        """The next `size` bytes, in portions."""
        while size > 0:
            portion = self.some(size)
            if not portion:
                raise cut_short()
            size -= len(portion)
            yield portion

    def unread(self, data: bytes) -> None:
        """Give back the last bytes that were read."""
        if len(data) <= self._at:
            self._at -= len(data)
        else:
            self._held = data + self._held[self._at :]
            self._at = 0

    def skip_zeros(self) -> int:
        """Pass over padding, and return its length."""
        skipped = 0
        while self.peek(1) == b"\0":
            portion = self.some()
            rest = b"" if portion == bytes(len(portion)) else portion.lstrip(b"\0")
            self.unread(rest)
            skipped += len(portion) - len(rest)
            if skipped > MAX_RECORD_BYTES:
                raise too_large("a run of zeros")
        return skipped


def cut_short() -> BadData:
    return BadData(f"the file is cut short. {FETCH_AGAIN}")


def damaged(kind: str, error: BaseException) -> BadData:
    return BadData(f"the {kind} data is damaged or cut short ({first_line(error)}). {FETCH_AGAIN}")


def gather(portions: Iterable[bytes]) -> bytearray:
    """All of one record. It grows in place, where a join would hold it twice."""
    data = bytearray()
    for portion in portions:
        data += portion
        if len(data) > MAX_RECORD_BYTES:
            raise too_large("the document")
    return data


def decompressed(stream: ByteReader, depth: int) -> tuple[ByteReader, int]:
    """The stream with every compression undone, and how many compressions and archives are then round it."""
    while (found := match_magic(stream.peek(HEAD_BYTES), COMPRESSIONS)) and depth <= MAX_NESTING:
        stream = ByteReader(decompress(stream, found.name))
        depth += 1
    if depth > MAX_NESTING:
        raise BadData(f"archives and compressions are nested more than {MAX_NESTING} deep. Unpack it first")
    return stream, depth


def decompress(stream: ByteReader, method: str) -> Iterator[bytes]:
    """Every frame of a compressed stream, in portions of bounded size. The last frame must be whole."""
    new_frame = _DECOMPRESSORS[method]
    if stream.peek(len(_WARC_DICTIONARY)) == _WARC_DICTIONARY:
        new_frame = partial(zstd.ZstdDecompressor, _warc_dictionary(stream), _ZSTD_OPTIONS)
    # Looking ahead also puts a frame's header into one portion, which ISA-L needs.
    while stream.peek(_FRAME_HEADER_BYTES):
        try:
            frame = new_frame()
        except _ERRORS as error:
            raise damaged(method, error) from None
        while not frame.eof:
            needs_input = frame.needs_input
            portion = stream.some(_COMPRESSED_READ_BYTES) if needs_input else b""
            try:
                data = frame.decompress(portion, CHUNK_BYTES)
            except _ERRORS as error:
                raise damaged(method, error) from None
            if not (portion or data or frame.eof) and needs_input:
                raise cut_short()
            yield data
        stream.unread(frame.unused_data)
        if method in ("gzip", "xz"):
            stream.skip_zeros()
    if stream.fault:
        raise stream.fault


def _warc_dictionary(stream: ByteReader) -> zstd.ZstdDict | None:
    """Read the skippable frame in which a .warc.zst keeps its dictionary, which may itself be compressed."""
    length = int.from_bytes(b"".join(stream.exactly(8))[4:], "little")
    content = bytes(gather(stream.exactly(length)))
    if content.startswith(_ZSTD_FRAME):
        content = bytes(gather(decompress(ByteReader([content]), "zstd")))
    try:
        return zstd.ZstdDict(content)
    except ValueError:  # Other programs may skip a frame of their own.
        return None


def has_byte_order_mark(head: bytes) -> bool:
    return json.detect_encoding(head) in _MARKED_ENCODINGS


def as_utf8(stream: ByteReader, encoding: str | None) -> ByteReader:
    """Text in UTF-8, without its byte-order mark. A mark outranks `encoding`: a folder may hold both kinds."""
    found = json.detect_encoding(stream.peek(4))
    if encoding is None or found in _MARKED_ENCODINGS:
        encoding = found
    elif encoding in ("utf-16", "utf-32"):  # These name no byte order. Little-endian is the usual one.
        encoding = found if found.startswith(encoding) else f"{encoding}-le"
    if found == "utf-8-sig":
        stream.read(len(codecs.BOM_UTF8))
    return stream if encoding in ("utf-8", "utf-8-sig") else ByteReader(_transcode(stream, encoding))


def _transcode(stream: ByteReader, encoding: str) -> Iterator[bytes]:
    wide = encoding.startswith(("utf-16", "utf-32"))
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass" if wide else "wdsbuild.mark")
    errors = "surrogatepass" if wide else "surrogateescape"
    try:
        for portion in stream:
            yield decoder.decode(portion).encode("utf-8", errors)
        yield decoder.decode(b"", True).encode("utf-8", errors)
    except UnicodeError:
        raise BadData(f"the text is cut short, or is not {encoding}. Pass the right --encoding") from None
