"""Any storage that fsspec reaches. s3.py and hub.py add what is particular to S3 and to the Hugging Face hub."""

import errno
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from glob import has_magic
from typing import TypedDict, TypeVar

import fsspec
from fsspec import AbstractFileSystem

from wdsbuild.errors import Error, NotFoundError, StorageError, UsageError, first_line
from wdsbuild.storage.base import (
    EXPECTED_BYTES,
    PORTION_BYTES,
    Bytes,
    Entry,
    Sink,
    TransientError,
    asked_wait,
    changed,
    just_gave_up,
    retrying,
    root_of,
)
from wdsbuild.storage.remote import RemoteStorage, Reply, stamps_differ

Result = TypeVar("Result")

READ_BYTES = 8 << 20
LEAST_PART_BYTES = 16 << 20
MOST_PART_BYTES = 5 << 30
MOST_PARTS = 10_000
"""What S3 and the services like it take for one file."""
_STAMP_KEYS = ("ETag", "etag", "md5Hash", "blob_id", "mtime", "LastModified", "updated", "created")


class _FileInfo(TypedDict):
    """What fsspec tells of a file. Each file system adds keys of its own, such as those in _STAMP_KEYS."""

    name: str
    type: str
    size: int | None


class AccessDenied(StorageError):
    """The storage refused a request, or there are no credentials for it."""


@contextmanager
def explained(url: str) -> Iterator[None]:
    """Turn the errors of a storage's client into ours: TransientError if they are temporary, else a StorageError."""
    try:
        yield
    except (Error, TransientError):
        raise
    except FileNotFoundError:
        raise NotFoundError(f"{url}: not found (404). Check the bucket and the path.") from None
    except Exception as error:  # Each client has exceptions of its own, with no common base.
        raise _translated(url, error) from None


def _translated(url: str, error: Exception) -> Exception:
    kind = type(error).__name__
    reason = first_line(error)
    response = getattr(error, "response", None)  # Clients that are built on requests or httpx keep it.
    status = getattr(response, "status_code", None)

    lacks_credentials = any(word in kind for word in ("Credential", "Profile", "Authentication"))
    if isinstance(error, PermissionError) or lacks_credentials or status in (401, 403):
        return AccessDenied(
            f"{url}: access denied (403, {reason}). Check the credentials, the profile and the endpoint."
        )
    if (
        isinstance(error, ValueError | TypeError | IsADirectoryError | NotImplementedError)
        or "Validation" in kind
        or "CERTIFICATE_VERIFY_FAILED" in str(error)
        or getattr(error, "errno", None) == errno.EINVAL
    ):
        return StorageError(f"{url}: {reason}.")
    if response is None or not status:
        return TransientError(reason)
    return TransientError(reason, asked_wait(status, response.headers))


def call(url: str, action: Callable[[], Result]) -> Result:
    """Run one action of a storage's client, with our errors and our retries."""

    def attempt() -> Result:
        with explained(url):
            return action()

    if not just_gave_up(url):
        return retrying(url, attempt)
    # The caller is tidying up after that failure, and the user should not wait through the retries twice.
    try:
        return attempt()
    except TransientError as failure:
        raise StorageError(f"{url}: {failure}. Check the address and the server.") from None


def window_stop(start: int, stop: int | None) -> int:
    """Where one request ends. An open-ended read begins with small ones, since its caller may want only the head."""
    if stop is not None:
        return stop
    growing_size = max(16 * start, PORTION_BYTES)
    return start + min(growing_size, READ_BYTES)


def part_bytes_for(expected_bytes: int) -> int:
    """The size of upload parts, in whole MiB, with which a file may be twice as large as expected.

    >>> part_bytes_for(4 * 10**9) >> 20, part_bytes_for(200 * 10**9) >> 20
    (16, 39)
    """
    mebibytes = math.ceil(2 * expected_bytes / MOST_PARTS / (1 << 20))
    return min(max(mebibytes << 20, LEAST_PART_BYTES), MOST_PART_BYTES)


