"""Refusing a page that would take an extractor minutes or gigabytes, by counting its tags before it is parsed.

Parsing and extraction are quadratic in several things that no sound page has much of. A limit on time would make the
dataset depend on the machine, so each of those has a limit of its own.
"""

import re

import numpy as np

from wdsbuild.read.documents import Skip
from wdsbuild.rows import Array

TOO_COMPLEX = "too_complex"

MAX_TAGS = 200_000
MAX_OPTIONS = 20_000
MAX_ATTRIBUTES = 2_000
MAX_NESTED_TAGS = 20_000_000
"""Each tag counts once for each element round it. So 6,000 elements may lie within each other, or 100 round all."""
MAX_REOPENED_TAGS = 300_000
"""A parser opens each unclosed <b> or <font> again in every later paragraph."""

_BYTES_PER_TAG = 64
"""So much text costs an extractor as much as a tag."""
_LONG_TAG_BYTES = 16 << 10
_IDENTICAL_REOPENED = 3
"""Of tags with the same attributes, HTML opens only so many again."""
_FORMATTING = ("b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u")
_CONTAINERS = (
    "article", "aside", "blockquote", "center", "details", "div", "dl", "fieldset", "figure", "footer", "header",
    "label", "main", "menu", "nav", "object", "ol", "pre", "section", "span", "table", "template", "ul",
)  # fmt: skip
_FORMATTING_TAG = re.compile(rb"<(?:%s)(?=[\s>])[^<>]*" % "|".join(_FORMATTING).encode(), re.IGNORECASE)
_CROWDED_TAG = re.compile(
    rb"""<[a-zA-Z][\w-]*+(?:\s++[\w:.@-]++(?:=(?:"[^"]*+"|'[^']*+'|[^\s>]*+))?+){%d}""" % MAX_ATTRIBUTES
)

_WORD_BYTES = 8
_OTHER, _CONTAINER, _FORMAT, _OPTION, _CELL = range(5)
_KINDS = dict.fromkeys(_CONTAINERS, _CONTAINER) | dict.fromkeys(_FORMATTING, _FORMAT)
_KINDS |= {"option": _OPTION, "td": _CELL, "th": _CELL}
_BY_WORD = sorted((int.from_bytes(name.encode()[:_WORD_BYTES], "little"), kind) for name, kind in _KINDS.items())
_WORDS = np.array([word for word, _ in _BY_WORD], np.uint64)
_WORD_KINDS = np.array([kind for _, kind in _BY_WORD])
_NAME_BYTES = bytes(0 if byte in b" \t\r\n\f/>" else byte for byte in bytes(range(256)).lower())
"""A table that gives each byte in lower case, and zero for one that ends a tag's name."""
_STARTS_FORMATTING = np.isin(
    np.add.outer(list(_NAME_BYTES), np.array(list(_NAME_BYTES)) << 8),
    [int.from_bytes(name.encode()[:2], "little") for name in _FORMATTING],
)
"""Whether a tag whose name starts with these two bytes may be one of _FORMATTING."""


def require_simple(page: bytes) -> None:
    """Raises Skip for a page that is past a limit. The counts are estimates: tags in scripts and comments count too."""
    data = np.frombuffer(page, np.uint8)
    starts = np.flatnonzero(data == ord("<"))
    if len(starts) > MAX_TAGS:
        raise Skip(TOO_COMPLEX, "too many tags")
    lengths = np.append(starts[1:], len(page)) - starts
    for start in starts[lengths > _LONG_TAG_BYTES].tolist():
        if _CROWDED_TAG.match(page, start):
            raise Skip(TOO_COMPLEX, "too many attributes")

    if _is_small(data, starts):
        return
    kinds, steps = _tags(page, starts)
    if np.count_nonzero(steps[kinds == _OPTION] > 0) > MAX_OPTIONS:
        raise Skip(TOO_COMPLEX, "too many options")
    if _depths(steps * (kinds == _CONTAINER)) @ (1 + lengths // _BYTES_PER_TAG) > MAX_NESTED_TAGS:
        raise Skip(TOO_COMPLEX, "nested too deeply")
    depths = _depths(steps * (kinds == _FORMAT))
    last_cell = np.maximum.accumulate(np.arange(len(kinds)) * (kinds == _CELL))  # None reaches out of a table's cell.
    unclosed = np.maximum(depths - depths[last_cell], 0)[(steps > 0) & (kinds != _FORMAT)]
    if unclosed.sum() > MAX_REOPENED_TAGS:
        most = _IDENTICAL_REOPENED * len(set(_FORMATTING_TAG.findall(page)))
        if np.minimum(unclosed, most).sum() > MAX_REOPENED_TAGS:
            raise Skip(TOO_COMPLEX, "too many unclosed tags")


def _is_small(data: Array, starts: Array) -> bool:
    """Whether a page is within the limits however its tags are nested. Most are, and this is quick to tell."""
    count = len(starts)
    if count * (count // 2 + len(data) // _BYTES_PER_TAG) > MAX_NESTED_TAGS:
        return False
    may_format = _STARTS_FORMATTING[data.take(starts + 1, mode="clip"), data.take(starts + 2, mode="clip")]
    return int(np.count_nonzero(may_format)) * count <= MAX_REOPENED_TAGS


def _tags(page: bytes, starts: Array) -> tuple[Array, Array]:
    """The kind of each tag, and 1 if it opens an element or -1 if it closes one."""
    padded = page + bytes(_WORD_BYTES + 2)
    closes = np.frombuffer(padded, np.uint8)[starts + 1] == ord("/")
    word_at = np.ndarray(len(page) + 2, "<u8", padded, strides=(1,))
    words = np.frombuffer(word_at[starts + 1 + closes].tobytes().translate(_NAME_BYTES), "<u8")
    # The high bit of a word's first zero byte is the lowest that is set. What follows that byte is cleared.
    zeros = (words - np.uint64(0x0101010101010101)) & ~words & np.uint64(0x8080808080808080)
    names = words & (zeros ^ (zeros - np.uint64(1)))
    places = np.searchsorted(_WORDS, names) % len(_WORDS)
    return np.where(_WORDS[places] == names, _WORD_KINDS[places], _OTHER), 1 - 2 * closes


def _depths(steps: Array) -> Array:
    """How many elements are open after each tag. A closing tag that has nothing to close is ignored."""
    total = np.cumsum(steps)
    depths: Array = total - np.minimum(np.minimum.accumulate(total), 0)
    return depths
