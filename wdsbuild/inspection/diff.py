"""`wdsbuild diff`: how two datasets' recipes differ, and how many documents their splits have in common."""

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import TypedDict

import numpy as np

from wdsbuild.dataset.manifest import Manifest, as_dict
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance import index as provenance
from wdsbuild.dataset.provenance.contents import VolumeTexts, are_comparable, texts_in
from wdsbuild.errors import Error, printable, redact
from wdsbuild.execution.exchange import Keyed, exchange, key_of_hash
from wdsbuild.execution.executor import InProcess
from wdsbuild.execution.progress import Progress
from wdsbuild.execution.runner import Runner
from wdsbuild.execution.work import WorkDirectory
from wdsbuild.inspection.summary import table
from wdsbuild.options.table import TRAIN, Reading, Recipe, Runtime, flag_of
from wdsbuild.rows import Rows, even_cuts

_BUCKET_ENTRIES = 1 << 21


class Diff(TypedDict):
    options: dict[str, list[object]]
    """For each option that differs, its value in the first dataset and in the second."""
    shared: dict[str, dict[str, int]]
    """For each split of the first and each of the second, how many distinct texts both have a token of."""
    leaked: int
    """The sum of those counts where one split is train and the other is not."""


def diff(first_url: str, second_url: str) -> Diff:
    first = OpenDataset.at(first_url)
    second = OpenDataset.at(second_url)
    indexes = [provenance.load(dataset.url, dataset.manifest) for dataset in (first, second)]
    if not are_comparable(indexes[0].templates, indexes[1].templates):
        raise Error(
            f"Examples are compared by their rendered text, and {first_url} and {second_url} were rendered with "
            "different templates. Build one of them again with the other's template, and compare that."
        )
    with first.reading(), second.reading():
        shared = _shared(_texts_by_split(first, indexes[0]), _texts_by_split(second, indexes[1]))
    leaks = [count for one, row in shared.items() for other, count in row.items() if (one == TRAIN) != (other == TRAIN)]
    options = _options_of(first.manifest)
    others = _options_of(second.manifest)
    values = {name: [options.get(name), others.get(name)] for name in options | others}
    differing = {name: own for name, own in values.items() if own[0] != own[1]}
    return Diff(options=differing, shared=shared, leaked=sum(leaks))


def as_text(found: Diff, first: str, second: str) -> str:
    first = redact(first)
    second = redact(second)
    lines = ["The options are the same."]
    if found["options"]:
        lines = ["Options that differ:"]
        lines += [
            f"  {flag_of(name)}: {one!r} in {first}, {other!r} in {second}"
            for name, (one, other) in found["options"].items()
        ]
    header = ["", *(f"{second} {name}" for name in next(iter(found["shared"].values())))]
    rows = [[f"{first} {name}", *(f"{count:,}" for count in row.values())] for name, row in found["shared"].items()]
    lines += ["Documents in common:", *table([header, *rows])]
    if not found["leaked"]:
        lines.append("Neither trains on a document that the other holds out.")
    return printable("\n".join(lines))


def _options_of(manifest: Manifest) -> dict[str, object]:
    """The recipe. An option that is newer than the dataset has its default."""
    options = as_dict(Recipe().values() | Reading().values()) | manifest.recipe | {"split_seed": manifest.split_seed}
    return options | {"mix": {source.name: source.weight for source in manifest.sources}}


def _texts_by_split(dataset: OpenDataset, index: provenance.Index) -> dict[str, list[VolumeTexts]]:
    """Subsets are left out, since their documents are those of their origins."""
    splits = [name for name, split in dataset.manifest.splits.items() if split.subset_of is None]
    return {name: texts_in(dataset.url, index, [name]) for name in splits}


def _shared(first: dict[str, list[VolumeTexts]], second: dict[str, list[VolumeTexts]]) -> dict[str, dict[str, int]]:
    """The hashes are regrouped in a temporary folder, so that memory does not grow with the datasets."""
    splits = [*first.values(), *second.values()]
    producers = [partial(_entries, texts, number) for number, volumes in enumerate(splits) for texts in volumes]
    bucket_count = 1 + sum(texts.most for volumes in splits for texts in volumes) // _BUCKET_ENTRIES
    shared = {one: dict.fromkeys(second, 0) for one in first}
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(InProcess(), Progress(quiet=True), WorkDirectory(scratch), Runtime().memory)
        buckets = exchange(runner, "diff", "hashes", producers, even_cuts(bucket_count), {"entry": "u8"})
        for bucket in range(bucket_count):
            hashes, numbers = buckets.read(bucket)[1].columns["entry"].reshape(-1, 2).T
            by_split = [np.unique(hashes[numbers == number]) for number in range(len(splits))]
            for one, own in zip(first, by_split):
                for other, theirs in zip(second, by_split[len(first) :]):
                    shared[one][other] += len(np.intersect1d(own, theirs, assume_unique=True))
    return shared


def _entries(texts: VolumeTexts, split: int) -> Iterator[Keyed]:
    hashes = np.unique(texts.hashes())
    yield key_of_hash(hashes), Rows.of_matrices({"entry": np.column_stack([hashes, np.full_like(hashes, split)])})
