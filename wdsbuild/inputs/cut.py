"""From a file to chunks: unwrapping compressions and archives, and choosing how each file is cut."""

import re
import shlex
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice
from typing import IO

from wdsbuild import storage
from wdsbuild.errors import BadData, InputError, StorageError
from wdsbuild.inputs import kinds
from wdsbuild.inputs.chunks import (
    CHUNK_BYTES,
    MAX_RECORD_BYTES,
    Chunk,
    ChunkItem,
    Fragment,
    Meter,
    Notice,
    PassedOver,
    Problem,
    WholeText,
    reached,
    sentence,
    too_large,
)
from wdsbuild.inputs.files import InputFile, StoredFile
from wdsbuild.inputs.find.layouts.caches import MAP_RESULT
from wdsbuild.inputs.find.layouts.members import LayoutCheck
from wdsbuild.inputs.find.layouts.sides import IN_SIDE_FOLDER
from wdsbuild.inputs.formats.delimited import cut_delimited
from wdsbuild.inputs.formats.jsontext import cut_json
from wdsbuild.inputs.formats.marks import with_marks
from wdsbuild.inputs.formats.plaintext import BLANK, LINE, NONE, cut_text, whole_text, with_line_feeds
from wdsbuild.inputs.formats.separators import (
    LARGER_THAN_A_BOOK,
    MemberCount,
    is_surely_many,
    likely_separator,
    many_documents,
)
from wdsbuild.inputs.formats.whole_tables import without_whole_table
from wdsbuild.inputs.picking import TOKENIZED, NoText, Picker, without_fields
from wdsbuild.inputs.unwrap import archives
from wdsbuild.inputs.unwrap.member_check import MemberCheck
from wdsbuild.inputs.unwrap.side_members import without_side_members
from wdsbuild.inputs.unwrap.streams import (
    FETCH_AGAIN,
    ByteReader,
    as_utf8,
    cut_short,
    decompressed,
    gather,
    has_byte_order_mark,
)
from wdsbuild.options.fields import Reading

MAX_COPY_BYTES = 4 << 30
"""The limit on the temporary copy of a zip, Parquet or Arrow file that is itself compressed or in an archive."""

_GZIP_HEADER_BYTES = 10
_DAT_LENGTH_DIGITS = 16
_ARRAY_OF_IDS = re.compile(r"(^|/)sample_?\d{6,}\.(\w+\.)?(npy|pth)$|\.(input_ids|tokens)\.(npy|pth)$")


def cut_into_chunks(file: InputFile, picker: Picker, reading: Reading, peeking: bool) -> Generator[Chunk, None, None]:
    """Cut a file into chunks of whole records, in the same places every time.

    A file that cannot be read raises InputError once the records before the fault have been given.
    With on_error="skip", a chunk carries the problem instead.
    """
    meter = Meter()
    items: list[ChunkItem] = []
    size = 0
    reported = 0  # The stored bytes that earlier chunks have accounted for.
    for item in _Walk(file, picker, reading, meter).items(peeking):
        fatal = isinstance(item, Problem) and reading.on_error != "skip"
        if not fatal:
            items.append(item)
            size += item.size
        if size >= CHUNK_BYTES or (fatal and items):
            yield Chunk(items, size, max(meter.position - reported, 0), file.partitions)
            items = []
            size = 0
            reported = max(meter.position, reported)
        if fatal and isinstance(item, Problem):
            raise InputError(f"{item.message} To go on past bad files, pass --on-error skip.")
    if items:
        yield Chunk(items, size, max((file.size or meter.position) - reported, 0), file.partitions)


@dataclass(frozen=True)
class _Place:
    """A file, or a member of an archive."""

    name: str
    named: kinds.Named
    depth: int = 0
    """How many compressions and archives are round it."""
    is_member: bool = False
    expected: str | None = None
    """What its archive's name says that the members are."""


