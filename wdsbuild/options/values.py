"""Parsers of option values. Each takes a string or a Python value, and raises ValueError with what it expected."""

import codecs
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from wdsbuild.errors import SURROGATE

Parser = Callable[[object], object]

_COUNT_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_SIZE_UNITS = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def _scaled(value: object, units: Mapping[str, int], least: int, expected: str) -> int:
    match = re.fullmatch(r"(\d[\d_]*\.?\d*(?:e\+?\d\d?)?) ?([a-z]*)", str(value).strip().lower())
    if match and match[2] in units:
        number = Decimal(match[1]) * units[match[2]]
        if number == int(number) and least <= number < 2**63:
            return int(number)
    raise ValueError(expected)


def whole(value: object) -> int:
    return _scaled(value, {"": 1}, 0, "a whole number, 0 or more")


def positive(value: object) -> int:
    # No units here: "2k" tokens would be 2,000 to us and 2,048 to the user.
    return _scaled(value, {"": 1}, 1, "a whole number, 1 or more")


def count(value: object) -> int:
    return _scaled(value, _COUNT_UNITS, 1, "a count such as 5000, 100k or 10B")


def size(value: object) -> int:
    return _scaled(value, _SIZE_UNITS, 1, "a size such as 500MB or 2GiB")


def memory(value: object) -> int:
    if str(value).strip().isdecimal() and int(str(value)) < 10**6:
        raise ValueError(f"a size with its unit, such as {value}MB")
    return size(value)


def _real(value: object, accept: Callable[[float], bool], expected: str) -> float:
    try:
        number = float(str(value))
    except ValueError:
        raise ValueError(expected) from None
    if not math.isfinite(number) or not accept(number):
        raise ValueError(expected)
    return number


def fraction(value: object) -> float:
    return _real(value, lambda number: 0 <= number < 1, "a share from 0 up to, but not including, 1")


def rate(value: object) -> float:
    return _real(value, lambda number: 0 <= number <= 1, "a share from 0 to 1")


def weight(value: object) -> float:
    return _real(value, lambda number: number > 0, "a weight above 0")


def amount(value: object) -> float:
    return _real(value, lambda number: number >= 0, "a number, 0 or more")


def epochs(value: object) -> float:
    return _real(value, lambda number: number >= 1, "a number, 1 or more")


def similarity(value: object) -> float:
    return _real(value, lambda number: 0.3 <= number <= 1, "a share from 0.3 to 1")


def ngram(value: object) -> int:
    if str(value).strip().isdecimal() and 1 <= int(str(value)) <= 100:
        return int(str(value))
    raise ValueError("a whole number from 1 to 100")


def function(value: object) -> object:
    if callable(value) or (isinstance(value, str) and re.fullmatch(r".+:[\w.]+", value)):
        return value
    raise ValueError("FILE.py:NAME or MODULE:NAME, where NAME is a function")


def functions(value: object) -> tuple[object, ...]:
    return tuple(map(function, _items(value)))


def inputs(value: object) -> tuple[object, ...]:
    """One input, or a list of inputs or of records. They are checked when they are looked for."""
    return tuple(_items(value))


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    if SURROGATE.search(value):
        raise ValueError("text in UTF-8")
    return value


def texts(value: object) -> tuple[str, ...]:
    return tuple(map(text, _items(value)))


def expression(value: object) -> str:
    """Its text. A bare number is one too."""
    return repr(value) if isinstance(value, int | float) else text(value)


def fields(value: object) -> tuple[str, ...]:
    """Paths of fields: a list, or one text with commas."""
    paths = [path.strip() for item in texts(value) for path in item.split(",")]
    if not all(paths):
        raise ValueError("the names of fields, such as score or meta.url,lang")
    return tuple(dict.fromkeys(paths))


def path(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("a path or URL")
    return str(os.fspath(value))


def paths(value: object) -> tuple[str, ...]:
    return tuple(map(path, _items(value)))


def name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", value, re.ASCII):
        raise ValueError("a name of letters, digits, '_', '.' and '-'")
    return value


def names(value: object) -> tuple[str, ...]:
    return tuple(sorted({name(item) for item in _items(value)}))


def encoding(value: object) -> str:
    try:
        "".encode(text(value))
    except LookupError:
        raise ValueError("a text encoding such as utf-8, cp1252 or gb18030") from None
    return codecs.lookup(text(value)).name


def separator(value: object) -> str:
    if not text(value):
        raise ValueError("line, blank, none, or the text that stands between documents")
    return str(value)


def limits(value: object) -> dict[str, int]:
    """`N`, `SPLIT=N`, a list of those, or a mapping. The limit that names no split gets the key ""."""
    if isinstance(value, Mapping):
        return {split and name(split): count(number) for split, number in value.items()}
    entries = (str(item).rpartition("=") for item in _items(value))
    return {split and name(split): count(number) for split, _, number in entries}


def subsets(value: object) -> dict[str, tuple[str, int]]:
    found = {}
    for subset, origin in pairs(value, "NAME=SPLIT:N"):
        split, colon, number = str(origin).partition(":")
        if not colon:
            raise ValueError("NAME=SPLIT:N")
        found[name(subset)] = (name(split), count(number))
    return found


def splits(value: object) -> list[tuple[str, object]]:
    return [(name(split), inputs) for split, inputs in pairs(value, "NAME=INPUT")]


class Weighted(NamedTuple):
    inputs: object
    """Or the name of a source in the config."""
    weight: float


MixEntry = Weighted | Mapping[str, object]


def mix(value: object) -> list[MixEntry]:
    """`INPUT=WEIGHT`, a table, a list of those, or a mapping of inputs to weights. Tables are checked later."""
    if isinstance(value, Mapping):
        return [Weighted(inputs, weight(share)) for inputs, share in value.items()]
    entries: list[MixEntry] = []
    for item in _items(value):
        if isinstance(item, str) and "=" in item:
            inputs, _, share = item.rpartition("=")
            entries.append(Weighted(inputs, weight(share)))
        elif isinstance(item, Mapping | Weighted):
            entries.append(item)
        else:
            raise ValueError("INPUT=WEIGHT, or a table with `input` and `weight`")
    return entries


def _items(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def pairs(value: object, expected: str) -> Iterator[tuple[object, object]]:
    if isinstance(value, Mapping):
        yield from value.items()
        return
    for item in _items(value):
        if not isinstance(item, str) or "=" not in item:
            raise ValueError(expected)
        key, _, rest = item.partition("=")
        yield key, rest
