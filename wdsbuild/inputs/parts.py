"""A huge file in parts that workers read side by side: JSON Lines by byte range, and Parquet by row group."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

from wdsbuild import storage
from wdsbuild.errors import BadData, InputError
from wdsbuild.inputs import kinds
from wdsbuild.inputs.chunks import CHUNK_BYTES, ArrowRows, Fragment, Lines, Meter
from wdsbuild.inputs.files import InputFile, StoredFile
from wdsbuild.inputs.find.hub import HubDataset
from wdsbuild.inputs.formats.jsontext import cut_lines
from wdsbuild.inputs.formats.marks import starts_with_mark
from wdsbuild.inputs.picking import Picker
from wdsbuild.inputs.read import Parser
from wdsbuild.rows import offsets_of
from wdsbuild.storage.base import Entry

PART_BYTES = 32 << 20
MOST_COUNTED_BYTES = 1 << 30
"""To give a bad line's number, the lines before its part are counted. Further on in a file, a byte is named."""


def parts_of(file: InputFile, parser: Parser) -> list[InputFile]:
    """Empty unless the file is large, and of a kind that can be read from the middle."""
    return [replace(part, partitions=file.partitions) for part in _parts(file, parser)]


def _parts(file: InputFile, parser: Parser) -> list[InputFile]:
    if isinstance(file, HubDataset):
        return file.parts()
    if not (isinstance(file, StoredFile) and file.portable and file.url and (file.size or 0) >= 2 * PART_BYTES):
        return []
    # A server may have no ranges.
    if storage.is_http(file.url) or kinds.named(storage.basename(file.url)).compressed:
        return []
    try:
        with closing(parser.chunks(file, peeking=True)) as chunks:
            first = next(chunks).items[0]
        if not (isinstance(first, Lines | ArrowRows) and starts_with_mark(first, parser.full_picker)):
            return []
        if isinstance(first, ArrowRows):
            return _row_groups(file) if storage.read(file.entry, 0, 4) == b"PAR1" else []
    except (InputError, BadData, StopIteration):
        return []  # Reading it whole tells of the fault.
    is_as_stored = first.folded_line is None and storage.read(file.entry, 0, first.size) == first.data
    return _line_ranges(file) if is_as_stored and parser.reading.encoding in (None, "utf-8") else []


@dataclass
class _LineRange(InputFile):
    """The lines that start within `size` bytes from `start`."""

    entry: Entry = field(kw_only=True)
    start: int = field(kw_only=True)

    def contents(self, picker: Picker, meter: Meter, peeking: bool) -> Iterator[Fragment]:
        try:
            for lines in cut_lines(self.name, self._portions(meter), folded=False):
                lines.describe_line = self._describe_line
                yield lines
        except BadData as fault:
            fault.__notes__ = [f"past byte {self.start:,}"]
            raise

    def _portions(self, meter: Meter) -> Iterator[bytes]:
        assert self.size is not None
        stop = self.start + self.size
        position = max(self.start - 1, 0)  # A line starts at `start` only if the byte before it ends one.
        has_begun = self.start == 0
        while portion := storage.read(self.entry, position, position + CHUNK_BYTES):
            last_end = portion.find(b"\n", max(stop - 1 - position, 0))
            position += len(portion)
            meter.position = min(position, stop) - self.start
            portion = portion[: last_end + 1] if last_end >= 0 else portion
            if not has_begun:
                _, has_line_end, portion = portion.partition(b"\n")
                has_begun = bool(has_line_end)
            yield portion
            if last_end >= 0 or (position >= stop and not has_begun):
                return

    def _describe_line(self, number: int) -> str:
        if self.start > MOST_COUNTED_BYTES:
            return f"line {number} of those that start at byte {self.start:,} or later"
        return f"line {self._lines_before + number}"

    @cached_property
    def _lines_before(self) -> int:
        """How many lines start before this part."""
        ends = range(0, self.start - 1, CHUNK_BYTES)
        portions = (storage.read(self.entry, at, min(at + CHUNK_BYTES, self.start - 1)) for at in ends)
        return sum(portion.count(b"\n") for portion in portions) + (self.start > 0)


def _line_ranges(file: StoredFile) -> list[InputFile]:
    size = file.size or 0
    return [
        _LineRange(
            file.name, file.url, min(PART_BYTES, size - start), portable=True, part=part, entry=file.entry, start=start
        )
        for part, start in enumerate(range(0, size, PART_BYTES))
    ]


@dataclass
class _RowGroups(InputFile):
    entry: Entry = field(kw_only=True)
    groups: range = field(kw_only=True)
    rows_before: int = field(kw_only=True)

    def contents(self, picker: Picker, meter: Meter, peeking: bool) -> Iterator[Fragment]:
        from wdsbuild.inputs.formats import columnar

        with storage.open_seekable(self.entry) as file:
            record_batches = columnar.parquet_batches(file, picker, meter, self.groups)
            yield from columnar.numbered(self.name, record_batches, self.rows_before + 1)


def _row_groups(file: StoredFile) -> list[InputFile]:
    from wdsbuild.inputs.formats import columnar

    with file.open_seekable() as opened:
        sizes = columnar.row_group_sizes(opened)
    first_rows = offsets_of([rows for rows, _ in sizes]).tolist()
    first_bytes = offsets_of([size for _, size in sizes]).tolist()
    parts: list[InputFile] = []
    for part, (_, numbers) in enumerate(groupby(range(len(sizes)), lambda group: first_bytes[group] // PART_BYTES)):
        own = list(numbers)
        groups = range(own[0], own[-1] + 1)
        rows_before = first_rows[groups.start]
        size = (file.size or 0) * (first_rows[groups.stop] - rows_before) // first_rows[-1]
        parts.append(
            _RowGroups(
                file.name,
                file.url,
                size,
                portable=True,
                part=part,
                entry=file.entry,
                groups=groups,
                rows_before=rows_before,
            )
        )
    return parts
