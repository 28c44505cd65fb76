"""The accounts of a build, drawn up as its manifest. One that does not balance is never published."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from wdsbuild.containers.base import Shard
from wdsbuild.curate.benchmark import BenchmarkCounts
from wdsbuild.dataset.manifest import (
    FORMAT_VERSION,
    TOP_MATCHES,
    Curation,
    DocumentLedger,
    Ledger,
    Losses,
    Manifest,
    MixedSource,
    Split,
    TokenizerInfo,
    TokenLedger,
    curation_options,
    for_manifest,
    recorded_options,
    recorded_reading,
    with_checksum,
)
from wdsbuild.dataset.provenance.index import PROVENANCE_VERSION, Checksum, Index, SampleOrder, shards_hash
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.options.table import TRAIN, Reading, Recipe
from wdsbuild.pack import mixing
from wdsbuild.pipeline.budget import AvailableSamples
from wdsbuild.pipeline.funnels import filtered_by_detail
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.plan import SplitPlan
from wdsbuild.pipeline.provenance import Usage, UsageTable, usage_of
from wdsbuild.pipeline.source import Source
from wdsbuild.pipeline.write import Receipts, ShardReceipt
from wdsbuild.read.documents import Tally
from wdsbuild.select.selection import Selection
from wdsbuild.store.section import Counts
from wdsbuild.store.tokenize import Tokenized


@dataclass(frozen=True)
class Accounting:
    """What the stages have counted, before any shard is written."""

    job: Job
    tokenized: Sequence[Tokenized]
    selection: Selection
    available: Sequence[AvailableSamples]
    """What each source had for train, before it was sampled."""
    plans: Sequence[SplitPlan]

    @property
    def recipe(self) -> Recipe:
        return self.job.recipe

    @property
    def source_names(self) -> list[str]:
        return [for_manifest(source.name) for source in self.job.sources]

    def counts(self) -> Counts:
        """Of all that was read. Raw records are no tokens, and count only as records."""
        total = Counts(Tally(passed_over=len(self.job.passed_over)))
        total.tally.add(Tally(passed_over_names=self.job.passed_over))
        for source, own in zip(self.job.sources, self.tokenized):
            total.add(Counts(own.counts.tally, ids=own.counts.ids) if source.split in self.recipe.raw else own.counts)
        return total

    def provenance_index(self, manifest: Manifest, receipts: Receipts, id_tables: list[Checksum], out: str) -> Index:
        orders = {
            plan.name: SampleOrder(
                origin=plan.origin,
                sources=[packed.documents.source for packed in plan.mixed.sources],
                available=plan.mixed.counts,
                quotas=plan.mixed.counts,
                shuffle_seed=plan.shuffle_seed,
                interleaved=plan.mixed.interleaved,
            )
            for plan in self.plans
        }
        volumes = [receipt.volume for receipt in receipts.volumes]
        earlier = [dataset.link_from(out) for dataset in self.job.earlier]
        return Index(shards_hash(manifest), orders, volumes, id_tables, earlier, self.job.templates)

    def manifest(self, receipts: Receipts) -> Manifest:
        usage = usage_of(receipts.volumes)
        splits = {plan.name: self._split(plan, receipts.shards[plan.name], usage) for plan in self.plans}
        ledger = self._ledger(splits, usage)
        ledger.filtered = filtered_by_detail(receipt.fates for receipt in receipts.volumes)
        counts_agree = all(sum(shard.samples for shard in split.shards) == split.samples for split in splits.values())
        if not (counts_agree and ledger.documents.balances and all(split.tokens.balances for split in splits.values())):
            raise RuntimeError(f"The ledger does not balance, which is a fault in wdsbuild. Please report it: {ledger}")
        tokenizer = self.job.tokenizer
        info = tokenizer_info(self.recipe.tokenizer, tokenizer, self.job.engine) if tokenizer else None
        manifest = Manifest(
            FORMAT_VERSION,
            self._flat_recipe(),
            info,
            ledger,
            splits,
            self._mixed_sources(usage),
            PROVENANCE_VERSION,
            curation=_curation(self.job.sources),
        )
        return with_checksum(manifest)

    def _all_losses(self, plan: SplitPlan, usage: UsageTable) -> Losses:
        """What selecting and packing left out. The latter is known once the provenance is written."""
        losses = self.selection.losses(plan.name)
        losses.add(_usage_of(plan, usage).losses)
        return losses

    def _split(self, plan: SplitPlan, receipts: list[ShardReceipt], usage: UsageTable) -> Split:
        tokens = TokenLedger()
        for receipt in receipts:
            tokens.add(receipt.tokens)
        shards = [self._shard(plan, start, receipt) for start, receipt in zip(plan.starts.tolist(), receipts)]
        if plan.origin != plan.name:
            tokens.made = tokens.written - tokens.padding
            return Split(plan.count, plan.layout, plan.block_samples, tokens, None, shards, plan.origin)
        tokens.add(TokenLedger(made=self.selection.made(plan.name), dropped=self._all_losses(plan, usage).tokens))
        used = _usage_of(plan, usage)
        tokens.repeated = used.repeated
        documents = sum(source.documents.count for source in plan.mixed.sources) - sum(used.losses.documents.values())
        cutoff = self.selection.cutoffs.get(plan.name)
        return Split(
            plan.count, plan.layout, plan.block_samples, tokens, documents, shards, None, cutoff, used.text_bytes
        )

    def _shard(self, plan: SplitPlan, first_sample: int, receipt: ShardReceipt) -> Shard:
        """Where the trainer mixes, a shard names its source, and has as much of its weight as of its tokens."""
        if plan.mixed.interleaved:
            return receipt.shard
        (entry,), _ = mixing.end_to_end(plan.mixed.counts, first_sample, first_sample + 1)
        packed = plan.mixed.sources[entry]
        own_weight = self.job.sources[packed.documents.source].weight
        if own_weight is None:
            return receipt.shard
        share = own_weight / sum(source.weight or 0 for source in self.job.sources)
        weight = share * receipt.tokens.written / packed.tokens if plan.name == TRAIN else 0
        return msgspec.structs.replace(receipt.shard, source=packed.documents.source, weight=weight)

    def _ledger(self, splits: Mapping[str, Split], usage: UsageTable) -> Ledger:
        losses = Losses()
        tokens = TokenLedger()
        for plan in self.plans:
            if plan.origin == plan.name:
                losses.add(self._all_losses(plan, usage))
                if plan.layout.kind.in_ledger:
                    tokens.add(splits[plan.name].tokens)
        kept = sum(split.documents or 0 for split in splits.values())
        return ledger_of(self.counts(), kept, losses, tokens, benchmarks_of(self.job.sources))

    def _mixed_sources(self, usage: UsageTable) -> list[MixedSource]:
        weights = sum(source.weight or 0 for source in self.job.sources)
        if not weights:
            return []
        mixed = next(plan.mixed for plan in self.plans if plan.name == TRAIN)
        train_tokens = sum(used.tokens for (_, split), used in usage.items() if split == TRAIN)
        entries = []
        for packed, available in zip(mixed.sources, self.available):
            source = self.job.sources[packed.documents.source]
            entries.append(
                MixedSource(
                    name=for_manifest(source.name),
                    weight=(source.weight or 0) / weights,
                    share=usage[packed.documents.source, TRAIN].tokens / train_tokens,
                    samples=packed.count,
                    available=available.samples,
                    epochs=packed.count / available.samples,
                )
            )
        return entries

    def _flat_recipe(self) -> dict[str, object]:
        recipe = recorded_options(self.recipe.values())
        own_options = [recorded_options(source.differences_from(self.recipe)) for source in self.job.sources]
        if any(own_options):
            recipe["source_options"] = own_options
        readings = list(map(_common_reading, self.job.sources))
        return recipe | (readings[0] if all(reading == readings[0] for reading in readings) else {"reading": readings})


def _usage_of(plan: SplitPlan, usage: UsageTable) -> Usage:
    total = Usage()
    for source in plan.mixed.sources:
        total.add(usage[source.documents.source, plan.name])
    return total


def _readings(source: Source) -> list[tuple[str, dict[str, object]]]:
    """The name and the recorded options of each part of a source: its text, if it has any, and its stores."""
    text = [("text", recorded_reading(source.parser.reading))] if source.files else []
    return text + [(for_manifest(store.name), recorded_reading(source.reading_of(store))) for store in source.stores]


def _common_reading(source: Source) -> dict[str, object]:
    """A source's recorded options, without the curation that only some of its parts had."""
    first, *others = (reading for _, reading in _readings(source))
    defaults = recorded_reading(Reading())
    partial = [name for name in curation_options(first) if any(other[name] != first[name] for other in others)]
    return first | {name: defaults[name] for name in partial}


