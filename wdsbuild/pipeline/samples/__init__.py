"""Every class here has a count and reads any range, and one wraps another.

KeptDocuments ─▶ Packed ─▶ Mixed ─▶ Shuffled
"""

from collections.abc import Iterator
from typing import Protocol, Self

from wdsbuild.rows import Rows

TYPICAL_WIDTH = 2048
"""Stands for the width of samples that differ in length, where only a rough size is needed."""

_TOKENS_AT_A_TIME = 1 << 18


class Samples(Protocol):
    @property
    def count(self) -> int: ...

    def around(self, start: int, stop: int) -> Self:
        """Just what `read` needs for these samples, to send to a worker."""

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        """The samples from `start` up to `stop`, some at a time."""


def samples_at_a_time(width: int | None) -> int:
    """How many samples to handle at once, so that they stay in the processor's cache."""
    return max(1, _TOKENS_AT_A_TIME // (width or TYPICAL_WIDTH))
