"""The table of the steps, and the parser that runs them."""

from collections.abc import Callable, Hashable, Sequence

from wdsbuild.curation.benchmark import Benchmark
from wdsbuild.curation.min_chars import MinChars
from wdsbuild.curation.screen import WordScreen
from wdsbuild.curation.transform import Transform, UsersFunction
from wdsbuild.documents import Step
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

    def parser(self, reading: Reading, picker: Picker, *, signs: bool = False) -> Parser:
        """With `signs`, it makes each document's signature too."""
        steps = tuple(step for make in STEPS for step in make(reading, self))
        names = tuple(function.name for function in self.functions(reading))
        benchmark = self.benchmark(reading)
        named = reading.replace(transform=names, decontaminate=benchmark.files if benchmark else ())
        return Parser(picker, named, steps, WordScreen(benchmark, signs) if benchmark or signs else None)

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


def used_fields(reading: Reading) -> list[str]:
    """The paths that --where and --id-key name."""
    paths = [path for where in _filters(reading, Curator()) for path in where.fields or ()]
    return [*paths, *filter(None, [reading.id_key])]


def _key(given: object) -> Hashable:
    if isinstance(given, tuple):
        return tuple(map(_key, given))
    return given if isinstance(given, str) else id(given)


def _filters(reading: Reading, curator: Curator) -> Sequence[Step]:
    if not reading.where:
        return []
    from wdsbuild.curation.where import Where  # Only here, since importing Jinja takes time.

    return [Where(expression, reading.text_key) for expression in reading.where]


STEPS: list[Callable[[Reading, Curator], Sequence[Step]]] = [
    _filters,
    lambda reading, curator: [Transform(function, reading.text_key) for function in curator.functions(reading)],
    lambda reading, curator: [MinChars(reading.min_chars)] if reading.min_chars else [],
]
"""In the order in which they run. Each gives the steps of its kind that the options ask for."""
