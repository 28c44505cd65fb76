"""Files by URL: on a local disk, behind HTTP, or in any storage that fsspec reaches.

    read, stream, create, ... ─▶ storage_of(url) ─┬▶ LocalStorage
                                                  └▶ RemoteStorage ─┬▶ HttpStorage
                                                                    └▶ BucketStorage ─▶ S3Storage, HubStorage

base.py     the Storage interface, Entry, and retries
local.py    the local disk
remote.py   reads one version of a file over a network, in as many requests as it takes
http.py     http:// and https://
buckets.py  any scheme that fsspec knows
s3.py       what is particular to s3://
hub.py      what is particular to hf://
sealed.py   files that carry their own checksums, on top of the functions here

Every failure is a StorageError, a temporary one is retried, and a file appears whole or not at all.

A read takes a URL, or the Entry that `stat` recorded. With an Entry it gives exactly that version's bytes, all of
them, or raises. With a URL it gives the file as it is now. A portion is the bytes that one step of a read gives.
"""

import io
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar
from urllib.parse import quote, unquote, urlsplit

from wdsbuild.errors import ForbiddenOrAbsentError, NotFoundError, UsageError, redact, warn
from wdsbuild.storage import local
from wdsbuild.storage.base import EXPECTED_BYTES, Bytes, Entry, Sink, Storage
from wdsbuild.storage.local import LocalStorage, map_in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_REMOTE_READERS = 8
_MISTYPED_URL = re.compile(r"(s3a?|gs|https?):(/(?!/)|//(/|$)|$)", re.IGNORECASE)
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)


def scheme(url: str) -> str:
    """What is before `://`, in lower case. Empty for a local path."""
    match = _SCHEME.match(url)
    return match[1].lower() if match else ""


def is_local(url: str) -> bool:
    return not scheme(url)


def is_http(url: str) -> bool:
    return scheme(url) in ("http", "https")


def is_hub(url: str) -> bool:
    return scheme(url) == "hf"


def absolute(url: str | os.PathLike[str]) -> str:
    """A form of `url` that means the same in every working directory."""
    url = os.fspath(url)
    if scheme(url) == "file":
        url = unquote(url[len("file://") :])
    if _MISTYPED_URL.match(url):
        raise UsageError(f"{url} is not a whole URL. Write it as s3://BUCKET/PATH or https://HOST/PATH.")
    if is_local(url):
        return os.path.abspath(os.path.expanduser(url))
    return url if is_http(url) else url.rstrip("/")


def join(folder: str, name: str) -> str:
    """The URL of `name` in `folder`. An HTTP folder's query, which may be a signature, is kept."""
    if is_http(folder):
        address = urlsplit(folder)
        return address._replace(path=f"{address.path.rstrip('/')}/{quote(name)}").geturl()
    return f"{folder.rstrip('/')}/{name}"


def basename(url: str) -> str:
    """The last name in a URL's path."""
    path = unquote(urlsplit(url).path) if is_http(url) else url
    return path.rstrip("/").rpartition("/")[2]


def hostless(text: str) -> str:
    """`text` without the hosts and credentials of its URLs, fit for a manifest."""
    return re.sub(r"https?://[^/\s]*", "", redact(text))


def storage_of(url: str) -> Storage:
    """The storage that holds `url`. The remote ones are imported only when needed, since that takes time."""
    if is_local(url):
        return LocalStorage()
    if is_http(url):
        from wdsbuild.storage.http import HttpStorage

        return HttpStorage()
    if scheme(url) in ("s3", "s3a"):
        from wdsbuild.storage.s3 import S3Storage

        return S3Storage(url)
    if is_hub(url):
        from wdsbuild.storage.hub import HubStorage

        return HubStorage(url)
    from wdsbuild.storage.buckets import BucketStorage

    return BucketStorage(url)


def stat(url: str) -> Entry | None:
    """Record a file's size and version. None if there is no such file or folder."""
    try:
        return storage_of(url).stat(url)
    except NotFoundError:
        return None


def _as_entry(file: str | Entry) -> Entry:
    return Entry(file, None, None) if isinstance(file, str) else file


