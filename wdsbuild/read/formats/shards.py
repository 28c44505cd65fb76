"""The tar and MDS shards that --tokenizer none writes. A sample is a record, whose text is read exactly as it is."""

import math
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import msgspec
import numpy as np

from wdsbuild.errors import BadData, first_line
from wdsbuild.read.chunks import CHUNK_BYTES, RECORD_OVERHEAD, Fragment
from wdsbuild.read.formats.base import Format, OpenFile
from wdsbuild.read.mappers import TOKENIZED
from wdsbuild.read.unwrap.archives import tar_members

TEXT_TAR_HEAD = re.compile(rb"sample_\d{12}\.txt\0+0000644\0(0000000\0){2}\d{11}\x00{1}0{11}\0")
"""The header of our first member, which has no owner and no time."""
MDS_NAME = re.compile(r"-\d{6,}\.mds(\.zstd)?$")

from_json = msgspec.json.Decoder(float_hook=float).decode
"""Reads what `to_json` writes."""


def to_json(value: object) -> bytes:
    """A text's fields, or one of them. JSON has no infinity, so that is a number which readers round to it.

    >>> to_json({"perplexity": math.inf}), from_json(b"-1e999")
    (b'{"perplexity":1e999}', -inf)
    """
    data = msgspec.json.encode(value)
    if b"null" not in data:  # msgspec writes an infinity as that.
        return data
    if isinstance(value, Mapping):
        return msgspec.json.encode({name: _INFINITIES.get(own, own) for name, own in value.items()})
    return msgspec.json.encode(_INFINITIES.get(value, value))


_INFINITIES: dict[object, msgspec.Raw] = {math.inf: msgspec.Raw(b"1e999"), -math.inf: msgspec.Raw(b"-1e999")}

_Sample = tuple[bytes | None, bytes]
"""Its text in UTF-8, if it has one, and all else as JSON."""


@dataclass(slots=True)
class ShardSamples(Fragment):
    samples: list[_Sample]
    first: int

    def place(self, index: int) -> str:
        return f"{self.name}, sample {self.first + index}"

    def records(self, text_key: str | None) -> Iterator[tuple[int, object]]:
        return enumerate(_record(text, rest) for text, rest in self.samples)


def _record(text: bytes | None, rest: bytes) -> object:
    try:
        return from_json(rest) if text is None else {"text": text.decode(), **from_json(rest)}
    except (ValueError, TypeError, RecursionError) as error:
        return BadData(f"the sample is damaged ({first_line(error)}). Copy the shard again")


def _fragments(name: str, samples: Iterable[_Sample]) -> Iterator[ShardSamples]:
    fragment = ShardSamples(name, 0, [], first=1)
    for text, rest in samples:
        fragment.samples.append((text, rest))
        fragment.size += len(text or b"") + len(rest) + RECORD_OVERHEAD
        if fragment.size >= CHUNK_BYTES:
            yield fragment
            fragment = ShardSamples(name, 0, [], fragment.first + len(fragment.samples))
    if fragment.samples:
        yield fragment


def _tar_samples(file: OpenFile) -> Iterator[_Sample]:
    members = ((*path.partition(".")[::2], b"".join(data or ())) for path, data in tar_members(file.stream, _any_name))
    for _, sample in groupby(members, lambda member: member[0]):
        by_suffix = {suffix: data for _, suffix, data in sample}
        yield by_suffix.get("txt"), by_suffix.get("json", b"{}")


def _any_name(path: str) -> None:
    """Our shards hold no other tool's folders."""


class _MdsSettings(msgspec.Struct):
    column_names: list[str]
    column_encodings: list[str]


def _mds_samples(file: OpenFile) -> Iterator[_Sample]:
    """containers/mds/container.py describes the file."""

    def read(size: int) -> bytes:
        if size < 0:
            raise BadData("its samples' offsets are out of order. Copy it again")
        return b"".join(file.stream.exactly(size))

    count = int.from_bytes(read(4), "little")
    offsets = np.frombuffer(read(4 * (count + 1)), "<u4").tolist()
    try:
        settings = msgspec.json.decode(read(offsets[0] - 4 * (count + 2)), type=_MdsSettings)
    except (msgspec.DecodeError, UnicodeError):
        raise BadData("its head is not that of an MDS shard. Copy it again") from None
    names = settings.column_names
    if names in (["tokens"], ["turns"]):
        raise BadData(f"this is a shard of tokens, with no text. {TOKENIZED}")
    is_raw = names == ["record"]
    if not is_raw and (names[:1] != ["text"] or settings.column_encodings != ["str"] + ["json"] * (len(names) - 1)):
        raise BadData("of MDS shards, only those that wdsbuild wrote can be read. Convert it to JSON Lines or Parquet")
    for start, stop in pairwise(offsets):
        first, *others = mds_values(memoryview(read(stop - start)), len(names))
        fields = msgspec.json.encode(dict(zip(names[1:], map(msgspec.Raw, others))))
        yield (None, bytes(first)) if is_raw else (bytes(first), fields)
    if file.stream.some():
        raise BadData("it goes on past its last sample. Copy it again")


def mds_values(sample: memoryview, columns: int) -> Sequence[memoryview]:
    """The value of each column of an MDS sample, which starts with their sizes."""
    head = 4 * columns
    edges = [head]
    for size in struct.unpack_from(f"<{columns}I", sample) if len(sample) >= head else ():
        edges.append(edges[-1] + size)
    if edges[-1] != len(sample):
        raise BadData("a sample does not have the size that it states")
    return [sample[start:stop] for start, stop in pairwise(edges)]


TEXT_TAR = Format(name="text shard", suffixes=(), cut=lambda file: _fragments(file.name, _tar_samples(file)))
MDS = Format(name="MDS shard", suffixes=(), cut=lambda file: _fragments(file.name, _mds_samples(file)))
