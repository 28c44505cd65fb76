"""`Job`: one call of `build` or `tokenize`, from what the user gave to complete and consistent options."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from wdsbuild import storage
from wdsbuild.dataset.earlier import Earlier
from wdsbuild.dataset.manifest import MANIFEST
from wdsbuild.dataset.publish import RunInputs
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import UsageError
from wdsbuild.execution.progress import Progress
from wdsbuild.execution.runner import Runner, start_executor
from wdsbuild.execution.work import WorkDirectory
from wdsbuild.fingerprints import digest
from wdsbuild.options.parsing import Given, parse
from wdsbuild.options.resolve import (
    mask_conflicts,
    options_per_source,
    recipe_of,
    refuse,
    split_conflicts,
    validation_conflicts,
)
from wdsbuild.options.table import OPTIONS, VALIDATION, Reading, Recipe, Runtime, flag_of
from wdsbuild.pipeline.config import Config
from wdsbuild.pipeline.source import Source, given_sources, naming, validation_splits
from wdsbuild.storage.base import root_of
from wdsbuild.store.manifest import OpenStore


@dataclass
class Job:
    """Each phase of `prepare` adds what it has found out."""

    given_out: str
    given: Given
    """The options that are set: by the user, and then by stores, earlier datasets and the names of files."""
    named: frozenset[str]
    """Those that the user set."""
    sources: list[Source]
    progress: Progress
    call: Mapping[str, object]
    """The inputs and options as the call and its `config` file gave them."""
    config: Config | None

    # Found:
    earlier: Sequence[Earlier] = ()

    # Resolved:
    recipe: Recipe = field(init=False)
    runtime: Runtime = field(init=False)

    # Loaded:
    tokenizer: Tokenizer | None = field(init=False)
    first_texts: list[str] = field(init=False)
    may_fork: bool = field(init=False)
    """False once threads have started, as a user's function may do. A forked worker might wait for them in vain."""

    @property
    def out(self) -> str:
        return storage.absolute(self.given_out)

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits that documents go to, in order. Subsets are not among them."""
        return tuple(dict.fromkeys(split for source in self.sources for split in source.route.splits))

    @property
    def passed_over(self) -> list[str]:
        return [name for source in self.sources for name in source.passed_over]

    @property
    def input_names(self) -> list[str]:
        return [name for source in self.sources for name in source.input_names]

    @property
    def urls(self) -> list[str]:
        inputs = [file.url for source in self.sources for file in source.files if file.url]
        templates = filter(None, (source.recipe.chat_template for source in self.sources))
        return [*inputs, *map(storage.absolute, templates), *(dataset.index_url for dataset in self.earlier)]

    @property
    def has_given_splits(self) -> bool:
        """Either all sources have one, or none."""
        return self.sources[0].split is not None

    @property
    def templates(self) -> list[str]:
        """A fingerprint of each way in which the sources render examples."""
        ways = [(source.encoder.template_fingerprint, source.recipe) for source in self.sources]
        return sorted({digest(template, own.system_prompt, own.preference) for template, own in ways if template})

    @property
    def stores(self) -> list[OpenStore]:
        return [store for source in self.sources for store in source.stores]

    @property
    def has_text(self) -> bool:
        """Whether anything is still to be tokenized."""
        return any(source.files for source in self.sources)

    @property
    def probed_files(self) -> list[str]:
        """One file of each source in each storage, and of each store, by which to check that a worker reads them."""
        firsts: dict[tuple[int, str], str] = {}
        for number, source in enumerate(self.sources):
            for file in source.files:
                if file.portable and file.url:
                    firsts.setdefault((number, "" if storage.is_local(file.url) else root_of(file.url)), file.url)
        return [*firsts.values(), *(storage.join(store.url, MANIFEST) for store in self.stores)]

    @property
    def engine(self) -> str:
        """The engine that makes the tokens; or that made them, if all come from stores."""
        assert self.tokenizer is not None
        return self.tokenizer.engine if self.has_text else self.stores[0].manifest.tokenizer.engine

    def run_inputs(self) -> RunInputs:
        return RunInputs([source.located() for source in self.sources])

    def settle_engine(self, resumed: str | None) -> str | None:
        """Load the tokenizer's engine, and return its name and version. A resumed build keeps the one that it had."""
        if self.tokenizer is None or not self.has_text:
            return None
        name = resumed.split()[0] if resumed and resumed != "bytes" else self.runtime.engine
        has_template = any(source.encoder.template_fingerprint for source in self.sources)
        for line in self.tokenizer.choose_engine(name, self.first_texts, special=has_template):
            self.progress.say(line)
        return self.tokenizer.engine

    @contextmanager
    def runner(self, work_url: str, folders: Sequence[tuple[str, str]]) -> Iterator[Runner]:
        """Start the workers. They must be able to see `folders`, each given with what it is."""
        with start_executor(self.runtime, folders, self.probed_files, self.may_fork) as executor:
            yield Runner(executor, self.progress, WorkDirectory(work_url), self.runtime.memory)


def parse_call(inputs: object, out: object, options: Mapping[str, object]) -> Job:
    """What the call gives wins over its `config` file."""
    called = {name: value for name, value in {**options, "inputs": inputs, "out": out}.items() if value is not None}
    config = Config.read(called.pop("config")) if "config" in called else None
    merged = config.under(called) if config else called
    call = dict(merged)
    inputs = merged.pop("inputs", None)
    out = merged.pop("out", os.devnull if merged.get("dry_run") else None)
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise UsageError("No output folder was given. Pass --out DIR.")
    given = parse(merged, OPTIONS)
    progress = Progress(given.get("quiet", False))
    return Job(os.fspath(out), given, frozenset(given), given_sources(inputs, given), progress, call, config)


def resolve(job: Job) -> None:
    """Give the job and each source their complete options, and refuse those that make no sense."""
    sources = job.sources
    given, by_source = options_per_source(
        job.given, [source.options for source in sources], [one.split for one in sources]
    )
    job.recipe = recipe_of(given)
    job.runtime = Runtime.of(given)
    refuse(validation_conflicts(job.recipe, given))
    for source, held_out, own in zip(sources, _held_out_splits(sources, job.recipe), by_source):
        source.held_out = held_out
        source.reading = Reading.of(own)
        with naming(source.table):
            source.recipe = recipe_of(own)
            if not source.is_raw:
                refuse(mask_conflicts(source.recipe))
    refuse(split_conflicts(job.recipe, job.splits, given))
    refuse(_curation_conflicts(sources, given))


def _held_out_splits(sources: list[Source], recipe: Recipe) -> Sequence[str | None]:
    if recipe.validation_by_source:
        return validation_splits(sources)
    return [VALIDATION if recipe.validation_frac or recipe.validation_tokens else None] * len(sources)


def _curation_conflicts(sources: Sequence[Source], given: Given) -> Iterator[str]:
    """An option of the call needs its partner in any source, and one of a table needs it in that source."""
    for name, partner in [(name, option.tunes) for name, option in OPTIONS.items() if option.tunes]:
        has_partner = [bool((given | source.options).get(partner)) for source in sources]
        if name in given and not any(has_partner):
            yield f"{flag_of(name)} needs {flag_of(partner)}."
        for source, is_met in zip(sources, has_partner):
            if name in source.options and not is_met:
                yield f"In {source.table}: {flag_of(name)} needs {flag_of(partner)}."
