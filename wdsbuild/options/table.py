"""The table of the options. `Option` says what each part of a declaration means."""

from collections.abc import Callable

from wdsbuild.options import layouts, values
from wdsbuild.options.option import OPTIONS as OPTIONS
from wdsbuild.options.option import Option, Options, Scope, Stage
from wdsbuild.options.option import flag_of as flag_of

TRAIN = "train"
VALIDATION = "validation"

# These name the entries of the tables in `containers` and `pack`, which are too slow to import for --help.
OUTPUT_FORMATS = {
    "npy": "tar with input_ids.npy",
    "pth": "tar with input_id.pth",
    "open-lm": "tar for open_lm",
    "megatron": ".bin and .idx",
    "mds": "for StreamingDataset",
    "mds-bytes": "the same with int64 bytes",
    "arrow": "for load_from_disk",
    "parquet": "for load_dataset",
}
PACKS = ("concat", "best-fit", "no-wrap", "pad", "none")

BASIC = "basics"
READING = "reading"
SPLITS = "splits"
TOKENS = "tokenizing"
PACKING = "packing"
TUNING = "fine-tuning"
CURATION = "curation"
CORPUS = "whole-corpus steps"
SHARDS = "shards"
RUNNING = "running (none of these changes a byte of a shard)"
GROUPS = (BASIC, READING, CURATION, SPLITS, TOKENS, PACKING, TUNING, CORPUS, SHARDS, RUNNING)
"""The headings of --help-all and of docs/options.md."""

_NO_TOKENS = {"--tokenizer none": "text shards hold no tokens"}
_NOT_WITH_CHAT = {"--chat": "the chat template decides every token"}
_NOT_WITH_SHARDS = {"--shards": "each decides the number of shards"}


def _is_chat(recipe: "Recipe") -> bool:
    return recipe.chat


def _is_no_chat(recipe: "Recipe") -> bool:
    return not recipe.chat


