"""Sources as groups of files, and groups as parcels. Neither depends on the workers, so any of them can resume."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from wdsbuild.inputs.batch import Batch
from wdsbuild.inputs.chunks import Chunk
from wdsbuild.inputs.files import InputFile
from wdsbuild.inputs.limits import Limits
from wdsbuild.reader import Reader

PARCEL_BYTES = 8 << 20


@dataclass(frozen=True)
class FileGroup:
    """What one process reads from end to end: a large file, a part of a huge one, or a run of small ones."""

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
class Parcel:
    """About PARCEL_BYTES of whole records: the input of one task, which makes one section of the token store."""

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
        size += PARCEL_BYTES if file.size is None else file.size
        if size >= PARCEL_BYTES // 4:  # Stored bytes, which compression makes about a quarter of the text's.
            yield group
            group = []
            size = 0
    if group:
        yield group


def parcels_of(group: FileGroup, reader: Reader[str]) -> Iterator[Parcel]:
    """`reader` reads the group's files."""
    held: list[Chunk | Batch] = []
    start = 0
    stop = 0
    items: Iterable[Chunk | Batch] = reader.batches() if group.limits else reader.chunks()
    for item in items:
        held.append(item)
        stop += item.size
        del item
        if stop - start >= PARCEL_BYTES:
            yield Parcel(f"{group.key}-{start}-{stop}", start, held)
            held = []
            start = stop
    if held:
        yield Parcel(f"{group.key}-{start}-{stop}", start, held)
