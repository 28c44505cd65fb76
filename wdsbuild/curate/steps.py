"""The table of the steps, and the parser that runs them."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from wdsbuild.curate.benchmark import Benchmark
from wdsbuild.curate.clean.base import Cleaner
from wdsbuild.curate.clean.step import Clean, Use
from wdsbuild.curate.clean.table import CLEANERS, LANGUAGE, chosen, with_paths
from wdsbuild.curate.minhash import NGRAM, SIGNATURE, MinHasher
from wdsbuild.curate.rewrites import AfterTransforms, BeforeTransforms
from wdsbuild.curate.transform import Transform, UsersFunction
from wdsbuild.curate.words import Words, unescaped
from wdsbuild.errors import UsageError
from wdsbuild.fingerprints import digest
from wdsbuild.long_text import Text
from wdsbuild.options.table import Reading
from wdsbuild.read.batch import Batch, Step, merge_attributes
from wdsbuild.read.documents import CONTAMINATED, own_text_of, text_of
from wdsbuild.read.files import InputFile
from wdsbuild.read.mappers import Mapper
from wdsbuild.read.parser import Parser

if TYPE_CHECKING:
    from wdsbuild.curate.where import Filters


@dataclass(frozen=True)
class MinChars(Step):
    """--min-chars. It works on records, so that a conversation is kept or dropped whole under --split-turns."""

    least: int
    on_records = True

    @property
    def fingerprint(self) -> str:
        return repr(self)

    def __call__(self, batch: Batch, /) -> Batch:
        batch = batch.with_contents()
        short = [index for index, content in enumerate(batch.contents) if len(content) < self.least]
        return batch.drop(short, "too_short")


_EXCERPTS_AT_A_TIME = 64


@dataclass(frozen=True)
class NgramStep(Step):
    """Drops the documents that quote `benchmark`, and with `minhash` adds each one's signature.

    The two are one step, so that the words of each text are found and hashed once.
    """

    benchmark: Benchmark | None
    minhash: bool

    @property
    def attributes(self) -> dict[str, str]:
        return {SIGNATURE: "<u2"} if self.minhash else {}

    @property
    def fingerprint(self) -> str:
        return digest(self.benchmark and self.benchmark.fingerprint, self.minhash)

    def __call__(self, batch: Batch, /) -> Batch:
        texts = list(map(text_of, batch.contents))
        own_texts = list(map(own_text_of, batch.contents)) if self.minhash else []
        hasher = MinHasher(len(own_texts))
        is_one_pass = self.benchmark is not None and own_texts == texts
        if not is_one_pass:
            for first, words in Words.in_lots(own_texts, NGRAM):
                hasher.add(first, words)
        matches: dict[int, str] = {}
        if benchmark := self.benchmark:
            for first, words in Words.in_lots(texts, max(NGRAM, *benchmark.lengths)):
                if is_one_pass:
                    hasher.add(first, words)
                for text, item in benchmark.first_matches(words).items():
                    matches.setdefault(first + text, item)
            for text, item in _escaped_matches(benchmark, texts):
                matches.setdefault(text, item)
        if self.minhash:
            batch = batch.with_attribute(SIGNATURE, hasher.signatures)
        return batch.drop(list(matches), CONTAMINATED, list(matches.values()))


def _escaped_matches(benchmark: Benchmark, texts: Sequence[Text]) -> Iterator[tuple[int, str]]:
    """The texts that quote the benchmark within a string of JSON, each with the item's place."""
    escaped = (index for index, text in enumerate(texts) if not isinstance(text, str) or "\\" in text)
    excerpts = ((index, excerpt) for index in escaped for excerpt in unescaped(texts[index]))
    while some := list(islice(excerpts, _EXCERPTS_AT_A_TIME)):
        for first, words in Words.in_lots([excerpt for _, excerpt in some], max(benchmark.lengths)):
            for number, item in benchmark.first_matches(words).items():
                yield some[first + number][0], item


