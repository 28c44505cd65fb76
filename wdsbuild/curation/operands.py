"""The values of fields, as --where compares them. They behave alike whichever format they were read from."""

import operator
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

import jinja2
import numpy as np

from wdsbuild.curation.dates import as_dates
from wdsbuild.inputs.picking import is_null

_Operator = Callable[[Any, Any], Any]
_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)
_COMPARISONS = (operator.eq, operator.ne, *_ORDERINGS)
_TRUTH = {"true": True, "false": False}


def operand(value: object) -> object:
    """A field's value for an expression."""
    if isinstance(value, str):
        return Spelled(value)
    if isinstance(value, np.floating):
        value = float(str(value))  # The decimal that it was rounded from, however narrow it is.
    if is_null(value) or (isinstance(value, date | np.datetime64 | Decimal) and value != value):
        return Absent()
    if isinstance(value, date):
        return Spelled(value.isoformat())
    if isinstance(value, np.datetime64):
        return Spelled(value)
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    return value.item() if isinstance(value, np.generic) else value


def is_absent(value: object) -> bool:
    """Whether a value is missing, null or an empty text, which is how CSV spells both."""
    return value is None or isinstance(value, jinja2.Undefined) or (isinstance(value, str) and not len(value))


class Absent(jinja2.ChainableUndefined):
    """A missing or null value. It equals only `none`, is neither less nor more than anything, and spreads."""

    __slots__ = ()

    def _never(self, other: object) -> bool:
        return False

    def _itself(self, *arguments: object, **keywords: object) -> "Absent":
        return self

    def __eq__(self, other: object) -> bool:
        return other is None

    __hash__ = jinja2.Undefined.__hash__
    # Jinja declares these as never returning.
    __lt__ = __le__ = __gt__ = __ge__ = _never  # type: ignore[assignment]
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _itself  # type: ignore[assignment]
    __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __pow__ = __call__ = _itself  # type: ignore[assignment]
    __abs__ = __round__ = _itself


def _meaning(text: str) -> float | Absent | None:
    """The number or truth value that a text spells. Absent if it is empty, and None if it spells neither."""
    if not len(text):
        return Absent()
    if len(text) < 100:
        for parse in (int, float):
            with suppress(ValueError):
                return parse(text)
        return _TRUTH.get(text.strip().lower())
    return None


def _by_meaning(operate: _Operator) -> Callable[["Spelled", object], Any]:
    """An operator that goes by what a text spells, where the other side is a number or a date, or spells one."""

    def method(self: "Spelled", other: object) -> Any:
        theirs = _meaning(other) if isinstance(other, Spelled) else other
        ours = _meaning(self) if isinstance(theirs, int | float | Absent | None) else None
        if ours is not None and (theirs is not None or other is None):
            return operate(ours, theirs)
        if isinstance(other, int | float) and operate not in (operator.eq, operator.ne):
            raise TypeError("a field holds text where a number is needed")
        if isinstance(other, str) and operate in _COMPARISONS:
            ordering = operate in _ORDERINGS
            if ordering and not len(self):
                return False
            if dates := as_dates(str(self), str(other), ordering=ordering):
                return operate(*dates)
        return operate(str(self), str(other) if isinstance(other, str) else other)

    return method


def _flipped(operate: _Operator) -> _Operator:
    return lambda left, right: operate(right, left)


class Spelled(str):
    """A field's text. Beside a number it is the number that it spells, since CSV has no other kind.

    >>> Spelled("10") > 9, Spelled("010") == 10, Spelled("010") == "10", bool(Spelled("False"))
    (True, True, False, False)
    """

    __slots__ = ()

    __eq__ = _by_meaning(operator.eq)
    __ne__ = _by_meaning(operator.ne)
    __lt__ = _by_meaning(operator.lt)
    __le__ = _by_meaning(operator.le)
    __gt__ = _by_meaning(operator.gt)
    __ge__ = _by_meaning(operator.ge)
    __add__ = _by_meaning(operator.add)
    __sub__ = _by_meaning(operator.sub)
    __mul__ = _by_meaning(operator.mul)
    __truediv__ = _by_meaning(operator.truediv)
    __floordiv__ = _by_meaning(operator.floordiv)
    __mod__ = _by_meaning(operator.mod)
    __pow__ = _by_meaning(operator.pow)
    __radd__ = _by_meaning(_flipped(operator.add))
    __rsub__ = _by_meaning(_flipped(operator.sub))
    __rmul__ = _by_meaning(_flipped(operator.mul))
    __rtruediv__ = _by_meaning(_flipped(operator.truediv))
    __hash__ = str.__hash__

    def __bool__(self) -> bool:
        meaning = _meaning(self)
        return meaning is None or bool(meaning)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return abs(self + 0)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self + 0, digits)
