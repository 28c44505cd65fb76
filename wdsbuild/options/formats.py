"""What each value of --format implies, and what it cannot hold. `fields.FORMATS` names them."""

from collections.abc import Iterable, Iterator

from wdsbuild.options.fields import Recipe
from wdsbuild.options.parsing import Given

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
