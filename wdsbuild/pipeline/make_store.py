"""`tokenize`: a build's first stage alone, whose sections are kept as a store."""

import hashlib
from collections.abc import Mapping
from typing import Any, Unpack

import xxhash

from wdsbuild import storage
from wdsbuild.dataset.manifest import as_dict, for_manifest, recorded_reading
from wdsbuild.dataset.output import Request, open_output
from wdsbuild.documents import Tally
from wdsbuild.errors import InputError, masked
from wdsbuild.execution.machine import has_one_thread
from wdsbuild.execution.progress import Progress
from wdsbuild.execution.runner import Runner, start_executor
from wdsbuild.execution.work import Work
from wdsbuild.inputs.find.ours import SECTION_FOLDER
from wdsbuild.options.fields import Recipe
from wdsbuild.options.keywords import Inputs, Location, TokenizeKeywords
from wdsbuild.pipeline import advice
from wdsbuild.pipeline import tokenize as stage
from wdsbuild.pipeline.accounts import benchmarks_of, tokenizer_info
from wdsbuild.pipeline.call import Call, tokenize_call
from wdsbuild.pipeline.collect import Tokenized
from wdsbuild.pipeline.identity import file_groups, store_claim_of, store_options, tokenizer_copies
from wdsbuild.pipeline.prepare import Corpus, Source, prepare
from wdsbuild.store.manifest import CHAT_TEMPLATE, SectionTotals, StoreManifest, encode_table
from wdsbuild.store.output import folder_for_sections, publish, up_to_date
from wdsbuild.tokens.section import STORE_VERSION, Counts

_MOST_MATCHES = 100


def tokenize(
    inputs: Inputs | None = None, out: Location | None = None, **options: Unpack[TokenizeKeywords]
) -> dict[str, Any]:
    """Tokenize `inputs` into a store in `out`, or resume the one that is there, and return its manifest.

    `build` takes the store wherever it takes inputs, and gives the shards that it would give from the text.

    Args:
        inputs: paths, globs or URLs, or an iterable of strings or records. None if `config` names them.
        out: the store's folder, local or in a bucket.
        options: those of `wdsbuild tokenize --help-all`, with underscores.

    >>> import wdsbuild
    >>> texts = (f"Document number {n}." for n in range(100))
    >>> wdsbuild.tokenize(texts, "store", tokenizer="bytes", quiet=True)["counts"]["tokens"]
    1990
    >>> wdsbuild.build("store", "short", seq_len=32, validation_frac=0, quiet=True)["splits"]["train"]["samples"]
    62
    """
    return run(tokenize_call(inputs, out, options))


def run(call: Call) -> dict[str, Any]:
    recipe = call.settings.recipe
    runtime = call.settings.runtime
    progress = Progress(runtime.quiet)
    had_one_thread = has_one_thread()
    out = storage.absolute(call.settings.out)

    corpus = prepare(call, progress)
    may_fork = had_one_thread and corpus.is_safe_to_fork
    (source,) = corpus.sources
    copies = tokenizer_copies(corpus.tokenizer)
    if recipe.chat_template:
        copies[CHAT_TEMPLATE] = storage.read(storage.absolute(recipe.chat_template))
    request = Request(store_claim_of(corpus, recipe, copies), corpus.urls, copies)

    with open_output(out, request, runtime, progress) as output:
        if finished := up_to_date(output):
            return as_dict(finished)
        claim = output.claim_with(corpus.settle_engine(runtime, output.resumed_engine, progress, may_fork))
        folder = folder_for_sections(output)
        work = Work(storage.join(folder, SECTION_FOLDER))
        tokenizing = stage.Tokenizing(source.parser, source.encoder, recipe.split_seed, runtime.flush_every)
        groups = file_groups(corpus.sources, recipe, claim)
        folders = [("output folder", output.written_in)]
        with start_executor(runtime, folders, corpus.probed_files, may_fork) as executor:
            runner = Runner(executor, progress, work, runtime.memory)
            (tokenized,) = stage.tokenize(runner, [tokenizing], groups, seen=lambda section: None).values()
        progress.warn_of(advice.on_reading(tokenized.counts))
        _refuse_if_useless(source, tokenized.counts)
        manifest = _manifest(corpus, recipe, tokenized, copies)
        publish(output, folder, manifest, tokenized.store, corpus.run_inputs())
    return as_dict(manifest)


def _refuse_if_useless(source: Source, counts: Counts) -> None:
    source.check_fields(counts.tally)
    if not counts.documents:
        raise InputError(advice.no_documents(counts, source.name))
    if (key := source.parser.reading.id_key) and not counts.ids:
        raise InputError(f"No record of {source.name} has the field {key!r} that --id-key names. Check its name.")


def _manifest(corpus: Corpus, recipe: Recipe, tokenized: Tokenized, copies: Mapping[str, bytes]) -> StoreManifest:
    assert corpus.tokenizer is not None
    (source,) = corpus.sources
    options = store_options(recipe) | recorded_reading(source.parser.reading)
    options |= {name: for_manifest(str(options[name])) for name in ("tokenizer", "chat_template") if options[name]}

    counts = Counts()
    counts.tally.add(Tally(passed_over=len(corpus.passed_over), passed_over_names=corpus.passed_over))
    counts.add(tokenized.counts)
    tally = counts.tally
    tally.skipped = dict(sorted(tally.skipped.items()))
    tally.matches = tally.top_matches(_MOST_MATCHES)
    tally.other_fields = []
    for notes in (tally.problems, tally.passed_over_names, tally.warnings):
        notes[:] = map(for_manifest, notes)

    store = tokenized.store
    return StoreManifest(
        store_version=STORE_VERSION,
        options=masked(options),
        tokenizer=tokenizer_info(recipe.tokenizer, corpus.tokenizer, corpus.engine),
        template_fingerprint=source.encoder.template_fingerprint,
        chat_template_sha256=hashlib.sha256(copies[CHAT_TEMPLATE]).hexdigest() if recipe.chat_template else None,
        columns=store.columns,
        counts=counts,
        sections=SectionTotals(len(store), store.total("size"), xxhash.xxh3_64_hexdigest(encode_table(store.sections))),
        fingerprints=source.fingerprints,
        benchmark=benchmarks_of([source])[0] if source.benchmark else None,
    )