class Curator:
    """Makes the parsers of one call. A function, cleaner or benchmark that several sources name is loaded once.

    `memory` is --memory, if the call has that option.
    """

    def __init__(self, memory: int | None = None) -> None:
        self._memory = memory
        self._functions: dict[Hashable, UsersFunction] = {}
        self._cleaners: dict[Hashable, Cleaner] = {}
        self._benchmarks: dict[Hashable, Benchmark] = {}

    @property
    def warnings(self) -> list[str]:
        return [warning for benchmark in self._benchmarks.values() for warning in benchmark.warnings]

    def parser(
        self, reading: Reading, mapper: Mapper, filters: "Filters | None" = None, *, minhash: bool = False
    ) -> Parser:
        """`filters` is what `filters` gave. With `minhash`, it makes each document's signature too."""
        steps = self._steps(reading, minhash)
        steps = tuple(filters.among(steps)) if filters else steps
        names = tuple(function.name for function in self.functions(reading))
        benchmark = self.benchmark(reading)
        named = reading.replace(transform=names, decontaminate=benchmark.files if benchmark else ())
        named = named.replace(clean=_without_folders(reading.clean), tag=_without_folders(reading.tag))
        return Parser(mapper, named, steps)

    def _steps(self, reading: Reading, minhash: bool) -> tuple[Step, ...]:
        return tuple(step for make in STEPS for step in make(StepOptions(reading, minhash, self)))

    def attributes(self, reading: Reading) -> dict[str, str]:
        """The type of each attribute that the steps add."""
        return merge_attributes([step.attributes for step in self._steps(reading, minhash=False)])

    def filters(self, reading: Reading, files: Sequence[InputFile]) -> "Filters | None":
        """The --where of a source whose text is in `files`. It may look at their first records."""
        if not reading.where:
            return None
        from wdsbuild.curate.where import Filters  # Only here, since importing Jinja takes time.

        return Filters(reading, files, self.attributes(reading))

    def used_fields(self, reading: Reading, filters: "Filters | None") -> list[str]:
        """The paths that --where, --keep and --id-key name."""
        return [*(filters.names if filters else ()), *reading.keep, *filter(None, [reading.id_key])]

    def uses(self, reading: Reading) -> list[Use]:
        """The cleaners of --clean and --tag, in their order. One that both name is a --clean."""
        clean = chosen("--clean", reading.clean)
        tag = chosen("--tag", reading.tag)
        for name in clean.keys() & tag.keys() - {LANGUAGE}:
            if clean[name] != tag[name]:
                raise UsageError(
                    f"--clean and --tag name different values of {name}, which has one attribute. Use one."
                )
        both = tag | clean
        return [Use(name, self.cleaner(name, both[name]), name not in clean) for name in CLEANERS if name in both]

    def clean_step(self, reading: Reading) -> Clean | None:
        uses = self.uses(reading)
        lacks_languages = any(use.cleaner.needs_languages for use in uses) and all(use.name != LANGUAGE for use in uses)
        identifier = self.cleaner(LANGUAGE) if lacks_languages else None
        return Clean(tuple(uses), identifier, reading.text_key) if uses else None

    def cleaner(self, name: str, values: tuple[str, ...] = ()) -> Cleaner:
        if (name, values) not in self._cleaners:
            self._cleaners[name, values] = CLEANERS[name].make(values, self._memory)
        return self._cleaners[name, values]

    def functions(self, reading: Reading) -> list[UsersFunction]:
        for given in reading.transform:
            if _key(given) not in self._functions:
                self._functions[_key(given)] = UsersFunction(given)
        return [self._functions[_key(given)] for given in reading.transform]

    def benchmark(self, reading: Reading) -> Benchmark | None:
        if not reading.decontaminate:
            return None
        key = (reading.ngram, reading.separator, _key(reading.decontaminate))
        if key not in self._benchmarks:
            self._benchmarks[key] = Benchmark.read(
                reading.decontaminate, reading.ngram, reading.separator, self._memory
            )
        return self._benchmarks[key]

    def fingerprints(self, reading: Reading) -> dict[str, str]:
        """By option, those of the cleaners, the functions and the benchmark, whose names do not tell what they hold."""
        benchmark = self.benchmark(reading)
        clean = self.clean_step(reading.replace(tag=()))
        tags = self.clean_step(reading.replace(clean=()))
        fingerprints = {
            "clean": clean.fingerprint if clean else "",
            "tag": tags.fingerprint if tags else "",
            "transform": " ".join(function.fingerprint for function in self.functions(reading)),
            "decontaminate": benchmark.fingerprint if benchmark else "",
        }
        return {option: fingerprint for option, fingerprint in fingerprints.items() if fingerprint}


class StepOptions(NamedTuple):
    """What the steps of one source are made from."""

    reading: Reading
    minhash: bool
    curator: Curator


def _key(given: object) -> Hashable:
    if isinstance(given, tuple):
        return tuple(map(_key, given))
    return given if isinstance(given, str) else id(given)


def _without_folders(entries: Sequence[str]) -> tuple[str, ...]:
    """A local file is known by its fingerprint, and not by where it lies."""

    def name_of(path: str) -> str:
        return os.path.basename(os.path.abspath(path)) if os.path.exists(os.path.expanduser(path)) else path

    return tuple(with_paths(entry, name_of) for entry in entries)


def _clean(options: StepOptions) -> Sequence[Step]:
    step = options.curator.clean_step(options.reading)
    return [step] if step else []


def _transform(options: StepOptions) -> Sequence[Step]:
    reading = options.reading
    transforms = [Transform(function, reading.text_key) for function in options.curator.functions(reading)]
    if transforms and reading.keep:
        return [BeforeTransforms(reading.keep, reading.text_key), *transforms, AfterTransforms(reading.text_key)]
    return transforms


def _min_chars(options: StepOptions) -> Sequence[Step]:
    return [MinChars(options.reading.min_chars)] if options.reading.min_chars else []


def _decontaminate_and_minhash(options: StepOptions) -> Sequence[Step]:
    benchmark = options.curator.benchmark(options.reading)
    return [NgramStep(benchmark, options.minhash)] if benchmark or options.minhash else []


STEPS: list[Callable[[StepOptions], Sequence[Step]]] = [_clean, _transform, _min_chars, _decontaminate_and_minhash]
"""Each gives the steps of its kind that the options ask for. They run in this order, but those on records first.

Each --where takes its place among them where all its names are known.
"""
