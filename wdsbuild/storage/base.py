"""The `Storage` interface, and retries after temporary failures."""

import io
import math
import random
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, Protocol, TypeVar

from wdsbuild.errors import StorageError, warn

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Bytes = bytes | bytearray | memoryview
Result = TypeVar("Result")

PORTION_BYTES = 1 << 16
RETRY_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16)
"""The pause after each failure in a row."""
PATIENCE_SECONDS = 30
"""No try starts later than this after the first failure, unless the server itself asked for the wait."""
LONGEST_ASKED_WAIT_SECONDS = 300
REMINDER_SECONDS = 60
"""How often a request that keeps failing says so again."""

_CHOSEN_PATIENCE: ContextVar[float | None] = ContextVar("patience", default=None)

EXPECTED_BYTES: ContextVar[int] = ContextVar("expected_bytes", default=0)
"""About how large the files that this thread writes may be. See `storage.expecting`."""

ABANDONED: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""A thread that reads ahead puts an event here. Once the event is set, its reads are no longer retried."""

# Not the global generator: a retry must not move the random state of the training loop that called us.
_JITTER = random.SystemRandom()
_gave_up_at: dict[str, float] = {}
"""For a bucket or server, when its retries last ran out."""


@dataclass(frozen=True)
class Entry:
    """A file or folder as it was when it was looked up."""

    url: str
    size: int | None
    stamp: str | None
    """Changes when the content does. Empty if the storage gives none.

    None if no version is recorded: for a pipe, or for a file that is known only by its URL.
    """
    is_folder: bool = False


class Sink(Protocol):
    """A file that is being written."""

    def write(self, data: Bytes, /) -> object: ...


def changed(url: str) -> StorageError:
    """The error for a file that is no longer the one that its Entry records."""
    return StorageError(
        f"{url} changed while it was being read, or while it waited for its turn. "
        "Put the original back to resume, or start again once the file is complete."
    )


class Storage(ABC):
    """One kind of place for files. A method without a docstring is described in `wdsbuild.storage`."""

    seek_buffer_bytes = 1 << 20
    """The least that a seekable file fetches at once."""

    @abstractmethod
    def stat(self, url: str) -> Entry: ...

    @abstractmethod
    def fetch(self, file: Entry, start: int, stop: int | None) -> Iterator[bytes]:
        """All of the file's bytes from `start` to `stop`, in portions of any size. Every read goes through here.

        A portion is given only once it is known to be of the size and stamp that `file` records. So whatever a caller
        made of the portions before an error is still good.
        """

    @abstractmethod
    def create(self, url: str, durable: bool) -> AbstractContextManager[Sink]: ...

    @abstractmethod
    def children(self, url: str) -> list[str]: ...

    @abstractmethod
    def remove(self, url: str) -> None: ...

    @abstractmethod
    def move(self, url: str, target: str) -> None: ...

    @abstractmethod
    def walk(self, url: str) -> Iterator[Entry]:
        """Every file below a folder, in any order."""

    @abstractmethod
    def glob(self, pattern: str) -> list[str]:
        """The URLs that match a pattern, in any order."""

    def read(self, file: Entry, start: int, stop: int | None) -> bytes:
        return b"".join(self.fetch(file, start, stop))

    def write_all(self, folder: str, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            with self.create(f"{folder}/{name}", durable=True) as sink:
                sink.write(data)

    def stream(self, file: Entry) -> Iterator[bytes]:
        return _even_portions(self.fetch(file, 0, None))

    def open_seekable(self, file: Entry) -> io.BufferedReader:
        if file.size is None:
            raise StorageError(
                f"{file.url}: this format is read from its end, but the size is unknown. Download it first."
            )
        return io.BufferedReader(_RangedFile(self, file, file.size), self.seek_buffer_bytes)


def _even_portions(portions: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes in portions of PORTION_BYTES. Only the last may be shorter."""
    pending = b""
    for portion in portions:
        pending += portion
        whole_bytes = len(pending) - len(pending) % PORTION_BYTES
        for start in range(0, whole_bytes, PORTION_BYTES):
            yield pending[start : start + PORTION_BYTES]
        pending = pending[whole_bytes:]
    if pending:
        yield pending


class _RangedFile(io.RawIOBase):
    """A seekable file that fetches each range from its storage."""

    def __init__(self, storage: Storage, file: Entry, size: int) -> None:
        self._storage = storage
        self._file = file
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer)
        stop = min(self._position + len(target), self._size)
        if stop <= self._position:
            return 0
        data = self._storage.read(self._file, self._position, stop)
        target[: len(data)] = data
        self._position += len(data)
        return len(data)


class TransientError(Exception):
    """A temporary failure: a dropped connection, a 5xx reply, throttling."""

    def __init__(self, reason: str, wait: float = 0) -> None:
        super().__init__(reason)
        self.wait = wait
        """The seconds that the server asked us to wait."""


