"""Rows of tokens, stored flat. A row is a document before packing, and a sample after it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

IDS = "input_ids"
SEGMENTS = "segment_ids"
MASK = "loss_mask"
SIDE = "side"
"""For each token of a preference pair, the index in PAIR_COLUMNS of the part that it belongs to."""
PAIR_COLUMNS = ("prompt_ids", "chosen_ids", "rejected_ids")


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    """Where each row starts, and then where the last one ends.

    >>> offsets_of([3, 1, 2]).tolist()
    [0, 3, 4, 6]
    """
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def even_cuts(ranges: int) -> Array:
    """The starts of so many equal ranges of 63-bit numbers, and then the end."""
    return np.array([number * (2**63 - 1) // ranges for number in range(ranges + 1)])


def mix64(values: Array) -> Array:
    """The SplitMix64 finalizer on uint64: every input bit reaches every output bit."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: Array = values ^ (values >> np.uint64(31))
    return mixed


def gather(flat: Array, starts: Array, lengths: Array) -> Array:
    """The given ranges of `flat`, end to end. Ranges that touch are copied as one; a single one is not copied."""
    if not len(starts):
        return flat[:0]
    stops = starts + lengths
    gaps = np.flatnonzero(starts[1:] != stops[:-1])
    runs = zip([int(starts[0]), *starts[gaps + 1].tolist()], [*stops[gaps].tolist(), int(stops[-1])])
    return join([flat[start:stop] for start, stop in runs])


def join(arrays: Sequence[Array]) -> Array:
    """The arrays end to end. A single one is not copied."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def segment_dtype(width: int | None) -> str:
    """The type of the segment ids in samples of `width` tokens. Samples of no fixed width hold one document."""
    return "uint16" if (width or 1) < 2**16 else "uint32"


@dataclass(frozen=True)
class Rows:
    """Each column holds every row's values end to end. `lengths` says how many belong to each row.

    >>> rows = Rows({IDS: np.array([1, 2, 3, 4, 5])}, lengths=np.array([2, 3]))
    >>> rows.row(1)[IDS].tolist()
    [3, 4, 5]
    """

    columns: dict[str, Array]
    lengths: Array

    @classmethod
    def of_matrices(cls, columns: dict[str, Array]) -> "Rows":
        count, width = next(iter(columns.values())).shape
        return cls({name: matrix.reshape(-1) for name, matrix in columns.items()}, np.full(count, width, np.int64))

    @classmethod
    def concat(cls, several: Sequence["Rows"]) -> "Rows":
        columns = {name: join([rows.columns[name] for rows in several]) for name in several[0].columns}
        return cls(columns, join([rows.lengths for rows in several]))

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def tokens(self) -> int:
        return int(self.offsets[-1])

    @property
    def nbytes(self) -> int:
        return self.lengths.nbytes + sum(column.nbytes for column in self.columns.values())

    @cached_property
    def offsets(self) -> Array:
        return offsets_of(self.lengths)

    @cached_property
    def width(self) -> int | None:
        """The rows' length, if they all have the same."""
        return int(self.lengths[0]) if len(self) and (self.lengths == self.lengths[0]).all() else None

    def matrix(self, name: str) -> Array:
        """A column as rows by width. Only for rows of one length."""
        assert self.width is not None
        return self.columns[name].reshape(len(self), self.width)

    def row(self, index: int) -> dict[str, Array]:
        start, stop = self.offsets[index : index + 2]
        return {name: column[start:stop] for name, column in self.columns.items()}

    def slice(self, start: int, stop: int) -> "Rows":
        first = self.offsets[start]
        last = self.offsets[min(stop, len(self))]
        return Rows({name: column[first:last] for name, column in self.columns.items()}, self.lengths[start:stop])

    def slices(self, count: int) -> Iterator["Rows"]:
        """These rows, `count` at a time."""
        return (self.slice(start, start + count) for start in range(0, len(self), count))

    def take(self, indexes: Array) -> "Rows":
        lengths = self.lengths[indexes]
        if self.width is None:
            starts = self.offsets[indexes]
            return Rows({name: gather(column, starts, lengths) for name, column in self.columns.items()}, lengths)
        return Rows({name: self.matrix(name)[indexes].reshape(-1) for name in self.columns}, lengths)


def join_pairs(pairs: Sequence[Sequence[Array]]) -> Rows:
    """A row for each pair, which is given as the ids of its prompt and of its two sides."""
    parts = [part for pair in pairs for part in pair]
    lengths = np.array([len(part) for part in parts], np.int64)
    sides = np.repeat(np.tile(np.arange(3, dtype=np.uint8), len(pairs)), lengths)
    return Rows({IDS: np.concatenate(parts), SIDE: sides}, lengths.reshape(-1, 3).sum(axis=1))


def split_pair(row: dict[str, Array]) -> dict[str, Array]:
    """The ids of one row of pairs, by PAIR_COLUMNS.

    >>> parts = split_pair({IDS: np.array([7, 8, 9, 5]), SIDE: np.array([0, 1, 1, 2])})
    >>> {name: ids.tolist() for name, ids in parts.items()}
    {'prompt_ids': [7], 'chosen_ids': [8, 9], 'rejected_ids': [5]}
    """
    return dict(zip(PAIR_COLUMNS, np.split(row[IDS], np.searchsorted(row[SIDE], [1, 2]))))


def pair_lengths(pairs: Rows) -> Array:
    """For each row of pairs, the lengths of its prompt and of its two sides."""
    parts = 3 * np.repeat(np.arange(len(pairs)), pairs.lengths) + pairs.columns[SIDE]
    return np.bincount(parts, minlength=3 * len(pairs)).reshape(-1, 3)


class RowCursor:
    """Hands out the rows of a sequence of Rows, any number at a time."""

    def __init__(self, sequence: Iterable[Rows]) -> None:
        self._sequence = iter(sequence)
        self._rest: Rows | None = None

    def take(self, count: int) -> Rows:
        taken = []
        while count:
            rows = self._rest or next(self._sequence)
            head = rows.slice(0, count)
            taken.append(head)
            count -= len(head)
            self._rest = rows.slice(len(head), len(rows))
        return Rows.concat(taken)
