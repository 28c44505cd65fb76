"""--config: options from a TOML file, and what a call changes of them."""

import tomllib
from collections.abc import Mapping

from wdsbuild.errors import UsageError, listing
from wdsbuild.options import values
from wdsbuild.options.parsing import added_up, parse, underscored


def with_config(options: Mapping[str, object]) -> tuple[dict[str, object], list[str]]:
    """A call's options over those of its `config` file, and warnings about the sources that the call replaces."""
    called = {name: value for name, value in options.items() if value is not None}
    if "config" not in called:
        return called, []
    config = _read(called.pop("config"))
    warnings = []
    if config.get("mix") and "mix" in called:
        reweighted = _reweighted(_mix_entries(config), _mix_entries(called))
        if reweighted:
            called["mix"] = reweighted
        else:
            names = _names(_mix_entries(config))
            hint = f"with one of: {listing(names)}" if names else "once its [[mix]] table has a `name`"
            warnings.append(
                "--mix replaces the config's mix, with all its sources and their options. "
                f"To reweight a source instead, pass --mix NAME=WEIGHT {hint}."
            )
    if config.get("split") and "split" in called:
        warnings.append("--split replaces all the config's splits, and their options.")
    return config | called | added_up(config, called), warnings


def _read(file: object) -> dict[str, object]:
    try:
        with open(values.path(file), encoding="utf-8-sig") as stream:
            return underscored(tomllib.loads(stream.read()))
    except OSError as error:
        raise UsageError(f"Cannot read --config {file}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"--config {file} is not valid TOML: {error}.") from None


def _mix_entries(options: Mapping[str, object]) -> list[values.MixEntry]:
    entries: list[values.MixEntry] = parse({"mix": options["mix"]}, ["mix"])["mix"]
    return entries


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
            weights[entry.inputs] = entry.weight
        else:
            others.append(str(entry.inputs))
    if not weights:
        return None
    if others:
        raise UsageError(
            f"--mix reweights the config's {listing(map(str, weights))}, but the config names no source "
            f"{listing(others)}. Give only its names ({listing(names)}) to reweight its mix, or only inputs to "
            "replace it. To add a source, add a [[mix]] table."
        )
    if shared := [name for name in dict.fromkeys(names) if name in weights and names.count(name) > 1]:
        raise UsageError(f"Several [[mix]] tables are named {shared[0]}, so --mix cannot tell which to reweight.")
    return [
        {**entry, "weight": weights[name]} if isinstance(entry, Mapping) and name in weights else entry
        for entry, name in zip(configured, map(_name_of, configured))
    ]
