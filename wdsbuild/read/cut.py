"""From a file to chunks: unwrapping compressions and archives, and handing each file to its format."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from wdsbuild import storage
from wdsbuild.errors import BadData, InputError
from wdsbuild.options.table import Reading
from wdsbuild.read import filetypes
from wdsbuild.read.chunks import (
    CHUNK_BYTES,
    ByteCounter,
    Chunk,
    ChunkItem,
    Fragment,
    PassedOver,
    Problem,
    sentence,
)
from wdsbuild.read.files import InputFile, StoredFile
from wdsbuild.read.find.layouts import IN_SIDE_FOLDER, MAP_RESULT, LayoutCheck
from wdsbuild.read.formats import shards
from wdsbuild.read.formats.base import Format, OpenFile
from wdsbuild.read.formats.expected_fields import require_expected_field
from wdsbuild.read.formats.html import HtmlFile
from wdsbuild.read.formats.plaintext import WholeText
from wdsbuild.read.formats.separators import SeparatorCheck
from wdsbuild.read.mappers import TOKENIZED, Mapper, NoText, without_fields
from wdsbuild.read.unwrap import archives
from wdsbuild.read.unwrap.members import MemberCheck, without_side_members
from wdsbuild.read.unwrap.streams import (
    HEAD_BYTES,
    ByteReader,
    FileType,
    as_utf8,
    cut_short,
    decompressed,
    has_byte_order_mark,
)

_GZIP_HEADER_BYTES = 10
_ARRAY_OF_IDS = re.compile(r"(^|/)sample_?\d{6,}\.(\w+\.)?(npy|pth)$|\.(input_ids|tokens)\.(npy|pth)$")


def cut_into_chunks(file: InputFile, mapper: Mapper, reading: Reading, peeking: bool) -> Generator[Chunk, None, None]:
    """Cut a file into chunks of whole records, in the same places every time.

    A file that cannot be read raises InputError once the records before the fault have been given.
    With on_error="skip", a chunk carries the problem instead.
    """
    counter = ByteCounter()
    items: list[ChunkItem] = []
    size = 0
    reported = 0  # The stored bytes that earlier chunks have accounted for.
    for item in _items(file, mapper, reading, counter, peeking):
        fatal = isinstance(item, Problem) and reading.on_error != "skip"
        if not fatal:
            items.append(item)
            size += item.size
        if size >= CHUNK_BYTES or (fatal and items):
            yield Chunk(items, size, max(counter.position - reported, 0), file.partitions)
            items = []
            size = 0
            reported = max(counter.position, reported)
        if fatal and isinstance(item, Problem):
            raise InputError(f"{item.message} To go on past bad files, pass --on-error skip.")
    if items:
        yield Chunk(items, size, max((file.size or counter.position) - reported, 0), file.partitions)


def _items(
    file: InputFile, mapper: Mapper, reading: Reading, counter: ByteCounter, peeking: bool
) -> Iterator[ChunkItem]:
    """All that a file holds. A Problem takes the place of the fault that ends it, if one does."""
    try:
        if isinstance(file, StoredFile):
            yield from _Walk(file, mapper, reading, counter).items(peeking)
        else:
            contents = file.contents(mapper, counter, peeking)
            is_checked = file.part is None and not reading.include
            yield from require_expected_field(contents, mapper) if is_checked else contents
    except BadData as fault:
        yield Problem(sentence(file.name, fault))


@dataclass(frozen=True)
class _NamedStream:
    """A file, or a member of an archive."""

    name: str
    named: filetypes.NameInfo
    depth: int = 0
    """How many compressions and archives are round it."""
    is_member: bool = False
    expected: FileType | None = None
    """What its archive's name says that the members are."""


