"""--dry-run, from the call to its result. That is exact if nothing is left to tokenize, and else an estimate."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from wdsbuild.containers.base import Container, ShardTarget
from wdsbuild.dataset.manifest import for_manifest
from wdsbuild.errors import UsageError, warn
from wdsbuild.execution.executor import InProcess
from wdsbuild.execution.progress import Progress
from wdsbuild.execution.runner import Runner, start_executor
from wdsbuild.execution.work import WorkDirectory
from wdsbuild.options.table import TRAIN
from wdsbuild.pipeline import advice
from wdsbuild.pipeline.budget import AvailableSamples, available_samples
from wdsbuild.pipeline.fields import with_fields
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.join import join_sources, tokenizing_of
from wdsbuild.pipeline.pack import pack_all
from wdsbuild.pipeline.plan import SplitPlan
from wdsbuild.pipeline.samples import ConcatenatedSamples, PackedSamples
from wdsbuild.pipeline.selectors import apply_selectors, by_document
from wdsbuild.pipeline.source import Source
from wdsbuild.pipeline.stages import Stages, plan_build
from wdsbuild.read.parser import ALL
from wdsbuild.rows import Rows
from wdsbuild.select.routing import HoldOut, route
from wdsbuild.store.section import Summary
from wdsbuild.store.tokenize import FinishedSection, Tokenized, Tokenizing, collect
from wdsbuild.store.work_units import FileGroup

# --dry-run: the real stages on a sample of the input, with their counts scaled up.


_SAMPLED_UNITS = 4
_TRIAL_SAMPLES = 256


@dataclass(frozen=True)
class Sampled:
    """One source's stores, with a few units of its text."""

    tokenized: Tokenized
    groups: Sequence[FileGroup]
    """All of the source's."""
    input_bytes: int
    is_whole: bool
    text_share: float
    """The share of its tokens that come from the text."""

    def scale(self, split: str, documents: int) -> float:
        """How many times more there is for a split, to which the sample gives so many documents."""
        if self.is_whole:
            return 1
        limits = self.groups[0].limits.most if self.groups[0].limits else {}
        sampled = {ALL: self.tokenized.counts.documents, split: documents}
        scales = [limits[name] / max(count, 1) for name, count in sampled.items() if name in limits]
        if self.input_bytes and all(group.is_sized for group in self.groups):
            text_scale = sum(group.size for group in self.groups) / self.input_bytes
            scales.append(1 + self.text_share * (text_scale - 1))
        if not scales:
            raise UsageError(f"--dry-run cannot tell how large {self.groups[0].files[0].name} is. Add --limit N.")
        return min(scales)


