"""From what a user gave to complete, consistent settings."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from wdsbuild.errors import UsageError, listing
from wdsbuild.options.config import with_config
from wdsbuild.options.fields import OPTIONS, TRAIN, VALIDATION, Reading, Recipe, Runtime, flag_of
from wdsbuild.options.formats import format_conflicts, implied_by_format, mask_conflicts, split_name_conflicts
from wdsbuild.options.kinds import shared_out
from wdsbuild.options.parsing import Given, parse
from wdsbuild.options.sources import GivenSource, given_sources, naming, validation_splits

DEBUG_DOCUMENTS = 1000


@dataclass(frozen=True)
class SourceSettings:
    """Documents that are read alike and go to one place: a plain build's inputs, a given split, or a mixed source."""

    inputs: object
    """Paths, URLs or an iterable, as the user gave them."""
    reading: Reading
    recipe: Recipe
    """The build's, but for what the source's table sets."""
    split: str | None
    """None where documents are routed by their hash."""
    held_out: str | None
    """The split for those of its documents that are held out, if any are."""
    weight: float | None
    name: str | None
    table: str | None
    """What an error calls its table, if it has one."""

    def differences_from(self, recipe: Recipe) -> dict[str, object]:
        """The options of its own recipe that are not as in `recipe`."""
        shared = recipe.values()
        return {name: value for name, value in self.recipe.values().items() if value != shared[name]}


@dataclass(frozen=True)
class Settings:
    sources: list[SourceSettings]
    out: str
    recipe: Recipe
    runtime: Runtime
    splits: tuple[str, ...]
    """The splits that documents go to, in order. Subsets are not among them."""


Completer = Callable[[list[GivenSource], str, Given], Given]
"""Takes a call's sources, output folder and options, before any default is filled in. Returns options to add.

It may also replace the sources in their list, as when a folder turns out to hold several splits.
"""


def resolve(inputs: object, out: object, options: Mapping[str, object], complete: Completer | None = None) -> Settings:
    """Check a call of `build`. What the call gives wins over its `config` file."""
    merged = with_config({**options, "inputs": inputs, "out": out})
    inputs = merged.pop("inputs", None)
    out = merged.pop("out", os.devnull if merged.get("dry_run") else None)
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise UsageError("No output folder was given. Pass --out DIR.")
    given = parse(merged, OPTIONS)
    asked = given_sources(inputs, given)
    given |= complete(asked, os.fspath(out), given) if complete else {}
    given, by_source = shared_out(given, [source.options for source in asked], [source.split for source in asked])
    recipe = resolve_recipe(given)
    runtime = Runtime.of(given)
    _refuse(_validation_conflicts(recipe, given))
    sources = list(map(_source, asked, _held_out_splits(asked, recipe), by_source))
    splits = [split for source in sources for split in (source.split or TRAIN, source.held_out) if split]
    settings = Settings(sources, os.fspath(out), recipe, runtime, tuple(dict.fromkeys(splits)))
    _refuse(_split_conflicts(settings, given))
    _refuse(_curation_conflicts(asked, given))
    return settings


def resolve_recipe(given: Given) -> Recipe:
    """Fill in the defaults that follow from other options."""
    asked = Recipe.of(given)
    implied: Given = {}
    if asked.stores_text:
        implied["pack"] = "concat" if asked.concat_text else "none"
        implied["seq_len"] = asked.concat_text or asked.seq_len
    elif asked.preference:
        implied |= {"pack": "none", "too_long": "drop"}
    elif asked.has_answers and "pack" not in given:
        implied |= {"pack": "none", "too_long": "drop"}  # Many models let the examples of one row attend to each other.
    implied |= implied_by_format(asked)
    if given.get("split") or asked.validation_tokens:
        implied["validation_frac"] = 0.0
    if asked.template is not None and asked.completion is None:
        implied["train_on"] = "all"
    recipe = Recipe.of(implied | dict(given))
    _refuse(_recipe_conflicts(recipe, given))

    masked = (recipe.boundaries or recipe.pads or recipe.has_answers) and not recipe.preference
    too_long = recipe.too_long
    if recipe.pack == "pad":
        too_long = too_long or "truncate"
    elif recipe.pack == "best-fit" and recipe.has_answers:
        too_long = too_long or "drop"
    limit = dict(recipe.limit)
    if recipe.debug:
        limit[""] = min(limit.get("", DEBUG_DOCUMENTS), DEBUG_DOCUMENTS)
    boundaries = masked and not recipe.stores_text
    dedup = recipe.dedup or recipe.near_dedup
    return recipe.replace(boundaries=boundaries, too_long=too_long, limit=limit, dedup=dedup)


