"""Worker processes on this machine, and the feeds that share out one stream among them."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, NoReturn, TypeVar, cast

import cloudpickle

from wdsbuild.errors import Error
from wdsbuild.execution.executor import SHARED_VALUES, Executor, Result, Shared, Task, Value
from wdsbuild.execution.machine import peak_memory

# Feeds: a process makes items in order, and each goes to whichever worker on this machine asks next.
#
# That shares out one stream, such as a compressed file, without passing it through the driver.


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
        wait([listener])  # Work starts once a worker asks, so that there is one to report this process's death.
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


# Worker processes on this machine.
#
# multiprocessing's pools do not fit: started afresh they run the user's main module again, which needs a main guard,
# and they cannot report from the middle of a task. Here a worker is forked where that is safe, which shares the loaded
# tokenizer, and is otherwise a new interpreter that imports only wdsbuild.


_LONGEST_SOCKET_FOLDER = 80
"""The whole path of a socket may have about 100 bytes."""

_BOOT = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[3:];"
    f"from {__name__} import serve; serve(int(sys.argv[1]), int(sys.argv[2]))"
)


class Processes(Executor):
    """Workers start as tasks call for them, and end with the `with` block.

    A forked child lacks its parent's other threads, and would wait for ever on the locks that they held. So `may_fork`
    says that the build began with one thread. It has started none since but Arrow's, which are made for forking.
    """

    def __init__(self, workers: int, may_fork: bool) -> None:
        super().__init__(workers)
        self._may_fork = may_fork
        self._started: list[_Worker] = []

    def __exit__(self, *error: object) -> None:
        for worker in self._started:
            worker.kill()
        for worker in self._started:
            worker.reap()
        super().__exit__(*error)

    @property
    def has_feeds(self) -> bool:
        """Whether `feeds` can be used. Their sockets need short paths."""
        return len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_SOCKET_FOLDER

    @contextmanager
    def feeds(self, makers: Sequence[Callable[[], Iterable[Value]]]) -> Iterator[list[Feed[Value]]]:
        """A feed of what each of `makers` gives. Each runs in a process of its own, beside the workers."""
        with tempfile.TemporaryDirectory(prefix="wds") as folder, Processes(len(makers), self._may_fork) as feeders:
            feeds = [Feed[Value](os.path.join(folder, str(number))) for number in range(len(makers))]
            shared = feeders.share(list(zip(feeds, makers)))
            ready = feeders.run(partial(_serve_one, shared, number) for number in range(len(feeds)))
            for _ in feeds:
                next(ready)
            yield feeds

    def _start_worker(self) -> "_Worker":
        try:
            self._started.append(_Worker(fork=self._may_fork and threading.active_count() == 1))
        except OSError as error:
            raise Error(f"Cannot start worker {len(self._started) + 1}: {error.strerror}. Lower --workers.") from None
        return self._started[-1]

    def run(self, tasks: Iterable[Task[Result]]) -> Iterator[tuple[int, Result]]:
        idle = list(self._started)
        busy: dict[Connection, tuple[_Worker, int]] = {}
        numbered = enumerate(tasks)
        upcoming = next(numbered, None)
        results: deque[tuple[int, Result]] = deque()
        # Workers come first: each turn hands out a task, else hears from them, and only then passes a result on.
        while upcoming or busy or results:
            if upcoming and not idle and len(self._started) < self.workers:
                idle.append(self._start_worker())
            if upcoming and idle:
                worker = idle.pop()
                worker.send(upcoming[1], self._shared_keys)
                busy[worker.replies] = (worker, upcoming[0])
                upcoming = None  # Let go of before the next is made: it may hold a huge record.
                upcoming = next(numbered, None)  # Made ready while the workers are busy.
            elif ready := wait(list(busy), 0 if results else None):
                for replies in cast(list[Connection], ready):
                    worker, number = busy[replies]
                    kind, value = worker.receive()
                    if kind == "error":
                        raise value
                    if kind == "result":
                        results.append((number, value))
                    else:
                        self.peak_memory[f"worker {self._started.index(worker)}"] = value
                        idle.append(busy.pop(replies)[0])
            else:
                yield results.popleft()


def _serve_one(feeds: Shared[list[tuple[Feed[Value], Callable[[], Iterable[Value]]]]], number: int) -> Iterator[None]:
    return serve_feed(*feeds.get()[number])


class _Worker:
    def __init__(self, fork: bool) -> None:
        ours, theirs = socket.socketpair()
        parent = os.getpid()
        self._process: subprocess.Popen[bytes] | None = None
        self._status: int | None = None
        with theirs:
            if fork:
                self._pid = os.fork()
                if not self._pid:
                    serve(theirs.detach(), parent)
            else:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _BOOT, str(theirs.fileno()), str(parent), *map(str, sys.path)],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
                )
                self._pid = self._process.pid
        self.replies = Connection(ours.dup().detach())
        self._socket = ours
        self._known_keys = set(SHARED_VALUES if fork else ())

    def send(self, task: Task[object], shared_keys: list[str]) -> None:
        """Send a task, with the shared values that this worker does not have yet."""
        new_values = {key: SHARED_VALUES[key] for key in shared_keys if key not in self._known_keys}
        self._known_keys.update(new_values)
        try:
            # Pickling straight into the socket spares a copy of each unit of text.
            with self._socket.makefile("wb") as stream:
                cloudpickle.dump((new_values, task), stream)
        except ConnectionError:
            self._died()

    def receive(self) -> Any:
        try:
            return self.replies.recv()
        except (EOFError, OSError):
            self._died()

    def kill(self) -> None:
        if self._status is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def reap(self) -> int:
        if self._status is None:
            self._status = 0
            with suppress(ChildProcessError):
                process = self._process
                self._status = process.wait() if process else os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            self.replies.close()
            self._socket.close()
        return self._status

    def _died(self) -> NoReturn:
        status = self.reap()
        how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        hint = " If memory ran out, lower --workers or --memory." if status == -signal.SIGKILL else ""
        raise Error(f"A worker process {how}.{hint} Run the same command again to resume.") from None


def serve(descriptor: int, parent: int) -> NoReturn:
    """A worker's main loop. It never returns, since a forked one would go on into its parent's code."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
        replies = Connection(os.dup(descriptor))
        with open(descriptor, "rb") as tasks:
            while tasks.peek(1):
                try:
                    new_values, task = pickle.load(tasks)
                    SHARED_VALUES.update(new_values)
                    for result in task():
                        replies.send(("result", result))
                    del task
                    replies.send(("done", peak_memory()))
                except Error as error:
                    replies.send(("error", error))
                except MemoryError:
                    replies.send(("error", Error("A worker ran out of memory. Lower --workers or --memory.")))
                except Exception:
                    replies.send(("error", RuntimeError(f"A task failed:\n{traceback.format_exc()}")))
    finally:
        os._exit(1)


def _die_with(parent: int) -> None:
    """End this worker when its parent ends, so that it does not go on writing into the output folder."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)
