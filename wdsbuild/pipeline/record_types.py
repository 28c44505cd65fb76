"""A pass over the raw splits, for the containers in which all shards of a split must have the same columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from wdsbuild.containers.base import Container
from wdsbuild.containers.huggingface.container import HuggingFace
from wdsbuild.containers.huggingface.record_types import RecordType, common_type, type_of_samples
from wdsbuild.containers.layout import RECORDS
from wdsbuild.execution.runner import Runner
from wdsbuild.pipeline.plan import SplitPlan
from wdsbuild.pipeline.samples import Samples

_TASK_RECORDS = 100_000


def with_record_types(
    runner: Runner, container: Container, plans: Sequence[SplitPlan], prefix: str | None
) -> Container:
    """The container, told the type of each raw split's records if it needs that. A subset has its origin's."""
    raw = [plan for plan in plans if plan.layout.kind is RECORDS and plan.count]
    if not raw or not isinstance(container, HuggingFace):
        return container
    types = {plan.name: _record_type(runner, plan.mixed) for plan in raw if plan.origin == plan.name}
    return replace(container, record_types={container.stem(plan.name, prefix): types[plan.origin] for plan in raw})


def _record_type(runner: Runner, samples: Samples) -> RecordType:
    ranges = list(pairwise([*range(0, samples.count, _TASK_RECORDS), samples.count]))
    tasks = (partial(_type_of_range, samples.around(start, stop), start, stop) for start, stop in ranges)
    return common_type(runner.map("columns", tasks, len(ranges)))


def _type_of_range(samples: Samples, start: int, stop: int) -> RecordType:
    return type_of_samples(samples.read(start, stop))