def _refuse(conflicts: Iterator[str]) -> None:
    for conflict in conflicts:
        raise UsageError(conflict)


def _recipe_conflicts(recipe: Recipe, given: Given) -> Iterator[str]:
    used = {name for name, value in given.items() if value is not False and value not in ({}, [])}
    if recipe.preference and recipe.chat:
        yield from _preference_conflicts(recipe, used)
    yield from format_conflicts(recipe, given)
    yield from _declared_conflicts(recipe, given, used)
    pack = recipe.pack
    for name in used & {"mix", "max_tokens"} if recipe.stores_text and not recipe.concat_text else ():
        yield f"{flag_of(name)} needs tokens to count, or --concat-text."
    if recipe.stores_text and pack != ("concat" if recipe.concat_text else "none"):
        yield f"--tokenizer none cannot --pack {pack}. It writes a document a sample, or --concat-text N characters."
    if recipe.concat_text and not {recipe.bos, recipe.eos} - {None, "", "none"}:
        yield "--concat-text needs a --bos or --eos string to mark where documents meet, such as --eos '<eos>'."
    if recipe.chat and pack in ("concat", "no-wrap"):
        yield f"--pack {pack} would cut conversations. With --chat, leave --pack out, or use best-fit or pad."
    if recipe.split_turns and recipe.train_on != "assistant":
        yield f"--split-turns trains each answer in an example of its own. Leave --train-on {recipe.train_on} out."
    if not recipe.preference and (sides := recipe.field.keys() & {"chosen", "rejected"}):
        yield f"--field {min(sides)} needs --preference. To train on one side, pass --field completion=KEY."
    if recipe.template is not None and recipe.completion is None and recipe.train_on != "all":
        yield f"--train-on {recipe.train_on} needs --completion, which says what the answer is."
    if recipe.max_tokens and pack != "none" and recipe.max_tokens < recipe.seq_len:
        yield f"--max-tokens {recipe.max_tokens:,} is less than one sample of {recipe.seq_len:,}."
    if recipe.seq_len > 2**24:
        yield f"--seq-len can be at most {2**24:,}."


def _declared_conflicts(recipe: Recipe, given: Given, used: set[str]) -> Iterator[str]:
    """What the options in use say that they need, and cannot go with."""
    values = given | recipe.values()

    def holds(condition: str) -> bool:
        flag, _, value = condition.partition(" ")
        name = flag.removeprefix("--").replace("-", "_")
        return values.get(name) == value if value else name in used

    options = [option for name, option in OPTIONS.items() if name in used]
    for option in options:
        if option.needs and not any(map(holds, option.needs)):
            *others, last = option.needs
            yield f"{flag_of(option.name)} needs {', '.join(others)}{' or ' * bool(others)}{last}."
    for option in options:
        flag = flag_of(option.name)
        for other, why in option.conflicts.items():
            if holds(other):
                yield f"{other} and {flag} do not go together: {why}. Leave {flag} out."


