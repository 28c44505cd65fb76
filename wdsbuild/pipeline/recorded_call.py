"""A call's options as recipe.toml records them, and the way from there back to a call.

Paths become absolute. What a file cannot or must not hold becomes a gap: a text that says what has to be passed again.
"""

import glob
import json
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

from wdsbuild import storage
from wdsbuild.curate.clean.table import with_paths
from wdsbuild.errors import SURROGATE, UsageError, redact
from wdsbuild.options import layouts, values
from wdsbuild.options.parsing import parse, underscored
from wdsbuild.options.table import OPTIONS, Runtime, flag_of
from wdsbuild.read.find.given import holds_documents
from wdsbuild.read.find.hub import is_hub_name
from wdsbuild.read.find.paths import natural

_GAP = re.compile(r"<not recorded: (.*)>\Z", re.DOTALL)
_BUILT_IN_TOKENIZERS = ("bytes", "none")


def _gap(what: str) -> str:
    return f"<not recorded: {what}>"


_DOCUMENTS = _gap("documents from Python")
_FUNCTION = _gap("a function from Python")
_PIPE = _gap("a pipe")
_ODD_NAME = _gap("a name that is not UTF-8")
_OPEN_GAPS = (_DOCUMENTS, _FUNCTION, _PIPE, _ODD_NAME)
"""Those that say nothing of what stood there, so that any value can fill them."""


def recorded_call(call: Mapping[str, object]) -> dict[str, object]:
    """The inputs and options of a call, without those that only say how it runs.

    >>> recorded_call({"workers": 2, "max_tokens": "10k", "inputs": "https://host/a.jsonl?key=secret"})
    {'inputs': '<not recorded: the credentials in https://host/a.jsonl>', 'max-tokens': 10000}
    """
    inputs = {"inputs": recorded_inputs(call["inputs"])} if call.get("inputs") is not None else {}
    return inputs | _options(call)


def _options(given: Mapping[str, object]) -> dict[str, object]:
    names = [name for name, option in OPTIONS.items() if option.owner is not Runtime and given.get(name) is not None]
    return {name.replace("_", "-"): recorded_option(name, given[name]) for name in names}


def recorded_option(name: str, given: object) -> Any:
    """An option's value in TOML's types. Its parser reads that back as the same value."""
    option = OPTIONS[name]
    value = option.parse(given)
    if name in ("clean", "tag"):
        return [with_paths(entry, _location) for entry in values.texts(value)]
    if record := _BY_PARSER.get(option.parse):
        return record(value)
    try:
        reads_back = option.parse(_plain(value, str)) == value
    except ValueError:
        reads_back = False
    return _plain(value if reads_back else given, _text)


def recorded_inputs(given: object) -> object:
    if isinstance(given, Set):
        given = sorted(given, key=lambda item: natural(str(item)))
    if isinstance(given, str | os.PathLike):
        return _input(os.fsdecode(given))
    if isinstance(given, list | tuple) and not holds_documents(given):
        recorded = list(map(recorded_inputs, given))
        return recorded[0] if len(recorded) == 1 else recorded
    return _DOCUMENTS


def _plain(value: object, record_text: Callable[[str], str]) -> object:
    if isinstance(value, Mapping):
        return {str(key): _plain(item, record_text) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, record_text) for item in value]
    return value if isinstance(value, int | float) else record_text(str(value))


def _text(text: str) -> str:
    if SURROGATE.search(text):
        return _ODD_NAME
    return text if redact(text) == text else _gap(f"the credentials in {redact(text)}")


def _input(path: str) -> str:
    if is_hub_name(path) or not storage.is_local(storage.absolute(path)):
        return _text(path)
    url = storage.absolute(path)
    if path == "-" or url.startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return _PIPE
    try:
        is_pipe = stat.S_ISFIFO(os.stat(url).st_mode)
    except (OSError, ValueError):
        if re.search(r"[*?\[]", path) and not storage.scheme(path):  # The working folder's own name is no pattern.
            return _text(os.path.join(glob.escape(os.getcwd()), os.path.expanduser(path).removeprefix("./")))
        return _text(url)
    return _PIPE if is_pipe else _text(url)


def _location(path: str) -> str:
    """A path that is not there is a name on the hub, or a URL."""
    url = storage.absolute(path)
    return _text(url if path not in _BUILT_IN_TOKENIZERS and os.path.exists(url) else path)


def _function(given: object) -> str:
    if not isinstance(given, str):
        return _FUNCTION
    place, _, name = given.rpartition(":")
    is_file = place.endswith(".py") or os.sep in place
    return _text(f"{storage.absolute(place)}:{name}" if is_file else given)


def _benchmarks(given: tuple[object, ...]) -> list[object]:
    return [_DOCUMENTS] if given and holds_documents(given) else list(map(recorded_inputs, given))


def _variables(variables: Mapping[str, object]) -> list[str]:
    """As JSON, since TOML has no null and does not keep the order of keys."""
    return [f"{name}={_text(json.dumps(value, ensure_ascii=False))}" for name, value in variables.items()]


