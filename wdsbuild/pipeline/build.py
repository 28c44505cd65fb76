"""A build, from the call to the manifest."""

from typing import Any, Unpack

from wdsbuild.dataset.claim import Claim
from wdsbuild.dataset.manifest import Manifest, as_dict
from wdsbuild.dataset.output import OutputFolder, Request, open_output, work_url
from wdsbuild.dataset.publish import publish, up_to_date
from wdsbuild.errors import warn
from wdsbuild.execution.machine import peak_memory
from wdsbuild.execution.runner import Runner
from wdsbuild.fingerprints import digest
from wdsbuild.options.keywords import BuildKeywords, Inputs, Location
from wdsbuild.pack.permutation import sample_permutation
from wdsbuild.pipeline import advice
from wdsbuild.pipeline.dry_run import dry_run
from wdsbuild.pipeline.funnels import write_funnels
from wdsbuild.pipeline.id_tables import write_id_tables
from wdsbuild.pipeline.identity import claim_of, file_groups, tokenizer_copies
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.join import tokenize_sources
from wdsbuild.pipeline.plan import SplitPlan
from wdsbuild.pipeline.prepare import prepare
from wdsbuild.pipeline.provenance import cut_into_volumes, volume_tasks
from wdsbuild.pipeline.recipe_file import RecipeFile
from wdsbuild.pipeline.samples import Samples, shuffle
from wdsbuild.pipeline.space import DiskWatch
from wdsbuild.pipeline.stages import Stages, plan_build
from wdsbuild.pipeline.write import Receipts, shard_tasks, with_record_types, write
from wdsbuild.store.work_units import known_size
from wdsbuild.version import __version__


def build(
    inputs: Inputs | None = None, out: Location | None = None, **options: Unpack[BuildKeywords]
) -> dict[str, Any]:
    """Build a dataset in `out`, or resume the one that is there, and return its manifest.

    Args:
        inputs: paths, globs, URLs or token stores, or an iterable of strings or records. None with `mix` or `split`.
        out: the folder to write, local or in a bucket.
        options: the command's, with underscores. `dry_run` returns the estimate instead.

    >>> texts = (f"Document number {n}." for n in range(100))
    >>> manifest = build(texts, "numbers", tokenizer="bytes", seq_len=32, validation_frac=0, quiet=True)
    >>> manifest["ledger"]["documents"]["kept"], manifest["splits"]["train"]["samples"]
    (100, 62)
    """
    return run(prepare(inputs, out, options))


def run(job: Job) -> dict[str, Any]:
    stages = Stages.of(job)
    warn(*advice.on_call(job, stages.planner))
    claim = claim_of(job, stages.container)
    recipe_file = RecipeFile.checked(job, claim, "build")
    if job.runtime.dry_run:
        return dry_run(job, stages, file_groups(job.sources, claim.with_engine(job.settle_engine(None))))

    request = Request(claim, job.urls, tokenizer_copies(job.tokenizer))
    with open_output(job.out, request, job.runtime, job.progress) as output:
        if finished := up_to_date(output):
            recipe_file.write_if_missing(output, finished)
            return as_dict(finished)
        claim = output.claim_with(job.settle_engine(output.resumed_engine))
        work = work_url(job.out, job.runtime.work_dir)
        with job.runner(work, [("work directory", work), ("output folder", output.written_in)]) as runner:
            return as_dict(_flow(runner, job, stages, claim, output, recipe_file))


def _flow(
    runner: Runner, job: Job, stages: Stages, claim: Claim, output: OutputFolder, recipe_file: RecipeFile
) -> Manifest:
    """inputs ─▶ token store ─▶ route ─▶ selectors ─▶ pack ─▶ mix ─▶ shuffle ─▶ container."""
    groups = file_groups(job.sources, claim)
    watch = DiskWatch(stages.space, known_size(groups), runner.work.url, output.written_in, runner.progress)
    tokenized = tokenize_sources(runner, job, groups, watch)
    stores = [one.store for one in tokenized]
    runner = runner.within(digest(claim.fingerprint, [store.fingerprint for store in stores]))

    accounts = plan_build(runner, job, stages, tokenized)
    plans = accounts.plans
    samples = {plan.name: _in_final_order(runner, plan) for plan in plans if plan.origin == plan.name}

    with runner.progress.activity("finding column types"):
        container = with_record_types(runner, stages.container, plans, job.recipe.prefix)
    volumes = cut_into_volumes(stores, plans[0].layout.length)

    with output.writing() as destination:
        ids = accounts.counts().ids
        with runner.progress.activity("indexing ids", ids, "ids", rounds=2):
            id_tables = write_id_tables(runner, stores, volumes, destination) if ids else []
        shards = shard_tasks(runner.work, plans, samples, container, job.recipe.prefix, destination)
        signed = [source.recipe.near_dedup for source in job.sources]
        kept = [source.kept_fields for source in job.sources]
        names = accounts.source_names
        provenance = list(volume_tasks(volumes, accounts.selection, plans, names, signed, kept, destination))
        with runner.progress.activity("writing", sum(plan.count for plan in plans), "samples"):
            receipts = write(runner, plans, shards, provenance, stages.container, destination.url)
        fates = [(done.volume.source, done.fates) for done in receipts.volumes]
        write_funnels(destination.url, accounts.source_names, fates)
    manifest = accounts.manifest(receipts)
    index = accounts.provenance_index(manifest, receipts, id_tables, output.url)
    report = _run_report(runner, job.runtime.backend, manifest, receipts)
    recipe_file.write(output, manifest)
    publish(output, manifest, index, report | as_dict(job.run_inputs()))
    recipe_file.compare_shards(manifest)
    return manifest


def _in_final_order(runner: Runner, plan: SplitPlan) -> Samples:
    if plan.shuffle_seed is None:
        return plan.mixed
    permutation = sample_permutation(plan.mixed.count, plan.shuffle_seed)
    with runner.progress.activity("shuffling", plan.mixed.count, "samples", rounds=1):
        return shuffle(runner, plan.mixed, permutation, plan.layout, plan.typical_length, plan.starts)


def _run_report(runner: Runner, backend: str, manifest: Manifest, receipts: Receipts) -> dict[str, object]:
    """run.json: all that differs from one run to the next. After a resume, it tells of the last run."""
    progress = runner.progress
    return {
        "wdsbuild": __version__,
        "backend": backend,
        "workers": runner.executor.workers,
        "seconds": round(progress.seconds, 3),
        "tokens_per_second": round(manifest.ledger.tokens.made / progress.seconds),
        "driver_processor_seconds": round(progress.processor_seconds, 3),
        "stage_seconds": {stage: round(seconds, 3) for stage, seconds in progress.stage_seconds.items()},
        "peak_memory_bytes": {"main": peak_memory()} | runner.executor.peak_memory,
        "shard_seconds": {
            done.shard.name: round(done.seconds, 3) for split in receipts.shards.values() for done in split
        },
        "provenance_seconds": round(sum(done.seconds for done in receipts.volumes), 3),
    }
