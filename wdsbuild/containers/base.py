"""What a container is: a way to keep samples in files, for some trainer to read."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import msgspec
import numpy as np

from wdsbuild import storage
from wdsbuild.containers.layout import Layout
from wdsbuild.errors import BadData
from wdsbuild.rows import Array, Rows, offsets_of
from wdsbuild.storage.base import Bytes, Sink


def key_of(sample: int) -> str:
    """The name of a sample, by its number within its split."""
    return f"sample_{sample:012d}"


class Shard(msgspec.Struct, omit_defaults=True):
    """A shard's entry in the manifest."""

    name: str
    samples: int
    bytes: int
    sha256: str
    content_xxh3: str
    """Of the uncompressed content. It is the same with any compressor."""
    index_xxh3: str = ""
    """Of its index file, if it has one."""
    content_bytes: int = 0
    """Its size before compression, if its readers need that."""
    source: int | None = None
    """If the trainer mixes: the entry of the manifest's `sources` whose documents it holds."""
    weight: float = 0
    """If the trainer mixes, for train: the share of all tokens that are to be drawn from it."""


@dataclass(frozen=True)
class ShardTarget:
    """A shard that is to be written."""

    folder: str
    stem: str
    """The start of the names of its split's shards, such as `train-`."""
    number: int
    first_sample: int
    layout: Layout
    block_samples: int


@dataclass(frozen=True)
class StoredSplit:
    """A split whose shards have been written to the folder `url`."""

    url: str
    name: str
    layout: Layout
    block_samples: int
    shards: Sequence[Shard]
    dataset_hash: str = ""
    """Of the shards of all the dataset's splits. It names the caches of readers that go by paths alone."""

    @cached_property
    def first_samples(self) -> Array:
        """Each shard's first sample, and then the end."""
        return offsets_of([shard.samples for shard in self.shards])

    @property
    def samples(self) -> int:
        return int(self.first_samples[-1])

    def shard_url(self, shard: int) -> str:
        return storage.join(self.url, self.shards[shard].name)


