"""The options. A field's name is its Python keyword and TOML key; with dashes, it is its flag."""

from collections.abc import Callable, Collection
from dataclasses import Field, dataclass, field, fields
from typing import Any

from wdsbuild.options import layouts, values

TRAIN = "train"
VALIDATION = "validation"

# These name the entries of the tables in `containers` and `packing`, which are too slow to import for --help.
FORMATS = {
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


@dataclass(frozen=True)
class Spec:
    """How an option is parsed and shown."""

    group: str
    help: str
    parse: values.Parser
    metavar: str | None
    choices: Collection[str]
    repeats: bool


def _option(
    default: object,
    group: str,
    help: str,
    parse: values.Parser = values.text,
    metavar: str | None = None,
    *,
    choices: Collection[str] = (),
    repeats: bool = False,
) -> Any:
    spec = Spec(group, help, values.flag if default is False else parse, metavar, choices, repeats)
    if isinstance(default, list | dict):
        return field(default_factory=type(default), metadata={"spec": spec})
    return field(default=default, metadata={"spec": spec})


# fmt: off
@dataclass(frozen=True)
class Reading:
    """How files become documents. Each source may have its own."""

    text_key: str = _option("text", READING, "the field that holds the text; a.b is nested", metavar="KEY")
    id_key: str | None = _option(None, READING, "the field that names a record, for `trace`", metavar="KEY")
    encoding: str | None = _option(
        None, READING, "the files' encoding (default: UTF-8, UTF-16 or UTF-32, as found)", values.encoding, "NAME")
    separator: str | None = _option(
        None, READING, "cut text files into documents: at each `line`, at `blank` lines, at this text, or `none`",
        values.separator, "TEXT")
    min_chars: int = _option(0, CURATION, "skip shorter documents", values.whole, "N")
    on_error: str = _option(
        "stop", READING, "skip counts bad rows and files, and goes on", choices=("stop", "skip"))
    where: tuple[str, ...] = _option(
        (), CURATION, "keep the records for which this holds: 'meta.score >= 0.3 and lang == \"en\"'", values.texts,
        "EXPR", repeats=True)
    transform: tuple[str | Callable[..., object], ...] = _option(
        (), CURATION, "a function that takes a record, and returns one or None; FILE.py:NAME or MODULE:NAME",
        values.functions, "FUNCTION", repeats=True)
    decontaminate: tuple[object, ...] = _option(
        (), CURATION, "drop the documents that share --ngram words in a row with this benchmark", values.inputs,
        "INPUT", repeats=True)
    ngram: int = _option(13, CURATION, "the words in a row that --decontaminate looks for", values.ngram, "N")


@dataclass(frozen=True)
class Sources:
    """Inputs that come with a split or a weight."""

    split: list[tuple[str, object]] = _option(
        [], SPLITS, "a split that you already have; turns random routing off", values.splits, "NAME=INPUT",
        repeats=True)
    mix: list[values.MixEntry] = _option(
        [], CORPUS, "a source, or its name in --config, and its share of the train tokens", values.mix,
        "INPUT=WEIGHT", repeats=True)


@dataclass(frozen=True)
class Recipe:
    """Everything, besides the documents, that decides a dataset's content."""

    tokenizer: str = _option(
        "openai-community/gpt2", BASIC,
        "a hub name, a folder or a tokenizer.json; `bytes` is built in; `none` stores text", values.path, "NAME")
    seq_len: int = _option(2048, BASIC, "tokens in a sample", values.positive, "N")
    validation_frac: float = _option(
        0.1, SPLITS, "share of documents routed to validation; 0 for no such split", values.fraction, "SHARE")
    seed: int = _option(0, BASIC, "seeds the shuffle; it never changes what is held out", values.whole, "N")
    debug: bool = _option(False, READING, "use only the first 1,000 documents")

    split_seed: int = _option(
        0, SPLITS, "seeds which documents are held out; a store or --after brings its own", values.whole, "N")
    limit: dict[str, int] = _option(
        {}, READING, "use only the first N documents: of each split or source given, or of one split",
        values.limits, "[SPLIT=]N", repeats=True)
    validation_tokens: int | None = _option(
        None, SPLITS, "hold out about N tokens, such as 10M, in place of a share", values.count, "N")
    validation_by_source: bool = _option(False, SPLITS, "a split validation_NAME for each source of a mix")
    after: tuple[str, ...] = _option(
        (), SPLITS, "go on from this dataset: never train on what it held out, nor hold out what it trained on",
        values.paths, "DATASET", repeats=True)
    exclude: tuple[str, ...] = _option(
        (), SPLITS, "as --after, and do not train on its documents again", values.paths, "DATASET", repeats=True)
    subset: dict[str, tuple[str, int]] = _option(
        {}, SPLITS, "write a split's first N samples as a further split", values.subsets, "NAME=SPLIT:N",
        repeats=True)
    raw: tuple[str, ...] = _option(
        (), SPLITS, "keep a given split's records as they are, untokenized", values.names, "NAME", repeats=True)

    bos: str | None = _option(
        None, TOKENS, "starts each document, or `none` (default: what the tokenizer adds)", metavar="TOKEN")
    eos: str | None = _option(
        None, TOKENS, "ends each document, or `none` (default: the tokenizer's own)", metavar="TOKEN")
    allow_special: bool = _option(False, TOKENS, "read special-token strings in documents as those tokens")

    pack: str = _option(
        "concat", PACKING, "how documents fill samples; by default, a fine-tuning example has one of its own",
        choices=PACKS)
    remainder: str = _option("drop", PACKING, "what becomes of a split's last, partial sample", choices=("drop", "pad"))
    pad_side: str = _option("right", PACKING, "where --pack pad puts the padding", choices=("left", "right"))
    boundaries: bool = _option(False, PACKING, "write segment ids and loss masks, as the padded modes always do")
    concat_text: int | None = _option(
        None, PACKING, "with --tokenizer none: N characters a sample, joined by --bos and --eos", values.positive, "N")

    chat: bool = _option(False, TUNING, "read conversations, and render them with the tokenizer's chat template")
    chat_template: str | None = _option(None, TUNING, "a Jinja chat template to use instead", values.path, "FILE")
    template: str | None = _option(None, TUNING, "the prompt, with {field} for a record's fields", metavar="TEXT")
    completion: str | None = _option(None, TUNING, "the answer that follows --template", metavar="TEXT")
    system_prompt: str | None = _option(
        None, TUNING, "fills {system_prompt}; with --chat, starts conversations that have none", metavar="TEXT")
    train_on: str = _option(
        "assistant", TUNING, "which tokens the loss mask covers", choices=("all", "assistant", "last"))
    preference: bool = _option(False, TUNING, "with --chat: a sample is a prompt with a chosen and a rejected answer")
    split_turns: bool = _option(False, TUNING, "an example for each answer, rendered as the model would see it then")
    template_var: dict[str, object] = _option(
        {}, TUNING, "a variable for the chat template, such as enable_thinking=false", layouts.template_variables,
        "NAME=JSON", repeats=True)
    field: dict[str, str] = _option(
        {}, TUNING, "where records have a field that --chat reads, such as prompt=query", layouts.moved_fields,
        "NAME=KEY", repeats=True)
    too_long: str | None = _option(
        None, TUNING, "for examples over --seq-len (default: drop; truncate with --pack pad)",
        choices=("drop", "truncate"))

    shuffle: bool = _option(False, CORPUS, "shuffle the train samples globally")
    dedup: bool = _option(False, CURATION, "drop exact copies of documents")
    near_dedup: bool = _option(
        False, CURATION, "drop near-copies too; for `tokenize`, keep the signatures that a build needs for that")
    similarity: float = _option(
        0.8, CURATION, "the Jaccard similarity of word 5-grams that makes a near-copy", values.similarity, "SHARE")
    max_tokens: int | None = _option(None, CORPUS, "cap the train split, such as 10B", values.count, "N")
    max_epochs: float = _option(1.0, CORPUS, "how many times a mix may use a source", values.epochs, "N")

    format: str = _option(
        "npy", SHARDS, "; ".join(f"{name}: {what}" for name, what in FORMATS.items()), metavar="NAME", choices=FORMATS)
    compression: str = _option(
        "gzip", SHARDS, "gzip or none for tar; other formats default to none, and Parquet to zstd",
        choices=("gzip", "zstd", "none"))
    max_count: int | None = _option(None, SHARDS, "most samples in a shard", values.count, "N")
    max_size: int | None = _option(None, SHARDS, "most bytes in a shard, before compression", values.size, "SIZE")
    shards: int | None = _option(None, SHARDS, "exactly this many train shards", values.positive, "N")
    prefix: str | None = _option(None, SHARDS, "name shards PREFIX-train-000000 and so on", values.name, "PREFIX")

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


@dataclass(frozen=True)
class Runtime:
    """How a build runs."""

    overwrite: bool = _option(False, BASIC, "replace the dataset or store that is in the output folder")
    fresh: bool = _option(False, BASIC, "as --overwrite, and reuse no work of an unfinished run")
    dry_run: bool = _option(False, BASIC, "estimate the result, and write nothing")
    url_prefix: str | None = _option(
        None, SHARDS, "where the shards will be served from, for the index files", values.path, "URL")
    workers: int | None = _option(None, RUNNING, "worker processes (default: the usable cores)", values.positive, "N")
    backend: str = _option("mp", RUNNING, "processes on this machine, or a Ray cluster", choices=("mp", "ray"))
    ray_address: str | None = _option(
        None, RUNNING, "the cluster (default: RAY_ADDRESS, else a local one)", metavar="ADDRESS")
    engine: str = _option(
        "auto", TOKENS, "the library that tokenizes; auto takes gigatoken where it agrees with tokenizers",
        choices=("auto", "tokenizers", "gigatoken"))
    memory: int = _option(600_000_000, RUNNING, "bytes for each process, such as 4GB", values.memory, "SIZE")
    flush_every: int = _option(4096, RUNNING, "most documents that are encoded at a time", values.positive, "N")
    work_dir: str | None = _option(
        None, RUNNING, "where work files live (default: inside the output folder)", values.path, "DIR")
    quiet: bool = _option(False, RUNNING, "show warnings, but no progress or summary")
# fmt: on


OPTIONS: dict[str, Field[object]] = {
    option.name: option for group in (Recipe, Reading, Sources, Runtime) for option in fields(group)
}
READING_OPTIONS = tuple(option.name for option in fields(Reading))


def spec_of(name: str) -> Spec:
    spec: Spec = OPTIONS[name].metadata["spec"]
    return spec


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
