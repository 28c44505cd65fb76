"""The Loader for torch: tensors, ranks from torch.distributed, and worker processes."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from multiprocessing.context import BaseContext
from types import ModuleType
from typing import Unpack

import numpy as np

from wdsbuild.errors import Error, UsageError, first_line, require
from wdsbuild.loading.arguments import Datasets, LoaderKeywords, checked
from wdsbuild.loading.collate import Batch
from wdsbuild.loading.loader import Framework, FrameworkLoader, Loader
from wdsbuild.loading.mixture import Mixture
from wdsbuild.loading.prefetch import WindowSamples, prefetch
from wdsbuild.loading.sampler import BatchSampler
from wdsbuild.options import values
from wdsbuild.options.table import TRAIN
from wdsbuild.rows import Array

__all__ = ["loader"]


def loader(
    url: Datasets,
    split: str = TRAIN,
    batch_size: int = 8,
    *,
    rank: int | None = None,
    world_size: int | None = None,
    num_workers: int = 0,
    pin_memory: bool = False,
    multiprocessing_context: str | BaseContext | None = None,
    **options: Unpack[LoaderKeywords],
) -> Loader:
    """A `wdsbuild.Loader` whose batches hold tensors. It replaces a DataLoader.

    Args:
        url: the dataset's folder or URL. For a mixture, a dict of those and their weights.
        split: the split to read.
        batch_size: the samples in each of this rank's batches.
        rank: this process's number, from 0. By default it comes from torch.distributed, JAX, or RANK.
        world_size: how many processes share the data. Pass it together with `rank`, or neither.
        num_workers: how many processes read. It changes neither the batches nor the state.
        pin_memory: pin the tensors, if there is an accelerator other than Apple's MPS.
        multiprocessing_context: as for a DataLoader.
        options: those of `Loader`.

    >>> import wdsbuild
    >>> _ = wdsbuild.build(iter(["abc", "def"]), "data", tokenizer="bytes", seq_len=4, validation_frac=0, quiet=True)
    >>> next(iter(wdsbuild.torch.loader("data", batch_size=1, shuffle=False)))
    {'input_ids': tensor([[ 97,  98,  99, 256]])}
    """
    torch = _torch()
    framework = _Torch(
        workers=checked("num_workers", num_workers, values.whole),
        pin=checked("pin_memory", pin_memory, values.flag) and _can_pin(torch),
        context=multiprocessing_context,
    )
    return FrameworkLoader(framework, url, split, batch_size, rank, world_size, **options)


def _torch() -> ModuleType:
    torch: ModuleType = require("torch", "wdsbuild.torch")
    return torch


def _can_pin(torch: ModuleType) -> bool:
    """Pinning raises without an accelerator, and on Apple's MPS. torch's DataLoader leaves it out there too."""
    if not hasattr(torch, "accelerator"):  # Before torch 2.6.
        return bool(torch.cuda.is_available())
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    return device is not None and device.type != "mps"


@dataclass(frozen=True)
class _WorkerDataset:
    """The dataset that the DataLoader runs. For each window, each worker gives the samples of its own blocks."""

    mixture: Mixture
    sampler: BatchSampler
    slots: Array

    def __iter__(self) -> Iterator[WindowSamples | Error | None]:
        worker = _torch().utils.data.get_worker_info()
        try:
            yield from prefetch(self.mixture, self.sampler.windows(self.slots), worker.id, worker.num_workers)
        except Error as error:
            yield error  # If it were raised, torch would bury the message in a traceback.


def _identity(item: object) -> object:
    return item


@dataclass(frozen=True)
class _Torch(Framework):
    """Workers only read windows. The main process cuts them into batches and counts those, so its state is exact."""

    workers: int
    pin: bool
    context: str | BaseContext | None

    def prefetch(self, mixture: Mixture, sampler: BatchSampler, slots: Array) -> Generator[WindowSamples]:
        if not self.workers or not sampler.steps:
            yield from super().prefetch(mixture, sampler, slots)
            return
        items = iter(self._data_loader(_WorkerDataset(mixture, sampler, slots)))
        try:
            for _ in sampler.window_steps():
                received = list(islice(items, self.workers))
                yield WindowSamples.concat([_raise_if_error(item) for item in received if item is not None])
        finally:
            del items  # This stops the workers, even while a traceback keeps this frame.

    def _data_loader(self, dataset: _WorkerDataset) -> Iterable[WindowSamples | Error | None]:
        torch = _torch()
        torch.utils.data.IterableDataset.register(_WorkerDataset)
        try:
            data_loader: Iterable[WindowSamples | Error | None] = torch.utils.data.DataLoader(
                dataset,
                batch_size=None,
                num_workers=self.workers,
                collate_fn=_identity,
                prefetch_factor=1,
                multiprocessing_context=self.context,
                # Without its own, each pass would draw from the global generator, and a resume would change dropout.
                generator=torch.Generator(),
            )
        except (TypeError, ValueError) as error:
            raise UsageError(f"{first_line(error)}.") from None
        return data_loader

    def convert(self, batch: Batch) -> Batch:
        torch = _torch()
        for name, value in batch.items():
            if isinstance(value, np.ndarray):
                tensor = torch.from_numpy(value)
                batch[name] = tensor.pin_memory() if self.pin else tensor
        return batch


def _raise_if_error(item: WindowSamples | Error) -> WindowSamples:
    if isinstance(item, Error):
        raise item
    return item
