"""Reading over a network: asking until every byte has come, and checking that all replies are of one version."""

import gzip
import io
import os
import re
import tempfile
import threading
import zlib
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO

from wdsbuild.errors import StorageError, first_line, human_bytes, redact
from wdsbuild.storage.base import Backoff, Entry, Storage, TransientError, changed

WHOLE_COPIES = 256
"""How many temporary copies are kept of files whose server cannot send ranges."""
MAX_INFLATED_BYTES = 1 << 30

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WBITS = zlib.MAX_WBITS | 16
"""Tells zlib to expect a gzip header."""
_COMPRESSED_ENCODING = re.compile(r"\b(?:gzip|br|deflate|zstd)\b")


@dataclass(frozen=True)
class Reply:
    """A storage's answer to one request. It may hold less than was asked for."""

    body: Iterable[bytes]
    start: int | None
    """Where in the file the body starts. None if the server ignored the range, and sends the whole file."""
    size: int | None
    """Of the whole file, if the reply states it."""
    stamp: str = ""
    encoding: str = ""
    """The Content-Encoding header."""
    past_end: bool = False
    """The range starts at or after the end of the file, so there is no body."""

    @property
    def compression(self) -> str:
        """The compression that Content-Encoding names, if any. People put other things there too, such as utf-8."""
        match = _COMPRESSED_ENCODING.search(self.encoding.lower())
        return match[0] if match else ""


def parse_content_range(url: str, header: str) -> tuple[int, int | None]:
    """The first byte and the file's size, from a header such as `bytes 0-99/1000` or `bytes 0-99/*`."""
    match = re.fullmatch(r"bytes (\d{1,20})-\d+(?:/(?:(\d{1,20})|\*))?", header.strip())
    if not match:
        raise _wrong_range(url)
    return int(match[1]), int(match[2]) if match[2] else None


def stamps_differ(first: str | None, second: str | None) -> bool:
    """Whether both stamps are given, and name two versions. A listing and a reply may quote one ETag differently."""
    if not first or not second:
        return False
    return first.removeprefix("W/").strip('"') != second.removeprefix("W/").strip('"')


class RemoteStorage(Storage):
    @abstractmethod
    def request(self, file: Entry, start: int, stop: int | None) -> AbstractContextManager[Reply]:
        """Ask once for a range. This, and reading the reply's body, raise TransientError for a temporary failure."""

    def fetch(self, file: Entry, start: int, stop: int | None) -> Iterator[bytes]:
        return _Download(self, file, start, stop).portions()

    def read(self, file: Entry, start: int, stop: int | None) -> bytes:
        download = _Download(self, file, start, stop)
        data = b"".join(download.portions())
        is_whole = start == 0 and stop is None
        if is_whole and download.compression and not redact(file.url).endswith((".gz", ".tgz", ".zst")):
            return _inflated(file.url, data, download.compression)
        return data