class _Walk:
    """One pass over a file."""

    def __init__(self, file: InputFile, picker: Picker, reading: Reading, meter: Meter) -> None:
        self._input = file
        self._picker = picker
        self._reading = reading
        self._meter = meter
        self._reported: BadData | None = None
        self._in_corpus = isinstance(file, StoredFile) and file.in_corpus
        self._is_alone = isinstance(file, StoredFile) and file.is_alone
        self._text_members = MemberCount(self._is_alone)

    def items(self, peeking: bool) -> Iterator[ChunkItem]:
        file = self._input
        if not isinstance(file, StoredFile):
            contents = file.contents(self._picker, self._meter, peeking)
            return self._guarded(file.name, with_marks(contents, self._picker) if file.part is None else contents)
        place = _Place(file.name, kinds.named(storage.basename(file.url or "")))
        return self._guarded(file.name, self._file(place, ByteReader(file.portions(self._meter, peeking))))

    def _guarded(self, name: str, items: Iterator[ChunkItem]) -> Iterator[ChunkItem]:
        """`items`, with a Problem in place of the fault that ends them, if one does."""
        try:
            yield from items
        except BadData as fault:
            # Damage to an archive is met first in a member, and then again by each archive round it.
            if fault is not self._reported:
                self._reported = fault
                yield Problem(sentence(name, fault))

    def _file(self, place: _Place, stream: ByteReader) -> Iterator[ChunkItem]:
        """Undo any compressions, then read what is inside as an archive, a table or text."""
        stream, depth = decompressed(stream, place.depth)
        head = stream.peek(kinds.HEAD_BYTES)
        found = kinds.format_of(head)
        kind = place.named.kind
        if stream.fault and not head:
            raise stream.fault
        claims_data = kind or not place.is_member or (place.named.compressed and place.expected)
        if self._reading.separator and not kind and kinds.is_source(place.name) and not kinds.looks_binary(head):
            claims_data = False
        if not found and (why := kinds.impostor(head, kind, place.name) if claims_data else kinds.false_text(head)):
            raise BadData(why)
        is_not_inflated = place.named.compressed and depth == place.depth
        if is_not_inflated and len(head) < _GZIP_HEADER_BYTES and not kinds.looks_like_json(head):
            raise cut_short()

        if not found and kind in (kinds.TAR, kinds.ZIP, kinds.PARQUET, kinds.ARROW):
            found = kind
        if found == kinds.ZIP and place.is_member and not (kind or place.named.bare):
            yield PassedOver(kinds.explained(place.name))  # Many formats are zips within: .docx, .npz, .jar.
        elif found in (kinds.TAR, kinds.ZIP):
            yield from self._archive(place, depth, stream, found)
            if not place.is_member:
                self._text_members.check()
        elif found:
            yield from with_marks(self._table(place.name, depth, stream, found), self._picker)
        elif kind == kinds.DAT or (kind is None and kinds.looks_like_dat(head)):
            yield from with_marks(_cut_dat(place.name, stream), self._picker)
        else:
            yield from self._text(place, stream)

    def _text(self, place: _Place, stored: ByteReader) -> Iterator[ChunkItem]:
        """Read a file as JSON, CSV, TSV or plain text: by its name, or else by its first bytes."""
        stored_head = stored.peek(kinds.HEAD_BYTES)
        stream = as_utf8(stored, self._reading.encoding)
        head = stream.peek(kinds.HEAD_BYTES)
        kind = place.named.kind
        if kind is None and kinds.looks_like_json(head) and (place.named.bare or place.expected or not place.is_member):
            kind = kinds.JSON
        if kind is None:
            # Many binary formats start with the zeros that would mark text as UTF-16 or UTF-32.
            declared = self._reading.encoding or has_byte_order_mark(stored_head)
            binary = kinds.looks_binary(head if declared else stored_head)
            if place.is_member and place.named.compressed and place.expected:
                kind = place.expected
            elif place.is_member and (binary or place.expected not in (None, kinds.TEXT)):
                yield PassedOver(kinds.explained(place.name))
                return
            elif place.is_member or (self._reading.separator and not binary):
                kind = kinds.TEXT
        if kind == kinds.TEXT:
            yield from self._plain_text(place, stream)
            return
        contents: Iterable[Fragment]
        if kind in (kinds.CSV, kinds.TSV):
            contents = cut_delimited(place.name, stream, kind == kinds.TSV, self._picker)
        elif kind or not head.strip() or head.startswith(b'"'):
            if b"\0" in head[:16]:
                raise BadData(f"this is binary data, not JSON. {FETCH_AGAIN}")
            named_lines = kind == kinds.JSONL
            contents = without_whole_table(cut_json(place.name, stream, named_lines), self._picker, named_lines)
        else:
            raise stream.fault or BadData(
                f"neither its name nor its content tells its format. End its name with {kinds.SUFFIX_ADVICE}; "
                "for plain text of many documents, pass --separator"
            )
        yield from with_marks(contents, self._picker)

    def _plain_text(self, place: _Place, stream: ByteReader) -> Iterator[ChunkItem]:
        separator = self._reading.separator
        if separator is None:
            head = stream.peek(LARGER_THAN_A_BOOK + 1)
            separator = likely_separator(place.name, head, self._may_be_all(place))
            if self._in_corpus:
                self._refuse_many(place, head, separator)
                separator = None
            elif separator:
                yield Notice(
                    f"A benchmark's text file holds many items: {place.name} is cut as by --separator {separator}"
                )
        contents: Iterable[Fragment]
        if separator is None or separator == NONE:
            contents = [WholeText(place.name, whole_text(stream if place.is_member else with_line_feeds(stream)))]
        else:
            if_absent = partial(self._check_uncut, place) if self._in_corpus else None
            contents = cut_text(place.name, stream, separator, if_absent)
        yield from with_marks(contents, self._picker)

    def _refuse_many(self, place: _Place, head: bytes, separator: str | None) -> None:
        """Refuse a text file that seems to need `separator`, unless it is the odd one among many."""
        assert isinstance(self._input, StoredFile)
        if separator and is_surely_many(place.name, head, separator):
            raise many_documents(place.name, separator)
        if place.is_member:
            self._text_members.add(place.name, separator)
        elif separator:
            peers = self._input.peers
            if 2 * sum(map(_looks_like_many, peers)) >= len(peers):
                raise many_documents(place.name, separator)

    def _may_be_all(self, place: _Place) -> bool:
        """Whether a text file may well be a whole corpus or a whole benchmark."""
        return not place.is_member and (self._is_alone or not self._in_corpus)

    def _check_uncut(self, place: _Place, text: bytearray) -> None:
        """Refuse a file that lacks the separator, unless it may be one document among other files."""
        separator = self._reading.separator
        is_alone = self._may_be_all(place)
        likely = likely_separator(place.name, text, is_alone)
        if likely or (is_alone and separator not in (LINE, BLANK)):
            advice = f"To cut it, pass --separator {shlex.quote(likely)}" if likely else "Check the spelling."
            raise InputError(
                f"--separator {separator!r} is not found in {place.name}. "
                f"If the file is one document, pass --separator none. {advice}"
            )

    def _archive(self, place: _Place, depth: int, stream: ByteReader, kind: str) -> Iterator[ChunkItem]:
        layout = LayoutCheck(place.name)
        if kind == kinds.TAR:
            can_read_again = not place.is_member and self._input.stamp is not None
            check = self._member_check(place, self._tar_paths if can_read_again else None)
            yield from self._members(place, depth, archives.tar_members(stream, layout.add), check)
            return
        paths: list[str] = []
        with self._seekable(stream, depth) as (file, meter):
            members = archives.zip_members(file, meter, paths.append)
            first = list(islice(members, 1))  # All the paths are known once it has begun.
            for path in paths:
                layout.add(path)
            check = self._member_check(place, lambda: (path for path in paths if not path.endswith("/")))
            if check:
                check.check_all_splits()
            yield from self._members(place, depth, chain(first, members), check)

    def _member_check(self, archive: _Place, all_paths: Callable[[], Iterable[str]] | None) -> MemberCheck | None:
        if not self._in_corpus:
            return None
        expected = archive.named.holds or archive.expected
        wanted_paths = (lambda: (path for path in all_paths() if _is_wanted(path, expected))) if all_paths else None
        return MemberCheck(archive.name, self._reading.separator, wanted_paths)

    def _tar_paths(self) -> Iterator[str]:
        """The paths in the input, which is a tar, by a pass of their own. Damage is left for the main pass to tell."""
        assert isinstance(self._input, StoredFile)
        with suppress(BadData):
            stream, _ = decompressed(ByteReader(self._input.portions(Meter(), peeking=False)), 0)
            yield from (path for path, content in archives.tar_members(stream, lambda path: None) if content)

    def _members(
        self, archive: _Place, depth: int, members: Iterable[archives.Member], check: MemberCheck | None
    ) -> Iterator[ChunkItem]:
        expected = archive.named.holds or archive.expected
        wanted = ((path, content if _is_wanted(path, expected) else None) for path, content in members)
        has_ids = False
        has_documents = False
        for path, content in without_side_members(archive.name, wanted, without_fields(self._picker)):
            place = _Place(f"{archive.name}/{path}", kinds.named(path), depth + 1, is_member=True, expected=expected)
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

    def _member(self, place: _Place, path: str, content: ByteReader) -> Iterator[ChunkItem]:
        try:
            yield from self._file(place, content)
        except NoText:
            if not IN_SIDE_FOLDER.fullmatch(path):
                raise
            yield PassedOver(f"{place.name} (it describes other files)")

    def _table(self, name: str, depth: int, stream: ByteReader, kind: str) -> Iterator[Fragment]:
        from wdsbuild.inputs.formats import columnar

        if kind == kinds.ARROW_STREAM:
            meter = Meter() if depth else self._meter
            yield from columnar.numbered(name, columnar.arrow_stream_batches(stream, self._picker, meter))
            return
        record_batches = columnar.parquet_batches if kind == kinds.PARQUET else columnar.arrow_file_batches
        with self._seekable(stream, depth) as (file, meter):
            yield from columnar.numbered(name, record_batches(file, self._picker, meter))

    @contextmanager
    def _seekable(self, stream: ByteReader, depth: int) -> Iterator[tuple[IO[bytes], Meter]]:
        """For formats that are read from their end: the input file itself where it can be, else a temporary copy."""
        file = self._input
        if isinstance(file, StoredFile) and file.size is not None and not depth:
            self._meter.position = 0
            with file.open_seekable() as opened:
                yield opened, self._meter
            return
        with tempfile.SpooledTemporaryFile(16 * CHUNK_BYTES) as copy:
            try:
                for portion in stream:
                    copy.write(portion)
                    if copy.tell() > MAX_COPY_BYTES:
                        raise BadData(f"it is wrapped, and over {MAX_COPY_BYTES >> 30} GiB. Save it as a plain file")
                copy.seek(0)
            except OSError as error:
                raise StorageError(f"Cannot keep a copy of {file.name}: {error.strerror}. Set TMPDIR.") from None
            yield copy, Meter()


