"""What lies beside and above an input's files, with few requests to the storage."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import cache

from wdsbuild import storage
from wdsbuild.errors import ForbiddenOrAbsentError, StorageError

LeftOut = Iterator[tuple[str, str]]
"""The URLs of files that must not be read, each with the reason."""


class Tree:
    """Answers from the listings of the folders that were walked, and asks the storage about the rest."""

    def __init__(self) -> None:
        self._listed: dict[str, set[str]] = {}
        self._stat = cache(_exists)
        self.partitions: dict[str, dict[str, object]] = {}
        """By URL, the partition values that a table's log has for a file."""

    def add_walk(self, folder: str, urls: Iterable[str]) -> None:
        """Record every file below `folder`."""
        for url in urls:
            while len(url) > len(folder):
                url, name = posixpath.split(url)
                known = url in self._listed
                self._listed.setdefault(url, set()).add(name)
                if known:
                    break

    @property
    def has_walks(self) -> bool:
        return bool(self._listed)

    def is_listed(self, folder: str) -> bool:
        return folder in self._listed

    def names(self, folder: str) -> set[str]:
        if folder in self._listed:
            return self._listed[folder]
        try:
            return set(storage.children(folder))
        except StorageError as error:
            _raise_unless_denied(error)
            return set()

    def has(self, folder: str, name: str) -> bool:
        if folder in self._listed:
            return name in self._listed[folder]
        return self._stat(storage.join(folder, name))

    def roots(self, urls: Iterable[str], marker: str) -> list[str]:
        """The folders above `urls` that hold `marker`."""
        parents = {posixpath.dirname(url) for url in urls}
        above = sorted({folder for parent in parents for folder in _upwards(parent)})
        unlisted = [folder for folder in above if folder not in self._listed]
        if unlisted:  # Many are asked for at once, and the answers are kept.
            storage.map_stats(unlisted[-1], lambda folder: self.has(folder, marker), unlisted)
        return [folder for folder in above if self.has(folder, marker)]


def below(folder: str, urls: Iterable[str]) -> dict[str, str]:
    """The URLs within `folder`, by their paths from there."""
    return {url[len(folder) + 1 :]: url for url in urls if url.startswith(folder + "/")}


def _upwards(folder: str) -> Iterator[str]:
    # Above hf://datasets/OWNER/NAME there are no folders to ask about.
    least_slashes = 4 if folder.startswith("hf://") else 1
    while folder.count("/") >= least_slashes and folder.strip("/"):
        yield folder
        folder = posixpath.dirname(folder)


def _exists(url: str) -> bool:
    try:
        return storage.stat(url) is not None
    except StorageError as error:
        _raise_unless_denied(error)
        return False


def _raise_unless_denied(error: StorageError) -> None:
    """A user may have the right to read some files, and none to look round them."""
    denied = re.search("(access|permission) denied", str(error), re.IGNORECASE)
    if not denied and not isinstance(error, ForbiddenOrAbsentError):
        raise error