# fmt: off
class Recipe(Options):
    """Everything, besides the documents, that decides a dataset's content."""

    tokenizer: Option[str] = Option(
        "openai-community/gpt2", Stage.ENCODE, BASIC,
        "a hub name, a folder or a tokenizer.json; `bytes` is built in; `none` stores text", values.path, "NAME",
        by_content=True)
    seq_len: Option[int] = Option(
        2048, Stage.PACK, BASIC, "tokens in a sample", values.positive, "N",
        conflicts=_NO_TOKENS)
    validation_frac: Option[float] = Option(
        0.1, Stage.SELECT, SPLITS, "share of documents routed to validation; 0 for no such split",
        values.fraction, "SHARE")
    seed: Option[int] = Option(
        0, Stage.WRITE, BASIC, "seeds sampling and the shuffle; it never changes what is held out", values.whole, "N")
    debug: Option[bool] = Option(
        False, Stage.READ, READING, "use only the first 1,000 documents")

    split_seed: Option[int] = Option(
        0, Stage.ENCODE, SPLITS, "seeds what is held out, and the cuts of --fim; a store or --after brings its own",
        values.whole, "N")
    limit: Option[dict[str, int]] = Option(
        {}, Stage.READ, READING, "use only the first N documents: of each split or source given, or of one split",
        values.limits, "[SPLIT=]N",
        repeats=True)
    validation_tokens: Option[int | None] = Option(
        None, Stage.SELECT, SPLITS, "hold out about N tokens, such as 10M, in place of a share", values.count, "N")
    validation_by_source: Option[bool] = Option(
        False, Stage.SELECT, SPLITS, "a split validation_NAME for each source of a mix",
        needs=["--mix"])
    group_by: Option[str | None] = Option(
        None, Stage.SELECT, SPLITS, "hold out and sample together the documents that agree in this field; or `none`",
        metavar="FIELD", scope=Scope.SOURCE)
    after: Option[tuple[str, ...]] = Option(
        (), Stage.SELECT, SPLITS,
        "go on from this dataset: never train on what it held out, nor hold out what it trained on",
        values.paths, "DATASET",
        repeats=True)
    exclude: Option[tuple[str, ...]] = Option(
        (), Stage.SELECT, SPLITS, "as --after, and do not train on its documents again", values.paths, "DATASET",
        repeats=True)
    subset: Option[dict[str, tuple[str, int]]] = Option(
        {}, Stage.WRITE, SPLITS, "write a split's first N samples as a further split", values.subsets, "NAME=SPLIT:N",
        repeats=True)
    raw: Option[tuple[str, ...]] = Option(
        (), Stage.PACK, SPLITS, "keep a given split's records as they are, untokenized", values.names, "NAME",
        repeats=True)

    bos: Option[str | None] = Option(
        None, Stage.ENCODE, TOKENS, "starts each document, or `none` (default: what the tokenizer adds)",
        metavar="TOKEN", by_content=True, conflicts=_NOT_WITH_CHAT, suits=_is_no_chat)
    eos: Option[str | None] = Option(
        None, Stage.ENCODE, TOKENS, "ends each document, or `none` (default: the tokenizer's own)",
        metavar="TOKEN", by_content=True, conflicts=_NOT_WITH_CHAT, suits=_is_no_chat)
    allow_special: Option[bool] = Option(
        False, Stage.ENCODE, TOKENS, "read special-token strings in documents as those tokens",
        conflicts=_NO_TOKENS)
    fim: Option[float] = Option(
        0.0, Stage.ENCODE, TOKENS, "write this share of the documents in fill-in-the-middle order",
        values.rate, "RATE",
        scope=Scope.SOURCE, conflicts=_NO_TOKENS, suits=lambda recipe: not recipe.fine_tuning)
    fim_tokens: Option[str | None] = Option(
        None, Stage.ENCODE, TOKENS, "the sentinels of --fim (default: the tokenizer's own)",
        metavar="PREFIX,SUFFIX,MIDDLE", scope=Scope.SOURCE, tunes="fim")

    pack: Option[str] = Option(
        "concat", Stage.PACK, PACKING,
        "how documents fill samples; by default, a fine-tuning example has one of its own",
        choices=PACKS)
    remainder: Option[str] = Option(
        "drop", Stage.PACK, PACKING, "what becomes of a split's last, partial sample",
        choices=("drop", "pad"), needs=["--pack concat", "--pack no-wrap"], conflicts=_NO_TOKENS)
    pad_side: Option[str] = Option(
        "right", Stage.PACK, PACKING, "where --pack pad puts the padding",
        choices=("left", "right"), needs=["--pack pad"])
    boundaries: Option[bool] = Option(
        False, Stage.PACK, PACKING, "write segment ids and loss masks, as the padded modes always do",
        conflicts=_NO_TOKENS)
    concat_text: Option[int | None] = Option(
        None, Stage.PACK, PACKING, "with --tokenizer none: N characters a sample, joined by --bos and --eos",
        values.positive, "N",
        needs=["--tokenizer none"])

    chat: Option[bool] = Option(
        False, Stage.ENCODE, TUNING, "read conversations, and render them with the tokenizer's chat template",
        scope=Scope.SOURCE, conflicts=_NO_TOKENS)
    chat_template: Option[str | None] = Option(
        None, Stage.ENCODE, TUNING, "a Jinja chat template to use instead", values.path, "FILE",
        scope=Scope.SOURCE, by_content=True, needs=["--chat"], suits=_is_chat)
    template: Option[str | None] = Option(
        None, Stage.ENCODE, TUNING, "the prompt, with {field} for a record's fields",
        metavar="TEXT", scope=Scope.SOURCE, conflicts=_NOT_WITH_CHAT)
    completion: Option[str | None] = Option(
        None, Stage.ENCODE, TUNING, "the answer that follows --template",
        metavar="TEXT", scope=Scope.SOURCE, needs=["--template"], suits=lambda recipe: recipe.template is not None)
    system_prompt: Option[str | None] = Option(
        None, Stage.ENCODE, TUNING, "fills {system_prompt}; with --chat, starts conversations that have none",
        metavar="TEXT", scope=Scope.SOURCE, needs=["--chat", "--template"],
        suits=lambda recipe: recipe.chat or "{system_prompt}" in (recipe.template or ""))
    train_on: Option[str] = Option(
        "assistant", Stage.ENCODE, TUNING, "which tokens the loss mask covers",
        choices=("all", "assistant", "last"), scope=Scope.SOURCE, needs=["--chat", "--template"], conflicts=_NO_TOKENS,
        suits=lambda recipe: recipe.has_answers)
    preference: Option[bool] = Option(
        False, Stage.ENCODE, TUNING, "with --chat: a sample is a prompt with a chosen and a rejected answer",
        needs=["--chat"])
    split_turns: Option[bool] = Option(
        False, Stage.ENCODE, TUNING, "an example for each answer, rendered as the model would see it then",
        scope=Scope.SOURCE, needs=["--chat"], suits=_is_chat)
    template_var: Option[dict[str, object]] = Option(
        {}, Stage.ENCODE, TUNING, "a variable for the chat template, such as enable_thinking=false",
        layouts.template_variables, "NAME=JSON",
        repeats=True, scope=Scope.SOURCE, needs=["--chat"], suits=_is_chat)
    field: Option[dict[str, str]] = Option(
        {}, Stage.ENCODE, TUNING, "where records have a field that --chat reads, such as prompt=query",
        layouts.moved_fields, "NAME=KEY",
        repeats=True, scope=Scope.SOURCE, needs=["--chat"], suits=_is_chat)
    too_long: Option[str | None] = Option(
        None, Stage.SELECT, TUNING, "for examples over --seq-len (default: drop; truncate with --pack pad)",
        choices=("drop", "truncate"), scope=Scope.SOURCE, needs=["--chat", "--template", "--pack pad"],
        conflicts=_NO_TOKENS, suits=lambda recipe: recipe.fine_tuning or recipe.pack == "pad")

    shuffle: Option[bool] = Option(
        False, Stage.WRITE, CORPUS, "shuffle the train samples globally")
    dedup: Option[bool] = Option(
        False, Stage.SELECT, CURATION, "drop exact copies of documents",
        scope=Scope.SOURCE)
    near_dedup: Option[bool] = Option(
        False, Stage.READ, CURATION,
        "drop near-copies too; for `tokenize`, keep the signatures that a build needs for that",
        scope=Scope.SOURCE, conflicts={"--split-turns": "a conversation's examples are near-copies of each other"})
    similarity: Option[float] = Option(
        0.8, Stage.SELECT, CURATION, "the Jaccard similarity of word 5-grams that makes a near-copy",
        values.similarity, "SHARE",
        scope=Scope.SOURCE, tunes="near_dedup")
    repeat: Option[str | None] = Option(
        None, Stage.SELECT, CORPUS, "how many times each train document is used: '3 if score > 0.9 else 0.5'",
        values.expression, "EXPR",
        scope=Scope.SOURCE)
    max_tokens: Option[int | None] = Option(
        None, Stage.PACK, CORPUS, "cap the train split, such as 10B", values.count, "N")
    max_epochs: Option[float] = Option(
        1.0, Stage.PACK, CORPUS, "how many times a mix may use a source", values.epochs, "N",
        scope=Scope.MIX, needs=["--mix"])

    format: Option[str] = Option(
        "npy", Stage.WRITE, SHARDS, "; ".join(f"{name}: {what}" for name, what in OUTPUT_FORMATS.items()),
        metavar="NAME", choices=OUTPUT_FORMATS)
    compression: Option[str] = Option(
        "gzip", Stage.WRITE, SHARDS, "gzip or none for tar; other formats default to none, and Parquet to zstd",
        choices=("gzip", "zstd", "none"))
    max_count: Option[int | None] = Option(
        None, Stage.WRITE, SHARDS, "most samples in a shard", values.count, "N",
        conflicts=_NOT_WITH_SHARDS)
    max_size: Option[int | None] = Option(
        None, Stage.WRITE, SHARDS, "most bytes in a shard, before compression", values.size, "SIZE",
        conflicts=_NOT_WITH_SHARDS)
    shards: Option[int | None] = Option(
        None, Stage.WRITE, SHARDS, "exactly this many train shards", values.positive, "N")
    prefix: Option[str | None] = Option(
        None, Stage.WRITE, SHARDS, "name shards PREFIX-train-000000 and so on", values.name, "PREFIX")

    @property
    def stores_text(self) -> bool:
        return self.tokenizer == "none"

    @property
    def has_answers(self) -> bool:
        """Whether documents have a part that is trained, and one that is not."""
        return self.chat or self.completion is not None

    @property
    def pads(self) -> bool:
        return self.pack in ("best-fit", "pad") or self.remainder == "pad"

    @property
    def fine_tuning(self) -> bool:
        return self.chat or self.template is not None