def _preference_conflicts(recipe: Recipe, used: set[str]) -> Iterator[str]:
    if recipe.format not in ("npy", "arrow", "parquet"):
        yield f"--format {recipe.format} holds no pairs. With --preference, use --format npy, arrow or parquet."
    if recipe.pack != "none" or recipe.boundaries:
        yield "With --preference a sample is one pair, which the loader pads. Leave --pack and --boundaries out."
    if recipe.too_long != "drop":
        yield "A pair is never cut: it is dropped if either side is over --seq-len. Leave --too-long out."
    if recipe.split_turns or recipe.train_on != "assistant":
        yield "With --preference, both answers are trained whole. Leave --split-turns and --train-on out."
    if used & {"mix", "max_tokens"}:
        yield (
            "--mix and --max-tokens do not apply to pairs. Give all the files as inputs; "
            "or to weight them, build each alone, and give the Loader a mapping of datasets to weights."
        )


def _validation_conflicts(recipe: Recipe, given: Given) -> Iterator[str]:
    for name in ("validation_frac", "validation_tokens", "validation_by_source"):
        if given.get("split") and given.get(name):
            yield f"--split and {flag_of(name)} do not go together: given splits are not routed."
    if recipe.validation_tokens and "validation_frac" in given:
        yield "--validation-tokens and --validation-frac do not go together: each decides how much is held out."
    if recipe.validation_tokens and any(recipe.limit):
        yield (
            "--validation-tokens and --limit SPLIT=N do not go together: a document's split is known only once all "
            "are read. Use a bare --limit N, or --max-tokens."
        )
    if recipe.validation_by_source and not (recipe.validation_frac or recipe.validation_tokens):
        yield "--validation-by-source has nothing to hold out with --validation-frac 0."


def _curation_conflicts(sources: Sequence[GivenSource], given: Given) -> Iterator[str]:
    """An option of the call needs its partner in any source, and one of a table needs it in that source."""
    for name, partner in [(name, option.tunes) for name, option in OPTIONS.items() if option.tunes]:
        has_partner = [bool((given | source.options).get(partner)) for source in sources]
        if name in given and not any(has_partner):
            yield f"{flag_of(name)} needs {flag_of(partner)}."
        for source, is_met in zip(sources, has_partner):
            if name in source.options and not is_met:
                yield f"In {source.table}: {flag_of(name)} needs {flag_of(partner)}."


def _split_conflicts(settings: Settings, given: Given) -> Iterator[str]:
    recipe = settings.recipe
    splits = settings.splits
    named = [("--limit", split) for split in recipe.limit if split]
    named += [("--subset", split) for split, _ in recipe.subset.values()]
    named += [("--raw", split) for split in recipe.raw]
    named += [(flag_of(name), TRAIN) for name in ("shards", "shuffle", "max_tokens", "exclude") if given.get(name)]
    for flag, split in named:
        if split not in splits:
            yield f"{flag} applies to the split {split!r}, but the splits are: {listing(splits)}."
    if recipe.raw and not given.get("split"):
        yield f"--raw needs a given split, such as --split {recipe.raw[0]}=FILE."
    if TRAIN in recipe.raw and (given.get("mix") or recipe.max_tokens):
        yield "--raw train has no tokens for --mix or --max-tokens to count."
    every = [name.lower() for name in (*splits, *recipe.subset)]
    if len(set(every)) < len(every):
        yield f"Each split and subset needs a name of its own, but they are: {listing((*splits, *recipe.subset))}."
    yield from split_name_conflicts(recipe, (*splits, *recipe.subset))


def _held_out_splits(sources: list[GivenSource], recipe: Recipe) -> Sequence[str | None]:
    if recipe.validation_by_source:
        return validation_splits(sources)
    return [VALIDATION if recipe.validation_frac or recipe.validation_tokens else None] * len(sources)


def _source(source: GivenSource, held_out: str | None, own: Given) -> SourceSettings:
    reading = Reading.of(own)
    with naming(source.table):
        recipe = resolve_recipe(own)
        if source.split not in recipe.raw:
            _refuse(mask_conflicts(recipe))
    return SourceSettings(
        source.inputs, reading, recipe, source.split, held_out, source.weight, source.name, source.table
    )
