"""`Runner`: the executor, work directory and progress bar with which a stage runs its tasks."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from wdsbuild import storage
from wdsbuild.execution.executor import Executor, InProcess, Result
from wdsbuild.execution.machine import usable_workers
from wdsbuild.execution.processes import Processes
from wdsbuild.execution.progress import Progress
from wdsbuild.execution.work import WorkDirectory, WorkFile
from wdsbuild.options.table import Runtime
from wdsbuild.storage.sealed import SealedWriter

Receipt = TypeVar("Receipt")


def start_executor(
    runtime: Runtime, folders: Sequence[tuple[str, str]], inputs: Sequence[str], may_fork: bool
) -> AbstractContextManager[Executor]:
    """Workers must be able to see `folders`, each given with what it is, and the files `inputs`."""
    if runtime.backend == "ray":
        from wdsbuild.execution.cluster import connect

        return connect(runtime, folders, inputs)
    workers = runtime.workers or usable_workers(runtime.memory)
    return InProcess() if workers == 1 else Processes(workers, may_fork)


def task_bytes_for(memory: int) -> int:
    """How much data a task may hold. It makes a copy or two, and Python and the tokenizer need room too."""
    return max(memory // 6, 1 << 12)


@dataclass(frozen=True)
class Runner:
    executor: Executor
    progress: Progress
    work: WorkDirectory
    memory: int
    """Bytes for each process."""

    @property
    def task_bytes(self) -> int:
        return task_bytes_for(self.memory)

    def within(self, folder: str) -> "Runner":
        """The same runner, with its work files in a folder of the work directory."""
        return replace(self, work=WorkDirectory(storage.join(self.work.url, folder)))

    def map(
        self,
        stage: str,
        calls: Iterable[Callable[[], Result]],
        total: int,
        seen: Callable[[Result], None] = lambda result: None,
    ) -> list[Result]:
        """Run a round of `total` calls. `seen` is shown each result as it comes; they are returned in order."""
        results = {}
        with self.progress.stage(stage):
            for number, result in self.executor.run(partial(_as_task, call) for call in calls):
                results[number] = result
                seen(result)
                self.progress.advance_round(1 / total)
        return [results[number] for number in range(len(results))]

    def fill_files(
        self, stage: str, name: str, kind: type[Receipt], fills: Sequence[Callable[[SealedWriter], Receipt]]
    ) -> list[WorkFile[Receipt]]:
        """Have each of `fills` write the work file `name`-0, `name`-1 and so on, unless that is there already."""
        calls = (partial(self.work.once, f"{name}-{number}", kind, fill) for number, fill in enumerate(fills))
        return self.map(stage, calls, len(fills))


def _as_task(call: Callable[[], Result]) -> list[Result]:
    return [call()]
