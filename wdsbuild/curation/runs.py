"""Which runs of a benchmark's words show that a document quotes it."""

import numpy as np

from wdsbuild.curation.words import Words
from wdsbuild.rows import Array, offsets_of

SHORTEST_FIELD = 8
"""A field of fewer words than this, and than --ngram, is not looked for."""
SHORTEST_QUESTION = 10
"""A question is no common term, so this many words will do even if each is a single character."""
PARTS_OF_A_WORD = 4
"""Words are counted in quarters. A Chinese or Japanese character is two, and a Thai one is one."""

_PROPER_WORDS = 3
"""The fewest words of an n-gram that are no number, single letter or repetition."""
_SHARED_BY = (5, 20)
"""The bounds on how many items make a run boilerplate. Between them, it is a fiftieth of all."""


def longest_run(ngram: int) -> int:
    return ngram * PARTS_OF_A_WORD


def runs_in(words: Words, is_question: Array, ngram: int) -> tuple[Array, Array, Array]:
    """For each run, in order: its field, its first word and its length. `words` has a text for each field.

    A run is the fewest words that count for `ngram`. A field that has none is one run, if it counts for enough.
    """
    sizes = np.diff(words.edges)
    fields = np.repeat(np.arange(len(words)), sizes)
    weight_before = offsets_of(_weights(words))
    is_fresh = _is_fresh(words, fields)
    fresh_before = offsets_of(is_fresh)
    proper_before = offsets_of(is_fresh & ~words.is_operand())
    stops = np.searchsorted(weight_before, weight_before[:-1] + ngram * PARTS_OF_A_WORD)
    proper = proper_before.take(stops, mode="clip") - proper_before[:-1]
    is_start = (stops <= words.edges[fields + 1]) & (proper >= min(_PROPER_WORDS, -(-ngram // 4)))

    firsts = words.edges[:-1]
    ends = firsts + np.minimum(sizes, longest_run(ngram))
    is_enough = weight_before[ends] - weight_before[firsts] >= min(ngram, SHORTEST_FIELD) * PARTS_OF_A_WORD
    is_enough |= is_question & (sizes >= min(ngram, SHORTEST_QUESTION))
    is_whole = is_enough & (proper_before[ends] > proper_before[firsts])
    is_whole &= fresh_before[ends] - fresh_before[firsts] >= min(_PROPER_WORDS, ngram)
    is_whole[fields[is_start]] = False
    is_start[firsts[is_whole]] = True
    stops[firsts[is_whole]] = ends[is_whole]
    starts = np.flatnonzero(is_start)
    return fields[starts], starts, stops[starts] - starts


def _weights(words: Words) -> Array:
    weights = np.full(len(words.hashes), PARTS_OF_A_WORD)
    is_character = words.is_unspaced()
    # In UTF-8, Thai, Lao, Tibetan, Burmese and Khmer start with the lowest bytes of all scripts without spaces.
    weights[is_character] = np.where(words.first_bytes[is_character] <= 0xE1, 1, 2)
    return weights


def _is_fresh(words: Words, fields: Array) -> Array:
    """For each word, whether it differs from the two before it in its field."""
    is_fresh = np.ones(len(fields), bool)
    for distance in (1, 2):
        differs = words.hashes[distance:] != words.hashes[:-distance]
        is_fresh[distance:] &= differs | (fields[distance:] != fields[:-distance])
    return is_fresh


def is_boilerplate(runs: Array, order: Array, items: Array, is_field_start: Array, ngram: int) -> Array:
    """For each run, whether many items share it, or most of it.

    `runs` are in the benchmark's order, and `order` sorts them stably. `items` has -1 for an item that is a repeat.
    """
    count = np.count_nonzero(np.bincount(items[items >= 0]))
    many = min(int(np.clip(count // 50, *_SHARED_BY)), max(count, 3))
    is_new_run = _changes(runs[order])
    owners = items[order]
    is_new_owner = (is_new_run | _changes(owners)) & (owners >= 0)
    groups = np.cumsum(is_new_run, dtype=np.int32) - 1
    is_shared = np.empty(len(runs), bool)
    is_shared[order] = (np.add.reduceat(is_new_owner, np.flatnonzero(is_new_run), dtype=np.int32) >= many)[groups]

    # The runs beside a shared one are mostly the same words. Those at a field's ends have all that is its own there.
    is_inner = ~is_field_start & ~np.append(is_field_start[1:], True)
    for _ in range(ngram // 2):
        is_shared[1:-1] |= (is_shared[:-2] | is_shared[2:]) & is_inner[1:-1]
    return is_shared


def _changes(values: Array) -> Array:
    return np.append(True, values[1:] != values[:-1])
