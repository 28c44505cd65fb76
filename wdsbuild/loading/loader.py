"""Shuffled batches of one dataset or a mixture, for any number of ranks, with a state that resumes exactly."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import NoReturn, Unpack

import numpy as np

from wdsbuild.errors import UsageError
from wdsbuild.loading.arguments import Datasets, LoaderKeywords, checked
from wdsbuild.loading.collate import INDEX, SAMPLE_MASK, SOURCE, Batch, Collator, field_names
from wdsbuild.loading.mixture import Mixture
from wdsbuild.loading.phase import Phase
from wdsbuild.loading.prefetch import WindowSamples, prefetch
from wdsbuild.loading.ranks import Ranks, this_worker
from wdsbuild.loading.sampler import BatchSampler
from wdsbuild.loading.split import CACHE_SIZE, OpenSplit
from wdsbuild.loading.state import Checkpointer, LoaderState
from wdsbuild.options import values
from wdsbuild.options.keywords import Location
from wdsbuild.options.table import TRAIN
from wdsbuild.rows import Array, Rows

_FILLER = -1
"""The index and the source of a row that holds no sample."""
_INHERITED: list[Generator[Batch]] = []
"""In a forked child, its parent's passes. They are never closed here, since that would stop the parent's workers."""


class Framework:
    """How a Loader reads, and which kind of array it yields. This class is for numpy; torch and JAX override it."""

    dtype = "int64"
    """The type of a batch's ids."""

    def choose_slots(self, mixture: Mixture, rank_slots: Array, global_batch_size: int) -> Array:
        """The slots (rows of the global batch) that this process reads, ascending. Its rank owns `rank_slots`."""
        return rank_slots

    def prefetch(self, mixture: Mixture, sampler: BatchSampler, slots: Array) -> Generator[WindowSamples]:
        """The samples of `slots` in each of the sampler's windows."""
        with closing(prefetch(mixture, sampler.windows(slots))) as windows:
            yield from filter(None, windows)

    def convert(self, batch: Batch) -> Batch:
        """The batch, with its numpy arrays turned into the framework's."""
        return batch


