"""The files that --include takes from folders and archives. No rule for folders of data applies to them."""

import os
import posixpath
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from wdsbuild import storage
from wdsbuild.errors import BadData, InputError, StorageError, UsageError, listing
from wdsbuild.options.table import Reading
from wdsbuild.read.code import (
    EARLIER_BUILD,
    CodeFile,
    LeftOutFiles,
    in_tree_order,
    is_below,
    shown,
    why_left_out,
)
from wdsbuild.read.files import InputFile
from wdsbuild.read.find.hub import is_hub_name
from wdsbuild.read.find.ours import StoreFolder, is_store, marks_a_build
from wdsbuild.read.find.paths import as_file, identity, named_entries, natural, within
from wdsbuild.read.formats.plaintext import cuts
from wdsbuild.read.globs import HIDDEN, Globs, is_in_git
from wdsbuild.storage.base import Entry

_UNREADABLE = "unreadable"
_FOR_ONE_SOURCE = "In a mix, set include in the table of the source that it is for."


class _Listed(NamedTuple):
    """A file below a folder."""

    path: str
    """From that folder, as the storage spells it."""
    is_link: bool = False
    fault: str | None = None
    """The reason, if it cannot be read."""
    entry: Entry | None = None
    """If the listing gives it."""


def find_code(given: object, reading: Reading, exclude: Sequence[str] = ()) -> list[InputFile]:
    """The files in reading order. Nothing in the folders of `exclude` is read or counted."""
    if cuts(reading.separator):
        raise UsageError(
            "--include reads each file whole, and --separator would cut it. Leave one out. "
            "In a mix, set each in the table of the source that it is for."
        )
    if reading.text_key != "text":
        raise UsageError(
            f'--include gives the field "text", and --text-key names "{reading.text_key}". Leave one out. '
            "In a mix, set each in the table of the source that it is for."
        )
    names = _names(given)
    named = [(name, entry) for own in storage.map_stats(names[0], named_entries, names) for name, entry in own]
    stores = {name for name, entry in named if entry.is_folder and is_store(entry.url)}
    has_several_folders = len({entry.url for name, entry in named if entry.is_folder and name not in stores}) > 1
    finder = _Finder(reading, exclude)
    for name, entry in named:
        if name in stores:
            finder.files.append(StoreFolder.at(name, entry.url))
        elif not entry.is_folder:
            finder.add_file(name, entry)
        elif not within(entry.url, exclude):
            # Several folders are each a repository, as in an archive of them.
            finder.add_folder(name, entry.url, storage.basename(entry.url) if has_several_folders else "")
        elif len(named) == 1:
            raise UsageError(f"The input {name} is, or is inside, the output or work folder. Choose another --out.")
    if len(stores) < len(named):
        finder.refuse_unmatched(listing(map(shown, names), 3))
        finder.files.append(LeftOutFiles("files left out", None, 0, "counted", True, finder.left_out))
    return finder.files


def _names(given: object) -> list[str]:
    """Paths and URLs. A set or a generator of them is sorted, since its order differs between machines."""
    items = iter(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]
    names = []
    for item in items:
        if not isinstance(item, str | os.PathLike) or is_hub_name(str(item)):
            raise UsageError(
                f"--include chooses the files of folders and archives, and this input has none. {_FOR_ONE_SOURCE}"
            )
        names.append(os.fsdecode(item))
    if not names:
        raise InputError("The list of inputs is empty. Name folders or archives.")
    return names if isinstance(given, list | tuple) else sorted(names, key=natural)


