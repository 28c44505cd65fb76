"""Texts as hashed words, which decontamination and MinHash compare."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from wdsbuild.long_text import Text
from wdsbuild.rows import Array, mix64, offsets_of

# The operators between numbers, which tell one sum from another although they are no words.


SHORT_TEXT = 64
"""A text of up to so many words resembles only those with the same arithmetic."""
IN_ASCII = dict(zip("×∗＊·÷／−－＋＝≠≤≥＜＞（）\u00a0", "****//--+=^<><>() "))
"""What stands for the other characters that sums are written with."""

_OPERATOR_GAP = re.compile(rb"[ )\]$]*([-+*/=<>^]{1,2}|!=|(?<= )%(?= ))[ $]*[-(\[ ]*")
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
    match = _OPERATOR_GAP.fullmatch(spelled)
    if not match or match[1] in (b"--", b"++"):
        return _NONE
    if spelled == b"/":
        return _BARE_SLASH
    return _MINUS if match[1] == b"-" else int.from_bytes(match[1])


# Texts as hashed words, for near-duplicates and benchmarks. No tokenizer is involved.
#
# A word is a run of letters, marks and digits, after NFC and case folding. In a script that has no spaces, each
# character is a word. Everything else only separates words.


_UNSPACED_SCRIPTS = (
    "CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO", "YI SYLLABLE",
    "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "TAI ", "NEW TAI", "BALINESE", "JAVANESE",
)  # fmt: skip
"""How the Unicode names of their characters start."""

_UNKNOWN, _GAP, _LETTER, _WORD = range(4)
_KINDS = np.zeros(0x110000, np.uint8)
"""What each code point is. It is filled in as they are met, since all of them would take a second."""
_STAND_INS = np.zeros(0x110000, np.uint32)
"""Each code point itself, except for the gaps outside ASCII. It is filled in with _KINDS."""

_BETWEEN_TEXTS = b"\xff"
_FOLD_ASCII = bytes(code if 128 <= code < 255 or bytes([code]).isalnum() else 0 for code in range(256)).lower()
_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_AT_A_TIME = 1 << 17
"""So many characters are worked on at once, so that their arrays stay in the processor's cache."""
_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_ESCAPE_LEVELS = 3
"""How deep JSON may lie within the strings of JSON."""
_ESCAPED_OVERLAP = 4096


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
    spellings: Array
    """The first eight bytes of each word."""
    operators: tuple[Array, Array]
    """The operands that another closely follows in their text, and the bytes between the two."""

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Words":
        spelled = list(map(_spelled, texts))
        unfolded = _BETWEEN_TEXTS.join([b"", *spelled, bytes(8)])
        data = unfolded.translate(_FOLD_ASCII)
        is_inside = np.frombuffer(data, np.uint8) != 0
        changes = np.flatnonzero(is_inside[1:] != is_inside[:-1]) + 1
        starts = changes[::2].copy()
        stops = changes[1::2]
        edges = np.searchsorted(starts, offsets_of([len(text) + 1 for text in spelled]))
        lengths = stops - starts
        spellings = _bytes_at(data, starts, lengths)

        is_operand = _is_number(spellings) | (lengths == 1)
        lefts = np.flatnonzero(is_operand[:-1] & is_operand[1:])
        widths = starts[lefts + 1] - stops[lefts]
        is_close = widths <= 8
        lefts = lefts[is_close]
        gaps = _bytes_at(unfolded, stops[lefts], widths[is_close])
        return cls(_hashes(data, starts, lengths, spellings), edges, spellings, (lefts, gaps))

    @classmethod
    def in_lots(cls, texts: Sequence[Text], overlap: int) -> Iterator[tuple[int, "Words"]]:
        """The words of a few texts at a time, each with the index of its first text.

        A long text is several lots. Each starts with the last `overlap` words of the one before.
        """
        first = 0
        characters = 0
        for index, text in enumerate(texts):
            is_long = len(text) > 4 * _AT_A_TIME
            if first < index and (is_long or characters >= _AT_A_TIME):
                yield first, cls.of(list(map(str, texts[first:index])))
                first = index
                characters = 0
            if is_long:
                words = cls.of([""])
                for excerpt in _excerpts(text):
                    words = cls.of([excerpt]).after(words, overlap)
                    yield index, words
                first = index + 1
            else:
                characters += len(text) + 1
        if first < len(texts):
            yield first, cls.of(list(map(str, texts[first:])))

    def after(self, earlier: "Words", overlap: int) -> "Words":
        """The words of one text, with the last few of `earlier` before them."""
        carried = slice(max(len(earlier.hashes) - overlap, 0), None)
        hashes = np.append(earlier.hashes[carried], self.hashes)
        lefts, gaps = self.operators
        operators = (lefts + len(hashes) - len(self.hashes), gaps)
        return Words(
            hashes, offsets_of([len(hashes)]), np.append(earlier.spellings[carried], self.spellings), operators
        )

    def with_operators(self) -> "Words":
        """The same, but sums that differ in their operators have different words."""
        lefts, gaps = self.operators
        if not len(lefts):
            return self
        are_numbers = _is_number(self.spellings[lefts]) & _is_number(self.spellings[lefts + 1])
        return replace(self, hashes=with_operators(self.hashes, self.edges, lefts, gaps, are_numbers))

    @property
    def first_bytes(self) -> Array:
        return self.spellings.astype(np.uint8)

    def is_operand(self) -> Array:
        """For each word, whether it starts with a digit or is a single Latin letter."""
        return np.asarray(_is_number(self.spellings) | (self.spellings < 128))

    def is_unspaced(self) -> Array:
        """For each word, whether it is a character of a script without spaces."""
        distinct, inverse = np.unique(np.where(self.first_bytes >= 0xE0, self.spellings, 0), return_inverse=True)
        firsts = [ord(one.to_bytes(8, "little").decode(errors="replace")[0]) for one in distinct.tolist()]
        return np.asarray((_KINDS[firsts] == _WORD)[inverse])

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


