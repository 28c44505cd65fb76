"""The types and checks of what a caller passes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypedDict, TypeVar

from wdsbuild.errors import UsageError
from wdsbuild.options.keywords import Location

# The typed keywords of the functions that pass their options on. A test keeps them in step with the receivers.


Datasets = Location | Mapping[Any, float]
"""One dataset, or a mixture: locations with their weights. The keys are `Any` because a Mapping's are invariant."""
ShardUrls = Iterator[dict[str, str]]
"""How webdataset passes shards from stage to stage: each is a dict with a `url`."""


class LoaderKeywords(TypedDict, total=False):
    """The arguments of `Loader` that `wdsbuild.torch.loader` and `wdsbuild.jax.loader` pass on unchanged."""

    seed: int
    shuffle: bool
    fields: str | Iterable[str]
    shift: bool
    flat: bool
    pad_last: bool
    tokenizer: object
    cache_dir: Location | None
    cache_size: int | str
    retry_seconds: float | None


class WebDatasetKeywords(TypedDict, total=False):
    """The arguments of `wds.WebDataset` that `wdsbuild.webdataset` passes on."""

    handler: Callable[[Exception], bool]
    mode: str | None
    resampled: bool
    repeat: bool
    shardshuffle: int | None
    cache_size: int
    cache_dir: str | None
    url_to_name: Callable[[str], str]
    detshuffle: bool
    workersplitter: Callable[[ShardUrls], ShardUrls] | None
    select_files: Callable[[str], bool] | None
    rename_files: Callable[[str], str] | None
    empty_check: bool
    verbose: bool
    seed: int | None


# Checks of what a caller passes.


T = TypeVar("T")


def checked(name: str, value: object, parse: Callable[[object], T]) -> T:
    """The parsed `value` of the argument `name`. `parse` raises a ValueError that says what it expected."""
    try:
        return parse(value)
    except ValueError as expected:
        raise UsageError(f"{name} takes {expected}, not {value!r:.200}.") from None
