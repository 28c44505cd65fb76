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
_SIZE_DIGITS = 20


class BlockCache:
    """Holds at most `size` bytes of blocks, and evicts those that were used longest ago.

    An entry may be torn or damaged, so the caller checks what it gets. Writers hold a lock on a file, which
    also has the entries' total size. That is raised before an entry is written, so a crash cannot leave it too low.
    """

    def __init__(self, folder: str, size: int) -> None:
        folder = storage.absolute(folder)
        if not storage.is_local(folder):
            raise UsageError(f"cache_dir takes a local folder, not {folder}.")
        # A folder of our own, so that eviction never meets a user's files.
        self._folder = Path(folder, "wdsbuild-blocks")
        self._size = size
        try:
            with self._locked() as size_file:
                self._reserve(size_file, 0)
        except OSError as error:
            raise StorageError(f"Cannot keep a cache in {folder}: {error.strerror}. Pass another cache_dir.") from None

    def get(self, shard_sha256: str, block: int) -> bytes | None:
        """The block's stored bytes, or None if they are not here. It marks the block as just used."""
        path = self._path(shard_sha256, block)
        try:
            os.utime(path)
            return path.read_bytes()
        except OSError:
            return None

    def put(self, shard_sha256: str, block: int, stored: bytes) -> None:
        """Keep a block. If the cache cannot be written, this only warns, so that training goes on."""
        if len(stored) > self._size:
            return
        path = self._path(shard_sha256, block)
        try:
            with self._locked() as size_file:
                self._reserve(size_file, len(stored))
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(stored)
        except OSError as error:
            warnings.warn(f"Cannot write to the cache {self._folder}: {error.strerror}. Reading goes on.", stacklevel=1)

    def _path(self, shard_sha256: str, block: int) -> Path:
        name = xxhash.xxh3_128_hexdigest(f"{shard_sha256}:{block}".encode())
        return self._folder / name[:2] / f"{name[2:]}.block"

    @contextmanager
    def _locked(self) -> Iterator[int]:
        """Lock the file that holds the entries' total size, and give its descriptor."""
        self._folder.mkdir(parents=True, exist_ok=True)
        size_file = os.open(self._folder / "bytes", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(size_file, fcntl.LOCK_EX)
            try:
                yield size_file
            finally:
                # Closing would not release the lock if a process that was forked meanwhile shares it.
                fcntl.flock(size_file, fcntl.LOCK_UN)
        finally:
            os.close(size_file)

    def _reserve(self, size_file: int, size: int) -> None:
        """Add `size` bytes to the total. Evicts first if they do not fit, or if the total is unreadable."""
        noted = os.pread(size_file, _SIZE_DIGITS, 0)
        fits = noted.isdigit() and int(noted) + size <= self._size
        total = int(noted) if fits else self._evict(int(self._size * _FULL_AFTER_EVICTION) - size)
        os.pwrite(size_file, b"%0*d" % (_SIZE_DIGITS, total + size), 0)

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
