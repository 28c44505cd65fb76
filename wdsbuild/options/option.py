"""`Option`: the one declaration from which a flag, a config key, a keyword and their checks all follow."""

from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from typing import Any, Generic, Self, TypeVar

from wdsbuild.options import values

Value = TypeVar("Value")


class Stage(Enum):
    """The first stage whose result an option changes."""

    READ = auto()
    """A store records it."""
    ENCODE = auto()
    """A store records it, and brings it to each build."""
    SELECT = auto()
    PACK = auto()
    WRITE = auto()
    RUN = auto()
    """No stage: it says how they run."""


class Scope(Enum):
    """Where an option may be set, besides the call."""

    BUILD = auto()
    """Nowhere else."""
    MIX = auto()
    """In a [[mix]] table."""
    SOURCE = auto()
    """In a [[mix]] or [split.NAME] table."""


@dataclass(eq=False)
class Option(Generic[Value]):
    """An attribute of an `Options` class. Its name is its keyword and TOML key; with dashes, it is its flag."""

    default: Value
    stage: Stage
    group: str
    """Its heading in --help-all."""
    help: str
    parse: values.Parser = values.text
    metavar: str | None = None
    _: KW_ONLY
    scope: Scope = Scope.BUILD
    choices: Collection[str] = ()
    repeats: bool = False
    adds_up: bool = False
    """Whether a table's, a config file's and the call's values all apply."""
    by_content: bool = False
    """Whether a store compares it by what it loads or comes to, and not by its spelling."""
    needs: Collection[str] = ()
    """One of these must hold: a flag that is on, as in "--chat", or one with its value, as in "--pack pad"."""
    conflicts: Mapping[str, str] = field(default_factory=dict)
    """None of these may hold. Each comes with the reason."""
    tunes: str | None = None
    """The option that it refines, which some source must have."""
    suits: Callable[[Any], bool] | None = None
    """Given a source's recipe, whether the call's value is meant for it. Asked where text and examples are mixed."""
    name: str = field(init=False)
    owner: type = field(init=False)

    def __post_init__(self) -> None:
        if self.is_switch:
            self.parse = values.flag

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.owner = owner
        OPTIONS[name] = self

    def __get__(self, instance: object, owner: type) -> Value:
        """Gives type checkers the value's type. An instance has its own value, which Python finds first."""
        return self.default

    @property
    def is_switch(self) -> bool:
        return self.default is False

    @property
    def is_location(self) -> bool:
        """Whether it says where something lies. A build's identity has that thing's fingerprint instead."""
        return self.parse in (values.path, values.paths)


OPTIONS: dict[str, Option[Any]] = {}
"""Every option, in the order of their declarations."""


class Options:
    """A value for each option that a subclass declares. It never changes."""

    def __init__(self, **given: object) -> None:
        defaults = {name: copy(option.default) for name, option in OPTIONS.items() if option.owner is type(self)}
        if unknown := given.keys() - defaults.keys():
            raise TypeError(f"{type(self).__name__} has no option {min(unknown)}")
        vars(self).update(defaults | given)

    @classmethod
    def of(cls, given: Mapping[str, object]) -> Self:
        """With those of `given` that are its own."""
        own = cls().values()
        return cls(**{name: value for name, value in given.items() if name in own})

    def values(self, *stages: Stage) -> dict[str, Any]:
        """By name: those of these stages, or all."""
        return {name: value for name, value in vars(self).items() if not stages or OPTIONS[name].stage in stages}

    def replace(self, **changes: object) -> Self:
        return type(self)(**vars(self) | changes)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} never changes: use `replace`")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
