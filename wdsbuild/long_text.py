"""Very long texts, kept in UTF-8. In a `str`, a single emoji would make every character take four bytes."""

import codecs
from bisect import bisect_left, bisect_right

LONG_BYTES = 8 << 20
"""A text of more bytes than this is read as a LongText."""
PORTION_BYTES = 1 << 18
"""How much of a long text is decoded at once."""


class LongText:
    """A text kept in UTF-8. It has a length in characters, and gives any slice of itself as a `str`.

    `utf8` is not copied. If it is not valid, UnicodeError is raised.

    >>> text = LongText("Grüße 🙂".encode())
    >>> len(text), text[2:5], str(text)
    (7, 'üße', 'Grüße 🙂')
    """

    def __init__(self, utf8: bytes | bytearray | memoryview) -> None:
        self._utf8 = utf8
        # Where each portion starts, and where the last ends: in bytes, and in characters.
        self._byte_offsets = [0]
        self._character_offsets = [0]
        while (start := self._byte_offsets[-1]) < len(utf8):
            stop = start + PORTION_BYTES
            portion, length = codecs.utf_8_decode(utf8[start:stop], "strict", stop >= len(utf8))
            self._byte_offsets.append(start + length)
            self._character_offsets.append(self._character_offsets[-1] + len(portion))

    def __len__(self) -> int:
        return self._character_offsets[-1]

    def __str__(self) -> str:
        return str(self._utf8, "utf-8")

    def __getitem__(self, characters: slice) -> str:
        start, stop, _ = characters.indices(len(self))
        first = bisect_right(self._character_offsets, start) - 1
        last = bisect_left(self._character_offsets, stop)
        skipped = self._character_offsets[first]
        portions = str(self._utf8[self._byte_offsets[first] : self._byte_offsets[last]], "utf-8")
        return portions[start - skipped : stop - skipped]

    def part(self, start: int, stop: int) -> "LongText":
        """The characters from `start` to `stop`, which share this text's bytes."""
        return LongText(memoryview(self._utf8)[self._byte_offset(start) : self._byte_offset(stop)])

    def _byte_offset(self, character: int) -> int:
        portion = bisect_right(self._character_offsets, character) - 1
        return self._byte_offsets[portion] + len(self[self._character_offsets[portion] : character].encode())

    def __reduce__(self) -> tuple[type["LongText"], tuple[bytes]]:
        return LongText, (bytes(self._utf8),)

    def encode(self) -> bytes | bytearray | memoryview:
        return self._utf8


Text = str | LongText
