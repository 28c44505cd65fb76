"""`Source`, and the sources of a call: its inputs, and the entries of --mix and --split with their tables."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from wdsbuild.curate.benchmark import BenchmarkCounts
from wdsbuild.dataset.publish import load_inputs
from wdsbuild.encode.encoder import Encoder
from wdsbuild.errors import Error, InputError, UsageError, listing, masked
from wdsbuild.options import values
from wdsbuild.options.option import Scope
from wdsbuild.options.parsing import Given, parse, underscored, with_shared_steps
from wdsbuild.options.table import TRAIN, VALIDATION, Reading, Recipe, names_of
from wdsbuild.read.code import LeftOutFiles
from wdsbuild.read.documents import Tally
from wdsbuild.read.files import InputFile
from wdsbuild.read.parser import ALL, Limits, Parser, refuse_lacking_fields
from wdsbuild.read.places import InputLocations
from wdsbuild.read.remarks import ABSENT_FIELD, UNUSED_FIELD, of_kind
from wdsbuild.select.routing import Route
from wdsbuild.store.manifest import OpenStore

if TYPE_CHECKING:
    from wdsbuild.select.query import Queries

_LONGEST_NAME = 64


Input = InputFile | OpenStore


@dataclass
class Source:
    """Documents that are read alike and go to one place: a plain build's inputs, a given split, or a part of a mix.

    Each phase of `prepare` adds what it has found out.
    """

    given: object
    """Paths, URLs or an iterable, as the user gave them."""
    split: str | None
    """None where its documents are routed by their hash."""
    weight: float | None = None
    given_name: str | None = None
    options: Given = field(default_factory=dict)
    """Those of its table."""
    table: str | None = None
    """What an error calls its table, if it has one."""

    # Found:
    inputs: list[Input] = field(default_factory=list)
    """In reading order."""
    passed_over: list[str] = field(default_factory=list)

    # Resolved:
    reading: Reading = field(init=False)
    recipe: Recipe = field(init=False)
    """The build's, but for what its table sets."""
    held_out: str | None = field(init=False)
    """The split for those of its documents that are held out, if any are."""

    # Loaded:
    parser: Parser = field(init=False)
    encoder: Encoder = field(init=False)
    fingerprints: dict[str, str] = field(init=False)
    """Those of `Curator`."""
    benchmark: BenchmarkCounts | None = field(init=False)
    """Of the one that is looked for in its text."""
    filters: "Queries | None" = None
    """Each --where that runs on its tokens, and not as its text is read."""
    repeat: "Queries | None" = None
    measure_fields: set[str] = field(default_factory=set)
    """For a store to record: which of `tokens` and `bytes` the first records have as fields of their own."""

    @property
    def name(self) -> str:
        if self.given_name:
            return self.given_name
        if isinstance(self.given, str | os.PathLike):
            return str(os.fspath(self.given))
        return listing((one.name for one in self.inputs), 3)

    @property
    def input_names(self) -> list[str]:
        """Its inputs as the user gave them. A folder or a pattern comes once, with the count of its files."""
        names = []
        inputs = (one for one in self.inputs if not isinstance(one, LeftOutFiles))
        for found_in, group in groupby(inputs, lambda one: one.found_in if isinstance(one, InputFile) else None):
            own = [f"{one.name} (a token store)" if isinstance(one, OpenStore) else one.name for one in group]
            names += [f"{found_in} ({len(own):,} file{'' if len(own) == 1 else 's'})"] if found_in else own
        return names

    @property
    def files(self) -> list[InputFile]:
        """Those of its inputs that are still to be tokenized."""
        return [one for one in self.inputs if isinstance(one, InputFile)]

    @property
    def stores(self) -> list[OpenStore]:
        """Those that are tokenized already."""
        return [one for one in self.inputs if isinstance(one, OpenStore)]

    @property
    def runs(self) -> list[list[InputFile]]:
        """The files before each store, and then those after the last. A run may be empty."""
        runs: list[list[InputFile]] = [[]]
        for one in self.inputs:
            if isinstance(one, OpenStore):
                runs.append([])
            else:
                runs[-1].append(one)
        return runs

    @property
    def kept_fields(self) -> set[str]:
        """The fields that are attributes of its text, or of any of its stores."""
        return {*self.parser.kept_fields, *(path for store in self.stores for path in store.reading.keep)}

    @property
    def needed_fields(self) -> dict[str, str]:
        """The parser's. It is told to keep the fields of --group-by and the queries, but the user gave no --keep."""
        asking = {
            name: query.expression.flag
            for queries in filter(None, (self.repeat, self.filters))
            for query in queries.of_text
            for name in query.attributes
        }
        if group := self.route.group_by:
            asking[group] = "--group-by"
        return {path: asking.get(path, option) for path, option in self.parser.needed_fields.items()}

    @property
    def is_raw(self) -> bool:
        return self.split in self.recipe.raw

    @property
    def route(self) -> Route:
        return Route(
            main=self.split or TRAIN,
            held_out=self.held_out,
            share=self.recipe.validation_frac,
            width=self.recipe.seq_len,
            too_long=None if self.is_raw else self.recipe.too_long,
            group_by=None if self.is_raw else self.recipe.group_by,
            split_seed=self.recipe.split_seed,
        )

    @property
    def limits(self) -> Limits | None:
        """For a given split, its own limit outranks a bare one."""
        most = self.recipe.limit
        if self.split is not None:
            binding = [self.split] if self.split in most and not self.recipe.debug else [ALL, self.split]
            most = {name: limit for name, limit in most.items() if name in binding}
        return Limits(most, self.route.splits, self.route.splits_of) if most else None

    def reading_of(self, store: OpenStore) -> Reading:
        """How one of its stores was read, with each --where that this build adds."""
        made_with = store.reading
        return made_with.replace(where=tuple(dict.fromkeys([*made_with.where, *masked(self.reading.where)])))

    def differences_from(self, recipe: Recipe) -> dict[str, object]:
        """The options of its own recipe that are not as in `recipe`."""
        shared = recipe.values()
        return {name: value for name, value in self.recipe.values().items() if value != shared[name]}

    def located(self) -> list[InputLocations]:
        """Where its text lies, and that of its stores. Empty if a store does not say."""
        of_stores = [load_inputs(store.url) for store in self.stores]
        if not all(of_stores):
            return []
        own = [InputLocations.of(self.files, self.parser)] if self.files else []
        return own + [located for sources in of_stores for located in sources[0]]

    def check_fields(self, tally: Tally) -> None:
        """Refuse a field of --where or --field that no record had. `tally` is of all its records."""
        documents = tally.read - sum(tally.skipped.values())
        with naming(self.table):
            refuse_lacking_fields(self.needed_fields, tally, self.name)
            for path, count in of_kind(tally.remarks, ABSENT_FIELD).items():
                if count == documents:
                    others = listing(of_kind(tally.remarks, UNUSED_FIELD), 30) or "none"
                    raise InputError(
                        f"No record of {self.name} has the field {path!r} that --field names (unused: {others}). "
                        "Mend the name."
                    )


