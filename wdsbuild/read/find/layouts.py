"""Folders that other tools write, in which not every data file holds live rows."""

import json
import pickle
import posixpath
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from urllib.parse import unquote

from wdsbuild import storage
from wdsbuild.errors import InputError, first_line, listing
from wdsbuild.read import filetypes
from wdsbuild.read.find import delta_log
from wdsbuild.read.find.tree import LeftOut, Tree, below
from wdsbuild.read.partitions import Partitions


def left_out(urls: list[str], tree: Tree, named_alone: bool) -> dict[str, str]:
    """The reason for each file that must not be read. Raises InputError for a layout that cannot be read rightly.

    A file that is `named_alone` is read from any cache or work folder. A table's own record still counts.
    """
    reasons = {} if named_alone else dict(_in_work_folders(urls))
    urls = [url for url in urls if url not in reasons]
    reasons.update(_of_delta_tables(urls, tree))
    _refuse_tables([url for url in urls if url not in reasons], tree)
    reasons.update(_of_spark_jobs(urls, tree))
    if not named_alone:
        reasons.update(_of_datasets(urls, tree))
        reasons.update(_of_earlier_saves(urls, tree))
        reasons.update(_of_the_hub(urls, tree))
        reasons.update(_of_side_folders(urls))
    return reasons


def _in_work_folders(urls: list[str]) -> LeftOut:
    """A glob or a shell reaches into folders such as _temporary. One that holds all the files was meant."""
    shared = posixpath.commonprefix(urls).rfind("/") + 1
    for url in urls:
        if folder := filetypes.work_folder(url[shared:]):
            yield url, f"in {folder}"


# Iceberg and Hudi tables. Only their own readers can tell which rows are live, so they are refused.


_EXPORT = "Export its rows to Parquet files in another folder with the table's own reader, and name that folder."
_HUDI_FOLDER = ".hoodie"
_ICEBERG_METADATA = re.compile(r"(v\d+|\d{5}-[^./]+)(\.gz)?\.metadata\.json(\.gz)?")

_IN_ICEBERG = re.compile(r"(.*[^/])/(data/.*\.parquet|metadata/[^/]*\.metadata\.json(\.gz)?)")


def _refuse_tables(urls: list[str], tree: Tree) -> None:
    for root in tree.roots((url for url in urls if url.endswith(".parquet")), _HUDI_FOLDER):
        raise _table_refusal(root, "a Hudi")
    for root in sorted({match[1] for match in map(_IN_ICEBERG.fullmatch, urls) if match}):
        if tree.has(root, "metadata") and any(map(_ICEBERG_METADATA.fullmatch, tree.names(f"{root}/metadata"))):
            raise _table_refusal(root, "an Iceberg")


def _table_refusal(root: str, kind: str) -> InputError:
    return InputError(f"{root} is {kind} table, whose files may hold deleted rows and old copies. {_EXPORT}")


# Delta tables. The log says which Parquet files make up the table; the others hold old or uncommitted rows.


_DELTA_LOG = "_delta_log"

_LAST_CHECKPOINT = "_last_checkpoint"
_SIDECARS = "_sidecars"
_VERSIONED = re.compile(r"(\d{20})\..*(json|parquet)")


def _of_delta_tables(urls: list[str], tree: Tree) -> LeftOut:
    """Also notes in `tree` the partition values that the log has for each file."""
    for root in tree.roots((url for url in urls if url.endswith(".parquet")), _DELTA_LOG):
        live = _live_files(root, tree)
        if tree.is_listed(root):
            lost = [path for path in sorted(live) if not tree.has(*posixpath.split(f"{root}/{path}"))]
            if lost:
                raise InputError(
                    f"The Delta table {root} lacks {listing(lost, 3)}, which its log lists. Copy it again."
                )
        for path, url in below(root, urls).items():
            if path in live:
                tree.partitions[url] = live[path]
            else:
                yield url, "not in the current version of its Delta table"


