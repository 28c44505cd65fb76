"""From whatever the user gave as input to an ordered list of files."""

import io
import math
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Protocol, TypeGuard

from wdsbuild import storage
from wdsbuild.errors import InputError, UsageError, listing
from wdsbuild.read import filetypes
from wdsbuild.read.chunks import ByteCounter, Fragment
from wdsbuild.read.files import InMemory, InputFile, StoredFile
from wdsbuild.read.find.hub import hub_dataset, is_hub_name
from wdsbuild.read.find.layouts import left_out
from wdsbuild.read.find.ours import of_earlier_builds, refuse_part, shards_over_http, stores_beside_text
from wdsbuild.read.find.paths import Missing, expand, expand_all, identity, natural
from wdsbuild.read.find.tree import Tree
from wdsbuild.read.mappers import Mapper
from wdsbuild.read.partitions import partitions_of

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["InputFile", "find_files", "holds_documents"]

_OUR_JSON = ("build.json", "manifest.json")
_MOST_PROBED = 1000
"""How many strings of a list are looked at, to tell paths from documents."""
_LONGEST_PATH = 4096
_LONGEST_LIKELY_PATH = 300
_PATH_LIKE = re.compile(
    r"(\.{0,2}|~)/\S"  # /a, ./a, ../a, ~/a
    r"|[\w.:-]+/\S*$"  # A folder and a name without spaces.
    r"|[\w-]+/.*[^.!?]$"  # A folder and a name that does not end like a sentence.
    r"|\w+://\S*$"  # A URL.
    r"|\S*\*\S*$"  # A glob.
)
_PROSE = re.compile(r"\n|\w .*\w[.!?]['\"]?$|[。！？，]")


class _LmReader(Protocol):
    """A Reader of lm_dataformat. Its files are read by our own code, since a build must not lose documents in silence.

    The library's reader (0.0.20) can end without an error on a cut file, fails on .jsonl.zst.tar, yields the raw JSON
    of a .jsonl.gz as text, skips subfolders, and sorts part 10 before part 2. It does define the layouts, so the tests
    compare our documents with its own. One difference is meant: a line of an unknown .gz file is no document here.
    """

    in_path: str


def find_files(paths: object, exclude: Sequence[str] = ()) -> tuple[list[InputFile], list[str]]:
    """The files in reading order, and the names of the files passed over.

    Nothing in the folders of `exclude` is reached through a folder or a glob. A file is read only once.
    """
    files: list[InputFile] = []
    passed_over: list[str] = []
    seen: set[str] = set()
    tree = Tree()
    for found in _sifted(list(_find(paths, exclude, tree)), tree):
        if isinstance(found, str):
            passed_over.append(found)
        elif found.url and (same := identity(found.url)) in seen:
            passed_over.append(f"{found.name} (already read)")
        else:
            files.append(found)
            if found.url:
                seen.add(same)
    for file in files:
        if isinstance(file, StoredFile) and file.url and posixpath.basename(file.url) in _OUR_JSON:
            refuse_part(file.name, file.url)
    stored = [file for file in files if isinstance(file, StoredFile)]
    for file, partitions in zip(stored, partitions_of([file.name for file in stored])):
        file.partitions = partitions | tree.partitions.get(file.entry.url, {})
    return files, passed_over


def _sifted(found: list[InputFile | str], tree: Tree) -> list[InputFile | str]:
    """Pass over the files that the tool which wrote them would not read."""
    stored = [each for each in found if isinstance(each, StoredFile) and each.stamp is not None]
    reasons = dict(shards_over_http([file for file in stored if storage.is_http(file.entry.url)]))
    # A server cannot be asked what lies beside a file.
    stored = [file for file in stored if not storage.is_http(file.entry.url)]
    reasons.update(of_earlier_builds(stored, tree))
    urls = [file.entry.url for file in stored if file.entry.url not in reasons]
    reasons |= left_out(urls, tree, named_alone=len(found) == 1 and not tree.has_walks)
    reasons.update(
        stores_beside_text([each for each in found if not isinstance(each, str) and each.url not in reasons])
    )
    sifted = [
        f"{each.name} ({reasons[each.url]})" if isinstance(each, InputFile) and each.url in reasons else each
        for each in found
    ]
    if all(isinstance(each, str) for each in sifted):
        names = sorted(map(str, sifted), key=lambda name: not name.endswith(")"))
        raise InputError(f"The input holds no files to read. Passed over: {listing(names, 5) or 'nothing'}.")
    return sifted


def _find(given: object, exclude: Sequence[str], tree: Tree) -> Iterator[InputFile | str]:
    if _is_lm_reader(given):
        yield from _find(given.in_path, exclude, tree)
    elif isinstance(given, str) and is_hub_name(given):
        yield hub_dataset(given)
    elif isinstance(given, str | os.PathLike):
        yield from expand(os.fsdecode(given), exclude, tree)
    elif isinstance(given, Set):
        yield from _find(sorted(given, key=lambda item: natural(str(item))), exclude, tree)
    elif isinstance(given, list | tuple):
        yield from _list(given, exclude, tree)
    elif hasattr(given, "to_batches"):
        yield ArrowTable(f"the {type(given).__name__}", table=given)
    else:
        in_memory = InMemory(f"the {type(given).__name__}", _rows(given), _fingerprint(given))
        head = list(islice(in_memory.replay.items(peeking=True), 1))
        if head and (isinstance(head[0], os.PathLike) or _is_data_file(head[0])):
            # Path.glob and its like give the disk's own order, which differs between machines.
            paths = list(in_memory.replay.items(peeking=False))
            yield from _paths(sorted(paths, key=lambda path: natural(str(path))), exclude, tree)
        else:
            yield in_memory


