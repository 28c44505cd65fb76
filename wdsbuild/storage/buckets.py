"""S3, and every other store that fsspec reaches."""

import errno
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from glob import has_magic
from typing import Any, TypeVar

import fsspec

from wdsbuild.errors import NotFoundError, StorageError, UsageError, first_line, require
from wdsbuild.storage.base import PIECE_BYTES, Bytes, Entry, Sink, Store, Transient, retrying

T = TypeVar("T")

READ_BYTES = 8 << 20
PART_BYTES = 16 << 20
_STAMP_KEYS = ("ETag", "etag", "md5Hash", "blob_id", "mtime", "LastModified", "updated", "created")


@contextmanager
def _explained(url: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise NotFoundError(f"{url}: not found (404). Check the bucket and the path.") from None
    except Exception as error:  # Each store's client has exceptions of its own.
        kind = type(error).__name__
        if isinstance(error, PermissionError) or "Credential" in kind or "Profile" in kind:
            raise StorageError(
                f"{url}: access denied (403, {first_line(error)}). Check the credentials, the profile and the endpoint."
            ) from None
        hopeless = isinstance(error, ValueError | TypeError | IsADirectoryError) or "Validation" in kind
        if hopeless or getattr(error, "errno", None) == errno.EINVAL:
            raise StorageError(f"{url}: {first_line(error)}.") from None
        raise Transient(first_line(error)) from None


def _call(url: str, action: Callable[[], T]) -> T:
    def attempt() -> T:
        with _explained(url):
            return action()

    return retrying(url, attempt)


class BucketStore(Store):
    def __init__(self, scheme: str) -> None:
        self._scheme = scheme
        if scheme in ("s3", "s3a"):
            require("s3fs", "s3://", "s3")
        try:
            self._fs = fsspec.filesystem(scheme, use_listings_cache=False)
        except (ImportError, ValueError, TypeError) as error:
            raise UsageError(f"Cannot use {scheme}:// URLs: {first_line(error)}.") from None

    def _entry(self, info: Mapping[str, Any]) -> Entry:
        stamp = next((str(info[key]) for key in _STAMP_KEYS if info.get(key)), "")
        return Entry(f"{self._scheme}://{info['name']}", info.get("size"), stamp, info["type"] == "directory")

    def stat(self, url: str) -> Entry:
        return self._entry(_call(url, lambda: self._fs.info(url)))

    def read(self, url: str, start: int, stop: int | None) -> bytes:
        span = {"start": start, "end": stop} if start or stop else {}
        data: bytes = _call(url, lambda: self._fs.cat_file(url, **span))
        return data

    def stream(self, url: str) -> Iterator[bytes]:
        size = self.stat(url).size or 0
        start, step = 0, PIECE_BYTES  # The first reads are small, since a caller may want only the head.
        while start < size:
            stop = min(start + step, size)
            data = self.read(url, start, stop)
            if len(data) != stop - start:
                raise StorageError(f"{url} changed while it was being read. Run the same command again.")
            yield from (data[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES))
            start, step = stop, min(step * 16, READ_BYTES)

    @contextmanager
    def create(self, url: str, durable: bool) -> Iterator[Sink]:
        upload = _Upload(self._fs, url)
        try:
            yield upload
            upload.commit()
        except BaseException:
            upload.discard()
            raise

    def children(self, url: str) -> list[str]:
        try:
            paths = _call(url, lambda: self._fs.ls(url, detail=False))
        except NotFoundError:
            return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def remove(self, url: str) -> None:
        with suppress(NotFoundError):
            paths = _call(url, lambda: self._fs.find(url))
            # `rm` is fast, but takes a key with * ? or [ for a pattern, and would remove what that matches.
            if plain := [path for path in paths if not has_magic(path)]:
                _call(url, lambda: self._fs.rm(plain))
            for path in filter(has_magic, paths):
                _call(url, partial(self._fs.rm_file, path))

    def walk(self, url: str) -> Iterator[Entry]:
        found = _call(url, lambda: self._fs.find(url, detail=True))
        return (self._entry(info) for path, info in found.items() if not path.endswith("/"))

    def glob(self, pattern: str) -> list[str]:
        return [f"{self._scheme}://{path}" for path in _call(pattern, lambda: self._fs.glob(pattern))]


class _Upload:
    """A small file goes up in one request, a large one in parts. Neither is published before `commit`."""

    def __init__(self, fs: Any, url: str) -> None:
        self._fs, self._url = fs, url
        self._head = bytearray()
        self._file: Any = None

    @contextmanager
    def _in_parts(self) -> Iterator[None]:
        # The client retries each part. Once it gives up, the state of the upload is unknown, so we do too.
        try:
            with _explained(self._url):
                yield
        except Transient as failure:
            raise StorageError(f"Cannot write {self._url}: {failure}. Run the same command again to resume.") from None

    def write(self, data: Bytes) -> None:
        if self._file is None and len(self._head) + len(data) < PART_BYTES:
            self._head += data
            return
        with self._in_parts():
            if self._file is None:
                # With autocommit, closing the file after an exception would publish what it had so far.
                self._file = self._fs.open(self._url, "wb", autocommit=False, block_size=PART_BYTES)
                self._file.write(self._head)
                self._head.clear()
            view = memoryview(data)
            for at in range(0, len(view), PART_BYTES):
                self._file.write(view[at : at + PART_BYTES])

    def commit(self) -> None:
        if self._file is None:
            _call(self._url, lambda: self._fs.pipe_file(self._url, bytes(self._head)))
            return
        with self._in_parts():
            self._file.close()
            self._file.commit()

    def discard(self) -> None:
        if self._file is not None:
            with suppress(Exception):  # The error that led here is the one to report.
                self._file.discard()
            self._file.closed = True