class _Walk:
    """One pass over a stored file."""

    def __init__(self, file: StoredFile, mapper: Mapper, reading: Reading, counter: ByteCounter) -> None:
        self._input = file
        self._mapper = mapper
        self._reading = reading
        self._counter = counter
        self._reported: BadData | None = None
        self._separator_check = SeparatorCheck(file)

    def items(self, peeking: bool) -> Iterator[ChunkItem]:
        file = self._input
        place = _NamedStream(file.name, filetypes.named(storage.basename(file.url or "")))
        return self._guarded(file.name, self._file(place, ByteReader(file.portions(self._counter, peeking))))

    def _guarded(self, name: str, items: Iterator[ChunkItem]) -> Iterator[ChunkItem]:
        """`items`, with a Problem in place of the fault that ends them, if one does."""
        try:
            yield from items
        except BadData as fault:
            # Damage to an archive is met first in a member, and then again by each archive round it.
            if fault is not self._reported:
                self._reported = fault
                yield Problem(sentence(name, fault))

    def _file(self, place: _NamedStream, stream: ByteReader) -> Iterator[ChunkItem]:
        """Undo any compressions, then read what is inside as an archive, or by its format."""
        stream, depth = decompressed(stream, place.depth)
        head = stream.peek(HEAD_BYTES)
        found = self._shard_format(head) or filetypes.by_magic(head)
        kind = place.named.kind
        if stream.fault and not head:
            raise stream.fault
        is_page = filetypes.is_page(place.name if place.is_member else storage.basename(self._input.url or ""))
        if is_page and not self._reading.separator and place.expected in (None, filetypes.TEXT):
            kind = filetypes.HTML
        claims_data = kind or not place.is_member or (place.named.compressed and place.expected)
        if (
            self._reading.separator
            and not kind
            and filetypes.is_source_code(place.name)
            and not filetypes.looks_binary(head)
        ):
            claims_data = False
        if not found and (
            why := filetypes.why_not_data(head, kind, place.name) if claims_data else filetypes.why_not_a_document(head)
        ):
            raise BadData(why)
        is_not_inflated = place.named.compressed and depth == place.depth
        if is_not_inflated and len(head) < _GZIP_HEADER_BYTES and not filetypes.looks_like_json(head):
            raise cut_short()

        kind = found or kind or (filetypes.DAT if filetypes.looks_like_dat(head) else None)
        if kind is None or (isinstance(kind, Format) and kind.is_text):
            stream = as_utf8(stream, self._reading.encoding)
            kind = kind or self._guess_format(place, stream, head)
        elif kind == filetypes.ZIP and place.is_member and not (place.named.kind or place.named.bare):
            kind = None  # Many formats are zips within: .docx, .npz, .jar.

        file = OpenFile(
            name=place.name,
            stream=stream,
            is_member=place.is_member,
            is_wrapped=depth > 0,
            stored=self._input,
            counter=self._counter,
            mapper=self._mapper,
            reading=self._reading,
            separator_check=self._separator_check,
        )
        if kind is None:
            yield PassedOver(filetypes.explained(place.name))
        elif isinstance(kind, Format):
            yield from require_expected_field(kind.cut(file), self._mapper)
        else:
            yield from self._archive(place, depth, file, kind)
            if not place.is_member:
                self._separator_check.check_members()

    def _shard_format(self, head: bytes) -> Format | None:
        """The format of one of our own tar or MDS shards. Options that treat a tar's members as files still do."""
        if shards.MDS_NAME.search(storage.basename(self._input.url or "")):
            return shards.MDS
        wants_files = self._reading.separator or "txt" in self._mapper.expected_fields
        return shards.TEXT_TAR if shards.TEXT_TAR_HEAD.match(head) and not wants_files else None

    def _guess_format(self, place: _NamedStream, text: ByteReader, stored_head: bytes) -> Format | None:
        """The format of a file that neither its name nor its magic bytes tell. None for a member that is no data."""
        head = text.peek(HEAD_BYTES)
        expected = place.expected
        if filetypes.looks_like_json(head) and (place.named.bare or expected or not place.is_member):
            return filetypes.JSON
        # Many binary formats start with the zeros that would mark text as UTF-16 or UTF-32.
        declared = self._reading.encoding or has_byte_order_mark(stored_head)
        binary = filetypes.looks_binary(head if declared else stored_head)
        if place.is_member and place.named.compressed and expected:
            return expected if isinstance(expected, Format) and expected.is_text else filetypes.JSON
        if place.is_member:
            return None if binary or expected not in (None, filetypes.TEXT) else filetypes.TEXT
        if self._reading.separator and not binary:
            return filetypes.TEXT
        if not head.strip() or head.startswith(b'"'):
            return filetypes.JSON
        raise text.fault or BadData(
            f"neither its name nor its content tells its format. End its name with {filetypes.suffix_advice()}; "
            "for plain text of many documents, pass --separator"
        )

    def _archive(self, place: _NamedStream, depth: int, file: OpenFile, kind: FileType) -> Iterator[ChunkItem]:
        layout = LayoutCheck(place.name)
        if kind == filetypes.TAR:
            can_read_again = not place.is_member and self._input.stamp is not None
            check = self._member_check(place, self._tar_paths if can_read_again else None)
            yield from self._members(place, depth, archives.tar_members(file.stream, layout.add), check)
            return
        paths: list[str] = []
        with file.seekable() as (opened, counter):
            members = archives.zip_members(opened, counter, paths.append)
            first = list(islice(members, 1))  # All the paths are known once it has begun.
            for path in paths:
                layout.add(path)
            check = self._member_check(place, lambda: (path for path in paths if not path.endswith("/")))
            if check:
                check.check_all_splits()
            yield from self._members(place, depth, chain(first, members), check)

    def _member_check(self, archive: _NamedStream, all_paths: Callable[[], Iterable[str]] | None) -> MemberCheck | None:
        if not self._input.in_corpus:
            return None
        expected = archive.named.holds or archive.expected
        wanted_paths = (lambda: (path for path in all_paths() if _is_wanted(path, expected))) if all_paths else None
        return MemberCheck(archive.name, self._reading.separator, wanted_paths)

    def _tar_paths(self) -> Iterator[str]:
        """The paths in the input, which is a tar, by a pass of their own. Damage is left for the main pass to tell."""
        with suppress(BadData):
            stream, _ = decompressed(ByteReader(self._input.portions(ByteCounter(), peeking=False)), 0)
            yield from (path for path, content in archives.tar_members(stream, lambda path: None) if content)

    def _members(
        self, archive: _NamedStream, depth: int, members: Iterable[archives.Member], check: MemberCheck | None
    ) -> Iterator[ChunkItem]:
        expected = archive.named.holds or archive.expected
        wanted = ((path, content if _is_wanted(path, expected) else None) for path, content in members)
        has_ids = False
        has_documents = False
        for path, content in without_side_members(archive.name, wanted, without_fields(self._mapper)):
            place = _NamedStream(
                f"{archive.name}/{path}", filetypes.named(path), depth + 1, is_member=True, expected=expected
            )
            has_ids = has_ids or bool(_ARRAY_OF_IDS.search(path))
            if content is None:
                yield PassedOver(place.name)
            else:
                items = self._guarded(place.name, self._member(place, path, content))
                for item in _checked(path, place.name, items, check) if check else items:
                    has_documents = has_documents or not isinstance(item, PassedOver)
                    yield item
        if has_ids and not has_documents:
            raise BadData(f"this is a shard of arrays, with no text. {TOKENIZED}")
        if check:
            check.finish()

    def _member(self, place: _NamedStream, path: str, content: ByteReader) -> Iterator[ChunkItem]:
        try:
            yield from self._file(place, content)
        except NoText:
            if not IN_SIDE_FOLDER.fullmatch(path):
                raise
            yield PassedOver(f"{place.name} (it describes other files)")


def _checked(path: str, name: str, items: Iterator[ChunkItem], check: MemberCheck) -> Iterator[ChunkItem]:
    """The items of the member at `path`, which messages call `name`, each given only once `check` allows it."""
    check.before(path)
    for item in items:
        if isinstance(item, Fragment) and item.name == name:
            is_whole_text = isinstance(item, WholeText) and item.number is None
            check.gave(path, is_text=is_whole_text or isinstance(item, HtmlFile))
        yield item
        break
    yield from items


def _is_wanted(path: str, expected: FileType | None) -> bool:
    """Whether a member may be data, going by its name and by what its archive's name says that it holds."""
    stray = expected not in (None, filetypes.TEXT) and filetypes.named(path).kind == filetypes.TEXT
    return not (stray or filetypes.is_clutter(path) or MAP_RESULT.fullmatch(path.rpartition("/")[2]))
