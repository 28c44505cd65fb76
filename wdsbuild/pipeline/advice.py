"""What a build refuses, or warns of, because a user is unlikely to want it."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from wdsbuild import storage
from wdsbuild.containers.base import Container
from wdsbuild.curate.clean.language import on_languages
from wdsbuild.dataset import lists
from wdsbuild.dataset.manifest import MANIFEST
from wdsbuild.errors import InputError, UsageError, listing
from wdsbuild.options.table import TRAIN, Recipe
from wdsbuild.pipeline.accounts import Accounting
from wdsbuild.pipeline.budget import AvailableSamples
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.plan import Planner, SplitPlan
from wdsbuild.pipeline.samples import PackedSamples
from wdsbuild.pipeline.source import Source
from wdsbuild.read import remarks
from wdsbuild.read.documents import CONTAMINATED, FILTERED, Tally
from wdsbuild.select.selection import Selection
from wdsbuild.store.section import Counts
from wdsbuild.store.tokenize import Tokenized

_NOTABLE_LOSS = 0.05
_NOTABLE_UNKNOWN = 0.001
LARGE_VALIDATION = 10**9

_REMEDIES = {
    "duplicate": "To keep copies, build without --dedup and --near-dedup.",
    "near_duplicate": "To keep near-copies, build without --near-dedup, or raise --similarity.",
    "excluded": "To train again on what an earlier dataset holds, pass --after in place of --exclude.",
    "held_out_before": "To train on what an earlier dataset held out, build without --after and --exclude.",
    "in_other_split": (
        "Held-out text, or under --group-by its group, is never trained on. "
        "To evaluate on train's own samples, pass --subset NAME=train:N."
    ),
    "not_sampled": "Raise the counts of --repeat.",
    "too_long": "Raise --seq-len.",
    "nothing_to_train": "An example has nothing to train on unless an unmasked assistant's turn lies within --seq-len.",
}
"""By the reason for which documents were dropped."""


def on_call(job: Job, planner: Planner) -> Iterator[str]:
    """Warnings about the options alone."""
    recipe = job.recipe
    layout = planner.layouts[job.splits[0]]
    least = planner.even_shard_bytes(layout, layout.length or 1, samples=1, shards=1)
    if recipe.max_size and recipe.max_size < least:
        raise UsageError(
            f"--max-size {recipe.max_size:,} is under one sample's {least:,} bytes. Give a unit, as in 500MB."
        )
    if planner.container.trainer_mixes:
        _refuse_to_join_sources(job)
    if recipe.format == "open-lm":
        _refuse_what_open_lm_drops(recipe)
    yield from _on_output(job, planner.container)


def _refuse_what_open_lm_drops(recipe: Recipe) -> None:
    rule = "open_lm drops every sample that has fewer than its seq_len + 1 tokens"
    if recipe.pack == "none":
        raise UsageError(f"{rule}, and with --pack none their lengths differ. Pass --pack concat.")
    if recipe.seq_len % 2 == 0:  # A model's context is an even number of tokens.
        raise UsageError(f"{rule}. For a model with seq_len {recipe.seq_len}, pass --seq-len {recipe.seq_len + 1}.")


def _refuse_to_join_sources(job: Job) -> None:
    """Refuse what cannot be done while each source keeps shards of its own."""
    recipe = job.recipe
    rule = f"With --format {recipe.format}, each source of a mix has shards of its own"
    sources = Counter(split for source in job.sources for split in (source.split or TRAIN, source.held_out))
    if recipe.shards and recipe.shards < sources[TRAIN]:
        raise UsageError(f"{rule}, so --shards must be at least {sources[TRAIN]}.")
    for name, (origin, _) in recipe.subset.items():
        if sources[origin] > 1:
            raise UsageError(
                f"{rule}, so --subset {name} would start with all of the first source. "
                "Have the trainer draw fewer samples, or make a second build with --limit N."
            )


def _on_output(job: Job, container: Container) -> Iterator[str]:
    """Warnings about the folder that is written."""
    runtime = job.runtime
    out = job.out
    yield from lists.warnings(container, out, runtime.url_prefix)
    replaces = (runtime.overwrite or runtime.fresh) and not runtime.dry_run
    if container.replacement_warning and replaces and storage.stat(storage.join(out, MANIFEST)):
        yield container.replacement_warning


def on_reading(counts: Counts) -> Iterator[str]:
    """Warnings about what was read and tokenized."""
    tally = counts.tally
    yield from tally.warnings
    yield from remarks.warning_lines(tally.remarks)
    if counts.unknown_tokens > _NOTABLE_UNKNOWN * counts.tokens:
        yield (
            f"{counts.unknown_tokens / counts.tokens:.1%} of the tokens are the unknown token, and the text that they "
            "stand for is lost. Choose a tokenizer that covers this corpus."
        )
    if (contaminated := tally.skipped.get(CONTAMINATED, 0)) > _NOTABLE_LOSS * tally.read:
        for item, count in tally.top_matches(1).items():
            yield (
                f"--decontaminate dropped {contaminated:,} of {tally.read:,} documents, {count:,} for {item}. "
                "If that is boilerplate, take it out of the benchmark, or raise --ngram."
            )
    if tally.problems and counts.documents:
        bad = f"{tally.skipped.get('bad_record', 0):,} bad records and {tally.bad_files:,} bad files"
        yield (
            f"Went on past {bad}. The manifest lists them, without their data, which a run without --on-error skip "
            f"shows. The first: {tally.problems[0]}"
        )


def on_filters(source: Source, tally: Tally) -> str:
    """What filtered most of a source's records, after a space. Empty if most were not filtered."""
    for languages in on_languages(source.name, tally):
        return f" {languages}"
    if sum(tally.filtered.values()) <= tally.read - sum(tally.skipped.values()):
        return ""
    commonest = [f"{detail} ({count:,})" for detail, count in Counter(tally.filtered).most_common(3)]
    return f" Most were filtered by: {'; '.join(commonest)}."


