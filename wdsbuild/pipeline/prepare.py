"""Checks a call against the world before any work starts: the inputs exist, the tokenizer loads, records parse."""

import os
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from wdsbuild import storage
from wdsbuild.curation.benchmark import BenchmarkCounts
from wdsbuild.curation.steps import Curator, used_fields
from wdsbuild.dataset.manifest import MANIFEST
from wdsbuild.dataset.run import RunInputs, load_inputs
from wdsbuild.documents import Content, Tally, text_of
from wdsbuild.encoders.base import Encoder
from wdsbuild.encoders.raw import RawEncoder
from wdsbuild.encoders.table import encoder_for
from wdsbuild.errors import InputError, listing
from wdsbuild.execution.machine import has_one_thread
from wdsbuild.execution.processes import forked
from wdsbuild.execution.progress import Progress
from wdsbuild.fingerprints import digest
from wdsbuild.inputs.files import InputFile
from wdsbuild.inputs.find.paths import identity
from wdsbuild.inputs.limits import ALL, Limits
from wdsbuild.inputs.needed import lacking_fields, refuse_lacking_fields
from wdsbuild.inputs.places import Located
from wdsbuild.inputs.read import Parser
from wdsbuild.options.fields import TRAIN, Recipe, Runtime
from wdsbuild.options.resolve import SourceSettings
from wdsbuild.options.sources import naming
from wdsbuild.pipeline import agreement
from wdsbuild.pipeline.call import Call, Found, Input
from wdsbuild.pipeline.earlier import Earlier, check_comparable
from wdsbuild.pipeline.select.route import Route
from wdsbuild.reader import Reader
from wdsbuild.remarks import ABSENT_FIELD, UNUSED_FIELD, of_kind
from wdsbuild.storage.base import root_of
from wdsbuild.store.opened import OpenStore
from wdsbuild.tokenizing import advice as tokenizer_advice
from wdsbuild.tokenizing.files import read_files
from wdsbuild.tokenizing.probe import Starter
from wdsbuild.tokenizing.tokenizer import Tokenizer

_CHAT_FROM_A_STORE = (
    "A store brings --chat to the text beside it. If this is plain text, tokenize it too, "
    "or set chat = false in its table of a --config."
)
_FIRST_DOCUMENTS = 32
_FIRST_CHARACTERS = 20_000


@dataclass(frozen=True)
class Source:
    """Documents that are read alike and go to one place: a plain build's inputs, a given split, or a part of a mix."""

    name: str
    split: str | None
    """None where its documents are routed by their hash."""
    weight: float | None
    found: Found
    parser: Parser
    encoder: Encoder
    route: Route
    limits: Limits | None
    given: SourceSettings
    fingerprints: dict[str, str]
    """Those of `Curator`."""
    benchmark: BenchmarkCounts | None
    """Of the one that is looked for in its text."""

    @property
    def files(self) -> list[InputFile]:
        """Those of its inputs that are still to be tokenized."""
        return self.found.files

    @property
    def stores(self) -> list[OpenStore]:
        """Those that are tokenized already."""
        return self.found.stores

    def located(self) -> list[Located]:
        """Where its text lies, and that of its stores. Empty if a store does not say."""
        of_stores = [load_inputs(store.url) for store in self.stores]
        if not all(of_stores):
            return []
        own = [Located.of(self.files, self.parser)] if self.files else []
        return own + [located for sources in of_stores for located in sources[0]]

    def check_fields(self, tally: Tally) -> None:
        """Refuse a field of --where or --field that no record had. `tally` is of all its records."""
        documents = tally.read - sum(tally.skipped.values())
        with naming(self.given.table):
            refuse_lacking_fields(self.parser.needed_fields, tally, self.name)
            for path, count in of_kind(tally.remarks, ABSENT_FIELD).items():
                if count == documents:
                    others = listing(of_kind(tally.remarks, UNUSED_FIELD), 30) or "none"
                    raise InputError(
                        f"No record of {self.name} has the field {path!r} that --field names (unused: {others}). "
                        "Mend the name."
                    )