class Loader:
    """Batches of a split, as dicts with int64 numpy `input_ids` and any `fields`. A pass runs to the epoch's end.

    Every rank gets `len(loader)` batches an epoch, and no sample comes twice. A step's samples depend on `seed`, the
    epoch and `batch_size * world_size`, but not on how many ranks share them.

    A mixture's epoch is as long as its datasets together. Each gives its weight's share, and repeats nothing until it
    has run out.

    Args:
        url: the dataset's folder or URL. For a mixture, a dict of those and their weights.
        split: the split to read.
        batch_size: the samples in each of this rank's batches.
        seed: seeds the order of every epoch. Pass the same on all ranks.
        shuffle: False gives the samples as they are stored.
        rank: this process's number, from 0. By default it comes from torch.distributed, JAX, or RANK.
        world_size: how many processes share the data. Pass it together with `rank`, or neither.
        fields: any of labels, attention_mask, position_ids and segment_ids for each token, and index and source for
            each row.
        shift: add labels that are one token ahead. Each array is then one shorter than the samples.
        flat: join a batch's documents in one row without padding, for FlashAttention's variable-length path. It has
            labels, position_ids, seq_idx, cu_seq_lens_q and _k, and max_length_q and _k.
        pad_last: fill up an epoch's last, partial step instead of leaving it out. `sample_mask` marks the real samples.
        tokenizer: a name, path or object to check against the dataset's tokenizer.
        cache_dir: a local folder that keeps the blocks once read.
        cache_size: the most bytes to keep there.
        retry_seconds: how long to retry a remote read, by default 30.

    >>> import wdsbuild
    >>> _ = wdsbuild.build(iter(["abc", "def"]), "data", tokenizer="bytes", seq_len=4, validation_frac=0, quiet=True)
    >>> loader = wdsbuild.Loader("data", batch_size=1, shuffle=False, shift=True)
    >>> for batch in loader:
    ...     print(batch["input_ids"], batch["labels"])
    [[97 98 99]] [[ 98  99 256]]
    [[100 101 102]] [[101 102 256]]
    >>> loader.epoch
    1
    """

    _framework = Framework()

    def __init__(
        self,
        url: Datasets,
        split: str = TRAIN,
        batch_size: int = 8,
        seed: int = 0,
        shuffle: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        fields: str | Iterable[str] = (),
        shift: bool = False,
        flat: bool = False,
        pad_last: bool = False,
        tokenizer: object = None,
        cache_dir: Location | None = None,
        cache_size: int | str = CACHE_SIZE,
        retry_seconds: float | None = None,
    ) -> None:
        batch_size = checked("batch_size", batch_size, values.positive)
        self._ranks = Ranks.find(rank, world_size)
        self._made_in_worker = this_worker() is not None
        rank, world_size = self._ranks.own
        seed = checked("seed", seed, values.whole)
        shuffle = checked("shuffle", shuffle, values.flag)
        pad_last = checked("pad_last", pad_last, values.flag)
        shift = checked("shift", shift, values.flag)
        flat = checked("flat", flat, values.flag)
        self._fields = field_names(fields)

        mixture = Mixture(url, lambda one: OpenSplit(one, split, tokenizer, cache_dir, cache_size, retry_seconds))
        config = mixture.sampler_config(batch_size * world_size, pad_last)
        if not config.steps():
            raise UsageError(
                f"One step takes {config.global_batch_size:,} samples (batch_size * world_size), but {mixture} "
                f"has only {config.samples:,}. Lower batch_size, or pass pad_last=True."
            )
        dtype = self._framework.dtype
        if INDEX in self._fields and max(config.sizes.values()) > np.iinfo(dtype).max:
            raise UsageError(f"{mixture} has more samples than {dtype} can number. Leave out the field index.")
        if SOURCE in self._fields:
            _ = mixture.source_names  # If the sources cannot be told apart, that shows now and not in the first step.
        self._mixture = mixture
        self._checkpointer = Checkpointer(
            config, seed, shuffle, {key: str(split) for key, split in mixture.by_fingerprint.items()}
        )
        self._collate = Collator(mixture.layout, mixture.tokenizer, self._fields, shift, dtype, flat)
        rank_slots = np.arange(rank * batch_size, (rank + 1) * batch_size)
        self._slots = self._framework.choose_slots(mixture, rank_slots, config.global_batch_size)

        self._phase = Phase.first(config)
        self._epoch = 0
        self._step = 0
        self._resuming = False  # True from load_state_dict until the next pass begins.
        self._seeks = 0  # Counts the calls of _seek, by which a running pass sees that it is out of date.

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        return len(self._checkpointer.config.steps())

    def __getitem__(self, index: object) -> NoReturn:
        """Raises. A DataLoader or a Trainer calls this on what it takes for a dataset."""
        raise UsageError(
            "A Loader takes the place of a DataLoader: iterate over it. "
            "For a DataLoader or transformers' Trainer, use wdsbuild.Dataset."
        )

    @property
    def sources(self) -> list[str]:
        """The names that the field `source` numbers: each dataset as it was given, or the sources of its --mix."""
        return list(self._mixture.source_names)

    @property
    def epoch(self) -> int:
        """The current epoch. It goes up when a pass ends."""
        return self._epoch

    @property
    def vocab_size(self) -> int | None:
        """The highest id of the dataset's tokenizer plus one. None for text shards."""
        tokenizer = self._mixture.tokenizer
        return tokenizer.vocab_size if tokenizer else None

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`. A state that was just loaded keeps its place if it is in that epoch."""
        epoch = checked("epoch", epoch, values.whole)
        if self._resuming and epoch == self._epoch:
            return
        start = self._phase.start
        if (epoch, 0) < (start.epoch, start.done):  # That lies before the last change, so the change is forgotten.
            self._phase = Phase.first(self._checkpointer.config)
        self._seek(epoch, 0)

    def state_dict(self) -> LoaderState:
        """The position after the last batch handed over. It is JSON-able, and the same on every rank."""
        return self._checkpointer.state(self._phase, self._epoch, self._step)

    def load_state_dict(self, state: Mapping[str, object], strict: bool = True) -> None:
        """Seek to where `state` was saved, with any number of ranks.

        Args:
            state: what `state_dict` returned.
            strict: False also takes a state with another global batch, other weights or other datasets. Each dataset
                goes on from where it stood.
        """
        self._phase, epoch, step = self._checkpointer.resume(state, checked("strict", strict, values.flag))
        self._seek(epoch, step, resuming=True)

    def __iter__(self) -> Iterator[Batch]:
        self._check_caller()
        # A caller that took exactly len() batches left the loader at the epoch's end, and now wants the next epoch.
        # A state that was saved there gets an empty pass instead, as the loop that saved it had not yet ended.
        if self._step == self._phase.steps(self._epoch).stop and not self._resuming:
            self._seek(self._epoch + 1, 0)
        else:
            self._seek(self._epoch, self._step)
        seeks_at_start = self._seeks
        process = os.getpid()
        batches = self._remaining_batches()
        try:
            while (batch := next(batches, None)) is not None:
                yield batch
                if self._seeks != seeks_at_start:
                    raise UsageError(
                        "This pass is out of date: the loader has since begun another, or was given an epoch or "
                        "a state. Iterate over the loader again, or use a second Loader."
                    )
                if os.getpid() != process:  # A forked child has none of the threads that read ahead.
                    self._check_caller()
                    _INHERITED.append(batches)
                    process = os.getpid()
                    batches = self._remaining_batches()
        finally:
            if os.getpid() == process:
                batches.close()
            else:
                _INHERITED.append(batches)
        self._seek(self._epoch + 1, 0)

    def _remaining_batches(self) -> Generator[Batch]:
        """The batches from the current step to the epoch's end. Each advances the step."""
        shapes = {split.fingerprint: split.shape for split in self._mixture.splits}
        sampler = BatchSampler(
            self._phase,
            self._epoch,
            self._step,
            shapes,
            self._checkpointer.seed if self._checkpointer.shuffle else None,
        )
        with closing(self._framework.prefetch(self._mixture, sampler, self._slots)) as windows:
            for steps, window in zip(sampler.window_steps(), windows, strict=True):
                row_fields = self._row_fields(window)
                for step, rows in zip(steps, np.argsort(window.flat_slots).reshape(len(steps), -1)):
                    self._ranks.check_group()  # A trainer may take a first batch before it starts its group.
                    batch = self._batch(window.rows, row_fields, rows, sampler.filled(step, self._slots))
                    self._step = step + 1
                    yield batch

    def _check_caller(self) -> None:
        """Refuse a pass within something that would copy this loader's batches, or share them out again."""
        worker = this_worker()
        if worker and not (self._made_in_worker and (self._ranks.is_given or worker.among == 1)):
            raise UsageError(
                "DataLoader workers would each repeat this Loader's batches, and its state would not follow them. "
                "Iterate over it in the main process: wdsbuild.torch.loader(..., num_workers=N) has its own workers."
            )
        if self._ranks.for_pass() != self._ranks.own:
            raise UsageError(
                "This Loader gives one rank's batches, and Accelerate would share them out again. "
                "Iterate over the Loader itself, with no DataLoader around it, or pass rank=0, world_size=1."
            )

    def _row_fields(self, window: WindowSamples) -> dict[str, Array]:
        """The requested fields that have one value for each sample."""
        fields = {}
        if INDEX in self._fields:
            fields[INDEX] = window.samples
        if SOURCE in self._fields:
            fields[SOURCE] = self._mixture.source_numbers(window.datasets, window.samples)
        return fields

    def _batch(self, samples: Rows, row_fields: dict[str, Array], rows: Array, filled: int) -> Batch:
        batch = self._collate(samples, rows, filled)
        for name, column in row_fields.items():
            batch[name] = column[rows].astype(self._framework.dtype)
            batch[name][filled:] = _FILLER
        if self._checkpointer.config.pad_last:
            batch[SAMPLE_MASK] = np.arange(len(rows)) < filled
        return self._framework.convert(batch)

    def _seek(self, epoch: int, step: int, resuming: bool = False) -> None:
        """Seek to `step` of `epoch`. A pass that is running becomes out of date."""
        self._epoch = epoch
        self._step = step
        self._resuming = resuming
        self._seeks += 1


class FrameworkLoader(Loader):
    """A Loader for another framework than numpy. `wdsbuild.torch.loader` and `wdsbuild.jax.loader` return one."""

    def __init__(
        self,
        framework: Framework,
        url: Datasets,
        split: str,
        batch_size: int,
        rank: int | None,
        world_size: int | None,
        /,
        **options: Unpack[LoaderKeywords],
    ) -> None:
        self._framework = framework
        super().__init__(url, split, batch_size, rank=rank, world_size=world_size, **options)
