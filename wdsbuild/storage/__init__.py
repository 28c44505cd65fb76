"""Files by URL: on a local disk, behind HTTP, or in any store that fsspec reaches.

Every failure is a StorageError, what may pass is retried, and a file appears whole or not at all.
"""

import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar
from urllib.parse import quote, unquote, urlsplit

from wdsbuild.errors import NotFoundError, UsageError, redact
from wdsbuild.storage.base import Bytes, Entry, Sink, Store
from wdsbuild.storage.local import LocalStore

Item = TypeVar("Item")
Result = TypeVar("Result")

_REMOTE_READERS = 8
_MISTYPED = re.compile(r"(s3a?|gs|https?):(/(?!/)|//(/|$)|$)", re.IGNORECASE)
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)


def scheme(url: str) -> str:
    match = _SCHEME.match(url)
    return match[1].lower() if match else ""


def is_local(url: str) -> bool:
    return not scheme(url)


def is_http(url: str) -> bool:
    return scheme(url) in ("http", "https")


def absolute(url: str | os.PathLike[str]) -> str:
    """A form of `url` that means the same in every working directory."""
    url = os.fspath(url)
    if scheme(url) == "file":
        url = unquote(url[len("file://") :])
    if _MISTYPED.match(url):
        raise UsageError(f"{url} is not a whole URL. Write it as s3://BUCKET/PATH or https://HOST/PATH.")
    if is_local(url):
        return os.path.abspath(os.path.expanduser(url))
    return url if is_http(url) else url.rstrip("/")


def join(folder: str, name: str) -> str:
    if is_http(folder):
        parts = urlsplit(folder)
        return parts._replace(path=f"{parts.path.rstrip('/')}/{quote(name)}").geturl()
    return f"{folder.rstrip('/')}/{name}"


def basename(url: str) -> str:
    return (unquote(urlsplit(url).path) if is_http(url) else url).rstrip("/").rpartition("/")[2]


def hostless(text: str) -> str:
    """`text` without the hosts and credentials of its URLs, fit for a manifest."""
    return re.sub(r"https?://[^/\s]*", "", redact(text))


def store_of(url: str) -> Store:
    if is_local(url):
        return LocalStore()
    if is_http(url):
        from wdsbuild.storage.http import HttpStore

        return HttpStore()
    from wdsbuild.storage.buckets import BucketStore

    return BucketStore(scheme(url))


def stat(url: str) -> Entry | None:
    try:
        return store_of(url).stat(url)
    except NotFoundError:
        return None


def read(url: str, start: int = 0, stop: int | None = None) -> bytes:
    """The bytes from `start` to `stop`; fewer if the file ends first."""
    return b"" if start == stop else store_of(url).read(url, start, stop)


def read_if_there(url: str) -> bytes | None:
    try:
        return read(url)
    except NotFoundError:
        return None


def map_reads(url: str, read: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Many reads from the store of `url`: side by side where each waits for a network."""
    if is_local(url):
        return [read(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_REMOTE_READERS) as pool:
        return list(pool.map(read, items))


def stream(url: str) -> Iterator[bytes]:
    """The whole file, in pieces whose sizes do not depend on the store or its failures."""
    return store_of(url).stream(url)


def open_seekable(url: str, size: int | None) -> io.BufferedReader:
    return store_of(url).open_seekable(url, size)


def create(url: str, *, durable: bool = True) -> AbstractContextManager[Sink]:
    """Write a file that appears only if the block ends well. A durable one outlasts a power cut."""
    return store_of(url).create(url, durable)


def write(url: str, data: Bytes, *, durable: bool = True) -> None:
    with create(url, durable=durable) as sink:
        sink.write(data)


def sync(url: str) -> None:
    """Make a file, or a folder's names, outlast a power cut. In a bucket they do already."""
    if is_local(url):
        LocalStore().sync(url)


def children(url: str) -> list[str]:
    """The names in a folder; none if it does not exist."""
    return store_of(url).children(url)


def remove(url: str) -> None:
    """Remove a file, or a folder with all that it holds, if it is there."""
    store_of(url).remove(url)
