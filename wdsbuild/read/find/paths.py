"""Which files a path, folder, glob or brace range stands for, and in what order."""

import json
import math
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from wdsbuild import storage
from wdsbuild.errors import Error, InputError, UsageError, listing, printable, redact
from wdsbuild.read import filetypes
from wdsbuild.read.files import StoredFile
from wdsbuild.read.find.layouts import saved_files
from wdsbuild.read.find.ours import (
    EARLIER_BUILD,
    StoreFolder,
    is_dataset,
    output_at,
    refuse_part,
    refuse_unfinished,
    store_folders,
)
from wdsbuild.read.find.text_datasets import TextDataset
from wdsbuild.read.find.tree import Tree
from wdsbuild.read.unwrap.streams import HEAD_BYTES
from wdsbuild.storage.base import Entry

MAX_EXPANSION = 1_000_000

Found = StoredFile | StoreFolder | str
"""A file or a token store to read, or the name of one that is passed over."""

_LONGEST_NAME_BYTES = 255
_MOST_DIGITS = 1000
"""`int` refuses a very long number."""
_BRACES = re.compile(r"\{[^{}]*(,|\.\.)[^{}]*\}")
_WILDCARD = re.compile(r"[*?\[]")
_OF_A_BUILD = re.compile(
    r"(-\d{6}\.(tar|tar\.gz|parquet|arrow)|manifest\.jsonl?|\.wids\.json|/README\.md|/tokenizer/[^/]*"
    r"|/(build|run|index|funnel|state|dataset_info|dataset_dict)\.json)$"
)
_UNCOMMITTED = (
    "lm_dataformat wrote documents here that were never committed. "
    "Call commit() on the Archive that is writing it, or delete the file"
)


class Missing(InputError):
    """Nothing has that name."""


def natural(path: str) -> tuple[list[list[tuple[str, int]]], str]:
    """A sort key by which part-2 comes before part-10."""
    steps = [re.findall(r"([^0-9]*)([0-9]*)", step.casefold()) for step in path.split("/")]
    return [[(text, int(digits[:_MOST_DIGITS] or -1)) for text, digits in step] for step in steps], path


def identity(url: str) -> str:
    """The same string for every name of one file, links included."""
    return os.path.realpath(url) if storage.is_local(url) else url


def expand(path: str, exclude: Sequence[str], tree: Tree) -> list[Found]:
    """What `path` stands for. A name that exists is never taken for a pattern."""
    url = _url_of(path)
    braced = _BRACES.search(path)
    http = storage.is_http(url)
    found: list[Found]
    if http and not braced and (output := _output_over_http(path, url)):
        found = _found_in(path, output.files(path)) if isinstance(output, TextDataset) else [output]
    elif not (braced and http) and (entry := _stat(url)):
        found = _found_in(path, _folder(path, url, exclude, tree)) if entry.is_folder else [as_file(path, entry)]
    elif braced and (paths := _brace_expansion(path)) != [path]:
        return [item for found in expand_all(paths, exclude, tree) for item in found]
    elif not http and _WILDCARD.search(path):
        found = _found_in(path, _glob(path, exclude, tree))
        if not found:
            raise _missing(path)
    else:
        raise _missing(path)
    # A shell's `out/*` names folders such as _temporary too, which may well be empty.
    if all(isinstance(item, str) for item in found) and not filetypes.is_companion_folder(storage.basename(url)):
        refuse_part(_shown(path), url)
        others = f" (passed over: {listing(filetypes.explained(str(name)) for name in found)})" if found else ""
        raise InputError(
            f"{path} holds no data files{others}. Their names must end with {filetypes.suffix_advice()}. "
            "To read other files, such as code, as a document each, pass a pattern such as --include '*.py'."
        )
    return found


def named_entries(path: str) -> list[tuple[str, Entry]]:
    """The files and folders that `path` names, as a shell would expand it, each with its name."""
    url = _url_of(path)
    braced = _BRACES.search(path)
    if not (braced and storage.is_http(url)) and (entry := _stat(url)):
        return [(path, entry)]
    if braced and (paths := _brace_expansion(path)) != [path]:
        return [named for own in storage.map_stats(path, named_entries, paths) for named in own]
    if not storage.is_http(url) and _WILDCARD.search(path):
        plain = url if storage.scheme(path) else os.path.expanduser(path)
        matches = sorted(storage.storage_of(plain).glob(plain), key=natural)
        entries = storage.map_stats(plain, storage.stat, list(map(storage.absolute, matches)))
        if found := [(match, entry) for match, entry in zip(matches, entries) if entry]:
            return found
    raise _missing(path)