class _Finder:
    """Gathers one source's files."""

    def __init__(self, reading: Reading, exclude: Sequence[str]) -> None:
        self._globs = Globs(reading.include)
        self._encoding = reading.encoding
        self._exclude = {identity(folder) for folder in exclude}
        self._seen: set[str] = set()
        self._unmatched = [Globs((pattern,)) for pattern in reading.include]
        self._hidden: dict[Globs, str] = {}
        self._example = ""
        self.files: list[InputFile] = []
        self.left_out: list[tuple[str, str, str]] = []

    def add_file(self, name: str, entry: Entry) -> None:
        if self._is_new(identity(entry.url)):
            self.files.append(self._file(name, entry, ""))
        else:
            self.left_out.append((name, _as_text(storage.basename(entry.url)), "already_read"))

    def add_folder(self, name: str, url: str, top: str) -> None:
        """`top` is the start of its files' paths."""
        real = identity(url)
        listed = sorted(_listing(url, real, self._exclude), key=lambda one: in_tree_order(_as_text(one.path)))
        builds = {posixpath.dirname(one.path) for one in listed if _marks_a_build(url, one)}
        wanted = []
        for one in listed:
            path = _as_text(posixpath.join(top, one.path))
            if not self._is_new(f"{real}/{one.path}"):
                reason: str | None = "already_read"
            elif is_below(one.path, builds):
                reason = EARLIER_BUILD
            else:
                reason = one.fault or why_left_out(path, self._globs, one.is_link)
            if not (one.is_link or reason == EARLIER_BUILD):
                self._note(path)
            if reason:
                self.left_out.append((posixpath.join(name, one.path), path, reason))
            else:
                wanted.append(one)
        for one, entry in zip(wanted, storage.map_stats(url, partial(_entry, url), wanted)):
            path = _as_text(posixpath.join(top, one.path))
            if entry is None:
                self.left_out.append((posixpath.join(name, one.path), path, _UNREADABLE))
            else:
                self.files.append(self._file(posixpath.join(name, one.path), entry, path))

    def _is_new(self, real: str) -> bool:
        is_new = real not in self._seen
        self._seen.add(real)
        return is_new

    def _file(self, name: str, entry: Entry, path: str) -> CodeFile:
        file = as_file(name, entry)
        return CodeFile(
            file.name, file.url, file.size, file.stamp, file.portable, self._globs, self._encoding, tree_path=path
        )

    def _note(self, path: str) -> None:
        """Note which patterns match a file."""
        if not self._example and "/." not in f"/{path}":
            self._example = path
        for globs in list(self._unmatched):
            reason = globs.why_left_out(path)
            if reason is None:
                self._unmatched.remove(globs)
            elif reason == HIDDEN:
                self._hidden.setdefault(globs, path)

    def refuse_unmatched(self, inputs: str) -> None:
        """Refuse a pattern that no file matches. Archives are read only until each pattern has matched."""
        for file in self.files:
            if not (self._unmatched and isinstance(file, CodeFile) and file.may_be_archive):
                continue
            if file.stamp is None:
                return  # A pipe can be read only once.
            try:
                with closing(file.paths()) as paths:
                    while self._unmatched and (path := next(paths, None)) is not None:
                        self._note(path)
            except BadData:
                return  # Reading it tells of the damage.
        if not self._unmatched:
            return
        globs = self._unmatched[0]
        if globs in self._hidden:
            advice = f"Spell out the dot to read a hidden file, such as {shown(self._hidden[globs])}."
        elif self._example:
            advice = f"Mend it or leave it out. It is compared with paths such as {shown(self._example)}."
        else:
            advice = "Check the input. Links are not followed, and earlier builds are not read."
        raise InputError(f"--include {shlex.quote(globs.patterns[0])} matches no file in {inputs}. {advice}")


def _as_text(path: str) -> str:
    """A path with U+FFFD for its bytes that are not UTF-8, as a tar gives it."""
    return path if path.isascii() else os.fsencode(path).decode(errors="replace")


def _listing(url: str, real: str, exclude: set[str]) -> Iterator[_Listed]:
    """Every file below the folder at `url`, whose identity is `real`. A link is not followed."""
    if not storage.is_local(url):
        excluded = tuple(f"{folder}/" for folder in exclude)
        entries = (entry for entry in storage.storage_of(url).walk(url) if not entry.url.startswith(excluded))
        yield from (_Listed(entry.url[len(url) + 1 :], entry=entry) for entry in entries)
        return
    folders = [""]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(posixpath.join(url, folder)) as scan:
                children = list(scan)
        except OSError as error:
            if not (folder and isinstance(error, PermissionError)):
                raise StorageError(f"Cannot list {shown(posixpath.join(url, folder))}: {error.strerror}.") from None
            yield _Listed(folder, fault=_UNREADABLE)
            continue
        for child in children:
            path = posixpath.join(folder, child.name)
            if child.is_symlink():
                yield _Listed(path, is_link=True)
            elif not child.is_dir():
                yield _Listed(path, fault=None if child.is_file() or is_in_git(path) else _UNREADABLE)
            elif posixpath.join(real, path) not in exclude:
                folders.append(path)


def _entry(folder: str, file: _Listed) -> Entry | None:
    """None if the user may not read it."""
    url = storage.join(folder, file.path)
    return file.entry or (storage.storage_of(url).stat(url) if os.access(url, os.R_OK) else None)


def _marks_a_build(folder: str, file: _Listed) -> bool:
    def head(size: int) -> bytes:
        entry = None if file.is_link or file.fault else _entry(folder, file)
        return storage.read(entry, 0, min(size, entry.size or 0)) if entry else b""

    return marks_a_build(file.path, head)
