"""Counts the samples that each source has for each split. No token is read until a shard is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wdsbuild.containers.layout import Layout
from wdsbuild.execution.runner import Runner
from wdsbuild.options.table import Recipe
from wdsbuild.pack.packers import PACKERS, Packer, no_wrap, one_per_sample
from wdsbuild.pack.pieces import SampleShape
from wdsbuild.pipeline.samples import TYPICAL_WIDTH, ConcatenatedSamples, PackedSamples, WindowedSamples
from wdsbuild.rows import Array, offsets_of
from wdsbuild.select.kept import KeptDocuments
from wdsbuild.select.routing import Route
from wdsbuild.select.selection import Selection


@dataclass(frozen=True)
class PackConfig:
    """How the documents of one split fill its samples."""

    shape: SampleShape
    packer: Packer | None
    """None for concatenation."""
    wraps: bool
    """Whether a concatenated document may run on into the next sample."""
    pads_remainder: bool
    pads_each: bool
    """Whether each document is padded to a sample of its own."""

    @classmethod
    def of(cls, recipe: Recipe, layout: Layout, pad_id: int) -> "PackConfig":
        packer = PACKERS[recipe.pack](recipe) if recipe.pack in PACKERS else None
        return cls(
            shape=SampleShape(layout.length, layout.masks, pad_id),
            packer=one_per_sample if layout.length is None else packer,
            wraps=recipe.pack != "no-wrap",
            pads_remainder=recipe.remainder == "pad",
            pads_each=recipe.pack == "pad",
        )


def window_tokens(width: int) -> int:
    """Windows go by tokens rather than documents, so that a corpus of books needs no more memory than one of posts."""
    return max(min(4096 * width, 1 << 24), 64 * width)


def pack_all(
    runner: Runner, selection: Selection, routes: Sequence[Route], packing: Mapping[str, PackConfig]
) -> dict[str, list[PackedSamples]]:
    """For each split, the samples of each source that can reach it. `routes` has an entry for each source."""
    with runner.progress.activity("ordering documents"):
        kept = {
            split: [
                KeptDocuments.of(runner, selection, source, split)
                for source, route in enumerate(routes)
                if split in route.splits
            ]
            for split in selection.splits
        }
    with runner.progress.activity("packing", sum(own.tokens for split in kept for own in kept[split]), "tokens"):
        return {split: [pack(runner, own, packing[split]) for own in kept[split]] for split in kept}


def pack(runner: Runner, documents: KeptDocuments, packing: PackConfig) -> PackedSamples:
    if packing.packer:
        return _windowed(runner, documents, packing.packer, packing.shape)
    width = packing.shape.width
    assert width is not None
    if not packing.wraps:
        documents = without_overflow(runner, documents, width)
    else:
        runner.progress.advance(documents.tokens)
    remainder = 0 if packing.pads_remainder else documents.tokens % width
    tokens = documents.tokens - remainder
    return ConcatenatedSamples(documents, packing.shape, -(-tokens // width), tokens, width)


def _windowed(runner: Runner, documents: KeptDocuments, packer: Packer, shape: SampleShape) -> WindowedSamples:
    size = window_tokens(shape.width or TYPICAL_WIDTH)
    documents = documents.with_laps_apart(size)  # So that no sample holds a document twice.
    starts = range(0, documents.end, size)
    calls = (partial(_count_samples, documents.around(start, start + size), packer, start, size) for start in starts)
    counts = runner.map("pack", calls, len(starts), lambda _: runner.progress.advance(documents.tokens / len(starts)))
    firsts = offsets_of(counts)
    return WindowedSamples(documents, shape, int(firsts[-1]), documents.tokens, packer, size, firsts)


def _count_samples(documents: KeptDocuments, packer: Packer, start: int, size: int) -> int:
    lengths = documents.starting_between(start, start + size).length
    return packer(lengths).samples if len(lengths) else 0


# --pack no-wrap, counted by tasks.
#
# Where a document is cut depends on all before it. But a run of documents ends in a way that depends only on which of
# them fills the first sample. So one round of tasks finds each possible ending, the driver chains them, and a second
# round counts the tokens.


def without_overflow(runner: Runner, documents: KeptDocuments, width: int) -> KeptDocuments:
    """The documents, each cut at the end of the sample that it starts in."""
    runs = documents.in_runs(runner.task_bytes)

    def advance(_: object) -> None:
        runner.progress.advance(documents.tokens / (2 * len(runs) - 1))  # The first round leaves out the last run.

    endings = runner.map("pack", (partial(_endings_of, run, width) for run in runs[:-1]), len(runs) - 1, advance)
    filled = [0]  # For each run, the tokens that are in its first sample before it.
    for ending in endings:
        filled.append(ending.after(filled[-1]))
    calls = (partial(_count, run, width, own) for run, own in zip(runs, filled))
    tokens = np.array([own for counted in runner.map("pack", calls, len(runs), advance) for own in counted], np.int64)
    return documents.cut_at(width, tokens)


@dataclass(frozen=True)
class Endings:
    """How full a run of documents leaves its last sample.

    >>> endings = Endings.of(np.array([5, 5, 3]), width=8)
    >>> [endings.after(filled) for filled in (0, 2, 3)]
    [3, 3, 0]
    """

    width: int
    ends: Array
    """Where each document ends that may fill the first sample."""
    left: Array
    """The tokens in the last sample, if that document does."""

    @classmethod
    def of(cls, lengths: Array, width: int) -> "Endings":
        edges = offsets_of(lengths)
        # For a sample that starts with each document: the one that starts the next sample, or itself if there is none.
        following = np.searchsorted(edges, edges + width)
        last = np.where(following < len(edges), following, np.arange(len(edges)))
        while not np.array_equal(further := last[last], last):
            last = further
        candidates = slice(1, int(following[0]) + 1)
        return cls(width, edges[candidates].copy(), edges[-1] - edges[last[candidates]])

    def after(self, filled: int) -> int:
        """Given the tokens that are in the first sample before the run."""
        filler = int(np.searchsorted(self.ends, self.width - filled))
        return int(self.left[filler] if filler < len(self.ends) else filled + self.ends[-1])


def _endings_of(run: KeptDocuments, width: int) -> Endings:
    return Endings.of(np.concatenate(run.lengths()), width)


def _count(run: KeptDocuments, width: int, position: int) -> list[int]:
    """The tokens that each entry keeps."""
    tokens = []
    for lengths in run.lengths():
        tokens.append(int(no_wrap(lengths, width, position).sum()))
        position += tokens[-1]
    return tokens
