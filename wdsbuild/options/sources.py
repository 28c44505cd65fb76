"""The sources of a call: its inputs, the entries of --mix and --split, and the options in their tables."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from wdsbuild.errors import Error, UsageError
from wdsbuild.options import values
from wdsbuild.options.fields import TRAIN, VALIDATION, names_of
from wdsbuild.options.option import Scope
from wdsbuild.options.parsing import Given, parse, underscored, with_shared_steps

_LONGEST_NAME = 64


@dataclass(frozen=True)
class GivenSource:
    """What a user said of one source."""

    inputs: object
    split: str | None
    weight: float | None = None
    name: str | None = None
    options: Given = field(default_factory=dict)
    table: str | None = None
    """What an error calls its table, if it has one."""


@contextmanager
def naming(table: str | None) -> Iterator[None]:
    """Make an error say which table it is about."""
    try:
        yield
    except Error as error:
        if table:
            error.args = (f"In {table}: {error}",)
        raise


def given_sources(plain: object, given: Given) -> list[GivenSource]:
    """`plain` is the call's INPUT, or None."""
    splits: list[tuple[str, object]] = given.get("split", [])
    train = TRAIN if splits else None
    sources = [] if plain is None else [GivenSource(plain, train)]
    if given.get("mix") and (sources or any(split == TRAIN for split, _ in splits)):
        raise UsageError("With --mix, every train input needs a weight. Pass each as --mix INPUT=WEIGHT.")
    sources += [_mixed(entry, number, train) for number, entry in enumerate(given.get("mix", []), 1)]
    for split in dict.fromkeys(split for split, _ in splits):
        if split == TRAIN and plain is not None:
            raise UsageError("INPUT and --split train=... both give the train split. Use one of them.")
        entries = [entry for name, entry in splits if name == split]
        sources.append(_given_split(split, entries[0] if len(entries) == 1 else entries))
    if not sources:
        raise UsageError("No input was given. Name files, folders or URLs, or pass --split or --mix.")
    return [replace(source, options=with_shared_steps(source.options, given)) for source in sources]


def validation_splits(sources: Sequence[GivenSource]) -> list[str]:
    """The split of each source's held-out documents, under --validation-by-source."""
    splits = []
    numbers: dict[str, int] = {}
    for number, source in enumerate(sources, 1):
        words = re.findall(r"[\w-]+(?:\.[\w-]+)*", source.name or _stem(source.inputs), re.ASCII)
        if not words:
            raise UsageError(
                f"--validation-by-source cannot name a split after source {number} of the mix. "
                "Give it a [[mix]] table with a `name` of ASCII letters and digits."
            )
        split = f"{VALIDATION}_{'_'.join(words)[:_LONGEST_NAME].rstrip('.')}"
        # Some file systems ignore case, and `load_dataset` spells "-" as "_".
        first = numbers.setdefault(split.lower().replace("-", "_"), number)
        if first != number:
            raise UsageError(
                f"With --validation-by-source, sources {first} and {number} of the mix would share the split {split}. "
                "Give each a [[mix]] table with a `name` of its own."
            )
        splits.append(split)
    return splits


def _stem(inputs: object) -> str:
    """The last component of a path that is more than a pattern, without its suffixes.

    >>> [_stem(path) for path in ("data/web.jsonl.zst", "code/*.parquet", "https://host/books/?key=secret")]
    ['web', 'code', 'books']
    """
    if isinstance(inputs, list | tuple) and len(inputs) == 1:
        (inputs,) = inputs
    if not isinstance(inputs, str | os.PathLike):
        return ""
    path = str(os.fspath(inputs))
    if "://" in path:
        with suppress(ValueError):
            return _stem(urlsplit(path).path)
        return ""
    stems = [re.split(r"[.*?\[{]", component)[0].strip("-_") for component in path.split("/")]
    return next(filter(None, reversed(stems)), "")


def _mixed(entry: values.MixEntry, number: int, split: str | None) -> GivenSource:
    if not isinstance(entry, Mapping):
        return GivenSource(entry.inputs, split, entry.weight)
    name = str(entry["name"]) if entry.get("name") else None
    table = f"[[mix]] table {number}"
    if isinstance(known_as := name or entry.get("input"), str):
        table += f" ({known_as})"
    with naming(table):
        allowed = names_of(scope=Scope.SOURCE) + names_of(scope=Scope.MIX)
        options = _options(entry, allowed, ("input", "weight", "name"))
        if "weight" not in entry:
            raise UsageError("There is no `weight`. Give the source's share of the train tokens.")
        try:
            weight = values.weight(entry["weight"])
        except ValueError as expected:
            raise UsageError(f"`weight` takes {expected}, not {entry['weight']!r:.200}.") from None
        return GivenSource(_input(entry), split, weight, name, options, table)


def _given_split(split: str, entry: object) -> GivenSource:
    if not isinstance(entry, Mapping):
        return GivenSource(entry, split)
    table = f"[split.{split}]"
    with naming(table):
        options = _options(entry, names_of(scope=Scope.SOURCE), ("input",))
        return GivenSource(_input(entry), split, options=options, table=table)


def _options(table: Mapping[str, object], allowed: Collection[str], other_keys: Collection[str]) -> Given:
    options = {name: value for name, value in underscored(table).items() if name not in other_keys}
    return parse(options, [*allowed, *other_keys])


def _input(table: Mapping[str, object]) -> object:
    inputs = table.get("input")
    if inputs is None:
        raise UsageError("There is no `input`. Name files, folders or URLs.")
    return inputs
