"""Checks on which files make up a corpus: strays, rejects, repeats, and files of several splits."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from wdsbuild import storage
from wdsbuild.errors import InputError, StorageError, UsageError, listing
from wdsbuild.options.table import TRAIN, Reading
from wdsbuild.read import filetypes
from wdsbuild.read.code import CodeFile
from wdsbuild.read.files import InputFile, StoredFile, by_origin
from wdsbuild.read.find.code import find_code
from wdsbuild.read.find.given import find_files
from wdsbuild.read.find.ours import refuse_stores
from wdsbuild.read.find.text_datasets import as_ranges
from wdsbuild.read.formats.plaintext import cuts
from wdsbuild.read.formats.separators import FEW_FILES
from wdsbuild.read.pages import is_page, refuse_stray_pages
from wdsbuild.read.repeats import refuse_packed_copies, refuse_several_configs
from wdsbuild.read.splits import BULK_RATIO, SplitCensus, in_order, inputs_for, naming_only, shortened, split_call

_HUB_SHARD = re.compile(r"(.*/data)/(\w+)-\d{5}-of-\d{5}[^/]*", re.ASCII)
_REJECTS = re.compile(
    r"(?:^|/)(?:\d+[_-])?(removed|rejected|rejects|excluded|dropped|discarded|filtered[_-]out)(?:/|\.[^/]*$)", re.I
)
_OF_A_PROJECT = re.compile(r"(.*requirements.*|constraints|cmakelists|robots)\.txt", re.I)
_OF_A_SITE = re.compile(r"\.(m?js|css|xml)$", re.I)
_FEW_SCRIPTS = 2
_MOST_TYPED = 3
"""So few names in the working folder were typed. More may be what a shell made of `*`."""


def find_corpus(inputs: object, reading: Reading, exclude: Sequence[str] = ()) -> tuple[list[InputFile], list[str]]:
    """As `find_files`, but with the files that --include chooses, if it is given."""
    return (find_code(inputs, reading, exclude), []) if reading.include else find_files(inputs, exclude)


def find_texts(inputs: object, reading: Reading, caller: str) -> tuple[list[InputFile], list[str]]:
    """As `find_corpus`, for a `caller` in Python that reads the text of one split."""
    separator = reading.separator
    files, passed_over = find_corpus(inputs, reading)
    refuse_stores(files)
    refuse_wrong_files(files, passed_over, separator)

    def call(paths: list[str]) -> str:
        return f"{caller}({paths[0]!r})" if len(paths) == 1 else f"{caller}([{shortened([*map(repr, paths)], ', ')}])"

    refuse_splits(files, separator, caller, call)
    return as_corpus(files), passed_over


def as_corpus(files: Sequence[InputFile]) -> list[InputFile]:
    """One source's files, marked so that their contents are checked too as they are read."""
    is_alone = len(files) == 1
    texts = [file for file in files if isinstance(file, StoredFile) and file.portable and _is_text(file)]
    peers = tuple(texts[:: len(texts) // FEW_FILES]) if len(texts) > FEW_FILES else ()
    return [
        replace(file, in_corpus=True, is_alone=is_alone, peers=peers if _is_text(file) else ())
        if isinstance(file, StoredFile)
        else file
        for file in files
    ]


def refuse_wrong_files(files: Sequence[InputFile], passed_over: Sequence[str], separator: str | None) -> None:
    """Refuse a source whose files are unlikely to be the corpus that was meant."""
    stored = [file for file in files if isinstance(file, StoredFile) and file.stamp is not None]
    # A server cannot be asked what lies beside a file.
    stored = [file for file in stored if not storage.is_http(file.entry.url)]
    _refuse_source_tree(stored, passed_over, separator)
    _refuse_rejects(stored)
    refuse_packed_copies(stored)
    # In our own datasets, a config is a raw split.
    refuse_several_configs([file for file in stored if file.sha256 is None], passed_over)
    if separator is None:
        refuse_stray_pages(files)
    _refuse_stray_text([file for file in files if not is_page(file)], separator)


def _refuse_source_tree(files: Sequence[StoredFile], passed_over: Sequence[str], separator: str | None) -> None:
    """Refuse a folder whose bulk is passed over for its suffixes, so that only what lies beside that would be read."""
    sources = [name for name in passed_over if filetypes.is_source_code(name)]
    if not sources or not any(file.found_in for file in files) or cuts(separator):
        return
    if all(map(_is_text, files)):
        is_project = any(_OF_A_PROJECT.fullmatch(posixpath.basename(file.name)) for file in files)
        is_bulk = is_project or len(sources) > max(len(files), _FEW_SCRIPTS)
    elif all(map(is_page, files)):
        sources = [name for name in sources if not _OF_A_SITE.search(name)]
        is_bulk = len(sources) > max(len(files), _FEW_SCRIPTS)
    else:
        is_bulk = len(sources) > BULK_RATIO * len(files)
    if is_bulk:
        pages = [name for name in sources if filetypes.is_page(name)]
        suffix = pages[0].rpartition(".")[2] if pages else ""
        for_pages = f" For the main text of web pages, name them by a pattern such as 'FOLDER/**/*.{suffix}'."
        raise InputError(
            f"Only {listing((file.name for file in files), 3)} would be read, and no source code or formatted "
            f"document: {listing(sources, 3)}. To read code or markup, a document a file, pass a pattern such as "
            f"--include '*.{filetypes.without_compression(sources[0]).rpartition('.')[2]}'. To leave it out, name the "
            f"data by its files, or by a pattern such as 'FOLDER/**/*.txt'.{for_pages if pages else ''}"
        )


def _refuse_rejects(files: Sequence[StoredFile]) -> None:
    """Refuse records that a filter seems to have thrown out, such as datatrove's removed/, beside other files."""
    shared = posixpath.commonprefix([file.entry.url for file in files]).rfind("/") + 1
    rejects = {file.name for file in files if _REJECTS.search(file.entry.url[shared:]) and not _is_document(file)}
    if 0 < len(rejects) < len(files):
        kept = [file for file in files if file.name not in rejects]
        raise InputError(
            f"By its name, {listing(sorted(rejects), 1)} holds what a filter threw out. If it is wanted, rename it or "
            f"its folder. Otherwise name only what was kept: {naming_only(kept, files)}"
        )


def _refuse_stray_text(files: Sequence[InputFile], separator: str | None) -> None:
    """Refuse text files that a folder or a pattern gives among files of records. A `separator` says they are wanted."""
    if separator is not None:
        return
    stored = [file for file in files if isinstance(file, StoredFile)]
    texts = [file for file in stored if _is_text(file)]
    if len(texts) in (0, len(stored)):
        return
    for found_in, group in by_origin(stored).items():
        if found_in:
            _refuse_among_records([file for file in group if _is_text(file)], group)
    named: dict[str, list[InputFile]] = defaultdict(list)
    for file in texts:
        if not file.found_in and ("/" in file.name or len(files) > _MOST_TYPED):
            named[posixpath.dirname(file.url or "")].append(file)
    if len(texts) <= BULK_RATIO * (len(stored) - len(texts)):
        for folder, own in named.items():
            below = [file for file in stored if (file.url or "").startswith(f"{folder}/")]
            if not all(map(_is_text, below)) and _is_all_of(folder, below):
                _refuse_among_records(own, below)


def _refuse_among_records(texts: Sequence[InputFile], files: Sequence[InputFile]) -> None:
    """`texts` are some of `files`."""
    others = [file for file in files if not _is_text(file)]
    if texts and len(texts) <= BULK_RATIO * len(others):
        raise InputError(
            "Text files lie among files of records, and may be no part of the corpus: "
            f"{listing((file.name for file in texts), 3)}. If each is a document, pass --separator none. "
            f"To leave them out, name only the data: {naming_only(others, files)}"
        )


def _is_text(file: InputFile) -> bool:
    return filetypes.named(storage.basename(file.url or "")).kind == filetypes.TEXT


def _is_document(file: InputFile) -> bool:
    return _is_text(file) or is_page(file)


def _is_all_of(folder: str, files: Sequence[InputFile]) -> bool:
    """Whether every data file at the top of a folder is among `files`, as when a shell has expanded `folder/*`."""
    if storage.is_http(folder):
        return False
    with suppress(StorageError):  # A bucket may deny listing.
        present = {
            name for name in storage.children(folder) if filetypes.named(name).kind and not filetypes.is_clutter(name)
        }
        return present <= {storage.basename(file.url or "") for file in files}
    return False


def by_split(files: Sequence[InputFile], separator: str | None) -> dict[str | None, list[InputFile]]:
    """The files of each split, and under None those of no split. Empty unless their names show several."""
    if any(isinstance(file, CodeFile) for file in files):  # In a tree of code, test/ is no split.
        return {}
    names = [file.name for file in files if file.url]
    # A folder that all the files are in, such as /home/dev, says nothing about any of them.
    shared = posixpath.commonprefix(names).rfind("/") + 1
    census = SplitCensus()
    found: dict[str | None, list[InputFile]] = defaultdict(list)
    for file in files:
        path = file.name[shared:] if file.url else file.split or ""
        name = census.add(path, _is_document(file) and not cuts(separator))
        saved = file.split if file.url else None
        found[saved or (name.split if name else None)].append(file)
    has_saved_splits = len({file.split for file in files if file.url and file.split}) > 1
    has_other_shards = _add_other_shards(found)
    if not (census.shows_splits() or has_saved_splits or has_other_shards):
        return {}
    return {split: found[split] for split in sorted(found, key=in_order)}


def _add_other_shards(found: dict[str | None, list[InputFile]]) -> bool:
    """Move files such as data/extra-00000-of-00001.parquet, beside the like of train, to splits of their own names.

    `datasets` takes any name there for a split. Returns whether there were such files.
    """
    folders = {shard[1] for file in found.get(TRAIN, ()) if (shard := _HUB_SHARD.fullmatch(file.url or ""))}
    has_moved = False
    for file in found.pop(None, ()):
        shard = _HUB_SHARD.fullmatch(file.url or "")
        split = shard[2] if shard and shard[1] in folders else None
        found[split].append(file)
        has_moved = has_moved or split is not None
    return has_moved


def refuse_splits(
    files: Sequence[InputFile], separator: str | None, owner: str, call: Callable[[list[str]], str]
) -> None:
    """Refuse files of several splits where `owner` takes one. `call` words the call that names the given inputs."""
    if splits := by_split(files, separator):
        inputs = split_inputs(splits)
        raise UsageError(
            f"{describe(splits)}, and {owner} would read them as one. A build keeps them apart, as with --split. "
            f"Here, name the files of one split, as in: {call(next(iter(inputs.values())))}"
        )


def describe(splits: dict[str | None, list[InputFile]]) -> str:
    """The start of a message about files of several splits."""
    firsts = (f"{listing((file.name for file in files), 1)} ({split or 'no split'})" for split, files in splits.items())
    return f"The files are named for different splits: {'; '.join(firsts)}"


def split_inputs(splits: dict[str | None, list[InputFile]]) -> dict[str, list[str]]:
    """Inputs that name each split's files. Those of no split are taken for train, unless others are named so."""
    every = _inputs_of([file for files in splits.values() for file in files])
    named = {split or TRAIN: files for split, files in splits.items() if split or TRAIN not in splits}
    return {split: inputs_for(_inputs_of(named[split]), every) for split in sorted(named, key=in_order)}


def _inputs_of(files: Sequence[InputFile]) -> list[str]:
    """What names these files in a call: a range for our own shards, and its folder for a file of `save_to_disk`."""
    inputs = []
    for is_shard, run in groupby(files, lambda file: isinstance(file, StoredFile) and file.sha256 is not None):
        if is_shard:
            inputs += as_ranges([file.name for file in run])
        else:
            inputs += [posixpath.dirname(file.name) if file.url and file.split else file.name for file in run]
    return list(dict.fromkeys(inputs))


def call_for(splits: dict[str | None, list[InputFile]]) -> str:
    """The --split options for these files."""
    return split_call(split_inputs(splits))
