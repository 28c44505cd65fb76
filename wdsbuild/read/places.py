"""Reading records again by their places, from inputs that are still as a build read them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import msgspec

from wdsbuild import storage
from wdsbuild.errors import Error, redact
from wdsbuild.options.table import Reading
from wdsbuild.read.chunks import Fragment
from wdsbuild.read.code import CodeFile
from wdsbuild.read.cut import cut_into_chunks
from wdsbuild.read.documents import Content, Origin, Skip
from wdsbuild.read.files import InputFile, StoredFile
from wdsbuild.read.formats.records import MayHaveSurrogates, NoDocument, records, replace_surrogates
from wdsbuild.read.globs import Globs
from wdsbuild.read.mappers import Mapper, Projection, TextMapper, text_key_of
from wdsbuild.read.parser import Parser
from wdsbuild.storage.base import retrying_for

_RETRY_SECONDS = 2


class LocatedFile(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    name: str
    url: str | None
    """Absolute, and without credentials. None for what cannot be read again, such as a pipe or a generator."""
    size: int | None
    stamp: str | None
    tree_path: str = ""


class InputLocations(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where some inputs lay, and all that decides how their records are numbered."""

    files: tuple[LocatedFile, ...]
    text_key: str | None
    """None if the records are examples."""
    expected_fields: tuple[str, ...] = msgspec.field(name="marks")
    is_transformed: bool
    encoding: str | None
    separator: str | None
    include: tuple[str, ...] = ()
    extract: str = "resiliparse"

    @classmethod
    def of(cls, files: Sequence[InputFile], parser: Parser) -> "InputLocations":
        reading = parser.reading
        separator = reading.separator and redact(reading.separator)
        located = []
        for file in files:
            is_file = isinstance(file, StoredFile | CodeFile)
            is_readable = is_file and file.portable and file.stamp and separator == reading.separator
            url = file.url if is_readable else None
            located.append(LocatedFile(file.name, url and _in_utf8(redact(url)), file.size, file.stamp, file.tree_path))
        return cls(
            files=tuple(located),
            text_key=text_key_of(parser.mapper),
            expected_fields=parser.mapper.expected_fields,
            is_transformed=parser.rewrites_records,
            encoding=reading.encoding,
            separator=separator,
            include=reading.include,
            extract=reading.extract,
        )


class Unreachable(NamedTuple):
    """Stands for a record that cannot be read again."""

    why: str


def records_at(inputs: Sequence[InputLocations], places: Collection[Origin], most_bytes: float) -> dict[Origin, object]:
    """The record at each place, as its file has it: a BadData if it cannot be decoded, or else an Unreachable.

    A file is read once, from its start, and for at most about `most_bytes`.
    """
    found: dict[Origin, object] = {}
    by_file: dict[tuple[int, LocatedFile], set[Origin]] = {}
    distinct = list(dict.fromkeys(inputs))
    by_name: dict[str, list[tuple[int, LocatedFile]]] = {}
    for number, located in enumerate(distinct):
        for file in located.files:
            by_name.setdefault(file.name, []).append((number, file))
    for place in places:
        names = accumulate(place.file.split("/"), "{}/{}".format)  # A member's name starts with its archive's.
        holders = [holder for name in names for holder in by_name.get(name, ())]
        if len(holders) == 1:
            by_file.setdefault(holders[0], set()).add(place)
        elif not holders and any(located.include for located in distinct):
            found[place] = Unreachable("it was not opened")
        else:
            found[place] = Unreachable("several inputs have its name" if holders else "its location is not recorded")
    for (number, file), wanted in by_file.items():
        try:
            with retrying_for(_RETRY_SECONDS):
                found.update(_read(distinct[number], file, wanted, most_bytes))
        except Error as error:
            found |= dict.fromkeys(wanted, Unreachable(str(error)))
    return found


def _read(
    located: InputLocations, file: LocatedFile, wanted: set[Origin], most_bytes: float
) -> Iterator[tuple[Origin, object]]:
    if file.url is None:
        raise Error("its input cannot be read again")
    entry = storage.stat(file.url)
    if entry is None or (entry.size, entry.stamp) != (file.size, file.stamp):
        raise Error(f"{file.url} {'is gone' if entry is None else 'has changed'}")
    mapper: Mapper = TextMapper(located.text_key) if located.text_key else _Examples(located.expected_fields)
    mapper = Projection.of_all_fields(mapper) if located.is_transformed else mapper
    reading = Reading(
        encoding=located.encoding,
        separator=located.separator,
        include=located.include,
        extract=located.extract,
        on_error="skip",
    )
    stored: InputFile = StoredFile(file.name, file.url, file.size, file.stamp)
    if located.include:
        globs = Globs(located.include)
        stored = CodeFile(
            file.name, file.url, file.size, file.stamp, True, globs, located.encoding, tree_path=file.tree_path
        )
    left = set(wanted)
    place = Origin("", 0)
    with closing(cut_into_chunks(stored, mapper, reading, peeking=False)) as chunks:
        for chunk in chunks:
            for fragment in (item for item in chunk.items if isinstance(item, Fragment)):
                place = place if place.file == fragment.name else Origin(fragment.name, 0)
                count = fragment.record_count()
                if count and left.isdisjoint(Origin(place.file, place.record + index) for index in range(count)):
                    place = Origin(place.file, place.record + count)
                    continue
                for _, record in records(fragment):
                    if place in left:
                        left.remove(place)
                        yield place, _plain(record)
                    place = Origin(place.file, place.record + 1)
            most_bytes -= chunk.size
            if not left or most_bytes < 0:
                break
    why = "it lies too far into its file" if most_bytes < 0 else "its file cannot be read up to there"
    yield from ((place, Unreachable(why)) for place in left)


def _plain(record: object) -> object:
    if isinstance(record, NoDocument):
        return record.record
    return replace_surrogates(record.record)[0] if isinstance(record, MayHaveSurrogates) else record


@dataclass(frozen=True)
class _Examples:
    """Cuts a file as a mapper of examples that expects these fields does."""

    expected_fields: tuple[str, ...]
    columns = None
    advice = ""

    def __call__(self, record: object, /) -> Content:
        raise Skip("missing")


def _in_utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
