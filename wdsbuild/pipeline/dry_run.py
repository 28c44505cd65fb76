"""--dry-run, from the call to its result. That is exact if nothing is left to tokenize, and else an estimate."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace

from wdsbuild.dataset.manifest import for_manifest
from wdsbuild.errors import warn
from wdsbuild.execution.executor import InProcess
from wdsbuild.execution.progress import Progress
from wdsbuild.execution.runner import Runner, start_executor
from wdsbuild.execution.work import Work
from wdsbuild.options.fields import TRAIN
from wdsbuild.pipeline import advice, estimate
from wdsbuild.pipeline.estimate import Forecast
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.join import tokenizing_of
from wdsbuild.pipeline.parcels import FileGroup
from wdsbuild.pipeline.planning import plan_build
from wdsbuild.pipeline.ragged import tokens_given
from wdsbuild.pipeline.source import Source
from wdsbuild.pipeline.stages import Stages


def dry_run(job: Job, stages: Stages, groups: Sequence[FileGroup]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as scratch:
        sampler = Runner(InProcess(), Progress(quiet=True), Work(scratch), job.runtime.memory)
        samples = [
            estimate.sample(sampler, source, tokenizing, [group for group in groups if group.source == number])
            for number, (source, tokenizing) in enumerate(zip(job.sources, tokenizing_of(job)))
        ]
        is_exact = all(sample.is_whole for sample in samples)
        if is_exact:
            # The scratch folder is on this machine, so the tasks are too.
            with start_executor(job.runtime.replace(backend="mp"), [], [], job.may_fork) as executor:
                runner = replace(sampler, executor=executor, progress=job.progress)
                accounts = plan_build(runner, job, stages, [sample.tokenized for sample in samples])
            forecast = Forecast.exact(accounts.plans)
        else:
            forecast = estimate.forecast(sampler, job, stages, samples)
            warn(*advice.on_shares(job.recipe, job.sources, forecast.plans))
        return {
            "estimate": True,
            "exact": is_exact,
            "sampled_bytes": sum(sample.input_bytes for sample in samples),
            **_totals(forecast, job.sources, stages, scratch, sampler if is_exact else None),
            "sources": _mixed_sources(forecast, job.sources, sampler if is_exact else None),
        }


def _totals(
    forecast: Forecast, sources: Sequence[Source], stages: Stages, scratch: str, runner: Runner | None
) -> dict[str, object]:
    """`runner` is given if the forecast is exact."""
    documents = tokens = store_bytes = 0.0
    for split, sampled in forecast.sampled.items():
        for packed, scale in zip(sampled, forecast.scales[split]):
            kept = packed.documents
            documents += scale * kept.count
            tokens += scale * kept.tokens
            if sources[kept.source].files:
                store_bytes += scale * kept.store.total("size") * kept.tokens / max(kept.store.total("tokens"), 1)
    written = {plan.name: plan.tokens(runner) for plan in forecast.plans}
    splits = {
        plan.name: {
            "samples": plan.count,
            "tokens": written[plan.name],
            "shards": plan.shards,
            "bytes": estimate.stored_bytes(
                plan, written[plan.name], forecast.sampled[plan.origin], stages.container, scratch
            ),
        }
        for plan in forecast.plans
    }
    train_tokens = splits[TRAIN]["tokens"] if TRAIN in splits else 0
    return {
        "documents": round(documents),
        "tokens": round(tokens),
        "shards": sum(split["shards"] for split in splits.values()),
        "output_bytes": sum(split["bytes"] for split in splits.values()),
        "work_bytes": round(stages.space.work_bytes(store_bytes, train_tokens)),
        "splits": splits,
    }


def _mixed_sources(forecast: Forecast, sources: Sequence[Source], runner: Runner | None) -> list[dict[str, object]]:
    """What each source of a mix has for train, and what it gives. `runner` is given if the forecast is exact."""
    weights = sum(source.weight or 0 for source in sources)
    if not weights:
        return []
    mixed = next(plan.mixed for plan in forecast.plans if plan.name == TRAIN)
    rows: list[dict[str, object]] = []
    for packed, quota in zip(mixed.sources, mixed.quotas):
        source = sources[packed.documents.source]
        epochs = quota / max(packed.count, 1)
        rows.append(
            {
                "name": for_manifest(source.name),
                "weight": (source.weight or 0) / weights,
                "tokens_available": packed.tokens,
                "tokens_used": tokens_given(None if packed.frame.width else runner, packed, quota),
                "epochs": epochs,
            }
        )
    return rows
