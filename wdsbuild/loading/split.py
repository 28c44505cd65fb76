"""A split's blocks: fetched or cached, checked and decoded."""

import math
import os
from functools import cached_property

import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.containers.layout import TOKENS
from wdsbuild.containers.webdataset.blocks import Block, SplitReader, checksum
from wdsbuild.containers.webdataset.container import WebDataset
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.errors import UsageError, redact
from wdsbuild.loading.arguments import checked
from wdsbuild.loading.cache import BlockCache
from wdsbuild.loading.masks import with_masks
from wdsbuild.loading.sources import Sources
from wdsbuild.loading.turns import Shape
from wdsbuild.options import values
from wdsbuild.options.keywords import Location
from wdsbuild.rows import Rows
from wdsbuild.storage.base import retrying_for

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
    def sources(self) -> Sources:
        with retrying_for(self._retry_seconds), self.dataset.reading():
            return Sources.of(self.dataset, self.reader.split.name)

    @property
    def shape(self) -> Shape:
        split = self.reader.split
        return Shape(self.fingerprint, np.diff(split.first_samples), split.block_samples)

    @property
    def marks(self) -> tuple[int | None, int | None] | None:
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
    from wdsbuild.tokenizing.files import TOKENIZER, read_files
    from wdsbuild.tokenizing.tokenizer import Tokenizer
    from wdsbuild.tokenizing.vocabulary import Vocabulary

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