def _url_of(path: str) -> str:
    if not path or "\0" in path:
        raise Missing(f"{path!r} is not a path. Name a file, a folder or a URL.")
    return storage.absolute("/dev/stdin" if path == "-" else path)


def _missing(path: str) -> Missing:
    if storage.is_http(path):
        return Missing(
            f"{path}: not found (404). Check the address; over HTTP, name each file or use a {{0..9}} range."
        )
    if _WILDCARD.search(path):
        return Missing(f"Nothing matches {path:.300}. Check the pattern.")
    return Missing(f"{path:.300}: no such file or folder. Check the path.")


class _Page(StoredFile):
    """A web page that the user did not name. Beside any other data it is passed over, as a listing or a report."""


def _found_in(path: str, found: Iterable[Found]) -> list[Found]:
    items = list(found)
    has_data = not all(isinstance(item, str | _Page) for item in items)
    for index, item in enumerate(items):
        if isinstance(item, _Page):
            items[index] = item.name if has_data else StoredFile(**vars(item))
    for item in items:
        if not isinstance(item, str):
            item.found_in = path
    return items


def expand_all(paths: Sequence[str], exclude: Sequence[str], tree: Tree) -> list[list[Found]]:
    """What each of `paths` stands for. Several are looked at at once."""
    return storage.map_stats(paths[0], lambda path: expand(path, exclude, tree), paths)


def _output_over_http(name: str, url: str) -> StoreFolder | TextDataset | None:
    """HTTP does not say what is a folder. So a manifest is asked for, unless the address is that of a data file."""
    named = filetypes.named(storage.basename(url))
    if (named.kind or named.compressed) and not urlsplit(name).path.endswith("/"):
        return None
    output = output_at(name, url)
    if not output:
        refuse_unfinished(name, url)
    return output


def _stat(url: str) -> Entry | None:
    too_long = storage.is_local(url) and max(map(len, url.encode(errors="replace").split(b"/"))) > _LONGEST_NAME_BYTES
    return None if too_long else storage.stat(url)


def _brace_expansion(path: str) -> list[str]:
    from braceexpand import braceexpand

    ranges = re.findall(r"\{(-?\d{1,100})\.\.(-?\d{1,100})", path)
    if math.prod(abs(int(last) - int(first)) + 1 for first, last in ranges) > MAX_EXPANSION:
        raise UsageError(f"{path} stands for more than {MAX_EXPANSION:,} names. Check the range.")
    try:
        return list(braceexpand(path, escape=False))
    except ValueError:  # The braces are not balanced.
        return [path]


def _shown(name: str) -> str:
    return printable(redact(name))


def as_file(name: str, entry: Entry, fault: str | None = None) -> StoredFile:
    # /dev/stdin and /dev/fd/N are other files in another process.
    private = entry.url.startswith(("/dev/std", "/dev/fd/", "/proc/", "memory://"))
    portable = entry.stamp is not None and not private
    return StoredFile(_shown(name), entry.url, entry.size, entry.stamp, portable, fault)


def within(url: str, folders: Iterable[str]) -> bool:
    """Whether `url` is one of `folders`, or lies below one."""
    real = identity(url) + "/"
    return any(real.startswith(identity(folder).rstrip("/") + "/") for folder in folders)


def _left_out(name: str, url: str) -> Iterator[str]:
    """Name a file in the output folder if it looks like a user's data, and not like something that a build writes."""
    if not _OF_A_BUILD.search(url) and filetypes.named(storage.basename(url)).kind:
        yield f"{_shown(name)} (in the output folder)"


def _glob(pattern: str, exclude: Sequence[str], tree: Tree) -> Iterator[Found]:
    # A relative pattern stays relative: the working folder's own name may hold brackets.
    plain = storage.absolute(pattern) if storage.scheme(pattern) else os.path.expanduser(pattern)
    folders: list[str] = []
    fixed_steps = re.split(r"[*?\[]", plain)[0].count("/")
    matches = sorted(storage.storage_of(plain).glob(plain), key=natural)
    urls = list(map(storage.absolute, matches))
    for match, url, entry in zip(matches, urls, storage.map_stats(plain, _stat_or_fault, urls)):
        if within(url, folders[-1:]):
            continue
        if within(url, exclude):
            yield from _left_out(match, url)
            continue
        if filetypes.work_folder("/".join(match.split("/")[fixed_steps:])):
            yield _shown(match)
            continue
        if isinstance(entry, Error):
            raise entry
        if not entry.is_folder:
            yield _choose(match, storage.basename(url), entry, any_suffix=not pattern.endswith("*"))
        elif filetypes.is_clutter(storage.basename(url)):
            yield _shown(match)
        elif is_dataset(url):
            folders.append(url)
            yield f"{_shown(match)} ({EARLIER_BUILD})"
        else:
            folders.append(url)
            yield from _folder(match, url, exclude, tree)


