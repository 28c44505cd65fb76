"""What Arrow and Parquet share. A shard is a run of blocks, and each block is one record batch."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.containers.base import (
    Container,
    HashedFile,
    Shard,
    ShardTarget,
    StoredSplit,
    checked_stream,
    create_hashed,
)
from wdsbuild.containers.huggingface import columns
from wdsbuild.containers.huggingface.columns import Columns, columns_for
from wdsbuild.containers.huggingface.record_types import RecordType, type_of_samples
from wdsbuild.containers.layout import PAIRS, RECORDS, SHARED_ROWS, Layout
from wdsbuild.errors import BadData, DamagedError, first_line, redact
from wdsbuild.fingerprints import digest
from wdsbuild.rows import Array, Rows

if TYPE_CHECKING:
    import pyarrow

BLOCK_TOKENS = 1 << 20
"""A block ends with the sample that brings it to this many tokens, or bytes of text."""
BLOCK_SAMPLES = 1 << 14
"""A block of short samples ends with this many."""

# Generous allowances for the headers of blocks and pages, and for what marks a row's end in one column.
_VALUE_BYTES_PER_HEADER_BYTE = 512
_ROW_BYTES = 16


class FileSink(io.RawIOBase):
    """A shard's file, as pyarrow's writers take it."""

    def __init__(self, file: HashedFile) -> None:
        self.file = file

    def writable(self) -> bool:
        return True

    def write(self, data: "pyarrow.Buffer | bytes", /) -> int:
        return self.file.write(memoryview(data))


class BlockReader(ABC):
    """An open shard, of which any block can be read without the others."""

    schema: "pyarrow.Schema"
    first_samples: Array
    """Each block's first sample within the shard, and then the end."""

    @abstractmethod
    def read(self, block: int) -> "pyarrow.RecordBatch":
        """Raises unless the block's bytes have their checksums."""


