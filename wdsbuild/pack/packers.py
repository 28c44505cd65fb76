"""The ways to pack. A packer takes documents' lengths and returns pieces; it never sees a token."""

from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wdsbuild.options.table import Recipe
from wdsbuild.pack.pieces import Pieces
from wdsbuild.rows import Array, offsets_of

Packer = Callable[[Array], Pieces]


def concat(lengths: Array, width: int, position: int = 0) -> Pieces:
    """Documents end to end, cut every `width` tokens. `position` tokens come before the first of them.

    >>> pieces = concat(np.array([5, 5, 3]), width=8)
    >>> pieces.sample.tolist(), pieces.document.tolist(), pieces.length.tolist()
    ([0, 0, 1, 1], [0, 1, 1, 2], [5, 3, 2, 3])
    """
    edges = offsets_of(lengths) + position
    first_cut = position + -position % width  # Rounded up to a multiple of `width`.
    cuts = np.arange(first_cut, edges[-1], width)
    starts = np.sort(np.concatenate([edges[edges < edges[-1]], cuts]), kind="stable")  # np.union1d is far slower.
    starts = starts[np.diff(starts, prepend=-1) > 0]
    document = np.searchsorted(edges, starts, "right") - 1
    sample, start = np.divmod(starts, width)
    offset = starts - edges[document]
    length = np.diff(starts, append=edges[-1])
    return Pieces(sample, start, document, offset, length)


def no_wrap(lengths: Array, width: int, position: int) -> Array:
    """The lengths after each document is cut at the end of the sample that it starts in. `concat` then packs them.

    >>> no_wrap(np.array([5, 5, 3]), width=8, position=0).tolist()
    [5, 3, 3]
    """
    kept = lengths.tolist()
    for index, length in enumerate(kept):
        kept[index] = min(length, width - position % width)
        position += kept[index]
    return np.array(kept, np.int64)


def one_per_sample(lengths: Array) -> Pieces:
    """A sample for each document."""
    numbers = np.arange(len(lengths))
    return Pieces.end_to_end(numbers, numbers, np.zeros_like(numbers), lengths)


def left_padded(lengths: Array, width: int) -> Pieces:
    """A sample for each document, with the padding before it."""
    return replace(one_per_sample(lengths), start=width - lengths)


def _pad(recipe: Recipe) -> Packer:
    return one_per_sample if recipe.pad_side == "right" else lambda lengths: left_padded(lengths, recipe.seq_len)


PACKERS: dict[str, Callable[[Recipe], Packer]] = {
    "best-fit": lambda recipe: lambda lengths: best_fit(lengths, recipe.seq_len),
    "pad": _pad,
    "none": lambda recipe: one_per_sample,
}
"""By the value of --pack, the packers that are given a window of documents at a time, and start a new sample with it.

`concat` and `no-wrap` are not among them, since their samples run on from one document to the next.
"""


# Best-fit decreasing: packing that cuts only the documents that are longer than a sample.


def best_fit(lengths: Array, width: int) -> Pieces:
    """The pieces that pack documents of these `lengths` into samples of `width` tokens.

    Samples, and the pieces in each, are sorted by their place in the input. Otherwise a model would see all the long
    documents first.

    >>> pieces = best_fit(np.array([5, 6, 3]), width=8)
    >>> pieces.sample.tolist(), pieces.document.tolist()
    ([0, 0, 1], [0, 2, 1])
    """
    piece_counts = -(-lengths // width)  # Rounded up.
    document = np.repeat(np.arange(len(lengths)), piece_counts)
    number_in_document = np.arange(len(document)) - offsets_of(piece_counts)[document]
    offset = number_in_document * width
    length = np.minimum(lengths[document] - offset, width)

    _, first_piece, bin_of = np.unique(_bins(length, width), return_index=True, return_inverse=True)
    sample_of_bin = np.argsort(np.argsort(first_piece))  # Each bin's rank by its first piece.
    sample = sample_of_bin[bin_of]
    by_sample = np.argsort(sample, kind="stable")
    return Pieces.end_to_end(sample[by_sample], document[by_sample], offset[by_sample], length[by_sample])


def _bins(lengths: Array, width: int) -> Array:
    """For each piece, longest first, the fullest bin that has room. A bin has the number of its first piece."""
    bins = np.arange(len(lengths))
    longest_first = np.argsort(-lengths, kind="stable")
    full_pieces = np.count_nonzero(lengths == width)  # Each keeps a bin to itself.
    to_place = longest_first[full_pieces:]
    rooms: list[int] = []  # The keys of `bins_with_room`, sorted.
    bins_with_room: dict[int, list[int]] = {}
    chosen = []
    for piece, length in zip(to_place.tolist(), lengths[to_place].tolist()):
        tightest = bisect_left(rooms, length)
        if tightest == len(rooms):
            room = width
            chosen.append(piece)
        else:
            room = rooms[tightest]
            chosen.append(bins_with_room[room].pop())
            if not bins_with_room[room]:
                del rooms[tightest]
                del bins_with_room[room]
        if left := room - length:
            if left not in bins_with_room:
                insort(rooms, left)
            bins_with_room.setdefault(left, []).append(chosen[-1])
    bins[to_place] = chosen
    return bins
