"""The last stage: a task for each shard, and for each volume of provenance."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, pairwise

import msgspec
import numpy as np

from wdsbuild import storage
from wdsbuild.containers.base import Container, Shard, ShardTarget
from wdsbuild.containers.huggingface.container import HuggingFace
from wdsbuild.containers.huggingface.record_types import RecordType, common_type, type_of_samples
from wdsbuild.containers.layout import RECORDS
from wdsbuild.dataset.manifest import TokenLedger
from wdsbuild.dataset.output import Destination
from wdsbuild.execution.runner import Runner
from wdsbuild.execution.work import WorkDirectory
from wdsbuild.pack.mixing import end_to_end
from wdsbuild.pipeline.plan import SplitPlan
from wdsbuild.pipeline.provenance import VolumeReceipt, WriteVolume
from wdsbuild.pipeline.samples import Samples
from wdsbuild.rows import Rows

_SYNCS_AT_ONCE = 8
_MOST_WAITING_SYNCS = 256


class ShardReceipt(msgspec.Struct):
    shard: Shard
    tokens: TokenLedger
    """Counted in the samples as they are written, so that the ledger checks the plan against them."""
    seconds: float


@dataclass(frozen=True)
class WriteShard:
    """A task that writes one shard, unless an earlier run has."""

    work: WorkDirectory
    destination: Destination
    container: Container
    target: ShardTarget
    samples: Samples
    stop: int
    expected_bytes: int

    def __call__(self) -> ShardReceipt:
        name = f"shard-{storage.basename(self.target.stem)}{self.target.number}"
        name += f"-{self.target.first_sample}-{self.stop}"  # Another release may have cut the split elsewhere.
        saved = self.work.find(name, ShardReceipt)
        if saved and self.container.is_whole(self.target.folder, saved.receipt.shard):
            return saved.receipt
        began = time.perf_counter()
        tokens = TokenLedger()
        with storage.expecting(self.expected_bytes):
            shard = self.container.write_shard(self.target, self._counted(tokens))
        for file in self.container.files_of(shard.name):
            storage.start_sync(storage.join(self.target.folder, file))
        receipt = ShardReceipt(shard, tokens, time.perf_counter() - began)
        return self.work.commit(name, lambda file: receipt).receipt

    def _counted(self, tokens: TokenLedger) -> Iterator[Rows]:
        layout = self.target.layout
        for rows in self.samples.read(self.target.first_sample, self.stop):
            stored = layout.kind.mask_first_tokens(rows) if self.container.masks_first_tokens else rows
            counts = layout.kind.count(stored, layout)
            tokens.written += counts.written
            tokens.padding += counts.padding
            tokens.trained += counts.trained
            yield rows
        self.destination.confirm()  # The shard is published next.


@dataclass(frozen=True)
class Receipts:
    """What the tasks wrote."""

    shards: dict[str, list[ShardReceipt]]
    """By split."""
    volumes: list[VolumeReceipt]


def shard_tasks(
    work: WorkDirectory,
    plans: Sequence[SplitPlan],
    samples: Mapping[str, Samples],
    container: Container,
    prefix: str | None,
    destination: Destination,
) -> Iterator[WriteShard]:
    """`samples` has those of each split that is no subset, in their final order."""
    for plan in plans:
        stem = container.stem(plan.name, prefix)
        for number, (start, stop) in enumerate(pairwise(plan.starts.tolist())):
            target = ShardTarget(destination.url, stem, number, start, plan.layout, plan.block_samples)
            own = samples[plan.origin].around(start, stop)
            yield WriteShard(
                work, destination, container, target, own, stop, _expected_bytes(plan, container, start, stop)
            )


def _expected_bytes(plan: SplitPlan, container: Container, start: int, stop: int) -> int:
    """About the size of the shard with these samples, before compression."""
    length = plan.typical_length
    if not plan.mixed.interleaved:  # The shard holds one source, whose documents may be far longer than the others'.
        (source,), _ = end_to_end(plan.mixed.counts, start, start + 1)
        length = plan.mixed.sources[source].tokens // plan.mixed.sources[source].count
    return (stop - start) * int(container.sample_bytes(plan.layout, np.array([length]))[0])


def write(
    runner: Runner,
    plans: Sequence[SplitPlan],
    shards: Iterable[WriteShard],
    volumes: Sequence[WriteVolume],
    container: Container,
    folder: str,
) -> Receipts:
    """Run both kinds of task as one stage, so that neither leaves a worker idle."""

    tasks: Iterable[Callable[[], ShardReceipt | VolumeReceipt]] = chain(volumes, shards)
    # Syncing only waits for the disk, so threads do it while the workers go on.
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as syncers:
        syncs: deque[Future[None]] = deque()

        def sync(receipt: ShardReceipt | VolumeReceipt) -> None:
            if isinstance(receipt, ShardReceipt):
                runner.progress.advance(receipt.shard.samples)
                for name in container.files_of(receipt.shard.name):
                    syncs.append(syncers.submit(storage.sync, storage.join(folder, name)))
            while syncs and (syncs[0].done() or len(syncs) > _MOST_WAITING_SYNCS):
                syncs.popleft().result()

        receipts = runner.map("write", tasks, len(volumes) + sum(plan.shards for plan in plans), sync)
        for pending in syncs:
            pending.result()
    of_shards = (receipt for receipt in receipts if isinstance(receipt, ShardReceipt))
    return Receipts(
        shards={plan.name: list(islice(of_shards, plan.shards)) for plan in plans},
        volumes=[receipt for receipt in receipts if isinstance(receipt, VolumeReceipt)],
    )


# A pass over the raw splits, for the containers in which all shards of a split must have the same columns.


_TASK_RECORDS = 100_000


def with_record_types(
    runner: Runner, container: Container, plans: Sequence[SplitPlan], prefix: str | None
) -> Container:
    """The container, told the type of each raw split's records if it needs that. A subset has its origin's."""
    raw = [plan for plan in plans if plan.layout.kind is RECORDS and plan.count]
    if not raw or not isinstance(container, HuggingFace):
        return container
    types = {plan.name: _record_type(runner, plan.mixed) for plan in raw if plan.origin == plan.name}
    return replace(container, record_types={container.stem(plan.name, prefix): types[plan.origin] for plan in raw})


def _record_type(runner: Runner, samples: Samples) -> RecordType:
    ranges = list(pairwise([*range(0, samples.count, _TASK_RECORDS), samples.count]))
    tasks = (partial(_type_of_range, samples.around(start, stop), start, stop) for start, stop in ranges)
    return common_type(runner.map("columns", tasks, len(ranges)))


def _type_of_range(samples: Samples, start: int, stop: int) -> RecordType:
    return type_of_samples(samples.read(start, stop))
