"""The Loader for JAX: int32 arrays on a given sharding, and ranks from the JAX process."""

import os
from typing import Any

import numpy as np

from wdsbuild.errors import UsageError, first_line, require
from wdsbuild.loading.arguments import ranks
from wdsbuild.loading.loader import Loader
from wdsbuild.options.fields import TRAIN

__all__ = ["loader"]


def loader(
    url: str | os.PathLike[str],
    split: str = TRAIN,
    batch_size: int = 8,
    *,
    sharding: Any = None,
    rank: int | None = None,
    world_size: int | None = None,
    **options: Any,
) -> Loader:
    """A `wdsbuild.Loader`, with all its `options`, whose batches hold JAX arrays. `batch_size` is per process.

    With a `sharding` over this process's devices, or none, the arrays hold this process's part of each step. With one
    that spans processes they are global, of `batch_size * jax.process_count()` rows, and each process reads the rows
    that its devices hold.
    """
    jax = _jax()
    if sharding is not None and not isinstance(sharding, jax.sharding.Sharding):
        raise UsageError(f"sharding takes a jax.sharding.Sharding, such as a NamedSharding, not {sharding!r:.200}.")
    if rank is None and world_size is None:
        rank, world_size = jax.process_index(), jax.process_count()
    elif sharding is not None and not sharding.is_fully_addressable:
        raise UsageError(
            "A sharding that spans processes decides which rows each reads. Leave out rank and world_size."
        )
    rank, world_size = ranks(rank, world_size)
    made = _JaxLoader(url, split, batch_size, rank=rank, world_size=world_size, **options)
    if sharding is not None:
        made._place_on(sharding)
    return made


def _jax() -> Any:
    return require("jax", "wdsbuild.jax")


class _JaxLoader(Loader):
    _DTYPE = "int32"
    _shardings: tuple[Any, Any] = (None, None)
    """For arrays with one axis, and with two."""
    _is_global = False

    def _place_on(self, sharding: Any) -> None:
        types = _jax().sharding
        by_rows = sharding
        if isinstance(sharding, types.NamedSharding):
            by_rows = types.NamedSharding(sharding.mesh, types.PartitionSpec(*sharding.spec[:1]))
        self._shardings, self._is_global = (by_rows, sharding), not sharding.is_fully_addressable
        rows = np.arange(self._slots if self._is_global else len(self._lanes))
        try:
            by_rows.shard_shape(rows.shape)
        except ValueError:
            raise UsageError(
                f"A batch of {len(rows):,} rows does not divide evenly over {sharding}. Change batch_size."
            ) from None
        if self._is_global:
            if self._source.reader.split.layout.length is None:
                raise UsageError(
                    f"Samples in {self._source} differ in length, so processes would not agree on an array's shape. "
                    "Build with --pack pad or best-fit, or pass a sharding over this process's devices."
                )
            held = by_rows.addressable_devices_indices_map(rows.shape).values()
            self._lanes = np.unique(np.concatenate([rows[index] for index in held]))

    def _convert(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {name: self._place(value) if isinstance(value, np.ndarray) else value for name, value in batch.items()}

    def _place(self, array: Any) -> Any:
        sharding = self._shardings[array.ndim - 1]
        try:
            if self._is_global:
                return _jax().make_array_from_process_local_data(sharding, array, (self._slots, *array.shape[1:]))
            return _jax().device_put(array, sharding)
        except ValueError as error:
            raise UsageError(f"A batch does not fit the sharding: {first_line(error)}.") from None