def _live_files(root: str, tree: Tree) -> dict[str, Partitions]:
    if not find_spec("deltalake"):
        raise InputError(
            f"{root} is a Delta table, and only its log tells which files hold its rows. "
            "Run: pip install deltalake (wdsbuild's `delta` extra)"
        )
    with tempfile.TemporaryDirectory(prefix="wdsbuild-") as folder:
        _copy_log(storage.join(root, _DELTA_LOG), storage.join(folder, _DELTA_LOG), tree)
        run = subprocess.run([sys.executable, "-P", delta_log.__file__, folder], capture_output=True)
    if run.returncode:
        why = run.stderr.decode(errors="replace").strip().rpartition("\n")[2].replace(folder, root)
        raise InputError(
            f"The log of the Delta table {root} cannot be read ({why:.300}). If it is whole, a newer deltalake "
            f"(wdsbuild's `delta` extra) may read it. {_EXPORT}"
        )
    version: tuple[dict[str, Partitions], list[str]] = pickle.loads(run.stdout)
    files, unreadable = version
    if any(re.match(r"\w+:/|/|\.\./", path) for path in files):
        unreadable.append("files outside its folder")
    if unreadable:
        raise InputError(f"The Delta table {root} uses {listing(unreadable)}, which cannot be read. {_EXPORT}")
    return files


def _copy_log(log: str, copy: str, tree: Tree) -> None:
    """Copy the log from its last checkpoint on. So the library needs no client or credentials for the storage."""
    names = tree.names(log)
    versions = {name: int(match[1]) for name in names if (match := _VERSIONED.fullmatch(name))}
    start = _checkpoint_version(log) if _LAST_CHECKPOINT in names else 0
    if not any(version == start and ".checkpoint." in name for name, version in versions.items()):
        start = 0
    paths = [name for name, version in versions.items() if version >= start]
    if _SIDECARS in names:
        paths += [f"{_SIDECARS}/{name}" for name in tree.names(f"{log}/{_SIDECARS}") if name.endswith(".parquet")]

    def fetch(path: str) -> None:
        storage.write(f"{copy}/{path}", storage.read(f"{log}/{path}"), durable=False)

    storage.map_reads(log, fetch, paths)


def _checkpoint_version(log: str) -> int:
    """The file is only a hint, so a damaged one is no fault."""
    try:
        return int(json.loads(storage.read(storage.join(log, _LAST_CHECKPOINT)))["version"])
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return 0


# Spark's output folders, where a job has recorded which of its files it committed.


_STREAMING_LOG = "_spark_metadata"

_STREAMING_LOG_FILE = re.compile(r"\d+(\.compact)?")
_TRANSACTION = re.compile(r"-tid-(\d+)-")


def _of_spark_jobs(urls: list[str], tree: Tree) -> LeftOut:
    data_files = [url for url in urls if posixpath.basename(url).startswith("part-")]
    for root in tree.roots(data_files, _STREAMING_LOG):
        committed = _streamed_files(storage.join(root, _STREAMING_LOG), tree)
        for path, url in below(root, data_files).items():
            if posixpath.basename(path) not in committed:
                yield url, f"not in Spark's {_STREAMING_LOG}"
    by_folder: dict[str, list[str]] = {}
    for url in data_files:
        if _TRANSACTION.search(url) or tree.is_listed(posixpath.dirname(url)):
            by_folder.setdefault(posixpath.dirname(url), []).append(url)
    for folder, own in by_folder.items():
        yield from _uncommitted(folder, own, tree)


def _streamed_files(log: str, tree: Tree) -> set[str]:
    """The names that a streaming job's log lists. A log file has a version line, then a line for each name."""
    log_files = [storage.join(log, name) for name in tree.names(log) if _STREAMING_LOG_FILE.fullmatch(name)]
    with _reading_commit_record(log):
        lines = [line for data in storage.map_reads(log, storage.read, log_files) for line in data.splitlines()[1:]]
        entries = [json.loads(line) for line in lines if line.strip()]
        deleted = {entry["path"] for entry in entries if entry.get("action") == "delete"}
        return {unquote(posixpath.basename(entry["path"])) for entry in entries if entry["path"] not in deleted}


