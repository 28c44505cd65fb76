"""Folders that wdsbuild wrote, given as inputs: a token store is read as it is, and a built dataset is refused."""

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from wdsbuild import storage
from wdsbuild.errors import InputError, StorageError, UsageError, listing, printable, redact
from wdsbuild.read.files import InputFile, StoredFile, by_origin
from wdsbuild.read.find.tree import LeftOut, Tree
from wdsbuild.read.splits import naming_only

SECTION_FOLDER = "sections"
SECTION_TABLE = "sections.bin"
SECTION_NAME = re.compile(r"[0-9a-f]{16}-\d+-\d+")
EARLIER_BUILD = "of an earlier build"

_HEAD_BYTES = 64
_STORE_HEAD = re.compile(rb'\{\s*"store_version"')
_DATASET_HEAD = re.compile(rb'\{\s*"format_version":\s*\d+,\s*"recipe"')
_CLAIM_HEAD = re.compile(rb'\{\s*"fingerprint":\s*"[0-9a-f]+",\s*"recipe"')


@dataclass
class StoreFolder(InputFile):
    """A token store that has not been opened yet. `url` is its folder."""

    @classmethod
    def at(cls, name: str, url: str) -> "StoreFolder":
        return cls(printable(redact(name)), url)


def is_store(folder: str) -> bool:
    """Whether `folder` holds a store that was finished, even if its manifest has been damaged since."""
    head = _head(folder, "manifest.json")
    if _DATASET_HEAD.match(head):
        return False
    return bool(_STORE_HEAD.match(head) or (head and _head(folder, SECTION_TABLE)))


def is_dataset(folder: str) -> bool:
    """Whether `folder` holds a finished dataset."""
    return bool(_DATASET_HEAD.match(_head(folder, "manifest.json")))


def store_at(name: str, folder: str) -> StoreFolder | None:
    """The store that the manifest in `folder` describes, if it does. One of a built dataset is refused."""
    head = _head(folder, "manifest.json")
    if _DATASET_HEAD.match(head):
        raise UsageError(
            f"{name} is a built dataset, whose documents are packed already. Build from the text that it was made of, "
            "or keep that as a store with `wdsbuild tokenize`. To train on it, see its README.md."
        )
    return StoreFolder.at(name, folder) if _STORE_HEAD.match(head) else None


def refuse_part(name: str, url: str) -> None:
    """Refuse the file or folder at `url` if it lies at the top of a store or a dataset, as a shell's `store/*` does."""
    folder_name = posixpath.dirname(name.rstrip("/")) or "."
    folder = posixpath.dirname(url.rstrip("/"))
    if store_at(folder_name, folder):
        raise UsageError(f"{name} is only a part of a token store. Give the store's folder, {folder_name}.")
    refuse_unfinished(folder_name, folder)


def refuse_unfinished(name: str, folder: str) -> None:
    """Refuse `folder`, which has no manifest, if a store or a dataset has been begun there."""
    if _CLAIM_HEAD.match(_head(folder, "build.json")):
        raise InputError(
            f"The store or dataset in {name} is unfinished. Wait for it, or run its command again to resume it."
        )


def refuse_stores(files: Iterable[InputFile]) -> None:
    """For a caller that reads text, and so can make no use of a store."""
    for file in files:
        if isinstance(file, StoreFolder):
            raise UsageError(
                f"{file.name} is a token store, which holds no text. Give the files that it was made of, "
                "or build a dataset from it and open that with wdsbuild.Loader."
            )


def store_folders(paths: Collection[str]) -> set[str]:
    """The folders of the stores, whole or not, among the files of a walk. "" is the folder that was walked."""
    folders = set()
    for path in paths:
        parent, name = posixpath.split(path)
        if posixpath.basename(parent) == SECTION_FOLDER and SECTION_NAME.fullmatch(name):
            folders.add(posixpath.dirname(parent))
    return folders


