"""The one loop that turns chunks into documents, with every record accounted for."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec

from wdsbuild.documents import (
    BAD_RECORD,
    MAX_PROBLEMS,
    Document,
    Origin,
    Parsed,
    Screen,
    Several,
    Skip,
    Skipped,
    Step,
    Tally,
)
from wdsbuild.errors import BadData, InputError
from wdsbuild.inputs.chunks import Chunk, Fragment, Notice, PassedOver, Problem, sentence
from wdsbuild.inputs.cut import cut_into_chunks
from wdsbuild.inputs.files import InputFile
from wdsbuild.inputs.formats.records import Unclean, all_texts, records, scrub, too_deep
from wdsbuild.inputs.needed import FieldWatch
from wdsbuild.inputs.partitions import Partitions, partitions_of, with_partitions
from wdsbuild.inputs.picking import (
    Picker,
    as_fields,
    field,
    is_null,
    not_needing,
    text_key_of,
    with_any_fields,
    with_fields,
)
from wdsbuild.options.fields import Reading


@dataclass(frozen=True)
class Parser:
    """Cuts files into chunks, which is cheap, and parses chunks, which any process can do."""

    picker: Picker
    reading: Reading
    """It has only the names of a transform and of benchmarks. They themselves are among the steps and in the screen."""
    steps: tuple[Step, ...] = ()
    screen: Screen | None = None

    @property
    def fingerprints(self) -> list[str]:
        """Of all that curates the documents."""
        return [step.fingerprint for step in (*self.steps, self.screen) if step]

    @cached_property
    def needed_fields(self) -> list[str]:
        """The paths that the steps use."""
        return [path for step in self.steps for path in step.fields or ()]

    @property
    def rewrites_records(self) -> bool:
        return any(step.fields is None for step in self.steps)

    def chunks(self, file: InputFile, *, peeking: bool = False) -> Generator[Chunk, None, None]:
        """With `peeking`, a file that can be read only once is not used up."""
        return cut_into_chunks(file, not_needing(self.full_picker, file.partitions), self.reading, peeking)

    def parse(self, chunks: Iterable[Chunk | Parsed]) -> Iterator[Parsed]:
        """What becomes of each record. What is parsed already passes through.

        A bad record raises InputError once the records before it have been given, unless it is to be skipped.
        """
        next_origin = Origin("", 0)
        for chunk in chunks:
            if isinstance(chunk, Parsed):
                yield chunk
                continue
            for index, item in enumerate(chunk.items):
                stored = 0 if index else chunk.stored
                if isinstance(item, Problem | PassedOver | Notice):
                    yield Parsed("", item.size, stored, notes=_notes_on(item))
                    continue
                first = next_origin.record if next_origin.file == item.name else 0
                parsed = Parsed(item.name, item.size, stored)
                try:
                    self._parse_into(parsed, item, first, chunk.partitions)
                except InputError:
                    yield self._screened(parsed)
                    raise
                next_origin = Origin(item.name, first + parsed.count - len(parsed.repeats))
                yield self._screened(parsed)

    def _screened(self, parsed: Parsed) -> Parsed:
        return self.screen(parsed) if self.screen else parsed

    @cached_property
    def full_picker(self) -> Picker:
        """The picker, asking also for the fields that the steps use, and for the id."""
        if self.rewrites_records:
            return with_any_fields(self.picker)
        return with_fields(self.picker, self.needed_fields, [self.reading.id_key] if self.reading.id_key else [])

    def _parse_into(self, parsed: Parsed, fragment: Fragment, first_record: int, partitions: Partitions) -> None:
        text_key = text_key_of(self.full_picker)
        texts = None if text_key is None else all_texts(fragment, text_key)
        if texts is not None and not self.steps and all(texts):  # The fast path: every record is a document.
            parsed.contents = list(filter(None, texts))
            parsed.count = len(texts)
            return
        id_key = self.reading.id_key
        watch = FieldWatch(self.needed_fields)
        bad_records = 0
        # The name of an archive's member may have partitions of its own.
        partitions = partitions_of([fragment.name])[0] | partitions if text_key is None else {}
        for place, record in records(fragment, text_key) if texts is None else enumerate(texts):
            if partitions and isinstance(record, Unclean):
                record = Unclean(with_partitions(record.record, partitions, self.reading.text_key))
            elif partitions:
                record = with_partitions(record, partitions, self.reading.text_key)
            if id_key:
                parsed.ids.append(_id_of(record, id_key))
            document = None
            try:
                record, surrogates = self._clean(record)
                if self.steps:
                    if watch.lacking:
                        watch.look_at(as_fields(record, self.reading.text_key), parsed)
                    origin = Origin(parsed.file, first_record + parsed.count - len(parsed.repeats))
                    document = Document(record, origin, self.picker)
                    for step in self.steps:
                        document = step(document)
                    if id_key and document.record is not record:
                        parsed.ids[-1] = _id_of(document.record, id_key) or parsed.ids[-1]
                content = document.content if document else self.picker(record)
            except Skip as skip:
                parsed.skipped.append(Skipped(parsed.count, skip.reason, skip.detail))
            except (BadData, RecursionError) as error:
                fault = error if isinstance(error, BadData) else too_deep()
                bad_records += 1
                problem = sentence(fragment.place(place), fault) if bad_records <= MAX_PROBLEMS else None
                if self.reading.on_error != "skip":
                    advice = "To go on past bad records, pass --on-error skip."
                    raise InputError(f"{problem} {advice}{fault.appendix}") from None
                parsed.skipped.append(Skipped(parsed.count, BAD_RECORD, str(fault), problem))
            else:
                if surrogates:
                    parsed.surrogates[parsed.count] = surrogates
                if isinstance(content, Several):
                    parsed.add_several(content)
                else:
                    parsed.contents.append(content)
            parsed.count += 1

    def _clean(self, record: object) -> tuple[object, int]:
        """A record without lone surrogates, and how many were replaced."""
        if isinstance(record, BadData):
            raise record
        if not isinstance(record, Unclean):
            return record, 0
        # Where only the text is used, surrogates in the other fields do not count.
        is_text_only = text_key_of(self.full_picker) is not None
        return scrub(self.picker(record.record) if is_text_only else record.record)


def _id_of(record: object, key: str) -> str | None:
    """The field at `key` as text: a string as it is, and any other value as JSON."""
    try:
        value = field(record.record if isinstance(record, Unclean) else record, key)
        value, _ = scrub(value)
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
