"""Hugging Face datasets, streamed: `hf:NAME[:CONFIG[:SPLIT]][@REVISION]`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import xxhash

from wdsbuild import storage
from wdsbuild.errors import BadData, Error, InputError, StorageError, UsageError, first_line, listing, require
from wdsbuild.read.chunks import ByteCounter, Fragment
from wdsbuild.read.files import InputFile
from wdsbuild.read.mappers import Mapper

if TYPE_CHECKING:
    import pyarrow as pa
    from datasets import IterableDataset

ROWS_AT_ONCE = 256
_MOST_PARTS = 1024

_SPEC = re.compile(r"hf:([^:@]+)(?::([^:@]*)(?::([^:@]*))?)?(?:@(.+))?")


@dataclass
class HubDataset(InputFile):
    path: str = ""
    config: str | None = None
    revision: str | None = None
    files: "IterableDataset | None" = None
    """For a part: its files, as a dataset."""

    def parts(self) -> list[InputFile]:
        """One for each of its files, or for each run of them if there are very many."""
        dataset = self._open()
        count = min(dataset.num_shards, _MOST_PARTS)
        return [replace(self, part=part, files=dataset.shard(count, part)) for part in range(count)]

    def contents(self, mapper: Mapper, counter: ByteCounter, peeking: bool) -> Iterator[Fragment]:
        from wdsbuild.read.formats import arrow_batches

        for fragment in arrow_batches.cut_record_batches(self.name, self._record_batches(mapper)):
            counter.position += fragment.size
            fragment.within = f" of part {self.part + 1} of its files" if self.part else ""
            yield fragment

    def _open(self) -> "IterableDataset":
        datasets = require("datasets", "An hf: input", "hf")
        try:
            splits = datasets.load_dataset(self.path, self.config, revision=self.revision, streaming=True)
        except Exception as error:  # The library has no base class for its errors.
            kind = InputError if isinstance(error, ValueError | FileNotFoundError) else StorageError
            reason = " ".join(str(error).split())[:500].rstrip(".")
            raise kind(f"Cannot open {self.name}: {reason}. The form is hf:NAME[:CONFIG[:SPLIT]][@REVISION].") from None
        split = self.split or (next(iter(splits)) if len(splits) == 1 else "train")
        if split not in splits:
            raise InputError(
                f"{self.name} has no split {split!r}, but {listing(splits)}. Name one as hf:NAME:CONFIG:SPLIT."
            )
        return splits[split]

    def _record_batches(self, mapper: Mapper) -> Iterator["pa.RecordBatch"]:
        from wdsbuild.read.formats import arrow_batches

        dataset = self._open() if self.files is None else self.files
        try:
            # As Arrow, so that no image or sound in another column is decoded.
            for table in dataset.with_format("arrow").iter(ROWS_AT_ONCE):
                yield from table.select(arrow_batches.used_columns(table.column_names, mapper)).to_batches()
        except (BadData, Error):
            raise
        except (ValueError, TypeError) as error:
            raise BadData(f"`datasets` cannot read it ({first_line(error)}). Try its files instead") from None
        except Exception as error:
            raise StorageError(f"Cannot read {self.name}: {first_line(error)}. Run the same command again.") from None


def is_hub_name(text: str) -> bool:
    return text.startswith("hf:") and not text.startswith("hf://")


def hub_dataset(text: str) -> HubDataset:
    """The dataset that `text` names, pinned to the commit that it is at now."""
    match = _SPEC.fullmatch(text)
    if not match:
        raise UsageError(f"{text} is not of the form hf:NAME[:CONFIG[:SPLIT]][@REVISION].")
    path, config, split, revision = (group or None for group in match.groups())
    assert path
    if os.path.isdir(folder := storage.absolute(path)):
        if revision:
            raise UsageError(f"{text}: a local folder has no revisions. Leave out @{revision}.")
        entries = storage.storage_of(folder).walk(folder)
        files = sorted((entry.url[len(folder) :], entry.size, entry.stamp) for entry in entries)
        path = folder
        stamp = xxhash.xxh3_64_hexdigest(ascii(files).encode())
    else:
        revision = stamp = _commit(text, path, revision)
    return HubDataset(text, stamp=stamp, portable=True, path=path, config=config, split=split, revision=revision)


def _commit(text: str, path: str, revision: str | None) -> str:
    from huggingface_hub import HfApi

    try:
        return str(HfApi().dataset_info(path, revision=revision, timeout=60).sha)
    except Exception as error:  # Which HTTP client's errors these are depends on the version.
        raise InputError(
            f"Cannot find {text} on the Hugging Face hub ({first_line(error)}). "
            "Check the name, the revision and the network; for a gated dataset, set HF_TOKEN."
        ) from None
