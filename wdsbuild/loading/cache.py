"""Blocks on a local disk, shared between threads, processes and runs."""

import fcntl
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from wdsbuild import storage
from wdsbuild.errors import StorageError, UsageError

_FULL_AFTER_EVICTION = 0.9


class Cache:
    """Holds at most `size` bytes of blocks, and evicts those that were used longest ago.

    An entry may be torn or damaged, so the caller checks what it gets. Writers take turns by a lock on a file, which
    also holds the entries' total size. That is raised before an entry is written, so a crash cannot leave it too low.
    """

    def __init__(self, folder: str, size: int) -> None:
        folder = storage.absolute(folder)
        if not storage.is_local(folder):
            raise UsageError(f"cache_dir takes a local folder, not {folder}.")
        # A folder of our own, so that eviction never meets a user's files.
        self._folder, self._size = Path(folder, "wdsbuild-blocks"), size
        try:
            with self._locked() as tally:
                self._reserve(tally, 0)
        except OSError as error:
            raise StorageError(f"Cannot keep a cache in {folder}: {error.strerror}. Pass another cache_dir.") from None

    def get(self, shard_sha256: str, block: int) -> bytes | None:
        path = self._path(shard_sha256, block)
        try:
            os.utime(path)
            return path.read_bytes()
        except OSError:
            return None

    def put(self, shard_sha256: str, block: int, stored: bytes) -> None:
        """A cache that cannot be written costs a warning, and not the training run."""
        if len(stored) > self._size:
            return
        path = self._path(shard_sha256, block)
        try:
            with self._locked() as tally:
                self._reserve(tally, len(stored))
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(stored)
        except OSError as error:
            warnings.warn(f"Cannot write to the cache {self._folder}: {error.strerror}. Reading goes on.", stacklevel=1)

    def _path(self, shard_sha256: str, block: int) -> Path:
        name = xxhash.xxh3_128_hexdigest(f"{shard_sha256}:{block}".encode())
        return self._folder / name[:2] / f"{name[2:]}.block"

    @contextmanager
    def _locked(self) -> Iterator[int]:
        self._folder.mkdir(parents=True, exist_ok=True)
        tally = os.open(self._folder / "bytes", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(tally, fcntl.LOCK_EX)
            try:
                yield tally
            finally:
                fcntl.flock(tally, fcntl.LOCK_UN)  # Closing would not do: a process forked meanwhile shares the lock.
        finally:
            os.close(tally)

    def _reserve(self, tally: int, size: int) -> None:
        noted = os.pread(tally, 20, 0)
        fits = noted.isdigit() and int(noted) + size <= self._size
        total = int(noted) if fits else self._evict(int(self._size * _FULL_AFTER_EVICTION) - size)
        os.pwrite(tally, b"%020d" % (total + size), 0)

    def _evict(self, most: int) -> int:
        """Remove entries until at most `most` bytes are left. Returns how many are."""
        entries = []
        for path in self._folder.glob("*/*.block"):
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if total <= most:
                break
            path.unlink(missing_ok=True)
            total -= size
        return total
