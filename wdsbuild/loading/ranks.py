"""Which share of the data this process reads: its rank in the job, and its index among a DataLoader's workers.

No framework is imported here. One that the program has not imported cannot have a process group.
"""

import inspect
import os
import sys
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from wdsbuild.errors import UsageError
from wdsbuild.loading.arguments import checked
from wdsbuild.options import values

AccelerateMode = Literal["dispatch", "shard"]
"""How a prepared DataLoader shares out an iterable: rank 0 reads for all, or each reads all and keeps its batches."""


class Consumer(NamedTuple):
    """A rank among the ranks, or a DataLoader worker among those of its rank. `number` counts from 0."""

    number: int
    among: int


ALONE = Consumer(0, 1)


def this_worker() -> Consumer | None:
    """Which DataLoader worker this process is, if any."""
    data = sys.modules.get("torch.utils.data")
    info = data and data.get_worker_info()
    return Consumer(info.id, info.num_workers) if info else None


@dataclass(frozen=True)
class Ranks:
    """The rank that a reader was made for. Its methods check it against the job as that is when the reader runs."""

    own: Consumer
    is_given: bool
    """Whether the user passed rank and world_size, and so has accounted for the job's processes."""
    # A spawned worker has neither its parent's process group nor its call stack. Pickling notes both for it.
    _parent_group_size: int = 1
    _parent_mode: AccelerateMode | None = None

    @classmethod
    def find(cls, rank: int | None, world_size: int | None) -> "Ranks":
        """The rank and world size as given. If neither is, those of the job that this process belongs to."""
        if rank is None and world_size is None:
            return cls(_running_group() or _from_environment(), is_given=False)
        if rank is None or world_size is None:
            raise UsageError("rank and world_size go together. Pass both, or neither.")
        return cls(_checked_rank("rank", rank, "world_size", world_size), is_given=True)

    def __getstate__(self) -> dict[str, object]:
        return vars(replace(self, _parent_group_size=self.group_size(), _parent_mode=self.accelerate_mode()))

    def accelerate_mode(self) -> AccelerateMode | None:
        """How Accelerate shares out what is being read, if one of its prepared DataLoaders is the caller."""
        return self._parent_mode or _calling_accelerate_mode()

    def check_group(self) -> None:
        """Refuse to read on if the job has more processes than were found when the reader was made."""
        if not self.is_given and (size := self.group_size()) > self.own.among:
            raise UsageError(
                f"This reader was made for {self.own.among:,} process(es), but the job now has {size:,}, so ranks "
                "would train on the same samples. Make it after the process group has started (in Lightning, within "
                "train_dataloader), or pass rank and world_size. With rank=0, world_size=1 a process reads everything."
            )

    def for_pass(self) -> Consumer:
        """The share to read in a pass that begins now. It is everything if Accelerate does the sharing out."""
        if not self.accelerate_mode():
            self.check_group()
            return self.own
        if not self.is_given:
            return ALONE
        if self.own.among > 1 and self.group_size() > 1:
            raise UsageError(
                f"Accelerate shares out a prepared DataLoader between ranks, so with world_size={self.own.among} it "
                "would train on only a part of the data. Pass rank=0, world_size=1, or do not prepare the DataLoader."
            )
        return self.own

    def group_size(self) -> int:
        """How many processes the running job has."""
        return max(self._parent_group_size, (_running_group() or ALONE).among)


def _checked_rank(rank_name: str, rank: object, size_name: str, size: object) -> Consumer:
    number = checked(rank_name, rank, values.whole)
    among = checked(size_name, size, values.positive)
    if number >= among:
        raise UsageError(f"With {size_name}={among}, {rank_name} goes from 0 to {among - 1}, but it is {number}.")
    return Consumer(number, among)


def _from_environment() -> Consumer:
    """The rank that torchrun sets. Slurm's variables are not read: it also sets them for tasks that are no ranks."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return _checked_rank("RANK", os.environ["RANK"], "WORLD_SIZE", os.environ["WORLD_SIZE"])
    return ALONE


def _running_group() -> Consumer | None:
    """This process's rank in torch's process group or among JAX's processes, whichever are more."""
    groups = filter(None, (_torch_group(), _jax_group()))
    return max(groups, key=lambda group: group.among, default=None)


def _torch_group() -> Consumer | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Consumer(distributed.get_rank(), distributed.get_world_size())
    return None


def _jax_group() -> Consumer | None:
    """JAX's processes, if there are several.

    `jax.process_count` starts the backend, after which `jax.distributed.initialize` fails. JAX has no public way to
    ask without that.
    """
    bridge = sys.modules.get("jax._src.xla_bridge")
    if not bridge:
        return None
    if bridge.backends_are_initialized():
        group = Consumer(bridge.process_index(), bridge.process_count())
    else:
        state = bridge.distributed.global_state
        group = Consumer(state.process_id, state.num_processes or 1)
    return group if group.among > 1 else None


def _calling_accelerate_mode() -> AccelerateMode | None:
    """Accelerate tells a dataset nothing, and the user's own dataset may lie between the two. The call stack shows it.

    A forked worker has its parent's stack.
    """
    frame = inspect.currentframe() if "accelerate.data_loader" in sys.modules else None
    mode: AccelerateMode | None = None
    while frame:
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            if frame.f_code.co_qualname.startswith("DataLoaderDispatcher."):
                return "dispatch"
            mode = "shard"
        frame = frame.f_back
    return mode