@dataclass(frozen=True)
class Container(ABC):
    """A subclass gives `ending`, `write_shard` and `read_shard`. The rest suits a plain file for each shard."""

    format: str
    compression: str

    title = "Shards"
    """The heading of the dataset's card."""
    tags: ClassVar[tuple[str, ...]] = ("wdsbuild",)
    suits_load_dataset = False
    """Whether `datasets.load_dataset` reads its shards, so that the card lists them."""
    has_split_folders = False
    """Whether each split's files lie in a folder of the split's name."""
    shard_overhead = 0
    """The bytes that a shard takes besides its samples."""
    default_shard_bytes: ClassVar[int | None] = None
    """Stands for --max-size if no option sizes the shards. With None, there are enough for loaders to share out."""
    default_least_shards: ClassVar[int] = 1
    """If no option sizes the shards, even a small split gets so many. For readers that share out whole shards."""
    most_shard_bytes: ClassVar[int | None] = None
    """A larger shard cannot be written."""
    most_shards: ClassVar[int | None] = None
    """Its readers cannot open a split that has more."""
    trainer_mixes = False
    """Whether its readers apply a mix's weights. Then each source is written once, in shards of its own."""
    masks_first_tokens = False
    """Whether the masks that it stores leave out each segment's first token. The ledger counts what is stored."""
    replacement_warning: ClassVar[str | None] = None
    """What a user who replaces a dataset must know."""

    # Sizing

    def sample_bytes(self, layout: Layout, lengths: Array) -> Array:
        """The room that samples of these lengths take before compression, at most."""
        return lengths * layout.token_bytes

    def block_samples(self, layout: Layout, typical_length: int) -> int:
        """How many samples are read together."""
        return 1

    # Naming

    @property
    @abstractmethod
    def ending(self) -> str:
        """What follows a shard's number in its name."""

    def stem(self, split: str, prefix: str | None) -> str:
        """The start of the names of a split's shards."""
        folder = f"{split}/" if self.has_split_folders else ""
        dash = "-" if prefix and prefix[-1].isalnum() else ""
        return f"{folder}{prefix or ''}{dash}{split}-"

    def folders(self, splits: Sequence[str]) -> list[str]:
        """The folders that it makes in a dataset with these splits."""
        return list(splits) if self.has_split_folders else []

    def shard_name(self, stem: str, number: int) -> str:
        return f"{stem}{number:06d}{self.ending}"

    def files_of(self, shard_name: str) -> list[str]:
        """All the files that make a shard. Each has the shard's number in its name."""
        return [shard_name]

    def side_file_names(self, split: str) -> list[str]:
        """All that `side_files`, `evaluation_lists` and `index_files` may give for a split of this name."""
        return []

    def cache_patterns(self, stem: str) -> list[str]:
        """Regular expressions for the files and folders that readers leave by the shards. --overwrite removes them."""
        return []

    def location_warnings(self, location: str) -> Iterable[str]:
        """Why its readers could not use side files that name this folder."""
        return ()

    # Writing

    @abstractmethod
    def write_shard(self, target: ShardTarget, samples: Iterable[Rows]) -> Shard:
        """Write the shard's files. They need not be synced. If `samples` raises, none may appear."""

    def side_files(self, split: StoredSplit) -> dict[str, bytes]:
        """Lists of a split's shards. `split.url` is where the trainer sees the folder."""
        return {}

    def evaluation_lists(self, split: StoredSplit) -> dict[str, bytes]:
        """As `side_files`, for a trainer that reads a held-out split exactly once."""
        return {}

    def index_files(self, splits: Sequence[StoredSplit]) -> dict[str, bytes]:
        """The files without which readers cannot open the shards. They hold no URL."""
        return {}

    def loading_lines(self, split: StoredSplit) -> list[str]:
        """Python that opens this very split."""
        return []

    def contents(self, layout: Layout) -> list[str]:
        """The names under which a reader finds the parts of a sample."""
        return list(layout.columns)

    # Reading back

    @abstractmethod
    def read_shard(self, split: StoredSplit, shard: int) -> Iterator[Rows]:
        """All of a shard's samples. It checks all that can be checked, and raises BadData or DamagedError."""

    def read_sample(self, split: StoredSplit, sample: int) -> Rows:
        shard = int(np.searchsorted(split.first_samples, sample, "right")) - 1
        within = sample - int(split.first_samples[shard])
        return Rows.concat(list(self.read_shard(split, shard))).slice(within, within + 1)

    def is_present(self, folder: str, shard: Shard) -> bool:
        """Whether nothing is wrong with a shard that shows without reading it."""
        entry = storage.stat(storage.join(folder, shard.name))
        return entry is not None and entry.size == shard.bytes

    def is_whole(self, folder: str, shard: Shard) -> bool:
        """Whether a resume may keep a shard. On a local disk, a power cut may have torn one that was not yet synced."""
        if not self.is_present(folder, shard):
            return False
        if not storage.is_local(folder):
            return True
        with storage.open_seekable(storage.join(folder, shard.name), shard.bytes) as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == shard.sha256


# A shard's file, written and read with its checksum.


class HashedFile:
    """Counts and hashes what is written to it."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self.sha256 = hashlib.sha256()
        self.size = 0

    def write(self, data: Bytes) -> int:
        self._sink.write(data)
        self.sha256.update(data)
        written = memoryview(data).nbytes
        self.size += written
        return written


@contextmanager
def create_hashed(folder: str, name: str) -> Iterator[HashedFile]:
    """The file appears only if the block ends well."""
    with storage.create(storage.join(folder, name), durable=False) as sink:
        yield HashedFile(sink)


def checked_stream(split: StoredSplit, shard: int) -> Iterator[bytes]:
    """A shard's stored bytes. Raises BadData at the end, if they are not those that the manifest describes."""
    sha256 = hashlib.sha256()
    size = 0
    for portion in storage.stream(split.shard_url(shard)):
        sha256.update(portion)
        size += len(portion)
        yield portion
    if (size, sha256.hexdigest()) != (split.shards[shard].bytes, split.shards[shard].sha256):
        raise BadData("its size or checksum is not the manifest's")
