"""Writes docs/options.md, docs/api.md and the typed keywords from the code. A test fails when they are out of date."""

import inspect
import json
import re
import textwrap
from collections import defaultdict
from operator import attrgetter
from pathlib import Path

import wdsbuild
from wdsbuild.options import layouts, values
from wdsbuild.options.option import Scope
from wdsbuild.options.table import GROUPS, OPTIONS, TOKENS, flag_of, names_of, reader_options, tokenize_options

DOCS = Path(__file__).parent.parent / "docs"
NOTICE = "<!-- Written by tools/make_reference.py. Change the code, and run that. -->"

KEYWORDS = DOCS.parent / "wdsbuild/options/keywords.py"
KEYWORDS_MARK = "# tools/make_reference.py writes the rest of this file from the table of the options."
KEYWORD_TYPES = {
    values.flag: "bool",
    **dict.fromkeys([values.text, values.encoding, values.separator, values.name], "str"),
    **dict.fromkeys([values.whole, values.positive, values.ngram], "int"),
    **dict.fromkeys([values.count, values.size, values.memory], "int | str"),
    **dict.fromkeys([values.fraction, values.rate, values.epochs, values.similarity], "float"),
    **dict.fromkeys([values.texts, values.names, values.fields], "str | Sequence[str]"),
    **dict.fromkeys([values.subsets, layouts.moved_fields], "str | Sequence[str] | Mapping[str, str]"),
    values.expression: "str | float",
    values.path: "Location",
    values.paths: "Location | Sequence[Location]",
    values.inputs: "Inputs",
    values.functions: "_Function | Sequence[_Function]",
    values.limits: "int | str | Sequence[int | str] | Mapping[str, int | str]",
    values.splits: "str | Sequence[str] | Mapping[str, Inputs | Mapping[str, object]]",
    values.mix: "str | Sequence[str | Mapping[str, object]] | Mapping[Location, float] | Mapping[str, float]",
    layouts.template_variables: "str | Sequence[str] | Mapping[str, object]",
}
"""What each parser takes."""

OPTIONS_HEAD = """\
# Options

These are the options of `wdsbuild build INPUT... --out DIR`, which also takes `--config FILE` and `--json`. Each is
also a key of [that file](building.md#options-in-a-file), and with underscores a keyword of
[`wdsbuild.build`](api.md#build).

An option with `…` may be repeated. *tokenize* marks those that `wdsbuild tokenize` takes too, and *source* those that
a `[[mix]]` or `[split.NAME]` table may set for one source."""

API_HEAD = """\
# Python API

Every name here keeps working in later releases, and `help()` shows an example of each.
[Options](options.md) lists the keywords of `build` and `tokenize`."""

API = {
    "Building": ("build", "tokenize", "stats", "verify", "trace"),
    "Transforms": ("Drop", "batched"),
    "Loading": ("Loader", "torch.loader", "jax.loader", "Dataset", "webdataset", "stream"),
    "Parts for a loop of your own": ("Reader", "Tokenizer", "Buffer", "ShardWriter"),
    "Errors": ("Error",),
}
# A class's other members serve the pipeline, and may change.
MEMBERS = {
    "Loader": ("state_dict", "load_state_dict", "set_epoch", "epoch", "sources", "vocab_size"),
    "Tokenizer": ("encode", "decode", "engine", "fingerprint"),
    "Buffer": ("add_document", "yield_contexts"),
    "ShardWriter": ("write", "close"),
}


def pages():
    """The text of each page, by its path."""
    parts = {"options.md": options_page(), "api.md": api_page()}
    written = {DOCS / name: "\n\n".join([*paragraphs, NOTICE]) + "\n" for name, paragraphs in parts.items()}
    return written | {KEYWORDS: keywords_module()}