def unescaped(text: Text) -> Iterator[str]:
    r"""The lines of a text that have JSON's escapes, with those undone: once, then twice, and so on.

    >>> list(unescaped('plain\n{"a": "caf\\u00e9\\nau lait"}'))
    ['{"a": "café\nau lait"}']
    """
    for start in range(0, len(text), 2 * _AT_A_TIME):
        excerpt = text[start : start + 2 * _AT_A_TIME + _ESCAPED_OVERLAP]
        for _ in range(_ESCAPE_LEVELS):
            if "\\" not in excerpt:
                break
            lines = "\n".join(line for line in excerpt.split("\n") if "\\" in line)
            excerpt, count = _ESCAPES.subn(lambda escapes: _meaning_of(escapes[0]), lines)
            if not count:
                break
            yield excerpt


@lru_cache(256)
def _meaning_of(escapes: str) -> str:
    return str(json.loads(f'"{escapes}"').encode(errors="replace"), "utf-8")


def _is_number(spellings: Array) -> Array:
    return spellings.astype(np.uint8) <= ord("9")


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
    """UTF-8 in which only ASCII is left to fold. Other gaps become ASCII, and zeros stand round one-character words."""
    if text.isascii():
        return text.encode()
    points = np.frombuffer(unicodedata.normalize("NFC", text).casefold().encode("utf-32-le"), np.uint32)
    kinds = _KINDS.take(points)
    if not kinds.all():
        for point in np.unique(points[kinds == _UNKNOWN]).tolist():
            kind = _kind_of(chr(point))
            is_itself = kind != _GAP or point < 128
            _STAND_INS[point] = point if is_itself else ord(IN_ASCII.get(chr(point), "\0"))
            _KINDS[point] = kind
        kinds = _KINDS.take(points)
    points = _STAND_INS.take(points)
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


def _bytes_at(data: bytes, starts: Array, lengths: Array) -> Array:
    """Up to eight bytes of each of these ranges of `data`, which has eight spare bytes at its end."""
    eight_bytes_at = np.ndarray(len(data) - 7, "<u8", data, strides=1)
    return np.asarray(eight_bytes_at[starts] & _BYTE_MASKS.take(np.minimum(lengths, 8)))


def _hashes(data: bytes, starts: Array, lengths: Array, spellings: Array) -> Array:
    """A hash of each of these ranges of `data`. `spellings` has their first eight bytes."""
    hashes = mix64(spellings)
    long = np.flatnonzero(lengths > 8)
    if len(long):
        further = (lengths[long] - 1) // 8
        firsts = offsets_of(further)
        offsets = 8 * (np.arange(firsts[-1]) - np.repeat(firsts[:-1] - 1, further))
        left = np.repeat(lengths[long], further) - offsets
        values = _bytes_at(data, np.repeat(starts[long], further) + offsets, left)
        rest = np.add.reduceat(mix64(values + offsets.astype(np.uint64) * _ODD), firsts[:-1])
        hashes[long] = mix64(spellings[long] + rest)
    return hashes