@dataclass(frozen=True)
class Corpus:
    """All that a build reads, and what it tokenizes that with."""

    sources: list[Source]
    passed_over: list[str]
    tokenizer: Tokenizer | None
    first_texts: list[str]
    earlier: Sequence[Earlier]
    is_safe_to_fork: bool
    """False if loading a user's function has started threads, which a forked worker might wait for in vain."""

    @property
    def urls(self) -> list[str]:
        inputs = [file.url for source in self.sources for file in source.files if file.url]
        templates = filter(None, (source.given.recipe.chat_template for source in self.sources))
        return [*inputs, *map(storage.absolute, templates), *(dataset.index_url for dataset in self.earlier)]

    @property
    def splits(self) -> set[str]:
        return {split for source in self.sources for split in source.route.splits}

    @property
    def has_given_splits(self) -> bool:
        """Either all sources have one, or none."""
        return self.sources[0].split is not None

    @property
    def templates(self) -> list[str]:
        """A fingerprint of each way in which the sources render examples."""
        ways = [(source.encoder.template_fingerprint, source.given.recipe) for source in self.sources]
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

    def settle_engine(self, runtime: Runtime, resumed: str | None, progress: Progress, may_fork: bool) -> str | None:
        """Load the tokenizer's engine, and return its name and version. A resumed build keeps the one that it had."""
        if self.tokenizer is None or not self.has_text:
            return None
        name = resumed.split()[0] if resumed and resumed != "bytes" else runtime.engine
        has_template = any(source.encoder.template_fingerprint for source in self.sources)
        start: Starter = forked if may_fork and runtime.workers != 1 and threading.active_count() == 1 else nullcontext
        for line in self.tokenizer.choose_engine(name, self.first_texts, special=has_template, start=start):
            progress.say(line)
        return self.tokenizer.engine


def prepare(call: Call, progress: Progress) -> Corpus:
    recipe = call.settings.recipe
    passed_over = [name for found in call.found for name in found.passed_over]
    if passed_over:
        progress.say(f"Passed over: {listing(passed_over, 5)}.")
    for note in call.notes:
        progress.say(note)

    curator = Curator(call.settings.runtime.memory)
    for given in call.settings.sources:
        with naming(given.table):
            curator.functions(given.reading)
    is_safe_to_fork = has_one_thread() or not any(given.reading.transform for given in call.settings.sources)

    tokenizer = None if recipe.stores_text else _load_tokenizer(call, progress)
    sources = []
    for given, found in zip(call.settings.sources, call.found):
        with naming(given.table):
            sources.append(_source(given, found, tokenizer, curator))
    progress.warn_of(curator.warnings)
    progress.warn_of(dict.fromkeys(warning for source in sources for warning in source.encoder.warnings))
    most = min([_FIRST_DOCUMENTS, *recipe.limit.values()])
    first_texts = []
    for source in sources:
        with naming(source.given.table):
            try:
                first_texts += _first_texts(source, most, progress) if source.files else []
            except InputError as error:
                if recipe.chat and "chat" not in call.named:
                    error.args = (f"{error} {_CHAT_FROM_A_STORE}",)
                raise
    corpus = Corpus(sources, passed_over, tokenizer, first_texts, call.earlier, is_safe_to_fork)
    check_comparable(call.earlier, [source.given.recipe.near_dedup for source in sources], corpus.templates)
    return corpus


def _first_texts(source: Source, most: int, progress: Progress) -> list[str]:
    """The starts of up to `most` of a source's first documents. None under --transform, which only workers run."""
    if source.parser.rewrites_records:
        return []
    contents: list[Content] = []
    has_ids = False
    tally = Tally()
    for parsed in Reader.over(source.files, replace(source.parser, screen=None)).peek():
        contents += parsed.contents
        has_ids = has_ids or any(parsed.ids)
        tally.add(parsed.tally())
        if len(contents) >= most:
            break
    if lacking := lacking_fields(source.parser.needed_fields, tally):
        progress.warn(f"The first records of {source.name} have no field {lacking}.")
    if (key := source.parser.reading.id_key) and not has_ids:
        progress.warn(f"The first records of {source.name} have no field {key!r}, which --id-key names.")
    return [text_of(content)[:_FIRST_CHARACTERS] for content in contents[:most]]


