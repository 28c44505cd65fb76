"""From the options that are given to a complete recipe, and the conflicts that no single declaration can state."""

from collections.abc import Iterator, Sequence

from wdsbuild.errors import UsageError, listing
from wdsbuild.options.fields import OPTIONS, TRAIN, Recipe, flag_of
from wdsbuild.options.formats import format_conflicts, implied_by_format, split_name_conflicts
from wdsbuild.options.parsing import Given

DEBUG_DOCUMENTS = 1000


def recipe_of(given: Given) -> Recipe:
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
    refuse(_recipe_conflicts(recipe, given))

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


def refuse(conflicts: Iterator[str]) -> None:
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


def validation_conflicts(recipe: Recipe, given: Given) -> Iterator[str]:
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


def split_conflicts(recipe: Recipe, splits: Sequence[str], given: Given) -> Iterator[str]:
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