class Upload(ABC):
    """A large file on its way to a storage. Nothing is published before `commit`."""

    @abstractmethod
    def add(self, part: bytes) -> None:
        """Append an upload part. All but the last have one size, since Cloudflare R2 takes only equal ones."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def discard(self) -> None: ...


class BucketStorage(RemoteStorage):
    """The storage at the start of a URL: a bucket, as in gs://bucket, or a server, as in sftp://user@host:22."""

    def __init__(self, url: str) -> None:
        self._root = root_of(url)
        self._scheme = self._root.partition("://")[0]
        self._fs, root_path = call(self._root, self._connect)
        self._root_path = root_path.strip("/")

    def _connect(self) -> tuple[AbstractFileSystem, str]:
        """The file system, and its own name for the root: the bucket's, or nothing for a server."""
        try:
            fs, root_path = fsspec.core.url_to_fs(f"{self._root}/", **self._options())
        except (ImportError, ValueError, TypeError) as error:
            raise UsageError(f"Cannot use {self._scheme}:// URLs: {first_line(error)}.") from None
        return fs, root_path

    def _options(self) -> dict[str, object]:
        """Arguments for the file system."""
        if self._scheme in ("sftp", "ssh"):  # It caches no listings, and hands every argument on to paramiko.
            return {}
        return {"use_listings_cache": False}

    def _lister(self) -> AbstractFileSystem:
        """The file system for listings that may have many pages."""
        return self._fs

    def _url_of(self, path: str) -> str:
        """The URL of a path that the file system gave. Its paths lack the host."""
        relative = path.lstrip("/")
        if not self._root_path:
            return f"{self._root}/{relative}"
        if f"{relative}/".startswith(f"{self._root_path}/"):
            return self._root + relative.removeprefix(self._root_path)
        return f"{self._scheme}://{path}"

    def _entry(self, info: _FileInfo) -> Entry:
        stamp = next((str(info.get(key)) for key in _STAMP_KEYS if info.get(key)), "")
        return Entry(self._url_of(info["name"]), info.get("size"), stamp, info["type"] == "directory")

    def stat(self, url: str) -> Entry:
        return self._entry(call(url, lambda: self._fs.info(url)))

    @contextmanager
    def request(self, file: Entry, start: int, stop: int | None) -> Iterator[Reply]:
        with explained(file.url):
            if file.stamp is None and stop is not None:
                reply = self._get_any_version(file.url, start, stop)
            else:
                reply = self._get(file, start, window_stop(start, stop))
        yield reply

    def _get_any_version(self, url: str, start: int, stop: int) -> Reply:
        """Read a range in one request. No version is recorded, so the file is not looked up."""
        data = self._range(url, start, stop)
        reached_end = len(data) < stop - start
        return Reply([data], start, start + len(data) if reached_end else None)

    def _get(self, file: Entry, start: int, stop: int) -> Reply:
        """Read a range, and then check the file's version, since fsspec does not tell which one it read."""
        if file.stamp is None:
            file = self._entry(self._fs.info(file.url))
        if file.size is not None:
            stop = min(stop, file.size)
        data = self._range(file.url, start, stop) if start < stop else b""
        now = self._entry(self._fs.info(file.url))
        if stamps_differ(now.stamp, file.stamp):
            # The stamp may be from a listing, where some file systems write a time in another form.
            now = self._entry(self._fs.ls(file.url, detail=True)[0])
        if stamps_differ(now.stamp, file.stamp):
            raise changed(file.url)
        return Reply([data], start, now.size, now.stamp or "", past_end=not data and now.size is None)

    def _range(self, url: str, start: int, stop: int) -> bytes:
        data: bytes = self._fs.cat_file(url, start=start, end=stop)
        return data

    @contextmanager
    def create(self, url: str, durable: bool) -> Iterator[Sink]:
        part_bytes = part_bytes_for(EXPECTED_BYTES.get())
        sink = _UploadPartCutter(part_bytes, partial(self._start_upload, url, part_bytes))
        try:
            yield sink
            rest = bytes(sink.pending)
            if sink.upload is None:
                call(url, lambda: self._fs.pipe_file(url, rest))
                return
            if rest:
                sink.upload.add(rest)
            sink.upload.commit()
        except BaseException:
            if sink.upload is not None:
                with suppress(Exception):  # The error that led here is the one to report.
                    sink.upload.discard()
            raise

    def _start_upload(self, url: str, part_bytes: int) -> Upload:
        return _DeferredUpload(self._fs, url, part_bytes)

    def children(self, url: str) -> list[str]:
        try:
            paths = call(url, lambda: self._fs.ls(url, detail=False))
        except NotFoundError:
            return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def remove(self, url: str) -> None:
        with suppress(NotFoundError):
            self._remove_files(url, call(url, lambda: self._lister().find(url)))

    def _remove_files(self, url: str, paths: list[str]) -> None:
        # `rm` is fast, but takes a key with * ? or [ for a pattern, and would remove what that matches.
        plain = [path for path in paths if not has_magic(path)]
        if plain:
            call(url, lambda: self._fs.rm(plain))
        # It may also pass over a file in silence. Removing that one by itself either works or gives the reason.
        remaining = set(call(url, lambda: self._lister().find(url))) if paths else set()
        for path in paths:
            if path in remaining:
                call(self._url_of(path), partial(self._fs.rm_file, path))

    def move(self, url: str, target: str) -> None:
        call(target, lambda: self._fs.cp_file(url, target))
        self.remove(url)

    def walk(self, url: str) -> Iterator[Entry]:
        found = call(url, lambda: self._lister().find(url, detail=True))
        return (self._entry(info) for path, info in found.items() if not path.endswith("/"))

    def glob(self, pattern: str) -> list[str]:
        return [self._url_of(path) for path in call(pattern, lambda: self._lister().glob(pattern))]


class _UploadPartCutter:
    """Cuts what is written into upload parts. The upload starts with the first full one."""

    def __init__(self, part_bytes: int, start_upload: Callable[[], Upload]) -> None:
        self._part_bytes = part_bytes
        self._start_upload = start_upload
        self.upload: Upload | None = None
        self.pending = bytearray()

    def write(self, data: Bytes) -> None:
        rest = memoryview(data)
        while rest:
            room = self._part_bytes - len(self.pending)
            self.pending += rest[:room]
            rest = rest[room:]
            if len(self.pending) == self._part_bytes:
                self.upload = self.upload or self._start_upload()
                self.upload.add(bytes(self.pending))
                self.pending.clear()


class _DeferredUpload(Upload):
    """An upload through an fsspec file. Autocommit is off, or closing after an exception would publish half a file."""

    def __init__(self, fs: AbstractFileSystem, url: str, part_bytes: int) -> None:
        self._url = url
        self._file = call(url, lambda: fs.open(url, "wb", autocommit=False, block_size=part_bytes))

    @contextmanager
    def _without_retries(self) -> Iterator[None]:
        """The client retries each upload part. Once it gives up, the state of the upload is unknown, so we do too."""
        try:
            with explained(self._url):
                yield
        except TransientError as failure:
            raise StorageError(f"Cannot write {self._url}: {failure}. Run the same command again to resume.") from None

    def add(self, part: bytes) -> None:
        with self._without_retries():
            self._file.write(part)

    def commit(self) -> None:
        with self._without_retries():
            self._file.close()
            self._file.commit()

    def discard(self) -> None:
        try:
            self._file.discard()
        finally:
            self._file.closed = True  # Or it would be flushed when it is collected.
