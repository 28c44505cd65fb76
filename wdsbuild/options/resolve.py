"""From the options that are given to a complete recipe, and the conflicts that no single declaration can state."""

from collections.abc import Iterable, Iterator, Sequence

from wdsbuild.errors import UsageError, listing
from wdsbuild.options.parsing import Given
from wdsbuild.options.table import OPTIONS, TRAIN, Recipe, flag_of, rendering_options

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
    group_by = None if recipe.group_by == "none" else recipe.group_by
    return recipe.replace(boundaries=boundaries, too_long=too_long, limit=limit, dedup=dedup, group_by=group_by)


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
    if recipe.fim and (recipe.chat or recipe.template is not None):
        yield (
            f"--fim cuts plain text, and does not go with {'--chat' if recipe.chat else '--template'}. "
            "Leave it out, or set `fim` only in the [[mix]] table of a source of text."
        )
    if recipe.split_turns and recipe.train_on != "assistant":
        yield f"--split-turns trains each answer in an example of its own. Leave --train-on {recipe.train_on} out."
    if not recipe.preference and (sides := recipe.field.keys() & {"chosen", "rejected"}):
        yield f"--field {min(sides)} needs --preference. To train on one side, pass --field completion=KEY."
    if recipe.template is not None and recipe.completion is None and recipe.train_on != "all":
        yield f"--train-on {recipe.train_on} needs --completion, which says what the answer is."
    if recipe.max_tokens and pack != "none" and recipe.max_tokens < recipe.seq_len:
        yield f"--max-tokens {recipe.max_tokens:,} is less than one sample of {recipe.seq_len:,}."
    if recipe.group_by not in (None, "none") and any(recipe.limit) and not given.get("split"):
        yield "--group-by and --limit SPLIT=N do not go together. Use a bare --limit N, or --max-tokens."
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


# What each value of --format implies, and what it cannot hold.


MEGATRON = "megatron"
MDS = ("mds", "mds-bytes")

_TAR_COMPRESSIONS = ("gzip", "none")
_COMPRESSIONS = {
    "open-lm": ("none",),
    MEGATRON: ("none",),
    "mds": ("none", "zstd"),
    "mds-bytes": ("none", "zstd"),
    "arrow": ("none", "zstd"),
    "parquet": ("zstd", "gzip", "none"),
}
"""The first is the default."""
_HOLD_TEXT = (*MDS, "arrow", "parquet")
"""Those that may be named with --tokenizer none, besides the default."""


def implied_by_format(asked: Recipe) -> Given:
    implied: Given = {"compression": _COMPRESSIONS.get(asked.format, _TAR_COMPRESSIONS)[0]}
    if asked.format == MEGATRON:
        implied["pack"] = "none"
    return implied


def format_conflicts(recipe: Recipe, given: Given) -> Iterator[str]:
    format = f"--format {recipe.format}"
    compressions = _COMPRESSIONS.get(recipe.format, _TAR_COMPRESSIONS)
    if recipe.format == "open-lm" and recipe.compression != "none":
        yield f"open_lm reads only plain .tar shards. Leave out --compression {recipe.compression}."
    if recipe.compression not in compressions:
        yield f"{format} takes --compression {' or '.join(compressions)}, not {recipe.compression}."
    if recipe.stores_text and "format" in given and recipe.format not in _HOLD_TEXT:
        yield (
            f"--tokenizer none and {format} do not go together: text shards hold no tokens. "
            "Leave --format out, or choose mds, arrow or parquet."
        )
    if recipe.format == MEGATRON:
        yield from _megatron_conflicts(recipe, given)


