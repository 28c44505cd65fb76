"""`tokenize`: a build's first stage alone, whose sections are kept as a store."""

import hashlib
from collections.abc import Mapping
from typing import Any, Unpack

import msgspec
import xxhash

from wdsbuild import storage
from wdsbuild.curate.clean.language import on_languages
from wdsbuild.dataset.manifest import as_dict, for_manifest, recorded_options, recorded_reading
from wdsbuild.dataset.output import Request, open_output
from wdsbuild.errors import InputError, warn
from wdsbuild.options.keywords import Inputs, Location, TokenizeKeywords
from wdsbuild.pipeline import advice
from wdsbuild.pipeline.accounts import benchmarks_of, tokenizer_info
from wdsbuild.pipeline.identity import file_groups, store_claim_of, store_options, tokenizer_copies
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.join import tokenize_sources
from wdsbuild.pipeline.prepare import prepare
from wdsbuild.pipeline.recipe_file import RecipeFile
from wdsbuild.pipeline.source import Source
from wdsbuild.read.documents import Tally
from wdsbuild.read.find.ours import SECTION_FOLDER
from wdsbuild.read.remarks import bounded_details
from wdsbuild.store.manifest import CHAT_TEMPLATE, SectionTotals, StoreManifest, encode_table
from wdsbuild.store.output import folder_for_sections, publish, up_to_date
from wdsbuild.store.section import STORE_VERSION, Counts
from wdsbuild.store.tokenize import Tokenized

_MOST_MATCHES = 100


def tokenize(
    inputs: Inputs | None = None, out: Location | None = None, **options: Unpack[TokenizeKeywords]
) -> dict[str, Any]:
    """Write or resume a token store, which `build` takes in place of the text, and return its manifest.

    Args:
        inputs: paths, globs or URLs, or an iterable of strings or records. None if `config` names them.
        out: the folder to write, local or in a bucket.
        options: the command's, with underscores.

    >>> import wdsbuild
    >>> texts = (f"Document number {n}." for n in range(100))
    >>> wdsbuild.tokenize(texts, "store", tokenizer="bytes", quiet=True)["counts"]["tokens"]
    1990
    >>> wdsbuild.build("store", "short", seq_len=32, validation_frac=0, quiet=True)["splits"]["train"]["samples"]
    62
    """
    return run(prepare(inputs, out, options, for_store=True))


def run(job: Job) -> dict[str, Any]:
    copies = tokenizer_copies(job.tokenizer)
    if job.recipe.chat_template:
        copies[CHAT_TEMPLATE] = storage.read(storage.absolute(job.recipe.chat_template))

    request = Request(store_claim_of(job, copies), job.urls, copies)
    recipe_file = RecipeFile.checked(job, request.claim, "tokenize")
    with open_output(job.out, request, job.runtime, job.progress) as output:
        if finished := up_to_date(output):
            recipe_file.write_if_missing(output)
            return as_dict(finished)
        claim = output.claim_with(job.settle_engine(output.resumed_engine))
        folder = folder_for_sections(output)
        with job.runner(storage.join(folder, SECTION_FOLDER), [("output folder", output.written_in)]) as runner:
            (tokenized,) = tokenize_sources(runner, job, file_groups(job.sources, claim))
        warn(*advice.on_reading(tokenized.counts))
        _refuse_if_useless(job.sources[0], tokenized.counts)
        warn(*on_languages(job.sources[0].name, tokenized.counts.tally))
        manifest = _manifest(job, tokenized, copies)
        recipe_file.write(output)
        publish(output, folder, manifest, tokenized.store, job.run_inputs())
    return as_dict(manifest)


def _refuse_if_useless(source: Source, counts: Counts) -> None:
    source.check_fields(counts.tally)
    if not counts.documents:
        raise InputError(advice.no_documents(counts, source.name) + advice.on_filters(source, counts.tally))
    if (key := source.reading.id_key) and not counts.ids:
        raise InputError(f"No record of {source.name} has the field {key!r} that --id-key names. Check its name.")


def _manifest(job: Job, tokenized: Tokenized, copies: Mapping[str, bytes]) -> StoreManifest:
    assert job.tokenizer is not None
    (source,) = job.sources
    recipe = job.recipe
    options = recorded_options(store_options(recipe)) | recorded_reading(source.parser.reading)

    counts = Counts()
    found = sorted(source.measure_fields)
    counts.tally.add(Tally(passed_over=len(job.passed_over), passed_over_names=job.passed_over, found_fields=found))
    counts.add(tokenized.counts)
    tally = counts.tally
    tally.skipped = dict(sorted(tally.skipped.items()))
    tally.filtered = bounded_details(tally.filtered)
    tally.matches = tally.top_matches(_MOST_MATCHES)
    tally.other_fields = []
    for notes in (tally.problems, tally.passed_over_names, tally.warnings):
        notes[:] = map(for_manifest, notes)

    store = tokenized.store
    return StoreManifest(
        store_version=STORE_VERSION,
        options=options,
        tokenizer=tokenizer_info(recipe.tokenizer, job.tokenizer, job.engine),
        template_fingerprint=source.encoder.template_fingerprint,
        chat_template_sha256=hashlib.sha256(copies[CHAT_TEMPLATE]).hexdigest() if recipe.chat_template else None,
        columns=store.columns,
        counts=counts,
        sections=SectionTotals(len(store), store.total("size"), xxhash.xxh3_64_hexdigest(encode_table(store.sections))),
        fingerprints=source.fingerprints,
        benchmark=benchmarks_of([source])[0] if source.benchmark else None,
        attributes=store.attributes or msgspec.UNSET,
    )
