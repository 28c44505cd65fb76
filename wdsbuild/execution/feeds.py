"""Feeds: a process makes items in order, and each goes to whichever worker on this machine asks next.

That shares out one stream, such as a compressed file, without passing it through the driver.
"""

import pickle
import socket
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from wdsbuild.errors import Error

Item = TypeVar("Item")

_BUFFER_BYTES = 4 << 20


@dataclass(frozen=True)
class Feed(Generic[Item]):
    """Iterating takes items until there are none left. Any number of workers may do so at once."""

    address: str
    """The path of its socket."""

    def __iter__(self) -> Iterator[Item]:
        while True:
            try:
                with socket.socket(socket.AF_UNIX) as connection:
                    connection.connect(self.address)
                    with connection.makefile("rb") as stream:
                        taken: list[Item] | Exception = pickle.load(stream)
            except (OSError, EOFError, pickle.UnpicklingError):
                raise Error("The process that reads a large file has ended. Run the command again to resume.") from None
            if isinstance(taken, Exception):
                raise taken
            if not taken:
                return
            yield taken.pop()


def serve_feed(feed: Feed[Item], make: Callable[[], Iterable[Item]]) -> Iterator[None]:
    """A task that yields once workers can connect, and then runs until its process is ended."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(feed.address)
        listener.listen(socket.SOMAXCONN)
        yield None
        ending: list[Item] | Exception = []
        try:
            for item in make():
                _send(listener, [item])
                del item  # Let go of before the next is made: it may hold a huge record.
        except Error as error:
            ending = error
        except MemoryError:
            ending = Error("The process that reads a large file ran out of memory. Lower --workers or --memory.")
        except Exception:
            ending = RuntimeError(f"The process that reads a large file failed:\n{traceback.format_exc()}")
        while True:
            _send(listener, ending)


def _send(listener: socket.socket, value: object) -> None:
    connection, _ = listener.accept()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    # If the worker has died, the driver reports that.
    with connection, suppress(ConnectionError), connection.makefile("wb") as stream:
        pickle.dump(value, stream, pickle.HIGHEST_PROTOCOL)
