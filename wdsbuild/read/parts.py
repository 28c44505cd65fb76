"""A huge file in parts that workers read side by side, if its format can be read from the middle."""

from contextlib import closing
from dataclasses import replace

from wdsbuild import storage
from wdsbuild.errors import BadData, InputError
from wdsbuild.read import filetypes
from wdsbuild.read.chunks import Fragment
from wdsbuild.read.files import InputFile, StoredFile
from wdsbuild.read.find.hub import HubDataset
from wdsbuild.read.formats.base import Format
from wdsbuild.read.formats.expected_fields import starts_with_expected_field
from wdsbuild.read.parser import Parser
from wdsbuild.read.unwrap.streams import HEAD_BYTES

PART_BYTES = 32 << 20


def parts_of(file: InputFile, parser: Parser) -> list[InputFile]:
    """Empty unless the file is large, and of a kind that can be read from the middle."""
    return [replace(part, partitions=file.partitions) for part in _parts(file, parser)]


def _parts(file: InputFile, parser: Parser) -> list[InputFile]:
    if isinstance(file, HubDataset):
        return file.parts()
    if not (isinstance(file, StoredFile) and file.portable and file.url and (file.size or 0) >= 2 * PART_BYTES):
        return []
    named = filetypes.named(storage.basename(file.url))
    if storage.is_http(file.url) or named.compressed:  # A server may have no ranges.
        return []
    # A file that neither its magic bytes nor its name tell can be split only if it turns out to be JSON.
    kind = filetypes.by_magic(storage.read(file.entry, 0, HEAD_BYTES)) or named.kind or filetypes.JSON
    if not (isinstance(kind, Format) and kind.split):
        return []
    try:
        with closing(parser.chunks(file, peeking=True)) as chunks:
            first = next(chunks).items[0]
        if isinstance(first, Fragment) and starts_with_expected_field(first, parser.full_mapper):
            return kind.split(file, first, parser.reading, PART_BYTES)
    except (InputError, BadData, StopIteration):
        pass  # Reading it whole tells of the fault.
    return []
