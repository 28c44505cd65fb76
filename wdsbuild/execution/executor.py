"""`Task`, and the `Executor` interface that runs tasks."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Self, TypeVar, cast

from wdsbuild.execution.machine import peak_memory

Result = TypeVar("Result")
Value = TypeVar("Value")

Task = Callable[[], Iterable[Result]]
"""It may run more than once, and yields its results as it has them. cloudpickle carries it, so it may be a lambda."""

SHARED_VALUES: dict[str, object] = {}
"""The values that this process has been given, by their keys."""


@dataclass(frozen=True)
class Shared(Generic[Value]):
    """A reference to a large value, such as a tokenizer, for use in a task. Each worker is sent the value once."""

    key: str

    def get(self) -> Value:
        return cast(Value, SHARED_VALUES[self.key])


class Executor(ABC):
    """Runs tasks until its `with` block ends."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.peak_memory: dict[str, int] = {}
        """Bytes, for each worker that has finished a task."""
        self._shared_keys: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for key in self._shared_keys:
            del SHARED_VALUES[key]

    def share(self, value: Value) -> Shared[Value]:
        key = os.urandom(8).hex()
        SHARED_VALUES[key] = value
        self._shared_keys.append(key)
        return Shared(key)

    @abstractmethod
    def run(self, tasks: Iterable[Task[Result]]) -> Iterator[tuple[int, Result]]:
        """Each result with its task's number, in any order. Tasks are drawn only as workers come free."""


class InProcess(Executor):
    def __init__(self) -> None:
        super().__init__(workers=1)

    def run(self, tasks: Iterable[Task[Result]]) -> Iterator[tuple[int, Result]]:
        for number, task in enumerate(tasks):
            for result in task():
                yield number, result
        self.peak_memory["main"] = peak_memory()
