"""The commands' flags, and how a call is parsed."""

import argparse
import difflib
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NoReturn

from wdsbuild.cli import commands
from wdsbuild.errors import UsageError
from wdsbuild.options import values
from wdsbuild.options.table import BASIC, GROUPS, OPTIONS, flag_of, tokenize_options
from wdsbuild.terminal import show
from wdsbuild.version import __version__

# The one screen that `build --help` and `tokenize --help` show: 24 lines of 80 columns.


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


_EPILOG = """\
example:
  wdsbuild build corpus/ --out shards --tokenizer gpt2 --seq-len 2048

`wdsbuild COMMAND --help` shows a command's options."""


def _completion(shell: str) -> None:
    import shtab

    show(shtab.complete(_parsers()[""], shell))


def _whole(text: str) -> int:
    try:
        return values.whole(text)
    except ValueError as expected:
        raise argparse.ArgumentTypeError(f"takes {expected}") from None


class _StoreOne(argparse.Action):
    """Stores a flag's value, and refuses a second one that differs."""

    was_given = False

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, value: object, flag: str | None = None
    ) -> None:
        if flag and self.was_given and (earlier := getattr(namespace, self.dest)) != value:
            raise UsageError(f"{flag} takes one value, but was given {earlier!r} and {value!r}. Pass {flag} once.")
        self.was_given = True
        setattr(namespace, self.dest, value)


