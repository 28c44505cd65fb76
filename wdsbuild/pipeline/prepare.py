"""The start of `build` and `tokenize`: parse, find, resolve and load. A wrong call fails here, before any work."""

from collections.abc import Mapping
from dataclasses import replace

from wdsbuild.curate.clean.table import CLEANERS, as_where, chosen
from wdsbuild.curate.steps import Curator
from wdsbuild.dataset.earlier import check_comparable
from wdsbuild.encode.encoder import RawEncoder, encoder_for
from wdsbuild.encode.tokenizing import advice as tokenizer_advice
from wdsbuild.encode.tokenizing.files import read_files
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import InputError, UsageError, listing, warn
from wdsbuild.execution.machine import has_one_thread
from wdsbuild.options.table import TRAIN
from wdsbuild.pipeline import inherit
from wdsbuild.pipeline.fields import read_ids
from wdsbuild.pipeline.find import find_for_build, find_for_store
from wdsbuild.pipeline.job import Job, parse_call, resolve
from wdsbuild.pipeline.queries import load_queries
from wdsbuild.pipeline.source import Source, naming
from wdsbuild.read.attributes import MEASURES
from wdsbuild.read.documents import Content, Tally, text_of
from wdsbuild.read.find.paths import identity
from wdsbuild.read.pages import is_crawl
from wdsbuild.read.parser import Parser, lacking_fields
from wdsbuild.read.peek import first_fields
from wdsbuild.reader import Reader
from wdsbuild.store.manifest import OpenStore

_CHAT_FROM_A_STORE = (
    "A store brings --chat to the text beside it. If this is plain text, tokenize it too, "
    "or set chat = false in its table of a --config."
)
_FIRST_DOCUMENTS = 32
_FIRST_CHARACTERS = 20_000


def prepare(inputs: object, out: object, options: Mapping[str, object], *, for_store: bool = False) -> Job:
    if for_store and inputs is None and not options.get("config"):
        raise UsageError("No input was given. Name files, folders or URLs.")
    job = parse_call(inputs, out, options)
    if for_store:
        find_for_store(job)
    else:
        find_for_build(job)
    resolve(job)
    if job.passed_over:
        job.progress.say(f"Passed over: {listing(job.passed_over, 5)}.")
    for source in job.sources if job.earlier and "group_by" not in job.named else ():
        if (field := source.recipe.group_by) and any(one.group_by(source.name) == field for one in job.earlier):
            job.progress.say(f"Grouping {source.name} by {field}, as before. If it has none, pass --group-by none.")
    _load(job, for_store)
    _read_first_texts(job)
    read_ids(job)
    check_comparable(job.earlier, [source.recipe.near_dedup for source in job.sources], job.templates)
    return job


def _load(job: Job, for_store: bool) -> None:
    """Load the user's functions, the tokenizer and the benchmarks, and give each source its parser and encoder."""
    had_one_thread = has_one_thread()
    curator = Curator(job.runtime.memory)
    for source in job.sources:
        with naming(source.table):
            curator.functions(source.reading)
    has_functions = any(source.reading.transform for source in job.sources)
    job.may_fork = had_one_thread and (has_one_thread() or not has_functions)

    job.tokenizer = None if job.recipe.stores_text else _load_tokenizer(job)
    for source in job.sources:
        with naming(source.table):
            _load_source(source, job.tokenizer, curator, for_store)
    warn(*curator.warnings)
    warn(*dict.fromkeys(warning for source in job.sources for warning in source.encoder.warnings))


def _load_tokenizer(job: Job) -> Tokenizer:
    # A chat template writes its own BOS and EOS, so those of the tokenizer are for the other sources.
    recipes = [source.recipe for source in job.sources]
    recipe = next((own for own in recipes if not own.chat), recipes[0])
    bos = "none" if recipe.chat else recipe.bos
    eos = "none" if recipe.chat else recipe.eos
    is_the_stores = job.stores and "tokenizer" not in job.named
    files = job.stores[0].tokenizer_files() if is_the_stores else read_files(recipe.tokenizer)
    tokenizer = Tokenizer.from_files(recipe.tokenizer, files, bos=bos, eos=eos, allow_special=recipe.allow_special)
    if all(store.manifest.options["chat"] for store in job.stores):  # Any other store has settled BOS and EOS.
        tokenizer_advice.refuse_doubtful_ends(tokenizer.vocabulary, bos, eos)
    warn(*tokenizer_advice.warnings_about(tokenizer.vocabulary))
    return tokenizer


