"""The first stage: inputs to a token store. It is the only one that sees text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import NamedTuple, cast

import msgspec
import numpy as np

from wdsbuild.encode.encoder import Encoder
from wdsbuild.execution.executor import Shared, Task
from wdsbuild.execution.processes import Feed, Processes
from wdsbuild.execution.progress import BYTES
from wdsbuild.execution.runner import Runner
from wdsbuild.execution.work import REMEDY, WorkDirectory, WorkFile
from wdsbuild.long_text import LONG_BYTES
from wdsbuild.read.attributes import Forms, conflict, merge_forms
from wdsbuild.read.batch import Batch
from wdsbuild.read.documents import Content, Strings, Tally
from wdsbuild.read.parser import Parser
from wdsbuild.reader import Reader
from wdsbuild.rows import Array
from wdsbuild.storage.sealed import SealedWriter
from wdsbuild.store.columns import document_columns
from wdsbuild.store.section import Counts, SectionWriter, Summary
from wdsbuild.store.tokens import SECTION, Folder, TokenStore, attribute_types
from wdsbuild.store.work_units import FileGroup, WorkUnit, feeder_lanes, known_size, units_of, who_reads

# Tasks finish sections in any order. `collect` puts them into the order of their documents.


_MOST_NOTED_SECTIONS = 1000

_ENTRY = np.dtype(
    [
        ("group", "i8"),
        ("start", "i8"),
        ("first_group", "i8"),  # The one in which its file starts.
        ("section", SECTION),
        # Python's hashes of the files' names, which are compared only within this process.
        ("first_file", "i8"),
        ("last_file", "i8"),
        ("last_file_records", "i8"),
        ("repeats", "i8"),
    ]
)


class FinishedSection(NamedTuple):
    """A section, with its place in the order of the documents."""

    source: int
    group: int
    start: int
    done: WorkFile[Summary]
    part: int = 0
    """How many groups before its own are parts of the same file."""


@dataclass(frozen=True)
class Tokenized:
    """One source's token store, and what went into it."""

    store: TokenStore
    counts: Counts


def collect(folder: str, columns: Sequence[dict[str, str]], sections: Iterable[FinishedSection]) -> list[Tokenized]:
    """The store of each source, given the token columns of each, and the sections in `folder`."""
    collectors = [_Collector() for _ in columns]
    for made in sections:
        collectors[made.source].add(made)
    folders = (Folder(folder, REMEDY),)
    counts = [collector.counts() for collector in collectors]
    return [
        Tokenized(TokenStore(own_columns, folders, collector.sections(), forms=own_counts.forms), own_counts)
        for own_columns, collector, own_counts in zip(columns, collectors, counts)
    ]


class _Collector:
    """Keeps a few numbers for each section of one source."""

    def __init__(self) -> None:
        self._entries = bytearray()
        self._counts = Counts()
        self._notes: list[tuple[int, int, Tally]] = []
        """The messages of the first sections that have any. The manifest names only the first few."""

    def add(self, made: FinishedSection) -> None:
        summary = made.done.receipt
        counts = summary.counts
        section = (0, made.done.name, *made.done.seal, counts.tally.read, counts.documents, counts.tokens, 0)
        files = (hash(summary.first_file), hash(summary.last_file), summary.last_file_records, summary.repeats)
        self._entries += np.array((made.group, made.start, made.group - made.part, section, *files), _ENTRY).tobytes()

        tally = counts.tally
        numbers = msgspec.structs.replace(tally, problems=[], passed_over_names=[], warnings=[])
        self._counts.add(msgspec.structs.replace(counts, tally=numbers))
        if numbers != tally:
            notes = Tally(problems=tally.problems, passed_over_names=tally.passed_over_names, warnings=tally.warnings)
            self._notes.append((made.group, made.start, notes))
            self._notes.sort(key=lambda entry: entry[:2])
            del self._notes[_MOST_NOTED_SECTIONS:]

    def counts(self) -> Counts:
        total = Counts()
        total.add(self._counts)
        for _, _, notes in self._notes:
            total.tally.add(notes)
        return total

    def sections(self) -> Array:
        entries = np.frombuffer(self._entries, _ENTRY)
        order = np.lexsort((entries["start"], entries["group"]))
        sections: Array = entries["section"][order]
        sections["first_record"] = _first_records(entries, order)
        return sections


