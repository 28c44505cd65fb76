"""Encoding a long text in overlapping excerpts, because an engine needs up to 200 bytes of memory a character.

    excerpt       ───────────────────────┤
    overlap                    ├─────────┤
    next excerpt               ├───────────────────────
                                 └─┬──┘ the same tokens in all three

The overlap is encoded by itself too. It ends where one excerpt ends and starts where the next starts, so it tells
which of their tokens lie at the same place, without offsets. Excerpts are joined only where all three agree.
"""

import re
from collections.abc import Callable, Iterator

import numpy as np

from wdsbuild.encode.tokenizing.engines import Ids
from wdsbuild.long_text import Text

LONG = 1 << 20
"""A text of more characters than this is encoded in excerpts."""

_OVERLAP_CHARACTERS = 2048
_STARTS_TO_TRY = 256
_WORD_END = re.compile(r"\S\s")


def encode_in_excerpts(
    encode: Callable[[str], Ids], text: Text, *, longest_word: int = 0, size: int = 1 << 18
) -> Iterator[Ids]:
    """Arrays that, end to end, are the ids of `encode(text)`. An excerpt has about `size` characters.

    Words of up to `longest_word` characters are kept whole, for models in which a word's end can change its start.
    """

    def end_near(position: int) -> int:
        word_end = _WORD_END.search(text[position : position + longest_word])
        return position + word_end.end() + _OVERLAP_CHARACTERS // 2 if word_end else position + longest_word

    start = 0
    end = end_near(size)
    ids = encode(text[:end])
    done = 0  # How many of `ids` an earlier excerpt has given already.
    while end < len(text):
        next_start, overlap, agreed_at_end = _overlap(encode, text, end, ids)
        next_end = end_near(end + size)
        next_ids = encode(text[next_start:next_end])
        agreed_at_start = common_ids(overlap, next_ids)
        agreed_by_all = agreed_at_start + agreed_at_end - len(overlap)
        joint = len(ids) - len(overlap) + agreed_at_start
        if agreed_by_all > len(overlap) // 4 and joint >= done:
            yield ids[done:joint]
            start, end = next_start, next_end
            ids = next_ids
            done = agreed_at_start
        else:
            # There is no safe place to join here, so the excerpt grows by half.
            end = end_near(end + (end - start) // 2)
            ids = encode(text[start:end])
    yield ids[done:]


def _overlap(encode: Callable[[str], Ids], text: Text, end: int, ids: Ids) -> tuple[int, Ids, int]:
    """Where the overlap starts, its ids, and how many of those `ids` ends with.

    Several starts are tried: in a run such as "aaaa…" or a row of digits, only some give the tokens that `ids` has.
    """
    earliest = end - _OVERLAP_CHARACTERS
    for start in range(earliest, earliest + _STARTS_TO_TRY):
        overlap = encode(text[start:end])
        agreed = common_ids(overlap[::-1], ids[::-1])
        if agreed > len(overlap) * 3 // 4:
            break
    return start, overlap, agreed


def common_ids(one: Ids, other: Ids) -> int:
    """How many ids two rows start with in common."""
    length = min(len(one), len(other))
    differences = np.flatnonzero(one[:length] != other[:length])
    return int(differences[0]) if len(differences) else length
