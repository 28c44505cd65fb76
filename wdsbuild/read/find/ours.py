"""Folders that wdsbuild wrote, given as inputs: a token store is read as it is, and a dataset of tokens is refused."""

import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from wdsbuild import storage
from wdsbuild.errors import InputError, StorageError, UsageError, listing, printable, redact
from wdsbuild.read.files import InputFile, StoredFile, by_origin
from wdsbuild.read.find.text_datasets import SHARD_NAME, TextDataset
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


def marks_a_build(path: str, head: Callable[[int], bytes]) -> bool:
    """Whether a file shows that its folder is a store or a dataset, finished or not. `head` gives its first bytes."""
    if not f"/{path}".endswith(("/build.json", "/manifest.json")):
        return False
    start = head(_HEAD_BYTES)
    return any(known.match(start) for known in (_CLAIM_HEAD, _DATASET_HEAD, _STORE_HEAD))


def output_at(name: str, folder: str) -> StoreFolder | TextDataset | None:
    """The store or the dataset that the manifest in `folder` describes, if it does. Refuses one without documents."""
    head = _head(folder, "manifest.json")
    if not _DATASET_HEAD.match(head):
        return StoreFolder.at(name, folder) if _STORE_HEAD.match(head) else None
    dataset = TextDataset.at(folder)
    if dataset is None:
        raise UsageError(
            f"{name} is a built dataset of tokens, and holds no text. Build from the text that it was made of, or from "
            "a store of that, which `wdsbuild tokenize` makes. To train on it, see its README.md."
        )
    if dataset.is_cut:
        raise UsageError(
            f"{name} is a built dataset whose documents were joined and cut by --concat-text. Build from the text that "
            "it was made of, or build it again without --concat-text."
        )
    return dataset


def refuse_part(name: str, url: str) -> None:
    """Refuse the file or folder at `url` if it lies at the top of a store or a dataset, as a shell's `store/*` does."""
    folder_name = posixpath.dirname(name.rstrip("/")) or "."
    folder = posixpath.dirname(url.rstrip("/"))
    output = output_at(folder_name, folder)
    if isinstance(output, StoreFolder):
        raise UsageError(f"{name} is only a part of a token store. Give the store's folder, {folder_name}.")
    if output:
        raise UsageError(f"{name} is only a part of a built dataset. Give the dataset's folder, {folder_name}.")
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
    """The files of builds, finished or not, that a folder or a pattern has come across.

    Of a build that was meant, shards of text are read. Shards of tokens are refused, as are those of an unfinished one.
    """
    urls = [file.entry.url for file in files]
    with_manifest = tree.roots(urls, "manifest.json")
    finished = {root for root in with_manifest if is_dataset(root) or tree.has(root, "train.index")}
    may_be_ours = (file.entry.url for file in files if file.found_in or SHARD_NAME.fullmatch(file.entry.url))
    claimed = tree.roots(may_be_ours, "build.json")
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
        if not meant:
            continue
        if root not in with_manifest and any(SHARD_NAME.fullmatch(file.entry.url) for file in meant):
            refuse_unfinished(root, root)
        elif root in finished and (dataset := TextDataset.at(root)):
            yield from dataset.sift(meant)
        elif root in finished:
            _refuse_token_shards(root, meant)


def shards_over_http(files: Sequence[StoredFile]) -> LeftOut:
    """As `of_earlier_builds`. A server lists nothing, so a manifest is asked for only above what looks like a shard."""
    by_folder: dict[str, list[StoredFile]] = {}
    for file in files:
        if shard := SHARD_NAME.fullmatch(urlsplit(file.entry.url).path):
            steps = 2 if shard["ending"].startswith((".arrow", ".mds")) else 1  # Those lie in their split's folder.
            url = urlsplit(file.entry.url)
            by_folder.setdefault(url._replace(path=url.path.rsplit("/", steps)[0]).geturl(), []).append(file)
    for folder, own in by_folder.items():
        if not is_dataset(folder):
            refuse_unfinished(redact(folder), folder)
        elif dataset := TextDataset.at(folder):
            yield from dataset.sift(own)


def _lies_below_its_input(folder: str, file: InputFile) -> bool:
    """Whether the folder or the pattern that gave `file` starts above `folder`."""
    if not file.found_in:
        return False
    start = storage.absolute(re.split(r"[*?\[]", file.found_in)[0] or ".")
    return not f"{start}/".startswith(f"{folder}/")


def _refuse_token_shards(root: str, files: Sequence[StoredFile]) -> None:
    """A user's own files in the folder can be read."""
    manifest = storage.read(storage.join(root, "manifest.json"))
    for file in files:
        path = file.entry.url[len(root) + 1 :]
        if re.search(rb'"name":\s*' + re.escape(json.dumps(path, ensure_ascii=False).encode()), manifest):
            raise UsageError(
                f"{file.name} is a shard of a built dataset, {root}, and is tokenized already. Build from the text "
                "that it was made of, or from a store of that. To train on it, see the dataset's README.md."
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
