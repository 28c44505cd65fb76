"""build.json: which build a folder belongs to, and so which of its files are ours."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import msgspec

from wdsbuild import storage
from wdsbuild.containers.base import Container
from wdsbuild.containers.table import container_for
from wdsbuild.dataset.guards import check_names
from wdsbuild.dataset.manifest import CLAIM, as_dict, recorded_reading
from wdsbuild.errors import NotFoundError, listing, masked
from wdsbuild.fingerprints import UNREPEATABLE, digest
from wdsbuild.options.table import Reading, Recipe, flag_of
from wdsbuild.version import __version__

DATASET = "dataset"
STORE = "store"

NO_CACHE_KEY = "a --transform has no cache_key, so nothing shows that the files that it may read are the same"

FileClaim = tuple[str, int | None, str]
"""A file's name without its folder, its size and its stamp."""


class SourceClaim(msgspec.Struct):
    split: str | None
    weight: float | None
    reading: dict[str, object]
    files: list[FileClaim]
    steps: list[str] | None = None
    """Their fingerprints. Release 1.0 recorded none."""
    name: str | None = None
    """The one that its table gives it, or "". Release 1.0 recorded none."""
    own_split: str | None = None
    """Its split under --validation-by-source."""
    options: dict[str, object] = {}
    """Those in which its recipe differs from the build's."""

    @property
    def has_unrepeatable_step(self) -> bool:
        return any(step.startswith(UNREPEATABLE) for step in self.steps or ())


class Claim(msgspec.Struct):
    fingerprint: str
    """First, so that a task can check it without reading the rest."""
    recipe: dict[str, object]
    tokenizer: str | None
    template: str | None
    engine: str | None
    side_files: list[str]
    inputs: list[SourceClaim]
    shard_patterns: list[str] = []
    """Regular expressions that match the files of the shards that this build may write."""
    side_patterns: list[str] = []
    """Regular expressions that match its other numbered files, and the caches that readers leave."""
    folders: list[str] = msgspec.field(default_factory=lambda: ["blocks", "tokenizer"])
    """Those in which it may write files."""
    kind: str = DATASET
    """What the folder holds: DATASET or STORE."""
    release: str = "1.0.0"
    """The version of wdsbuild that wrote it. That one did not say."""
    # What release 1.0 recorded in place of the patterns.
    shard_stems: list[str] = []
    shard_ending: str = ""

    def __post_init__(self) -> None:
        check_names(self.side_files)
        check_names(self.folders, most_parts=1)
        try:
            for pattern in (*self.shard_patterns, *self.side_patterns):
                re.compile(f"|{pattern}")  # As it will stand among others.
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"one of its patterns is none ({error})") from None

    @property
    def repeatable(self) -> bool:
        if any(source.has_unrepeatable_step for source in self.inputs):
            return False
        return not any(stamp.startswith(UNREPEATABLE) for source in self.inputs for *_, stamp in source.files)

    def with_engine(self, engine: str | None) -> "Claim":
        """The complete claim, with its fingerprint."""
        claim = msgspec.structs.replace(self, engine=engine, release=__version__)
        return msgspec.structs.replace(claim, fingerprint=digest(claim))

    def shard_pattern(self) -> re.Pattern[str]:
        if self.shard_stems:
            container = container_for("npy", "gzip" if self.shard_ending.endswith(".gz") else "none")
            return re.compile("|".join(shard_patterns(container, self.shard_stems)))
        return re.compile("|".join(self.shard_patterns) or "(?!)")


def shard_patterns(container: Container, stems: Sequence[str]) -> list[str]:
    """Regular expressions for all the files of shards whose names start with one of `stems`."""
    return [pattern_like(name) for stem in stems for name in container.files_of(container.shard_name(stem, 0))]


def pattern_like(first_name: str) -> str:
    """A regular expression for the names of numbered files, given that of number 0."""
    before, _, after = first_name.rpartition("000000")
    return re.escape(before) + r"\d{6,}" + re.escape(after)


