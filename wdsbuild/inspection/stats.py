"""`wdsbuild stats`: the documents and tokens of a store or a dataset, by an attribute and under a filter."""

import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from wdsbuild.errors import InputError, printable
from wdsbuild.inspection.distribution import Bin, Read, Weighted, distribution
from wdsbuild.inspection.population import Documents, Population, population_at
from wdsbuild.inspection.summary import table
from wdsbuild.options import values
from wdsbuild.read.attributes import INTEGER, NUMBER
from wdsbuild.terminal import one_line

_MOST_TEXTS = 1000
_MOST_TEXTS_IN_TABLE = 30
_BAR_WIDTH = 24


def stats(
    path: str | os.PathLike[str], by: str | None = None, where: str | Sequence[str] | None = None
) -> list[dict[str, Any]]:
    """Count documents and tokens exactly, as a list of rows. Each is a dict of `value`, `documents` and `tokens`.

    A missing value is None. Over 32 different numbers are grouped into rows marked `quantile`, each from its `value`
    to under the next. Past the largest 1,000 texts, the rest share a row marked `others`. In a dataset, it counts the
    kept documents and their tokens in the shards, each once.

    Args:
        path: a dataset, a store or a folder of stores.
        by: an attribute. Without it there is one row, with the value None.
        where: an expression, or several that must all hold.

    >>> import wdsbuild
    >>> records = [{"text": "Rain.", "lang": "en"}, {"text": "Regen.", "lang": "de"}, {"text": "Sun.", "lang": "en"}]
    >>> _ = wdsbuild.tokenize(records, "weather", tokenizer="bytes", keep="lang", quiet=True)
    >>> stats("weather", by="lang")
    [{'value': 'en', 'documents': 2, 'tokens': 11}, {'value': 'de', 'documents': 1, 'tokens': 7}]
    >>> stats("weather", where="tokens > 5")
    [{'value': None, 'documents': 2, 'tokens': 13}]
    """
    population = population_at(os.fspath(path))
    return list(map(_as_dict, _bins(population, by, values.texts(where or ()), _MOST_TEXTS)))


def _as_dict(row: Bin) -> dict[str, Any]:
    tokens, documents = row.counts
    counts = {"value": row.value, "documents": documents, "tokens": tokens}
    if row.kind == "others":
        return counts | {"value": row.label, "others": True}
    return counts if row.end is None else counts | {"quantile": True}


def _bins(population: Population, by: str | None, where: Sequence[str], most_texts: int) -> list[Bin]:
    """Their counts are tokens and documents."""
    if by is not None:
        name = _attribute_meant(population, by)
        return distribution(_reader(population, name, where), population.types[name], most_texts)
    if not where:
        return [Bin("value", None, population.totals())]
    counts = sum((part.weights.sum(axis=1) for part in _reader(population, None, where)()), np.zeros(2, np.int64))
    return [Bin("value", None, counts.tolist())]


def _attribute_meant(population: Population, name: str) -> str:
    if name in population.types:
        return name
    from wdsbuild.curate.columns import attributes_for

    return attributes_for([name], population.types, "--by", population.description)[name]


def _reader(population: Population, name: str | None, where: Sequence[str]) -> Read:
    """Reads one attribute, or none, of the documents that pass the filters."""
    names = [] if name is None else [name]
    documents = partial(_filtered, population, names, where) if where else partial(population.documents, names)

    def read() -> Iterator[Weighted]:
        for columns, tokens, _ in documents():
            yield Weighted(tokens if name is None else columns[name], np.stack([tokens, np.ones_like(tokens)]))

    return read


def _filtered(population: Population, names: Sequence[str], where: Sequence[str]) -> Iterator[Documents]:
    # These import Jinja, which takes longer than counting a small store.
    from wdsbuild.curate.columns import attributes_for, holds
    from wdsbuild.curate.expression import Expression

    expressions = [Expression(text) for text in where]
    used = [name for expression in expressions for name in expression.names]
    meant = attributes_for(used, population.types, "--where", population.description)
    # As in a build, a cell that spells a number is still a text to an expression such as year == "2020".
    as_cells = {meant[name] for expression in expressions for name in expression.term.used_as_text}
    for part in population.documents({*names, *meant.values()}, as_cells):
        for expression in expressions:
            columns = {name: part.columns[meant[name]] for name in expression.names}
            columns |= {name: part.cells.get(meant[name], columns[name]) for name in expression.term.used_as_text}
            passes, faults = holds(expression, columns, len(part.tokens))
            if faults:
                index, fault = min(faults.items())
                given = "".join(f", where {name} = {column.item(index)!r:.80}" for name, column in columns.items())
                raise InputError(one_line(f"{fault}{given}. Mend the expression."))
            part = part.only(passes)
        yield part


# For a terminal.


def as_text(path: str, by: str | None, where: Sequence[str]) -> str:
    population = population_at(path)
    bins = _bins(population, by, where, _MOST_TEXTS_IN_TABLE)
    tokens, documents = (sum(row.counts[index] for row in bins) for index in range(2))
    unit = population.unit
    all_tokens, all_documents = population.totals() if where else (tokens, documents)
    lines = [f"{population.description} has {all_documents:,} documents and {all_tokens:,} {unit}."]
    if population.repeated_tokens:
        lines.append(f"Each counts once here. Repeats add {population.repeated_tokens:,} {unit} to its shards.")
    if where:
        lines.append(
            f"--where leaves {documents:,} documents ({_share(documents, all_documents)}) "
            f"and {tokens:,} {unit} ({_share(tokens, all_tokens)})."
        )
    if by is None and not where:
        lines += ["", "Its attributes, for --by and --where:"]
        lines += [f"  {one_line(name)} ({kind})" for name, kind in population.types.items()]
    elif by is not None and bins:
        is_numeric = population.types[_attribute_meant(population, by)] in (INTEGER, NUMBER)
        lines += ["", *_table(bins, by, unit, is_numeric)]
    return printable("\n".join(lines))


def _table(bins: Sequence[Bin], name: str, unit: str, is_numeric: bool) -> list[str]:
    """Numbers get a further column: the share of the tokens that a threshold at the start of the row would leave."""
    sizes = [row.counts[0] for row in bins]
    total = sum(sizes)
    rows = [[one_line(name), "documents", unit, "share"]]
    for row, size in zip(bins, sizes):
        rows.append([one_line(row.label).replace("\t", "\\t"), f"{row.counts[1]:,}", f"{size:,}", _share(size, total)])
    if is_numeric:
        of_numbers = [size for row, size in zip(bins, sizes) if row.kind != "null"]
        left = [_share(size, total) for size in accumulate(reversed(of_numbers))]
        for cells, cell in zip(rows, ["and above", *reversed(left), ""]):
            cells.append(cell)
    block = "█" if (getattr(sys.stdout, "encoding", None) or "").lower().startswith("utf") else "#"
    bars = [block * max(round(_BAR_WIDTH * size / max(sizes)), 1) if size else "" for size in sizes]
    return [f"{line}  {bar}".rstrip() for line, bar in zip(table(rows), ["", *bars])]


def _share(part: int, whole: int) -> str:
    return f"{part / (whole or 1):.1%}"
