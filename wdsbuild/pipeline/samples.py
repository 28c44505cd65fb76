"""A split's samples, of which any range can be read: packed for each source, then mixed, then shuffled."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Protocol, Self

import numpy as np

from wdsbuild.containers.layout import Layout
from wdsbuild.execution.exchange import Buckets, Keyed, exchange, task_size
from wdsbuild.execution.runner import Runner
from wdsbuild.pack import mixing
from wdsbuild.pack.buffer import Buffer
from wdsbuild.pack.packers import Packer, concat
from wdsbuild.pack.permutation import Permutation
from wdsbuild.pack.pieces import Pieces, SampleShape, fill
from wdsbuild.rows import Array, RowCursor, Rows
from wdsbuild.select.kept import KeptDocuments

# Every class here has a count and reads any range, and one wraps another.
#
# KeptDocuments ─▶ PackedSamples ─▶ MixedSamples ─▶ ShuffledSamples


TYPICAL_WIDTH = 2048
"""Stands for the width of samples that differ in length, where only a rough size is needed."""

_TOKENS_AT_A_TIME = 1 << 18


class Samples(Protocol):
    @property
    def count(self) -> int: ...

    def around(self, start: int, stop: int) -> Self:
        """Just what `read` needs for these samples, to send to a worker."""

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        """The samples from `start` up to `stop`, some at a time."""


def samples_per_batch(width: int | None) -> int:
    """How many samples to handle at once, so that they stay in the processor's cache."""
    return max(1, _TOKENS_AT_A_TIME // (width or TYPICAL_WIDTH))


# One source's samples. Any range of them can be made from the token store without the others.


READ_TOKENS = 1 << 21


@dataclass(frozen=True)
class PackedSamples(ABC):
    documents: KeptDocuments
    shape: SampleShape
    count: int
    tokens: int
    """How many of the documents' tokens are in the samples."""

    @property
    @abstractmethod
    def before_tail(self) -> int:
        """How many of the samples hold any token that is not in the tail."""

    @abstractmethod
    def tokens_in(self, samples: int) -> int:
        """The documents' tokens in so many of the first samples."""

    def head(self, count: int) -> Self:
        """The first `count` samples."""
        return replace(self, count=count, tokens=self.tokens_in(count))

    @abstractmethod
    def around(self, start: int, stop: int) -> Self: ...

    @abstractmethod
    def read(self, start: int, stop: int) -> Iterator[Rows]: ...

    @abstractmethod
    def around_positions(self, start: int, stop: int) -> Self:
        """Just what `pieces` needs for these positions, to send to a worker."""

    @abstractmethod
    def pieces(self, start: int, stop: int) -> Iterator[Pieces]:
        """The pieces of the documents that start between two positions. Each names its document by its number."""


@dataclass(frozen=True)
class ConcatenatedSamples(PackedSamples):
    """Sample n is the n-th run of `width` tokens. This serves no-wrap too, whose documents come already cut."""

    width: int

    @property
    def before_tail(self) -> int:
        return -(-self.documents.tail // self.width)

    def tokens_in(self, samples: int) -> int:
        return min(samples * self.width, self.tokens)

    def around(self, start: int, stop: int) -> Self:
        return self.around_positions(start * self.width, stop * self.width)

    def around_positions(self, start: int, stop: int) -> Self:
        return replace(self, documents=self.documents.around(start, stop))

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        buffer = Buffer(self.width)
        for documents in self._documents_between(start * self.width, stop * self.width):
            buffer.add_rows(documents)
            if len(buffer) >= self.width:
                yield from buffer.take_rows(masks=self.shape.masks).slices(samples_per_batch(self.width))
        if len(buffer):
            yield buffer.take_rows(masks=self.shape.masks, pad_id=self.shape.pad_id)

    def pieces(self, start: int, stop: int) -> Iterator[Pieces]:
        extents = self.documents.starting_between(start, stop)
        if len(extents):
            pieces = concat(extents.length, self.width, int(extents.position[0]))
            yield replace(pieces, document=extents.number[pieces.document])[pieces.sample < self.count]

    def _documents_between(self, start: int, stop: int) -> Iterator[Rows]:
        """Long documents come in several rows, cut only where a sample ends anyway."""
        step = max(1, READ_TOKENS // self.width) * self.width
        for extents in self.documents.by_section(start, stop):
            first = max(start, int(extents.position[0]))
            last = min(stop, int(extents.position[-1] + extents.length[-1]))
            for cut in range(first - (first - start) % step, last, step):
                if len(inside := extents.clipped(cut, min(cut + step, last))):
                    yield self.documents.read(inside)


@dataclass(frozen=True)
class WindowedSamples(PackedSamples):
    """The documents that start in one window of tokens are packed together, and apart from all others."""

    packer: Packer
    window_tokens: int
    first_samples: Array
    """Each window's first sample, from `first_window` on, and then the end."""
    first_window: int = 0

    @property
    def before_tail(self) -> int:
        return int(self.first_samples[-(-self.documents.tail // self.window_tokens)])

    def tokens_in(self, samples: int) -> int:
        return self.tokens - sum(int(tokens[max(samples - first, 0) :].sum()) for first, tokens in self._last(samples))

    def samples_within(self, tokens: int) -> int:
        """How many of the first samples hold at most so many tokens. Those before the tail must."""
        room = tokens - self.tokens_in(self.before_tail)
        for first, sizes in self._last(self.before_tail):
            ends = sizes.cumsum()
            if ends[-1] > room:
                return first + int(np.searchsorted(ends, room, "right"))
            room -= int(ends[-1])
        return self.count

    def _last(self, start: int) -> Iterator[tuple[int, Array]]:
        """For each window that has a sample from `start` on: its first sample, and the tokens of each sample."""
        for position, first, _ in self.around(start, self.count).windows() if start < self.count else ():
            pieces = self.packer(self.documents.starting_between(position, position + self.window_tokens).length)
            yield first, np.bincount(pieces.sample, pieces.length).astype(np.int64)

    def around(self, start: int, stop: int) -> Self:
        first = int(np.searchsorted(self.first_samples, start, "right")) - 1
        last = int(np.searchsorted(self.first_samples, stop))
        return self._only_windows(self.first_window + first, self.first_window + last)

    def around_positions(self, start: int, stop: int) -> Self:
        return self._only_windows(start // self.window_tokens, -(-stop // self.window_tokens))

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        step = samples_per_batch(self.shape.width)
        for position, first, last in self.around(start, stop).windows():
            extents = self.documents.starting_between(position, position + self.window_tokens)
            pieces = self.packer(extents.length).of_samples(max(start - first, 0), min(stop, last) - first)
            needed, indexes = np.unique(pieces.document, return_inverse=True)
            documents = self.documents.read(extents[needed])
            pieces = replace(pieces, document=indexes)
            for sample in range(0, pieces.samples, step):
                yield fill(documents, pieces.of_samples(sample, sample + step), self.shape)

    def pieces(self, start: int, stop: int) -> Iterator[Pieces]:
        for position, first, _ in self.around_positions(start, stop).windows():
            extents = self.documents.starting_between(position, position + self.window_tokens)
            pieces = self.packer(extents.length)
            positions = extents.position[pieces.document]
            numbered = replace(pieces, sample=pieces.sample + first, document=extents.number[pieces.document])
            yield numbered[(start <= positions) & (positions < stop) & (numbered.sample < self.count)]

    def windows(self) -> Iterator[tuple[int, int, int]]:
        """For each window that has samples: its position, its first sample, and the end of its samples."""
        for window, (first, last) in enumerate(pairwise(self.first_samples.tolist()), self.first_window):
            if first < last:
                yield window * self.window_tokens, first, last

    def _only_windows(self, first: int, last: int) -> Self:
        return replace(
            self,
            documents=self.documents.around(first * self.window_tokens, last * self.window_tokens),
            first_samples=self.first_samples[first - self.first_window : last - self.first_window + 1],
            first_window=first,
        )


# A split's samples before any shuffle: those of each source, evenly interleaved or end to end.


@dataclass(frozen=True)
class MixedSamples:
    sources: list[PackedSamples]
    interleaved: bool = True
    """If not, the sources follow one another."""

    @property
    def counts(self) -> list[int]:
        """How many samples each source gives."""
        return [source.count for source in self.sources]

    @property
    def count(self) -> int:
        return sum(self.counts)

    def around(self, start: int, stop: int) -> Self:
        ranges = zip(self.sources, self._draws(start, stop))
        return replace(
            self, sources=[source.around(*((own.start, own.stop) if own else (0, 0))) for source, own in ranges]
        )

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        ranges = zip(self.sources, self._draws(start, stop))
        chosen = [source.read(own.start, own.stop) if own else iter(()) for source, own in ranges]
        if len(chosen) == 1 or not self.interleaved:
            yield from chain.from_iterable(chosen)
            return
        cursors = [RowCursor(samples) for samples in chosen]
        step = samples_per_batch(self.sources[0].shape.width)
        for first in range(start, stop, step):
            sources, draws = mixing.interleave(self.counts, first, min(first + step, stop))
            by_source = Rows.concat([cursor.take(len(own)) for cursor, own in zip(cursors, draws) if own])
            yield by_source.take(np.argsort(np.argsort(sources, kind="stable")))

    def _draws(self, start: int, stop: int) -> list[range]:
        """Which of its samples each source gives between these samples of the split."""
        arrange = mixing.interleave if self.interleaved else mixing.end_to_end
        _, firsts = arrange(self.counts, start, start)
        _, lasts = arrange(self.counts, stop, stop)
        return [range(first.start, last.start) for first, last in zip(firsts, lasts)]


# --shuffle: each sample goes through the exchange to the place that a seeded permutation gives it.


_BOOKKEEPING_BYTES = 48
"""For each sample in a task: its key, its length and its place in a sort."""


@dataclass(frozen=True)
class ShuffledSamples:
    buckets: Buckets
    cuts: Array
    """Each bucket's first sample, and then the end."""
    width: int | None

    @property
    def count(self) -> int:
        return int(self.cuts[-1])

    def around(self, start: int, stop: int) -> Self:
        near = self.buckets_between(start, stop)
        return replace(self, buckets=self.buckets.around(near.start, near.stop))

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        step = samples_per_batch(self.width)
        for bucket in self.buckets_between(start, stop):
            places, samples = self.buckets.read(bucket)
            wanted = np.argsort(places)[max(start - self.cuts[bucket], 0) : stop - self.cuts[bucket]]
            for first in range(0, len(wanted), step):
                yield samples.take(wanted[first : first + step])
            del samples

    def buckets_between(self, start: int, stop: int) -> range:
        return range(int(np.searchsorted(self.cuts, start, "right")) - 1, int(np.searchsorted(self.cuts, stop)))


def shuffle(
    runner: Runner, samples: Samples, permutation: Permutation, layout: Layout, typical_length: int, shard_starts: Array
) -> ShuffledSamples:
    sample_bytes = typical_length * layout.token_bytes + (layout.field_bytes or 0) + _BOOKKEEPING_BYTES
    step = max(1, task_size(runner.task_bytes, samples.count * sample_bytes) // sample_bytes)
    ranges = pairwise([*range(0, samples.count, step), samples.count])
    producers = [
        partial(_placed, samples.around(start, stop), start, stop, permutation, runner.task_bytes)
        for start, stop in ranges
    ]
    cuts = _bucket_cuts(shard_starts, step)
    buckets = exchange(runner, "shuffle", f"shuffle-{runner.task_bytes}", producers, cuts, layout.columns)
    return ShuffledSamples(buckets, cuts, layout.length)


def _bucket_cuts(shard_starts: Array, most_samples: int) -> Array:
    """No bucket reaches into two shards."""
    cuts = []
    for start, stop in pairwise(shard_starts.tolist()):
        buckets = -(-(stop - start) // most_samples)
        cuts += [start + (stop - start) * bucket // buckets for bucket in range(buckets)]
    return np.array([*cuts, shard_starts[-1]])


def _placed(samples: Samples, start: int, stop: int, permutation: Permutation, most_bytes: int) -> Iterator[Keyed]:
    """The samples with their new places. They come as one lot, unless these are far longer than most."""
    held: list[Rows] = []
    held_bytes = 0
    end = start
    for rows in samples.read(start, stop):
        held.append(rows)
        held_bytes += rows.nbytes
        end += len(rows)
        if end == stop or held_bytes > most_bytes:
            lot = Rows.concat(held)
            held = []
            held_bytes = 0
            yield permutation(np.arange(end - len(lot), end)), lot
