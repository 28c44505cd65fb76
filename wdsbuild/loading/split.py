"""A split's blocks: fetched or cached, checked and decoded."""

import fcntl
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.containers.layout import TOKENS
from wdsbuild.containers.webdataset.blocks import Block, SplitReader, checksum
from wdsbuild.containers.webdataset.container import WebDataset
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance import index as indexes
from wdsbuild.errors import StorageError, UsageError, redact
from wdsbuild.loading.arguments import checked
from wdsbuild.loading.collate import with_masks
from wdsbuild.loading.sampler import DatasetShape
from wdsbuild.options import values
from wdsbuild.options.keywords import Location
from wdsbuild.options.table import TRAIN
from wdsbuild.pack import mixing
from wdsbuild.pack.permutation import sample_permutation
from wdsbuild.rows import Array, Rows
from wdsbuild.storage.base import retrying_for

# Blocks on a local disk, shared between threads, processes and runs.


_FULL_AFTER_EVICTION = 0.9
_SIZE_DIGITS = 20


class BlockCache:
    """Holds at most `size` bytes of blocks, and evicts those that were used longest ago.

    An entry may be torn or damaged, so the caller checks what it gets. Writers hold a lock on a file, which
    also has the entries' total size. That is raised before an entry is written, so a crash cannot leave it too low.
    """

    def __init__(self, folder: str, size: int) -> None:
        folder = storage.absolute(folder)
        if not storage.is_local(folder):
            raise UsageError(f"cache_dir takes a local folder, not {folder}.")
        # A folder of our own, so that eviction never meets a user's files.
        self._folder = Path(folder, "wdsbuild-blocks")
        self._size = size
        try:
            with self._locked() as size_file:
                self._reserve(size_file, 0)
        except OSError as error:
            raise StorageError(f"Cannot keep a cache in {folder}: {error.strerror}. Pass another cache_dir.") from None

    def get(self, shard_sha256: str, block: int) -> bytes | None:
        """The block's stored bytes, or None if they are not here. It marks the block as just used."""
        path = self._path(shard_sha256, block)
        try:
            os.utime(path)
            return path.read_bytes()
        except OSError:
            return None

    def put(self, shard_sha256: str, block: int, stored: bytes) -> None:
        """Keep a block. If the cache cannot be written, this only warns, so that training goes on."""
        if len(stored) > self._size:
            return
        path = self._path(shard_sha256, block)
        try:
            with self._locked() as size_file:
                self._reserve(size_file, len(stored))
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(stored)
        except OSError as error:
            warnings.warn(f"Cannot write to the cache {self._folder}: {error.strerror}. Reading goes on.", stacklevel=1)

    def _path(self, shard_sha256: str, block: int) -> Path:
        name = xxhash.xxh3_128_hexdigest(f"{shard_sha256}:{block}".encode())
        return self._folder / name[:2] / f"{name[2:]}.block"

    @contextmanager
    def _locked(self) -> Iterator[int]:
        """Lock the file that holds the entries' total size, and give its descriptor."""
        self._folder.mkdir(parents=True, exist_ok=True)
        size_file = os.open(self._folder / "bytes", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(size_file, fcntl.LOCK_EX)
            try:
                yield size_file
            finally:
                # Closing would not release the lock if a process that was forked meanwhile shares it.
                fcntl.flock(size_file, fcntl.LOCK_UN)
        finally:
            os.close(size_file)

    def _reserve(self, size_file: int, size: int) -> None:
        """Add `size` bytes to the total. Evicts first if they do not fit, or if the total is unreadable."""
        noted = os.pread(size_file, _SIZE_DIGITS, 0)
        fits = noted.isdigit() and int(noted) + size <= self._size
        total = int(noted) if fits else self._evict(int(self._size * _FULL_AFTER_EVICTION) - size)
        os.pwrite(size_file, b"%0*d" % (_SIZE_DIGITS, total + size), 0)

    def _evict(self, most: int) -> int:
        """Remove entries until at most `most` bytes are left. Returns how many are."""
        entries = []
        for path in self._folder.glob("*/*.block"):
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if total <= most:
                break
            path.unlink(missing_ok=True)
            total -= size
        return total


# The sources of a dataset that was built with --mix, and which of them gave a sample.


@dataclass(frozen=True)
class MixSources:
    """How the samples of a split were taken from the sources of a mix."""

    names: list[str]
    """All the sources of the mix. Empty if the split was not made from a mix."""
    quotas: list[int]
    """How many samples each of them gave."""
    shuffle_seed: int | None = None

    @classmethod
    def of(cls, dataset: OpenDataset, split: str) -> "MixSources":
        manifest = dataset.manifest
        names = [source.name for source in manifest.sources]
        if not names:
            return cls([], [])
        if (manifest.splits[split].subset_of or split) == TRAIN:
            seed = manifest.recipe["seed"] if manifest.recipe["shuffle"] else None
            return cls(names, [source.samples for source in manifest.sources], seed)
        # The manifest has the quotas of train alone.
        orders = indexes.load(dataset.url, manifest).splits
        quota_by_source = dict(zip(orders[split].sources, orders[split].quotas))
        quotas = [quota_by_source.get(source, 0) for source in orders[TRAIN].sources]
        return cls(names, quotas, orders[split].shuffle_seed) if any(quotas) else cls([], [])

    def numbers(self, samples: Array) -> Array:
        """The source of each of these samples, as an index into `names`. Without names, 0."""
        if not self.names:
            return np.zeros(len(samples), np.int64)
        if self.shuffle_seed is not None:
            samples = sample_permutation(sum(self.quotas), self.shuffle_seed).inverse(samples)
        return mixing.sources_at(self.quotas, samples)


CACHE_SIZE = "10GB"


class OpenSplit:
    """A split of a finished dataset, open for reading blocks. It pickles, and threads may share it.

    The arguments are those that a user gave to `Dataset` or `Loader`, and are checked here.
    """

    def __init__(
        self,
        url: Location,
        split: str,
        tokenizer: object = None,
        cache_dir: Location | None = None,
        cache_size: int | str = CACHE_SIZE,
        retry_seconds: float | None = None,
    ) -> None:
        size = checked("cache_size", cache_size, values.size)
        self._retry_seconds = checked("retry_seconds", retry_seconds, _seconds)
        with retrying_for(self._retry_seconds):
            dataset = OpenDataset.at(checked("url", url, values.path))
        self.dataset = dataset
        self.tokenizer = dataset.manifest.tokenizer
        stored = dataset.split(checked("split", split, values.text))
        if not isinstance(dataset.manifest.container, WebDataset):
            lines = "".join(f"\n  {line}" for line in dataset.manifest.loading_lines(dataset.url, stored.name))
            format = dataset.manifest.recipe["format"]
            raise UsageError(f"{dataset.url} has --format {format}, and wdsbuild loads only tar. Open it with:{lines}")
        self.reader = SplitReader(stored)
        self.is_local = storage.is_local(self.reader.split.url)
        if tokenizer is not None:
            self._check_tokenizer(tokenizer)
        self._cache = None if cache_dir is None else BlockCache(checked("cache_dir", cache_dir, values.path), size)

    def __str__(self) -> str:
        return f"the split {self.reader.split.name!r} of {redact(self.reader.split.url)}"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the samples and how they lie in blocks. Neither the place nor the compressor changes it."""
        split = self.reader.split
        identity = [str(split.block_samples), *(shard.content_xxh3 for shard in split.shards)]
        return xxhash.xxh3_128_hexdigest(" ".join(identity).encode())

    @cached_property
    def sources(self) -> MixSources:
        with retrying_for(self._retry_seconds), self.dataset.reading():
            return MixSources.of(self.dataset, self.reader.split.name)

    @property
    def shape(self) -> DatasetShape:
        split = self.reader.split
        return DatasetShape(self.fingerprint, np.diff(split.first_samples), split.block_samples)

    @property
    def bos_and_eos(self) -> tuple[int | None, int | None] | None:
        """The BOS and EOS from which segments follow. None if `for_training` always gives masks, or none apply."""
        if self.tokenizer is None or self.reader.split.layout.kind is not TOKENS:
            return None
        return self.tokenizer.bos_id, self.tokenizer.eos_id

    def for_training(self, samples: Rows, needs_masks: bool = False) -> Rows:
        """Stored samples, with the masks that their labels follow. Plain text gets masks only if it `needs_masks`."""
        layout = self.reader.split.layout
        if needs_masks and self.tokenizer and layout.kind is TOKENS:
            return with_masks(samples, layout.length, self.tokenizer)
        return layout.kind.mask_first_tokens(samples)

    def look_up(self, number: int) -> Block:
        """Where a block lies. The first look-up in a shard fetches that shard's index."""
        with retrying_for(self._retry_seconds), self.dataset.reading():
            return self.reader.block(number)

    def read(self, number: int) -> Rows:
        """The samples of a block. Blocks are numbered through the whole split."""
        with retrying_for(self._retry_seconds), self.dataset.reading():
            return self._read(number)

    def _read(self, number: int) -> Rows:
        if self._cache is None:
            return self.reader.read(number)
        block = self.reader.block(number)
        shard_sha256 = self.reader.split.shards[block.shard].sha256
        stored = self._cache.get(shard_sha256, block.number)
        if stored is None or checksum(stored) != block.checksum:
            stored = self.reader.fetch(block)
            self.reader.check(block, stored)
            self._cache.put(shard_sha256, block.number, stored)
        return self.reader.decode(block, stored)

    def _check_tokenizer(self, tokenizer: object) -> None:
        own = self.tokenizer
        if own is None:
            raise UsageError(f"{self.reader.split.url} holds text, and has no tokenizer. Leave out tokenizer=.")
        if _fingerprint_of(tokenizer) != own.fingerprint:
            hint = " transformers changes some tokenizers as it loads them: if it is the same one, pass its name."
            raise UsageError(
                f"{self.reader.split.url} was built with the tokenizer {own.name}, and the one passed as "
                "tokenizer= differs from it. Use the dataset's tokenizer, or build again with yours."
                + (hint if hasattr(tokenizer, "backend_tokenizer") else "")
            )


def _seconds(value: object) -> float | None:
    if value is None:
        return None
    return math.inf if value == math.inf else values.amount(value)


def _fingerprint_of(tokenizer: object) -> str:
    """The fingerprint of a name, a path, or a tokenizer from wdsbuild, tokenizers or transformers."""
    from wdsbuild.encode.tokenizing.files import TOKENIZER, read_files
    from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
    from wdsbuild.encode.tokenizing.vocabulary import Vocabulary

    if isinstance(tokenizer, Tokenizer):
        return tokenizer.fingerprint
    if isinstance(tokenizer, str | os.PathLike):
        # Tokenizer(name) would refuse a tokenizer that names no EOS, so only the vocabulary is loaded.
        name = checked("tokenizer", tokenizer, values.path)
        return Vocabulary(name, {} if name == "bytes" else read_files(name)).fingerprint
    kind = type(tokenizer).__name__
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)  # transformers wraps a `tokenizers` one.
    if to_str := getattr(backend, "to_str", None):
        return Vocabulary(kind, {TOKENIZER: to_str().encode()}).fingerprint
    raise UsageError(
        f"tokenizer takes a name, a path, or a tokenizer from wdsbuild, tokenizers or transformers, not {kind}."
    )
