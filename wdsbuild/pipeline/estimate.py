"""--dry-run: the real stages on a sample of the input, with their counts scaled up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from wdsbuild.containers.base import Container, ShardTarget
from wdsbuild.errors import UsageError
from wdsbuild.execution.runner import Runner
from wdsbuild.inputs.limits import ALL
from wdsbuild.options.fields import TRAIN
from wdsbuild.pipeline.collect import Made, Tokenized, collect
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.join import join_sources
from wdsbuild.pipeline.pack import pack_all
from wdsbuild.pipeline.parcels import FileGroup
from wdsbuild.pipeline.plan import SplitPlan
from wdsbuild.pipeline.samples.packed import Concatenated, Packed
from wdsbuild.pipeline.select.hold_out import HoldOut
from wdsbuild.pipeline.select.route import route
from wdsbuild.pipeline.source import Source
from wdsbuild.pipeline.stages import Stages
from wdsbuild.pipeline.tokenize import Tokenizing
from wdsbuild.rows import Rows
from wdsbuild.tokens.section import Summary

_SAMPLED_PARCELS = 4
_TRIAL_SAMPLES = 256


@dataclass(frozen=True)
class Sampled:
    """One source's stores, with a few parcels of its text."""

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
    """Tokenize the first parcels of a few of the source's groups, spread over all of them."""
    chosen = groups[:: -(-len(groups) // _SAMPLED_PARCELS) or 1]
    is_whole = len(chosen) == len(groups)
    sections = []
    for number, group in enumerate(chosen):
        parcels = tokenizing.parcels(group)
        for parcel in islice(parcels, _SAMPLED_PARCELS // len(chosen)):
            done = runner.work.once(parcel.name, Summary, partial(tokenizing.write_section, parcel))
            sections.append(Made(group.run, number, parcel.start, done))
        is_whole = is_whole and next(parcels, None) is None
    runs = collect(runner.work.url, [source.encoder.columns] * len(source.runs), sections)
    (tokenized,) = join_sources(runner, [source], {(0, number): run for number, run in enumerate(runs)})
    input_bytes = sum(made.done.receipt.input_bytes for made in sections)
    text_share = min(sum(run.counts.tokens for run in runs) / max(tokenized.counts.tokens, 1), 1)
    return Sampled(tokenized, groups, input_bytes, is_whole, text_share)


@dataclass(frozen=True)
class Forecast:
    """What a build will make."""

    plans: Sequence[SplitPlan]
    sampled: Mapping[str, Sequence[Packed]]
    """The samples that can be read, by split and source."""
    scales: Mapping[str, Sequence[float]]
    """How many times more there will be of each."""

    @classmethod
    def exact(cls, plans: Sequence[SplitPlan]) -> "Forecast":
        sampled = {plan.origin: plan.mixed.sources for plan in plans}
        return cls(plans, sampled, {split: [1] * len(sources) for split, sources in sampled.items()})


def forecast(runner: Runner, job: Job, stages: Stages, samples: Sequence[Sampled]) -> Forecast:
    """Scale up each source's sample. No selector runs, since a sample holds few of the pairs that it compares."""
    routes = [source.route for source in job.sources]
    selection = route(runner, [sample.tokenized.store for sample in samples], routes, job.splits)
    packed = pack_all(runner, selection, routes, stages.packing)
    scales = {
        split: [samples[one.documents.source].scale(split, one.documents.count) for one in sources]
        for split, sources in packed.items()
    }
    if hold_out := next((selector for selector in stages.selectors if isinstance(selector, HoldOut)), None):
        packed, scales = _held_out(hold_out, packed[TRAIN], scales[TRAIN])
    scaled = {split: list(map(_scaled, sources, scales[split])) for split, sources in packed.items()}
    return Forecast(stages.planner.plan(job.sources, scaled, None), packed, scales)


def _scaled(packed: Packed, scale: float) -> Packed:
    """The same samples with the counts of `scale` times as many. They can be planned, but not read."""
    if isinstance(packed, Concatenated) and scale != 1:
        count = int(packed.documents.tokens * scale / packed.width)
        return replace(packed, count=count, tokens=count * packed.width)
    return replace(packed, count=round(packed.count * scale), tokens=round(packed.tokens * scale))


def _held_out(
    hold_out: HoldOut, train: list[Packed], train_scales: list[float]
) -> tuple[dict[str, list[Packed]], dict[str, list[float]]]:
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


def stored_bytes(plan: SplitPlan, tokens: int, sampled: Sequence[Packed], container: Container, scratch: str) -> int:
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