def _table(table: Mapping[str, Any]) -> dict[str, object]:
    recorded: dict[str, object] = {"name": _text(str(table["name"]))} if table.get("name") else {}
    recorded["input"] = recorded_inputs(table["input"])
    if "weight" in table:
        recorded["weight"] = values.weight(table["weight"])
    return recorded | _options(underscored(table))


def _as_table(entry: values.MixEntry) -> Mapping[str, object]:
    return entry if isinstance(entry, Mapping) else {"input": entry.inputs, "weight": entry.weight}


def _splits(entries: list[tuple[str, object]]) -> dict[str, object]:
    splits: dict[str, list[object]] = {}
    for split, inputs in entries:
        splits.setdefault(split, []).append(inputs)
    given = {split: inputs[0] if len(inputs) == 1 else inputs for split, inputs in splits.items()}
    # TOML puts plain values before tables, and the splits' order counts. So if one is a table, all are.
    if any(isinstance(one, Mapping) for one in given.values()):
        return {split: _table(one if isinstance(one, Mapping) else {"input": one}) for split, one in given.items()}
    return {split: recorded_inputs(one) for split, one in given.items()}


_BY_PARSER: dict[values.Parser, Callable[[Any], object]] = {
    values.path: _location,
    values.paths: lambda paths: list(map(_location, paths)),
    values.functions: lambda functions: list(map(_function, functions)),
    values.inputs: _benchmarks,
    values.mix: lambda entries: [_table(_as_table(entry)) for entry in entries],
    values.splits: _splits,
    values.limits: lambda limits: [f"{split}={most}" if split else most for split, most in limits.items()],
    layouts.template_variables: _variables,
}
"""How to record the kinds of value that are not written as they are parsed."""


# From a recipe and a call to the options of both.


def joined_with(recipe: dict[str, Any], call: dict[str, object]) -> tuple[dict[str, object], dict[str, object]]:
    """The recipe and the call, with each entry of a list that the call gives again moved to its place in the recipe.

    So such an entry fills its gap, and one that is only spelled differently is not applied twice.
    """
    recipe = dict(recipe)
    call = dict(call)
    for name in [name for name in call if name in OPTIONS and OPTIONS[name].repeats and name in recipe]:
        entries = parse({name: call[name]}, [name])[name]
        if not entries or not isinstance(recipe[name], list):
            continue
        if name == "mix":
            recipe[name], has_others = _joined_mix(recipe[name], entries)
            if not has_others:
                del call[name]
        elif isinstance(entries, tuple) and (OPTIONS[name].adds_up or OPTIONS[name].is_location):
            recipe[name], others = _joined_list(name, recipe[name], entries)
            refuse_gaps({name: recipe[name]})
            call[name] = others
            if not others:
                del call[name]
    return recipe, call


def _joined_list(name: str, recorded: list[object], entries: tuple[object, ...]) -> tuple[list[object], list[object]]:
    """The recipe's entries with the call's in their places, and the call's other entries."""
    if recorded == [_DOCUMENTS]:
        return list(entries), []
    if OPTIONS[name].parse is values.inputs and holds_documents(entries):
        entries = (entries,)
    joined = list(recorded)
    free = dict(enumerate(recorded))
    others = []
    for entry in entries:
        (form,) = recorded_option(name, [entry])
        places = [place for place, value in free.items() if value == form]
        places += [place for place, value in free.items() if value in _OPEN_GAPS]
        if places:
            joined[places[0]] = entry
            del free[places[0]]
        else:
            others.append(entry)
    return joined, others


def _joined_mix(recorded: list[Any], entries: list[values.MixEntry]) -> tuple[list[object], bool]:
    """The recipe's tables under those of the call that have their inputs, and whether the call has others."""
    joined = list(recorded)
    free = {place: table for place, table in enumerate(recorded) if isinstance(table, Mapping)}
    names = [table.get("name") for table in free.values()]
    has_others = False
    for entry in entries:
        called = underscored(_as_table(entry))
        inputs = called.get("input")
        is_name = isinstance(inputs, str) and inputs in names and not isinstance(entry, Mapping)
        form = None if is_name or inputs is None else recorded_inputs(inputs)
        place = next((place for place, table in free.items() if table.get("input") == form), None)
        if place is None:
            has_others = True
        else:
            joined[place] = underscored(free.pop(place)) | called
    return joined, has_others


def refuse_gaps(options: Mapping[str, object]) -> None:
    """Refuse what a recipe does not hold, and the call has not given again."""
    lacking = [
        f"{what} (pass {'the inputs' if name == 'inputs' else flag_of(name)} again)"
        for name, value in options.items()
        for what in dict.fromkeys(_gaps_in(value))
    ]
    if lacking:
        raise UsageError(
            f"The recipe does not record {'; nor '.join(lacking[:8])}. "
            "Give that in the call, or write it in place of its <not recorded: ...> in a copy of the file."
        )


def _gaps_in(value: object) -> Iterator[str]:
    if isinstance(value, str) and (gap := _GAP.search(value)):
        yield gap[1]
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _gaps_in(item)