def _first_records(entries: Array, order: Array) -> Array:
    """For each section in `order`, how many records of its first file lie in the sections before it."""
    firsts = np.zeros(len(order), np.int64)
    file = None
    records_so_far = 0
    for place, index in enumerate(order):
        entry = entries[index]
        records = entry["section"]["records"]
        if not records:
            continue
        if (entry["first_group"], entry["first_file"]) == file:
            firsts[place] = records_so_far
        is_one_file = entry["last_file_records"] == records - entry["repeats"]
        records_so_far = entry["last_file_records"] + (firsts[place] if is_one_file else 0)
        file = (entry["first_group"], entry["last_file"])
    return firsts


_FLUSH_BYTES = 1 << 19


@dataclass(frozen=True)
class Tokenizing:
    """How the records of one source become columns."""

    parser: Parser
    encoder: Encoder
    split_seed: int
    flush_every: int

    def units(self, group: FileGroup) -> Iterator[WorkUnit]:
        return units_of(group, Reader.over(group.files, self.parser, group.limits))

    def write_section(self, unit: WorkUnit, file: SealedWriter) -> Summary:
        section = SectionWriter(
            file, self.encoder.columns, self.parser.attributes, self.encoder.unknown_id, self.parser.kept_fields
        )
        input_bytes = sum(item.stored for item in unit.items)

        def counted() -> Iterator[Batch]:
            for batch in self.parser.parse(unit.drain()):
                section.add_records(batch)
                yield batch

        for some in _flushes(counted(), self.flush_every):
            documents = self.encoder.encode(some)
            section.add_documents(documents, document_columns(documents, some, self.split_seed))
        return section.finish(input_bytes)


def tokenize(
    runner: Runner,
    sources: Sequence[Tokenizing],
    groups: Sequence[FileGroup],
    seen: Callable[[Summary], None],
    activity: str = "tokenizing",
) -> dict[tuple[int, int], Tokenized]:
    """A token store for each run of files, by source and run, in the runner's work directory.

    `seen` is shown each section as it is made. `activity` is the name of the progress bar.
    """
    if not groups:
        return {}
    runs = list(dict.fromkeys((group.source, group.run) for group in groups))
    run_numbers = {run: number for number, run in enumerate(runs)}
    shared = runner.executor.share(sources)
    is_sized = all(group.is_sized for group in groups)
    reused_records = 0
    forms: Forms = {}

    def is_worth_running(task: object) -> bool:
        """Not once an attribute has two types. The tasks that have begun end, so that the error can number records."""
        return not any(map(conflict, forms.values()))

    with (
        _tasks(runner, shared, groups) as tasks,
        runner.progress.stage("encode"),
        runner.progress.activity(activity, known_size(groups), BYTES if is_sized else "documents"),
    ):

        def sections() -> Iterator[FinishedSection]:
            nonlocal reused_records, forms
            for _, made in runner.executor.run(takewhile(is_worth_running, tasks)):
                summary = made.done.receipt
                forms = merge_forms([forms, summary.counts.forms])
                runner.progress.advance(summary.input_bytes if is_sized else summary.counts.tally.read)
                seen(summary)
                reused_records += summary.counts.tally.read if made.done.reused else 0
                group = groups[made.group]
                yield made._replace(source=run_numbers[made.source, group.run], part=group.part)

        tokenized = collect(runner.work.url, [sources[source].encoder.columns for source, _ in runs], sections())
    attribute_types([one.store for one in tokenized])
    if reused_records:
        runner.progress.say(
            f"Reused the work of an earlier run on {reused_records:,} records. To start clean, pass --fresh."
        )
    return dict(zip(runs, tokenized))


