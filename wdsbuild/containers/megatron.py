"""Megatron's indexed dataset. A shard is PREFIX.bin, the ids of whole documents end to end, and its PREFIX.idx.

    .idx: header | each document's length, int32 | its first byte in .bin, int64 | 0, 1, ... up to the count, int64

The last array groups sequences into documents. Here each document is one sequence. All is little-endian.
"""

import os
import re
import shlex
import struct
from collections.abc import Iterable, Iterator

import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.containers.base import Container, Shard, ShardTarget, StoredSplit, checked_stream, create_hashed
from wdsbuild.containers.layout import Layout
from wdsbuild.errors import BadData, DamagedError, InputError, NotFoundError, printable
from wdsbuild.rows import IDS, Array, Rows, offsets_of

_HEADER = struct.Struct("<9sQBQQ")
"""The magic, the version, the ids' type, the number of sequences, and the number of documents plus one."""
_TYPE_CODES = {"uint16": 8, "uint32": 4}
"""Megatron has no uint32. 4 is its int32, which has the same bytes for any id."""
_LENGTH = np.dtype("<i4")
_OFFSET = np.dtype("<i8")
_LONGEST_DOCUMENT = np.iinfo(_LENGTH).max
_DOCUMENTS_AT_A_TIME = 1 << 16
_BYTES_AT_A_TIME = 1 << 20