def _load_source(source: Source, tokenizer: Tokenizer | None, curator: Curator, for_store: bool) -> None:
    _refuse_to_clean_examples(source)
    if _is_the_benchmark(source, curator):
        source.reading = source.reading.replace(decontaminate=())
    filters = curator.filters(source.reading, source.files)
    if filters and for_store:
        filters.refuse_measures("`tokenize`", "Give that --where to `build`, which applies it to the store.")
    if for_store and not any(map(is_crawl, source.files[:1])):  # Pages have no such field, and are slow to extract.
        source.measure_fields = first_fields(source.files[:1], MEASURES, source.reading)
    reading = load_queries(source, filters, curator.attributes(source.reading))
    recipe = source.recipe
    encoder = encoder_for(recipe, tokenizer, curator.used_fields(reading, filters))
    if tokenizer and source.stores:
        inherit.check_encoder(source.stores[0], recipe, tokenizer, encoder)
    source.encoder = RawEncoder(encoder) if source.is_raw else encoder
    mapper = source.encoder.mapper(reading.text_key)
    parser = curator.parser(reading, mapper, filters, minhash=recipe.near_dedup)
    source.parser = parser if source.files else Parser(mapper, source.reading_of(source.stores[0]))
    source.fingerprints = curator.fingerprints(reading)
    benchmark = curator.benchmark(reading)
    source.benchmark = benchmark.counts if benchmark and source.files else None
    for store in source.stores:
        _refuse_to_clean_tags(store, source)
        inherit.check_curation(store, source.fingerprints, recipe.near_dedup)


def _refuse_to_clean_examples(source: Source) -> None:
    if source.recipe.fine_tuning and (source.reading.clean or source.reading.tag):
        name = "clean" if source.reading.clean else "tag"
        raise UsageError(
            f"--{name} works on a record's text, and --chat and --template make an example of several fields. "
            f"Filter those with --where or --transform; in a mix, set {name} = [] in this source's table."
        )


def _refuse_to_clean_tags(store: OpenStore, source: Source) -> None:
    """Refuse a --clean that a store was not made with, if a --where on its tags can stand in for that."""
    if source.fingerprints.get("clean") in (None, store.manifest.fingerprints.get("clean")):
        return
    asked = chosen("--clean", source.reading.clean)
    tags = chosen("--tag", store.reading.tag)
    if asked.keys() <= tags.keys() and (where := as_where(asked)):
        rewriters = " and ".join(name for name in asked if CLEANERS[name].rewrites)
        rest = f" That changes no text: for the rewriting of {rewriters}, tokenize the text again with --clean."
        raise UsageError(
            f"--clean needs the text, but the store {store.name} has only tokens and tags. To keep the pages that its "
            f"tags pass, give this in place of --clean: --where '{where}'.{rest if rewriters else ''}"
        )


def _is_the_benchmark(source: Source, curator: Curator) -> bool:
    """Whether a held-out split has a file that --decontaminate names, which would empty it."""
    benchmark = curator.benchmark(source.reading)
    if benchmark is None or source.split in (None, TRAIN):
        return False
    return not set(map(identity, benchmark.urls)).isdisjoint(identity(file.url) for file in source.files if file.url)


def _read_first_texts(job: Job) -> None:
    most = min([_FIRST_DOCUMENTS, *job.recipe.limit.values()])
    job.first_texts = []
    for source in job.sources:
        with naming(source.table):
            try:
                job.first_texts += _first_texts(source, most) if source.files else []
            except InputError as error:
                if job.recipe.chat and "chat" not in job.named:
                    error.args = (f"{error} {_CHAT_FROM_A_STORE}",)
                raise


def _first_texts(source: Source, most: int) -> list[str]:
    """The starts of up to `most` of a source's first documents. Empty under --transform, which only workers run."""
    if source.parser.rewrites_records:
        return []
    contents: list[Content] = []
    has_ids = False
    tally = Tally()
    for batch in Reader.over(source.files, replace(source.parser, steps=source.parser.record_steps)).peek():
        contents += batch.contents
        has_ids = has_ids or any(batch.ids)
        tally.add(batch.tally())
        if len(contents) >= most:
            break
    if lacking := lacking_fields(source.needed_fields, tally):
        warn(f"The first records of {source.name} have no field {lacking}.")
    if (key := source.parser.reading.id_key) and not has_ids:
        warn(f"The first records of {source.name} have no field {key!r}, which --id-key names.")
    return [text_of(content)[:_FIRST_CHARACTERS] for content in contents[:most]]
