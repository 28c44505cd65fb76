"""--decontaminate: the runs of words that a benchmark has, and the search for them in documents."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import msgspec
import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.curation.words import Words, extended
from wdsbuild.documents import Parsed, Tally
from wdsbuild.errors import InputError, listing
from wdsbuild.inputs.files import InputFile
from wdsbuild.inputs.find.given import find_files
from wdsbuild.inputs.find.ours import refuse_stores
from wdsbuild.inputs.read import Parser
from wdsbuild.options.fields import Reading
from wdsbuild.rows import Array

SHORTEST_FIELD = 8
"""A field of fewer words than this, and than --ngram, is not looked for."""
MAX_WORDS = 20_000_000

_SLOTS_FOR_EACH_RUN = 8


class BenchmarkCounts(msgspec.Struct, frozen=True):
    name: str
    items: int
    too_short: int
    """The items that have no field that is long enough to look for."""


class _Sieve:
    """Lets through all of a set of hashes, and few others. It goes by their bits from `first_bit` down."""

    def __init__(self, hashes: Array, first_bit: int = 63) -> None:
        self._bits = min(max(len(hashes) * _SLOTS_FOR_EACH_RUN, 1 << 16).bit_length(), 26)
        self._first_bit = first_bit
        self._table = np.zeros(1 << self._bits, bool)
        self._table[self._slots(hashes)] = True

    def passing(self, hashes: Array) -> Array:
        """The indexes of those that may be in the set."""
        return np.flatnonzero(self._table.take(self._slots(hashes)))

    def _slots(self, hashes: Array) -> Array:
        shifted = hashes if self._first_bit == 63 else hashes << np.uint64(63 - self._first_bit)
        return (shifted >> np.uint64(64 - self._bits)).view(np.int64)


@dataclass(frozen=True)
class Benchmark:
    """Its *runs* are the n-grams of its long fields, and its shorter fields whole. A run starts with its *head*."""

    files: tuple[str, ...]
    urls: tuple[str, ...]
    members: tuple[tuple[int, str], ...]
    """For each file, or member of an archive: how many items come before it, and its name."""
    counts: BenchmarkCounts
    warnings: tuple[str, ...]
    lengths: tuple[int, ...]
    """The lengths that runs have, rising."""
    head_length: int
    runs: Array
    """The hash of each, sorted."""
    run_items: Array
    """For each of `runs`, the number of its item. Equal runs are in the order of their items."""
    head_sieves: tuple[_Sieve, _Sieve]
    run_sieve: _Sieve

    @classmethod
    def read(cls, inputs: Sequence[object], ngram: int, separator: str | None) -> "Benchmark":
        head_length = min(ngram, SHORTEST_FIELD)
        files = list(_files_of(inputs))
        refuse_stores(files)
        name = listing((file.name for file in files), 3)
        parser = Parser(_AllStrings(), Reading(separator=separator))
        tally = Tally()
        runs = []
        run_items = []
        members: list[tuple[int, str]] = []
        heads = []
        lengths: set[int] = set()
        word_count = 0
        too_short = 0
        for parsed in (parsed for file in files for parsed in _parsed(file, parser)):
            if parsed.count and not (members and members[-1][1] == parsed.file):
                members.append((tally.read, parsed.file))
            numbers = np.array(parsed.positions(), np.uint32) + tally.read
            tally.add(parsed.tally())
            items = cast(list[_Item], parsed.contents)
            words = Words.of([field for item in items for field in item.fields])
            word_count += len(words.hashes)
            if word_count > MAX_WORDS:
                raise InputError(f"The benchmark {name} has over {MAX_WORDS:,} words. Give only its test sets.")
            sizes = np.diff(words.edges)
            owners = np.repeat(np.arange(len(items)), [len(item.fields) for item in items])
            too_short += len(items) - len(np.unique(owners[sizes >= head_length]))
            for length, starts in _run_starts(words, head_length, ngram):
                lengths.add(length)
                runs.append(words.ngrams(length)[starts])
                run_items.append(numbers[owners[np.searchsorted(words.edges, starts, "right") - 1]])
                heads.append(words.ngrams(head_length)[starts])
        if not tally.read:
            raise InputError(f"The benchmark {name} has no records. Check --decontaminate.")
        if not runs:
            raise InputError(
                f"No item of the benchmark {name} has a field of {head_length} words or more, so --decontaminate would "
                "drop nothing. To look for shorter ones, pass a lower --ngram."
            )

        all_runs = np.concatenate(runs)
        runs.clear()
        items_in_order = np.concatenate(run_items)[np.argsort(all_runs, kind="stable")]
        all_runs.sort()
        all_heads = np.concatenate(heads)
        counts = BenchmarkCounts(name, tally.read, too_short)
        return cls(
            files=tuple(file.name for file in files),
            urls=tuple(file.url for file in files if file.url),
            members=tuple((first, storage.hostless(member)) for first, member in members),
            counts=counts,
            warnings=(*(warning for warning in tally.warnings if "--separator" in warning), *_warnings(counts, ngram)),
            lengths=tuple(sorted(lengths)),
            head_length=head_length,
            runs=all_runs,
            run_items=items_in_order,
            head_sieves=(_Sieve(all_heads), _Sieve(all_heads, first_bit=37)),
            run_sieve=_Sieve(all_runs, first_bit=50),
        )

    @cached_property
    def fingerprint(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.runs.tobytes())

    def first_matches(self, words: Words) -> dict[int, str]:
        """For each text that holds a run, the place of the item that has the first such run."""
        hashes = words.ngrams(self.head_length)
        starts = self.head_sieves[0].passing(hashes)
        starts = starts[self.head_sieves[1].passing(hashes[starts])]
        hashes = hashes[starts]
        texts = np.searchsorted(words.edges, starts, "right") - 1
        room = words.edges[texts + 1] - starts
        matched_runs = np.full(len(starts), -1)
        for length in range(self.head_length, max(self.lengths) + 1):
            if length in self.lengths:
                likely = self.run_sieve.passing(hashes)
                nearest = np.searchsorted(self.runs, hashes[likely])
                is_run = (self.runs.take(nearest, mode="clip") == hashes[likely]) & (length <= room[likely])
                matched_runs[likely[is_run]] = nearest[is_run]
            hashes = extended(hashes, words.hashes.take(starts + length, mode="clip"))
        matches = np.flatnonzero(matched_runs >= 0)
        firsts = matches[np.unique(texts[matches], return_index=True)[1]]
        return dict(zip(texts[firsts].tolist(), map(self._place, self.run_items[matched_runs[firsts]].tolist())))

    def _place(self, item: int) -> str:
        first, name = self.members[bisect_right(self.members, item, key=lambda member: member[0]) - 1]
        return f"{name}, item {item - first}"


def _files_of(inputs: Sequence[object]) -> Iterator[InputFile]:
    if all(isinstance(one, tuple) and one for one in inputs):
        for group in inputs:
            yield from _files_of(cast(tuple[object, ...], group))
    else:
        yield from find_files(list(inputs) if len(inputs) > 1 or isinstance(inputs[0], Mapping) else inputs[0])[0]


def _parsed(file: InputFile, parser: Parser) -> Iterator[Parsed]:
    count = 0
    for parsed in parser.parse(parser.chunks(file)):
        count += parsed.count
        yield parsed
    if not count and file.stamp is None:
        raise InputError(f"The benchmark {file.name} has no records, or has been read already. Pass a list or a file.")


def _run_starts(words: Words, shortest: int, ngram: int) -> Iterator[tuple[int, Array]]:
    """For each length that runs have, the words at which they start."""
    sizes = np.diff(words.edges)
    for length in np.unique(sizes[(shortest <= sizes) & (sizes < ngram)]).tolist():
        yield length, words.edges[:-1][sizes == length]
    if (sizes >= ngram).any():
        yield ngram, np.delete(np.arange(len(words.hashes)), words.overhanging(ngram))


def _warnings(counts: BenchmarkCounts, ngram: int) -> Iterator[str]:
    if counts.too_short:
        yield (
            f"{counts.too_short:,} of the {counts.items:,} items of the benchmark {counts.name} are too short to look "
            f"for: they have no field of {min(ngram, SHORTEST_FIELD)} words or more."
        )


@dataclass(frozen=True)
class _Item:
    fields: list[str]
    routed_by = None
    remarks: frozenset[str] = frozenset()

    @property
    def text(self) -> str:
        return "\n".join(self.fields)

    def __len__(self) -> int:
        return len(self.text)


class _AllStrings:
    """A picker that takes any record."""

    marks = ()
    columns = None
    advice = ""

    def __call__(self, record: object, /) -> _Item:
        return _Item(list(_strings(record)))


def _strings(value: object) -> Iterator[str]:
    """At any depth. Keys count, since some benchmarks keep their choices there."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _strings([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)
