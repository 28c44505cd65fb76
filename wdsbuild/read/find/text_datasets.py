"""A dataset that --tokenizer none wrote, given as an input. Its manifest says which files to read, and their splits."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from wdsbuild import storage
from wdsbuild.errors import InputError, first_line, printable, redact
from wdsbuild.fingerprints import checksum_of
from wdsbuild.read.files import StoredFile
from wdsbuild.read.find.tree import LeftOut

SHARD_NAME = re.compile(r"(?P<stem>.*-)(?P<number>\d{6})(?P<ending>\.(tar|tar\.gz|parquet|arrow|mds|mds\.zstd))")

_NEWEST_VERSION = 2


# The few keys of manifest.json that reading needs. dataset/manifest.py has them all.


class _Shard(msgspec.Struct):
    name: str
    bytes: int
    sha256: str


class _Split(msgspec.Struct):
    samples: int
    shards: list[_Shard]
    subset_of: str | None = None


class _Manifest(msgspec.Struct):
    format_version: int
    recipe: dict[str, Any]
    tokenizer: dict[str, Any] | None
    splits: dict[str, _Split]
    xxh3: str | None = None


@dataclass(frozen=True)
class TextDataset:
    url: str
    splits: dict[str, _Split]
    is_cut: bool
    """Whether its samples are runs of characters, and no documents."""

    @classmethod
    def at(cls, folder: str) -> "TextDataset | None":
        """The finished dataset in `folder`, or None if that is one of tokens."""
        try:
            content = msgspec.json.decode(storage.read(storage.join(folder, "manifest.json")))
            manifest = msgspec.convert(content, _Manifest)
        except (ValueError, RecursionError) as error:
            raise _damaged(folder, f"its manifest cannot be read ({first_line(error)})") from None
        if manifest.tokenizer:
            return None
        if manifest.format_version > _NEWEST_VERSION:
            raise InputError(f"The dataset {redact(folder)} is of a later release of wdsbuild. Upgrade wdsbuild.")
        if manifest.xxh3 not in (None, checksum_of(content)):
            raise _damaged(folder, "its manifest fails its checksum")
        names = (shard.name for split in manifest.splits.values() for shard in split.shards)
        if any({"", ".."} & set(name.split("/")) for name in names):
            raise _damaged(folder, "its manifest names a file outside it")
        return cls(folder, manifest.splits, bool(manifest.recipe.get("concat_text")))

    def files(self, name: str, only: str | None = None) -> Iterator[StoredFile]:
        """The shards of all the splits but subsets, or `only` of one. `name` is what the user calls the folder."""
        for split, listed in self.splits.items():
            if split == only or not (only or listed.subset_of):
                urls = [storage.join(self.url, shard.name) for shard in listed.shards]
                for shard, entry in zip(listed.shards, storage.map_stats(self.url, storage.stat, urls)):
                    if entry is None:
                        raise _damaged(self.url, f"{shard.name} is missing")
                    shown = storage.join(name, shard.name) if storage.scheme(name) else posixpath.join(name, shard.name)
                    file = StoredFile(printable(redact(shown)), entry.url, entry.size, entry.stamp, portable=True)
                    self._mark(file, split, shard)
                    yield file

    def sift(self, files: Sequence[StoredFile]) -> LeftOut:
        """Give the shards among some of its files their splits, and leave out what would repeat or describe them."""
        shards = {shard.name: (split, shard) for split, listed in self.splits.items() for shard in listed.shards}
        by_path = {self._path_of(file.entry.url): file for file in files}
        reached = {shards[path][0] for path in by_path if path in shards}
        # A subset is the start of its origin, so the longest of those that were reached holds the others.
        by_length = sorted(reached, key=lambda split: (self.splits[split].samples, self._origin(split) == split, split))
        longest = {self._origin(split): split for split in by_length}
        for path, file in by_path.items():
            if path in shards:
                split, shard = shards[path]
                self._mark(file, split, shard)
                if (whole := longest[self._origin(split)]) != split:
                    yield file.entry.url, f"a subset of {whole}"
            elif reached and "/" in path:
                yield file.entry.url, "no shard of its dataset"

    def _origin(self, split: str) -> str:
        return self.splits[split].subset_of or split

    def _path_of(self, url: str) -> str:
        if storage.is_http(url):
            return unquote(urlsplit(url).path).removeprefix(unquote(urlsplit(self.url).path)).lstrip("/")
        return url.removeprefix(self.url).lstrip("/")

    def _mark(self, file: StoredFile, split: str, shard: _Shard) -> None:
        if file.size not in (None, shard.bytes):
            raise _damaged(self.url, f"{shard.name} has {file.size:,} bytes, and not {shard.bytes:,}")
        file.split = self._origin(split)
        file.sha256 = shard.sha256


def _damaged(folder: str, fault: str) -> InputError:
    return InputError(f"The dataset {redact(folder)} is damaged: {fault}. Copy or build it again.")


def as_ranges(names: Sequence[str]) -> list[str]:
    """Inputs that stand for just these shards. A pattern could reach other splits, and does not work over HTTP.

    >>> as_ranges(["a/train-000000.tar", "a/train-000001.tar", "a/train-000005.tar"])
    ['a/train-{000000..000001}.tar', 'a/train-000005.tar']
    """

    def run_of(item: tuple[int, str]) -> object:
        shard = SHARD_NAME.fullmatch(item[1])
        return (shard["stem"], shard["ending"], int(shard["number"]) - item[0]) if shard else item

    inputs = []
    for _, run in groupby(enumerate(names), run_of):
        own = [name for _, name in run]
        first, last = SHARD_NAME.fullmatch(own[0]), SHARD_NAME.fullmatch(own[-1])
        if first and last and len(own) > 1 and not re.search("[{}]", own[0]):
            own = [f"{first['stem']}{{{first['number']}..{last['number']}}}{first['ending']}"]
        inputs += own
    return inputs
