"""From options by name, as a user gave them, to parsed values."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from wdsbuild.errors import UsageError, listing
from wdsbuild.options.fields import OPTIONS, flag_of

Given = dict[str, Any]
"""Options by name, each parsed into the type of its field."""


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
        option = OPTIONS[name]
        try:
            if option.choices and value not in list(option.choices):
                raise ValueError("one of " + ", ".join(option.choices))
            if option.repeats and isinstance(value, list | tuple):
                _refuse_two_values_for_a_key(name, value)
            parsed[name] = option.parse(value)
        except ValueError as expected:
            shown = value[0] if isinstance(value, list) and len(value) == 1 else value
            raise UsageError(f"{flag_of(name)} takes {expected}, not {shown!r:.200}.") from None
    return parsed


def added_up(first: Mapping[str, object], second: Mapping[str, object]) -> Given:
    """The filters, transforms and benchmarks that both give: those of `first`, then the others of `second`.

    >>> added_up({"where": "n > 1", "seed": 1}, {"where": ["n > 1", "n < 9"], "seed": 2})
    {'where': ('n > 1', 'n < 9')}
    """
    both = [name for name, option in OPTIONS.items() if option.adds_up and name in first and name in second]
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


def _refuse_two_values_for_a_key(name: str, entries: Sequence[object]) -> None:
    """For an option whose entries make a dict, such as `--limit SPLIT=N`."""
    seen: dict[object, tuple[object, object]] = {}
    for entry in entries:
        parsed = OPTIONS[name].parse([entry])
        if not isinstance(parsed, dict):
            return
        for key, value in parsed.items():
            first_entry, first_value = seen.setdefault(key, (entry, value))
            if repr(value) != repr(first_value):  # To a template, 1 and true differ.
                raise UsageError(f"{flag_of(name)} was given both {first_entry!r} and {entry!r}. Pass one of them.")


def underscored(table: Mapping[str, object]) -> dict[str, object]:
    options: dict[str, object] = {}
    for key, value in table.items():
        name = str(key).replace("-", "_")
        if name in options and options[name] != value:
            raise UsageError(f"{name} is set twice, once with dashes, and the values differ. Keep one of them.")
        options[name] = value
    return options