def _stat_or_fault(url: str) -> Entry | Error:
    """A fault counts only if the file turns out to be wanted."""
    try:
        return storage.storage_of(url).stat(url)
    except Error as fault:
        return fault


def _folder(name: str, url: str, exclude: Sequence[str], tree: Tree) -> Iterator[Found]:
    if within(url, exclude):
        raise UsageError(f"The input {name} is, or is inside, the output or work folder. Choose another --out.")
    start = len(url.rstrip("/")) + 1
    entries: dict[str, Entry] = {}
    for entry in sorted(storage.storage_of(url).walk(url), key=lambda entry: entry.url):
        if within(entry.url, exclude):
            yield from _left_out(posixpath.join(name, entry.url[start:]), entry.url)
        else:
            entries[entry.url[start:]] = entry
    tree.add_walk(url, (entry.url for entry in entries.values()))
    if "manifest.json" in entries and (output := output_at(name, url)):
        yield from output.files(name) if isinstance(output, TextDataset) else [output]
        return
    above, split = posixpath.split(url.rstrip("/"))
    is_split_folder = "index.json" in entries or "state.json" in entries
    if is_split_folder and is_dataset(above) and (dataset := TextDataset.at(above)) and split in dataset.splits:
        yield from dataset.files(posixpath.dirname(name.rstrip("/")), split)
        return
    stores = sorted(store_folders(entries), key=natural)
    if "" in stores:
        yield StoreFolder.at(name, url)
        return
    within_stores = tuple(f"{folder}/" for folder in stores)
    others = {path: entry for path, entry in entries.items() if not path.startswith(within_stores)}
    yield from _files(name, others)
    for folder in stores:
        store = StoreFolder.at(posixpath.join(name, folder), storage.join(url, folder))
        yield store.name if filetypes.is_clutter(folder) else store


def _files(name: str, entries: dict[str, Entry]) -> Iterator[Found]:
    """`entries` has the files below the folder `name`, by their paths from there."""
    saved: set[str] = set()
    for path in sorted(entries, key=natural):
        shown = posixpath.join(name, path)
        parent = posixpath.dirname(path)
        beside = posixpath.join(parent, "")
        if filetypes.is_clutter(parent):
            yield _shown(shown)
        elif path == beside + "dataset_dict.json":
            continue
        elif {beside + "state.json", beside + "dataset_info.json"} <= entries.keys():
            # What save_to_disk wrote. Other Arrow files in there are caches of `map`.
            if parent not in saved:
                saved.add(parent)
                files = [beside + file for file in saved_files(entries[beside + "state.json"].url)]
                if lost := [file for file in files if file not in entries]:
                    raise InputError(f"{name} lacks {listing(lost)}, which state.json lists. Save the dataset again.")
                split = _saved_split(parent, entries)
                yield from (replace(as_file(posixpath.join(name, file), entries[file]), split=split) for file in files)
                saved.update(files)
            if path not in saved and not filetypes.is_clutter(path):
                yield _shown(shown)
        else:
            yield _choose(shown, path, entries[path])


def _choose(name: str, path: str, entry: Entry, any_suffix: bool = False) -> Found:
    """For a file that the user did not name: the file if it is to be read, else its name."""
    named = filetypes.named(path)
    if filetypes.is_clutter(path) or entry.stamp is None:
        return _shown(name)
    if posixpath.basename(path) == filetypes.UNCOMMITTED:
        return as_file(name, entry, _UNCOMMITTED) if entry.size else _shown(name)
    if named.kind or named.compressed or any_suffix:
        return as_file(name, entry)
    if filetypes.is_page(path):
        return _Page(**vars(as_file(name, entry)))
    head = storage.read(entry.url, 0, min(entry.size, HEAD_BYTES)) if named.bare and entry.size else b""
    return as_file(name, entry) if filetypes.by_magic(head) or filetypes.looks_like_json(head) else _shown(name)


def _saved_split(folder: str, entries: dict[str, Entry]) -> str | None:
    """The split that `folder` holds, if it is one of several that a `DatasetDict` saved."""
    above, split = posixpath.split(folder)
    index = entries.get(posixpath.join(above, "dataset_dict.json"))
    if index is None:
        return None
    try:
        splits = list(json.loads(storage.read(index.url))["splits"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"{index.url} is damaged. Save the dataset again.") from None
    return split if len(splits) > 1 and split in splits else None
