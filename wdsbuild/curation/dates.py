"""The dates and times that texts spell, for --where."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache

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
