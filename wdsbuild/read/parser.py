"""Turns chunks into batches of documents, up to --limit, with every record accounted for."""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import msgspec

from wdsbuild.errors import BadData, InputError, listing
from wdsbuild.options.table import Reading
from wdsbuild.read.attributes import MEASURES, are_plain
from wdsbuild.read.batch import OVER_LIMIT, Batch, Step, merge_attributes, run_steps
from wdsbuild.read.chunks import CHUNK_BYTES, Chunk, Fragment, Notice, PassedOver, Problem, sentence
from wdsbuild.read.cut import cut_into_chunks
from wdsbuild.read.documents import MAX_PROBLEMS, Content, Skip, Tally
from wdsbuild.read.files import InputFile
from wdsbuild.read.formats.records import MayHaveSurrogates, NoDocument, all_texts, records, replace_surrogates
from wdsbuild.read.mappers import Mapper, Projection, as_fields, field, fields_of, is_null, matching, text_key_of
from wdsbuild.read.partitions import Partitions, partitions_of, with_partitions

# The fields that steps need. Some records may lack one, but one that all lack is a mistake in its name.


BLOCKLIST = "a blocklist"
_LISTED_RECORDS = 100
"""The fields of so many records of each batch are listed."""


def note_fields(batch: Batch, paths: Sequence[str], text_key: str) -> Batch:
    """The batch with `notes` of which of the fields its records have, and of what others they have instead."""
    notes = Tally()
    notes.add(batch.notes or Tally())
    lacking = list(paths)

    def look_at(record: object) -> None:
        nonlocal lacking
        if not lacking:
            return
        is_listed = next(positions) < _LISTED_RECORDS
        fields = as_fields(record, text_key)
        found = [path for path in lacking if _has(fields, path)]
        lacking = [path for path in lacking if path not in found]
        others = list(fields_of(fields)) if lacking and is_listed else []
        if found or others:
            notes.add(Tally(found_fields=found, other_fields=others))

    with suppress(BadData):
        if batch.records and all(_has(batch.records[0], path) for path in paths):
            notes.add(Tally(found_fields=lacking))
            return replace(batch, notes=notes)
    positions = iter(batch.positions())
    batch, _ = batch.apply(look_at)
    return replace(batch, notes=notes)


def _has(record: object, path: str) -> bool:
    try:
        field(record, path)
    except KeyError:
        return False
    return True


def lacking_fields(needed: Mapping[str, str], tally: Tally) -> str | None:
    """Which of the fields none of the records had, in words; or None. `needed` has the option that asks for each."""
    lacking = [f'"{path}", which {option} needs' for path, option in needed.items() if path not in tally.found_fields]
    if not lacking or not tally.read:
        return None
    found = listing(tally.other_fields, 30) or "no fields"
    return f"{', or '.join(lacking)} (found: {found})"


def refuse_lacking_fields(needed: Mapping[str, str], tally: Tally, inputs: str) -> None:
    """`tally` is of all the records of `inputs`."""
    if lacking := lacking_fields(needed, tally):
        options = {option for path, option in needed.items() if path not in tally.found_fields}
        remedy = "Mend the name; if it is a text, quote it." if options & {"--where", "--repeat"} else "Mend the name."
        if options == {BLOCKLIST}:
            remedy = "Leave the blocklist out, or give it records that have their URL in that field."
        raise InputError(f"No record of {inputs} has the field {lacking}. {remedy}")


class _Decoded(NamedTuple):
    """A fragment's records, ready for the steps."""

    batch: Batch
    fragment: Fragment
    places: list[int]
    """Of each record in the fragment. Empty if they were decoded all at once."""
    surrogates: dict[int, int]


