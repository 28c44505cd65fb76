"""A call's options, resolved once into the small objects that the stages take."""

from collections.abc import Mapping
from dataclasses import dataclass

from wdsbuild.containers.base import Container
from wdsbuild.containers.layout import layout_of
from wdsbuild.containers.table import container_for
from wdsbuild.dataset.manifest import as_dict
from wdsbuild.execution.runner import task_bytes_for
from wdsbuild.options.fields import TRAIN
from wdsbuild.options.resolve import Settings
from wdsbuild.pipeline.pack import Packing
from wdsbuild.pipeline.plan import Planner
from wdsbuild.pipeline.prepare import Corpus
from wdsbuild.pipeline.select.selection import Selector
from wdsbuild.pipeline.select.selectors import selectors_for
from wdsbuild.pipeline.space import Space
from wdsbuild.pipeline.tokenize import Tokenizing


@dataclass(frozen=True)
class Stages:
    """Only the functions that call one stage after another see all of these."""

    tokenizing: list[Tokenizing]
    """For each source."""
    selectors: list[Selector]
    packing: Mapping[str, Packing]
    """By split."""
    planner: Planner
    container: Container
    space: Space

    @classmethod
    def of(cls, settings: Settings, corpus: Corpus) -> "Stages":
        recipe = settings.recipe
        flush_every = settings.runtime.flush_every
        vocab_size = corpus.tokenizer.vocab_size if corpus.tokenizer else None
        pad_id = corpus.tokenizer.pad_id if corpus.tokenizer else 0
        layouts = {split: layout_of(as_dict(recipe.values()), vocab_size, split) for split in settings.splits}
        container = container_for(recipe.format, recipe.compression)
        return cls(
            tokenizing=[Tokenizing(one.parser, one.encoder, recipe.split_seed, flush_every) for one in corpus.sources],
            selectors=selectors_for(recipe, corpus),
            packing={split: Packing.of(recipe, layout, pad_id) for split, layout in layouts.items()},
            planner=Planner.of(recipe, container, layouts),
            container=container,
            space=Space(
                shuffled_token_bytes=layouts[TRAIN].token_bytes if recipe.shuffle else 0,
                task_bytes=task_bytes_for(settings.runtime.memory),
                max_tokens=recipe.max_tokens,
                is_compressed=recipe.compression != "none",
            ),
        )
