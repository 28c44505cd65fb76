"""The table of the steps, and the parser that runs them."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from wdsbuild.curation.benchmark import Benchmark
from wdsbuild.curation.min_chars import MinChars
from wdsbuild.curation.ngrams import NgramStep
from wdsbuild.curation.transform import Transform, UsersFunction
from wdsbuild.inputs.batch import Step
from wdsbuild.inputs.picking import Picker
from wdsbuild.inputs.read import Parser
from wdsbuild.options.fields import Reading


class Curator:
    """Makes the parsers of one call. A function or benchmark that several sources name is loaded once.

    `memory` is --memory, if the call has that option.
    """

    def __init__(self, memory: int | None = None) -> None:
        self._memory = memory
        self._functions: dict[Hashable, UsersFunction] = {}
        self._benchmarks: dict[Hashable, Benchmark] = {}

    @property
    def warnings(self) -> list[str]:
        return [warning for benchmark in self._benchmarks.values() for warning in benchmark.warnings]

    def parser(self, reading: Reading, picker: Picker, *, minhash: bool = False) -> Parser:
        """With `minhash`, it makes each document's signature too."""
        steps = tuple(step for make in STEPS for step in make(StepOptions(reading, minhash, self)))
        names = tuple(function.name for function in self.functions(reading))
        benchmark = self.benchmark(reading)
        named = reading.replace(transform=names, decontaminate=benchmark.files if benchmark else ())
        return Parser(picker, named, steps)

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
        """By option, those of the functions and the benchmark, whose names do not tell what they hold."""
        benchmark = self.benchmark(reading)
        fingerprints = {
            "transform": " ".join(function.fingerprint for function in self.functions(reading)),
            "decontaminate": benchmark.fingerprint if benchmark else "",
        }
        return {option: fingerprint for option, fingerprint in fingerprints.items() if fingerprint}


class StepOptions(NamedTuple):
    """What the steps of one source are made from."""

    reading: Reading
    minhash: bool
    curator: Curator


def used_fields(reading: Reading) -> list[str]:
    """The paths that --where and --id-key name."""
    paths = [path for where in _where(StepOptions(reading, False, Curator())) for path in where.fields or ()]
    return [*paths, *filter(None, [reading.id_key])]


def _key(given: object) -> Hashable:
    if isinstance(given, tuple):
        return tuple(map(_key, given))
    return given if isinstance(given, str) else id(given)


def _where(options: StepOptions) -> Sequence[Step]:
    if not options.reading.where:
        return []
    from wdsbuild.curation.where import Where  # Only here, since importing Jinja takes time.

    return [Where(expression, options.reading.text_key) for expression in options.reading.where]


def _transform(options: StepOptions) -> Sequence[Step]:
    return [Transform(function, options.reading.text_key) for function in options.curator.functions(options.reading)]


def _min_chars(options: StepOptions) -> Sequence[Step]:
    return [MinChars(options.reading.min_chars)] if options.reading.min_chars else []


def _decontaminate_and_minhash(options: StepOptions) -> Sequence[Step]:
    benchmark = options.curator.benchmark(options.reading)
    return [NgramStep(benchmark, options.minhash)] if benchmark or options.minhash else []


STEPS: list[Callable[[StepOptions], Sequence[Step]]] = [_where, _transform, _min_chars, _decontaminate_and_minhash]
"""Each gives the steps of its kind that the options ask for. They run in this order, but those on records first."""