def refuse_emptied_sources(
    sources: Sequence[Source], tokenized: Sequence[Tokenized], selection: Selection, train: Sequence[PackedSamples]
) -> None:
    """Refuse a mix with a source that gives no train sample because most of its records were dropped."""
    if not any(packed.count for packed in train):
        return  # `on_plan` says why the whole split is empty.
    for packed in train:
        number = packed.documents.source
        if packed.count or not sources[number].weight:
            continue
        dropped = Counter(tokenized[number].counts.tally.skipped)
        for span, by_split in zip(selection.spans, selection.counts):
            for counts in by_split.values() if span.source == number else ():
                dropped.update(counts.losses.documents)
        left = packed.documents.count
        if dropped.total() > left:
            state = f"only {packed.documents.tokens:,} tokens left, too few for a sample" if left else "nothing left"
            raise InputError(
                f"For train, the mix source {sources[number].name} has {state}: {dropped.total():,} of its records "
                f"were dropped ({_reasons(dropped)}). Leave it out, or add input.{_remedies(dropped)}"
                + (_on_queries(sources[number]) if FILTERED in dropped else "")
                + on_filters(sources[number], tokenized[number].counts.tally)
            )


def on_plan(accounts: Accounting) -> Iterator[str]:
    """Warnings about the samples that will be written. Raises InputError if there is nothing to train on."""
    recipe = accounts.recipe
    counts = accounts.counts()
    main = _main_plan(accounts.plans)
    tallies = [(source, own.counts.tally) for source, own in zip(accounts.job.sources, accounts.tokenized)]
    if not main.count:
        raise InputError(_why_empty(accounts, main) + "".join(on_filters(*own) for own in tallies))
    for source, tally in tallies:
        yield from on_languages(source.name, tally) if source.files else ()
    id_keys = {source.name: key for source in accounts.job.sources if (key := source.reading.id_key)}
    if id_keys and not counts.ids:
        keys = listing(map(repr, dict.fromkeys(id_keys.values())))
        raise InputError(f"No record of {listing(id_keys)} has the field {keys} that --id-key names. Check its name.")
    for plan in accounts.plans:
        if not plan.count:
            yield f"The split {plan.name} is empty: {_shortfall(accounts, plan)}"
        elif plan.name in recipe.subset and plan.count < recipe.subset[plan.name][1]:
            yield f"The subset {plan.name} has only the {plan.count:,} samples that {plan.origin} has."
        dropped = accounts.selection.losses(plan.origin).documents if plan.origin == plan.name else {}
        for reason in ("too_long", "nothing_to_train"):
            if dropped.get(reason, 0) > _NOTABLE_LOSS * counts.tally.read:
                enough = 1 << len(counts.length_histogram)
                hint = f"With --seq-len {enough}, all would fit." if enough > recipe.seq_len else "See --train-on."
                yield f"{dropped[reason]:,} {plan.name} examples were dropped as {reason}. {hint}"
    yield from on_shares(recipe, accounts.job.sources, accounts.available, accounts.plans)


def on_shares(
    recipe: Recipe, sources: Sequence[Source], available: Sequence[AvailableSamples], plans: Sequence[SplitPlan]
) -> Iterator[str]:
    """Warnings about what each source and split gets. They need only counts, which may be estimated."""
    yield from _on_validation(recipe, sources, plans)
    main = _main_plan(plans)
    for packed in main.mixed.sources:
        if not packed.count and sources[packed.documents.source].weight:
            yield f"The weight of {sources[packed.documents.source].name} is too small to give it a single sample."
    is_all_used = all(own.weight is None and own.tokens < (recipe.max_tokens or 0) for own in available)
    if recipe.max_tokens and is_all_used and main.tokens(None) + (main.layout.length or 1) <= recipe.max_tokens:
        yield f"There are only {main.tokens(None):,} train tokens, fewer than --max-tokens."