def _uncommitted(folder: str, urls: list[str], tree: Tree) -> LeftOut:
    """Databricks writes _started_N before a job's files, and then _committed_N with those it added and removed."""
    names = tree.names(folder)
    added: set[str] = set()
    removed: set[str] = set()
    for name in names:
        if name.startswith("_committed_"):
            with _reading_commit_record(commit_url := storage.join(folder, name)):
                commit = json.loads(storage.read(commit_url))
                added.update(commit.get("added", ()))
                removed.update(commit.get("removed", ()))
    for url in urls:
        name = posixpath.basename(url)
        job = _TRANSACTION.search(name)
        tracked = job and (f"_started_{job[1]}" in names or f"_committed_{job[1]}" in names)
        if name in removed:
            yield url, "replaced by a later Spark job"
        elif tracked and name not in added:
            yield url, "never committed by its Spark job"


@contextmanager
def _reading_commit_record(url: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"Spark's commit record {url} cannot be read ({first_line(error)}). {_EXPORT}") from None


# The Hugging Face caches, which hold the same rows several times.


MAP_RESULT = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")
_PREPARED = re.compile(r"(?P<config>.+?)(-[0-9a-f]{16})?/\d+\.\d+\.\d+(/[0-9a-f]{8,})?(?=/[^/]+\.arrow$)")
"""The folder in which `datasets` keeps one version of one configuration: NAME/CONFIG/VERSION/HASH."""

_SAVED_FILE = re.compile(r"/data-\d+-of-\d+\.arrow$")
_MAP_LEFTOVER = re.compile(r"cache-.*\.arrow|tmp\w{8}")
_IN_REPOSITORY = re.compile(r"(?P<root>.*[^/])/(?:blobs/[^/]+|refs/.+|trees/.+|snapshots/(?P<commit>[^/]+)/.+)")


def saved_files(state: str) -> list[str]:
    """The names of the Arrow files that the state.json of `save_to_disk` lists."""
    try:
        return [str(file["filename"]) for file in json.loads(storage.read(state))["_data_files"]]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"{state} is damaged. Save the dataset again.") from None


def _of_earlier_saves(urls: list[str], tree: Tree) -> LeftOut:
    """Saving again with another number of files leaves the old ones."""
    saved = [posixpath.split(url) for url in urls if _SAVED_FILE.search(url)]
    folders = {folder for folder, _ in saved}
    listed = {folder: set(saved_files(f"{folder}/state.json")) for folder in folders if tree.has(folder, "state.json")}
    for folder, name in saved:
        if folder in listed and name not in listed[folder]:
            yield f"{folder}/{name}", "not in its state.json"


def _of_datasets(urls: list[str], tree: Tree) -> LeftOut:
    versions: dict[str, set[str]] = {}
    for url in urls:
        folder, name = posixpath.split(url)
        if MAP_RESULT.fullmatch(name) or (_MAP_LEFTOVER.fullmatch(name) and tree.has(folder, "dataset_info.json")):
            yield url, "a cache of `datasets`"
        elif name.endswith(".arrow") and (match := _PREPARED.match(url)) and tree.has(folder, "dataset_info.json"):
            versions.setdefault(match["config"], set()).add(folder)
    for folders in versions.values():
        if len(folders) > 1:
            raise _several_versions(folders)
    for cache in {posixpath.dirname(posixpath.dirname(config)) for config in versions}:
        for url in below(f"{cache}/downloads", urls).values():
            yield url, "a download in the cache of `datasets`"


def _several_versions(folders: Iterable[str]) -> InputError:
    return InputError(
        f"The cache of `datasets` holds several versions of one dataset, whose rows may repeat: "
        f"{listing(sorted(folders), 4)}. Name one of these folders."
    )


