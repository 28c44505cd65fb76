"""Short hashes that tell whether work that was saved is still the work that is wanted."""

import functools
import os
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Set

import msgspec
import xxhash

UNREPEATABLE = "read-once-"
"""Starts the stamp of something, such as a generator, that nothing can show to be the same as last time."""

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def digest(*values: object) -> str:
    """A hash of plain values, whose `repr` is the same in every process."""
    return xxhash.xxh3_64_hexdigest(repr(values).encode(errors="backslashreplace"))


def checksum_of(content: Mapping[str, object]) -> str:
    """Of a manifest's keys but its own checksum, in their order, as compact JSON."""
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode({key: content[key] for key in content if key != "xxh3"}))


def unrepeatable() -> str:
    """A stamp that no other call gives, so that no saved work is reused under it."""
    return UNREPEATABLE + os.urandom(8).hex()


def fingerprint_of(function: Callable[..., object]) -> str:
    """A hash of a function's code and of the values that it refers to. It is the same in every process.

    It follows defaults, closures and globals, and the functions, classes and modules among them that are the user's
    own. Those of installed libraries count by their names and versions. It cannot see the files that the function
    reads, nor a module that it imports only when it runs.

    >>> fingerprint_of(lambda text: text[:5]) == fingerprint_of(lambda text: text[:5])
    True
    >>> fingerprint_of(lambda text: text[:5]) == fingerprint_of(lambda text: text[:6])
    False
    """
    inner = function.func if isinstance(function, functools.partial) else function
    return digest(_Describer(getattr(inner, "__module__", None)).describe(function))


class _Describer:
    """Spells a value out in plain values. The code of `module` is looked into, even if it is installed."""

    def __init__(self, module: str | None) -> None:
        self._module = module
        self._open: list[int] = []
        """The objects that are being described, of which the last is within the others."""
        self._met: dict[object, int] = {}
        """The modules, classes and functions so far, numbered. Each is spelled out once."""

    def describe(self, value: object) -> object:
        if id(value) in self._open:
            return "itself", self._open.index(id(value))
        if isinstance(value, types.ModuleType | types.FunctionType | type):
            if value in self._met:
                return "again", self._met[value]
            self._met[value] = len(self._met)
        self._open.append(id(value))
        try:
            return self._describe(value)
        finally:
            self._open.pop()

    def _describe(self, value: object) -> object:
        match value:
            case types.ModuleType():
                if not _is_own(value.__name__):
                    return value.__name__, _version(value.__name__)
                return self.describe({name: item for name, item in vars(value).items() if not name.startswith("__")})
            case types.FunctionType() | type() if not self._looks_into(value.__module__):
                return value.__module__, value.__qualname__, _version(value.__module__)
            case types.FunctionType():
                return self.describe(_ingredients(value))
            case type():
                return self.describe([*value.__bases__, _class_members(value)])
            case types.CodeType():
                return value.co_code, value.co_names, self.describe(value.co_consts)
            case types.MethodType():
                return self.describe([value.__func__, value.__self__])
            case staticmethod() | classmethod():
                return self.describe(value.__func__)
            case property():
                return self.describe(value.fget)
            case functools.partial():
                return self.describe([value.func, value.args, value.keywords])
            case Mapping():
                return [(self.describe(key), self.describe(item)) for key, item in value.items()]
            case Set():
                return sorted(repr(_Describer(self._module).describe(item)) for item in value)
            case list() | tuple():
                return [self.describe(item) for item in value]
            case str() | bytes():
                return value
            case re.Pattern():
                return value.pattern, value.flags
        if tobytes := getattr(value, "tobytes", None):  # The repr of a large array leaves most of it out.
            return xxhash.xxh3_64_hexdigest(tobytes())
        if wrapped := getattr(value, "__wrapped__", None):
            return self.describe(wrapped)
        if self._looks_into(type(value).__module__):
            return self.describe([type(value), getattr(value, "__dict__", None)]), _ADDRESS.sub("", repr(value))
        return _ADDRESS.sub("", repr(value))

    def _looks_into(self, module: str) -> bool:
        return module in (self._module, "__main__") or _is_own(module)


def _is_own(module: str) -> bool:
    """Whether a module is no part of Python, of wdsbuild or of an installed library."""
    file: str = getattr(sys.modules.get(module), "__file__", None) or ""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    is_library = is_installed or file.startswith(_STANDARD_LIBRARY + os.sep) or module.partition(".")[0] == "wdsbuild"
    return bool(file) and not is_library


def _version(module: str | None) -> str:
    package = sys.modules.get((module or "").partition(".")[0])
    return str(getattr(package, "__version__", ""))


def _ingredients(function: types.FunctionType) -> list[object]:
    names = _names_in(function.__code__)
    used_globals = {name: function.__globals__[name] for name in names if name in function.__globals__}
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, closure, used_globals]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _class_members(kind: type) -> dict[str, object]:
    """Its methods and constants, without what Python and pickling keep on a class."""
    members = vars(kind).items()
    return {name: member for name, member in members if callable(member) or not re.match("__|_abc_", name)}