def _looks_like_many(file: StoredFile) -> bool:
    with suppress(BadData):  # Damage is left for the file's own reading to tell.
        stream, _ = decompressed(ByteReader(file.portions(Meter(), peeking=True)), 0)
        return likely_separator(file.name, stream.peek(CHUNK_BYTES), is_alone=False) is not None
    return False


def _checked(path: str, name: str, items: Iterator[ChunkItem], check: MemberCheck) -> Iterator[ChunkItem]:
    """The items of the member at `path`, which messages call `name`, each given only once `check` allows it."""
    check.before(path)
    for item in items:
        if isinstance(item, Fragment) and item.name == name:
            check.gave(path, is_text=isinstance(item, WholeText) and item.number is None)
        yield item
        break
    yield from items


def _is_wanted(path: str, expected: str | None) -> bool:
    """Whether a member may be data, going by its name and by what its archive's name says that it holds."""
    stray = expected not in (None, kinds.TEXT) and kinds.named(path).kind == kinds.TEXT
    return not (stray or kinds.is_clutter(path) or MAP_RESULT.fullmatch(path.rpartition("/")[2]))


def _cut_dat(name: str, stream: ByteReader) -> Iterator[WholeText]:
    """lm_dataformat's .dat: each document follows its length in bytes, in 16 digits."""
    for number in count(1):
        try:
            length = stream.read(_DAT_LENGTH_DIGITS)
            if not length:
                return
            if len(length) < _DAT_LENGTH_DIGITS or not length.isdigit():
                raise BadData(f"a document's length is not 16 digits, so this is no whole .dat archive. {FETCH_AGAIN}")
            if int(length) > MAX_RECORD_BYTES:
                raise too_large()
            data = gather(stream.exactly(int(length)))
        except BadData as fault:
            raise reached(fault, f"document {number}") from None
        yield WholeText(name, data, number)
