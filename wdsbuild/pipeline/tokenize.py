"""The first stage: inputs to a token store. It is the only one that sees text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from wdsbuild.documents import Content, Strings
from wdsbuild.encoders.base import Encoder
from wdsbuild.execution.executor import Shared, Task
from wdsbuild.execution.feeds import Feed
from wdsbuild.execution.processes import Processes
from wdsbuild.execution.runner import Runner
from wdsbuild.execution.work import Work
from wdsbuild.inputs.batch import SCALARS, Batch
from wdsbuild.inputs.read import Parser
from wdsbuild.long_text import LONG_BYTES
from wdsbuild.pipeline.collect import Made, Tokenized, collect
from wdsbuild.pipeline.parcels import FileGroup, Parcel, known_size, parcels_of
from wdsbuild.pipeline.readers import feeder_lanes, readers_of
from wdsbuild.reader import Reader
from wdsbuild.storage.sealed import SealedWriter
from wdsbuild.tokens.columns import document_columns
from wdsbuild.tokens.section import SectionWriter, Summary

_FLUSH_BYTES = 1 << 19


@dataclass(frozen=True)
class Tokenizing:
    """How the records of one source become columns."""

    parser: Parser
    encoder: Encoder
    split_seed: int
    flush_every: int

    @property
    def scalars(self) -> dict[str, str]:
        """The types of the attributes that documents/ shows."""
        return {name: kind for name, kind in self.parser.attributes.items() if kind in SCALARS}

    def parcels(self, group: FileGroup) -> Iterator[Parcel]:
        return parcels_of(group, Reader.over(group.files, self.parser, group.limits))

    def write_section(self, parcel: Parcel, file: SealedWriter) -> Summary:
        section = SectionWriter(file, self.encoder.columns, self.parser.attributes, self.encoder.unknown_id)
        input_bytes = sum(item.stored for item in parcel.items)

        def counted() -> Iterator[Batch]:
            for batch in self.parser.parse(parcel.drain()):
                section.add_records(batch)
                yield batch

        for some in _flushes(counted(), self.flush_every):
            documents = self.encoder.encode(some)
            section.add_documents(documents, document_columns(documents, some, self.split_seed))
        return section.finish(input_bytes)


def tokenize(
    runner: Runner, sources: Sequence[Tokenizing], groups: Sequence[FileGroup], seen: Callable[[Summary], None]
) -> dict[tuple[int, int], Tokenized]:
    """A token store for each run of files, by source and run, in the runner's work directory.

    `seen` is shown each section as it is made.
    """
    if not groups:
        return {}
    runs = list(dict.fromkeys((group.source, group.run) for group in groups))
    run_numbers = {run: number for number, run in enumerate(runs)}
    shared = runner.executor.share(sources)
    is_sized = all(group.is_sized for group in groups)
    reused_records = 0

    with (
        _tasks(runner, shared, groups) as tasks,
        runner.progress.stage("encode", known_size(groups), "B" if is_sized else " documents") as advance,
    ):

        def sections() -> Iterator[Made]:
            nonlocal reused_records
            for _, made in runner.executor.run(tasks):
                summary = made.done.receipt
                advance(summary.input_bytes if is_sized else summary.counts.tally.read)
                seen(summary)
                reused_records += summary.counts.tally.read if made.done.reused else 0
                group = groups[made.group]
                yield made._replace(source=run_numbers[made.source, group.run], part=group.part)

        tokenized = collect(runner.work.url, [sources[source].encoder.columns for source, _ in runs], sections())
    if reused_records:
        runner.progress.say(
            f"Reused the work of an earlier run on {reused_records:,} records. To start clean, pass --fresh."
        )
    return {
        (source, run): Tokenized(replace(one.store, attributes=sources[source].scalars), one.counts)
        for (source, run), one in zip(runs, tokenized)
    }


@contextmanager
def _tasks(
    runner: Runner, sources: Shared[Sequence[Tokenizing]], groups: Sequence[FileGroup]
) -> Iterator[Iterator[Task[Made]]]:
    work = runner.work
    executor = runner.executor
    feeders = executor if isinstance(executor, Processes) and executor.has_feeds else None
    readers = readers_of(groups, executor.workers, bool(feeders), lambda group: bool(work.find(group.key, _Listing)))
    lanes = feeder_lanes(groups, readers, executor.workers)
    makers = [
        partial(_fed_parcels, work, sources.get(), [(number, groups[number]) for number in lane]) for lane in lanes
    ]

    def tasks(feeds: list[Feed[_Fed]]) -> Iterator[Task[Made]]:
        for number, (group, reader) in enumerate(zip(groups, readers)):
            if reader == "worker":
                yield partial(_tokenize_group, work, sources, number, group)
            elif reader == "driver":
                for parcel in _listed_parcels(work, sources.get()[group.source], group):
                    yield partial(_tokenize_parcel, work, sources, group.source, number, parcel)
        for worker in range(executor.workers if feeds else 0):
            first = worker % len(feeds)
            yield partial(_tokenize_fed, work, sources, feeds[first:] + feeds[:first])

    if feeders and makers:
        with feeders.feeds(makers) as feeds:
            yield tasks(feeds)
    else:
        yield tasks([])


_Fed = tuple[int, int, Parcel]
"""A parcel, after the numbers of its source and of its group."""


def _fed_parcels(work: Work, sources: Sequence[Tokenizing], groups: Sequence[tuple[int, FileGroup]]) -> Iterator[_Fed]:
    for number, group in groups:
        for parcel in _listed_parcels(work, sources[group.source], group):
            yield group.source, number, parcel


def _tokenize_fed(work: Work, sources: Shared[Sequence[Tokenizing]], feeds: Sequence[Feed[_Fed]]) -> Iterator[Made]:
    for feed in feeds:
        for source, group, parcel in feed:
            yield from _tokenize_parcel(work, sources, source, group, parcel)


_Listing = list[tuple[str, int]]
"""The name and start of each parcel of a group."""


def _listed_parcels(work: Work, source: Tokenizing, group: FileGroup) -> Iterator[Parcel]:
    """A group's parcels. They are listed at the end, so that a resume need not read the group to learn them."""
    listing: _Listing = []
    for parcel in source.parcels(group):
        listing.append((parcel.name, parcel.start))
        yield parcel
    work.commit(group.key, lambda file: listing)


def _tokenize_group(work: Work, sources: Shared[Sequence[Tokenizing]], number: int, group: FileGroup) -> Iterator[Made]:
    if listing := work.find(group.key, _Listing):
        found = [(start, work.find(name, Summary)) for name, start in listing.receipt]
        saved = [Made(group.source, number, start, done) for start, done in found if done]
        if len(saved) == len(found):
            yield from saved
            return
    for parcel in _listed_parcels(work, sources.get()[group.source], group):
        yield from _tokenize_parcel(work, sources, group.source, number, parcel)


def _tokenize_parcel(
    work: Work, sources: Shared[Sequence[Tokenizing]], source: int, group: int, parcel: Parcel
) -> Iterator[Made]:
    done = work.once(parcel.name, Summary, partial(sources.get()[source].write_section, parcel))
    yield Made(source, group, parcel.start, done)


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