def sample(runner: Runner, source: Source, tokenizing: Tokenizing, groups: Sequence[FileGroup]) -> Sampled:
    """Tokenize the first units of a few of the source's groups, spread over all of them."""
    chosen = groups[:: -(-len(groups) // _SAMPLED_UNITS) or 1]
    is_whole = len(chosen) == len(groups)
    sections = []
    for number, group in enumerate(chosen):
        units = tokenizing.units(group)
        for unit in islice(units, _SAMPLED_UNITS // len(chosen)):
            done = runner.work.once(unit.name, Summary, partial(tokenizing.write_section, unit))
            sections.append(FinishedSection(group.run, number, unit.start, done))
        is_whole = is_whole and next(units, None) is None
    runs = collect(runner.work.url, [source.encoder.columns] * len(source.runs), sections)
    (tokenized,) = join_sources(runner, [source], {(0, number): run for number, run in enumerate(runs)})
    input_bytes = sum(made.done.receipt.input_bytes for made in sections)
    text_share = min(sum(run.counts.tokens for run in runs) / max(tokenized.counts.tokens, 1), 1)
    return Sampled(tokenized, groups, input_bytes, is_whole, text_share)


@dataclass(frozen=True)
class Forecast:
    """What a build will make."""

    plans: Sequence[SplitPlan]
    available: Sequence[AvailableSamples]
    sampled: Mapping[str, Sequence[PackedSamples]]
    """The samples that can be read, by split and source."""
    scales: Mapping[str, Sequence[float]]
    """How many times more there will be of each."""

    @classmethod
    def exact(cls, plans: Sequence[SplitPlan], available: Sequence[AvailableSamples]) -> "Forecast":
        sampled = {plan.origin: plan.mixed.sources for plan in plans}
        if available:
            sampled[TRAIN] = [own.packed for own in available]
        return cls(plans, available, sampled, {split: [1] * len(sources) for split, sources in sampled.items()})


def estimated_forecast(runner: Runner, job: Job, stages: Stages, samples: Sequence[Sampled]) -> Forecast:
    """Scale up each source's sample. No selector that compares documents runs, since a sample has few pairs."""
    routes = [source.route for source in job.sources]
    selection = route(runner, [sample.tokenized.store for sample in samples], routes, job.splits)
    selection = apply_selectors(runner, selection, by_document(stages.selectors))
    packed = pack_all(runner, selection, routes, stages.packing)
    planner, packed = with_fields(runner, job, stages.planner, packed)
    scales = {
        split: [samples[one.documents.source].scale(split, one.documents.count) for one in sources]
        for split, sources in packed.items()
    }
    if hold_out := next((selector for selector in stages.selectors if isinstance(selector, HoldOut)), None):
        packed, scales = _held_out(hold_out, packed[TRAIN], scales[TRAIN])
    scaled = {split: list(map(_scaled, sources, scales[split])) for split, sources in packed.items()}
    available = available_samples(job.sources, scaled.get(TRAIN, []))
    if available:
        scaled[TRAIN] = stages.budget.estimate(available)
    return Forecast(planner.plan(scaled, None), available, packed, scales)


def _scaled(packed: PackedSamples, scale: float) -> PackedSamples:
    """The same samples with the counts of `scale` times as many. They can be planned, but not read."""
    if isinstance(packed, ConcatenatedSamples) and scale != 1:
        count = int(packed.documents.tokens * scale / packed.width)
        return replace(packed, count=count, tokens=count * packed.width)
    return replace(packed, count=round(packed.count * scale), tokens=round(packed.tokens * scale))


def _held_out(
    hold_out: HoldOut, train: list[PackedSamples], train_scales: list[float]
) -> tuple[dict[str, list[PackedSamples]], dict[str, list[float]]]:
    """Each split's samples and scales under --validation-tokens, given those of each source while all is in train.

    A sample of the input may have none of the lowest routing values, so train's samples stand for the held-out ones.
    """
    packed = {TRAIN: train}
    scales = {TRAIN: list(train_scales)}
    for split in filter(None, dict.fromkeys(hold_out.splits)):
        sources = [source for source, own in enumerate(hold_out.splits) if own == split]
        tokens = sum(train[source].documents.tokens * train_scales[source] for source in sources)
        share = hold_out.tokens / max(tokens, hold_out.tokens)
        packed[split] = [train[source] for source in sources]
        scales[split] = [train_scales[source] * share for source in sources]
        for source in sources:
            scales[TRAIN][source] *= 1 - share
    return packed, scales


def stored_bytes(
    plan: SplitPlan, tokens: int, sampled: Sequence[PackedSamples], container: Container, scratch: str
) -> int:
    """The size of a split's shards, which hold `tokens`, going by a trial shard of some of the `sampled` samples."""
    if not plan.count:
        return 0
    if not any(packed.count for packed in sampled):
        return tokens * plan.layout.token_bytes

    def samples() -> Iterator[Rows]:
        for packed in sampled:
            count = packed.count if plan.layout.length is None else min(packed.count, _TRIAL_SAMPLES)
            yield from packed.read(0, count) if count else ()

    shard = container.write_shard(ShardTarget(scratch, "trial-", 0, 0, plan.layout, plan.block_samples), samples())
    if plan.layout.length is None:
        return tokens * shard.bytes // sum(packed.tokens for packed in sampled)
    return plan.count * shard.bytes // shard.samples


def dry_run(job: Job, stages: Stages, groups: Sequence[FileGroup]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as scratch:
        sampler = Runner(InProcess(), Progress(quiet=True), WorkDirectory(scratch), job.runtime.memory)
        samples = [
            sample(sampler, source, tokenizing, [group for group in groups if group.source == number])
            for number, (source, tokenizing) in enumerate(zip(job.sources, tokenizing_of(job)))
        ]
        is_exact = all(sample.is_whole for sample in samples)
        if is_exact:
            # The scratch folder is on this machine, so the tasks are too.
            with start_executor(job.runtime.replace(backend="mp"), [], [], job.may_fork) as executor:
                runner = replace(sampler, executor=executor, progress=job.progress)
                accounts = plan_build(runner, job, stages, [sample.tokenized for sample in samples])
            forecast = Forecast.exact(accounts.plans, accounts.available)
        else:
            forecast = estimated_forecast(sampler, job, stages, samples)
            warn(*advice.on_shares(job.recipe, job.sources, forecast.available, forecast.plans))
        return {
            "estimate": True,
            "exact": is_exact,
            "sampled_bytes": sum(sample.input_bytes for sample in samples),
            **_totals(forecast, job.sources, stages, scratch, sampler if is_exact else None),
            "sources": _mixed_sources(forecast),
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
            tokens += scale * min(kept.tokens, kept.distinct_tokens)
            if sources[kept.source].files:
                store_bytes += (
                    scale
                    * kept.store.total("size")
                    * min(kept.tokens, kept.distinct_tokens)
                    / max(kept.store.total("tokens"), 1)
                )
    written = {plan.name: plan.tokens(runner) for plan in forecast.plans}
    splits = {
        plan.name: {
            "samples": plan.count,
            "tokens": written[plan.name],
            "shards": plan.shards,
            "bytes": stored_bytes(plan, written[plan.name], forecast.sampled[plan.origin], stages.container, scratch),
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


def _mixed_sources(forecast: Forecast) -> list[dict[str, object]]:
    """What each source of a mix has for train, and what it gives."""
    weights = sum(own.weight or 0 for own in forecast.available)
    if not weights:
        return []
    mixed = next(plan.mixed for plan in forecast.plans if plan.name == TRAIN)
    return [
        {
            "name": for_manifest(available.name),
            "weight": (available.weight or 0) / weights,
            "tokens_available": available.tokens,
            "tokens_used": packed.tokens,
            "epochs": packed.count / max(available.samples, 1),
        }
        for available, packed in zip(forecast.available, mixed.sources)
    ]
