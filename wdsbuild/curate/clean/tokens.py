"""Cuts many pages at once into words and punctuation marks, nearly as spaCy's English tokenizer does.

FineWeb ran its rules on spaCy's tokens, so the thresholds suit those. Here a mark's neighbours decide whether it is
part of a word or a token of its own.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]

# The kinds of character. They are compared by order: marks, then what is always part of a word, with letters last.
_UNSEEN, _SPACE, _SYMBOL, _PUNCTUATION, _SEPARATOR, _APOSTROPHE, _COMMA, _DOT, _HYPHEN, _SLASH = range(10)
_SIGN, _DIGIT, _UPPER, _LOWER = range(10, 14)

_KIND_OF_MARK = {
    "…": _SYMBOL,
    **dict.fromkeys(":<>=–—", _SEPARATOR),
    **dict.fromkeys("'’", _APOSTROPHE),
    ",": _COMMA,
    ".": _DOT,
    "-": _HYPHEN,
    "/": _SLASH,
    **dict.fromkeys("@\\•", _SIGN),
    **dict.fromkeys("`´", _PUNCTUATION),
}

# By code point. It is filled as characters are met, since all of Unicode would take a third of a second.
_KINDS = np.zeros(0x110000, np.uint8)

_MARGIN = "\n" * 8  # Round the pages, so that every character has neighbours.
_URL_AFTER_SCHEME = re.compile(r"://\S*[\w/]")
_HASH_BASE = 0x9E3779B97F4A7C15


class Tokens:
    """The tokens of some pages, in order. Each array has an entry for each token, unless it says otherwise."""

    def __init__(self, texts: Sequence[str]) -> None:
        joined = _MARGIN + "\n".join(texts) + _MARGIN
        self._points = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), np.uint32)
        self._kinds = _kinds_of(self._points)
        self._printing = self._kinds != _SPACE
        continues = _continues_token(joined, self._kinds)
        self._starts = np.flatnonzero(self._printing & ~continues)
        lasts = np.flatnonzero(self._printing[:-1] & ~continues[1:])
        self.lengths: Integers = lasts + 1 - self._starts

        page_starts = np.cumsum([len(_MARGIN)] + [len(text) + 1 for text in texts])
        self.bounds: Integers = np.searchsorted(self._starts, page_starts)
        """Page i has the tokens from bounds[i] up to bounds[i + 1]."""
        self.counts: Integers = np.diff(self.bounds)
        """For each page, how many tokens it has."""

    def sum_by_page(self, values: Flags | Integers) -> Integers:
        sums = np.zeros(len(self.counts), np.int64)
        filled = self.counts > 0
        sums[filled] = np.add.reduceat(values, self.bounds[:-1][filled], dtype=np.int64)
        return sums

    @cached_property
    def pages(self) -> Integers:
        """The index of the token's page."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def is_word(self) -> Flags:
        """Whether it has a letter or a digit."""
        return self._highest_kinds >= _DIGIT

    @property
    def has_letter(self) -> Flags:
        return self._highest_kinds >= _UPPER

    @cached_property
    def hashes(self) -> NDArray[np.uint64]:
        """A polynomial hash of its characters. The high bits are the well-mixed ones."""
        powers, inverse_powers = _powers(len(self._points).bit_length())
        terms = ((self._points + 1) * self._printing).astype(np.uint64)
        terms *= powers[: len(terms)]
        hashes: NDArray[np.uint64] = np.add.reduceat(terms, self._starts) * inverse_powers[self._starts]
        return hashes

    @cached_property
    def _highest_kinds(self) -> NDArray[np.uint8]:
        return np.maximum.reduceat(self._kinds, self._starts)


def _continues_token(text: str, kinds: NDArray[np.uint8]) -> Flags:
    """For each character, whether it belongs to the same token as the one before it."""
    in_word = kinds >= _SIGN
    marks = np.flatnonzero(~in_word & (kinds != _SPACE))
    mark, before, after = kinds[marks], kinds[marks - 1], kinds[marks + 1]

    inside = (before >= _DIGIT) & (after >= _DIGIT)
    before_letter = inside & (after >= _UPPER)
    between_letters = before_letter & (before >= _UPPER)
    between_digits = (before == _DIGIT) & (after == _DIGIT)
    in_run = (before == mark) | (after == mark)
    after_initial = (before >= _UPPER) & np.isin(kinds[marks - 2], (_SPACE, _PUNCTUATION, _DOT))
    between_sentences = (before == _LOWER) & (after == _UPPER)

    joins = (mark == _PUNCTUATION) & inside  # AT&T
    joins |= (mark == _SEPARATOR) & inside & ~before_letter  # 10:30
    joins |= (mark == _APOSTROPHE) & inside  # 5'11
    joins |= (mark == _COMMA) & inside & ~between_letters  # 1,000
    joins |= (mark == _DOT) & inside & ~between_sentences  # 3.14, example.org
    joins |= (mark == _DOT) & after_initial & ~in_run  # U.S., e.g.
    joins |= (mark == _HYPHEN) & ~(before_letter | between_digits | in_run)  # F-16, -5
    joins |= (mark == _SLASH) & ~before_letter  # 24/7
    in_word[marks[joins]] = True
    for url in _URL_AFTER_SCHEME.finditer(text):
        in_word[url.start() : url.end()] = True

    continues = np.zeros(len(kinds), bool)
    continues[1:] = in_word[1:] & in_word[:-1]
    continues[marks[(mark == _APOSTROPHE) & between_letters]] = False  # The 's of it's is a token.
    continues[marks[((mark == _DOT) | (mark == _HYPHEN)) & (before == mark)]] = True  # So are ... and --.
    return continues


def _kinds_of(points: NDArray[np.uint32]) -> NDArray[np.uint8]:
    kinds = _KINDS.take(points)
    if not kinds.all():
        for point in set(points[kinds == _UNSEEN].tolist()):
            _KINDS[point] = _kind_of(chr(point))
        kinds = _KINDS.take(points)
    return kinds


def _kind_of(character: str) -> int:
    if character in _KIND_OF_MARK:
        return _KIND_OF_MARK[character]
    if character.isspace():
        return _SPACE
    if character.isalpha():
        return _UPPER if character.isupper() else _LOWER
    category = unicodedata.category(character)
    if category.startswith("N"):
        return _DIGIT
    if category.startswith("P") or category == "Sc":  # Sc is currency.
        return _PUNCTUATION
    return _SYMBOL if category == "So" else _SIGN  # So is emoji, dingbats and the like.


@cache
def _powers(bits: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """The hash's base to the powers 1, 2, 3..., and to the powers 0, -1, -2..., modulo 2**64: 2**bits of each."""
    powers = np.full(1 << bits, _HASH_BASE, np.uint64).cumprod()
    inverses = np.full(1 << bits, pow(_HASH_BASE, -1, 1 << 64), np.uint64)
    inverses[0] = 1
    return powers, inverses.cumprod()
