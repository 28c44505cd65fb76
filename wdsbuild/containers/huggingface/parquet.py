"""--format parquet: files that `datasets.load_dataset` finds through the card. A block is a row group."""

import io
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from wdsbuild import storage
from wdsbuild.containers.base import HashedFile, StoredSplit
from wdsbuild.containers.huggingface.container import BLOCK_TOKENS, BlockReader, FileSink, HuggingFace, loading_call
from wdsbuild.containers.layout import RECORDS, Layout
from wdsbuild.rows import offsets_of

if TYPE_CHECKING:
    import pyarrow

DEFAULT_CONFIG = "default"

_HERE = "os.getcwd()"


def config_name(split: str, layout: Layout) -> str:
    """The splits of one config must have the same columns, so each raw split has a config of its own."""
    if layout.kind is not RECORDS:
        return DEFAULT_CONFIG
    return f"{split} (raw)" if split == DEFAULT_CONFIG else split


def split_name(split: str) -> str:
    """What `load_dataset`, which allows no dash, calls a split."""
    return split.replace("-", "_")


class Parquet(HuggingFace):
    title = "Parquet shards"
    suits_load_dataset = True

    @property
    def ending(self) -> str:
        return ".parquet"

    def write_blocks(self, file: HashedFile, schema: "pyarrow.Schema", blocks: Iterable["pyarrow.RecordBatch"]) -> None:
        import pyarrow.parquet

        # For ids, this is faster to write than plain values or a dictionary, at about the same size.
        of_ids = [field.name for field in schema if field.type == pyarrow.list_(pyarrow.int32())]
        encodings = {f"{name}.list.element": "BYTE_STREAM_SPLIT" for name in of_ids}
        with pyarrow.parquet.ParquetWriter(
            FileSink(file),
            schema,
            compression=self.compression,
            compression_level=None if self.compression == "none" else 1,
            column_encoding=encodings,
            use_dictionary=False,
            write_statistics=False,
            write_batch_size=BLOCK_TOKENS,
            write_page_checksum=True,
        ) as writer:
            for block in blocks:
                writer.write_batch(block)

    def opening_call(self, split: StoredSplit) -> str:
        if not storage.is_local(split.url):  # There, load_dataset reads no card.
            return loading_call("parquet", split)
        arguments = [_folder(split.url)]
        if (config := config_name(split.name, split.layout)) != DEFAULT_CONFIG:
            arguments.append(repr(config))
        return f"datasets.load_dataset({', '.join(arguments)}, split={split_name(split.name)!r})"

    def loading_lines(self, split: StoredSplit) -> list[str]:
        imports = ["import os"] if _folder(split.url) == _HERE else []
        return imports + super().loading_lines(split)

    @contextmanager
    def open_blocks(self, split: StoredSplit, shard: int) -> Iterator[BlockReader]:
        with storage.open_seekable(split.shard_url(shard), split.shards[shard].bytes) as file:
            yield _RowGroupReader(file)


def _folder(path: str) -> str:
    """A Python expression for a folder. load_dataset refuses `.`, and takes a bare `text` or `json` for its loader."""
    if posixpath.normpath(path) == ".":
        return _HERE
    return repr(path if "/" in path else f"./{path}")


class _RowGroupReader(BlockReader):
    def __init__(self, file: io.BufferedReader) -> None:
        import pyarrow.parquet

        self._file = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True)
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self.first_samples = offsets_of([group.num_rows for group in groups])
        self.schema = self._file.schema_arrow

    def read(self, block: int) -> "pyarrow.RecordBatch":
        (batch,) = self._file.read_row_group(block, use_threads=False).combine_chunks().to_batches()
        return batch
