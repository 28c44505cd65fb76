"""Writes docs/options.md, docs/api.md and the typed keywords from the code. A test fails when they are out of date."""

import inspect
import json
import re
import textwrap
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

In the last column, *tokenize* marks those that `wdsbuild tokenize` takes too, and *source* those that a `[[mix]]` or
`[split.NAME]` table may set for one source."""

API_HEAD = """\
# Python API

Every name here is public, and keeps working in later releases. `import wdsbuild` reaches them all.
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


def table(header, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def options_page():
    yield OPTIONS_HEAD
    for group in GROUPS:
        yield f"## {group.capitalize()}"
        rows = [option_row(name) for name in OPTIONS if OPTIONS[name].group == group]
        yield table(("option", "default", "meaning", "also"), rows)


def option_row(name):
    option = OPTIONS[name]
    value = option.metavar or "|".join(option.choices)
    meaning = option.help + ("; may be repeated" if option.repeats else "")
    meaning = re.sub(r"(?<!`)--(pack \w+|tokenizer \w+|[a-z-]+)", r"`\g<0>`", meaning)
    takers = {"tokenize": tokenize_options(), "source": names_of(scope=Scope.SOURCE)}
    also = ", ".join(taker for taker, names in takers.items() if name in names)
    return f"`{flag_of(name)} {value}".rstrip() + "`", default_of(name), meaning, also


def default_of(name):
    default = OPTIONS[name].default
    if default is None or OPTIONS[name].is_switch or OPTIONS[name].repeats:
        return ""
    return f"`{default // 10**6}MB`" if OPTIONS[name].parse is values.memory else f"`{default}`"


def api_page():
    yield API_HEAD
    yield "\n".join(f"- **{title}:** " + ", ".join(map(link, names)) for title, names in API.items())
    for title, names in API.items():
        yield f"## {title}"
        for name in names:
            yield from entry(name)


def link(name):
    return f"[`{name}`](#{name.replace('.', '').lower()})"


def entry(name):
    value = attrgetter(name)(wdsbuild)
    yield f"### `{name}`"
    yield f"```text\nwdsbuild.{name}{signature(value)}\n```"
    yield from docstring(value)
    for member_name in MEMBERS.get(name, ()):
        member = getattr(value, member_name)
        call = "" if isinstance(member, property) else signature(member)
        first, *rest = docstring(member)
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


def docstring(value):
    """Its paragraphs as Markdown: `Args:` becomes a table, and `>>>` a code block."""
    for paragraph in inspect.getdoc(value).split("\n\n"):
        if paragraph.startswith("Args:"):
            arguments = re.findall(r"(?m)^    (\w+): (.*(?:\n {8}.*)*)", paragraph)
            yield table(("argument", "meaning"), [(f"`{name}`", " ".join(text.split())) for name, text in arguments])
        elif paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        else:
            yield paragraph


if __name__ == "__main__":
    KEYWORDS.write_text(keywords_module(), "utf-8")  # First, since the API's page imports it.
    for path, text in pages().items():
        path.write_text(text, "utf-8")