@contextmanager
def naming(table: str | None) -> Iterator[None]:
    """Make an error say which table it is about."""
    try:
        yield
    except Error as error:
        if table:
            error.args = (f"In {table}: {error}",)
        raise


def given_sources(plain: object, given: Given) -> list[Source]:
    """`plain` is the call's INPUT, or None."""
    splits: list[tuple[str, object]] = given.get("split", [])
    train = TRAIN if splits else None
    sources = [] if plain is None else [Source(plain, train)]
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
    for source in sources:
        source.options = with_shared_steps(source.options, given)
    return sources


def validation_splits(sources: Sequence[Source]) -> list[str]:
    """The split of each source's held-out documents, under --validation-by-source."""
    splits = []
    numbers: dict[str, int] = {}
    for number, source in enumerate(sources, 1):
        words = re.findall(r"[\w-]+(?:\.[\w-]+)*", source.given_name or _stem(source.given), re.ASCII)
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


def _mixed(entry: values.MixEntry, number: int, split: str | None) -> Source:
    if not isinstance(entry, Mapping):
        return Source(entry.inputs, split, entry.weight)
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
        return Source(_input(entry), split, weight, name, options, table)


def _given_split(split: str, entry: object) -> Source:
    if not isinstance(entry, Mapping):
        return Source(entry, split)
    table = f"[split.{split}]"
    with naming(table):
        options = _options(entry, names_of(scope=Scope.SOURCE), ("input",))
        return Source(_input(entry), split, options=options, table=table)


def _options(table: Mapping[str, object], allowed: Collection[str], other_keys: Collection[str]) -> Given:
    options = {name: value for name, value in underscored(table).items() if name not in other_keys}
    return parse(options, [*allowed, *other_keys])


def _input(table: Mapping[str, object]) -> object:
    inputs = table.get("input")
    if inputs is None:
        raise UsageError("There is no `input`. Name files, folders or URLs.")
    return inputs
