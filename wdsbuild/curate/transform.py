"""--transform: a user's function, which takes a record and returns one or None."""

import importlib
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from wdsbuild.errors import BadData, UsageError, first_line
from wdsbuild.fingerprints import digest, fingerprint_of, unrepeatable
from wdsbuild.read.batch import Batch, Step
from wdsbuild.read.documents import FILTERED, Skip
from wdsbuild.read.formats.records import replace_surrogates
from wdsbuild.read.mappers import as_fields

_Function = Callable[[Any], object]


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

    def __call__(self, batch: Batch, /) -> Batch:
        return batch.map_records(self._transformed)

    def _transformed(self, record: object) -> object:
        if record is None:
            return None
        record = as_fields(record, self.text_key)
        function = self.function.loaded()
        cause = f"--transform {self.function.name}"
        try:
            result = function(record)
        except (Exception, SystemExit) as error:
            fault = BadData(f"{cause} raised {type(error).__name__}")
            fault.appendix = _users_traceback(error)
            raise fault from None
        if result is None:
            raise Skip(FILTERED, cause)
        if not isinstance(result, Mapping | str | type(record)):
            raise BadData(f"{cause} returned a {type(result).__name__}. Return a record, or None to drop it")
        return replace_surrogates(result)[0]


def _users_traceback(error: BaseException) -> str:
    """An exception as Python prints it, on new lines, without the frames that led to the user's code."""
    report = traceback.TracebackException.from_exception(error)
    while report.stack and report.stack[0].filename.startswith((__file__, importlib.__file__, "<frozen")):
        del report.stack[0]
    return "\n" + "".join(report.format()).rstrip()
