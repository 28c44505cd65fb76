"""WebDataset as a Container."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np
import xxhash
from isal import isal_zlib

from wdsbuild import storage
from wdsbuild.containers.base import Container, Shard, ShardTarget, StoredSplit, key_of
from wdsbuild.containers.layout import MASKED_TOKENS, PAIRS, SHARED_ROWS, Layout
from wdsbuild.containers.webdataset import stock, tar
from wdsbuild.containers.webdataset.blocks import INDEX_FOLDER, SplitReader, gzip_trailer, index_name
from wdsbuild.containers.webdataset.tar import codecs_of
from wdsbuild.containers.webdataset.writer import ShardWriter
from wdsbuild.errors import BadData, NotFoundError
from wdsbuild.options.table import TRAIN
from wdsbuild.rows import Array, Rows

_PARSED_BYTES = 1 << 19


class WebDataset(Container):
    title = "WebDataset shards"
    tags = ("webdataset", "wdsbuild")
    suits_load_dataset = True
    shard_overhead = len(tar.END)
    default_least_shards = 8

    def sample_bytes(self, layout: Layout, lengths: Array) -> Array:
        return tar.sample_bytes(layout, lengths)

    def block_samples(self, layout: Layout, typical_length: int) -> int:
        return tar.block_samples(layout, typical_length)

    @property
    def ending(self) -> str:
        return ".tar.gz" if self.compression == "gzip" else ".tar"

    def folders(self, splits: Sequence[str]) -> list[str]:
        return [INDEX_FOLDER]

    def files_of(self, shard_name: str) -> list[str]:
        return [shard_name, index_name(shard_name)]

    def side_file_names(self, split: str) -> list[str]:
        return list(filter(None, [f"{split}.index", self._wids_name(split), self._open_lm_name(split)]))

    def write_shard(self, target: ShardTarget, samples: Iterable[Rows]) -> Shard:
        with ShardWriter.for_target(target, self.ending) as writer:
            for rows in samples:
                writer.write_rows(rows)
        ((shard, index),) = writer.finished
        storage.write(storage.join(target.folder, index_name(shard.name)), index, durable=False)
        return shard

    def side_files(self, split: StoredSplit) -> dict[str, bytes]:
        files = {f"{split.name}.index": _lines(map(split.shard_url, range(len(split.shards))))}
        if (wids := self._wids_name(split.name)) and split.shards:
            shards = [{"url": shard.name, "nsamples": shard.samples, "filesize": shard.bytes} for shard in split.shards]
            index = msgspec.json.encode({"wids_version": 1, "name": split.name, "shardlist": shards})
            files[wids] = msgspec.json.format(index, indent=2) + b"\n"
        if open_lm := self._open_lm_name(split.name):
            rows = (
                {"shard": shard.name.removesuffix(".tar"), "num_sequences": shard.samples} for shard in split.shards
            )
            files[open_lm] = _lines(map(json.dumps, rows))
        return files

    def loading_lines(self, split: StoredSplit) -> list[str]:
        if not split.shards:
            return [f"samples = batches = []  # {split.name} is empty."]
        arguments = f"{split.url!r}, split={split.name!r}, batch_size={min(split.samples, 8)}"
        loader = f"batches = wdsbuild.Loader({arguments})"
        use = []
        if split.layout.kind is PAIRS:
            use = ["# A batch has input_ids, labels and attention_mask, each with the prefixes chosen_ and rejected_."]
        elif split.layout.kind is MASKED_TOKENS and split.layout.length is None:
            loader = f"batches = wdsbuild.Loader({arguments}, fields=['labels', 'attention_mask'])"
            use = ["# In torch: loss = model(**{name: torch.as_tensor(batch[name]) for name in batch}).loss"]
        elif split.layout.kind is MASKED_TOKENS:
            loader = f"batches = wdsbuild.Loader({arguments}, fields=['labels', 'position_ids'])"
            use = [
                f"# {SHARED_ROWS}",
                "# With an attention_mask or a cache they do in any model. So in torch:",
                "# loss = model(**{name: torch.as_tensor(batch[name]) for name in batch}, use_cache=False).loss",
            ]
        return [
            *stock.opening_lines(split, self.ending),
            "import wdsbuild  # or in batches, with equal steps on every rank and exact resuming:",
            loader,
            *use,
            *self._wids_lines(split),
        ]

    def _wids_lines(self, split: StoredSplit) -> list[str]:
        """wids takes whatever its cache holds under a shard's name for that shard, so other data gets another cache."""
        if not (name := self._wids_name(split.name)):
            return []
        cache = f"wids-cache-{split.dataset_hash}"
        arguments = f"{storage.join(split.url, name)!r}, cache_dir={cache!r}, transformations=[]"
        return [f"# For wids: wids.ShardListDataset({arguments})"]

    def contents(self, layout: Layout) -> list[str]:
        return [codec.suffix for codec in codecs_of(layout)]

    def read_shard(self, split: StoredSplit, shard: int) -> Iterator[Rows]:
        try:
            yield from _checked_samples(SplitReader(split), shard)
        except NotFoundError:
            if storage.stat(split.shard_url(shard)) is None:
                raise
            raise BadData("its block index is missing") from None

    def read_sample(self, split: StoredSplit, sample: int) -> Rows:
        reader = SplitReader(split)
        block, row = map(int, reader.locate(np.array(sample)))
        return reader.read(block).slice(row, row + 1)

    def is_present(self, folder: str, shard: Shard) -> bool:
        index = storage.read_if_there(storage.join(folder, index_name(shard.name))) or b""
        return xxhash.xxh3_64_hexdigest(index) == shard.index_xxh3 and super().is_present(folder, shard)

    def _wids_name(self, split: str) -> str | None:
        return f"{split}.wids.json" if self.compression == "none" else None

    def _open_lm_name(self, split: str) -> str | None:
        if self.format != "open-lm":
            return None
        return "manifest.jsonl" if split == TRAIN else f"{split}.manifest.jsonl"


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def _checked_samples(reader: SplitReader, number: int) -> Iterator[Rows]:
    """The samples of the shard `number`, block by block. After the last, the whole shard's checksums are checked."""
    sha256 = hashlib.sha256()
    content_hash = xxhash.xxh3_128()
    crc = 0
    content_bytes = 0
    held: list[bytes] = []  # Blocks of short samples are parsed several at a time.
    first = int(reader.split.first_samples[number])
    for block, stored in reader.stored_blocks(number):
        data = reader.tar_bytes(block, stored)
        sha256.update(stored)
        content_hash.update(data)
        crc = isal_zlib.crc32(data, crc)
        content_bytes += len(data)
        held.append(data)
        stop = block.first_sample + block.samples
        if sum(map(len, held)) >= _PARSED_BYTES or stop == reader.split.first_samples[number + 1]:
            yield _parsed(held, first, stop - first, reader.split)
            held = []
            first = stop
    shard = reader.split.shards[number]
    if (block.stop, sha256.hexdigest(), content_hash.hexdigest()) != (shard.bytes, shard.sha256, shard.content_xxh3):
        raise BadData("its size or checksum is not the manifest's")
    if shard.name.endswith(".gz") and not stored.endswith(gzip_trailer(crc, content_bytes)):
        raise BadData("its gzip checksum is wrong")


def _parsed(blocks: list[bytes], first: int, count: int, split: StoredSplit) -> Rows:
    """The samples of neighbouring blocks, each of which must end where a sample does."""
    samples = tar.parse_strictly(b"".join(blocks), first, count, split.layout)
    for number, data in enumerate(blocks):
        if not data.startswith(key_of(first + number * split.block_samples).encode()):
            raise BadData(f"a block does not start with {key_of(first + number * split.block_samples)}")
    return samples
