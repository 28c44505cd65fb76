"""The local disk."""

import errno
import glob
import io
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import xxhash

from wdsbuild.errors import NotFoundError, StorageError
from wdsbuild.storage.base import PIECE_BYTES, Entry, Sink, Store

PARTIAL_PREFIX = ".wdsbuild-partial-"


@contextmanager
def _explained(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot {action} {path}: {error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message += " Free some space, then run the same command again to resume."
        missing = action == "read" and isinstance(error, FileNotFoundError | NotADirectoryError)
        raise (NotFoundError if missing else StorageError)(message) from None


class LocalStore(Store):
    def stat(self, url: str) -> Entry:
        with _explained("read", url):
            status = os.stat(url)
            if not stat.S_ISREG(status.st_mode):
                return Entry(url, None, None, stat.S_ISDIR(status.st_mode))
        # A small file is known by its content, so that touching it changes nothing; a large one by its head and time.
        stamp = xxhash.xxh3_64_hexdigest(self.read(url, 0, PIECE_BYTES))
        return Entry(url, status.st_size, stamp if status.st_size <= PIECE_BYTES else f"{stamp}-{status.st_mtime_ns}")

    def read(self, url: str, start: int, stop: int | None) -> bytes:
        with _explained("read", url), open(url, "rb") as file:
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)

    def stream(self, url: str) -> Iterator[bytes]:
        with _explained("read", url), open(url, "rb") as file:
            while piece := file.read(PIECE_BYTES):
                yield piece

    def open_seekable(self, url: str, size: int | None) -> io.BufferedReader:
        with _explained("read", url):
            return open(url, "rb")

    @contextmanager
    def create(self, url: str, durable: bool) -> Iterator[Sink]:
        folder = os.path.dirname(url)
        partial = os.path.join(folder, PARTIAL_PREFIX + os.urandom(8).hex())
        with _explained("write", url):
            os.makedirs(folder, exist_ok=True)
            try:
                with open(partial, "xb", buffering=1 << 18) as file:
                    yield file
                    if durable:
                        file.flush()
                        os.fsync(file.fileno())
                os.replace(partial, url)
            except BaseException:
                with suppress(OSError):
                    os.unlink(partial)
                raise

    def sync(self, url: str) -> None:
        with _explained("write", url):
            descriptor = os.open(url, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot sync a folder.
                    raise
            finally:
                os.close(descriptor)

    def children(self, url: str) -> list[str]:
        with _explained("list", url):
            try:
                return os.listdir(url)
            except FileNotFoundError:
                return []

    def remove(self, url: str) -> None:
        with _explained("remove", url), suppress(FileNotFoundError):
            if os.path.isdir(url) and not os.path.islink(url):
                shutil.rmtree(url)
            else:
                os.unlink(url)

    def walk(self, url: str, ancestors: tuple[str, ...] = ()) -> Iterator[Entry]:
        real = os.path.realpath(url)
        if real in ancestors:
            return
        for name in self.children(url):
            path = os.path.join(url, name)
            if name.startswith("."):
                yield Entry(path, None, None)
            elif os.path.isdir(path):
                yield from self.walk(path, (*ancestors, real))
            else:
                yield self.stat(path)

    def glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, recursive=True)