class _Download:
    """One range of one version of a file, from as many replies as it takes.

    The size and the stamp are those that the Entry records. Where it records none, the first reply sets them.
    """

    def __init__(self, storage: RemoteStorage, file: Entry, start: int, stop: int | None) -> None:
        self._storage = storage
        self._file = file
        self._position = start
        self._stop = stop
        self._size = file.size
        self._stamp = file.stamp
        self.compression = ""
        """What the replies' Content-Encoding names. The portions are the bytes as they were sent."""

    def portions(self) -> Iterator[bytes]:
        backoff = Backoff(self._file.url)
        while True:
            asked_from = self._position
            try:
                with self._storage.request(self._file, self._position, self._stop) as reply:
                    self._check(reply)
                    if reply.past_end:
                        return
                    if reply.start is None and self._stop is not None:
                        break
                    for portion in self._wanted(reply):
                        yield portion
                        backoff.reset()
                if self._is_complete(reply):
                    return
                if self._position == asked_from:
                    raise TransientError(f"the reply ended early, at byte {self._position:,}")
            except TransientError as failure:
                if self._stop is not None and self._position >= self._stop:
                    return
                backoff.wait(failure)
        # The server has no ranges, and would send the whole file for each one.
        version = Entry(self._file.url, self._size, self._stamp)
        yield _read_from_copy(version, self._storage.fetch(self._file, 0, None), self._position, self._stop)

    def _check(self, reply: Reply) -> None:
        """Refuse a reply that is not of the expected version."""
        url = self._file.url
        if reply.past_end:
            if self._size is not None and self._position < self._size:
                raise changed(url)
            return
        other_size = None not in (self._size, reply.size) and self._size != reply.size
        if stamps_differ(self._stamp, reply.stamp):
            raise changed(url)
        # A server may compress whole replies, but not ranges. Its sizes and offsets then do not agree.
        if other_size and reply.compression and reply.start is None:
            raise _unwanted_compression(url, reply.compression)
        if other_size:
            raise changed(url)
        if self.compression and not reply.compression:
            raise _unwanted_compression(url, self.compression)
        if reply.start is not None and reply.start > self._position:
            raise _wrong_range(url)
        if self._size is None:
            self._size = reply.size
        self._stamp = self._stamp or reply.stamp
        self.compression = reply.compression

    def _wanted(self, reply: Reply) -> Iterator[bytes]:
        """The bytes of a reply's body that are in the range, and have not been given yet."""
        offset = reply.start or 0
        for data in filter(None, reply.body):
            if self.compression and self._file.stamp is None:
                _refuse_wrapped_shard(self._file.url, self.compression, data if offset == 0 else b"")
            if self._size is not None and offset + len(data) > self._size:
                raise changed(self._file.url)
            portion = data[self._position - offset : None if self._stop is None else self._stop - offset]
            offset += len(data)
            if portion:
                self._position += len(portion)
                yield portion
            if self._stop is not None and offset > self._stop:
                return

    def _is_complete(self, last: Reply) -> bool:
        if any(end is not None and self._position >= end for end in (self._stop, self._size)):
            return True
        # With no size to go by, only a reply of the whole file shows where the file ends.
        return self._size is None and last.start is None


def _wrong_range(url: str) -> StorageError:
    return StorageError(f"{url}: the server sent another range than was asked for. Download the file.")


def _unwanted_compression(url: str, compression: str) -> StorageError:
    return StorageError(
        f"{url}: the server compresses it (Content-Encoding: {compression}), though it was asked not to. "
        "Serve the file as it is, or download it."
    )


def _refuse_wrapped_shard(url: str, compression: str, head: bytes) -> None:
    """Refuse a shard that the server compresses, since a shard is read by byte offsets.

    Many servers merely label a .tar.gz with Content-Encoding: gzip, and send its bytes unchanged. That is fine.
    """
    name = redact(url)
    if name.endswith(".tar") or (name.endswith(".tar.gz") and _is_gzipped_twice(head)):
        raise _unwanted_compression(url, compression)


def _is_gzipped_twice(head: bytes) -> bool:
    try:
        return zlib.decompressobj(_GZIP_WBITS).decompress(head, len(_GZIP_MAGIC)) == _GZIP_MAGIC
    except zlib.error:
        return False


def _inflated(url: str, data: bytes, compression: str) -> bytes:
    """The content of a small file, such as a manifest, that came with a Content-Encoding."""
    if compression != "gzip":
        raise _unwanted_compression(url, compression)
    if not data.startswith(_GZIP_MAGIC):  # A whole folder was uploaded with the label, but not compressed.
        return data
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_INFLATED_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise StorageError(f"{url}: its gzip encoding is damaged ({first_line(error)}). Upload it again.") from None
    if len(content) > MAX_INFLATED_BYTES:
        raise StorageError(f"{url} inflates to over {human_bytes(MAX_INFLATED_BYTES)}. Serve the file as it is.")
    return content


_copies: OrderedDict[Entry, IO[bytes]] = OrderedDict()
_copying = threading.Lock()
os.register_at_fork(before=_copying.acquire, after_in_parent=_copying.release, after_in_child=_copying.release)


def _read_from_copy(version: Entry, content: Iterable[bytes], start: int, stop: int) -> bytes:
    """A range of a file, from a nameless temporary copy. `content` is read only if there is no copy yet."""
    with _copying:
        if version not in _copies:
            try:
                copy = tempfile.TemporaryFile()  # noqa: SIM115 (open for as long as it is in _copies)
                copy.writelines(content)
                copy.flush()
            except OSError as error:
                raise StorageError(f"Cannot keep a copy of {version.url}: {error.strerror}. Set TMPDIR.") from None
            _copies[version] = copy
            if len(_copies) > WHOLE_COPIES:
                _, oldest = _copies.popitem(last=False)
                oldest.close()
        _copies.move_to_end(version)
        return os.pread(_copies[version].fileno(), stop - start, start)
