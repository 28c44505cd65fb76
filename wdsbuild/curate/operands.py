"""How the values of fields and attributes compare in an expression."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

import jinja2
import numpy as np

from wdsbuild.read.mappers import is_null

# The dates and times that texts spell, for --where.


Instant = tuple[datetime, Decimal]
"""A whole second, and the fraction after it, which may be finer than a datetime's."""

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAYS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<day>\d\d?)(?P<either_order>[-/.])(?P<month>\d\d?)[-/.](?P<year>\d{4})",
    rf"{_WEEKDAY}(?P<day>\d\d?)[ -]{_NAMED_MONTH}[ -](?P<year>\d{{4}})",
    rf"{_WEEKDAY}{_NAMED_MONTH} (?P<day>\d\d?),? (?P<year>\d{{4}})",
)
_TIME = (
    r"(?:(?:T|,? )(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT)?(?P<offset>[-+]\d\d(?::?\d\d)?)?(?: UTC)?)?"
)
_PATTERNS = [re.compile(day + _TIME, re.IGNORECASE | re.ASCII) for day in _DAYS]
_YEAR_OR_MONTH = re.compile(r"(\d{4})(?:[-/](\d\d?))?", re.ASCII)
_LONGEST = 64


def as_dates(one: str, other: str, *, ordering: bool) -> tuple[Instant, Instant] | tuple[str, str] | None:
    """What to compare in place of two texts, if they are dates. Raises ValueError where the result would be a guess.

    >>> left, right = as_dates("2024/3/5 09:00 +09:00", "2024-03-05", ordering=False)
    >>> left == right
    True
    """
    if max(len(one), len(other)) > _LONGEST or (not ordering and (one == other or not _readings(other))):
        return None
    ones, others = _readings(one), _readings(other)
    if not (ones or others) or not (ordering or ones):
        return None
    if len(ones) > 1 or len(others) > 1:
        raise ValueError("a date may have its day or its month first. Compare its parts, as in day[6:10] >= '2021'")
    if ones and others:
        return ones[0], others[0]
    return _iso_text(one), _iso_text(other)


def _iso_text(text: str) -> str:
    """Of a date, a year or a month. A year or a month comes before all of its days."""
    if readings := _readings(text):
        return readings[0][0].astimezone(UTC).isoformat()
    if match := _YEAR_OR_MONTH.fullmatch(text):
        return f"{match[1]}-{match[2]:0>2}" if match[2] else text
    raise ValueError("a date is compared with text that is no date. Write dates in ISO form, year first")


@lru_cache(256)
def _readings(text: str) -> tuple[Instant, ...]:
    """Each instant that a text may mean. Without a time it is midnight, and without a zone UTC."""
    match = next(filter(None, (pattern.fullmatch(text.strip()) for pattern in _PATTERNS)), None)
    if not match:
        return ()
    parts = match.groupdict("")
    day = int(parts["day"])
    month = int(parts["month"]) if parts["month"].isdigit() else _MONTHS.index(parts["month"].lower()) + 1
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"].lower() == "pm" else 0)
    time = f"{hour:02}:{parts['minute']:0>2}:{parts['second']:0>2}{parts['offset'] or 'Z'}"
    readings = []
    for first, second in {(month, day), (day, month)} if "either_order" in parts else [(month, day)]:
        with suppress(ValueError):
            whole = datetime.fromisoformat(f"{parts['year']}-{first:02}-{second:02}T{time}")
            readings.append((whole, Decimal(f"0.{parts['fraction']}")))
    return tuple(readings)


# The values of fields, as --where compares them. They behave alike whichever format they were read from.


_Operator = Callable[[Any, Any], Any]
_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)
_COMPARISONS = (operator.eq, operator.ne, *_ORDERINGS)
_TRUTH = {"true": True, "false": False}


def operand(value: object) -> object:
    """A field's value for an expression."""
    if isinstance(value, str):
        return CoercingStr(value)
    if isinstance(value, np.floating):
        value = float(str(value))  # The decimal that it was rounded from, however narrow it is.
    if is_null(value) or (isinstance(value, date | np.datetime64 | Decimal) and value != value):
        return Absent()
    if isinstance(value, date):
        return CoercingStr(value.isoformat())
    if isinstance(value, np.datetime64):
        return CoercingStr(value)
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


def _by_meaning(operate: _Operator) -> Callable[["CoercingStr", object], Any]:
    """An operator that goes by what a text spells, where the other side is a number or a date, or spells one."""

    def method(self: "CoercingStr", other: object) -> Any:
        theirs = _meaning(other) if isinstance(other, CoercingStr) else other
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


class CoercingStr(str):
    """A field's text. Beside a number it is the number that it spells, since CSV has no other kind.

    >>> CoercingStr("10") > 9, CoercingStr("010") == 10, CoercingStr("010") == "10", bool(CoercingStr("False"))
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
