"""What every store offers, and what the remote ones share."""

import io
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from wdsbuild.errors import StorageError

Bytes = bytes | bytearray | memoryview
T = TypeVar("T")

PIECE_BYTES = 1 << 16
RETRY_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16)

ABANDONED: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""A thread that reads ahead puts an event here. Once that is set, nobody wants its reads, and they are not retried."""


@dataclass(frozen=True)
class Entry:
    url: str
    size: int | None
    stamp: str | None
    """Changes when the content does. None for what can be read only once, such as a pipe."""
    is_folder: bool = False


class Sink(Protocol):
    def write(self, data: Bytes, /) -> object: ...


class Store(ABC):
    """See the functions of the same names in `wdsbuild.storage`."""

    @abstractmethod
    def stat(self, url: str) -> Entry: ...

    @abstractmethod
    def read(self, url: str, start: int, stop: int | None) -> bytes: ...

    @abstractmethod
    def stream(self, url: str) -> Iterator[bytes]: ...

    @abstractmethod
    def create(self, url: str, durable: bool) -> AbstractContextManager[Sink]: ...

    @abstractmethod
    def children(self, url: str) -> list[str]: ...

    @abstractmethod
    def remove(self, url: str) -> None: ...

    @abstractmethod
    def walk(self, url: str) -> Iterator[Entry]:
        """Every file below a folder, in any order."""

    @abstractmethod
    def glob(self, pattern: str) -> list[str]: ...

    def open_seekable(self, url: str, size: int | None) -> io.BufferedReader:
        if size is None:
            raise StorageError(f"{url}: this format is read from its end, but the size is unknown. Download it first.")
        return io.BufferedReader(_RangedFile(self, url, size), 1 << 20)


class _RangedFile(io.RawIOBase):
    def __init__(self, store: Store, url: str, size: int) -> None:
        self._store, self._url, self._size, self._position = store, url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._size)
        data = self._store.read(self._url, self._position, stop) if self._position < stop else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Transient(Exception):
    """A failure that may pass: a dropped connection, a 5xx reply, throttling."""

    def __init__(self, reason: str, wait: float = 0) -> None:
        super().__init__(reason)
        self.wait = wait


class Backoff:
    """Waits longer after each failure in a row, and in the end gives up."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.failures = 0

    def wait(self, failure: Transient) -> None:
        if self.failures == len(RETRY_SECONDS):
            raise StorageError(
                f"{self._url}: {failure}, {self.failures + 1} times in a row. "
                "Check the address and the server, then run the same command again."
            ) from None
        seconds = max(failure.wait, RETRY_SECONDS[self.failures] * _JITTER.uniform(0.5, 1.5))
        if (abandoned := ABANDONED.get()) is None:
            time.sleep(seconds)
        elif abandoned.wait(seconds):
            raise StorageError(f"{self._url}: {failure}, and the read is no longer wanted.") from None
        self.failures += 1


def retrying(url: str, attempt: Callable[[], T]) -> T:
    backoff = Backoff(url)
    while True:
        try:
            return attempt()
        except Transient as failure:
            backoff.wait(failure)


# Not the global generator: a retry must not move the random state of the training loop that called us.
_JITTER = random.SystemRandom()