@dataclass(frozen=True)
class HuggingFace(Container):
    record_types: Mapping[str, RecordType] = field(default_factory=dict)
    """Of each raw split, by its stem. A shard of any other stem, as a dry run writes, goes by its own records."""

    shard_overhead = 4096
    masks_first_tokens = True

    @abstractmethod
    def write_blocks(
        self, file: HashedFile, schema: "pyarrow.Schema", blocks: Iterable["pyarrow.RecordBatch"]
    ) -> bytes | None:
        """Returns the shard's index, if the file itself does not say where its blocks lie."""

    @abstractmethod
    def open_blocks(self, split: StoredSplit, shard: int) -> AbstractContextManager[BlockReader]: ...

    @abstractmethod
    def opening_call(self, split: StoredSplit) -> str:
        """A Python expression that gives the split as a `datasets.Dataset`."""

    def sample_bytes(self, layout: Layout, lengths: Array) -> Array:
        """seq_lengths is allowed a value for each token."""
        own = columns_for(layout)
        values = lengths * sum(np.dtype(dtype).itemsize for dtype in own.dtypes.values()) + (layout.field_bytes or 0)
        return np.asarray(values + values // _VALUE_BYTES_PER_HEADER_BYTE + _ROW_BYTES * len(own.names))

    def block_samples(self, layout: Layout, typical_length: int) -> int:
        """The most that a block holds."""
        return min(BLOCK_SAMPLES, -(-BLOCK_TOKENS // (layout.length or 1)))

    def contents(self, layout: Layout) -> list[str]:
        return columns_for(layout).names

    def loading_lines(self, split: StoredSplit) -> list[str]:
        opening = f"dataset = {self.opening_call(split)}"
        if not split.layout.kind.holds_tokens:
            return ["import datasets", opening]
        return ["import datasets, transformers, trl", opening, *trainer_lines(split.layout)]

    def write_shard(self, target: ShardTarget, samples: Iterable[Rows]) -> Shard:
        record_type = self.record_types.get(target.stem)
        if target.layout.kind is RECORDS and record_type is None:
            samples = list(samples)
            record_type = type_of_samples(samples)
        own = columns_for(target.layout, record_type)
        content = _Content()

        def batches() -> Iterator["pyarrow.RecordBatch"]:
            for block in map(own.normalized, _in_blocks(samples, target.block_samples)):
                content.add(block)
                yield own.to_batch(block)

        name = self.shard_name(target.stem, target.number)
        with create_hashed(target.folder, name) as file:
            index = self.write_blocks(file, own.schema, batches())
        shard = Shard(name, content.samples, file.size, file.sha256.hexdigest(), content.hash.hexdigest())
        if index is not None:
            _, index_name = self.files_of(name)
            storage.write(storage.join(target.folder, index_name), index, durable=False)
            shard.index_xxh3 = xxhash.xxh3_64_hexdigest(index)
        return shard

    def read_shard(self, split: StoredSplit, shard: int) -> Iterator[Rows]:
        for _ in checked_stream(split, shard):  # First, so that pyarrow parses no damaged bytes.
            pass
        content = _Content()
        with self._opened(split, shard) as (reader, own):
            for block in range(len(reader.first_samples) - 1):
                samples = _checked_samples(reader, block, own)
                content.add(samples)
                yield samples
        if content.hash.hexdigest() != split.shards[shard].content_xxh3:
            raise BadData("its content's checksum is not the manifest's")

    def read_sample(self, split: StoredSplit, sample: int) -> Rows:
        shard, in_shard = _locate(split.first_samples, sample)
        try:
            with self._opened(split, shard) as (reader, own):
                block, row = _locate(reader.first_samples, in_shard)
                return _checked_samples(reader, block, own).slice(row, row + 1)
        except BadData as fault:
            raise DamagedError(
                f"{split.shard_url(shard)} is damaged: {fault}. Copy it again, or build with --overwrite."
            ) from None

    @contextmanager
    def _opened(self, split: StoredSplit, shard: int) -> Iterator[tuple[BlockReader, Columns]]:
        """Whatever pyarrow finds wrong while the shard is open becomes BadData."""
        import pyarrow

        try:
            with self.open_blocks(split, shard) as reader:
                if reader.first_samples[-1] != split.shards[shard].samples:
                    raise BadData(f"it holds {reader.first_samples[-1]:,} samples, not as the manifest says")
                record_type = columns.stored_record_type(reader.schema) if split.layout.kind is RECORDS else None
                own = columns_for(split.layout, record_type)
                if not reader.schema.equals(own.schema):
                    raise BadData("its columns are not those that the manifest's recipe gives")
                yield reader, own
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise BadData(first_line(error)) from None


def loading_call(loader: str, split: StoredSplit) -> str:
    """A Python expression that loads a remote split's shards with the loader of this name.

    `datasets` keys its downloads by their URLs, so each content gets a cache folder of its own.
    """
    content = digest([shard.sha256 for shard in split.shards])[:16]
    cache = f"f'{{datasets.config.HF_DATASETS_CACHE}}/wdsbuild-{content}'"
    return f"datasets.load_dataset({loader!r}, data_files={_shard_urls(split)}, split='train', cache_dir={cache})"


def _shard_urls(split: StoredSplit) -> str:
    """A Python expression for the URLs of a split's shards. A glob would not work over HTTP."""
    if len(split.shards) < 2:
        return repr([split.shard_url(shard) for shard in range(len(split.shards))])
    before, _, ending = redact(split.shard_url(0)).rpartition("000000")
    return f"[{before!r} + f'{{n:06}}{ending}' for n in range({len(split.shards)})]"


class _Content:
    """Counts and hashes a shard's blocks."""

    def __init__(self) -> None:
        self.samples = 0
        self.hash = xxhash.xxh3_128()

    def add(self, block: Rows) -> None:
        self.samples += len(block)
        for values in (block.lengths.astype("<i8"), *block.columns.values()):
            self.hash.update(np.ascontiguousarray(values).data)


def _in_blocks(samples: Iterable[Rows], most_samples: int) -> Iterator[Rows]:
    """The samples in blocks, whose ends depend on the samples alone and not on how many come at a time."""
    held: list[Rows] = []
    count = 0
    tokens = 0
    for rows in samples:
        start = 0
        while start < len(rows):
            filled_at = int(np.searchsorted(rows.offsets, rows.offsets[start] + BLOCK_TOKENS - tokens))
            part = rows.slice(start, min(filled_at, start + most_samples - count))
            held.append(part)
            start += len(part)
            count += len(part)
            tokens += part.tokens
            if count == most_samples or tokens >= BLOCK_TOKENS:
                yield Rows.concat(held)
                held = []
                count = 0
                tokens = 0
    if held:
        yield Rows.concat(held)


def _checked_samples(reader: BlockReader, block: int, own: Columns) -> Rows:
    batch = reader.read(block)
    batch.validate(full=True)
    samples = own.to_rows(batch)
    if not own.to_batch(samples).equals(batch):
        raise BadData("its columns disagree with each other, or hold a value that no sample can have")
    return samples


def _locate(first_samples: Array, sample: int) -> tuple[int, int]:
    """The shard or block that holds a sample, and the sample's number within it."""
    number = int(np.searchsorted(first_samples, sample, "right")) - 1
    return number, sample - int(first_samples[number])


# The lines that hand a split to a trainer of TRL's or to the plain Trainer, so that the right tokens are trained.


def trainer_lines(layout: Layout) -> list[str]:
    """They follow a line that defines `dataset`."""
    if layout.kind is PAIRS:
        return [
            "# Given a model and its tokenizer. DPOTrainer would tokenize, and has no option to leave that out.",
            "class Trainer(trl.DPOTrainer):",
            "    def _prepare_dataset(self, dataset, *_): return dataset",
            "args = trl.DPOConfig(max_length=None)",
            "trainer = Trainer(model, args=args, train_dataset=dataset, processing_class=tokenizer)",
        ]
    # By default SFTTrainer cuts rows to 1,024 tokens, and writes a copy of the dataset.
    lines = [
        "# Given a model and its tokenizer, train with TRL:",
        "args = trl.SFTConfig(max_length=None, dataset_kwargs={'skip_prepare_dataset': True})",
        "trainer = trl.SFTTrainer(model, args, train_dataset=dataset, processing_class=tokenizer)",
        "# or without it:",
    ]
    if layout.arrangement == "packed":
        lines.insert(0, f"# {SHARED_ROWS}")
    if not layout.masks:
        # DataCollatorForLanguageModeling would make labels too, but it masks every EOS where that is the pad token.
        lines.append("dataset = dataset.with_transform(lambda rows: rows | {'labels': rows['input_ids']})")
    # Given a tokenizer, Trainer's own collator adds an attention mask, under which packed documents see each other.
    collator = "default_data_collator" if layout.length else "DataCollatorForSeq2Seq(tokenizer)"
    lines.append(f"trainer = transformers.Trainer(model, train_dataset=dataset, data_collator=transformers.{collator})")
    return lines