def mask_conflicts(recipe: Recipe) -> Iterator[str]:
    """Where the format's reader would train on what one source's samples mask."""
    if recipe.stores_text:
        return
    if recipe.format in MDS and recipe.has_answers and recipe.pack != "none":
        yield (
            "In MDS a fine-tuning sample is the `turns` of one example, which llm-foundry packs by itself. "
            "Leave out --pack and any source of plain text, or use --format npy, arrow or parquet."
        )
    if recipe.format in MDS and not recipe.has_answers and (recipe.boundaries or recipe.pads):
        yield (
            "llm-foundry reads no masks beside plain text in MDS. Pack with concat or no-wrap, without --boundaries, "
            "--remainder pad or any source of examples; or use --format npy, arrow or parquet."
        )
    if recipe.format == "open-lm" and (recipe.has_answers or recipe.pads):
        yield (
            "open_lm reads no masks, and would train on prompts and padding. Use --format npy, arrow or parquet; "
            "or for plain text, pack with concat or no-wrap, without --remainder pad."
        )


def split_name_conflicts(recipe: Recipe, splits: Iterable[str]) -> Iterator[str]:
    """The names for which `load_dataset`, the reader of Parquet, would refuse the whole dataset."""
    if recipe.format != "parquet":
        return
    remedy = "Choose another name, or use --format arrow."
    seen: dict[str, str] = {}
    for split in splits:
        if split.lower() == "all" or "" in split.split("."):
            yield f"load_dataset cannot read a split named {split!r}. {remedy}"
        if (other := seen.setdefault(split.replace("-", "_"), split)) != split:
            yield f"load_dataset allows no dash, so the splits {other!r} and {split!r} would have one name. {remedy}"


def _megatron_conflicts(recipe: Recipe, given: Given) -> Iterator[str]:
    if recipe.has_answers or recipe.boundaries:
        yield "Megatron's files hold no masks. For masks, use --format npy, arrow or parquet; or mds for fine-tuning."
    if recipe.pack != "none":
        yield f"Megatron packs by itself, and would cut the rows of --pack {recipe.pack} out of step. Leave --pack out."
    if recipe.eos == "none":
        yield "Megatron finds where documents end by their EOS. Leave --eos none out."
    if recipe.raw:
        yield "Megatron's files hold no raw records. Leave --raw out, or use --format arrow or parquet."
    if recipe.max_tokens or recipe.max_epochs != 1:
        yield "Megatron samples by itself, so set its --train-samples in place of --max-tokens and --max-epochs."
    if recipe.shuffle and given.get("mix"):
        yield "For Megatron, each source of a mix keeps its own files, and Megatron shuffles them. Leave --shuffle out."


# Sources of different kinds in one build: plain text, templates and chat. Each takes the options that suit it.


def options_per_source(
    given: Given, tables: Sequence[Given], splits: Sequence[str | None]
) -> tuple[Given, list[Given]]:
    """The options of the build as a whole, and those of each source, given the call's and each source's own.

    An option of the call is kept from the sources that it does not suit, if it suits another. `splits` has each
    source's split, or None where its documents are routed.
    """
    if not any(table.keys() & rendering_options() for table in tables):
        return given, [given | table for table in tables]
    kinds = [Recipe.of(_overridden(given, table)) for table in tables]
    if any(kind.has_answers for kind in kinds) and not kinds[0].stores_text and not kinds[0].preference:
        # The samples of all sources must be alike.
        given = {"boundaries": True} | ({} if "pack" in given else _default_packing(kinds, splits)) | given
    suited = {name: suits for name in given if (suits := OPTIONS[name].suits) and any(map(suits, kinds))}

    def own(table: Given) -> Given:
        options = _overridden(given, table)
        kind = Recipe.of(options)
        unsuited = [name for name, suits in suited.items() if name not in table and not suits(kind)]
        return {name: value for name, value in options.items() if name not in unsuited}

    return own({}), list(map(own, tables))


def _default_packing(kinds: Sequence[Recipe], splits: Sequence[str | None]) -> Given:
    """For a build with examples in it. They share rows only if the train split has plain text."""
    if any(not kind.has_answers for kind, split in zip(kinds, splits) if split in (None, TRAIN)):
        return {"pack": "best-fit"}
    return {"pack": "none", "too_long": "drop"}


def _overridden(given: Given, table: Given) -> Given:
    """A source's `chat` takes the place of the call's template, and the other way round."""
    replaced = ["template"] * bool(table.get("chat")) + ["chat"] * ("template" in table)
    return {name: value for name, value in given.items() if name not in replaced} | table
