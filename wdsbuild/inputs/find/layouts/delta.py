"""Delta tables. The log says which Parquet files make up the table; the others hold old or uncommitted rows."""

import json
import pickle
import posixpath
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec

from wdsbuild import storage
from wdsbuild.errors import InputError, listing
from wdsbuild.inputs.find.layouts import delta_log
from wdsbuild.inputs.find.layouts.tables import EXPORT
from wdsbuild.inputs.find.layouts.tree import LeftOut, Tree, below
from wdsbuild.inputs.partitions import Partitions

LOG = "_delta_log"

_LAST_CHECKPOINT = "_last_checkpoint"
_SIDECARS = "_sidecars"
_VERSIONED = re.compile(r"(\d{20})\..*(json|parquet)")


def left_out(urls: list[str], tree: Tree) -> LeftOut:
    """Also notes in `tree` the partition values that the log has for each file."""
    for root in tree.roots((url for url in urls if url.endswith(".parquet")), LOG):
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
        _copy_log(storage.join(root, LOG), storage.join(folder, LOG), tree)
        run = subprocess.run([sys.executable, "-P", delta_log.__file__, folder], capture_output=True)
    if run.returncode:
        why = run.stderr.decode(errors="replace").strip().rpartition("\n")[2].replace(folder, root)
        raise InputError(
            f"The log of the Delta table {root} cannot be read ({why:.300}). If it is whole, a newer deltalake "
            f"(wdsbuild's `delta` extra) may read it. {EXPORT}"
        )
    version: tuple[dict[str, Partitions], list[str]] = pickle.loads(run.stdout)
    files, unreadable = version
    if any(re.match(r"\w+:/|/|\.\./", path) for path in files):
        unreadable.append("files outside its folder")
    if unreadable:
        raise InputError(f"The Delta table {root} uses {listing(unreadable)}, which cannot be read. {EXPORT}")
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
