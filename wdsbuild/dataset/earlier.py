"""--after and --exclude: the datasets that a build goes on from."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from wdsbuild import storage
from wdsbuild.dataset.manifest import Manifest, for_manifest
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance import index as provenance
from wdsbuild.dataset.provenance.contents import VolumeTexts, are_comparable, texts_in
from wdsbuild.errors import NotFoundError, UsageError, redact
from wdsbuild.fingerprints import digest
from wdsbuild.options.table import TRAIN


@dataclass(frozen=True)
class Earlier:
    """A dataset that a build goes on from."""

    name: str
    url: str
    manifest: Manifest
    index: provenance.Index
    is_excluded: bool

    @classmethod
    def at(cls, url: str, *, is_excluded: bool = False, name: str | None = None) -> "Earlier":
        dataset = OpenDataset.at(url)
        index = provenance.load(dataset.url, dataset.manifest)
        return cls(storage.hostless(name or url), dataset.url, dataset.manifest, index, is_excluded)

    @property
    def index_url(self) -> str:
        return storage.join(self.url, provenance.INDEX)

    @property
    def fingerprint(self) -> str:
        return digest([(volume.hashes, volume.signatures) for volume in self.index.volumes], self.index.shards)

    def texts(self, *, trained: bool) -> list[VolumeTexts]:
        """Its documents in train, or else those in all other splits."""
        return texts_in(self.url, self.index, [name for name in self.index.splits if (name == TRAIN) == trained])

    def group_by(self, source: str) -> str | None:
        """Its --group-by: that of its mix's source of this name, or else the whole build's."""
        recipe = self.manifest.recipe
        names = (own.name for own in self.manifest.sources)
        own_options = dict(zip(names, recipe.get("source_options", ()))).get(for_manifest(source), {})
        field: str | None = (recipe | own_options).get("group_by")
        return field

    def grouped_texts(self, fields: Collection[str], *, trained: bool) -> list[tuple[VolumeTexts, str]]:
        """Those of its `texts` that it grouped by one of `fields`, each with that field."""
        sources = self.manifest.sources
        by_field = [
            (texts, self.group_by(sources[texts.volume.source].name if sources else ""))
            for texts in self.texts(trained=trained)
        ]
        return [(texts, field) for texts, field in by_field if field and field in fields]

    def link_from(self, out: str) -> provenance.Link:
        is_local = storage.is_local(self.url) and storage.is_local(out)
        place = os.path.relpath(os.path.realpath(self.url), os.path.realpath(out)) if is_local else redact(self.url)
        return provenance.Link(self.name, place, self.index.shards)


def open_earlier(after: Sequence[str], exclude: Sequence[str]) -> list[Earlier]:
    """The datasets that are named, and then all those that they went on from."""
    datasets = [Earlier.at(url) for url in after] + [Earlier.at(url, is_excluded=True) for url in exclude]
    for dataset in list(datasets):
        for link in dataset.index.earlier:
            if all(one.index.shards != link.shards for one in datasets):
                datasets.append(_follow(dataset, link))
    return datasets


def _follow(dataset: Earlier, link: provenance.Link) -> Earlier:
    url = link.place
    if storage.is_local(url) and storage.is_local(dataset.url):
        url = os.path.normpath(os.path.join(os.path.realpath(dataset.url), url))
    try:
        found = Earlier.at(url, name=link.name)
    except NotFoundError:
        found = None
    if found is None or found.index.shards != link.shards:
        raise UsageError(
            f"{dataset.name} went on from the dataset {link.name}, which is no longer at {url}. This build must keep "
            "apart from that one too. Name it with another --after where it lies now, or build it again."
        )
    return found


def check_comparable(earlier: Sequence[Earlier], near_dedup: Collection[bool], templates: Collection[str]) -> None:
    """Refuse an earlier dataset in which this build's documents could not be found.

    `near_dedup` has that option of each source, and `templates` the fingerprints of those that render examples.
    """
    for dataset in earlier:
        is_signed = [volume.signatures is not None for volume in dataset.index.volumes if volume.samples]
        if (any(near_dedup) and not any(is_signed)) or (all(near_dedup) and not all(is_signed)):
            raise UsageError(
                f"--near-dedup looks for near-copies of the documents of {dataset.name}, but that dataset lacks their "
                "MinHash signatures. Build it again with --near-dedup for all its sources, or pass --dedup here in "
                "place of --near-dedup, which keeps only exact copies apart."
            )
        if not are_comparable(templates, dataset.index.templates):
            raise UsageError(
                f"Examples are compared by their rendered text, and {dataset.name} rendered its own with another "
                "template, so those in common would not be found. Use the same template, system prompt and variables; "
                "or leave --after and --exclude out, and give both builds the same held-out file with --split."
            )
