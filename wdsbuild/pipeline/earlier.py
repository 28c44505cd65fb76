"""The validation options that a build takes over from the datasets of --after and --exclude."""

from collections.abc import Sequence

from wdsbuild.dataset.earlier import Earlier
from wdsbuild.errors import UsageError
from wdsbuild.options.parsing import Given
from wdsbuild.pipeline.source import Source, validation_splits

_AMOUNTS = {"validation_frac", "validation_tokens"}


def validation_brought(earlier: Sequence[Earlier], sources: Sequence[Source], given: Given, seed: int | None) -> Given:
    """The options with which a build holds out as the first of `earlier` that routed its documents did.

    What is `given` wins. `seed` is the split seed of the build's stores, if it has any. Where each source has a
    cut-off of its own, that is added to the source's options.
    """
    model = next((one for one in earlier if not one.manifest.has_given_splits), None)
    if model is None or any(source.split for source in sources):
        return {}
    manifest = model.manifest
    brought: Given = {} if seed is not None or "split_seed" in given else {"split_seed": manifest.split_seed}
    if given.keys() & _AMOUNTS:
        return brought
    cutoffs = manifest.cutoffs
    if seed not in (None, manifest.split_seed) and "split_seed" not in given and cutoffs != {}:
        raise UsageError(
            f"{model.name} was held out with --split-seed {manifest.split_seed}, but the stores were made with {seed}, "
            f"so its validation set cannot be kept. Tokenize again with --split-seed {manifest.split_seed}, or pass "
            "--validation-tokens N to hold out other documents that it did not train on."
        )
    was_by_source = bool(manifest.recipe.get("validation_by_source") and given.get("mix"))
    brought["validation_by_source"] = given.get("validation_by_source", was_by_source)
    if cutoffs is None:
        return brought | {"validation_tokens": manifest.recipe["validation_tokens"]}
    lowest = min(cutoffs.values(), default=0.0)
    if brought["validation_by_source"]:
        for source, split in zip(sources, validation_splits(sources)):
            source.options["validation_frac"] = cutoffs.get(split, lowest)
    return brought | {"validation_frac": lowest}