def of_earlier_builds(files: Sequence[StoredFile], tree: Tree) -> LeftOut:
    """The files of builds, finished or not, that a folder or a pattern has come across. Refuses shards of tokens."""
    urls = [file.entry.url for file in files]
    with_manifest = tree.roots(urls, "manifest.json")
    finished = {root for root in with_manifest if is_dataset(root) or tree.has(root, "train.index")}
    claimed = tree.roots((file.entry.url for file in files if file.found_in), "build.json")
    roots = finished | {root for root in claimed if _CLAIM_HEAD.match(_head(root, "build.json"))}
    prefixes = tuple(f"{root}/" for root in roots)
    has_others = not all(url.startswith(prefixes) for url in urls)
    for root in sorted(roots):
        meant = []
        for file in files:
            if not file.entry.url.startswith(f"{root}/"):
                continue
            if _lies_below_its_input(root, file) and (has_others or tree.is_listed(root)):
                yield file.entry.url, EARLIER_BUILD
            else:
                meant.append(file)
        if meant and root in finished:
            _refuse_token_shards(root, meant)


def _lies_below_its_input(folder: str, file: InputFile) -> bool:
    """Whether the folder or the pattern that gave `file` starts above `folder`."""
    if not file.found_in:
        return False
    start = storage.absolute(re.split(r"[*?\[]", file.found_in)[0] or ".")
    return not f"{start}/".startswith(f"{folder}/")


def _refuse_token_shards(root: str, files: Sequence[StoredFile]) -> None:
    """Shards of text, as --tokenizer none writes them, can be read. So can a user's own files in the folder."""
    manifest = storage.read(storage.join(root, "manifest.json"))
    if re.search(rb'"tokenizer":\s*"none"', manifest):
        return
    for file in files:
        path = file.entry.url[len(root) + 1 :]
        if re.search(rb'"name":\s*' + re.escape(json.dumps(path, ensure_ascii=False).encode()), manifest):
            raise UsageError(
                f"{file.name} is a shard of a built dataset, {root}, and is tokenized already. Build from the text "
                "that it was made of. To train on it, see the dataset's README.md."
            )


def stores_beside_text(files: Sequence[InputFile]) -> LeftOut:
    """The stores that a folder or a pattern gives beside the very text that they were made of. Refuses the others."""
    stores = [file for file in files if isinstance(file, StoreFolder)]
    named = {store.url for store in stores if not store.found_in or storage.absolute(store.found_in) == store.url}
    groups = by_origin(files)
    for store in stores:
        texts = [file for file in groups[store.found_in] if isinstance(file, StoredFile)]
        if not texts or store.url in named:
            continue
        assert store.url
        if unknown := _other_inputs(store.url, texts):
            raise InputError(
                f"The token store {store.name} lies beside text, and was made of {listing(unknown, 3)}, which is not "
                "there or has changed since. To read both, name the store as a further input. "
                f"For the text alone, name: {naming_only(texts, groups[store.found_in])}"
            )
        yield store.url, "a token store beside text that it was made of"


def _other_inputs(store: str, texts: Sequence[StoredFile]) -> list[str]:
    """The names of a store's inputs that are not among `texts`. The stamp of a remote file is not recorded as it is."""
    present = {
        (storage.basename(file.entry.url), file.size, file.stamp if storage.is_local(store) else None) for file in texts
    }
    try:
        sources = json.loads(storage.read(storage.join(store, "build.json")))["inputs"]
        return [
            name
            for source in sources
            for name, size, stamp in source["files"]
            if (posixpath.basename(name), size, stamp if storage.is_local(store) else None) not in present
        ]
    except (StorageError, ValueError, LookupError, TypeError, RecursionError):
        return ["unknown text"]


def _head(folder: str, name: str) -> bytes:
    """Empty if the file cannot be read: the URL may be no folder at all."""
    try:
        return storage.read(storage.join(folder, name), 0, _HEAD_BYTES)
    except StorageError:
        return b""
