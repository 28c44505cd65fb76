"""A call's options, resolved once into the small objects that the stages take."""

from collections.abc import Mapping
from dataclasses import dataclass

from wdsbuild.containers.base import Container
from wdsbuild.containers.layout import layout_of
from wdsbuild.containers.table import container_for
from wdsbuild.dataset.manifest import as_dict
from wdsbuild.execution.runner import task_bytes_for
from wdsbuild.options.fields import TRAIN
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.pack import Packing
from wdsbuild.pipeline.plan import Planner
from wdsbuild.pipeline.select.selection import Selector
from wdsbuild.pipeline.select.selectors import selectors_for
from wdsbuild.pipeline.space import Space


@dataclass(frozen=True)
class Stages:
    """Only the functions that call one stage after another see all of these."""

    selectors: list[Selector]
    packing: Mapping[str, Packing]
    """By split."""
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
            packing={split: Packing.of(recipe, layout, pad_id) for split, layout in layouts.items()},
            planner=Planner.of(recipe, container, layouts),
            container=container,
            space=Space(
                shuffled_token_bytes=layouts[TRAIN].token_bytes if recipe.shuffle else 0,
                task_bytes=task_bytes_for(job.runtime.memory),
                max_tokens=recipe.max_tokens,
                is_compressed=recipe.compression != "none",
            ),
        )
