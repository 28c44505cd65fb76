"""The attributes of all the documents of stores or of a dataset, read a part at a time. No token is read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from wdsbuild import storage
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance import index as indexes
from wdsbuild.dataset.provenance.index import DOCUMENTS
from wdsbuild.dataset.provenance.tables import Table
from wdsbuild.errors import UsageError, redact
from wdsbuild.inspection.summary import unit_of
from wdsbuild.read.attributes import (
    BYTES,
    CELL,
    DROPPED,
    INTEGER,
    MEASURES,
    NUMBER,
    TEXT,
    TOKENS,
    Attribute,
    attribute_name,
)
from wdsbuild.read.find.ours import StoreFolder, is_dataset, is_store
from wdsbuild.rows import Array
from wdsbuild.store.manifest import OpenStore
from wdsbuild.store.tokens import TokenStore

Result = TypeVar("Result")

_REMOTE_PARTS = 8
"""How many parts are fetched side by side across a network."""
_OWN_COLUMNS = (TOKENS, BYTES, "source", "file", "split", "uses")
"""The columns of documents/ that serve as attributes, unless a kept field has the name."""


class Documents(NamedTuple):
    """The documents of one part."""

    columns: dict[str, Array]
    """By attribute. None and NaN are null."""
    tokens: Array
    cells: dict[str, Array]
    """Of the attributes that were asked for as cells, those that a store has from CSV, as that spelled them."""

    def only(self, which: Array) -> "Documents":
        columns, cells = ({name: column[which] for name, column in own.items()} for own in (self.columns, self.cells))
        return Documents(columns, self.tokens[which], cells)


class Records(NamedTuple):
    """The records of one part, whatever their fate."""

    values: Array
    is_kept: Array


class Population(ABC):
    url: str
    description: str
    """For messages, as in "The store web"."""
    parts: int
    unit = "tokens"
    attributes: dict[str, str]
    """The type of each that was kept, or that a step added."""
    types: dict[str, str]
    """As `attributes`, with those that are always there."""
    total_records: int
    repeated_tokens = 0
    """Those of the further uses of its documents, which are not counted."""

    def documents(self, names: Collection[str], as_cells: Collection[str] = ()) -> Iterator[Documents]:
        return self._map(partial(self._documents, names, as_cells), range(self.parts))

    def totals(self) -> list[int]:
        """The tokens and the documents."""
        by_part = [(int(part.tokens.sum()), len(part.tokens)) for part in self.documents(())]
        return [sum(counts) for counts in zip((0, 0), *by_part)]

    def records(self, name: str, stride: int) -> Iterator[Records]:
        """One of `attributes`, in one part out of every `stride`."""
        return self._map(partial(self._records, name), range(0, self.parts, stride))

    def _map(self, read: Callable[[int], Result], parts: Sequence[int]) -> Iterator[Result]:
        step = 1 if storage.is_local(self.url) else _REMOTE_PARTS
        for start in range(0, len(parts), step):
            yield from storage.map_reads(self.url, read, parts[start : start + step])

    @abstractmethod
    def _documents(self, names: Collection[str], as_cells: Collection[str], part: int) -> Documents: ...

    @abstractmethod
    def _records(self, name: str, part: int) -> Records: ...


class StorePopulation(Population):
    """A part is a section."""

    def __init__(self, stores: Sequence[OpenStore], name: str) -> None:
        self._store = TokenStore.concat([store.tokens for store in stores])
        self.url = stores[0].url
        self.description = f"The {'store' if len(stores) == 1 else 'folder of stores'} {name}"
        self.parts = len(self._store)
        self.attributes = self._store.attributes
        self.types = dict.fromkeys(MEASURES, INTEGER) | self.attributes
        self.total_records = self._store.total("records")

    def totals(self) -> list[int]:
        return [self._store.total("tokens"), self._store.total("documents")]

    def _documents(self, names: Collection[str], as_cells: Collection[str], part: int) -> Documents:
        section = self._store[part : part + 1]
        columns = {name: _array_of(section.attribute(name)) for name in names}
        cells = {name: _array_of(section.attribute(name, TEXT)) for name in as_cells if self._are_cells(name)}
        return Documents(columns, section.measure(TOKENS).values, cells)

    def _are_cells(self, name: str) -> bool:
        forms = [form for form in self._store.forms.get(name, ()) if not form.endswith(DROPPED)]
        return bool(forms) and all(form.endswith(CELL) for form in forms)

    def _records(self, name: str, part: int) -> Records:
        kind = self.attributes[name]
        kept = self._store[part : part + 1].attribute(name)
        section = self._store.open(part)
        dropped = list(section.dropped_values(name, kind).values()) if name in section.summary.attributes else []
        total = int(self._store.sections["records"][part])
        unknown = Attribute.nulls(total - len(kept) - len(dropped), kind)
        values = Attribute.concat([kept, Attribute.of(dropped, kind), unknown], kind)
        return Records(_array_of(values), np.arange(total) < len(kept))


def _array_of(attribute: Attribute) -> Array:
    if attribute.type == TEXT:
        texts: Array = np.array([*attribute.texts, None], object)[attribute.values]
        return texts
    if attribute.is_valid.all():
        return attribute.values
    if attribute.type == NUMBER:
        return np.where(attribute.is_valid, attribute.values, np.nan)
    return np.array(attribute.tolist(), object)


class DatasetPopulation(Population):
    """A part is a volume. The documents are the kept ones, and their tokens those that the shards hold, each once."""

    def __init__(self, dataset: OpenDataset, name: str) -> None:
        self._dataset = dataset
        self._tables = [
            Table(dataset.url, DOCUMENTS.format(number), volume.documents)
            for number, volume in enumerate(indexes.load(dataset.url, dataset.manifest).volumes)
        ]
        with dataset.reading():
            types = self._tables[0].types()
        kept = {attribute: column for column in types if (attribute := attribute_name(column))}
        self._column_of = {column: column for column in _OWN_COLUMNS if column in types} | kept
        self.url = dataset.url
        self.description = f"The dataset {name}"
        self.parts = len(self._tables)
        self.unit = unit_of(dataset.manifest)
        self.types = {attribute: types[column] for attribute, column in self._column_of.items()}
        self.attributes = {attribute: self.types[attribute] for attribute in kept}
        self.total_records = dataset.manifest.ledger.documents.read
        self.repeated_tokens = dataset.manifest.ledger.tokens.repeated

    def _documents(self, names: Collection[str], as_cells: Collection[str], part: int) -> Documents:
        columns, is_kept = self._read(part, ["used", *(self._column_of[name] for name in names)])
        return Documents({name: columns[self._column_of[name]] for name in names}, columns["used"], {}).only(is_kept)

    def _records(self, name: str, part: int) -> Records:
        columns, is_kept = self._read(part, [self._column_of[name]])
        return Records(columns[self._column_of[name]], is_kept)

    def _read(self, part: int, names: Sequence[str]) -> tuple[dict[str, Array], Array]:
        """Some columns, and whether each record was kept."""
        with self._dataset.reading():
            columns = self._tables[part].columns("fate", *names)
        return columns, columns["fate"] == "kept"


def population_at(path: str) -> Population:
    """Of a dataset, a store, or the stores in a folder."""
    url = storage.absolute(path)
    name = redact(path)
    if is_store(url):
        return StorePopulation([OpenStore.at(url, name)], name)
    if is_dataset(url) or storage.is_http(url):  # A server lists no folder.
        return DatasetPopulation(OpenDataset.at(url), name)
    return StorePopulation(_stores_in(path), name)


def _stores_in(folder: str) -> list[OpenStore]:
    from wdsbuild.read.find.given import find_files

    found = find_files(folder)[0]
    stores = [OpenStore.at(one.url, one.name) for one in found if isinstance(one, StoreFolder) and one.url]
    if not stores or len(stores) < len(found):
        raise UsageError(
            f"{redact(folder)} is no dataset, store or folder of stores. "
            "To count text, make a store of it first: `wdsbuild tokenize`, with --keep for the fields to count by."
        )
    first = stores[0].manifest.tokenizer
    for store in stores:
        own = store.manifest.tokenizer
        if (own.files or own.name) != (first.files or first.name):
            raise UsageError(f"{stores[0].name} and {store.name} have different tokenizers. Count each by itself.")
    return stores