def asked_wait(status: int, headers: Mapping[str, str]) -> int:
    """The seconds that an HTTP reply asks us to wait before the next try; 0 if it does not say."""
    waits = [headers.get("Retry-After", "")]
    if status == HTTPStatus.TOO_MANY_REQUESTS:  # Other replies state the limit too, although it has not been reached.
        waits.append(headers.get("RateLimit-Reset", ""))
        # One item for each limit: `"api";r=0;t=55`. Older servers send `limit=9, remaining=0, reset=55`.
        for item in headers.get("RateLimit", "").split(","):
            has_requests_left = re.search(r"\br\s*=\s*[1-9]", item)
            if not has_requests_left:
                waits += re.findall(r"\b(?:t|reset)\s*=\s*(\d+)", item)
    seconds = max((int(wait) for wait in waits if re.fullmatch(r"\d{1,12}", wait)), default=0)
    return min(seconds, LONGEST_ASKED_WAIT_SECONDS)


@contextmanager
def retrying_for(seconds: float | None) -> Iterator[None]:
    """Retry this thread's requests for so long, however many tries that takes. None keeps the defaults."""
    token = _CHOSEN_PATIENCE.set(seconds)
    try:
        yield
    finally:
        _CHOSEN_PATIENCE.reset(token)


class Backoff:
    """The pauses between the tries of one request. They grow with each failure in a row, until it gives up."""

    def __init__(self, url: str) -> None:
        self._url = url
        chosen = _CHOSEN_PATIENCE.get()
        self._patience = PATIENCE_SECONDS if chosen is None else chosen
        self._most_retries = len(RETRY_SECONDS) if chosen is None else math.inf
        self._announced_at: float | None = None
        self.reset()

    def reset(self) -> None:
        """Forget the failures so far, because there has been progress."""
        now = time.monotonic()
        if self._announced_at is not None:
            warn(f"{self._url} answers again, after {now - self._last_progress:.0f} s.")
        self._failures = 0
        self._deadline = 0.0
        self._announced_at = None
        self._last_progress: float = now

    def wait(self, failure: TransientError) -> None:
        """Return when it is time for the next try, or raise StorageError if there is to be none."""
        now = time.monotonic()
        if self._failures == 0:
            self._deadline = now + self._patience
        self._failures += 1
        if self._failures > self._most_retries or now >= self._deadline:
            _gave_up_at[root_of(self._url)] = now
            raise StorageError(
                f"{self._url}: {failure}, {self._failures} times in a row. "
                "Check the address and the server, then run the same command again."
            ) from None

        pause = RETRY_SECONDS[min(self._failures, len(RETRY_SECONDS)) - 1] * _JITTER.uniform(0.5, 1.5)
        pause = min(pause, self._deadline - now)
        self._deadline += failure.wait
        self._announce(failure, now)
        self._sleep(max(pause, failure.wait), failure)

    def _announce(self, failure: TransientError, now: float) -> None:
        """Warn that a request is being retried, unless it has failed only once, and quickly. Then remind at times."""
        noticeable = self._failures > 1 or now - self._last_progress > 1
        is_due = self._announced_at is None or now - self._announced_at >= REMINDER_SECONDS
        if failure.wait:
            warn(f"{self._url}: {failure}. Retrying in {failure.wait:.0f} s, as the server asks.")
        elif noticeable and is_due:
            left = self._patience if self._announced_at is None else round(self._deadline - now, 0)
            how_long = "until it answers" if math.isinf(left) else f"for up to {left:g} s"
            warn(f"{self._url}: {failure}. Retrying {how_long}.")
            self._announced_at = now

    def _sleep(self, seconds: float, failure: TransientError) -> None:
        abandoned = ABANDONED.get()
        if abandoned is None:
            time.sleep(seconds)
        elif abandoned.wait(seconds):
            raise StorageError(f"{self._url}: {failure}, and the read is no longer wanted.") from None


def root_of(url: str) -> str:
    """A URL up to its bucket or server: `s3://bucket`, `sftp://user@host:22`."""
    scheme, _, rest = url.partition("://")
    return f"{scheme.lower()}://{rest.partition('/')[0]}"


def just_gave_up(url: str) -> bool:
    """Whether the retries for something in the same bucket or on the same server ran out within the last second."""
    return time.monotonic() - _gave_up_at.get(root_of(url), float("-inf")) < 1


def retrying(url: str, attempt: Callable[[], Result]) -> Result:
    """The result of `attempt`, which is called again after each TransientError failure."""
    backoff = Backoff(url)
    while True:
        try:
            result = attempt()
        except TransientError as failure:
            backoff.wait(failure)
        else:
            backoff.reset()
            return result
