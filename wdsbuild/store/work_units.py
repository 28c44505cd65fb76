"""How the inputs are cut into units of work, and which process reads each."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from wdsbuild.read.batch import Batch
from wdsbuild.read.chunks import Chunk
from wdsbuild.read.files import InputFile
from wdsbuild.read.formats.html import MARKUP_RATIO
from wdsbuild.read.pages import is_page
from wdsbuild.read.parser import Limits
from wdsbuild.read.parts import PART_BYTES
from wdsbuild.reader import Reader

# Sources as groups of files, and groups as units. Neither depends on the number of workers, so a resume may change it.


UNIT_BYTES = 8 << 20


@dataclass(frozen=True)
class FileGroup:
    """What one process reads from end to end: a large file, a part of a huge one, or several small ones."""

    key: str
    """A hash of these files and of how they are tokenized, so that mending one file spoils no other's work."""
    source: int
    files: list[InputFile]
    limits: Limits | None
    run: int = 0
    """How many of its source's stores come before it."""

    @property
    def size(self) -> int:
        """The stored bytes, as far as they are known."""
        return sum(file.size or 0 for file in self.files)

    @property
    def is_sized(self) -> bool:
        return all(file.size is not None for file in self.files)

    @property
    def is_portable(self) -> bool:
        """Whether another process than the driver can read it."""
        return all(file.portable for file in self.files)

    @property
    def part(self) -> int:
        """If it is a part of a file, how many groups before it are parts of that too."""
        return self.files[0].part or 0


@dataclass(frozen=True)
class WorkUnit:
    """About UNIT_BYTES of whole records, which make one section of the token store."""

    name: str
    start: int
    """How many bytes of its group come before it."""
    items: list[Chunk | Batch]
    """Chunks; or, where limits had to be counted, the batches that their reader made of them."""

    def drain(self) -> Iterator[Chunk | Batch]:
        """The items, each let go of as it is handed on: one may hold a huge record."""
        while self.items:
            yield self.items.pop(0)


def known_size(groups: Sequence[FileGroup]) -> int | None:
    """The stored bytes that will be read, if that is known."""
    is_known = all(group.is_sized and not group.limits for group in groups)
    return sum(group.size for group in groups) if is_known else None


def group_files(files: Iterable[InputFile]) -> Iterator[list[InputFile]]:
    group: list[InputFile] = []
    size = 0
    for file in files:
        group.append(file)
        size += UNIT_BYTES if file.size is None else file.size // (MARKUP_RATIO if is_page(file) else 1)
        if size >= UNIT_BYTES // 4:  # Stored bytes, which compression makes about a quarter of the text's.
            yield group
            group = []
            size = 0
    if group:
        yield group


def units_of(group: FileGroup, reader: Reader[str]) -> Iterator[WorkUnit]:
    """`reader` reads the group's files."""
    held: list[Chunk | Batch] = []
    start = 0
    stop = 0
    items: Iterable[Chunk | Batch] = reader.batches() if group.limits else reader.chunks()
    for item in items:
        held.append(item)
        stop += item.size
        del item
        if stop - start >= UNIT_BYTES:
            yield WorkUnit(f"{group.key}-{start}-{stop}", start, held)
            held = []
            start = stop
    if held:
        yield WorkUnit(f"{group.key}-{start}-{stop}", start, held)


# Who reads each group of files. That decides only how soon its units are made, and never what they hold.
#
# A worker reads a group by itself, unless the others would run out of work meanwhile. Then all of them share its
# units, which a feeder cuts. The driver cuts only what is small, what no other process can read, and, on a cluster,
# what must be shared.


Who = Literal["worker", "feeder", "driver"]

FED_BY_ONE_READER = 8
"""About how many workers one process can keep busy by decompressing and cutting for them."""
LEAST_FED_BYTES = 16 << 20
"""A smaller group is not worth starting a process for."""


def who_reads(
    groups: Sequence[FileGroup], workers: int, has_feeds: bool, is_done: Callable[[FileGroup], bool]
) -> list[Who]:
    readers: list[Who] = []
    left = sum(group.size or PART_BYTES for group in groups)
    for group in groups:
        size = _expected_size(group)
        is_fed = has_feeds and size >= LEAST_FED_BYTES
        is_large = size * (workers if is_fed else min(workers, FED_BY_ONE_READER)) > left
        left -= group.size or PART_BYTES
        if not group.is_portable:
            readers.append("driver")
        elif not group.limits and (not is_large or is_done(group)):  # One process counts a limit, and stops at it.
            readers.append("worker")
        else:
            readers.append("feeder" if is_fed else "driver")
    return readers


def feeder_lanes(groups: Sequence[FileGroup], readers: Sequence[Who], workers: int) -> list[list[int]]:
    """For each feeder, the numbers of its groups. They get about as many bytes each."""
    fed = [number for number, reader in enumerate(readers) if reader == "feeder"]
    lanes: list[list[int]] = [[] for _ in range(min(len(fed), math.ceil(workers * 2 / FED_BY_ONE_READER)))]
    for number in sorted(fed, key=lambda number: -_expected_size(groups[number])):
        min(lanes, key=lambda lane: sum(_expected_size(groups[own]) for own in lane)).append(number)
    return lanes


def _expected_size(group: FileGroup) -> float:
    if group.is_sized:
        return group.size
    return PART_BYTES if group.files[0].part is not None else math.inf