def _of_the_hub(urls: list[str], tree: Tree) -> LeftOut:
    repositories: dict[str, list[re.Match[str]]] = {}
    for match in filter(None, map(_IN_REPOSITORY.fullmatch, urls)):
        repositories.setdefault(match["root"], []).append(match)
    for root, matches in repositories.items():
        named_so = posixpath.basename(root).startswith("datasets--")
        if not named_so and not (tree.has(root, "snapshots") and tree.has(root, "refs")):
            continue
        commits = sorted({match["commit"] for match in matches if match["commit"]})
        if len(commits) > 1:
            main = (storage.read_if_there(f"{root}/refs/main") or b"").decode(errors="replace").strip()
            raise InputError(
                f"The hub cache {root} holds {len(commits)} snapshots, whose rows may repeat. "
                f"Name one, such as {root}/snapshots/{main if main in commits else commits[0]}."
            )
        others = [match.string for match in matches if not match["commit"]]
        shared_blobs = below(f"{posixpath.dirname(root)}/blobs", urls).values() if named_so else ()
        for url in (*others, *shared_blobs):
            yield url, "the hub cache is read through snapshots/"


# Dolma and RedPajama keep scores in folders beside `documents`, in files that are named like the documents' own.


IN_SIDE_FOLDER = re.compile(r"(.*/)?(attributes|quality_signals|minhash|duplicates|listings)/.+")

_IN_DOCUMENTS = re.compile(r"(.*/)documents/.+")


def _of_side_folders(urls: list[str]) -> LeftOut:
    documents = {(match[1], _stem(match.string)) for match in map(_IN_DOCUMENTS.fullmatch, urls) if match}
    if not documents:
        return
    sides = [match for match in map(IN_SIDE_FOLDER.fullmatch, urls) if match]
    corpora = {match[1] for match in sides if (match[1], _stem(match.string)) in documents}
    for match in sides:
        if match[1] in corpora:
            yield match.string, "it describes the files in documents/"


def _stem(url: str) -> str:
    return posixpath.basename(url).partition(".")[0]


# Other tools' layouts within an archive. A tar is read once from its start, so a log cannot be consulted first.


_SIGNS = {
    "a Delta table": rf"{_DELTA_LOG}/.+",
    "a Hudi table": rf"{re.escape(_HUDI_FOLDER)}/.+",
    "an Iceberg table": rf"metadata/(?:{_ICEBERG_METADATA.pattern})",
    "Spark's output with commit records": rf"{_STREAMING_LOG}/.+|_(?:committed|started)_\d+",
    "a Hugging Face cache": (
        r"datasets--[^/]+/(?:blobs|trees)/.+|blobs/(?:[0-9a-f]{40}|[0-9a-f]{64})|downloads/[0-9a-f]{64}"
    ),
}
_ANY_SIGN = re.compile(rf"(?:^|/)(?:{'|'.join(_SIGNS.values())})$")
_SNAPSHOT = re.compile(r"(.*datasets--[^/]+)/snapshots/[^/]+(?=/)")


class LayoutCheck:
    """Takes the paths of an archive's members, and refuses the archive if its rows may be deleted or repeated ones.

    --on-error skip does not pass over this, since such rows may have been read already.
    """

    def __init__(self, archive: str) -> None:
        self._archive = archive
        self._first_version: dict[str, str] = {}

    def add(self, path: str) -> None:
        if sign := _ANY_SIGN.search(path):
            layout = next(name for name, pattern in _SIGNS.items() if re.fullmatch(pattern, sign[0].lstrip("/")))
            raise self._refusal(layout, path)
        version = _PREPARED.match(path) if path.endswith(".arrow") else None
        version = version or ("/snapshots/" in path and _SNAPSHOT.match(path)) or None
        if version and self._first_version.setdefault(version[1], version[0]) != version[0]:
            raise self._refusal("a Hugging Face cache with several versions of one dataset", path)

    def _refusal(self, layout: str, path: str) -> InputError:
        return InputError(
            f"{self._archive} holds {layout} ({path}), whose files may hold deleted rows and old copies. "
            "Unpack it, and name the folder."
        )