@contextmanager
def _tasks(
    runner: Runner, sources: Shared[Sequence[Tokenizing]], groups: Sequence[FileGroup]
) -> Iterator[Iterator[Task[FinishedSection]]]:
    work = runner.work
    executor = runner.executor
    feeders = executor if isinstance(executor, Processes) and executor.has_feeds else None
    readers = who_reads(groups, executor.workers, bool(feeders), lambda group: bool(work.find(group.key, _Listing)))
    lanes = feeder_lanes(groups, readers, executor.workers)
    makers = [partial(_fed_units, work, sources.get(), [(number, groups[number]) for number in lane]) for lane in lanes]

    def tasks(feeds: list[Feed[_Fed]]) -> Iterator[Task[FinishedSection]]:
        for number, (group, reader) in enumerate(zip(groups, readers)):
            if reader == "worker":
                yield partial(_tokenize_group, work, sources, number, group)
            elif reader == "driver":
                for unit in _listed_units(work, sources.get()[group.source], group):
                    yield partial(_tokenize_unit, work, sources, group.source, number, unit)
        for worker in range(executor.workers if feeds else 0):
            first = worker % len(feeds)
            yield partial(_tokenize_fed, work, sources, feeds[first:] + feeds[:first])

    if feeders and makers:
        with feeders.feeds(makers) as feeds:
            yield tasks(feeds)
    else:
        yield tasks([])


_Fed = tuple[int, int, WorkUnit]
"""A unit, after the numbers of its source and of its group."""


def _fed_units(
    work: WorkDirectory, sources: Sequence[Tokenizing], groups: Sequence[tuple[int, FileGroup]]
) -> Iterator[_Fed]:
    for number, group in groups:
        for unit in _listed_units(work, sources[group.source], group):
            yield group.source, number, unit


def _tokenize_fed(
    work: WorkDirectory, sources: Shared[Sequence[Tokenizing]], feeds: Sequence[Feed[_Fed]]
) -> Iterator[FinishedSection]:
    for feed in feeds:
        for source, group, unit in feed:
            yield from _tokenize_unit(work, sources, source, group, unit)


_Listing = list[tuple[str, int]]
"""The name and start of each unit of a group."""


def _listed_units(work: WorkDirectory, source: Tokenizing, group: FileGroup) -> Iterator[WorkUnit]:
    """A group's units. They are listed at the end, so that a resume need not read the group to learn them."""
    listing: _Listing = []
    for unit in source.units(group):
        listing.append((unit.name, unit.start))
        yield unit
    work.commit(group.key, lambda file: listing)


def _tokenize_group(
    work: WorkDirectory, sources: Shared[Sequence[Tokenizing]], number: int, group: FileGroup
) -> Iterator[FinishedSection]:
    if listing := work.find(group.key, _Listing):
        found = [(start, work.find(name, Summary)) for name, start in listing.receipt]
        saved = [FinishedSection(group.source, number, start, done) for start, done in found if done]
        if len(saved) == len(found):
            yield from saved
            return
    for unit in _listed_units(work, sources.get()[group.source], group):
        yield from _tokenize_unit(work, sources, group.source, number, unit)


def _tokenize_unit(
    work: WorkDirectory, sources: Shared[Sequence[Tokenizing]], source: int, group: int, unit: WorkUnit
) -> Iterator[FinishedSection]:
    done = work.once(unit.name, Summary, partial(sources.get()[source].write_section, unit))
    yield FinishedSection(source, group, unit.start, done)


def _flushes(batches: Iterable[Batch], most: int) -> Iterator[Sequence[Content]]:
    """`most` documents at a time, or fewer where they are long: an engine's output takes many times their room."""
    held: list[Content] = []
    size = 0
    for batch in batches:
        held += batch.contents
        size += batch.size
        if len(held) >= most or size >= _FLUSH_BYTES:
            yield from _in_lots(held, most)
            held = []
            size = 0
    yield from _in_lots(held, most)


def _in_lots(contents: list[Content], most: int) -> Iterator[Sequence[Content]]:
    for start in range(0, len(contents), most):
        lot = contents[start : start + most]
        is_plain = set(map(type, lot)) == {str} and sum(map(len, lot)) <= LONG_BYTES
        yield Strings(cast(list[str], lot)) if is_plain else lot
