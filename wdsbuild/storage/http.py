"""Reading over HTTP. A reply that is cut short goes on from the byte where it stopped.

fsspec's own HTTP file system cannot go on with a reply from a server that has no ranges, so this uses requests.
"""

import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NoReturn

import requests
import urllib3

from wdsbuild.errors import NotFoundError, StorageError
from wdsbuild.storage.base import PIECE_BYTES, Backoff, Entry, Store, Transient, retrying

TIMEOUT_SECONDS = 60
WHOLE_COPIES = 256


class _Connections(threading.local):
    """One session for each thread. A forked process must not share its parent's sockets."""

    pid = 0

    def session(self) -> requests.Session:
        if self.pid != os.getpid():
            self.pid, self._session = os.getpid(), requests.Session()
        return self._session


class _NoRanges(Exception):
    """The server answered a request for a part of a file with all of it."""


_connections = _Connections()
_copies: OrderedDict[tuple[str, str], IO[bytes]] = OrderedDict()
_copying = threading.Lock()
os.register_at_fork(before=_copying.acquire, after_in_parent=_copying.release, after_in_child=_copying.release)


@contextmanager
def _get(url: str, start: int = 0, stop: int | None = None) -> Iterator[requests.Response]:
    headers = {"Accept-Encoding": "identity"}
    if start or stop:
        headers["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
    # The libraries' own messages quote the URL's query, which may be a signature. Only their kind is passed on.
    try:
        with _connections.session().get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as reply:
            _check_status(url, reply)
            yield reply
    except requests.exceptions.SSLError:
        raise StorageError(f"{url}: the TLS handshake failed. Check the server's certificate.") from None
    except (requests.ConnectionError, requests.Timeout, urllib3.exceptions.HTTPError) as error:
        raise Transient(f"the connection failed ({type(error).__name__})") from None
    except requests.RequestException as error:
        raise StorageError(f"{url}: the request failed ({type(error).__name__}). Check the address.") from None


def _check_status(url: str, reply: requests.Response) -> None:
    status = reply.status_code
    if status in (200, 206, 416):
        return
    answer = f"the server answered {status} {reply.reason}"
    if status >= 500 or status in (408, 429):
        wait = reply.headers.get("Retry-After", "")
        raise Transient(answer, min(int(wait), 60) if wait.isdecimal() else 0)
    if status in (404, 410):
        raise NotFoundError(f"{url}: {answer}. Check the address.")
    raise StorageError(f"{url}: {answer}. Check that you may read it, and that a signed URL has not expired.")


def _version(reply: requests.Response) -> str:
    return reply.headers.get("ETag") or reply.headers.get("Last-Modified", "")


def _download(url: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
    backoff, position, version = Backoff(url), start, None
    while stop is None or position < stop:
        try:
            with _get(url, position, stop) as reply:
                if reply.status_code == 416:
                    return
                if version not in (None, _version(reply)):
                    raise StorageError(f"{url} changed while it was being read. Run the same command again.")
                version = _version(reply)
                if stop is not None and reply.status_code == 200:
                    raise _NoRanges(version)
                if reply.status_code == 206 and not reply.headers.get("Content-Range", "").startswith(
                    f"bytes {position}-"
                ):
                    raise StorageError(f"{url}: the server sent another range than was asked for. Download the file.")
                unwanted = position if reply.status_code == 200 else 0
                while data := reply.raw.read1(PIECE_BYTES, decode_content=False):
                    data, unwanted = data[unwanted:], max(unwanted - len(data), 0)
                    if data:
                        position += len(data)
                        backoff.failures = 0
                        yield data
                return
        except Transient as failure:
            backoff.wait(failure)


def _read_from_copy(url: str, version: str, start: int, stop: int) -> bytes:
    """Download a file once, to a nameless temporary file, and serve its parts from there."""
    with _copying:
        if (url, version) not in _copies:
            copy = tempfile.TemporaryFile()  # noqa: SIM115 (open for as long as it is in _copies)
            try:
                copy.writelines(_download(url))
                copy.flush()
            except OSError as error:
                raise StorageError(f"Cannot keep a copy of {url}: {error.strerror}. Set TMPDIR.") from None
            _copies[url, version] = copy
            if len(_copies) > WHOLE_COPIES:
                _copies.popitem(last=False)[1].close()
        _copies.move_to_end((url, version))
        return os.pread(_copies[url, version].fileno(), stop - start, start)


def _read_only(url: str) -> NoReturn:
    raise StorageError(f"{url}: HTTP can only be read, and only file by file. Use a local folder or s3://.")


class HttpStore(Store):
    def stat(self, url: str) -> Entry:
        def attempt() -> Entry:
            # Not HEAD: a signed URL is valid for one method.
            with _get(url, 0, 1) as reply:
                whole = reply.status_code == 200
                size = reply.headers.get("Content-Length" if whole else "Content-Range", "").rpartition("/")[2]
                return Entry(url, int(size) if size.isdecimal() else None, _version(reply))

        return retrying(url, attempt)

    def read(self, url: str, start: int, stop: int | None) -> bytes:
        try:
            return b"".join(_download(url, start, stop))
        except _NoRanges as refusal:
            assert stop is not None
            return _read_from_copy(url, refusal.args[0], start, stop)

    def stream(self, url: str) -> Iterator[bytes]:
        pending = b""
        for data in _download(url):
            pending += data
            if len(pending) >= PIECE_BYTES:
                yield pending[:PIECE_BYTES]
                pending = pending[PIECE_BYTES:]
        if pending:
            yield pending

    def glob(self, pattern: str) -> list[str]:
        return []

    def create(self, url: str, durable: bool) -> NoReturn:
        _read_only(url)

    def children(self, url: str) -> NoReturn:
        _read_only(url)

    def remove(self, url: str) -> NoReturn:
        _read_only(url)

    def walk(self, url: str) -> NoReturn:
        _read_only(url)
