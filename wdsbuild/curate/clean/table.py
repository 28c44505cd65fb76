"""The names that --clean and --tag take, their order, and the cleaner that each stands for."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from wdsbuild.curate.clean.base import Cleaner
from wdsbuild.curate.clean.blocklist import Blocklist
from wdsbuild.curate.clean.c4 import C4
from wdsbuild.curate.clean.classifier import Classifier
from wdsbuild.curate.clean.fineweb import FineWeb
from wdsbuild.curate.clean.gopher import Gopher
from wdsbuild.curate.clean.language import Language
from wdsbuild.curate.clean.pii import Pii
from wdsbuild.errors import UsageError

WEB = "web"
LANGUAGE = "language"
BLOCKLIST = "blocklist"
CLASSIFIER = "classifier"

_IN_WEB = {LANGUAGE: ("en",), "gopher": (), "c4": (), "fineweb": (), "pii": ()}


class Kind(NamedTuple):
    make: Callable[[tuple[str, ...], int | None], Cleaner]
    """Takes the values that follow "NAME=", and --memory if the call has it."""
    value: str = ""
    """What follows "NAME=", as help shows it. Empty if it takes nothing."""
    passes: str = ""
    """A --where that keeps the pages that it passes, with `{}` for its values. Empty if it passes all."""
    rewrites: bool = False


CLEANERS: dict[str, Kind] = {
    BLOCKLIST: Kind(lambda files, memory: Blocklist.read(files[0], memory), "FILE", "not blocklist"),
    LANGUAGE: Kind(lambda codes, memory: Language.of(codes), "CODES", "language in {}"),
    "gopher": Kind(lambda values, memory: Gopher(), passes="not gopher"),
    "c4": Kind(lambda values, memory: C4(), passes="not c4", rewrites=True),
    "fineweb": Kind(lambda values, memory: FineWeb(), passes="not fineweb"),
    CLASSIFIER: Kind(lambda models, memory: Classifier.load(models[0]), "MODEL:LABEL"),
    "pii": Kind(lambda values, memory: Pii(), rewrites=True),
}
"""In the order in which they run, which is FineWeb's."""

Chosen = dict[str, tuple[str, ...]]
"""The values of each cleaner that was named, in the order of CLEANERS."""


def chosen(flag: str, entries: Sequence[str]) -> Chosen:
    """What the entries of --clean or --tag ask for. A cleaner's own entries replace the one that `web` has for it.

    >>> chosen("--clean", ["language=en, de", "language=fr"])
    {'language': ('en', 'de', 'fr')}
    """
    named: Chosen = {}
    for entry in entries:
        for name, values in _parsed(flag, entry):
            named[name] = tuple(dict.fromkeys([*named.get(name, ()), *values]))
    if len(named.get(CLASSIFIER, ())) > 1:
        raise UsageError(f"{flag} takes one classifier, since there is one `score`. Run others in a --transform.")
    if len(named.get(BLOCKLIST, ())) > 1:
        raise UsageError(f"{flag} takes one blocklist. Join the files into one, as with `cat`.")
    if WEB in named:
        named = _IN_WEB | named
    return {name: named[name] for name in CLEANERS if name in named}


def _parsed(flag: str, entry: str) -> Iterator[tuple[str, list[str]]]:
    """Each name of an entry such as "gopher,language=en,de", with its values."""
    names, equals, value = entry.partition("=")
    *others, last = (_known(flag, name) for name in names.split(","))
    for name in others:
        yield from _parsed(flag, name)
    expected = CLEANERS[last].value if last in CLEANERS else ""
    if equals and not expected:
        raise UsageError(f"{flag} {last} takes no value. Leave ={value} out.")
    values = [code.strip() for code in value.split(",")] if last == LANGUAGE else [value]
    if not equals and (last == LANGUAGE or not expected):
        values = []
    if not all(values):
        raise UsageError(f"{flag} {entry} lacks a value. Write {flag} {last}={expected}.")
    yield last, values


def _known(flag: str, typed: str) -> str:
    name = typed.strip().lower()
    if name == WEB or name in CLEANERS:
        return name
    close = difflib.get_close_matches(name, [WEB, *CLEANERS], 1)
    usages = [f"{own}={kind.value}" if kind.value else own for own, kind in CLEANERS.items()]
    hint = f" Did you mean {close[0]}?" if close else ""
    raise UsageError(f"{flag} does not know {typed!r}.{hint} It takes: {', '.join([WEB, *usages])}.")


def with_paths(entry: str, change: Callable[[str], str]) -> str:
    """An entry, with `change` applied to the file or the model that it names.

    >>> with_paths("classifier=model.bin:hq", str.upper), with_paths("language=en", str.upper)
    ('classifier=MODEL.BIN:hq', 'language=en')
    """
    names, _, value = entry.partition("=")
    name = names.rpartition(",")[2].strip().lower()
    if name == BLOCKLIST and value:
        return f"{names}={change(value)}"
    model, _, label = value.rpartition(":")
    return f"{names}={change(model)}:{label}" if name == CLASSIFIER and model else entry


def as_where(cleaners: Chosen) -> str:
    """An expression on these cleaners' attributes that holds for the pages that they all pass.

    >>> as_where({"language": ("en", "de")})
    'language in ["en", "de"]'
    """
    conditions = []
    for name, values in cleaners.items():
        if CLEANERS[name].passes and (values or name != LANGUAGE):
            codes = ", ".join(f'"{value.lower()}"' for value in values)
            conditions.append(CLEANERS[name].passes.format(f"[{codes}]"))
    return " and ".join(conditions)
