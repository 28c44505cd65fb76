"""Refusing inputs that may hold the same documents twice: a file beside its packed copy, or several hub configs."""

import io
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from wdsbuild import storage
from wdsbuild.errors import BadData, InputError, StorageError, listing
from wdsbuild.read import filetypes
from wdsbuild.read.chunks import ByteCounter
from wdsbuild.read.files import StoredFile, by_origin
from wdsbuild.read.find.tree import Tree
from wdsbuild.read.splits import naming_only
from wdsbuild.read.unwrap.streams import ByteReader, decompressed

_CARD = "README.md"
_CARD_BYTES = 4 << 20
_CARD_HEAD = re.compile(rb"(?:\xef\xbb\xbf)?\s*---\s*?\n(.*?)\n---", re.DOTALL)
_TAR_HEAD_BYTES = 1 << 18
_PROBED_MEMBERS = 20
_COMPARED_BYTES = 4096


def refuse_packed_copies(files: Sequence[StoredFile]) -> None:
    """Neither of a pair can be passed over instead, since unpacking may have been cut short, or the copy edited."""
    first_of: dict[str, StoredFile] = {}
    pairs = []
    for file in files:
        first = first_of.setdefault(filetypes.without_compression(file.entry.url), file)
        if first is not file:
            pairs.append((first, file))
    pairs = pairs or _unpacked_members(files)
    if pairs:
        copies = {copy.name for copy, _ in pairs}
        originals = {original.name for _, original in pairs}
        is_archive = _is_archive(pairs[0][1]) and not _is_archive(pairs[0][0])
        kept = [file for file in files if file.name not in (originals if is_archive else copies)]
        raise InputError(
            f"{pairs[0][0].name} seems to be {'unpacked from' if is_archive else 'a copy of'} {pairs[0][1].name}, "
            "so its documents would be read twice. If both are wanted, rename the first. "
            f"Otherwise name only one of each pair, as in: {naming_only(kept, files)}"
        )


def _is_archive(file: StoredFile) -> bool:
    return filetypes.named(file.entry.url).kind in (filetypes.TAR, filetypes.ZIP)


def _unpacked_members(files: Sequence[StoredFile]) -> list[tuple[StoredFile, StoredFile]]:
    """Files that have the name, the size and the start of one of an archive's first members, each with its archive."""
    archives = [file for file in files if _is_archive(file)]
    loose: dict[tuple[str, int | None], list[StoredFile]] = defaultdict(list)
    for file in files if archives else ():
        if file.size and not _is_archive(file):
            loose[posixpath.basename(file.entry.url), file.size].append(file)

    def find_copy(archive: StoredFile) -> StoredFile | None:
        # Damage is left for the reading to tell.
        with suppress(BadData, tarfile.TarError, zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError):
            for path, size, start in islice(_members(archive), _PROBED_MEMBERS):
                for file in loose.get((posixpath.basename(path), size), ()):
                    if start and storage.read(file.entry, 0, len(start)) == start:
                        return file
        return None

    copies = storage.map_reads(archives[0].entry.url, find_copy, archives) if loose else []
    return [(copy, archive) for copy, archive in zip(copies, archives) if copy]


def _members(archive: StoredFile) -> Iterator[tuple[str, int, bytes]]:
    """The path, the size and the first bytes of each of an archive's first files."""
    stream, depth = decompressed(ByteReader(archive.portions(ByteCounter(), peeking=True)), 0)
    head = stream.peek(_TAR_HEAD_BYTES)
    if filetypes.by_magic(head) == filetypes.ZIP and not depth:
        with archive.open_seekable() as file, zipfile.ZipFile(file) as zipped:
            for entry in zipped.infolist():
                if entry.file_size and not filetypes.is_clutter(entry.filename):
                    # RuntimeError is for an encrypted member, or an unknown method.
                    with suppress(RuntimeError), zipped.open(entry) as content:
                        yield entry.filename, entry.file_size, content.read(_COMPARED_BYTES)
        return
    with tarfile.open(fileobj=io.BytesIO(head), mode="r:") as tar:
        for member in tar:
            if member.isreg() and not filetypes.is_clutter(member.name):
                start = member.offset_data
                yield member.name, member.size, head[start : start + min(member.size, _COMPARED_BYTES)]


def refuse_several_configs(files: Sequence[StoredFile], passed_over: Sequence[str]) -> None:
    """Refuse a folder or a pattern whose files are not all of one config of the dataset card above them.

    A card does not say whether its configs overlap, and many do: one is a sample of another, or its cleaned version.
    """
    if len(files) < 2:
        return
    cards_met = {storage.absolute(name) for name in passed_over if name.endswith(_CARD)}
    for root in Tree().roots({posixpath.dirname(file.entry.url) + "/" for file in files}, _CARD):
        configs = _configs(storage.join(root, _CARD))
        inside = [file for file in files if file.entry.url.startswith(f"{root}/")] if configs else []
        groups = [group for found_in, group in by_origin(inside).items() if found_in]
        # A shell's `repository/*` names each folder on its own, and the card too.
        for group in [inside] if storage.join(root, _CARD) in cards_met else groups:
            paths = [file.entry.url[len(root) + 1 :] for file in group]
            if any(all(map(pattern.match, paths)) for pattern in configs.values()):
                continue
            if reached := [name for name, pattern in configs.items() if any(map(pattern.match, paths))]:
                first = [file for file, path in zip(group, paths) if configs[reached[0]].match(path)]
                raise InputError(
                    f"The files in {root} are not all of one config of its {_CARD} ({listing(reached, 5)}), "
                    "so they may repeat each other. Name the files of each config that you want as inputs of their "
                    f"own. For {reached[0]}: {naming_only(first, group)}"
                )


def _configs(card: str) -> dict[str, re.Pattern[str]]:
    """For each config of a card, the default one first, what the paths of its files match. Empty if it is no card."""
    try:
        head = _CARD_HEAD.match(storage.read(card, 0, _CARD_BYTES))
    except StorageError:
        return {}
    if not head or b"configs" not in head[1]:
        return {}
    import yaml
    from fsspec.utils import glob_translate

    try:
        configs = yaml.safe_load(head[1])["configs"]
        configs.sort(key=lambda config: not (config.get("default") or config["config_name"] == "default"))
        return {
            str(config["config_name"]): re.compile("|".join(map(glob_translate, _patterns(config))))
            for config in configs
        }
    except (yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError, RecursionError):
        return {}  # The hub cannot read it either.


def _patterns(config: dict[str, Any]) -> Iterator[str]:
    """`data_files` is a pattern, a list of them, or a list of splits whose `path` is either."""
    listed = config.get("data_files") or "**"
    for item in [listed] if isinstance(listed, str) else listed.values() if isinstance(listed, dict) else listed:
        paths = item["path"] if isinstance(item, dict) else item
        for path in [paths] if isinstance(paths, str) else paths:
            yield posixpath.normpath(posixpath.join(config.get("data_dir") or "", path))