@dataclass(frozen=True)
class Parser:
    """Cuts files into chunks, which is cheap, and parses chunks, which any process can do."""

    mapper: Mapper
    reading: Reading
    """Its transforms and benchmarks are only names. `steps` has the loaded ones."""
    steps: tuple[Step, ...] = ()

    @property
    def fingerprints(self) -> list[str]:
        return [step.fingerprint for step in self.steps]

    @property
    def attributes(self) -> dict[str, str]:
        """The type of each attribute that the steps add."""
        return merge_attributes([step.attributes for step in self.steps])

    @cached_property
    def kept_fields(self) -> tuple[str, ...]:
        """The paths that --keep names, but for those that are a step's attributes anyway."""
        return tuple(path for path in dict.fromkeys(self.reading.keep) if path not in self.attributes)

    @cached_property
    def record_steps(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if step.on_records)

    @cached_property
    def content_steps(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if not step.on_records)

    @cached_property
    def needed_fields(self) -> dict[str, str]:
        """The paths that some record must have, each with the option that asks for it."""
        needed = {path: step.option for step in self.steps for path in step.fields or ()}
        return needed | {path: "--keep" for path in self.kept_fields if path not in MEASURES and path not in needed}

    @cached_property
    def _step_fields(self) -> list[str]:
        return [path for step in self.steps for path in step.fields or ()]

    @property
    def rewrites_records(self) -> bool:
        return any(step.fields is None for step in self.steps)

    @cached_property
    def full_mapper(self) -> Mapper:
        """The mapper, asking also for the fields that the steps use, and for the id."""
        return self._projection(partitions=())

    def chunks(self, file: InputFile, *, peeking: bool = False) -> Generator[Chunk, None, None]:
        """With `peeking`, a file that can be read only once is not used up."""
        return cut_into_chunks(file, self._projection(file.partitions), self.reading, peeking)

    def parse(self, chunks: Iterable[Chunk | Batch]) -> Iterator[Batch]:
        """A batch for each fragment, after all the steps. A batch that is given passes through.

        A bad record raises InputError once the records before it have been given, unless it is to be skipped.
        """
        for group in self._groups(self._decode(chunks)):
            curated = iter(run_steps(self.record_steps, [one.batch for one in group if isinstance(one, _Decoded)]))
            for one in group:
                batch, error = self._documents(one, next(curated)) if isinstance(one, _Decoded) else (one, None)
                yield batch
                if error:
                    raise InputError(error)

    def _decode(self, chunks: Iterable[Chunk | Batch]) -> Iterator[Batch | _Decoded]:
        """For each item of the chunks: its batch if that is finished, or else its records."""
        for chunk in chunks:
            if isinstance(chunk, Batch):
                yield chunk
                continue
            for index, item in enumerate(chunk.items):
                stored = 0 if index else chunk.stored
                if isinstance(item, Problem | PassedOver | Notice):
                    yield Batch("", item.size, stored, notes=_notes_on(item))
                else:
                    yield self._decoded(item, stored, chunk.partitions)

    def _groups(self, items: Iterator[Batch | _Decoded]) -> Iterator[list[Batch | _Decoded]]:
        """One item at a time; or if a step spans files, a chunk's worth."""
        least = CHUNK_BYTES // 2 if any(step.spans_files for step in self.steps) else 0
        group: list[Batch | _Decoded] = []
        size = 0
        try:
            for item in items:
                group.append(item)
                size += (item.batch if isinstance(item, _Decoded) else item).size
                if size >= least:
                    yield group
                    group, size = [], 0
        except InputError:
            yield group  # The records before a damaged file come first.
            raise
        yield group

    def _projection(self, partitions: Collection[str]) -> Mapper:
        """The records get the fields that `partitions` names from the file's path, so the file need not have them."""
        mapper = self.mapper
        if self.rewrites_records:
            return Projection.of_all_fields(mapper)
        optional = [path for step in self.steps for path in step.optional_fields]
        further = [*self.needed_fields, *optional, *self.kept_fields, *filter(None, [self.reading.id_key])]
        if mapper.columns is None or not further:
            return mapper
        needed = tuple(path for path in self.needed_fields if not matching(partitions, [path]))
        return Projection(mapper, mapper.expected_fields, (*mapper.columns, *further), needed)

    def _decoded(self, fragment: Fragment, stored: int, partitions: Partitions) -> Batch | _Decoded:
        """A fragment's records; or if no step needs those, its finished batch."""
        batch = Batch(fragment.name, fragment.size, stored, has_cells=fragment.has_cells)
        text_key = text_key_of(self.full_mapper)
        texts = None if text_key is None else all_texts(fragment, text_key)
        if texts is not None and not self.record_steps and all(texts):  # The fast path: every record is a document.
            batch.contents = list(filter(None, texts))
            batch.count = len(texts)
            return self._with_content_steps(batch)
        if self.kept_fields and (plain := self._with_plain_columns(batch, fragment)):
            return self._with_content_steps(plain)

        if fragment.known_fields:  # Its records have these even if none of them gives a document.
            batch.notes = Tally(found_fields=sorted(fragment.known_fields))
        batch.mapper = self.mapper
        batch.kept_fields = self.kept_fields
        batch.stops_at_fault = self.reading.on_error != "skip"
        # The name of an archive's member may have partitions of its own.
        partitions = (
            partitions_of([fragment.name])[0] | partitions if text_key is None and not self.reading.include else {}
        )
        whole = fragment.all_records() if text_key is None else None
        places = []
        if whole is not None:
            batch.records = whole
        else:
            for place, record in records(fragment, text_key) if texts is None else enumerate(texts):
                places.append(place)
                batch.records.append(record)
                if batch.stops_at_fault and isinstance(record, BadData):
                    break
        if partitions:
            batch.records = [self._with_partitions(record, partitions) for record in batch.records]
        batch.count = len(batch.records)
        batch, surrogates = self._before_steps(batch)
        return _Decoded(batch, fragment, places, surrogates)

    def _documents(self, decoded: _Decoded, batch: Batch) -> tuple[Batch, str | None]:
        """The finished batch, given what the steps on records left; and the message, if a bad record ends it."""
        batch = self._after_steps(batch, decoded.surrogates)
        fragment = decoded.fragment
        faults = sorted(batch.faults.items())[:MAX_PROBLEMS]
        places = decoded.places or ([place for place, _ in records(fragment)] if faults else [])
        problems = {position: sentence(fragment.place(places[position]), fault) for position, fault in faults}
        error = None
        if faults and batch.stops_at_fault:
            position, fault = faults[0]
            error = f"{problems[position]} To go on past bad records, pass --on-error skip.{fault.appendix}"
        elif faults:
            batch.skipped = [record._replace(problem=problems.get(record.position)) for record in batch.skipped]
        return self._with_content_steps(replace(batch, records=[], mapper=None, faults={}).flattened()), error

    def _with_content_steps(self, batch: Batch) -> Batch:
        return run_steps(self.content_steps, [batch])[0]

    def _with_plain_columns(self, batch: Batch, fragment: Fragment) -> Batch | None:
        """The fast path of --keep. None unless every record is a document, with fields that need no conversion."""
        text_key = text_key_of(self.mapper)
        if text_key is None or self.record_steps:
            return None
        id_key = self.reading.id_key
        paths = tuple(dict.fromkeys(filter(None, (text_key, id_key, *self.kept_fields))))
        columns = dict(zip(paths, fragment.columns_at(paths) or ()))
        if not columns or not all(are_plain(columns[path]) for path in self.kept_fields):
            return None
        texts = columns[text_key]
        ids = columns[id_key] if id_key else []
        if set(map(type, texts)) != {str} or not all(texts) or not set(map(type, ids)) <= {str, int}:
            return None
        notes = Tally(found_fields=sorted(self.kept_fields))
        batch = replace(batch, count=len(texts), contents=texts, ids=list(map(str, ids)), notes=notes)
        for path in self.kept_fields:
            batch = batch.with_attribute(path, columns[path])
        return batch

    def _before_steps(self, batch: Batch) -> tuple[Batch, dict[int, int]]:
        """The batch with its ids and only sound records; and by position, how many lone surrogates were replaced."""
        id_key = self.reading.id_key
        if id_key:
            batch.ids = [_id_of(record, id_key) for record in batch.records]
        surrogates = {}
        kinds = set(map(type, batch.records))
        if any(issubclass(kind, MayHaveSurrogates | NoDocument | BadData) for kind in kinds):
            batch, cleaned = batch.apply(self._clean)
            batch.records = [record for record, _ in cleaned]
            surrogates = {position: found for position, (_, found) in zip(batch.positions(), cleaned) if found}
        if self.needed_fields:
            batch = note_fields(batch, list(self.needed_fields), self.reading.text_key)
        return batch, surrogates

    def _after_steps(self, batch: Batch, surrogates: Mapping[int, int]) -> Batch:
        """The batch with its contents and its kept fields."""
        id_key = self.reading.id_key
        if id_key and self.rewrites_records:
            for position, record in zip(batch.positions(), batch.records):
                batch.ids[position] = _id_of(record, id_key) or batch.ids[position]
        if self.reading.text_key in self.kept_fields:
            batch.records = [as_fields(record, self.reading.text_key) for record in batch.records]
        if self.kept_fields and self.rewrites_records:
            batch = note_fields(batch, self.kept_fields, self.reading.text_key)
        batch = batch.with_contents().with_kept_fields()
        if surrogates:  # Those of dropped records do not count.
            batch.surrogates = {position: surrogates[position] for position in surrogates.keys() & batch.positions()}
        return batch

    def _with_partitions(self, record: object, partitions: Partitions) -> object:
        if isinstance(record, NoDocument):
            return record
        if isinstance(record, MayHaveSurrogates):
            return MayHaveSurrogates(with_partitions(record.record, partitions, self.reading.text_key))
        return with_partitions(record, partitions, self.reading.text_key)

    def _clean(self, record: object) -> tuple[object, int]:
        """A record without lone surrogates, and how many were replaced."""
        if isinstance(record, BadData):
            raise record
        if isinstance(record, NoDocument):
            raise Skip(record.reason, record.detail)
        if not isinstance(record, MayHaveSurrogates):
            return record, 0
        # Where only the text is used, surrogates in the other fields do not count.
        is_text_only = text_key_of(self.full_mapper) is not None
        return replace_surrogates(self.mapper(record.record) if is_text_only else record.record)


