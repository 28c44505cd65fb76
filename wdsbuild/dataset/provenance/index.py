"""provenance/index.json. Unlike the manifest, it depends on the names of the inputs and on how they were divided."""

from collections.abc import Iterator, Sequence
from functools import partial

import msgspec
import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.dataset.manifest import Manifest, pretty
from wdsbuild.dataset.provenance import funnel
from wdsbuild.errors import BadData, DamagedError, Error, NotFoundError, UsageError
from wdsbuild.fingerprints import digest
from wdsbuild.options.table import TRAIN
from wdsbuild.rows import Array
from wdsbuild.storage.sealed import decode_checked, with_checksum

PROVENANCE_VERSION = 2

FOLDERS = ("documents", "provenance")
INDEX = "provenance/index.json"
DOCUMENTS = "documents/records-{:06d}.parquet"
PIECES = "provenance/pieces-{:06d}.parquet"
HASHES = "provenance/hashes-{:06d}.bin"
SIGNATURES = "provenance/signatures-{:06d}.bin"
IDS = "provenance/ids-{:06d}.parquet"
NUMBERED_FILES = (DOCUMENTS, PIECES, HASHES, SIGNATURES, IDS)


class Checksum(msgspec.Struct, array_like=True, omit_defaults=True):
    bytes: int
    xxh3: str
    tail: tuple[int, str] | None = None
    """For a table, since version 2: the offset and the XXH3-64 of its page checksums and its footer."""

    @classmethod
    def of(cls, data: "memoryview") -> "Checksum":
        return cls(len(data), xxhash.xxh3_64_hexdigest(data))


class Volume(msgspec.Struct):
    """Some records in a row of one source. The volume's number is in the names of its files."""

    source: int
    first_row: int
    """How many records come before it, in all sources."""
    samples: dict[str, tuple[int, int]]
    """By split, the first and the last of its source's packed samples that it has a piece of."""
    documents: Checksum
    pieces: Checksum
    hashes: Checksum
    signatures: Checksum | None = None
    """Only with --near-dedup."""
    train_ranges: list[tuple[int, int]] = []
    """As `samples` for train, but for each run of its uses. Empty if there is just one."""

    def may_have(self, split: str, samples: Array) -> Array:
        """For each of its source's packed samples, whether it lies in a range that the volume has pieces in."""
        ranges = (self.train_ranges if split == TRAIN else None) or [self.samples.get(split, (0, -1))]
        is_in: Array = np.any([(first <= samples) & (samples <= last) for first, last in ranges], axis=0)
        return is_in


class Link(msgspec.Struct):
    """A dataset that this one went on from, directly or through another."""

    name: str
    place: str
    """Its URL, or on a local disk its path from this dataset's folder."""
    shards: str
    """As in its own index."""


class SampleOrder(msgspec.Struct, omit_defaults=True):
    """How a split's samples follow from the packed samples of its sources."""

    origin: str
    """The split whose samples these are: its own name, unless it is a subset."""
    sources: list[int]
    available: list[int]
    quotas: list[int]
    """For each of `sources`, how many packed samples it has, and how many it gives. They differ only in version 1."""
    shuffle_seed: int | None
    interleaved: bool = True
    """If not, the sources follow one another."""


class Index(msgspec.Struct):
    shards: str
    """A hash of the shards' content, so that the index of another dataset is not taken for this one's."""
    splits: dict[str, SampleOrder]
    volumes: list[Volume]
    ids: list[Checksum]
    """The tables of ids. There are none without --id-key."""
    earlier: list[Link] = []
    templates: list[str] = []
    """A fingerprint of each way in which its examples were rendered."""

    @property
    def files(self) -> dict[str, Checksum]:
        files = {IDS.format(number): checksum for number, checksum in enumerate(self.ids)}
        for number, volume in enumerate(self.volumes):
            files[DOCUMENTS.format(number)] = volume.documents
            files[PIECES.format(number)] = volume.pieces
            files[HASHES.format(number)] = volume.hashes
            if volume.signatures:
                files[SIGNATURES.format(number)] = volume.signatures
        return files


def shards_hash(manifest: Manifest) -> str:
    return digest([shard.content_xxh3 for shard in manifest.shards])


def encode(index: Index) -> bytes:
    return pretty(with_checksum("index", index))


def load(folder: str, manifest: Manifest) -> Index:
    """Raises UsageError if the dataset has no provenance."""
    if manifest.provenance_version is None:
        raise UsageError(
            f"{folder} has no provenance, since an older release built it. Build it again with --overwrite, and "
            "with the steps in CHANGELOG.md that keep its samples."
        )
    try:
        return _read(folder, manifest)
    except BadData as fault:
        raise damaged(folder, INDEX, fault) from None


def damaged(folder: str, name: str, fault: object) -> DamagedError:
    return DamagedError(f"{storage.join(folder, name)} is damaged: {fault}. Copy or build the dataset again.")


def read_whole(folder: str, name: str, checksum: Checksum) -> bytes:
    """One of the index's files. Raises BadData if it is not as it was written."""
    try:
        data = storage.read(storage.join(folder, name))
    except NotFoundError:
        raise BadData("it is missing") from None
    if len(data) != checksum.bytes or xxhash.xxh3_64_hexdigest(data) != checksum.xxh3:
        raise BadData("it fails its checksum")
    return data


def problems(folder: str, manifest: Manifest, *, thorough: bool) -> Iterator[tuple[str, str]]:
    """The name and the fault of each damaged file. Unless the check is `thorough`, only sizes are compared."""
    if manifest.provenance_version is None:
        return
    try:
        files = _read(folder, manifest).files
    except BadData as fault:
        yield INDEX, str(fault)
        return
    faults = storage.map_reads(folder, partial(_fault, folder, thorough), list(files.items()))
    yield from ((name, fault) for name, fault in zip(files, faults) if fault)
    if thorough:
        try:
            funnel.load(folder)
        except BadData as fault:
            yield funnel.FUNNEL, str(fault)
    if thorough and not storage.is_http(folder):
        yield from _strays(folder, list(files))


def _read(folder: str, manifest: Manifest) -> Index:
    if manifest.provenance_version not in range(1, PROVENANCE_VERSION + 1):
        raise Error(f"{folder} has provenance of version {manifest.provenance_version}. Upgrade wdsbuild to read it.")
    try:
        index = decode_checked(storage.read(storage.join(folder, INDEX)), "index", Index)
    except NotFoundError:
        raise BadData("it is missing") from None
    if index.shards != shards_hash(manifest):
        raise BadData("it belongs to another dataset")
    return index


def _fault(folder: str, thorough: bool, file: tuple[str, Checksum]) -> str | None:
    name, checksum = file
    if not thorough:
        entry = storage.stat(storage.join(folder, name))
        return None if entry and entry.size == checksum.bytes else "it is missing or has another size"
    try:
        read_whole(folder, name, checksum)
    except BadData as fault:
        return str(fault)
    return None


def _strays(folder: str, listed: Sequence[str]) -> Iterator[tuple[str, str]]:
    present = {f"documents/{name}" for name in storage.children(storage.join(folder, "documents"))}
    for name in sorted(present.difference(listed)):
        if name.endswith(".parquet"):
            yield name, "it is not in the index, but would be read as a part of the table"
