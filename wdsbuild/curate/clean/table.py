"""The names that --clean and --tag take, their order, and the cleaner that each stands for."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from wdsbuild.curate.clean.base import Cleaner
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


# Each cleaner is imported when it is made, so that a build without any starts sooner.


def _blocklist(files: tuple[str, ...], memory: int | None) -> Cleaner:
    from wdsbuild.curate.clean.blocklist import Blocklist

    return Blocklist.read(files[0], memory)


def _language(codes: tuple[str, ...], memory: int | None) -> Cleaner:
    from wdsbuild.curate.clean.language import Language

    return Language.of(codes)


def _gopher(values: tuple[str, ...], memory: int | None) -> Cleaner:
    from wdsbuild.curate.clean.gopher import Gopher

    return Gopher()


def _c4(values: tuple[str, ...], memory: int | None) -> Cleaner:
    from wdsbuild.curate.clean.c4 import C4

    return C4()


def _fineweb(values: tuple[str, ...], memory: int | None) -> Cleaner:
    from wdsbuild.curate.clean.fineweb import FineWeb

    return FineWeb()


def _classifier(models: tuple[str, ...], memory: int | None) -> Cleaner:
    from wdsbuild.curate.clean.classifier import Classifier

    return Classifier.load(models[0])


def _pii(values: tuple[str, ...], memory: int | None) -> Cleaner:
    from wdsbuild.curate.clean.pii import Pii

    return Pii()


CLEANERS: dict[str, Kind] = {
    BLOCKLIST: Kind(_blocklist, "FILE", "not blocklist"),
    LANGUAGE: Kind(_language, "CODES", "language in {}"),
    "gopher": Kind(_gopher, passes="not gopher"),
    "c4": Kind(_c4, passes="not c4", rewrites=True),
    "fineweb": Kind(_fineweb, passes="not fineweb"),
    CLASSIFIER: Kind(_classifier, "MODEL:LABEL"),
    "pii": Kind(_pii, rewrites=True),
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