def _main_plan(plans: Sequence[SplitPlan]) -> SplitPlan:
    return next((plan for plan in plans if plan.name == TRAIN), plans[0])


def _on_validation(recipe: Recipe, sources: Sequence[Source], plans: Sequence[SplitPlan]) -> Iterator[str]:
    """Warnings about what is held out: nothing of a mix's source, or far too much."""
    splits = {source.route.held_out for source in sources}
    held_out = [packed for plan in plans if plan.name in splits for packed in plan.mixed.sources]
    absent = [sources[packed.documents.source] for packed in held_out if not packed.count]
    if names := [source.name for source in absent if source.weight]:
        width = "" if recipe.pack == "none" else f"; a sample takes {recipe.seq_len:,}"
        yield (
            f"No validation sample comes from the mix source {listing(names)}. With --validation-by-source, "
            f"--validation-tokens N holds out N tokens of each source{width}."
        )
    tokens = sum(packed.tokens for packed in held_out)
    if recipe.validation_frac and tokens > LARGE_VALIDATION and not recipe.stores_text:
        yield (
            f"--validation-frac {recipe.validation_frac:g} holds out {tokens:,} tokens. To train on most of them, "
            "hold out a fixed amount instead, such as --validation-tokens 10M."
        )


def no_documents(counts: Counts, names: str) -> str:
    """Why the inputs called `names` gave no document."""
    tally = counts.tally
    skipped = f" All {tally.read:,} records were skipped ({_reasons(tally.skipped)})." if tally.read else ""
    check = "" if FILTERED in tally.skipped else " Check the input."
    problem = f" The first problem: {tally.problems[0]}" if tally.problems else check
    return f"No documents were found in {names}.{skipped}{problem}"


def _why_empty(accounts: Accounting, plan: SplitPlan) -> str:
    sources = [source for source in accounts.job.sources if plan.name in source.route.splits]
    names = listing([name for source in sources for name in source.input_names], 5)
    counts = accounts.counts()
    if counts.tally.read == sum(counts.tally.skipped.values()):
        return no_documents(counts, names)
    return f"No {plan.name} sample could be made from {names}: {_shortfall(accounts, plan)}"


def _shortfall(accounts: Accounting, plan: SplitPlan) -> str:
    recipe = accounts.recipe
    dropped = accounts.selection.losses(plan.origin).documents
    remedies = _remedies({reason for reason in dropped if reason != "in_other_split" or plan.name == TRAIN})
    if FILTERED in dropped:
        remedies += "".join(
            _on_queries(source) for source in accounts.job.sources if plan.origin in source.route.splits
        )
    if tokens := sum(source.documents.tokens for source in plan.mixed.sources):
        hint = "--concat-text" if recipe.concat_text else "--seq-len, or pass --remainder pad"
        more = "Raise --validation-tokens" if recipe.validation_tokens and plan.origin != TRAIN else "Add input"
        too_few = f"{tokens:,} {plan.layout.unit} are too few for one sample of {recipe.seq_len:,}"
        if sum(dropped.values()) > sum(source.documents.count for source in plan.mixed.sources):
            return (
                f"most of its documents were dropped ({_reasons(dropped)}), and the last {too_few}. {more}.{remedies}"
            )
        return f"its {too_few}. {more}, or lower {hint}."
    if dropped:
        return f"all its documents were dropped ({_reasons(dropped)}).{remedies}"
    if recipe.validation_frac and accounts.job.earlier:
        return "no document that an earlier dataset left untrained was routed to it. Add input."
    if recipe.validation_frac and recipe.group_by:
        return (
            f"no group was routed to it. --group-by {recipe.group_by} keeps each value on one side, so check that the "
            "field has many values, or change --validation-frac."
        )
    if recipe.validation_frac:
        return "no document was routed to it. Add input, or change --validation-frac."
    return "its input has no documents."


def _on_queries(source: Source) -> str:
    """Each --where that ran on a source's tokens, after a space. `on_filters` names those that ran on its text."""
    if source.filters is None:
        return ""
    parts = (source.filters.of_text, *source.filters.of_stores.values())
    causes = dict.fromkeys(query.expression.cause for queries in parts for query in queries)
    return f" Check the filter: {'; '.join(causes)}."


def _remedies(reasons: Collection[str]) -> str:
    return "".join(f" {remedy}" for reason, remedy in _REMEDIES.items() if reason in reasons)


def _reasons(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in sorted(counts.items()))
