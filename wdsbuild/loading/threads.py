"""The threads that read ahead."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from wdsbuild.storage.base import ABANDONED

T = TypeVar("T")


class Threads:
    """Runs calls on at most `count` threads, in the order of their submission.

    A ThreadPoolExecutor would be waited for when Python exits, and so a stalled server would outlast Ctrl-C.
    """

    def __init__(self, count: int) -> None:
        self._count, self._started, self._closed = count, 0, threading.Event()
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[int], Any], int] | None] = SimpleQueue()
        self._lock = threading.RLock()  # The garbage collector may call `close` on a thread that is in `submit`.

    def submit(self, function: Callable[[int], T], argument: int) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._calls.put((future, function, argument))
            if self._closed.is_set():
                future.cancel()
            elif self._started < self._count:
                self._started += 1
                threading.Thread(target=self._work, name="wdsbuild-loading", daemon=True).start()
        return future

    def map(self, function: Callable[[int], T], arguments: Iterable[int]) -> list[T]:
        return [future.result() for future in [self.submit(function, argument) for argument in arguments]]

    def close(self) -> None:
        """Cancel the calls that wait. Each thread ends with the call that it is in, whose reads are not retried."""
        with self._lock:
            self._closed.set()
            for _ in range(self._count):
                self._calls.put(None)

    def _work(self) -> None:
        ABANDONED.set(self._closed)
        while call := self._calls.get():
            self._run(*call)

    def _run(self, future: Future[T], function: Callable[[int], T], argument: int) -> None:
        if self._closed.is_set():
            future.cancel()
        elif future.set_running_or_notify_cancel():
            try:
                future.set_result(function(argument))
            except BaseException as error:
                future.set_exception(error)