def keywords_module():
    """The file as far as its mark, and then a TypedDict for each function that takes options."""
    head, mark, _ = KEYWORDS.read_text("utf-8").partition(KEYWORDS_MARK)
    of_tokenizer = [name for name, option in OPTIONS.items() if option.group == TOKENS]
    of_build = [name for name in OPTIONS if name not in tokenize_options()]
    classes = {
        "ReaderKeywords(TypedDict": [*(keyword(name) for name in reader_options()[:-1]), "limit: int | str | None"],
        "StreamKeywords(ReaderKeywords": map(keyword, [*of_tokenizer, "split_seed"]),
        "TokenizeKeywords(TypedDict": ["config: Location | None", *map(keyword, tokenize_options())],
        "BuildKeywords(TokenizeKeywords": map(keyword, of_build),
    }
    bodies = ["\n    ".join([f"class {start}, total=False):", *lines]) for start, lines in classes.items()]
    return "\n\n\n".join([head + mark, *bodies]) + "\n"


def keyword(name):
    option = OPTIONS[name]
    kind = f"Literal{json.dumps(list(option.choices))}" if option.choices else KEYWORD_TYPES[option.parse]
    return f"{name}: {kind} | None"


def options_page():
    yield OPTIONS_HEAD
    for group in GROUPS:
        yield f"## {group.capitalize()}"
        yield "\n".join(option_item(name) for name in OPTIONS if OPTIONS[name].group == group)


def option_item(name):
    option = OPTIONS[name]
    value = option.metavar or "|".join(option.choices)
    usage = f"{flag_of(name)} {value}".rstrip() + ("…" if option.repeats else "")
    meaning = re.sub(r"(?<!`)--(pack \w+|tokenizer \w+|[a-z-]+)", r"`\g<0>`", option.help)
    meaning = meaning.replace("*", r"\*")
    default = f" (default: {default_of(name)})" if default_of(name) else ""
    takers = {"tokenize": tokenize_options(), "source": names_of(scope=Scope.SOURCE)}
    also = ", ".join(taker for taker, names in takers.items() if name in names)
    return f"- `{usage}`{default}: {meaning}." + (f" *{also}*" if also else "")


def default_of(name):
    default = OPTIONS[name].default
    if default is None or OPTIONS[name].is_switch or OPTIONS[name].repeats:
        return ""
    return f"`{default // 10**6}MB`" if OPTIONS[name].parse is values.memory else f"`{default}`"


def api_page():
    yield API_HEAD
    explained = {}
    for title, names in API.items():
        yield f"## {title}"
        for name in names:
            yield from entry(name, explained)


def entry(name, explained):
    value = attrgetter(name)(wdsbuild)
    yield f"### `{name}`"
    yield f"```text\nwdsbuild.{name}{signature(value)}\n```"
    yield from docstring(value, name, explained)
    for member_name in MEMBERS.get(name, ()):
        member = getattr(value, member_name)
        call = "" if isinstance(member, property) else signature(member)
        first, *rest = docstring(member, f"{name}.{member_name}", explained)
        yield f"**`.{member_name}{call}`** {first}"
        yield from rest


def signature(function):
    """Its parameters with their defaults, but without `self` and the types. A long list is wrapped."""
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    text = str(inspect.Signature(bare))
    return text if len(text) < 90 else "(\n" + textwrap.indent(textwrap.fill(text[1:-1], 100), "    ") + "\n)"


def docstring(value, name, explained):
    """Its paragraphs as Markdown: `Args:` becomes a list, and a `>>>` example is left to `help()`."""
    for paragraph in inspect.getdoc(value).split("\n\n"):
        if paragraph.startswith("Args:"):
            yield "\n".join(argument_items(paragraph, name, explained))
        elif not paragraph.startswith(">>>"):
            yield paragraph


def argument_items(paragraph, name, explained):
    """An argument that the page has explained in the same words only refers there.

    `explained` has, for each argument and meaning so far, the entry that gave it first. This adds to it.
    """
    by_entry = defaultdict(dict)
    for argument, text in re.findall(r"(?m)^    (\w+): (.*(?:\n {8}.*)*)", paragraph):
        meaning = " ".join(text.split())
        by_entry[explained.setdefault((argument, meaning), name)][f"`{argument}`"] = meaning
    own = by_entry.pop(name, {})
    yield from (f"- {', '.join(arguments)}: as for `{earlier}`." for earlier, arguments in by_entry.items())
    yield from (f"- {argument}: {meaning}" for argument, meaning in own.items())


if __name__ == "__main__":
    KEYWORDS.write_text(keywords_module(), "utf-8")  # First, since the API's page imports it.
    for path, text in pages().items():
        path.write_text(text, "utf-8")
