"""--tokenizer none: each document's id and attributes, which are written beside its text."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np

from wdsbuild.containers.layout import TEXTS, text_rows, texts_and_fields
from wdsbuild.execution.runner import Runner
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.plan import Planner
from wdsbuild.pipeline.samples import PackedSamples, WindowedSamples, samples_per_batch
from wdsbuild.pipeline.source import Source
from wdsbuild.read.attributes import NULL, TEXT, Attribute
from wdsbuild.read.batch import SCALARS
from wdsbuild.read.formats.shards import to_json
from wdsbuild.read.pages import is_crawl
from wdsbuild.rows import Array, Rows, offsets_of
from wdsbuild.select.kept import Extents
from wdsbuild.store.columns import HASH, LENGTH
from wdsbuild.store.tokens import TokenStore, attribute_types

ID = "id"

_SECTIONS_IN_A_TASK = 8
_CLASHING = re.compile("(field_)*(id|text)")

Packed = dict[str, list[PackedSamples]]
"""Each split's samples, by source."""


def _sources_with_fields(job: Job) -> list[Source]:
    """If any source of whole texts has an id or an attribute, all of them: the splits must have the same columns."""
    if not job.recipe.stores_text or job.recipe.concat_text:
        return []
    sources = [source for source in job.sources if not source.is_raw]
    has_fields = any(source.reading.id_key or _is_crawl(source) or _attributes_of(source) for source in sources)
    return sources if has_fields else []


def _attributes_of(source: Source) -> list[str]:
    computed = [name for name, kind in source.parser.attributes.items() if kind in SCALARS]
    return [*source.parser.kept_fields, *computed]


def _field_name(attribute: str) -> str:
    """As in documents/, an attribute gives way to a column of our own.

    >>> _field_name("score"), _field_name("id")
    ('score', 'field_id')
    """
    return f"field_{attribute}" if _CLASHING.fullmatch(attribute) else attribute


def read_ids(job: Job) -> None:
    """In a crawl and where ids are written, read the field `id` unless --id-key names another."""
    for source in [*filter(_is_crawl, job.sources), *_sources_with_fields(job)]:
        reading = source.parser.reading
        source.parser = replace(source.parser, reading=reading.replace(id_key=reading.id_key or ID))


def _is_crawl(source: Source) -> bool:
    return any(map(is_crawl, source.files))


def with_fields(runner: Runner, job: Job, planner: Planner, packed: Packed) -> tuple[Planner, Packed]:
    """A planner whose layouts have the fields, and samples that hold them. Without fields, those that were given."""
    sources = _sources_with_fields(job)
    if not sources:
        return planner, packed
    splits = [split for split in packed if planner.layouts[split].kind is TEXTS]
    stores = {own.documents.source: own.documents.store for split in splits for own in packed[split]}
    found = attribute_types(list(stores.values()))
    attributes = {name: found.get(name, NULL) for source in sources for name in _attributes_of(source)}
    fields = Fields(attributes)
    tasks = (
        partial(_longest, fields, store[first : first + _SECTIONS_IN_A_TASK])
        for store in stores.values()
        for first in range(0, len(store), _SECTIONS_IN_A_TASK)
    )
    longest = max((size for _, size in runner.executor.run(tasks)), default=1)
    types = ((ID, TEXT), *((_field_name(name), kind) for name, kind in attributes.items()))
    layouts = {
        split: msgspec.structs.replace(layout, fields=types, field_bytes=longest) if split in splits else layout
        for split, layout in planner.layouts.items()
    }
    described: Packed = {split: [SamplesWithFields.of(own, fields) for own in packed[split]] for split in splits}
    return replace(planner, layouts=layouts), packed | described


@dataclass(frozen=True)
class Fields:
    """How the fields of documents are read from their store."""

    attributes: Mapping[str, str]
    """The type of each attribute of the dataset. A source that lacks one has nulls."""

    def of(self, section: TokenStore, documents: Array) -> list[bytes]:
        """A JSON object for each of these documents of a store that has one section.

        A document without an id gets the hash of its text, which does not depend on the file that it is in.
        """
        opened = section.open(0)
        records = opened.records()
        ids = [records.ids[position] for position in records.document_positions()[documents].tolist()]
        if None in ids:
            hashes = opened.documents(HASH)[0].reshape(-1, 2)[documents].tolist()
            ids = [f"{high:016x}{low:016x}" if id is None else id for id, (high, low) in zip(ids, hashes)]
        names = [ID, *map(_field_name, self.attributes)]
        columns = [_values(section, name, kind)[documents].tolist() for name, kind in self.attributes.items()]
        return [to_json(dict(zip(names, row))) for row in zip(ids, *columns)]


def _values(store: TokenStore, name: str, kind: str) -> Attribute:
    """Nulls if the store lacks the attribute, even if it is named as a measure is."""
    return store.attribute(name, kind) if name in store.attributes else Attribute.nulls(store.total("documents"), kind)


def _longest(fields: Fields, store: TokenStore) -> Iterator[int]:
    """The size of the longest fields in each section."""
    for index, count in enumerate(store.sections["documents"].tolist()):
        if count:
            yield max(map(len, fields.of(store[index : index + 1], np.arange(count))))


@dataclass(frozen=True, kw_only=True)
class SamplesWithFields(WindowedSamples):
    """Each sample is a document's text, and then its fields."""

    fields: Fields

    @classmethod
    def of(cls, samples: PackedSamples, fields: Fields) -> "SamplesWithFields":
        return cls(**vars(samples), fields=fields)

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        for position, first, last in self.around(start, stop).windows():
            extents = self.documents.starting_between(position, position + self.window_tokens)
            wanted = extents[max(start - first, 0) : min(stop, last) - first]
            for run in np.split(np.arange(len(wanted)), np.flatnonzero(np.diff(wanted.section)) + 1):
                yield from self._rows(wanted[run]) if len(run) else ()

    def _rows(self, extents: Extents) -> Iterator[Rows]:
        """`extents` lie in one section."""
        section = self.documents.store[extents.section[:1]]
        starts = offsets_of(section.open(0).documents(LENGTH)[0])
        fields = self.fields.of(section, np.searchsorted(starts, extents.start, "right") - 1)
        texts = (text for text, _ in texts_and_fields(self.documents.read(extents)))
        return text_rows(zip(texts, fields)).slices(samples_per_batch(None))