def read(file: str | Entry, start: int = 0, stop: int | None = None) -> bytes:
    """The bytes from `start` to `stop`; fewer only if the file ends first.

    A file that is read whole is inflated if it comes with Content-Encoding: gzip, unless its name ends with .gz.
    """
    entry = _as_entry(file)
    return b"" if start == stop else storage_of(entry.url).read(entry, start, stop)


def read_if_there(url: str) -> bytes | None:
    """The whole of an optional file, or None if it is absent."""
    return read_those_there([url])[0]


def read_those_there(urls: Sequence[str]) -> list[bytes | None]:
    """Optional files of one folder, with None for each that is absent.

    Some servers answer 403 for an absent file. One that answers 404 for another of these does not: its 403 is raised.
    """
    found: list[bytes | None] = []
    refusals = {}
    tells_absence = False
    for url in urls:
        data = None
        try:
            data = read(url)
        except NotFoundError:
            tells_absence = True
        except ForbiddenOrAbsentError as refusal:
            refusals[url] = refusal
        found.append(data)
    for url, error in refusals.items():
        if tells_absence:
            raise error
        warn(f"{url} is taken to be absent: the server answered 403. If it exists, make it readable.")
    return found


def map_reads(url: str, read: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`read` of each item, in order. If `url` is remote, several reads run at once."""
    if is_local(url):
        return [read(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_REMOTE_READERS) as pool:
        return list(pool.map(read, items))


def map_stats(url: str, look: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """As `map_reads`, for a look at each of many files. On a network disk, that is mostly waiting too."""
    if not is_local(url):
        return map_reads(url, look, items)
    return map_in_threads(look, items)


def stream(file: str | Entry) -> Iterator[bytes]:
    """The whole file, in portions whose sizes do not depend on the storage or its failures."""
    entry = _as_entry(file)
    return storage_of(entry.url).stream(entry)


def open_seekable(file: str | Entry, size: int | None = None) -> io.BufferedReader:
    """The file, for reading in any order. With a URL, give its `size`."""
    entry = Entry(file, size, None) if isinstance(file, str) else file
    return storage_of(entry.url).open_seekable(entry)


def create(url: str, *, durable: bool = True) -> AbstractContextManager[Sink]:
    """Write a file that appears only if the `with` ends without an error. A durable one outlasts a power cut."""
    return storage_of(url).create(url, durable)


@contextmanager
def expecting(size: int) -> Iterator[None]:
    """Say about how large the files that are created within may be. A bucket's part size is chosen from that."""
    token = EXPECTED_BYTES.set(size)
    try:
        yield
    finally:
        EXPECTED_BYTES.reset(token)


def write(url: str, data: Bytes, *, durable: bool = True) -> None:
    """Write a whole file, as `create` does."""
    with create(url, durable=durable) as sink:
        sink.write(data)


def write_all(folder: str, files: Mapping[str, bytes]) -> None:
    """Write small files of one folder, given by name. On the hub, that is one commit."""
    storage_of(folder).write_all(folder, files)


def start_sync(url: str) -> None:
    """Begin what `sync` does for a file, without waiting."""
    if is_local(url):
        local.start_sync(url)


def sync(url: str) -> None:
    """Make a file, or a folder's names, outlast a power cut. In a bucket they do already."""
    if is_local(url):
        LocalStorage().sync(url)


def children(url: str) -> list[str]:
    """The names in a folder; none if it does not exist."""
    return storage_of(url).children(url)


def remove(url: str) -> None:
    """Remove a file, or a folder with all that it holds, if it is there."""
    storage_of(url).remove(url)


def move(url: str, target: str) -> None:
    """Move a file within its storage. It replaces any that is at `target`."""
    storage_of(url).move(url, target)


def names_below(url: str) -> list[str]:
    """The path from a folder to each file below it, hidden ones included. Links are not followed."""
    if not is_local(url):
        return [entry.url.removeprefix(f"{url}/") for entry in storage_of(url).walk(url)]
    return [os.path.relpath(os.path.join(folder, name), url) for folder, _, names in os.walk(url) for name in names]
