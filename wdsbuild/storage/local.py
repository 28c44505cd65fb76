"""The local disk."""

import errno
import glob
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

import xxhash

from wdsbuild.errors import NotFoundError, StorageError
from wdsbuild.storage.base import PORTION_BYTES, Entry, Sink, Storage, changed

PARTIAL_PREFIX = ".wdsbuild-partial-"

Item = TypeVar("Item")
Result = TypeVar("Result")

_LOOKS_IN_A_TRIAL = 64
_LOOKS_AT_ONCE = 16


@contextmanager
def _explained(action: str, path: str) -> Iterator[None]:
    """Turn an OSError into a StorageError. `action` is a verb, for the message."""
    try:
        yield
    except OSError as error:
        message = f"Cannot {action} {path}: {error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message += " Free some space, then run the same command again to resume."
        missing = action == "read" and isinstance(error, FileNotFoundError | NotADirectoryError)
        raise (NotFoundError if missing else StorageError)(message) from None


def _stamp(head: bytes, status: os.stat_result) -> str:
    """A hash of the file's first bytes, with its modification time unless those bytes are the whole file."""
    digest = xxhash.xxh3_64_hexdigest(head)
    return digest if status.st_size <= PORTION_BYTES else f"{digest}-{status.st_mtime_ns}"


def _fetch_recorded(file: Entry, start: int, stop: int | None) -> Iterator[bytes]:
    """Read the recorded version. The stamp is checked on opening, and the size and time again after each read."""
    with open(file.url, "rb", buffering=0) as opened:
        status = os.fstat(opened.fileno())
        head = os.pread(opened.fileno(), PORTION_BYTES, 0)
        if status.st_size != file.size or _stamp(head, status) != file.stamp:
            raise changed(file.url)
        if status.st_size <= PORTION_BYTES:
            yield head[start:stop]
            return

        end = status.st_size if stop is None else min(stop, status.st_size)
        position = start
        while position < end:
            wanted = PORTION_BYTES if stop is None else end - position
            portion = os.pread(opened.fileno(), wanted, position)
            now = os.stat(file.url)
            if not portion or now.st_size != status.st_size or now.st_mtime_ns != status.st_mtime_ns:
                raise changed(file.url)
            position += len(portion)
            yield portion


def _fetch_any_version(path: str, start: int, stop: int | None) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as opened:
        if start:  # A pipe cannot seek.
            opened.seek(start)
        position = start
        while position != stop and (portion := opened.read(PORTION_BYTES if stop is None else stop - position)):
            position += len(portion)
            yield portion


def map_in_threads(look: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`look` of each item, in order. Threads are worth it only while a look mostly waits, as on a network disk."""
    results: list[Result] = []
    for start in range(0, len(items), _LOOKS_IN_A_TRIAL):
        began = time.perf_counter()
        worked = time.thread_time()
        results += map(look, items[start : start + _LOOKS_IN_A_TRIAL])
        if time.perf_counter() - began > 4 * (time.thread_time() - worked):
            break
    if rest := items[len(results) :]:
        with ThreadPoolExecutor(_LOOKS_AT_ONCE) as pool:
            results += pool.map(look, rest)
    return results


def start_sync(path: str) -> None:
    """Have Linux start to write a file out, without waiting. A later sync then has little to do."""
    if sys.platform == "linux":
        with suppress(OSError), open(path, "rb", buffering=0) as file:  # The sync itself reports any fault.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _is_hidden(path: str) -> bool:
    return os.path.basename(path).startswith(".")


class LocalStorage(Storage):
    seek_buffer_bytes = PORTION_BYTES

    def stat(self, url: str) -> Entry:
        with _explained("read", url):
            status = os.stat(url)
        if not stat.S_ISREG(status.st_mode):
            return Entry(url, None, None, stat.S_ISDIR(status.st_mode))
        head = self.read(Entry(url, None, None), 0, PORTION_BYTES)
        return Entry(url, status.st_size, _stamp(head, status))

    def fetch(self, file: Entry, start: int, stop: int | None) -> Iterator[bytes]:
        with _explained("read", file.url):
            if file.stamp is None:
                yield from _fetch_any_version(file.url, start, stop)
            else:
                yield from _fetch_recorded(file, start, stop)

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
                if sys.platform == "linux":
                    # A build does not read it again, and writing is several times faster into memory that it has used.
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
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

    def move(self, url: str, target: str) -> None:
        with _explained("move a new file to", target):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(url, target)

    def walk(self, url: str) -> Iterator[Entry]:
        paths = list(self._paths_below(url, ()))
        # Hidden files and folders are named, but not looked into.
        yield from (Entry(path, None, None) for path in paths if _is_hidden(path))
        yield from map_in_threads(self.stat, [path for path in paths if not _is_hidden(path)])

    def _paths_below(self, url: str, ancestors: tuple[str, ...]) -> Iterator[str]:
        real = os.path.realpath(url)
        if real in ancestors:  # A link leads back to a folder that is being walked.
            return
        with _explained("list", url), suppress(FileNotFoundError), os.scandir(url) as entries:
            for entry in entries:
                if entry.is_dir() and not _is_hidden(entry.path):
                    yield from self._paths_below(entry.path, (*ancestors, real))
                else:
                    yield entry.path

    def glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, recursive=True)
