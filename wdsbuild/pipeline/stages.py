"""The stages between the token store and the plan, which a build and its dry run share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wdsbuild.containers.base import Container
from wdsbuild.containers.layout import layout_of
from wdsbuild.containers.table import container_for
from wdsbuild.dataset.manifest import as_dict
from wdsbuild.errors import warn
from wdsbuild.execution.runner import Runner, task_bytes_for
from wdsbuild.options.table import TRAIN
from wdsbuild.pipeline import advice
from wdsbuild.pipeline.accounts import Accounting
from wdsbuild.pipeline.budget import TokenBudget, available_samples
from wdsbuild.pipeline.fields import with_fields
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.pack import PackConfig, pack_all
from wdsbuild.pipeline.plan import Planner
from wdsbuild.pipeline.selectors import apply_selectors, document_bytes_of, selectors_for
from wdsbuild.pipeline.space import Space
from wdsbuild.select.routing import route
from wdsbuild.select.selection import Selector
from wdsbuild.store.tokenize import Tokenized

# A call's options, resolved once into the small objects that the stages take.


@dataclass(frozen=True)
class Stages:
    """The settings of each stage after the token store."""

    selectors: list[Selector]
    packing: Mapping[str, PackConfig]
    """By split."""
    budget: TokenBudget
    planner: Planner
    container: Container
    space: Space

    @classmethod
    def of(cls, job: Job) -> "Stages":
        recipe = job.recipe
        vocab_size = job.tokenizer.vocab_size if job.tokenizer else None
        pad_id = job.tokenizer.pad_id if job.tokenizer else 0
        layouts = {split: layout_of(as_dict(recipe.values()), vocab_size, split) for split in job.splits}
        container = container_for(recipe.format, recipe.compression)
        return cls(
            selectors=selectors_for(job),
            packing={split: PackConfig.of(recipe, layout, pad_id) for split, layout in layouts.items()},
            budget=TokenBudget(recipe.max_tokens, recipe.seed, container.trainer_mixes),
            planner=Planner.of(recipe, container, layouts),
            container=container,
            space=Space(
                shuffled_token_bytes=layouts[TRAIN].token_bytes if recipe.shuffle else 0,
                task_bytes=task_bytes_for(job.runtime.memory),
                max_tokens=recipe.max_tokens,
                is_compressed=recipe.compression != "none",
            ),
        )


def plan_build(runner: Runner, job: Job, stages: Stages, tokenized: Sequence[Tokenized]) -> Accounting:
    """token store ─▶ route ─▶ selectors ─▶ sample ─▶ pack ─▶ mix. Refuses a plan with nothing to train on."""
    for source, own in zip(job.sources, tokenized):
        source.check_fields(own.counts.tally)
    routes = [source.route for source in job.sources]
    stores = [one.store for one in tokenized]
    progress = runner.progress
    with progress.activity("assigning splits", sum(store.total("documents") for store in stores), "documents", 1):
        selection = route(runner, stores, routes, job.splits, document_bytes_of(stages.selectors))
    selection = apply_selectors(runner, selection, stages.selectors)
    with progress.stage("plan"):
        packed = pack_all(runner, selection, routes, stages.packing)
        with progress.activity("finding column types"):
            planner, packed = with_fields(runner, job, stages.planner, packed)
        advice.refuse_emptied_sources(job.sources, tokenized, selection, packed.get(TRAIN, []))
        available = available_samples(job.sources, packed.get(TRAIN, []))
        if available:
            with progress.activity("choosing documents"):
                selection, packed[TRAIN] = stages.budget.sample(runner, selection, available, stages.packing[TRAIN])
        with progress.activity("planning shards"):
            plans = planner.plan(packed, runner)
    accounts = Accounting(job, tokenized, selection, available, plans)
    warn(*advice.on_reading(accounts.counts()))
    warn(*advice.on_plan(accounts))
    return accounts