class _RaisingParser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name in (None, "store"):
            self.register("action", name, _StoreOne)

    def error(self, message: str) -> NoReturn:
        full_help = "--help" if self.add_help else "--help-all"
        raise UsageError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} {full_help}`.")


class _ShowOverview(argparse.Action):
    """Shows the Overview that is its `const`, and exits."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(self.const.text(parser.format_usage()))
        parser.exit()


def parse(arguments: list[str]) -> tuple[Any, dict[str, Any]]:
    """The command's function, and its keyword arguments."""
    parsers = _parsers()
    if not arguments:
        parsers[""].print_help(sys.stderr)
        raise UsageError("No command was given.")
    if arguments[0] not in parsers or not arguments[0]:
        parsers[""].parse_args(arguments)
        parsers[""].error("the command comes first")
    parser = parsers[arguments[0]]
    parsed, unknown = parser.parse_known_intermixed_args(arguments[1:])
    if unknown:
        flags = re.findall(r"(?m)^  (--[\w-]+)", parser.format_help())
        close = difflib.get_close_matches(unknown[0].partition("=")[0], flags, 1)
        parser.error(f"unknown argument {unknown[0]}" + (f" (did you mean {close[0]}?)" if close else ""))
    options = vars(parsed)
    for name in options:
        flag, opposite = flag_of(name), flag_of(f"no_{name}")
        if flag in arguments and opposite in arguments:
            raise UsageError(f"{flag} and {opposite} contradict each other. Pass one of them.")
    return options.pop("run"), options


def _parsers() -> dict[str, argparse.ArgumentParser]:
    """Each command's parser, and under "" the one above them."""
    top = _RaisingParser(
        prog="wdsbuild",
        description="Turn text and conversations into tokenized shards for language models.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"wdsbuild {__version__}")
    subparsers = top.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, run: Any, help: str, **settings: Any) -> argparse.ArgumentParser:
        # No abbreviations: one that works today would break when a later option shares its start.
        parser = subparsers.add_parser(
            name, help=help, description=f"{help.capitalize()}.", allow_abbrev=False, **settings
        )
        parser.set_defaults(run=run)
        if name in ("inspect", "verify", "index", "trace", "report"):
            takes_store = name not in ("index", "trace")
            what = "the folder or URL of a dataset or a store" if takes_store else "a dataset's folder or URL"
            _completes_paths(parser.add_argument("dataset", metavar="DIR", help=what))
        return parser

    with_overview: dict[str, Any] = {"usage": "%(prog)s INPUT... --out DIR [options]", "add_help": False}
    build = command("build", commands.run_build, "build a dataset, or resume it", **with_overview)
    _add_build_options(build, OPTIONS, BUILD)
    tokenize = command("tokenize", commands.run_tokenize, "tokenize once, into a store to build from", **with_overview)
    _add_build_options(tokenize, tokenize_options(), TOKENIZE)
    inspect = command("inspect", commands.run_inspect, "show a dataset's summary and decoded samples")
    inspect.add_argument("--split", metavar="NAME", help="the split to show samples of (default: train)")
    inspect.add_argument("--start", type=_whole, default=0, metavar="N", help="the first sample (default: 0)")
    inspect.add_argument("--samples", type=_whole, metavar="N", help="how many (default: 2, or 5 with --dropped)")
    inspect.add_argument(
        "--dropped", metavar="REASON", help="show dropped records instead: those of a fate, or of a detail or its start"
    )
    stats = command("stats", commands.run_stats, "count documents and tokens, by an attribute or under a filter")
    _completes_paths(stats.add_argument("path", metavar="DIR", help="a dataset, a store, or a folder of stores"))
    stats.add_argument("--by", metavar="NAME", help="an attribute, to count by its values or quantiles")
    stats.add_argument(
        "--where", action="append", default=[], metavar="EXPR", help="count only where this holds; may be repeated"
    )
    verify = command("verify", commands.run_verify, "check every checksum, count, shape and id")
    index = command("index", commands.run_index, "write the lists of shards for where a dataset lies")
    index.add_argument(
        "--url-prefix", type=values.path, metavar="URL", help="where the trainer sees the folder (default: DIR)"
    )
    trace = command("trace", commands.run_trace, "show where a sample came from, or what became of a record")
    _add_trace_options(trace)
    diff = command("diff", commands.run_diff, "check that neither of two datasets trains on what the other holds out")
    for name, metavar in (("first", "A"), ("second", "B")):
        _completes_paths(diff.add_argument(name, metavar=metavar, help="a dataset's folder or URL"))
    for parser in (build, tokenize, inspect, stats, verify, trace, diff):
        parser.add_argument("--json", dest="as_json", action="store_true", help="print the result as JSON")
    report = command("report", commands.run_report, "describe a dataset in one web page")
    out = report.add_argument("--out", default="report.html", metavar="FILE", help="the page (default: report.html)")
    _completes_paths(out)
    completion = command("completion", _completion, "print a shell's completion script")
    completion.add_argument("shell", choices=("bash", "zsh", "tcsh"))
    return {"": top, **subparsers.choices}


def _add_trace_options(parser: argparse.ArgumentParser) -> None:
    question = parser.add_mutually_exclusive_group(required=True)
    question.add_argument("--sample", type=_whole, action="append", metavar="N", help="a sample; may be repeated")
    question.add_argument("--step", type=_whole, metavar="N", help="a step of the Loader, counted from 0")
    question.add_argument("--id", help="a record, by the field that --id-key named")
    parser.add_argument("--split", metavar="NAME", help="the split of the sample or step (default: train)")
    parser.add_argument("--global-batch", type=_whole, metavar="B", help="the samples of a step, over all ranks")
    parser.add_argument("--seed", type=_whole, metavar="N", help="the Loader's seed (default: 0)")
    parser.add_argument("--epoch", type=_whole, metavar="N", help="count --step within this epoch, not the whole run")
    parser.add_argument("--text", action="store_true", help="show the text of each piece")


def _add_build_options(parser: argparse.ArgumentParser, shown: Collection[str], short: Overview) -> None:
    """Options that are not `shown` are parsed too, so that their refusal can say where they belong."""
    parser.add_argument(
        "-h",
        "--help",
        action=_ShowOverview,
        nargs=0,
        const=short,
        default=argparse.SUPPRESS,
        help="show the common options",
    )
    parser.add_argument("--help-all", action="help", help="show every option")
    groups = {title: parser.add_argument_group(title, argument_default=argparse.SUPPRESS) for title in GROUPS}
    basic = groups[BASIC]
    for action in (
        basic.add_argument("inputs", nargs="*", default=[], metavar="INPUT", help=short.inputs),
        basic.add_argument("--out", metavar="DIR", help=short.out),
        basic.add_argument(
            "--config", metavar="FILE", help="options from a TOML file; flags win over it, and --no-FLAG turns one off"
        ),
    ):
        _completes_paths(action)
    for name, option in OPTIONS.items():
        if name not in shown:
            kind = "store_true" if option.is_switch else "append" if option.repeats else "store"
            parser.add_argument(flag_of(name), action=kind, default=argparse.SUPPRESS, help=argparse.SUPPRESS)
            continue
        if option.is_switch:
            groups[option.group].add_argument(flag_of(name), action="store_true", help=option.help)
            groups[option.group].add_argument(
                flag_of(f"no_{name}"), dest=name, action="store_false", help=argparse.SUPPRESS
            )
            continue
        default = "" if option.default is None or option.repeats else f" (default: {option.default})"
        action = groups[option.group].add_argument(
            flag_of(name),
            action="append" if option.repeats else "store",
            choices=list(option.choices) or None,
            metavar=option.metavar,
            help=option.help + (r"; \n and \t are a newline and a tab" if name in commands.ESCAPED else "") + default,
        )
        if option.parse is values.path:
            _completes_paths(action)


def _completes_paths(action: argparse.Action) -> None:
    """The same as shtab.FILE, without importing shtab for every command."""
    vars(action)["complete"] = {"bash": "_shtab_compgen_files", "zsh": "_files", "tcsh": "f"}
