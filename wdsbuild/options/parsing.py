"""From options by name, as a call or a --config file gives them, to parsed values."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from wdsbuild.errors import UsageError, listing
from wdsbuild.options import values
from wdsbuild.options.table import OPTIONS, flag_of

# From options by name, as a user gave them, to parsed values.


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


# --config: options from a TOML file, and what a call changes of them.


def with_config(config: Mapping[str, object], called: Mapping[str, object]) -> dict[str, object]:
    """A call's options over those of its `config` file. An option that may be repeated keeps the entries of both."""
    combined = added_up(config, called)
    for name in called:
        if name in config and name not in combined and name in OPTIONS and OPTIONS[name].repeats:
            combined[name] = _combined(name, config[name], called[name])
    return {**config, **called, **combined}


def _combined(name: str, configured: object, called: object) -> object:
    """The value of a repeatable option that both the config and the call give."""
    earlier, later = (parse({name: value}, [name])[name] for value in (configured, called))
    if not earlier or not later:
        return called
    if name == "mix":
        return _reweighted(earlier, later) or _replacing_mix(earlier, later)
    if name == "split":
        return _combined_splits(earlier, later)
    if name == "subset":
        return {subset: f"{split}:{samples}" for subset, (split, samples) in (earlier | later).items()}
    if isinstance(earlier, dict):
        return earlier | later
    return [*earlier, *(entry for entry in later if entry not in earlier)]


def _combined_splits(configured: list[tuple[str, object]], called: list[tuple[str, object]]) -> dict[str, object]:
    """The config's splits and the call's. One that both name has the call's inputs, and keeps its table's options."""
    splits = _inputs_by_split(configured)
    for split, inputs in _inputs_by_split(called).items():
        table = splits.get(split)
        if isinstance(table, Mapping):
            own = inputs if isinstance(inputs, Mapping) else {"input": inputs}
            splits[split] = underscored(table) | underscored(own)
        else:
            splits[split] = inputs
    return splits


def _inputs_by_split(entries: list[tuple[str, object]]) -> dict[str, object]:
    grouped: dict[str, list[object]] = {}
    for split, inputs in entries:
        grouped.setdefault(split, []).append(inputs)
    return {split: inputs[0] if len(inputs) == 1 else inputs for split, inputs in grouped.items()}


def _replacing_mix(configured: list[values.MixEntry], called: list[values.MixEntry]) -> list[values.MixEntry]:
    """The call's mix, unless it would lose one of the config's sources, or a source's options."""
    restated = [entry.inputs for entry in called if not isinstance(entry, Mapping)]
    for entry in configured:
        table = entry if isinstance(entry, Mapping) else {"input": entry.inputs}
        has_options = bool(table.keys() - {"input", "weight"})
        if entry not in called and (has_options or table.get("input") not in restated):
            names = _names(configured)
            hint = f"with one of: {listing(names)}" if names else "once its [[mix]] table has a `name`"
            raise UsageError(
                f"--mix would replace the config's mix, and lose its entry for {table.get('input')}. To reweight a "
                f"source, pass --mix NAME=WEIGHT {hint}. To add one, add a [[mix]] table. For another mix, "
                "give a --config that has none."
            )
    return called


def _name_of(entry: values.MixEntry) -> str | None:
    return str(entry["name"]) if isinstance(entry, Mapping) and entry.get("name") else None


def _names(entries: list[values.MixEntry]) -> list[str]:
    return [name for entry in entries if (name := _name_of(entry))]


def _reweighted(configured: list[values.MixEntry], called: list[values.MixEntry]) -> list[values.MixEntry] | None:
    """The config's mix with the call's weights. None if the call names none of its sources."""
    names = _names(configured)
    weights: dict[object, float] = {}
    others = []
    for entry in called:
        if isinstance(entry, Mapping):
            others.append(str(entry.get("input")))
        elif entry.inputs in names:
            if weights.setdefault(entry.inputs, entry.weight) != entry.weight:
                raise UsageError(f"--mix gives {entry.inputs} two weights. Pass one of them.")
        else:
            others.append(str(entry.inputs))
    if not weights:
        return None
    if others:
        raise UsageError(
            f"--mix reweights the config's {listing(map(str, weights))}, but the config names no source "
            f"{listing(others)}. Give only its names ({listing(names)}) to reweight its mix. "
            "To add a source, add a [[mix]] table."
        )
    if shared := [name for name in dict.fromkeys(names) if name in weights and names.count(name) > 1]:
        raise UsageError(f"Several [[mix]] tables are named {shared[0]}, so --mix cannot tell which to reweight.")
    return [
        {**entry, "weight": weights[name]} if isinstance(entry, Mapping) and name in weights else entry
        for entry, name in zip(configured, map(_name_of, configured))
    ]