class Megatron(Container):
    title = "Megatron indexed dataset"
    tags = ("megatron", "wdsbuild")
    ending = ".bin"
    shard_overhead = _HEADER.size + _OFFSET.itemsize
    default_shard_bytes = 4 * 10**9  # No sample of Megatron's spans two shards, and each shard adds to its start-up.
    most_shards = 32_766  # What BlendedDataset takes.
    trainer_mixes = True
    replacement_warning = (
        "Megatron knows its index cache by the files' paths, not by their content. The cache beside the shards is "
        "removed. For a --data-cache-path elsewhere, take the new name from the summary or README.md."
    )

    def sample_bytes(self, layout: Layout, lengths: Array) -> Array:
        sizes: Array = lengths * layout.token_bytes + _LENGTH.itemsize + 2 * _OFFSET.itemsize
        return sizes

    def files_of(self, shard_name: str) -> list[str]:
        return [shard_name, _index_name(shard_name)]

    def side_file_names(self, split: str) -> list[str]:
        return [_blend_name(split), _full_blend_name(split)]

    def cache_patterns(self, stem: str) -> list[str]:
        return [re.escape(stem) + r"\d{6,}"]  # GPTDataset writes PREFIX/cache/.

    def location_warnings(self, location: str) -> Iterator[str]:
        remedy = "Then run `wdsbuild index` on the new path, which rewrites the .blend files."
        if not storage.is_local(location):
            yield f"Megatron trains well only from a disk, so copy {location} to one that every node sees. {remedy}"
        elif re.search(r"\s", location):
            yield (
                f"Megatron cuts a blend at white space, so it cannot use one that names {location!r}. "
                f"Make a link to that folder under a path that has none. {remedy}"
            )

    def write_shard(self, target: ShardTarget, samples: Iterable[Rows]) -> Shard:
        name = self.shard_name(target.stem, target.number)
        content_hash = xxhash.xxh3_128()
        lengths = []
        with create_hashed(target.folder, name) as file:
            for rows in samples:
                if rows.lengths.max(initial=0) > _LONGEST_DOCUMENT:
                    raise InputError(
                        f"A document for {name} has {rows.lengths.max():,} tokens, but Megatron's index allows "
                        f"{_LONGEST_DOCUMENT:,}. Cut it, as --separator does."
                    )
                ids = np.ascontiguousarray(rows.columns[IDS], _id_type(target.layout)).data.cast("B")
                file.write(ids)
                content_hash.update(ids)
                lengths.append(rows.lengths.astype(_LENGTH))
        all_lengths = np.concatenate(lengths)
        index_hash = xxhash.xxh3_64()
        with storage.create(storage.join(target.folder, _index_name(name)), durable=False) as sink:
            for portion in _index(all_lengths, target.layout):
                sink.write(portion)
                index_hash.update(portion)
        hashes = file.sha256.hexdigest(), content_hash.hexdigest(), index_hash.hexdigest()
        return Shard(name, len(all_lengths), file.size, *hashes)

    def side_files(self, split: StoredSplit) -> dict[str, bytes]:
        """Several shards always get weights, since without them Megatron stops after one epoch."""
        prefixes = [storage.join(split.url, _prefix(shard.name)) for shard in split.shards]
        size = sum(shard.bytes for shard in split.shards)
        weights = [shard.weight or shard.bytes / max(size, 1) for shard in split.shards]
        weighted = [f"{weight:.12g} {prefix}" for weight, prefix in zip(weights, prefixes)]
        lines = weighted if len(prefixes) > 1 else prefixes
        return {_blend_name(split.name): _blend(lines)}

    def evaluation_lists(self, split: StoredSplit) -> dict[str, bytes]:
        """The blend for --full-validation, which refuses weights."""
        prefixes = (storage.join(split.url, _prefix(shard.name)) for shard in split.shards)
        return {_full_blend_name(split.name): _blend(prefixes)}

    def loading_lines(self, split: StoredSplit) -> list[str]:
        lines = ["from megatron.core.datasets.indexed_dataset import IndexedDataset"]
        if not split.shards:
            return [*lines, f"shards = []  # {split.name} is empty."]
        folder = split.url if split.url == os.curdir else storage.absolute(split.url)
        if not storage.is_local(folder):
            lines.append("# Copy the folder to a disk, and run `wdsbuild index` on the copy. From within it:")
            folder = os.curdir
        first_prefix = storage.join(folder, _prefix(split.shards[0].name))
        # All nodes see it there, and --overwrite removes it.
        cache = storage.join(first_prefix, f"megatron-cache-{split.dataset_hash}")
        stem = first_prefix.removesuffix("000000")
        lines.append(f"prefixes = [{stem!r} + f'{{number:06d}}' for number in range({len(split.shards)})]")
        lines.append("shards = [IndexedDataset(prefix) for prefix in prefixes]")
        lines.append(f"# For Megatron-LM: {_flags(folder, split.name, cache)}")
        lines.append("# That cache is named after the content. Another build's cache would give wrong samples.")
        lines.append(f"# A trainer that reads a .bin as a flat file must take its ids as {split.layout.dtype}.")
        if any(shard.weight for shard in split.shards):
            lines.append(f"# The shards hold each source once. {_blend_name(split.name)} has the mix's weights.")
        return lines

    def read_shard(self, split: StoredSplit, shard: int) -> Iterator[Rows]:
        entry = split.shards[shard]
        try:
            index = storage.read(storage.join(split.url, _index_name(entry.name)))
        except NotFoundError:
            if storage.stat(split.shard_url(shard)) is None:
                raise
            raise BadData(f"its index {_index_name(entry.name)} is missing") from None
        lengths = _checked_lengths(index, entry, split.layout)
        del index
        content_hash = xxhash.xxh3_128()
        for rows in _documents(checked_stream(split, shard), lengths, _id_type(split.layout)):
            content_hash.update(rows.columns[IDS].data)
            yield rows
        if content_hash.hexdigest() != entry.content_xxh3:
            raise BadData("its size or checksum is not the manifest's")

    def read_sample(self, split: StoredSplit, sample: int) -> Rows:
        """Three small reads. Only whole files have checksums, so this checks just that the ranges are sound."""
        shard = int(np.searchsorted(split.first_samples, sample, "right")) - 1
        within = sample - int(split.first_samples[shard])
        entry = split.shards[shard]
        index_url = storage.join(split.url, _index_name(entry.name))
        offsets_at = _HEADER.size + entry.samples * _LENGTH.itemsize
        (length,) = _read_array(index_url, _HEADER.size + within * _LENGTH.itemsize, _LENGTH, 1).tolist()
        (start,) = _read_array(index_url, offsets_at + within * _OFFSET.itemsize, _OFFSET, 1).tolist()
        id_type = _id_type(split.layout)
        if start % id_type.itemsize or not 0 <= start < start + length * id_type.itemsize <= entry.bytes:
            raise _damaged(index_url, f"it gives document {within:,} no range of {entry.name}")
        return Rows({IDS: _read_array(split.shard_url(shard), start, id_type, length)}, np.array([length]))

    def is_present(self, folder: str, shard: Shard) -> bool:
        index = storage.stat(storage.join(folder, _index_name(shard.name)))
        return index is not None and index.size == _index_bytes(shard.samples) and super().is_present(folder, shard)

    def is_whole(self, folder: str, shard: Shard) -> bool:
        if not super().is_whole(folder, shard):
            return False
        if not storage.is_local(folder):
            return True
        return xxhash.xxh3_64_hexdigest(storage.read(storage.join(folder, _index_name(shard.name)))) == shard.index_xxh3


