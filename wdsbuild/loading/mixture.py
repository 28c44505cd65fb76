"""The datasets that a Loader reads: opened, checked against each other, and weighted."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cached_property
from itertools import accumulate

import numpy as np

from wdsbuild.errors import UsageError, redact
from wdsbuild.loading.arguments import Datasets, checked
from wdsbuild.loading.phase import SamplerConfig
from wdsbuild.loading.split import OpenSplit
from wdsbuild.options import values
from wdsbuild.rows import Array, Rows


class Mixture:
    """The open datasets of a Loader's argument `url`, with their weights. A single dataset has weight 1. It pickles."""

    def __init__(self, url: Datasets, open_split: Callable[[str], OpenSplit]) -> None:
        self._is_mixture = isinstance(url, Mapping)
        shares = _shares(url) if isinstance(url, Mapping) else [(checked("url", url, _one_url), 1.0)]
        self._names = [redact(location) for location, _ in shares]
        self._given = [open_split(location) for location, _ in shares]
        _check_together(self._given)
        self._weights = {split.fingerprint: share for split, (_, share) in zip(self._given, shares) if share}

        self.by_fingerprint = {split.fingerprint: split for split in self._given}
        self.splits = [self.by_fingerprint[fingerprint] for fingerprint in sorted(self._weights)]
        """Those with a weight above 0, in the order of the sampler config's `datasets`."""
        for split in self.splits:
            if not split.reader.split.samples:
                raise UsageError(f"There are no samples in {split}. Build from more text, or a smaller --seq-len.")
        self.layout = self.splits[0].reader.split.layout
        self.tokenizer = self.splits[0].tokenizer
        # Samples are batched together, so all need masks unless the same rule gives the segments of all.
        self._needs_masks = len({split.bos_and_eos for split in self.splits}) > 1

    def __str__(self) -> str:
        return f"the mixture of {len(self.splits):,} dataset(s)" if self._is_mixture else str(self.splits[0])

    def sampler_config(self, global_batch_size: int, pad_last: bool) -> SamplerConfig:
        sizes = {split.fingerprint: split.reader.split.samples for split in self.splits}
        return SamplerConfig(global_batch_size, pad_last, self._is_mixture, self._weights, sizes)

    def locate(self, datasets: Array, samples: Array) -> tuple[Array, Array]:
        """The block of each sample within its dataset, and its row there. `datasets` are indices into `splits`."""
        blocks = np.empty_like(samples)
        rows = np.empty_like(samples)
        for dataset in np.unique(datasets).tolist():
            own = datasets == dataset
            blocks[own], rows[own] = self.splits[dataset].reader.locate(samples[own])
        return blocks, rows

    def read(self, dataset: int, block: int) -> Rows:
        """Read a block of one of `splits`. The blocks of all datasets get the same columns."""
        split = self.splits[dataset]
        return split.for_training(split.read(block), self._needs_masks)

    @cached_property
    def source_names(self) -> list[str]:
        """In the order given: each dataset's name, or the names of its sources if it was built with --mix."""
        names = []
        for name, split in zip(self._names, self._given):
            prefix = f"{name}:" if self._is_mixture else ""
            names += [prefix + source for source in split.sources.names] or [name]
        return names

    def source_numbers(self, datasets: Array, samples: Array) -> Array:
        """Each sample's source, as an index into `source_names`. `datasets` are indices into `splits`."""
        firsts = dict(zip(self._given, accumulate((len(split.sources.names) or 1 for split in self._given), initial=0)))
        numbers = np.empty_like(samples)
        for dataset in np.unique(datasets).tolist():
            split = self.splits[dataset]
            own = datasets == dataset
            numbers[own] = firsts[split] + split.sources.numbers(samples[own])
        return numbers


def _one_url(value: object) -> str:
    if isinstance(value, list | tuple | set):
        raise ValueError("a path or URL, or a dict of those and their weights")
    return values.path(value)


def _shares(weights: Mapping[object, object]) -> list[tuple[str, float]]:
    """Each dataset's location and its part of the whole weight."""
    locations = [checked("A mixture's key", key, values.path) for key in weights]
    # As written in decimal, so that 0.6 and 0.4 give just what 3 and 2 give.
    exact = [
        Fraction(str(checked(f"The weight of {location}", weight, _weight)))
        for location, weight in zip(locations, weights.values())
    ]
    whole = sum(exact)
    if not whole:
        raise UsageError('A mixture needs a dataset with a weight above 0, as in {"web": 0.6, "code": 0.4}.')
    return [(location, float(weight / whole)) for location, weight in zip(locations, exact)]


def _weight(value: object) -> float:
    number = value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value
    return values.amount(float(number) if isinstance(number, Fraction) else number)


def _check_together(splits: list[OpenSplit]) -> None:
    """Refuse a dataset that comes twice, and datasets whose samples do not fit in one batch."""
    first = splits[0]
    seen: dict[str, OpenSplit] = {}
    for split in splits:
        twin = seen.setdefault(split.fingerprint, split)
        if twin is not split and split.reader.split.samples:
            raise UsageError(
                f"The mixture has the same samples twice: as {twin}, and as {split}. "
                "Give them once, with the sum of the weights."
            )
        if difference := _difference(first, split):
            trait, other_trait, remedy = difference
            raise UsageError(f"Cannot mix {first}, which has {trait}, with {split}, which has {other_trait}. {remedy}.")


def _difference(one: OpenSplit, other: OpenSplit) -> tuple[str, str, str] | None:
    """Why two splits cannot be mixed, if so: the trait of the one, that of the other, and the remedy."""
    if _content(one) != _content(other):
        return _content(one), _content(other), "Use a Loader for each"
    if one.tokenizer and other.tokenizer and one.tokenizer.fingerprint != other.tokenizer.fingerprint:
        other_name = other.tokenizer.name
        described = (
            "another tokenizer of that name" if other_name == one.tokenizer.name else f"the tokenizer {other_name}"
        )
        return f"the tokenizer {one.tokenizer.name}", described, "Build both with the same --tokenizer"
    if _length(one) != _length(other):
        has_ragged = None in (one.reader.split.layout.length, other.reader.split.layout.length)
        packing = ", and --pack best-fit or pad" if has_ragged and one.tokenizer else ""
        return _length(one), _length(other), f"Build both with the same --seq-len{packing}"
    return None


def _content(split: OpenSplit) -> str:
    return split.reader.split.layout.kind.name


def _length(split: OpenSplit) -> str:
    layout = split.reader.split.layout
    return f"samples of {layout.length:,} {layout.unit}" if layout.length else "samples of differing lengths"
