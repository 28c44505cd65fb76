"""The one screen that `build --help` and `tokenize --help` show: 24 lines of 80 columns."""

from dataclasses import dataclass

from wdsbuild.options.fields import OPTIONS, flag_of


@dataclass(frozen=True)
class Overview:
    command: str
    purpose: str
    inputs: str
    out: str
    options: dict[str, str]
    """The common options by name, each with a line of help in which {} stands for its default."""
    examples: tuple[str, ...]
    """Each is the arguments after the command."""

    def text(self, usage: str) -> str:
        rows = {"INPUT": self.inputs, "--out DIR": self.out}
        for name, help in self.options.items():
            rows[f"{flag_of(name)} {OPTIONS[name].metavar or ''}"] = help.format(OPTIONS[name].default)
        width = max(map(len, rows))
        lines = [usage.rstrip(), self.purpose, ""]
        lines += [f"  {flag:{width}}  {help}" for flag, help in rows.items()]
        lines += ["", "examples:", *(f"  wdsbuild {self.command} {example}" for example in self.examples)]
        lines += ["", f"`wdsbuild {self.command} --help-all` shows every option."]
        return "\n".join(lines)


_OF_BOTH = {
    "tokenizer": "hub name or folder (default: {})",
    "text_key": "the field that holds the text (default: {})",
    "chat": "read conversations, and train only their answers",
}

BUILD = Overview(
    command="build",
    purpose="Build a dataset. If it is interrupted, run the same command again.",
    inputs="files, folders, globs, URLs or token stores",
    out="the dataset's folder: local, or s3://",
    options={
        **_OF_BOTH,
        "seq_len": "tokens in a sample (default: {})",
        "validation_frac": "share of the documents held out (default: {})",
        "mix": "a source, and its share of the train tokens",
        "shuffle": "shuffle the train samples",
        "dedup": "drop exact copies of documents",
        "format": "npy (tar, default), megatron, mds, arrow, parquet",
        "dry_run": "estimate the result, and write nothing",
        "overwrite": "replace the dataset that is in the folder",
    },
    examples=(
        "corpus/ --out shards --tokenizer gpt2 --seq-len 2048",
        "--mix web/=7 --mix code/=3 --out mixed --dedup --shuffle",
        "chats.jsonl --out chat --chat --tokenizer my-model/",
    ),
)

TOKENIZE = Overview(
    command="tokenize",
    purpose="Tokenize once, into a store. `wdsbuild build` takes it as an input.",
    inputs="files, folders, globs or URLs",
    out="the store's folder: local, or s3://",
    options={
        **_OF_BOTH,
        "id_key": "the field that names a record, for `wdsbuild trace`",
        "where": "keep only the records for which this holds",
        "decontaminate": "drop the documents that quote this benchmark",
        "near_dedup": "keep what `build --near-dedup` will need",
        "overwrite": "replace the store that is in the folder",
    },
    examples=(
        "corpus/ --out stores/corpus --tokenizer gpt2",
        "web/ --out stores/web --id-key url --where 'score > 0.5'",
    ),
)