def _prefix(shard_name: str) -> str:
    return shard_name.removesuffix(".bin")


def _index_name(shard_name: str) -> str:
    return f"{_prefix(shard_name)}.idx"


def _blend_name(split: str) -> str:
    return f"{split}.blend"


def _full_blend_name(split: str) -> str:
    return f"{split}.full.blend"


def _blend(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def _id_type(layout: Layout) -> np.dtype[np.generic]:
    return np.dtype(layout.dtype).newbyteorder("<")


def _flags(folder: str, split: str, cache: str) -> str:
    """Megatron-LM's flags for training on all of a split, on one line."""
    blend = storage.join(folder, _blend_name(split))
    flags = shlex.join(["--data-args-path", blend, "--split", "100,0,0", "--data-cache-path", cache])
    return printable(flags).replace("\n", "\\n")


def _index_bytes(documents: int) -> int:
    return _HEADER.size + documents * _LENGTH.itemsize + (2 * documents + 1) * _OFFSET.itemsize


def _index(lengths: Array, layout: Layout) -> Iterator[bytes]:
    """The .idx of documents with these lengths, in portions."""
    count = len(lengths)
    step = _DOCUMENTS_AT_A_TIME
    yield _HEADER.pack(b"MMIDIDX", 1, _TYPE_CODES[layout.dtype], count, count + 1)
    for first in range(0, count, step):
        yield lengths[first : first + step].tobytes()
    position = 0
    for first in range(0, count, step):
        offsets = position + offsets_of(lengths[first : first + step]) * layout.token_bytes
        position = int(offsets[-1])
        yield offsets[:-1].astype(_OFFSET).tobytes()
    for first in range(0, count + 1, step):
        yield np.arange(first, min(first + step, count + 1), dtype=_OFFSET).tobytes()


def _checked_lengths(index: bytes, shard: Shard, layout: Layout) -> Array:
    """The documents' lengths. Raises BadData unless `index` is just what we would write for them."""
    fault = BadData(f"its index {_index_name(shard.name)} does not match the manifest")
    if (len(index), xxhash.xxh3_64_hexdigest(index)) != (_index_bytes(shard.samples), shard.index_xxh3):
        raise fault
    lengths = np.frombuffer(index, _LENGTH, shard.samples, _HEADER.size).copy()
    if lengths.min() < 1 or int(lengths.sum(dtype=np.int64)) * layout.token_bytes != shard.bytes:
        raise fault
    position = 0
    for portion in _index(lengths, layout):
        if not index.startswith(portion, position):
            raise fault
        position += len(portion)
    return lengths


def _documents(portions: Iterable[bytes], lengths: Array, id_type: np.dtype[np.generic]) -> Iterator[Rows]:
    """The documents of a .bin, some at a time. `portions` is read to its end."""
    offsets = offsets_of(lengths) * id_type.itemsize
    held = bytearray()
    first = 0
    position = 0
    for portion in portions:
        if first == len(lengths):
            continue  # The file is too long, which `portions` tells at its end.
        held += portion
        position += len(portion)
        if position >= max(offsets[first + 1], min(offsets[first] + _BYTES_AT_A_TIME, offsets[-1])):
            last = int(np.searchsorted(offsets, position, "right")) - 1
            size = int(offsets[last] - offsets[first])
            yield Rows({IDS: np.frombuffer(held[:size], id_type)}, lengths[first:last].astype(np.int64))
            del held[:size]
            first = last


def _read_array(url: str, start: int, dtype: np.dtype[np.generic], count: int) -> Array:
    data = storage.read(url, start, start + count * dtype.itemsize)
    if len(data) < count * dtype.itemsize:
        raise _damaged(url, "it is cut short")
    return np.frombuffer(data, dtype)


def _damaged(url: str, fault: str) -> DamagedError:
    return DamagedError(f"{url} is damaged: {fault}. Copy it again, or build with --overwrite.")
