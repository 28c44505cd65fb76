"""The operators between numbers, which tell one sum from another although they are no words."""

import re
from functools import lru_cache

import numpy as np

from wdsbuild.rows import Array, mix64

SHORT_TEXT = 64
"""A text of up to so many words resembles only those with the same arithmetic."""
IN_ASCII = dict(zip("×∗＊·÷／−－＋＝≠≤≥＜＞（）\u00a0", "****//--+=^<><>() "))
"""What stands for the other characters that sums are written with."""

_GAP = re.compile(rb"[ )\]$]*([-+*/=<>^]{1,2}|!=|(?<= )%(?= ))[ $]*[-(\[ ]*")
_NONE, _MINUS, _BARE_SLASH = range(3)
"""Prose has the last two as well, in ranges and dates. All other operators have higher codes."""


def with_operators(hashes: Array, edges: Array, lefts: Array, gaps: Array, are_numbers: Array) -> Array:
    """The words' hashes, changed by the operators among them.

    `lefts` are the operands that another follows, `gaps` the bytes between the two, and `are_numbers` whether both
    are numbers. An operator changes the words beside it, and in a short text all words.
    """
    distinct = np.unique(gaps)
    codes = np.array(list(map(_code_of, distinct.tolist())), np.uint64)[np.searchsorted(distinct, gaps)]
    if not (codes > _MINUS).any():
        return hashes
    lefts, are_numbers, codes = (values[codes != _NONE] for values in (lefts, are_numbers, codes))
    is_slash = codes == _BARE_SLASH
    is_second_slash = is_slash[1:] & is_slash[:-1] & (np.diff(lefts) == 1)
    is_in_date = np.append(is_second_slash, False) | np.append(False, is_second_slash)
    is_sure = codes > _BARE_SLASH
    is_arithmetic = is_sure | (is_slash & are_numbers & ~is_in_date)
    changed = hashes.copy()
    changed[lefts[is_sure]] += mix64(codes[is_sure])
    changed[lefts[is_sure] + 1] -= mix64(codes[is_sure])

    sizes = np.diff(edges)
    texts = np.searchsorted(edges, lefts, "right") - 1
    is_sum = np.zeros(len(sizes), bool)
    is_sum[texts[is_arithmetic]] = True
    counted = (is_sum & (sizes <= SHORT_TEXT))[texts]
    if not counted.any():
        return changed
    texts, lefts, codes = texts[counted], lefts[counted], codes[counted]
    ranks = (np.arange(len(texts)) - np.searchsorted(texts, texts)).astype(np.uint64)
    salts = np.zeros(len(sizes), np.uint64)
    np.add.at(salts, texts, mix64(mix64(mix64(hashes[lefts] + ranks) + codes) + hashes[lefts + 1]))
    return changed + np.repeat(salts, sizes)


@lru_cache(4096)
def _code_of(gap: int) -> int:
    spelled = gap.to_bytes(8, "little").rstrip(b"\0")
    match = _GAP.fullmatch(spelled)
    if not match or match[1] in (b"--", b"++"):
        return _NONE
    if spelled == b"/":
        return _BARE_SLASH
    return _MINUS if match[1] == b"-" else int.from_bytes(match[1])