class Reading(Options):
    """How files become documents. Each source may have its own."""

    text_key: Option[str] = Option(
        "text", Stage.READ, READING, "the field that holds the text; a.b is nested",
        metavar="KEY", scope=Scope.SOURCE, conflicts=_NOT_WITH_CHAT | {"--template": "the template names the fields"},
        suits=lambda recipe: not recipe.fine_tuning)
    id_key: Option[str | None] = Option(
        None, Stage.READ, READING, "the field that names a record, for `trace`",
        metavar="KEY", scope=Scope.SOURCE)
    keep: Option[tuple[str, ...]] = Option(
        (), Stage.READ, READING, "keep this field as an attribute, for --where, --repeat, --group-by and `stats`",
        values.fields, "FIELD",
        repeats=True, adds_up=True, scope=Scope.SOURCE)
    encoding: Option[str | None] = Option(
        None, Stage.READ, READING, "the files' encoding (default: UTF-8, UTF-16 or UTF-32, as found)",
        values.encoding, "NAME",
        scope=Scope.SOURCE)
    separator: Option[str | None] = Option(
        None, Stage.READ, READING,
        "cut text files into documents: at each `line`, at `blank` lines, at this text, or `none`",
        values.separator, "TEXT",
        scope=Scope.SOURCE, conflicts={"--chat": "a text file holds no conversations"}, suits=_is_no_chat)
    include: Option[tuple[str, ...]] = Option(
        (), Stage.READ, READING, "read each matching file of a folder or an archive as one text, such as '*.py'",
        values.texts, "GLOB",
        repeats=True, scope=Scope.SOURCE)
    extract: Option[str] = Option(
        "resiliparse", Stage.READ, READING, "the library that finds a page's main text in WARC and HTML",
        choices=("resiliparse", "trafilatura"), scope=Scope.SOURCE)
    clean: Option[tuple[str, ...]] = Option(
        (), Stage.READ, CURATION,
        "drop and rewrite by these rules: web, language=CODES, gopher, c4, fineweb, pii, blocklist=FILE, "
        "classifier=MODEL:LABEL",
        values.texts, "NAME",
        repeats=True, adds_up=True, scope=Scope.SOURCE, by_content=True)
    tag: Option[tuple[str, ...]] = Option(
        (), Stage.READ, CURATION, "measure as --clean does and keep the attributes, but drop and rewrite nothing",
        values.texts, "NAME",
        repeats=True, adds_up=True, scope=Scope.SOURCE, by_content=True)
    min_chars: Option[int] = Option(
        0, Stage.READ, CURATION, "skip shorter documents", values.whole, "N",
        scope=Scope.SOURCE)
    on_error: Option[str] = Option(
        "stop", Stage.READ, READING, "skip counts bad rows and files, and goes on",
        choices=("stop", "skip"), scope=Scope.SOURCE)
    where: Option[tuple[str, ...]] = Option(
        (), Stage.READ, CURATION, "keep the records for which this holds: 'meta.score >= 0.3 and lang == \"en\"'",
        values.texts, "EXPR",
        repeats=True, adds_up=True, scope=Scope.SOURCE)
    transform: Option[tuple[str | Callable[..., object], ...]] = Option(
        (), Stage.READ, CURATION,
        "a function that takes a record, and returns one or None; FILE.py:NAME or MODULE:NAME",
        values.functions, "FUNCTION",
        repeats=True, adds_up=True, scope=Scope.SOURCE, by_content=True)
    decontaminate: Option[tuple[object, ...]] = Option(
        (), Stage.READ, CURATION, "drop the documents that share --ngram words in a row with this benchmark",
        values.inputs, "INPUT",
        repeats=True, adds_up=True, scope=Scope.SOURCE, by_content=True)
    ngram: Option[int] = Option(
        13, Stage.READ, CURATION, "the words in a row that --decontaminate looks for", values.ngram, "N",
        scope=Scope.SOURCE, by_content=True, tunes="decontaminate")