def _load_tokenizer(call: Call, progress: Progress) -> Tokenizer:
    # A chat template writes its own BOS and EOS, so those of the tokenizer are for the other sources.
    recipes = [source.recipe for source in call.settings.sources]
    recipe = next((own for own in recipes if not own.chat), recipes[0])
    bos = "none" if recipe.chat else recipe.bos
    eos = "none" if recipe.chat else recipe.eos
    is_the_stores = call.stores and "tokenizer" not in call.named
    files = call.stores[0].tokenizer_files() if is_the_stores else read_files(recipe.tokenizer)
    tokenizer = Tokenizer.from_files(recipe.tokenizer, files, bos=bos, eos=eos, allow_special=recipe.allow_special)
    if all(store.manifest.options["chat"] for store in call.stores):  # Any other store has settled BOS and EOS.
        tokenizer_advice.refuse_doubtful_ends(tokenizer.vocabulary, bos, eos)
    progress.warn_of(tokenizer_advice.warnings_about(tokenizer.vocabulary))
    return tokenizer


def _source(given: SourceSettings, found: Found, tokenizer: Tokenizer | None, curator: Curator) -> Source:
    if _is_the_benchmark(given, found, curator):
        given = replace(given, reading=given.reading.replace(decontaminate=()))
    recipe = given.recipe
    encoder = encoder_for(recipe, tokenizer, used_fields(given.reading))
    if tokenizer and found.stores:
        agreement.check_encoder(found.stores[0], recipe, tokenizer, encoder)
    is_raw = given.split in recipe.raw
    if is_raw:
        encoder = RawEncoder(encoder)
    route = Route(
        main=given.split or TRAIN,
        held_out=given.held_out,
        share=recipe.validation_frac,
        width=recipe.seq_len,
        too_long=None if is_raw else recipe.too_long,
    )
    most = _limits_on(given.split, recipe)
    picker = encoder.picker(given.reading.text_key)
    parser = curator.parser(given.reading, picker, signs=given.recipe.near_dedup)
    fingerprints = curator.fingerprints(given.reading)
    benchmark = curator.benchmark(given.reading)
    for store in found.stores:
        agreement.check_curation(store, fingerprints, given.recipe.near_dedup)
    return Source(
        name=given.name or _describe(given.inputs, found.inputs),
        split=given.split,
        weight=given.weight,
        found=found,
        parser=parser if found.files else Parser(picker, found.stores[0].reading),
        encoder=encoder,
        route=route,
        limits=Limits(most, route.splits, partial(route.splits_of, recipe.split_seed)) if most else None,
        given=given,
        fingerprints=fingerprints,
        benchmark=benchmark.counts if benchmark and found.files else None,
    )


def _is_the_benchmark(given: SourceSettings, found: Found, curator: Curator) -> bool:
    """Whether a held-out split has a file that --decontaminate names, which would empty it."""
    benchmark = curator.benchmark(given.reading)
    if benchmark is None or given.split in (None, TRAIN):
        return False
    return not set(map(identity, benchmark.urls)).isdisjoint(identity(file.url) for file in found.files if file.url)


def _limits_on(split: str | None, recipe: Recipe) -> dict[str, int]:
    """The limits on a source whose documents go to `split`, or are routed. A split's own outranks a bare one."""
    if split is None:
        return recipe.limit
    binding = [split] if split in recipe.limit and not recipe.debug else [ALL, split]
    return {name: limit for name, limit in recipe.limit.items() if name in binding}


def _describe(inputs: object, found: list[Input]) -> str:
    if isinstance(inputs, str | os.PathLike):
        return str(os.fspath(inputs))
    return listing((one.name for one in found), 3)
