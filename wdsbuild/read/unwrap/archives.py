"""The members of tar and zip archives, in their stored order.

`tarfile` takes a cut or damaged header for the end of the archive and remembers every member, so it only
decodes single headers here.
"""

import copy
import lzma
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from wdsbuild.errors import BadData
from wdsbuild.read.chunks import ByteCounter
from wdsbuild.read.unwrap.streams import FETCH_AGAIN, ByteReader, cut_short, damaged, decompress

Member = tuple[str, ByteReader | None]
"""A name and its content. What is passed over, such as a link, has none; folders are left out."""

MAX_HEADER_BYTES = 1 << 20

_TAR_UNIT = tarfile.BLOCKSIZE
"""The size of a tar header. Content is padded to a multiple of it."""
_WITHOUT_CONTENT = (tarfile.LNKTYPE, tarfile.SYMTYPE, tarfile.DIRTYPE)
_ZIP_ENCRYPTED = 1
_ZIP_ENTRY_MAGIC = b"PK\1\2"
_ZIP_READ_BYTES = 1 << 18
_LZMA_READ_BYTES = 4096
_EXTENDED = (tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE, tarfile.XGLTYPE)
_LONG = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]+)=")
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    OSError,
    OverflowError,
    ValueError,
)


def tar_members(stream: ByteReader, check_name: Callable[[str], None]) -> Iterator[Member]:
    """A member can be read until the next is asked for. The archive must end with its end marker."""
    overrides: dict[bytes, bytes] = {}
    while True:
        header_bytes = b"".join(stream.exactly(_TAR_UNIT))
        if not any(header_bytes):
            # Archives may be concatenated. Reading on also reaches the checksum of the compression round them.
            padding = stream.skip_zeros()
            if stream.peek(1) and padding >= _TAR_UNIT:
                continue
            if stream.some():
                raise _bad_header("it is blank")
            return
        try:
            header = tarfile.TarInfo.frombuf(header_bytes, "utf-8", "replace")
        except (tarfile.HeaderError, ValueError) as error:
            raise _bad_header(str(error)) from None
        if header.size < 0:
            raise _bad_header("negative size")
        if header.type in _EXTENDED + _LONG:
            overrides |= _overrides(header, stream)
            continue
        name = overrides.get(b"path", header.name.encode()).decode(errors="replace")
        if header.issparse() or any(key.startswith(b"GNU.sparse") for key in overrides):
            raise BadData(f"{name} is stored as a sparse file. Unpack the archive first")
        size = int(overrides.get(b"size", header.size)) if header.type not in _WITHOUT_CONTENT else 0
        overrides = {}
        content = ByteReader(stream.exactly(size))
        if not header.isdir():
            check_name(name.removeprefix("./"))
            yield name.removeprefix("./"), content if header.isreg() else None
        for _ in content:  # Pass over what the caller did not read.
            pass
        padding = -size % _TAR_UNIT
        if len(stream.read(padding)) != padding:
            raise cut_short()


def _overrides(header: tarfile.TarInfo, stream: ByteReader) -> dict[bytes, bytes]:
    """What a PAX or GNU header says about the member after it."""
    if header.size > MAX_HEADER_BYTES:
        raise _bad_header(f"{header.size:,} bytes long")
    data = b"".join(stream.exactly(header.size + -header.size % _TAR_UNIT))[: header.size]
    if header.type == tarfile.GNUTYPE_LONGNAME:
        return {b"path": data.rstrip(b"\0")}
    if header.type in (tarfile.GNUTYPE_LONGLINK, tarfile.XGLTYPE):
        return {}
    found: dict[bytes, bytes] = {}
    at = 0
    while at < len(data) and data[at]:
        match = _PAX_RECORD.match(data, at)
        end = at + int(match[1]) if match else 0
        if not match or end <= match.end() or data[end - 1 : end] != b"\n":
            raise _bad_header("malformed PAX record")
        if match[2] in (b"path", b"size", b"GNU.sparse.major", b"GNU.sparse.size"):
            found[match[2]] = data[match.end() : end - 1]
        at = end
    if not re.fullmatch(rb"\d{1,20}", found.get(b"size", b"0")):
        raise _bad_header("malformed size")
    return found


def _bad_header(why: str) -> BadData:
    return BadData(f"a tar header is damaged ({why}). {FETCH_AGAIN}")


def zip_members(file: IO[bytes], counter: ByteCounter, check_name: Callable[[str], None]) -> Iterator[Member]:
    """All names are checked before the first member is given."""
    try:
        archive = zipfile.ZipFile(file)
    except (*_ZIP_ERRORS, NotImplementedError) as error:
        raise damaged("zip", error) from None
    with archive:
        entries = archive.infolist()
        if any(entry.filename in ("[Content_Types].xml", "META-INF/manifest.xml") for entry in entries):
            raise BadData("this is an Office document. Save it as CSV or as text")
        # A damaged length in the directory makes the entries after it read as a comment.
        if any(_ZIP_ENTRY_MAGIC in entry.comment for entry in entries):
            raise BadData(f"the zip directory is damaged. {FETCH_AGAIN}")
        for entry in entries:
            check_name(entry.filename)
        for entry in entries:
            unix_mode = entry.external_attr >> 16
            if stat.S_ISLNK(unix_mode):
                yield entry.filename, None
            elif entry.file_size or not entry.filename.endswith("/"):
                content = ByteReader(_unzip(archive, entry, counter))
                is_bzip2 = entry.compress_type == zipfile.ZIP_BZIP2
                yield entry.filename, ByteReader(decompress(content, "bzip2")) if is_bzip2 else content


def _unzip(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, counter: ByteCounter) -> Iterator[bytes]:
    if entry.flag_bits & _ZIP_ENCRYPTED:
        raise BadData("it is encrypted. Unpack the archive first")
    # zipfile puts no bound on what one read of bzip2 or LZMA inflates to. So bzip2 is handed on as it is, for the
    # caller to inflate, and LZMA is read in small steps.
    step = _LZMA_READ_BYTES if entry.compress_type == zipfile.ZIP_LZMA else _ZIP_READ_BYTES
    if entry.compress_type == zipfile.ZIP_BZIP2:
        entry = copy.copy(entry)
        entry.compress_type = zipfile.ZIP_STORED
        entry.file_size = entry.compress_size
        del entry.CRC
    done = 0
    try:
        with archive.open(entry) as member:
            while portion := member.read(step):
                done += len(portion)
                counter.position = entry.header_offset + entry.compress_size * done // entry.file_size
                yield portion
    except NotImplementedError:
        raise BadData("its zip method cannot be read. Unpack the archive first") from None
    except _ZIP_ERRORS as error:
        raise damaged("zip", error) from None
    if done != entry.file_size:
        raise cut_short()