class Sources(Options):
    """Inputs that come with a split or a weight."""

    split: Option[list[tuple[str, object]]] = Option(
        [], Stage.SELECT, SPLITS, "a split that you already have; turns random routing off",
        values.splits, "NAME=INPUT",
        repeats=True)
    mix: Option[list[values.MixEntry]] = Option(
        [], Stage.PACK, CORPUS, "a source, or its name in --config, and its share of the train tokens",
        values.mix, "INPUT=WEIGHT",
        repeats=True)


class Runtime(Options):
    """How a build runs. `tokenize` lacks those of the stage WRITE."""

    overwrite: Option[bool] = Option(
        False, Stage.RUN, BASIC, "replace the dataset or store that is in the output folder")
    fresh: Option[bool] = Option(
        False, Stage.RUN, BASIC, "as --overwrite, and reuse no work of an unfinished run")
    accept_changes: Option[bool] = Option(
        False, Stage.RUN, BASIC, "build although inputs have changed since the recipe.toml of --config was written")
    dry_run: Option[bool] = Option(
        False, Stage.WRITE, BASIC, "estimate the result, and write nothing")
    url_prefix: Option[str | None] = Option(
        None, Stage.WRITE, SHARDS, "where the shards will be served from, for the index files", values.path, "URL")
    workers: Option[int | None] = Option(
        None, Stage.RUN, RUNNING, "worker processes (default: the usable cores)", values.positive, "N")
    backend: Option[str] = Option(
        "mp", Stage.RUN, RUNNING, "processes on this machine, or a Ray cluster",
        choices=("mp", "ray"))
    ray_address: Option[str | None] = Option(
        None, Stage.RUN, RUNNING, "the cluster (default: RAY_ADDRESS, else a local one)",
        metavar="ADDRESS", needs=["--backend ray"])
    engine: Option[str] = Option(
        "auto", Stage.RUN, TOKENS, "the library that tokenizes; auto takes gigatoken where it agrees with tokenizers",
        choices=("auto", "tokenizers", "gigatoken"), conflicts=_NO_TOKENS)
    memory: Option[int] = Option(
        600_000_000, Stage.RUN, RUNNING, "bytes for each process, such as 4GB", values.memory, "SIZE")
    flush_every: Option[int] = Option(
        4096, Stage.RUN, RUNNING, "most documents that are encoded at a time", values.positive, "N")
    work_dir: Option[str | None] = Option(
        None, Stage.WRITE, RUNNING, "where work files live (default: inside the output folder)", values.path, "DIR")
    quiet: Option[bool] = Option(
        False, Stage.RUN, RUNNING, "show warnings, but no progress or summary")
# fmt: on


def names_of(*stages: Stage, scope: Scope | None = None) -> list[str]:
    """The options of these stages, or of all; with `scope`, only those that have it."""
    options = [option for option in OPTIONS.values() if not stages or option.stage in stages]
    return [option.name for option in options if scope in (None, option.scope)]


def tokenize_options() -> list[str]:
    return names_of(Stage.READ, Stage.ENCODE, Stage.RUN)


def rendering_options() -> list[str]:
    """Those that say how one source's records become examples."""
    return names_of(Stage.ENCODE, scope=Scope.SOURCE)


def reader_options() -> list[str]:
    """Those of `Reader` and `stream`, which keep no ids or attributes."""
    return [*(name for name in Reading().values() if name not in ("id_key", "keep")), "limit"]