def holds_documents(items: Sequence[object]) -> bool:
    """Whether a list's items are documents, and not inputs that each stand for some."""
    return bool(items) and (not all(map(_is_input, items)) or _is_prose(items))


def _list(items: Sequence[object], exclude: Sequence[str], tree: Tree) -> Iterator[InputFile | str]:
    if not items:
        raise InputError("The list of inputs is empty. Name files, folders or URLs, or give documents.")
    if holds_documents(items):
        yield InMemory(f"the {type(items).__name__}", items)
        return
    try:
        yield from _paths(items, exclude, tree)
    except Missing as error:
        if all(isinstance(item, str) and not _looks_like_path(item) for item in items[:_MOST_PROBED]):
            raise InputError(f"{error} From Python, pass iter(texts) if the strings are documents.") from None
        raise


def _paths(items: Sequence[object], exclude: Sequence[str], tree: Tree) -> Iterator[InputFile | str]:
    """What each item stands for. Beside files of records, clutter is passed over even though it is named.

    A shell turns `data/*` into names, README.md among them.
    """
    paths = [os.fsdecode(item) for item in items if isinstance(item, str | os.PathLike) and not is_hub_name(str(item))]
    found: list[InputFile | str]
    if len(paths) == len(items):
        found = [each for own in expand_all(paths, exclude, tree) for each in own]
    else:
        found = [each for item in items for each in _find(item, exclude, tree)]
    files = {id(each): each for each in found if isinstance(each, StoredFile)}
    clutter = {key for key, file in files.items() if _is_clutter(file)}
    if all(filetypes.named(file.name).kind == filetypes.TEXT for key, file in files.items() if key not in clutter):
        clutter = {key for key, file in files.items() if len(files) > 1 and _is_marker(file)}
    return (files[id(each)].name if id(each) in clutter else each for each in found)


def _is_marker(file: StoredFile) -> bool:
    return filetypes.is_marker(storage.basename(file.url or ""))


def _is_clutter(file: StoredFile) -> bool:
    name = storage.basename(file.url or "")
    return filetypes.is_clutter(name.lstrip(".")) or (name == filetypes.UNCOMMITTED and not file.size)


def _is_lm_reader(item: object) -> TypeGuard[_LmReader]:
    return hasattr(item, "in_path") and hasattr(item, "stream_data")


def _is_input(item: object) -> bool:
    """Whether an item of a list may be an input of its own, rather than a record."""
    if isinstance(item, list | tuple):
        return bool(item) and all(map(_is_input, item))
    if isinstance(item, Mapping | bytes):
        return False
    return isinstance(item, os.PathLike | Iterable) or _is_lm_reader(item)


def _is_prose(items: Sequence[object]) -> bool:
    """Whether a list holds documents. That takes good evidence, so that a mistyped path stays an error."""
    if not all(isinstance(item, str) for item in items):
        return False
    step = math.ceil(len(items) / _MOST_PROBED)
    probed = [item for item in items[::step] if isinstance(item, str)]
    others = [item for item in probed if not _looks_like_path(item) and not _exists(item)]
    words = 4 if len(others) > 1 else 8  # One string alone is likelier to be a folder's name.
    plain = (len(item) > _LONGEST_LIKELY_PATH or len(item.split()) >= words or _PROSE.search(item) for item in others)
    return 2 * len(others) > len(probed) and any(plain)


def _looks_like_path(text: str) -> bool:
    if "\n" in text or len(text) > _LONGEST_PATH:
        return False
    named = filetypes.named(text)
    if named.kind or named.compressed or is_hub_name(text):
        return True
    return bool(_PATH_LIKE.match(text))


def _exists(text: str) -> bool:
    return len(text) < _LONGEST_PATH and os.path.lexists(text)


def _is_data_file(item: object) -> bool:
    return isinstance(item, str) and _exists(item) and bool(filetypes.named(item).kind)


def _rows(given: object) -> Iterable[object]:
    """The records of an iterable. Tables iterate over their columns, so they are asked for their rows."""
    if isinstance(given, Mapping):
        raise UsageError(
            f"The input is a {type(given).__name__} of {listing(given)}. "
            "Pass one of its values, a list of records, or the whole as split=."
        )
    if isinstance(given, io.IOBase):
        raise UsageError("The input is an open file. Pass its path, or a generator of its documents.")
    if hasattr(given, "iter_rows"):  # polars
        return (row for row in given.iter_rows(named=True))
    if hasattr(given, "itertuples") and hasattr(given, "columns"):  # pandas
        return (dict(zip(given.columns, row)) for row in given.itertuples(index=False, name=None))
    if isinstance(given, bytes | bytearray) or not isinstance(given, Iterable):
        raise UsageError(f"An input is a path, a URL, or an iterable of strings or records, not {given!r:.100}.")
    return given


def _fingerprint(given: object) -> str | None:
    """The hash that a `datasets.Dataset` keeps of its content and its history. It has no public name."""
    stamp = getattr(given, "_fingerprint", None)
    return stamp if isinstance(stamp, str) else None


@dataclass
class ArrowTable(InputFile):
    """An Arrow table in memory."""

    table: "pa.Table" = None
    """Anything with pyarrow's `to_batches`."""

    def contents(self, mapper: Mapper, counter: ByteCounter, peeking: bool) -> Iterator[Fragment]:
        from wdsbuild.read.formats import arrow_batches

        record_batches = (
            rows.select(arrow_batches.used_columns(rows.schema.names, mapper)) for rows in self.table.to_batches()
        )
        for fragment in arrow_batches.cut_record_batches(self.name, record_batches):
            counter.position += fragment.size
            yield fragment
