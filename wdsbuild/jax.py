"""The Loader for JAX: int32 arrays on a given sharding, and ranks from the JAX process."""

from types import ModuleType
from typing import TYPE_CHECKING, Unpack

import numpy as np

from wdsbuild.errors import UsageError, first_line, require
from wdsbuild.loading.arguments import Datasets, LoaderKeywords
from wdsbuild.loading.collate import Batch
from wdsbuild.loading.loader import Framework, FrameworkLoader, Loader
from wdsbuild.loading.mixture import Mixture
from wdsbuild.options.table import TRAIN
from wdsbuild.rows import Array

if TYPE_CHECKING:
    from jax.sharding import Sharding

__all__ = ["loader"]


def loader(
    url: Datasets,
    split: str = TRAIN,
    batch_size: int = 8,
    *,
    sharding: "Sharding | None" = None,
    rank: int | None = None,
    world_size: int | None = None,
    **options: Unpack[LoaderKeywords],
) -> Loader:
    """A `wdsbuild.Loader` whose batches hold int32 JAX arrays.

    Args:
        url: the dataset's folder or URL. For a mixture, a dict of those and their weights.
        split: the split to read.
        batch_size: the samples that a step has for each process.
        sharding: where to put the arrays. If it spans processes they are global, of `batch_size * jax.process_count()`
            rows, and each process reads its devices' rows.
        rank: by default `jax.process_index()`, or as for `Loader` if JAX has one process.
        world_size: how many processes share the data. Pass it together with `rank`, or neither.
        options: those of `Loader`.

    >>> import wdsbuild
    >>> _ = wdsbuild.build(iter(["abc", "def"]), "data", tokenizer="bytes", seq_len=4, validation_frac=0, quiet=True)
    >>> next(iter(wdsbuild.jax.loader("data", batch_size=1, shuffle=False)))
    {'input_ids': Array([[ 97,  98,  99, 256]], dtype=int32)}
    """
    jax = _jax()
    if sharding is not None and not isinstance(sharding, jax.sharding.Sharding):
        raise UsageError(f"sharding takes a jax.sharding.Sharding, such as a NamedSharding, not {sharding!r:.200}.")
    if sharding is not None and options.get("flat"):
        raise UsageError("A flat batch is one row whose length varies, so it fits no sharding. Leave out one of them.")
    jax.devices()  # On a TPU pod, JAX learns of the other processes only as its backend starts.
    if sharding is not None and not sharding.is_fully_addressable:
        if rank is not None or world_size is not None:
            raise UsageError(
                "A sharding that spans processes decides which rows each reads. Leave out rank and world_size."
            )
        rank = jax.process_index()
        world_size = jax.process_count()
    return FrameworkLoader(_Jax(sharding), url, split, batch_size, rank, world_size, **options)


def _jax() -> ModuleType:
    jax: ModuleType = require("jax", "wdsbuild.jax")
    return jax


class _Jax(Framework):
    """Puts each array on a sharding, or on the default device if there is none."""

    dtype = "int32"

    def __init__(self, sharding: "Sharding | None") -> None:
        self._sharding = sharding
        self._row_sharding = _first_axis_of(sharding)  # For the arrays that have one axis.
        self._global_rows: int | None = None  # Set only if the sharding spans processes.

    def choose_slots(self, mixture: Mixture, rank_slots: Array, global_batch_size: int) -> Array:
        """With a sharding that spans processes, these are the rows that this process's devices hold."""
        if self._sharding is None or self._row_sharding is None:
            return rank_slots
        is_global = not self._sharding.is_fully_addressable
        rows = np.arange(global_batch_size if is_global else len(rank_slots))
        try:
            self._row_sharding.shard_shape(rows.shape)
        except ValueError:
            raise UsageError(
                f"A batch of {len(rows):,} rows does not divide evenly over {self._sharding}. Change batch_size."
            ) from None
        if not is_global:
            return rank_slots
        if mixture.layout.length is None:
            raise UsageError(
                f"Samples in {mixture} differ in length, so processes would not agree on an array's shape. "
                "Build with --pack pad or best-fit, or pass a sharding over this process's devices."
            )
        self._global_rows = global_batch_size
        held = self._row_sharding.addressable_devices_indices_map(rows.shape).values()
        return np.unique(np.concatenate([rows[index] for index in held]))

    def convert(self, batch: Batch) -> Batch:
        return {name: self._place(value) if isinstance(value, np.ndarray) else value for name, value in batch.items()}

    def _place(self, array: Array) -> object:
        sharding = self._row_sharding if array.ndim == 1 else self._sharding
        try:
            if self._global_rows is None:
                return _jax().device_put(array, sharding)
            global_shape = (self._global_rows, *array.shape[1:])
            return _jax().make_array_from_process_local_data(sharding, array, global_shape)
        except ValueError as error:
            raise UsageError(f"A batch does not fit the sharding: {first_line(error)}.") from None


def _first_axis_of(sharding: "Sharding | None") -> "Sharding | None":
    """A sharding that divides rows as `sharding` does, and says nothing of a second axis."""
    types = _jax().sharding
    if sharding is None or not isinstance(sharding, types.NamedSharding):
        return sharding
    return types.NamedSharding(sharding.mesh, types.PartitionSpec(*sharding.spec[:1]))