def _id_of(record: object, key: str) -> str | None:
    """The field at `key` as text: a string as it is, and any other value as JSON."""
    try:
        value = field(record.record if isinstance(record, MayHaveSurrogates | NoDocument) else record, key)
        value, _ = replace_surrogates(value)
    except (KeyError, BadData, RecursionError):
        return None
    if is_null(value):
        return None
    plain = msgspec.to_builtins(value, enc_hook=str)
    return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()


def _notes_on(item: Problem | PassedOver | Notice) -> Tally:
    notes = Tally()
    if isinstance(item, Problem):
        notes.bad_file(item.message)
    elif isinstance(item, PassedOver):
        notes.pass_over(item.name)
    else:
        notes.warn(item.message)
    return notes


# --limit: reading stops at the document that meets the last limit.


ALL = ""
"""The key of the limit on the documents of all splits together."""


def _unsplit(contents: Sequence[Content]) -> list[str]:
    return ["any"] * len(contents)


@dataclass(frozen=True)
class Limits:
    """The most documents to read, in all and for each split."""

    most: Mapping[str, int]
    """Documents, by split."""
    splits: tuple[str, ...] = ("any",)
    splits_of: Callable[[Sequence[Content]], list[str]] = _unsplit
    """Gives the split of each document."""

    def apply(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """`batches` until every limit is met. Before that, a document of a full split is skipped as `over_limit`."""
        taken: Counter[str] = Counter()

        def is_full(name: str) -> bool:
            return name in self.most and taken[name] >= self.most[name]

        for batch in batches:
            surplus = []
            for index, split in enumerate(self.splits_of(batch.contents)):
                if is_full(split):
                    surplus.append(index)
                    continue
                taken.update((ALL, split))
                if is_full(ALL) or all(map(is_full, self.splits)):
                    yield batch.head(index + 1).drop(surplus, OVER_LIMIT)
                    return
            yield batch.drop(surplus, OVER_LIMIT)
