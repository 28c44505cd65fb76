"""The characters on which gigatoken is known to agree with `tokenizers`.

Each library has its own Unicode tables, so they split and normalize recent characters differently.
tools/compare_engines.py prints where they differ.
"""

import unicodedata
from collections.abc import Iterable

import numpy as np


def _ranges(written: str) -> list[range]:
    ends = (item.split("-") for item in written.split())
    return [range(int(own[0], 16), int(own[-1], 16) + 1) for own in ends]


_COMMON = _ranges("0-FFFF 1D400-1D7FF 1F000-1FAFF 20000-2A6DF E0000-E01EF")
"""The basic plane, mathematical letters, emoji, CJK Extension B, and tags and variation selectors."""

_DIFFERING = _ranges(
    # A letter whose category changed in Unicode 17.
    "295 "
    # Combining marks that the NFC of tokenizers 0.2x does not know.
    "7FD 897-89F 8CA-8D3 9FE C3C D3B-D3C EBA 1715 1ABF-1AFF 1DF6-1DFA A82C "
    # New in Unicode 16 or 17, which a recent Python counts as assigned.
    "88F C5C CDC 1B4E-1B4F 1B7F 1C89-1C8A 20C1 2427-2429 2B96 31E4-31E5 A7CB-A7CF A7D2 A7D4 A7DA-A7DC A7F1 "
    "FBC3-FBD2 FD90-FD91 FDC8-FDCE 1F6D8 1F777-1F77A 1F8D0-1F8D8 1FA54-1FA57 1FA8A 1FA8E 1FAC8 1FACD 1FAEA 1FAEF"
)

_BYTES_AT_ONCE = 1 << 15
"""Larger arrays would take fresh pages of memory, which costs several times as much as the check."""
_HIGH_BITS = np.uint64(0x8080808080808080)

_agreed = np.zeros(0x110000, np.bool_)
"""For each code point, whether it has been met and `is_agreed`."""


def is_agreed(code_point: int) -> bool:
    """Whether the engines treat it alike. A later release of either may assign one that is unassigned."""
    is_assigned = unicodedata.category(chr(code_point)) not in ("Cn", "Cs")
    is_common = any(code_point in some for some in _COMMON)
    return is_assigned and is_common and not any(code_point in some for some in _DIFFERING)


def are_agreed(texts: Iterable[str | bytes]) -> bool:
    """Whether the texts hold only agreed characters. Bytes are UTF-8. Raises UnicodeError for a surrogate."""
    pending = bytearray()
    for text in texts:
        if not text.isascii():
            pending += text.encode() if isinstance(text, str) else text
            if len(pending) >= _BYTES_AT_ONCE:
                if not _is_agreed_utf8(pending):
                    return False
                pending = bytearray()
    return not pending or _is_agreed_utf8(pending)


def _is_agreed_utf8(data: bytearray) -> bool:
    """Runs of ASCII are passed over, eight bytes at a time."""
    words = np.frombuffer(data + bytes(-len(data) % 8), np.uint64)
    rest = words.compress(words & _HIGH_BITS != 0).tobytes().decode()
    code_points = np.frombuffer(rest.encode("utf-32-le"), np.uint32)
    for code_point in set(code_points[~_agreed.take(code_points)].tolist()):
        if not is_agreed(code_point):
            return False
        _agreed[code_point] = True
    return True
