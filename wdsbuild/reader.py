"""Reader: the documents of some inputs, for a user's own loop, for `stream` and for a build alike."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, Generic, Literal, TypeVar, Unpack, cast, overload

from wdsbuild.curate.clean.language import on_languages
from wdsbuild.curate.steps import Curator
from wdsbuild.errors import InputError, UsageError, listing
from wdsbuild.options import parsing
from wdsbuild.options.keywords import Inputs, ReaderKeywords
from wdsbuild.options.table import Reading, reader_options
from wdsbuild.read.batch import SCALARS, Batch
from wdsbuild.read.chunks import Chunk
from wdsbuild.read.corpus import find_texts
from wdsbuild.read.documents import Tally, text_of
from wdsbuild.read.files import InputFile
from wdsbuild.read.mappers import Mapper, RecordMapper, TextMapper, WholeRecord
from wdsbuild.read.parser import ALL, Limits, Parser, refuse_lacking_fields

_PEEKED_CHUNKS = 16

Item = TypeVar("Item", str, dict[str, Any])


def parser_for(reading: Reading, files: Sequence[InputFile], owner: str, mapper: Mapper | None = None) -> Parser:
    """The parser with the steps that `reading` asks for. Without a `mapper`, it takes each record's text.

    `files` are what it will read, and `owner` is what `reading` was passed to.
    """
    curator = Curator()
    filters = curator.filters(reading, files)
    if filters:
        filters.refuse_measures(owner, f"Filter by len({reading.text_key}) instead.")
    parser = curator.parser(reading, mapper or TextMapper(reading.text_key), filters)
    for warning in curator.warnings:
        warnings.warn(warning, stacklevel=3)
    return parser


def plain_limit(limits: Mapping[str, int], owner: str) -> int | None:
    """The value of `limit` where there are no splits. `owner` is what it was passed to."""
    if limits.keys() - {ALL}:
        raise UsageError(f"{owner} has no splits. Pass limit=N.")
    return limits.get(ALL)


class Reader(Generic[Item]):
    """The documents of `inputs`, as strings, in a build's order.

    Each iteration starts afresh. `tally.read` counts its records, and `tally.skipped` those skipped, by reason.

    Args:
        inputs: paths, folders, globs, URLs or `hf:` names, or an iterable of strings or records.
        records: yield whole records, even those without the text's field, with the attributes of `clean` and `tag`.
        options: a build's options for reading and curation.

    >>> reader = Reader([{"text": "Rain fell."}, {"text": ""}, {"text": "It stopped."}])
    >>> list(reader)
    ['Rain fell.', 'It stopped.']
    >>> reader.tally.read, reader.tally.skipped
    (3, {'empty': 1})
    >>> list(Reader([{"text": "Rain.", "score": 2}, {"text": "Hail.", "score": 1}], where="score > 1", records=True))
    [{'text': 'Rain.', 'score': 2}]
    """

    tally: Tally
    """What has been read so far, and what was skipped and why."""

    @overload
    def __init__(
        self: "Reader[str]", inputs: Inputs, *, records: Literal[False] = False, **options: Unpack[ReaderKeywords]
    ) -> None: ...

    @overload
    def __init__(
        self: "Reader[dict[str, Any]]", inputs: Inputs, *, records: Literal[True], **options: Unpack[ReaderKeywords]
    ) -> None: ...

    def __init__(self, inputs: Inputs, *, records: bool = False, **options: Unpack[ReaderKeywords]) -> None:
        given = parsing.parse(options, reader_options())
        limit = plain_limit(given.get("limit", {}), "A Reader")
        reading = Reading.of(given)
        files, passed_over = find_texts(inputs, reading, "wdsbuild.Reader")
        parser = parser_for(reading, files, "A Reader", RecordMapper(reading.text_key) if records else None)
        self._set_up(files, parser, Limits({ALL: limit}) if limit else None, passed_over)

    @classmethod
    def over(cls, files: Sequence[InputFile], parser: Parser, limits: Limits | None = None) -> "Reader[Item]":
        """A reader of files that have been found already."""
        reader = cls.__new__(cls)
        cls._set_up(reader, files, parser, limits, passed_over=[])
        return reader

    def _set_up(
        self, files: Sequence[InputFile], parser: Parser, limits: Limits | None, passed_over: Sequence[str]
    ) -> None:
        self._files = files
        self._parser = parser
        self._limits = limits
        self._passed_over = passed_over
        self.tally = self._fresh_tally()

    def chunks(self) -> Iterator[Chunk]:
        """All the records, cut but not decoded. Limits do not apply."""
        for file in self._files:
            yield from self._parser.chunks(file)

    def batches(self) -> Iterator[Batch]:
        """What becomes of the records, many at a time, up to the limits."""
        batches = self._parser.parse(self.chunks())
        return self._limits.apply(batches) if self._limits else batches

    def peek(self) -> Iterator[Batch]:
        """The start of the first file, up to the chunk with its first document. A pipe or generator is not used up."""
        with closing(self._parser.chunks(self._files[0], peeking=True)) as chunks:
            for chunk in islice(chunks, _PEEKED_CHUNKS):
                has_documents = False
                for batch in self._parser.parse([chunk]):
                    has_documents = has_documents or bool(batch.contents)
                    yield batch
                if has_documents:
                    return

    def __iter__(self) -> Iterator[Item]:
        self.tally = tally = self._fresh_tally()
        for batch in self.batches():
            if batch.notes:
                add_and_warn(tally, batch.notes)
            skipped = {record.position: record for record in batch.skipped}
            documents = self._items(batch)
            for position in range(batch.count):
                tally.read += 1
                if position in skipped:
                    tally.skip(skipped[position])
                else:
                    tally.surrogates += batch.surrogates.get(position, 0)
                    yield cast(Item, next(documents))
        names = listing(file.name for file in self._files)
        refuse_lacking_fields(self._parser.needed_fields, tally, names)
        for warning in on_languages(names, tally):
            warnings.warn(warning, stacklevel=2)
        if not tally.read:
            others = f" Passed over: {listing(tally.passed_over_names)}." if tally.passed_over else ""
            why = " ".join(tally.problems[:3]) or "Check that these are the right inputs."
            raise InputError(f"There are no records in {names}.{others} {why}")

    def _items(self, batch: Batch) -> Iterator[str | dict[str, object]]:
        """Each document's text; or its record, with the attributes that the steps gave."""
        names = [name for name, kind in self._parser.attributes.items() if kind in SCALARS]
        for index, content in enumerate(batch.contents):
            if isinstance(content, WholeRecord):
                yield content.fields | {name: batch.attributes[name][index] for name in names}
            else:
                yield str(text_of(content))

    def _fresh_tally(self) -> Tally:
        tally = Tally()
        for name in self._passed_over:
            tally.pass_over(name)
        return tally


def add_and_warn(tally: Tally, more: Tally) -> None:
    """Add to a tally, and give the warnings that are new to Python's `warnings`."""
    known = len(tally.warnings)
    tally.add(more)
    for warning in tally.warnings[known:]:
        warnings.warn(warning, stacklevel=3)
