"""Texts as hashed words, for near-duplicates and benchmarks. No tokenizer is involved.

A word is a run of letters, marks and digits, after NFC and case folding. In a script that has no spaces, each
character is a word. Everything else only separates words.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wdsbuild.long_text import Text
from wdsbuild.rows import Array, mix64, offsets_of

_UNSPACED_SCRIPTS = (
    "CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO", "YI SYLLABLE",
    "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "TAI ", "NEW TAI", "BALINESE", "JAVANESE",
)  # fmt: skip
"""How the Unicode names of their characters start."""

_UNKNOWN, _GAP, _LETTER, _WORD = range(4)
_KINDS = np.zeros(0x110000, np.uint8)
"""What each code point is. It is filled in as they are met, since all of them would take a second."""

_FOLD_ASCII = bytes(code if code >= 128 or chr(code).isalnum() else 0 for code in range(256)).lower()
_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_AT_A_TIME = 1 << 17
"""So many characters are worked on at once, so that their arrays stay in the processor's cache."""


@dataclass(frozen=True)
class Words:
    """The words of some texts.

    >>> words = Words.of(["Don't PANIC!", "don t, panic", "你好"])
    >>> words.edges.tolist(), (words.hashes[:3] == words.hashes[3:6]).all().item()
    ([0, 3, 6, 8], True)
    """

    hashes: Array
    edges: Array
    """Where each text's words start, and then the end."""

    @classmethod
    def of(cls, texts: Sequence[Text]) -> "Words":
        if any(len(text) > 4 * _AT_A_TIME for text in texts):
            by_text = [np.concatenate([cls.of([some]).hashes for some in _excerpts(text)]) for text in texts]
            return cls(np.concatenate(by_text), offsets_of([len(hashes) for hashes in by_text]))
        spelled = [_spelled(str(text)) for text in texts]
        data = b"\0".join([b"", *spelled, bytes(8)]).translate(_FOLD_ASCII)
        is_inside = np.frombuffer(data, np.uint8) != 0
        changes = np.flatnonzero(is_inside[1:] != is_inside[:-1]) + 1
        starts = changes[::2].copy()
        edges = np.searchsorted(starts, offsets_of([len(text) + 1 for text in spelled]))
        return cls(_hashes(data, starts, changes[1::2] - starts), edges)

    @classmethod
    def in_lots(cls, texts: Sequence[Text]) -> Iterator[tuple[int, "Words"]]:
        """The words of a few texts at a time, each with the index of its first text."""
        first = 0
        characters = 0
        for index, text in enumerate(texts, 1):
            characters += len(text) + 1
            if characters >= _AT_A_TIME or index == len(texts):
                yield first, cls.of(texts[first:index])
                first = index
                characters = 0

    def __len__(self) -> int:
        return len(self.edges) - 1

    def ngrams(self, n: int) -> Array:
        """For each word, a hash of the `n` words from there on. `overhanging` says which of them mean nothing."""
        hashes = np.concatenate([self.hashes, np.zeros(n, np.uint64)])
        grams = hashes
        size = 1
        # The hash is a polynomial in _ODD, so each bit of n takes one doubling and at most one more word.
        for bit in f"{n:b}"[1:]:
            grams = grams[:-size] * np.uint64(pow(int(_ODD), size, 2**64)) + grams[size:]
            size *= 2
            if bit == "1":
                grams = extended(grams[:-1], hashes[size:])
                size += 1
        return grams[: len(self.hashes)]

    def overhanging(self, n: int) -> Array:
        """The words from which `n` words would run past the end of their text."""
        positions = self.edges[1:, None] - np.arange(1, n)
        return np.asarray(positions[positions >= self.edges[:-1, None]])


def extended(grams: Array, next_words: Array) -> Array:
    """The hashes of n-grams with one more word each."""
    return grams * _ODD + next_words


def _folded(text: str) -> str:
    return _spelled(text).translate(_FOLD_ASCII).decode()


def _excerpts(text: Text) -> Iterator[str]:
    """A text in stretches that end at white space, if there is any."""
    start = 0
    while len(text) - start > 4 * _AT_A_TIME:
        excerpt = text[start : start + 2 * _AT_A_TIME]
        length = max(excerpt.rfind(" "), excerpt.rfind("\n")) + 1 or len(excerpt)
        yield excerpt[:length]
        start += length
    yield text[start : len(text)]


def _spelled(text: str) -> bytes:
    """UTF-8 in which only ASCII is left to fold. A zero stands for any other gap, and round each one-character word."""
    if text.isascii():
        return text.encode()
    points = np.frombuffer(unicodedata.normalize("NFC", text).casefold().encode("utf-32-le"), np.uint32)
    kinds = _KINDS.take(points)
    if not kinds.all():
        for point in np.unique(points[kinds == _UNKNOWN]).tolist():
            _KINDS[point] = _kind_of(chr(point))
        kinds = _KINDS.take(points)
    points = points * (kinds != _GAP)
    is_word = kinds == _WORD
    if is_word.any():
        follows_gap = is_word.copy()
        follows_gap[1:] |= is_word[:-1]
        points = np.insert(points, np.flatnonzero(follows_gap), 0)
    return str(points.data, "utf-32-le").encode()


def _kind_of(character: str) -> int:
    if unicodedata.category(character)[0] not in "LMN":
        return _GAP
    return _WORD if unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS) else _LETTER


def _hashes(data: bytes, starts: Array, lengths: Array) -> Array:
    """A hash of each of these ranges of `data`, which has eight spare bytes at its end."""
    eight_bytes_at = np.ndarray(len(data) - 7, "<u8", data, strides=1)
    hashes = eight_bytes_at[starts] & _BYTE_MASKS.take(np.minimum(lengths, 8))
    long = np.flatnonzero(lengths > 8)
    if len(long):
        further = (lengths[long] - 1) // 8
        firsts = offsets_of(further)
        offsets = 8 * (np.arange(firsts[-1]) - np.repeat(firsts[:-1] - 1, further))
        left = np.repeat(lengths[long], further) - offsets
        values = eight_bytes_at[np.repeat(starts[long], further) + offsets] & _BYTE_MASKS.take(np.minimum(left, 8))
        hashes[long] += np.add.reduceat(mix64(values + offsets.astype(np.uint64) * _ODD), firsts[:-1])
    return mix64(hashes)
