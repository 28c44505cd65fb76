"""The stages between the token store and the plan, which a build and its dry run share."""

from collections.abc import Sequence

from wdsbuild.errors import warn
from wdsbuild.execution.runner import Runner
from wdsbuild.options.fields import TRAIN
from wdsbuild.pipeline import advice
from wdsbuild.pipeline.accounts import Accounts
from wdsbuild.pipeline.collect import Tokenized
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.pack import pack_all
from wdsbuild.pipeline.select.route import route
from wdsbuild.pipeline.select.selectors import apply_selectors, document_bytes_of
from wdsbuild.pipeline.stages import Stages


def plan_build(runner: Runner, job: Job, stages: Stages, tokenized: Sequence[Tokenized]) -> Accounts:
    """token store ─▶ route ─▶ selectors ─▶ pack ─▶ mix. Refuses a plan with nothing to train on."""
    for source, own in zip(job.sources, tokenized):
        source.check_fields(own.counts.tally)
    routes = [source.route for source in job.sources]
    stores = [one.store for one in tokenized]
    selection = route(runner, stores, routes, job.splits, document_bytes_of(stages.selectors))
    selection = apply_selectors(runner, selection, stages.selectors)
    with runner.progress.stage("plan", None, "task"):
        packed = pack_all(runner, selection, routes, stages.packing)
        advice.refuse_emptied_sources(job.sources, tokenized, selection, packed.get(TRAIN, []))
        plans = stages.planner.plan(job.sources, packed, runner)
    accounts = Accounts(job, tokenized, selection, plans)
    warn(*advice.on_reading(accounts.counts()))
    warn(*advice.on_plan(accounts))
    return accounts