def _curation(sources: Sequence[Source]) -> list[Curation]:
    entries = []
    for source in sources:
        recipe = source.recipe
        copies: dict[str, object] = {"dedup": True} if recipe.dedup else {}
        if recipe.near_dedup:
            copies = {"near_dedup": True, "similarity": recipe.similarity}
        name = for_manifest(source.name) if source.weight else source.split
        parts = [(part, curation_options(reading) | copies) for part, reading in _readings(source)]
        if all(options == parts[0][1] for _, options in parts):
            entries.append(Curation(name, None, parts[0][1]))
        else:
            entries += [Curation(name, part, options) for part, options in parts]
    return entries if any(entry.options for entry in entries) else []


def ledger_of(
    counts: Counts, kept: int, losses: Losses, tokens: TokenLedger, benchmarks: list[BenchmarkCounts]
) -> Ledger:
    tally = counts.tally
    skipped = Counter(tally.skipped) + Counter(losses.documents)
    return Ledger(
        documents=DocumentLedger(tally.read, kept, dict(sorted(skipped.items())), losses.truncated_documents),
        tokens=tokens,
        length_histogram=counts.length_histogram,
        surrogates_replaced=tally.surrogates,
        bad_files=tally.bad_files,
        problems=[for_manifest(problem) for problem in tally.problems],
        passed_over=tally.passed_over,
        passed_over_names=[for_manifest(name) for name in tally.passed_over_names],
        unknown_tokens=counts.unknown_tokens,
        benchmarks=benchmarks,
        top_matches=tally.top_matches(TOP_MATCHES),
        remarks=tally.remarks,
    )


def benchmarks_of(sources: Sequence[Source]) -> list[BenchmarkCounts]:
    """Each benchmark that was looked for, in the sources' text or when their stores were made."""
    found = [source.benchmark for source in sources]
    found += [store.manifest.benchmark for source in sources for store in source.stores]
    return list(dict.fromkeys(msgspec.structs.replace(one, name=for_manifest(one.name)) for one in found if one))


def tokenizer_info(name: str, tokenizer: Tokenizer, engine: str) -> TokenizerInfo:
    vocabulary = tokenizer.vocabulary
    return TokenizerInfo(
        name=for_manifest(name),
        fingerprint=tokenizer.fingerprint,
        engine=engine,
        vocab_size=tokenizer.vocab_size,
        bos_id=tokenizer.bos_id,
        eos_id=tokenizer.eos_id,
        pad_id=tokenizer.pad_id,
        files={file: hashlib.sha256(data).hexdigest() for file, data in sorted(vocabulary.files.items())},
        bos=None if tokenizer.bos_id is None else vocabulary.token(tokenizer.bos_id),
        eos=None if tokenizer.eos_id is None else vocabulary.token(tokenizer.eos_id),
    )
