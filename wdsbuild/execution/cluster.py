"""Tasks on Ray. Those of a lost worker or node run again, which is safe because every task is idempotent.

The driver does that itself: Ray's own retries never end for a task that its memory monitor kills.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from wdsbuild import storage
from wdsbuild.errors import Error, StorageError, UsageError, first_line, redact, require
from wdsbuild.execution.executor import SHARED_VALUES, Executor, Result, Shared, Task, Value
from wdsbuild.execution.machine import peak_memory, usable_workers
from wdsbuild.options.table import Runtime
from wdsbuild.storage.local import PARTIAL_PREFIX
from wdsbuild.version import __version__

ray = require("ray", "--backend ray", "ray")

_RETRIES = 5
_PROBE_SECONDS = 120


@contextmanager
def connect(runtime: Runtime, folders: Sequence[tuple[str, str]], inputs: Sequence[str]) -> Iterator[Executor]:
    """Use the program's own connection to Ray if it has one, else the cluster that is named, else a local one."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            _init(runtime)
            stack.callback(ray.shutdown)
        _check_nodes(folders, inputs)
        yield stack.enter_context(_Cluster(runtime.workers))


def _init(runtime: Runtime) -> None:
    address = runtime.ray_address or os.environ.get("RAY_ADDRESS")
    local = {"num_cpus": runtime.workers or usable_workers(runtime.memory), "include_dashboard": False}
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **({} if address else local))
    except Exception as error:  # Ray raises all kinds.
        where = f"reach the Ray cluster at {address}" if address else "start Ray"
        raise Error(f"Cannot {where}: {first_line(error)}. Check it with `ray status`.") from None


def _check_nodes(folders: Sequence[tuple[str, str]], inputs: Sequence[str]) -> None:
    """Check, before any task runs, that each node has our version and sees our files."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    name = PARTIAL_PREFIX + os.urandom(8).hex()
    markers = {what: storage.join(url, name) for what, url in folders}
    wanted = [*markers.items(), *(("input", url) for url in inputs)]
    try:
        for url in markers.values():
            storage.write(url, b"probe", durable=False)
        probe = ray.remote(max_retries=0)(_probe)
        probes = {
            node["NodeManagerAddress"] + " " + node["NodeID"][:8]: probe.options(
                num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(__version__, wanted)
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU")
        }
        for node, answer in probes.items():
            try:
                fault = ray.get(answer, timeout=_PROBE_SECONDS)
            except ray.exceptions.OutOfMemoryError:
                fault = "is out of memory before the build has begun. Stop other work on it, or use larger nodes"
            except ray.exceptions.RayError as error:
                fault = f"cannot run wdsbuild ({first_line(getattr(error, 'cause', error))}). Install it on every node"
            if fault:
                raise UsageError(f"The Ray node {node} {fault.rstrip('.')}.")
    finally:
        for url in markers.values():
            storage.remove(url)


def _probe(version: str, wanted: list[tuple[str, str]]) -> str | None:
    if version != __version__:
        return f"has wdsbuild {__version__}, not {version}. Install the same version on every node"
    for what, url in wanted:
        place = redact(url if what == "input" else url.rpartition("/")[0])
        try:
            entry = storage.stat(url)
        except (StorageError, UsageError) as error:
            return f"cannot read the {what} {place}. Give every node the driver's extras and credentials. {error}"
        if entry is None and storage.is_local(url):
            return f"does not see the {what} {place}. Use s3://, or a folder that every node mounts at the same path"
        if entry is None:
            return f"does not see the {what} {place}. Give every node the driver's endpoint and credentials"
    return None


def _run_task(shared: dict[str, object], task: Task[Result]) -> tuple[list[Result] | Error, str, int]:
    """Run a task on a worker, which keeps one build's shared values. `shared` has Ray's reference to each."""
    try:
        for key in SHARED_VALUES.keys() - shared.keys():
            del SHARED_VALUES[key]
        for key in shared.keys() - SHARED_VALUES.keys():
            SHARED_VALUES[key] = ray.get(shared[key])
        outcome: list[Result] | Error = list(task())
    except Error as error:
        outcome = error
    return outcome, ray.get_runtime_context().get_worker_id()[:8], peak_memory()


def _cores() -> int:
    return max(1, int(ray.cluster_resources().get("CPU", 1)))


def _cores_of_smallest_node() -> int:
    cores = (int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"])
    return min(filter(None, cores), default=1)


@dataclass(frozen=True)
class _Attempt:
    """One run of a task."""

    number: int
    task: object
    """Ray's reference to it."""
    failures: int = 0
    cores: int = 1


class _Cluster(Executor):
    def __init__(self, most_tasks: int | None) -> None:
        super().__init__(most_tasks or _cores())
        self._most_tasks = most_tasks
        # Inside a dict, Ray hands references over as they are, and does not fetch their values for every task.
        self._references: dict[str, object] = {}
        self._remote = ray.remote(num_cpus=1, max_retries=0)(_run_task)
        self._running: dict[object, _Attempt] = {}

    def __exit__(self, *error: object) -> None:
        for reference in self._running:
            ray.cancel(reference, force=True)
        super().__exit__(*error)

    def share(self, value: Value) -> Shared[Value]:
        shared = super().share(value)
        self._references[shared.key] = ray.put(value)
        return shared

    def run(self, tasks: Iterable[Task[Result]]) -> Iterator[tuple[int, Result]]:
        # Twice the cores keeps them busy, and tells an autoscaler that more would be welcome.
        for number, task in enumerate(tasks):
            while len(self._running) >= (self._most_tasks or 2 * self.workers):
                yield from self._next_results()
            self._start(_Attempt(number, ray.put(task)))
        while self._running:
            yield from self._next_results()

    def _start(self, attempt: _Attempt) -> None:
        remote = self._remote if attempt.cores == 1 else self._remote.options(num_cpus=attempt.cores)
        self._running[remote.remote(self._references, attempt.task)] = attempt

    def _retry(self, attempt: _Attempt, error: Exception) -> None:
        """A task that ran out of memory asks for more cores, so that fewer others share its node."""
        is_out_of_memory = isinstance(error, ray.exceptions.OutOfMemoryError)
        if attempt.failures < _RETRIES:
            cores = min(4 * attempt.cores, _cores_of_smallest_node()) if is_out_of_memory else attempt.cores
            self._start(replace(attempt, failures=attempt.failures + 1, cores=cores))
        elif is_out_of_memory:
            raise Error(
                f"Ray stopped a task as its node ran out of memory, and {_RETRIES} more tries failed too. "
                "Lower --memory or --workers, or use nodes with more memory. The build then resumes."
            ) from None
        else:
            raise Error(f"Ray gave up on a task: {first_line(error)}. Run the same command again to resume.") from None

    def _next_results(self) -> Iterator[tuple[int, Any]]:
        (done,), _ = ray.wait(list(self._running))
        attempt = self._running.pop(done)
        try:
            outcome, worker, memory = ray.get(done)
        except ray.exceptions.RayError as error:
            if isinstance(error, ray.exceptions.RayTaskError) and not isinstance(error.cause, ray.exceptions.RayError):
                raise  # The task's own exception, which another run would raise too.
            self._retry(attempt, error)
            return
        if isinstance(outcome, Error):
            raise outcome
        self.peak_memory[f"worker {worker}"] = memory
        if not self._most_tasks and attempt.number % 64 == 0:
            self.workers = _cores()
        yield from ((attempt.number, result) for result in outcome)
