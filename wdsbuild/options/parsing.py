"""From options by name, as a user gave them, to parsed values."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from wdsbuild.errors import UsageError, listing
from wdsbuild.options.fields import Reading, Recipe, Runtime, flag_of, spec_of

Given = dict[str, Any]
"""Options by name, each parsed into the type of its field."""

Group = TypeVar("Group", Reading, Recipe, Runtime)

_ADDITIVE = ("where", "transform", "decontaminate")
"""The options of which a config file's, a table's and the call's values all apply."""


def parse(options: Mapping[str, object], allowed: Collection[str]) -> Given:
    """Parse each value. An option that is None counts as not given."""
    parsed = {}
    for name, value in options.items():
        if name not in allowed:
            close = difflib.get_close_matches(name, allowed, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The options are: {listing(sorted(allowed), 60)}."
            raise UsageError(f"There is no option {name!r} here. {hint}")
        if value is None:
            continue
        spec = spec_of(name)
        try:
            if spec.choices and value not in list(spec.choices):
                raise ValueError("one of " + ", ".join(spec.choices))
            parsed[name] = spec.parse(value)
        except ValueError as expected:
            shown = value[0] if isinstance(value, list) and len(value) == 1 else value
            raise UsageError(f"{flag_of(name)} takes {expected}, not {shown!r:.200}.") from None
    return parsed


def added_up(first: Mapping[str, object], second: Mapping[str, object]) -> Given:
    """The filters, transforms and benchmarks that both give: those of `first`, then the others of `second`.

    >>> added_up({"where": "n > 1", "seed": 1}, {"where": ["n > 1", "n < 9"], "seed": 2})
    {'where': ('n > 1', 'n < 9')}
    """
    both = [name for name in _ADDITIVE if name in first and name in second]
    earlier, later = (parse({name: options[name] for name in both}, both) for options in (first, second))
    added = {}
    for name in both:
        others = tuple(value for value in later[name] if not any(_is_same(value, one) for one in earlier[name]))
        if name == "decontaminate" and earlier[name] and others:
            added[name] = (earlier[name], others)  # They stay apart, since one may be paths and the other records.
        else:
            added[name] = earlier[name] + others
    return added


def with_shared_steps(table: Given, given: Given) -> Given:
    """A table's options, with the call's filters, transforms and benchmarks after its own.

    An empty list in the table turns the option off for its source, and so does `where = "true"`.
    """
    if table.get("where") == ("true",):
        table = table | {"where": ()}
    return table | added_up({name: value for name, value in table.items() if value != ()}, given)


def _is_same(one: object, other: object) -> bool:
    """Tables and arrays have no plain equality."""
    return one is other or (isinstance(one, str) and isinstance(other, str) and one == other)


def select(group: type[Group], given: Given) -> Group:
    return group(**{option.name: given[option.name] for option in fields(group) if option.name in given})


def underscored(table: Mapping[str, object]) -> dict[str, object]:
    return {str(key).replace("-", "_"): value for key, value in table.items()}
