"""--transform: a user's function, which takes a record and returns one, or drops it."""

import copy
import importlib
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, update_wrapper
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar, cast

import cloudpickle

from wdsbuild.errors import BadData, UsageError, first_line, redact
from wdsbuild.fingerprints import digest, fingerprint_of, unrepeatable
from wdsbuild.read.batch import Batch, Step
from wdsbuild.read.documents import FILTERED, Skip
from wdsbuild.read.formats.records import replace_surrogates
from wdsbuild.read.mappers import as_fields

_Function = Callable[[Any], object]
_ListFunction = TypeVar("_ListFunction", bound=Callable[[list[Any]], Iterable[object]])

_BATCH_SIZE = "wdsbuild_batch_size"
_LONGEST_REASON = 100


class Drop(Exception):
    """Raise it in a transform to drop the record under a name, which the summary and `documents/` show.

    >>> import wdsbuild
    >>> def no_shouting(record):
    ...     if record["text"].isupper():
    ...         raise wdsbuild.Drop("all capitals")
    ...     return record
    >>> list(wdsbuild.Reader(iter(["BUY NOW", "Good morning."]), transform=no_shouting))
    ['Good morning.']
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)


def batched(size: int) -> Callable[[_ListFunction], _ListFunction]:
    """Mark a transform that takes a list of up to `size` records, and returns as many results.

    A result is a record, None or a `Drop`, and must not depend on the other records of the list.

    >>> import wdsbuild
    >>> @wdsbuild.batched(64)
    ... def long_enough(records):
    ...     return [record if len(record["text"]) > 3 else wdsbuild.Drop("short") for record in records]
    >>> list(wdsbuild.Reader(iter(["Hi", "Good morning."]), transform=long_enough))
    ['Good morning.']
    """
    if isinstance(size, bool) or not isinstance(size, Integral) or size < 1:
        raise UsageError(
            f"wdsbuild.batched takes the most records in a call, as in @wdsbuild.batched(64), not {size!r}."
        )

    def mark(function: _ListFunction) -> _ListFunction:
        # A method takes no attribute, so it gets a wrapper that does.
        marked = update_wrapper(partial(function), function) if isinstance(function, types.MethodType) else function
        setattr(marked, _BATCH_SIZE, int(size))
        return cast(_ListFunction, marked)

    return mark


@dataclass(frozen=True)
class _Address:
    """Where a function is defined. A file's code travels with it, so that a cluster's nodes need no copy."""

    place: str
    """A file's path, or a module's name."""
    name: str
    code: bytes | None

    @classmethod
    def of(cls, given: str) -> "_Address":
        place, _, name = given.rpartition(":")
        if not (place.endswith(".py") or os.sep in place):
            return cls(place, name, None)
        path = Path(place).expanduser().absolute()
        try:
            return cls(str(path), name, path.read_bytes())
        except OSError as error:
            raise UsageError(f"Cannot read --transform {place}: {error.strerror}.") from None

    def load(self) -> _Function:
        try:
            module = self._module()
        except (Exception, SystemExit) as error:
            raise UsageError(f"Cannot load --transform {self.place}.{_users_traceback(error)}") from None
        function: object = module
        for name in self.name.split("."):
            function = getattr(function, name, None)
        if not callable(function):
            raise UsageError(f"{self.place} has no function {self.name}, which --transform names.")
        return function

    def _module(self) -> types.ModuleType:
        # As when Python runs a script or a module, imports find what lies beside it or in the current folder.
        folder = os.getcwd() if self.code is None else os.path.dirname(self.place)
        if folder not in sys.path:
            sys.path.append(folder)
        if self.code is None:
            return importlib.import_module(self.place)
        module = types.ModuleType(f"transform_{digest(self.code)}")
        module.__file__ = self.place
        sys.modules[module.__name__] = module
        exec(compile(self.code, self.place, "exec"), vars(module))
        return module


class UsersFunction:
    """A function that can be sent to any worker. One that was named is loaded there afresh, with any model it uses."""

    def __init__(self, given: str | _Function) -> None:
        self._address: _Address | None = None
        self._function: _Function | None
        if isinstance(given, str):
            self._address = _Address.of(given)
            self._function = self._address.load()
            self.name = os.path.basename(given)
        else:
            self._function = given
            self.name = getattr(given, "__name__", type(given).__name__)
        self.batch_size: int | None = getattr(self._function, _BATCH_SIZE, None)
        # Code does not show which files, models or services it reads. Only its author can say that none has changed.
        cache_key = getattr(self._function, "cache_key", None)
        if cache_key is None:
            self.fingerprint = unrepeatable()
        elif isinstance(cache_key, str | bytes | int):
            self.fingerprint = digest(self._address and self._address.code, fingerprint_of(self._function), cache_key)
        else:
            raise UsageError(
                f"The cache_key of the transform {self.name} is a {type(cache_key).__name__}. "
                "Make it a string, bytes or a whole number."
            )

    def loaded(self) -> _Function:
        if self._function is None:
            assert self._address is not None
            self._function = self._address.load()
        return self._function

    def __getstate__(self) -> dict[str, object]:
        try:
            return vars(self) | {"_function": None if self._address else cloudpickle.dumps(self._function)}
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(
                f"The transform {self.name} cannot be sent to the workers: {first_line(error)}. "
                'Put it in a file and pass transform="FILE.py:NAME", so that each worker loads its own.'
            ) from None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _function=state["_function"] and pickle.loads(state["_function"]))


@dataclass(frozen=True)
class Transform(Step):
    function: UsersFunction
    text_key: str
    fields = None

    @property
    def fingerprint(self) -> str:
        return self.function.fingerprint

    @property
    def _cause(self) -> str:
        return f"--transform {self.function.name}"

    @property
    def spans_files(self) -> bool:
        return self.function.batch_size is not None

    def __call__(self, batch: Batch, /) -> Batch:
        return self.on_several([batch])[0]

    def on_several(self, batches: Sequence[Batch]) -> list[Batch]:
        size = self.function.batch_size
        if size is None:
            return [batch.map_records(self._transformed) for batch in batches]
        batches = [batch.map_records(self._as_fields) for batch in batches]
        records = [record for batch in batches for record in batch.records if record is not None]
        lists = (records[start : start + size] for start in range(0, len(records), size))
        results = [result for some in lists for result in self._results_of(some)]
        transformed = []
        for batch in batches:  # Each takes its results at once, since a bad record may end it early.
            count = sum(record is not None for record in batch.records)
            own, results = results[:count], results[count:]
            transformed.append(batch.map_records(partial(self._next_result, iter(own))))
        return transformed

    def _as_fields(self, record: object) -> object:
        return None if record is None else as_fields(record, self.text_key)

    def _transformed(self, record: object) -> object:
        if record is None:
            return None
        record = as_fields(record, self.text_key)
        function = self.function.loaded()
        try:
            result = function(record)
        except (Exception, SystemExit) as error:
            result = error
        return self._checked(record, result)

    def _results_of(self, records: list[object]) -> list[object]:
        """What a batched function returns or raises for each record.

        After an exception each record is tried alone, so that the result does not depend on how they were batched.
        """
        function = self.function.loaded()
        try:
            results = function(copy.deepcopy(records))  # It may change some of them before it raises.
            results = list(results) if isinstance(results, Iterator) else results
        except (Exception, SystemExit) as error:
            return [error] if len(records) == 1 else [self._results_of([record])[0] for record in records]
        if not isinstance(results, list | tuple) or len(results) != len(records):
            what = f"{len(results):,} results" if isinstance(results, list | tuple) else f"a {type(results).__name__}"
            raise UsageError(
                f"{self._cause} was given {len(records):,} records, and returned {what}. "
                "Return a list with a result for each: a record, or None to drop it."
            )
        return list(results)

    def _next_result(self, results: Iterator[object], record: object) -> object:
        return None if record is None else self._checked(record, next(results))

    def _checked(self, record: object, result: object) -> object:
        """The new record, given what the function returned or raised."""
        if result is None:
            raise Skip(FILTERED, self._cause)
        if isinstance(result, Drop):
            reason = redact(" ".join(str(result).split())).encode(errors="replace").decode()
            raise Skip(FILTERED, f"{self._cause}: {reason[:_LONGEST_REASON]}")
        if isinstance(result, BaseException):
            fault = BadData(f"{self._cause} raised {type(result).__name__}")
            fault.appendix = _users_traceback(result)
            raise fault
        if result is Drop:
            raise BadData(f'{self._cause} returned the class Drop. Give it a reason, as in wdsbuild.Drop("spam")')
        if not isinstance(result, Mapping | str | type(record)):
            raise BadData(f"{self._cause} returned a {type(result).__name__}. Return a record, or None to drop it")
        return replace_surrogates(result)[0]


def _users_traceback(error: BaseException) -> str:
    """An exception as Python prints it, on new lines, without the frames that led to the user's code."""
    report = traceback.TracebackException.from_exception(error)
    while report.stack and report.stack[0].filename.startswith((__file__, importlib.__file__, "<frozen")):
        del report.stack[0]
    return "\n" + "".join(report.format()).rstrip()
