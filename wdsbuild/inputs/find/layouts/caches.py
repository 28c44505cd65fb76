"""The Hugging Face caches, which hold the same rows several times."""

import json
import posixpath
import re
from collections.abc import Iterable

from wdsbuild import storage
from wdsbuild.errors import InputError, listing
from wdsbuild.inputs.find.layouts.tree import LeftOut, Tree, below

MAP_RESULT = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")
PREPARED = re.compile(r"(?P<config>.+?)(-[0-9a-f]{16})?/\d+\.\d+\.\d+(/[0-9a-f]{8,})?(?=/[^/]+\.arrow$)")
"""The folder in which `datasets` keeps one version of one configuration: NAME/CONFIG/VERSION/HASH."""

_SAVED_FILE = re.compile(r"/data-\d+-of-\d+\.arrow$")
_MAP_LEFTOVER = re.compile(r"cache-.*\.arrow|tmp\w{8}")
_IN_REPOSITORY = re.compile(r"(?P<root>.*[^/])/(?:blobs/[^/]+|refs/.+|trees/.+|snapshots/(?P<commit>[^/]+)/.+)")


def left_out(urls: list[str], tree: Tree) -> LeftOut:
    yield from _of_datasets(urls, tree)
    yield from _of_earlier_saves(urls, tree)
    yield from _of_the_hub(urls, tree)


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
        elif name.endswith(".arrow") and (match := PREPARED.match(url)) and tree.has(folder, "dataset_info.json"):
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