def read_claim(folder: str) -> Claim | None:
    """None if there is none, or it is damaged: then no file of the folder counts as ours."""
    try:
        return msgspec.json.decode(storage.read_if_there(storage.join(folder, CLAIM)) or b"", type=Claim)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def holds(out: str, fingerprint: str) -> bool:
    try:
        return f'"{fingerprint}"'.encode() in storage.read(storage.join(out, CLAIM), 0, 64)
    except NotFoundError:
        return False


def changes(old: Claim, new: Claim) -> Iterator[str]:
    """What differs, the engine aside, in words."""
    recipe = old.recipe
    if old.kind == DATASET and recipe.get("split_seed") is None:  # Release 1.0 then routed by --seed.
        recipe = recipe | {"split_seed": recipe.get("seed")}
    yield from _option_changes(recipe, new.recipe)
    if old.release.startswith("1.") and _had_other_rules(old):
        yield f"wdsbuild {old.release} made it, by rules that CHANGELOG.md says have changed"
    if old.tokenizer != new.tokenizer:
        yield "the tokenizer is another, or its files or special tokens changed"
    elif old.template != new.template:
        yield "the template changed"
    for number, (was, now) in enumerate(zip_longest(old.inputs, new.inputs), 1):
        if was is None or now is None or (was.split, was.weight) != (now.split, now.weight):
            yield "the inputs of --split or --mix, or their weights, changed"
            return
        if was.name not in (None, now.name):
            yield f"the name of source {number} was {was.name or 'not set'}, and is now {now.name or 'not set'}"
        elif was.own_split and now.own_split and was.own_split != now.own_split:
            yield f"the split {was.own_split} is now {now.own_split}"
        own_options = {name: (new.recipe | now.options).get(name) for name in was.options | now.options}
        for change in _option_changes(old.recipe | was.options, own_options):
            yield f"for source {number}, {change}"
        if changed := list(_option_changes(was.reading, now.reading)):
            yield from changed
        elif now.has_unrepeatable_step:
            yield NO_CACHE_KEY
        elif was.steps is not None and _without_filters(was.steps) != _without_filters(now.steps or ()):
            yield (
                "a step that curates the documents changed: the code of --transform or its cache_key, a benchmark "
                "or --near-dedup"
            )
        yield from file_changes(was.files, now.files)


def _without_filters(steps: Sequence[str]) -> list[str]:
    """The fingerprint of a --where is its expression, which is compared as an option."""
    return [step for step in steps if not step.startswith("--where ")]


def _had_other_rules(old: Claim) -> bool:
    """Whether the same call may give other content today than it did in release 1.0."""
    tables = [old.recipe, *(source.options for source in old.inputs)]
    changed = ("near_dedup", "exclude", "validation_by_source", "max_tokens")
    has_splits_or_weights = any(source.split or source.weight for source in old.inputs)
    return bool(old.template) or has_splits_or_weights or any(table.get(name) for table in tables for name in changed)


def _option_changes(old: dict[str, object], new: dict[str, object]) -> Iterator[str]:
    old = masked(old)  # Release 1.0 recorded credentials.
    # An option that the older release did not have had what is now its default, which its bytes do not depend on.
    defaults = as_dict(Recipe().values()) | as_dict(recorded_reading(Reading()))
    for name in new:
        if old.get(name, defaults.get(name)) == new[name]:
            continue
        if name in ("after", "exclude"):
            yield f"the datasets of {flag_of(name)} are others, or were built again"
        else:
            was, now = ("not set" if value is None else repr(value)[:80] for value in (old.get(name), new[name]))
            yield f"{flag_of(name)} was {was}, and is now {now}"


def file_changes(was: Sequence[FileClaim], now: Sequence[FileClaim]) -> Iterator[str]:
    """How one source's files differ, in words."""
    if was == now:
        return
    if any(stamp.startswith(UNREPEATABLE) for *_, stamp in now):
        yield "the input can be read only once, or its server tells nothing of it, so nothing shows that it is the same"
        return
    gone = {name for name, *_ in set(was) - set(now)}
    new = {name for name, *_ in set(now) - set(was)}
    for names, what in ((gone & new, "changed"), (new - gone, "added"), (gone - new, "removed")):
        if names:
            yield f"input {what}: {listing(sorted(names), 5)}"
    if not gone and not new:
        yield "the inputs come in another order, or another number of times"
