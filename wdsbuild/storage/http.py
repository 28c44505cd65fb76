"""Reading over HTTP.

fsspec's own HTTP file system cannot go on with a reply from a server that has no ranges, so this uses requests.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

import requests
import urllib3

from wdsbuild.errors import ForbiddenOrAbsentError, NotFoundError, StorageError
from wdsbuild.storage.base import PORTION_BYTES, Entry, TransientError, asked_wait, retrying
from wdsbuild.storage.remote import RemoteStorage, Reply, parse_content_range

TIMEOUT_SECONDS = 60

# requests has one exception for these and for a connection that is dropped in the handshake, which is temporary.
_LASTING_TLS_FAILURES = ("CERTIFICATE_VERIFY_FAILED", "WRONG_VERSION_NUMBER", "record layer failure")


class _Sessions(threading.local):
    """One session for each thread. A forked process must not share its parent's sockets."""

    _process = 0

    def current(self) -> requests.Session:
        if self._process != os.getpid():
            self._process = os.getpid()
            self._session = requests.Session()
        return self._session


_sessions = _Sessions()


class HttpStorage(RemoteStorage):
    def stat(self, url: str) -> Entry:
        def attempt() -> Entry:
            # Not HEAD: a signed URL is valid for one method.
            with self.request(Entry(url, None, None), 0, 1) as reply:
                return Entry(url, reply.size, reply.stamp)

        return retrying(url, attempt)

    @contextmanager
    def request(self, file: Entry, start: int, stop: int | None) -> Iterator[Reply]:
        headers = {"Accept-Encoding": "identity"}
        if start or stop:
            last = "" if stop is None else stop - 1
            headers["Range"] = f"bytes={start}-{last}"
        session = _sessions.current()
        with (
            _explained(file.url),
            session.get(file.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response,
        ):
            _check_status(file.url, response)
            yield _reply(file.url, response)

    def glob(self, pattern: str) -> list[str]:
        return []

    def create(self, url: str, durable: bool) -> NoReturn:
        _read_only(url)

    def children(self, url: str) -> NoReturn:
        _read_only(url)

    def remove(self, url: str) -> NoReturn:
        _read_only(url)

    def move(self, url: str, target: str) -> NoReturn:
        _read_only(url)

    def walk(self, url: str) -> NoReturn:
        _read_only(url)


@contextmanager
def _explained(url: str) -> Iterator[None]:
    """Turn the libraries' errors into ours. Their messages quote the URL's signature, so only the kind is passed on."""
    try:
        yield
    except requests.exceptions.SSLError as error:
        if any(failure in str(error) for failure in _LASTING_TLS_FAILURES):
            raise StorageError(f"{url}: the TLS handshake failed. Check the server's certificate.") from None
        raise TransientError("the TLS handshake was broken off") from None
    except (requests.ConnectionError, requests.Timeout, urllib3.exceptions.HTTPError) as error:
        raise TransientError(f"the connection failed ({type(error).__name__})") from None
    except requests.RequestException as error:
        raise StorageError(f"{url}: the request failed ({type(error).__name__}). Check the address.") from None


def _check_status(url: str, response: requests.Response) -> None:
    status = response.status_code
    if status in (200, 206, 416):
        return
    answer = f"the server answered {status} {response.reason}"
    if status >= 500 or status in (408, 429):
        raise TransientError(answer, asked_wait(status, response.headers))
    if status in (404, 410):
        raise NotFoundError(f"{url}: {answer}. Check the address.")
    kind = ForbiddenOrAbsentError if status == 403 else StorageError
    raise kind(f"{url}: {answer}. Check that it exists, that you may read it, and that a signed URL has not expired.")


def _reply(url: str, response: requests.Response) -> Reply:
    headers = response.headers
    if response.status_code == 416:
        stated_size = headers.get("Content-Range", "").rpartition("/")[2]
        return Reply([], None, _number(stated_size), _version(response), past_end=True)
    start: int | None = None
    size = _number(headers.get("Content-Length", ""))
    if response.status_code == 206:
        start, size = parse_content_range(url, headers.get("Content-Range", ""))
    body = iter(partial(_next_portion, response), b"")
    return Reply(body, start, size, _version(response), headers.get("Content-Encoding", ""))


def _next_portion(response: requests.Response) -> bytes:
    return response.raw.read1(PORTION_BYTES, decode_content=False) or b""


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _version(response: requests.Response) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")


def _read_only(url: str) -> NoReturn:
    raise StorageError(f"{url}: HTTP can only be read, and only file by file. Use a local folder or s3://.")
