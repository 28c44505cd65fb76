"""Counts the samples that each source has for each split. No token is read until a shard is written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from wdsbuild.containers.layout import Layout
from wdsbuild.dataset.ledger import Losses
from wdsbuild.execution.runner import Runner
from wdsbuild.options.fields import Recipe
from wdsbuild.packing.packers import PACKERS, Packer, one_per_sample
from wdsbuild.packing.pieces import Frame
from wdsbuild.pipeline.no_wrap import without_overflow
from wdsbuild.pipeline.samples import TYPICAL_WIDTH
from wdsbuild.pipeline.samples.packed import Concatenated, Packed, Windowed
from wdsbuild.pipeline.select.kept import KeptDocuments
from wdsbuild.pipeline.select.route import Route
from wdsbuild.pipeline.select.selection import Selection
from wdsbuild.rows import offsets_of


@dataclass(frozen=True)
class Packing:
    """How the documents of one split fill its samples."""

    frame: Frame
    packer: Packer | None
    """None for concatenation."""
    wraps: bool
    """Whether a concatenated document may run on into the next sample."""
    pads_remainder: bool

    @classmethod
    def of(cls, recipe: Recipe, layout: Layout, pad_id: int) -> "Packing":
        packer = PACKERS[recipe.pack](recipe) if recipe.pack in PACKERS else None
        return cls(
            frame=Frame(layout.length, layout.masks, pad_id),
            packer=one_per_sample if layout.length is None else packer,
            wraps=recipe.pack != "no-wrap",
            pads_remainder=recipe.remainder == "pad",
        )


def window_tokens(width: int) -> int:
    """Windows go by tokens rather than documents, so that a corpus of books needs no more memory than one of posts."""
    return max(min(4096 * width, 1 << 24), 64 * width)


def pack_all(
    runner: Runner, selection: Selection, routes: Sequence[Route], packing: Mapping[str, Packing]
) -> dict[str, list[Packed]]:
    """For each split, the samples of each source that can reach it. `routes` has an entry for each source."""
    return {
        split: [
            _pack(runner, KeptDocuments.of(selection, runner.work, source, split), packing[split])
            for source, route in enumerate(routes)
            if split in route.splits
        ]
        for split in selection.splits
    }


def _pack(runner: Runner, documents: KeptDocuments, packing: Packing) -> Packed:
    if packing.packer:
        return _windowed(runner, documents, packing.packer, packing.frame)
    width = packing.frame.width
    assert width is not None
    losses = Losses()
    if not packing.wraps:
        whole_tokens = documents.tokens
        documents, losses.truncated_documents = without_overflow(runner, documents, width)
        losses.count("overflow", tokens=whole_tokens - documents.tokens)
    remainder = 0 if packing.pads_remainder else documents.tokens % width
    losses.count("remainder", tokens=remainder)
    tokens = documents.tokens - remainder
    return Concatenated(documents, packing.frame, -(-tokens // width), tokens, losses, width)


def _windowed(runner: Runner, documents: KeptDocuments, packer: Packer, frame: Frame) -> Windowed:
    size = window_tokens(frame.width or TYPICAL_WIDTH)
    starts = range(0, documents.tokens, size)
    tasks = (partial(_count_samples, documents.around(start, start + size), packer, start, size) for start in starts)
    counts = dict(runner.executor.run(tasks))
    firsts = offsets_of([counts[window] for window in range(len(starts))])
    return Windowed(documents, frame, int(firsts[-1]), documents.tokens, Losses(), packer, size, firsts)


def _count_samples(documents: KeptDocuments, packer: Packer, start: int, size: int) -> Iterator[int]:
    lengths = documents.starting_between(start, start + size).length
    yield packer(lengths).samples if len(lengths) else 0
