"""Random access to a split's samples."""

import operator
from collections.abc import Iterable
from typing import SupportsIndex

import numpy as np

from wdsbuild.errors import UsageError
from wdsbuild.loading.collate import INDEX, SOURCE, Collator, Sample, field_names
from wdsbuild.loading.split import CACHE_SIZE, OpenSplit
from wdsbuild.options.keywords import Location
from wdsbuild.options.table import TRAIN
from wdsbuild.rows import Rows

_KEPT_BLOCKS = 4


class _NoSuchSample(UsageError, IndexError):
    """An IndexError too, which is how a `for` loop finds the end."""


class Dataset:
    """A split's samples by number: a thread-safe torch map-style dataset and Grain source.

    A sample is a dict: int64 `input_ids`, with `segment_ids` and `loss_mask` where those are stored. That mask is 0
    for each segment's first token. Text shards give `text` with any id and attributes, raw splits `record`, and pairs
    `prompt_ids`, `chosen_ids` and `rejected_ids`. A look-up reads and checks one block.

    Args:
        url: the dataset's folder or URL.
        split: the split to read.
        fields: fields of a Loader, to give in place of the stored masks.
        tokenizer: a name, path or object to check against the dataset's tokenizer.
        cache_dir: a local folder that keeps the blocks once read.
        cache_size: the most bytes to keep there.
        retry_seconds: how long to retry a remote read, by default 30.

    >>> import wdsbuild
    >>> _ = wdsbuild.build(iter(["abc", "def"]), "data", tokenizer="bytes", seq_len=4, validation_frac=0, quiet=True)
    >>> dataset = wdsbuild.Dataset("data")
    >>> len(dataset)
    2
    >>> dataset[1]["input_ids"].tolist()
    [100, 101, 102, 256]
    """

    def __init__(
        self,
        url: Location,
        split: str = TRAIN,
        *,
        fields: str | Iterable[str] = (),
        tokenizer: object = None,
        cache_dir: Location | None = None,
        cache_size: int | str = CACHE_SIZE,
        retry_seconds: float | None = None,
    ) -> None:
        self._split = OpenSplit(url, split, tokenizer, cache_dir, cache_size, retry_seconds)
        self._fields = field_names(fields)
        self._collate = Collator(self._split.reader.split.layout, self._split.tokenizer, self._fields, False, "int64")
        self._sources = self._split.sources if SOURCE in self._fields else None
        self._kept: dict[int, Rows] = {}

    def __len__(self) -> int:
        return self._split.reader.split.samples

    def __getitem__(self, index: SupportsIndex) -> Sample:
        try:
            number = operator.index(index)
        except TypeError:
            raise UsageError(f"A Dataset is indexed by one whole number, not by {index!r:.200}.") from None
        if not -len(self) <= number < len(self):
            raise _NoSuchSample(f"There is no sample {number:,}: {self._split} has {len(self):,}.")
        number %= len(self)
        block, row = map(int, self._split.reader.locate(np.array(number)))
        alone = self._split.for_training(self._block(block).slice(row, row + 1))
        if not self._fields:
            return self._split.reader.split.layout.kind.to_sample(alone.row(0))
        sample = {name: rows[0] for name, rows in self._collate(alone, np.arange(1), filled=1).items()}
        if INDEX in self._fields:
            sample[INDEX] = number
        if self._sources:
            sample[SOURCE] = int(self._sources.numbers(np.array([number]))[0])
        return sample

    def __repr__(self) -> str:
        # Grain resumes only on a dataset with the same repr, so this names the content and not the place.
        return f"wdsbuild.Dataset(split={self._split.reader.split.name!r}, fingerprint={self._split.fingerprint!r})"

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_kept": {}}

    def _block(self, number: int) -> Rows:
        """A block's samples. The blocks that were used last are kept in memory."""
        # The dict is replaced and never changed, so threads need no lock.
        samples = self._kept.get(number) or self._split.read(number)
        others = [item for item in self._kept.items() if item[0] != number]
        self._kept = dict([*others, (number, samples)][-_KEPT_BLOCKS:])
        return samples
