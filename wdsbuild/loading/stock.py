"""A stock wds.WebDataset, whose shards come through wdsbuild's storage and are checked block by block."""

import inspect
import io
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Unpack

import webdataset as wds

from wdsbuild.errors import UsageError, listing, redact
from wdsbuild.loading.arguments import ShardUrls, WebDatasetKeywords, checked
from wdsbuild.loading.ranks import Ranks
from wdsbuild.loading.split import OpenSplit
from wdsbuild.options import values
from wdsbuild.options.keywords import Location
from wdsbuild.options.table import TRAIN

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_SCHEME = "wdsbuild"
_shards_by_url: dict[str, tuple[OpenSplit, int]] = {}
"""The split and shard number for each URL that webdataset got in this process. The URLs hold no credential."""


def webdataset(
    url: Location,
    split: str = TRAIN,
    *,
    decode: bool = True,
    rank: int | None = None,
    world_size: int | None = None,
    **options: Unpack[WebDatasetKeywords],
) -> wds.WebDataset:
    """A wds.WebDataset of this rank's shards, whose `len()` counts their samples.

    Ranks get whole shards, so their lengths may differ; `Loader` gives equal steps. In a DataLoader that Accelerate has
    prepared, Accelerate divides the samples.

    Args:
        url: the dataset's folder or URL.
        split: the split to read.
        decode: False leaves each member of a sample as bytes.
        rank: this process's number, from 0. By default it comes from torch.distributed, JAX, or RANK.
        world_size: how many processes share the data. Pass it together with `rank`, or neither.
        options: passed on to `wds.WebDataset`.

    >>> import wdsbuild
    >>> _ = wdsbuild.build(iter(["abc", "def"]), "data", tokenizer="bytes", seq_len=4, validation_frac=0, quiet=True)
    >>> [sample["input_ids.npy"].tolist() for sample in wdsbuild.webdataset("data")]
    [[97, 98, 99, 256], [100, 101, 102, 256]]
    """
    ranks = Ranks.find(rank, world_size)
    decode = checked("decode", decode, values.flag)
    allowed = inspect.signature(wds.WebDataset).parameters.keys() - {"urls", "nodesplitter"}
    if unknown := options.keys() - allowed:
        raise UsageError(
            f"There is no option {listing(unknown)} here. The options are: {listing(sorted(allowed), 60)}."
        )
    opened = OpenSplit(url, split)
    shards = opened.reader.split.shards
    if not shards:
        raise UsageError(f"There are no samples in {opened}. Build from more text, or a smaller --seq-len.")
    if len(shards) < ranks.own.among:
        raise UsageError(
            f"{ranks.own.among:,} ranks cannot share the {len(shards):,} shard(s) of {opened}. "
            "Use wdsbuild.Loader, which shares out samples, or build with more --shards. "
            "If Accelerate is to share them out, pass rank=0, world_size=1."
        )
    splitter = _NodeSplitter(opened, ranks)
    with_defaults = {"shardshuffle": False, "empty_check": False, **options}
    dataset = _SizedWebDataset(list(splitter.numbers), nodesplitter=splitter, **with_defaults)
    dataset.splitter = splitter
    return dataset.decode() if decode else dataset


class _SizedWebDataset(wds.WebDataset):  # type: ignore[misc]
    """A WebDataset with a `len()`. webdataset's own `with_length` makes one that does not pickle."""

    splitter: "_NodeSplitter"

    def __len__(self) -> int:
        if any(getattr(stage, "f", None) is wds.filters.batched.f for stage in self.pipeline):
            raise _NoLength(
                "A batched webdataset has no len(): the number of batches depends on the workers. "
                "Take len() before .batched() for the samples, or set one with .with_length()."
            )
        return self.splitter.count_samples()


class _NoLength(UsageError, TypeError):
    """A TypeError too, which is how `list` and trainers find that an iterable has no length."""


class _NodeSplitter:
    """Passes on one rank's shards, and registers them and their URL scheme with webdataset.

    Registering happens here because this object is pickled into spawned workers, which start with nothing registered.
    """

    def __init__(self, opened: OpenSplit, ranks: Ranks) -> None:
        reader = opened.reader
        self._opened = opened
        self._ranks = ranks
        # webdataset's own cache names a file after the end of its URL, so each URL ends in a hash of the content.
        self.numbers = {
            f"{_SCHEME}:{redact(reader.split.shard_url(number))}#{shard.sha256[:16]}": number
            for number, shard in enumerate(reader.split.shards)
        }

    def count_samples(self) -> int:
        rank, world_size = self._ranks.for_pass()
        return sum(shard.samples for shard in self._opened.reader.split.shards[rank::world_size])

    def __call__(self, shards: ShardUrls) -> ShardUrls:
        if self._ranks.accelerate_mode() == "shard" and not self._ranks.is_given and self._ranks.group_size() > 1:
            raise UsageError(
                "With dispatch_batches=False, Accelerate needs the same order on every rank, and webdataset shuffles "
                "differently on each. Leave out dispatch_batches, or use wdsbuild.torch.loader. "
                "If your pipeline does not shuffle, pass rank=0, world_size=1."
            )
        rank, world_size = self._ranks.for_pass()
        wds.gopen_schemes[_SCHEME] = _open
        for shard in islice(shards, rank, None, world_size):
            _shards_by_url[shard["url"]] = self._opened, self.numbers[shard["url"]]
            yield shard


def _open(url: str, *_: object, **__: object) -> io.BufferedReader:
    return io.BufferedReader(_BlocksAsFile(_tar_blocks(*_shards_by_url[url])))


def _tar_blocks(opened: OpenSplit, shard: int) -> Iterator[bytes]:
    """A shard as plain tar bytes, from one sequential read. No byte is passed on before its block is checked."""
    reader = opened.reader
    with opened.dataset.reading():
        for block, stored in reader.stored_blocks(shard):
            if block.number == 0:
                reader.decode(block, stored)  # Raises if the shard does not have the manifest's layout.
            yield reader.tar_bytes(block, stored)


class _BlocksAsFile(io.RawIOBase):
    """The bytes of blocks, none of them empty, as one file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer)
        unread = self._unread or memoryview(next(self._blocks, b""))
        size = min(len(target), len(unread))
        target[:size] = unread[:size]
        self._unread = unread[size:]
        return size
