"""--decontaminate: the runs of words that a benchmark has, and the search for them in documents."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

import msgspec
import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.curate.words import Words, extended, unescaped
from wdsbuild.errors import InputError, listing
from wdsbuild.options.table import Reading
from wdsbuild.read.batch import Batch
from wdsbuild.read.documents import Tally
from wdsbuild.read.files import InputFile
from wdsbuild.read.find.ours import refuse_stores
from wdsbuild.rows import Array, offsets_of

# Every manifest imports this file for BenchmarkCounts. So the readers, which load slowly, are imported where used.
if TYPE_CHECKING:
    from wdsbuild.read.parser import Parser

# Which runs of a benchmark's words show that a document quotes it.


SHORTEST_FIELD = 8
"""A field of fewer words than this, and than --ngram, is not looked for."""
SHORTEST_QUESTION = 10
"""A question is no common term, so this many words will do even if each is a single character."""
PARTS_OF_A_WORD = 4
"""Words are counted in quarters. A Chinese or Japanese character is two, and a Thai one is one."""

_PROPER_WORDS = 3
"""The fewest words of an n-gram that are no number, single letter or repetition."""
_SHARED_BY = (5, 20)
"""The bounds on how many items make a run boilerplate. Between them, it is a fiftieth of all."""


def longest_run(ngram: int) -> int:
    return ngram * PARTS_OF_A_WORD


def runs_in(words: Words, is_question: Array, ngram: int) -> tuple[Array, Array, Array]:
    """For each run, in order: its field, its first word and its length. `words` has a text for each field.

    A run is the fewest words that count for `ngram`. A field that has none is one run, if it counts for enough.
    """
    sizes = np.diff(words.edges)
    fields = np.repeat(np.arange(len(words)), sizes)
    weight_before = offsets_of(_weights(words))
    is_fresh = _is_fresh(words, fields)
    fresh_before = offsets_of(is_fresh)
    proper_before = offsets_of(is_fresh & ~words.is_operand())
    stops = np.searchsorted(weight_before, weight_before[:-1] + ngram * PARTS_OF_A_WORD)
    proper = proper_before.take(stops, mode="clip") - proper_before[:-1]
    is_start = (stops <= words.edges[fields + 1]) & (proper >= min(_PROPER_WORDS, -(-ngram // 4)))

    firsts = words.edges[:-1]
    ends = firsts + np.minimum(sizes, longest_run(ngram))
    is_enough = weight_before[ends] - weight_before[firsts] >= min(ngram, SHORTEST_FIELD) * PARTS_OF_A_WORD
    is_enough |= is_question & (sizes >= min(ngram, SHORTEST_QUESTION))
    is_whole = is_enough & (proper_before[ends] > proper_before[firsts])
    is_whole &= fresh_before[ends] - fresh_before[firsts] >= min(_PROPER_WORDS, ngram)
    is_whole[fields[is_start]] = False
    is_start[firsts[is_whole]] = True
    stops[firsts[is_whole]] = ends[is_whole]
    starts = np.flatnonzero(is_start)
    return fields[starts], starts, stops[starts] - starts


def _weights(words: Words) -> Array:
    weights = np.full(len(words.hashes), PARTS_OF_A_WORD)
    is_character = words.is_unspaced()
    # In UTF-8, Thai, Lao, Tibetan, Burmese and Khmer start with the lowest bytes of all scripts without spaces.
    weights[is_character] = np.where(words.first_bytes[is_character] <= 0xE1, 1, 2)
    return weights


def _is_fresh(words: Words, fields: Array) -> Array:
    """For each word, whether it differs from the two before it in its field."""
    is_fresh = np.ones(len(fields), bool)
    for distance in (1, 2):
        differs = words.hashes[distance:] != words.hashes[:-distance]
        is_fresh[distance:] &= differs | (fields[distance:] != fields[:-distance])
    return is_fresh


def is_boilerplate(runs: Array, order: Array, items: Array, is_field_start: Array, ngram: int) -> Array:
    """For each run, whether many items share it, or most of it.

    `runs` are in the benchmark's order, and `order` sorts them stably. `items` has -1 for an item that is a repeat.
    """
    count = np.count_nonzero(np.bincount(items[items >= 0]))
    many = min(int(np.clip(count // 50, *_SHARED_BY)), max(count, 3))
    is_new_run = _changes(runs[order])
    owners = items[order]
    is_new_owner = (is_new_run | _changes(owners)) & (owners >= 0)
    groups = np.cumsum(is_new_run, dtype=np.int32) - 1
    is_shared = np.empty(len(runs), bool)
    is_shared[order] = (np.add.reduceat(is_new_owner, np.flatnonzero(is_new_run), dtype=np.int32) >= many)[groups]

    # The runs beside a shared one are mostly the same words. Those at a field's ends have all that is its own there.
    is_inner = ~is_field_start & ~np.append(is_field_start[1:], True)
    for _ in range(ngram // 2):
        is_shared[1:-1] |= (is_shared[:-2] | is_shared[2:]) & is_inner[1:-1]
    return is_shared


def _changes(values: Array) -> Array:
    return np.append(True, values[1:] != values[:-1])


MAX_WORDS = 20_000_000
BYTES_FOR_A_WORD = 100
"""Of --memory, for each word of the benchmarks."""

_WORDS_THAT_ALWAYS_FIT = 1_000_000
_SLOTS_FOR_EACH_RUN = 8
_QUESTION_KEY = re.compile("question|prompt|query|problem", re.IGNORECASE)
_ID_KEY = re.compile(r"(?:^|[\W_])(?:u?u?id|idx|index)$", re.IGNORECASE)


class BenchmarkCounts(msgspec.Struct, frozen=True):
    name: str
    items: int
    too_short: int
    """The items that have nothing of their own that is long enough to look for."""


class _Sieve:
    """Lets through all of a set of hashes, and few others. It goes by their bits from `first_bit` down."""

    def __init__(self, hashes: Array, first_bit: int = 63) -> None:
        self._bits = min(max(len(hashes) * _SLOTS_FOR_EACH_RUN, 1 << 16).bit_length(), 25)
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
    """Its *runs* are the words in a row that show a quote, as `runs_in` chooses them. A run starts with its *head*."""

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
    def read(
        cls, inputs: Sequence[object], ngram: int, separator: str | None, memory: int | None = None
    ) -> "Benchmark":
        from wdsbuild.read.parser import Parser

        head_length = min(ngram, SHORTEST_FIELD)
        files = list(_files_of(inputs))
        refuse_stores(files)
        name = listing((file.name for file in files), 3)
        parser = Parser(_AllStrings(), Reading(separator=separator))
        tally = Tally()
        members: list[tuple[int, str]] = []
        found = _FoundRuns(ngram)
        for batch in (batch for file in files for batch in _batches(file, parser)):
            if batch.count and not (members and members[-1][1] == batch.file):
                members.append((tally.read, batch.file))
            numbers = np.array(batch.positions(), np.int32) + tally.read
            tally.add(batch.tally())
            for word_count in found.add(cast(list[_Item], batch.contents), numbers):
                _check_size(name, word_count, memory)
        if not tally.read:
            raise InputError(f"The benchmark {name} has no records. Check --decontaminate.")
        runs, run_items, heads = found.sorted_evidence()
        if not len(runs):
            raise InputError(
                f"No item of the benchmark {name} has a field of {head_length} words or more, other than numbers and "
                "text that many items share, so --decontaminate would drop nothing. To look for shorter ones, pass a "
                "lower --ngram."
            )
        counts = BenchmarkCounts(name, tally.read, tally.read - int(np.count_nonzero(np.bincount(run_items))))
        return cls(
            files=tuple(file.name for file in files),
            urls=tuple(file.url for file in files if file.url),
            members=tuple((first, storage.hostless(member)) for first, member in members),
            counts=counts,
            warnings=(*(warning for warning in tally.warnings if "--separator" in warning), *_warnings(counts, ngram)),
            lengths=tuple(sorted(found.lengths)),
            head_length=head_length,
            runs=runs,
            run_items=run_items,
            head_sieves=(_Sieve(heads), _Sieve(heads, first_bit=37)),
            run_sieve=_Sieve(runs, first_bit=50),
        )

    @cached_property
    def fingerprint(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.runs.data)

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


class _FoundRuns:
    """The runs of the items that have been read."""

    def __init__(self, ngram: int) -> None:
        self.lengths: set[int] = set()
        self._ngram = ngram
        self._word_count = 0
        self._seen: set[int] = set()
        self._lots: list[tuple[Array, ...]] = []

    def add(self, items: Sequence["_Item"], numbers: Array) -> Iterator[int]:
        """Add items with these numbers. Before each lot of them, gives the count of all words so far."""
        fields = [field for item in items for field in item.fields]
        owners = np.repeat(np.arange(len(items)), [len(item.fields) for item in items])
        is_question = np.array([field.is_question for field in fields], bool)
        is_repeat = np.zeros(len(items), bool)
        for index, item in enumerate(items):
            identity = xxhash.xxh3_64_intdigest(item.text.encode())
            is_repeat[index] = identity in self._seen
            self._seen.add(identity)
        for first, words in Words.in_lots([field.text for field in fields], longest_run(self._ngram)):
            self._word_count += len(words.hashes)
            yield self._word_count
            texts, starts, lengths = runs_in(words, is_question[first : first + len(words)], self._ngram)
            runs = np.empty(len(starts), np.uint64)
            for length in np.unique(lengths).tolist():
                self.lengths.add(length)
                runs[lengths == length] = words.ngrams(length)[starts[lengths == length]]
            heads = words.ngrams(min(self._ngram, SHORTEST_FIELD))[starts]
            own = owners[first + texts]
            self._lots.append((runs, heads, numbers[own], is_repeat[own], np.diff(texts, prepend=-1) > 0))

    def sorted_evidence(self) -> tuple[Array, Array, Array]:
        """The runs that are no boilerplate, sorted; the item of each; and their heads."""
        if not self.lengths:
            return np.zeros(0), np.zeros(0), np.zeros(0)
        runs, heads, items, is_repeat, is_field_start = map(np.concatenate, zip(*self._lots))
        self._lots.clear()
        self._seen.clear()
        order = np.argsort(runs, kind="stable").astype(np.int32)
        is_kept = ~is_boilerplate(runs, order, np.where(is_repeat, -1, items), is_field_start, self._ngram)
        order = order[is_kept[order]]
        runs = runs[order]
        return runs, items[order], heads[is_kept]


def _check_size(name: str, words: int, memory: int | None) -> None:
    if words > MAX_WORDS:
        raise InputError(f"The benchmark {name} has over {MAX_WORDS:,} words. Give only its test sets.")
    if memory and words > (most := max(memory // BYTES_FOR_A_WORD, _WORDS_THAT_ALWAYS_FIT)):
        raise InputError(
            f"The benchmark {name} has over {most:,} words, which is all that fit in --memory. Give only its test "
            f"sets, or raise --memory by {BYTES_FOR_A_WORD}MB for each further million words."
        )


def _files_of(inputs: Sequence[object]) -> Iterator[InputFile]:
    from wdsbuild.read.find.given import find_files

    if all(isinstance(one, tuple) and one for one in inputs):
        for group in inputs:
            yield from _files_of(cast(tuple[object, ...], group))
    else:
        yield from find_files(list(inputs) if len(inputs) > 1 or isinstance(inputs[0], Mapping) else inputs[0])[0]


def _batches(file: InputFile, parser: "Parser") -> Iterator[Batch]:
    count = 0
    for batch in parser.parse(parser.chunks(file)):
        count += batch.count
        yield batch
    if not count and file.stamp is None:
        raise InputError(f"The benchmark {file.name} has no records, or has been read already. Pass a list or a file.")


def _warnings(counts: BenchmarkCounts, ngram: int) -> Iterator[str]:
    if counts.too_short:
        yield (
            f"{counts.too_short:,} of the {counts.items:,} items of the benchmark {counts.name} are too short to look "
            f"for: they have no field of {min(ngram, SHORTEST_FIELD)} words or more, other than numbers and text "
            "that many items share."
        )


class _Field(NamedTuple):
    text: str
    key: str

    @property
    def is_question(self) -> bool:
        """By its key or its question mark. So is an item that is nothing but a text."""
        return not self.key or bool(_QUESTION_KEY.search(self.key)) or self.text.rstrip().endswith(("?", "\uff1f"))


@dataclass(frozen=True)
class _Item:
    fields: list[_Field]
    routed_by = None
    remarks: frozenset[str] = frozenset()

    @property
    def text(self) -> str:
        """Without its ids, so that an item that is given twice has the same."""
        return "\n".join(field.text for field in self.fields if not _ID_KEY.search(field.key))

    @property
    def own_text(self) -> str:
        return self.text

    def __len__(self) -> int:
        return sum(len(field.text) for field in self.fields)


class _AllStrings:
    """A mapper that takes any record."""

    expected_fields = ()
    columns = None
    advice = ""

    def __call__(self, record: object, /) -> _Item:
        return _Item(list(_fields(record, "")))


def _fields(value: object, key: str) -> Iterator[_Field]:
    """The texts at any depth. Keys count, since some benchmarks keep their choices there."""
    if isinstance(value, str):
        yield _Field(value, key)
        if value.startswith(("{", "[")):
            yield from (_Field(text, key) for text in unescaped(value))
    elif isinstance(value, Mapping):
        yield from _fields(list(value), "keys")
        for name, inner in value.items():
            yield from _fields(inner, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _fields(item, key or "items")
