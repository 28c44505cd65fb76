"""Checks of what a caller passes."""

from collections.abc import Callable
from typing import TypeVar

from wdsbuild.errors import UsageError

T = TypeVar("T")


def checked(name: str, value: object, parse: Callable[[object], T]) -> T:
    """The parsed `value` of the argument `name`. `parse` raises a ValueError that says what it expected."""
    try:
        return parse(value)
    except ValueError as expected:
        raise UsageError(f"{name} takes {expected}, not {value!r:.200}.") from None
