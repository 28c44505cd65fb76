"""Pieces say which tokens of which document make each sample. `fill` copies them there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from wdsbuild.rows import IDS, MASK, SEGMENTS, Array, Rows, gather, offsets_of, segment_dtype


@dataclass(frozen=True)
class Pieces:
    """Stretches of documents, one for each index of these arrays, sorted by `sample` and then by `start`."""

    sample: Array
    start: Array
    """Where the piece starts within its sample."""
    document: Array
    offset: Array
    """Where the piece starts within its document."""
    length: Array

    @classmethod
    def end_to_end(cls, sample: Array, document: Array, offset: Array, length: Array) -> "Pieces":
        """Pieces that follow one another from the start of each sample."""
        positions = offsets_of(length)
        first_of_its_sample = np.searchsorted(sample, sample)
        start = positions[:-1] - positions[first_of_its_sample]
        return cls(sample, start, document, offset, length)

    @classmethod
    def concat(cls, several: Sequence["Pieces"]) -> "Pieces":
        none = np.zeros(0, np.int64)
        return cls(*(np.concatenate([none, *(getattr(one, field.name) for one in several)]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.sample)

    def __getitem__(self, which: slice | Array) -> "Pieces":
        return Pieces(*(getattr(self, field.name)[which] for field in fields(self)))

    @property
    def samples(self) -> int:
        """How many samples the pieces make."""
        return int(self.sample[-1]) + 1 if len(self) else 0

    def of_samples(self, first: int, last: int) -> "Pieces":
        """The pieces of the samples from `first` up to `last`, with those samples renumbered from 0."""
        own = self[slice(*np.searchsorted(self.sample, [first, last]))]
        return replace(own, sample=own.sample - first)


@dataclass(frozen=True)
class SampleShape:
    """What the pieces are copied into."""

    width: int | None
    """Tokens in every sample. With None, a sample is as long as its pieces."""
    masks: bool = False
    """Whether samples get segment ids and a loss mask."""
    pad_id: int = 0


def fill(documents: Rows, pieces: Pieces, shape: SampleShape) -> Rows:
    """Copy every column of `documents` into samples. Padding has the pad id, and 0 in every other column.

    >>> documents = Rows({IDS: np.array([1, 2, 3, 4, 5])}, lengths=np.array([2, 3]))
    >>> pieces = Pieces.end_to_end(*np.array([[0, 1], [1, 0], [0, 0], [3, 2]]))
    >>> samples = fill(documents, pieces, SampleShape(width=4, masks=True, pad_id=9))
    >>> samples.matrix(IDS).tolist(), samples.matrix(MASK).tolist()
    ([[3, 4, 5, 9], [1, 2, 9, 9]], [[1, 1, 1, 0], [1, 1, 0, 0]])
    """
    if shape.width is None:
        lengths = np.bincount(pieces.sample, pieces.length).astype(np.int64)
    else:
        lengths = np.full(pieces.samples, shape.width, np.int64)
    offsets = offsets_of(lengths)
    read_at = documents.offsets[pieces.document] + pieces.offset
    write_at = offsets[pieces.sample] + pieces.start
    size = int(offsets[-1])
    columns = _copy(documents.columns, read_at, write_at, pieces.length, size, shape.pad_id)
    if shape.masks:
        segments = _segments(pieces, write_at, size, segment_dtype(shape.width))
        columns[SEGMENTS] = segments
        if MASK not in columns:
            columns[MASK] = (segments != 0).view(np.uint8)
    return Rows(columns, lengths)


def _copy(
    columns: Mapping[str, Array], read_at: Array, write_at: Array, lengths: Array, size: int, pad_id: int
) -> dict[str, Array]:
    """Columns of `size` values, in which each piece is copied from its `read_at` to its `write_at`."""
    if lengths.sum() == size:  # There is no padding.
        return {name: gather(column, read_at, lengths) for name, column in columns.items()}
    moves = list(zip(read_at.tolist(), write_at.tolist(), lengths.tolist()))
    padded = {}
    for name, column in columns.items():
        values = np.full(size, pad_id if name == IDS else 0, column.dtype)
        for start, place, length in moves:
            values[place : place + length] = column[start : start + length]
        padded[name] = values
    return padded


def _segments(pieces: Pieces, write_at: Array, size: int, dtype: str) -> Array:
    """1, 2, … for the pieces of each sample, and 0 for the padding before, between and after them."""
    # Stretches alternate: padding, piece, padding, …, padding. Any padding may be empty.
    numbers = np.zeros(2 * len(pieces) + 1, dtype)
    numbers[1::2] = np.arange(1, len(pieces) + 1) - np.searchsorted(pieces.sample, pieces.sample)
    edges = np.column_stack([write_at, write_at + pieces.length]).reshape(-1)
    return np.repeat(numbers, np.diff(edges, prepend=0, append=size))
