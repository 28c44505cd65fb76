"""Which members of an archive are documents, and whether they make one corpus."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from wdsbuild.errors import BadData, InputError, listing
from wdsbuild.options.table import TRAIN
from wdsbuild.read import filetypes
from wdsbuild.read.formats.expected_fields import has_expected_field
from wdsbuild.read.formats.plaintext import cuts
from wdsbuild.read.mappers import Mapper, text_key_of
from wdsbuild.read.splits import BULK_RATIO, SplitCensus, inputs_for, split_call
from wdsbuild.read.unwrap.archives import Member
from wdsbuild.read.unwrap.streams import COMPRESSIONS, HEAD_BYTES, ByteReader, decompress, match_magic

# Groups of members in a row that share a key, such as 0007.txt, 0007.json and 0007.cls in a WebDataset.
#
# One member is the group's content. The others describe it, and are no documents.


MAX_GROUP_BYTES = 16 << 20
MAX_GROUP_MEMBERS = 100

_LARGE_BYTES = 1 << 20
_MOST_PROBED = 100
_TEXT_SUFFIXES = ("txt", "text")
_LABEL_SUFFIXES = ("cls", "cls2", "class", "index", "inx", "id")
_NUMBERED = re.compile(r"(^|/)\d+$|\d{4}$|[0-9a-f]{12}$")
_NO_VALUE = object()
"""Stands for the value of a member that is not one JSON value, such as JSON Lines."""


@dataclass
class _Held:
    """A member that is kept in memory until its group is complete."""

    path: str
    data: bytes

    @property
    def suffix(self) -> str:
        """All that follows the key, but for the compression."""
        suffix = self.path[len(_key(self.path)) + 1 :].lower()
        return suffix.rpartition(".")[0] if filetypes.named(self.path).compressed else suffix


def without_side_members(archive: str, members: Iterable[Member], mapper: Mapper) -> Iterator[Member]:
    """The same members, but without the content of those that only describe a group."""
    group: list[_Held] = []
    try:
        for path, content in members:
            if group and (_key(path) != _key(group[0].path) or len(group) == MAX_GROUP_MEMBERS):
                yield from _released(archive, group, mapper)
            if content is None or _is_media(path, content):
                yield path, content
            elif (data := _whole(path, content, MAX_GROUP_BYTES - sum(len(held.data) for held in group))) is not None:
                group.append(_Held(path, data))
            else:
                yield from _released(archive, group, mapper)
                yield path, content
    except BadData:
        yield from _released(archive, group, mapper)
        raise
    yield from _released(archive, group, mapper)


def _key(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _is_media(path: str, content: ByteReader) -> bool:
    """Whether a member is a large image or sound. It is passed over anyway, so its size must not end its group."""
    if filetypes.named(path).kind:
        return False
    head = content.peek(HEAD_BYTES)
    return (
        not filetypes.by_magic(head)
        and filetypes.looks_binary(head)
        and len(content.peek(_LARGE_BYTES)) == _LARGE_BYTES
    )


def _whole(path: str, content: ByteReader, room: int) -> bytes | None:
    """A member's bytes, if it may belong to a group and fits."""
    named = filetypes.named(path)
    if (
        named.kind not in (None, filetypes.TEXT, filetypes.JSON)
        or path == _key(path)
        or (named.bare and named.compressed)
    ):
        return None
    data = content.peek(room + 1)
    return data if len(data) <= room and not content.fault else None


def _released(archive: str, group: list[_Held], mapper: Mapper) -> Iterator[Member]:
    """Give the group's members, with content only for those that are to be read, and empty the group."""
    for held in group:
        _nest_under_suffix(held, mapper)
    content = _content(group, mapper) if len(group) > 1 else None
    if content and (rival := _rival_text(group, content, mapper)):
        raise InputError(
            f"A sample of {archive} has different texts in {content.path} and {rival.path}. "
            "Say which to read: --text-key json.text or --text-key txt"
        )
    for held in group:
        yield held.path, ByteReader([held.data]) if content is None or held is content else None
    group.clear()


def _nest_under_suffix(held: _Held, mapper: Mapper) -> None:
    """Let `--text-key json.text` name the field `text` of a JSON member, by making its object the field `json`."""
    if held.suffix == "json" and any(path.startswith("json.") for path in mapper.expected_fields):
        value = _json_value(held)
        if isinstance(value, dict) and "json" not in value:
            held.data = json.dumps({"json": value}).encode()


def _content(group: list[_Held], mapper: Mapper) -> _Held | None:
    """The member to read. None if these are files of their own that happen to share a name."""
    values = [(held, _json_value(held)) for held in group if filetypes.named(held.path).kind == filetypes.JSON]
    usable = [held for held, value in values if isinstance(value, dict) and has_expected_field(value, mapper)]
    has_label = any(held.suffix in _LABEL_SUFFIXES for held in group)
    numbered = _NUMBERED.search(_key(group[0].path))
    if len(usable) > 1 or any(_is_corpus(value, mapper, bool(numbered)) for _, value in values):
        return None
    text = next((held for held in group if held.suffix in _TEXT_SUFFIXES), None)
    if not (has_label or values):
        several_texts = sum(filetypes.named(held.path).kind == filetypes.TEXT for held in group) > 1
        return text if numbered and not several_texts else None
    if usable:
        return usable[0]
    if text and text_key_of(mapper) in _TEXT_SUFFIXES:
        return text
    # Reading it will name the fields that it lacks.
    return next((held for held, _ in values if held.suffix == "json"), None)


def _is_corpus(value: object, mapper: Mapper, numbered: bool) -> bool:
    """Whether a JSON member may hold many records, rather than describe one."""
    if not isinstance(value, list):
        return value is _NO_VALUE
    return any(
        has_expected_field(item, mapper) and (isinstance(item, dict) or not numbered) for item in value[:_MOST_PROBED]
    )


def _rival_text(group: list[_Held], content: _Held, mapper: Mapper) -> _Held | None:
    """A text member that says something else than the "text" field of the JSON member that is read."""
    text = next((held for held in group if held.suffix in _TEXT_SUFFIXES), None)
    if text is None or text is content or text_key_of(mapper) != "text":
        return None
    record = _json_value(content)
    assert isinstance(record, dict)
    in_json = str(record.get("text", ""))
    return text if in_json.strip() != _inflated(text).decode(errors="replace").strip() else None


def _json_value(held: _Held) -> object:
    try:
        return json.loads(_inflated(held))
    except (ValueError, RecursionError):
        return _NO_VALUE


def _inflated(held: _Held) -> bytes:
    compression = match_magic(held.data, COMPRESSIONS)
    if compression is None:
        return held.data
    return ByteReader(decompress(ByteReader([held.data]), compression.name)).peek(MAX_GROUP_BYTES)


# Refusing an archive whose members are not one corpus: those of several splits, or stray text among records.


_MOST_NAMES = 3


class MemberCheck:
    """Is told of each member as it is read. --on-error skip does not pass over its refusals.

    `all_paths` lists the archive, which takes a second pass over a tar. So it is called only once a member looks
    wrong. It is None for a tar that can be read only once, which may be refused as late as its end.
    """

    def __init__(self, archive: str, separator: str | None, all_paths: Callable[[], Iterable[str]] | None) -> None:
        self._archive = archive
        self._separator = separator
        self._all_paths = all_paths
        self._census = SplitCensus()
        self._are_splits_checked = False
        self._text_names: list[str] = []
        self._texts = 0
        self._record_files = 0

    def before(self, path: str) -> None:
        """Takes a member that is about to be read."""
        if self._are_splits_checked:
            return
        is_document = self._is_document(path)
        is_first_held_out = self._census.examples.keys() <= {TRAIN, None}
        name = self._census.add(path, is_document)
        if name is None or name.split == TRAIN:
            return
        follows_train = TRAIN in self._census.examples
        if self._all_paths and (follows_train or not (is_document and name.rest) or name.folders_below is not None):
            self.check_all_splits()
        elif is_first_held_out and follows_train and None not in self._census.examples:
            self._refuse_splits(self._census)

    def check_all_splits(self) -> None:
        """Judge the splits by the list of all members."""
        self._refuse_splits(self._listed[0])
        self._are_splits_checked = True

    def gave(self, path: str, is_text: bool) -> None:
        """Takes a member that has turned out to be a text file, or a file of records."""
        self._texts += is_text
        self._record_files += not is_text
        if is_text and len(self._text_names) < _MOST_NAMES:
            self._text_names.append(path)
        if self._all_paths and self._may_have_strays():
            _, texts, others = self._listed
            if texts <= BULK_RATIO * others:
                raise self._strays()

    def finish(self) -> None:
        if not self._are_splits_checked:
            self._refuse_splits(self._census)
        if self._may_have_strays() and self._texts <= BULK_RATIO * self._record_files:
            raise self._strays()

    @cached_property
    def _listed(self) -> tuple[SplitCensus, int, int]:
        """The census of all members, and how many of them may be text files and how many cannot."""
        assert self._all_paths
        census = SplitCensus()
        texts = 0
        others = 0
        for path in self._all_paths():
            census.add(path, self._is_document(path))
            if filetypes.named(path).kind in (filetypes.TEXT, None):
                texts += 1
            else:
                others += 1
        return census, texts, others

    def _is_document(self, path: str) -> bool:
        kind = filetypes.named(path).kind
        return kind is None or (kind == filetypes.TEXT and not cuts(self._separator))

    def _may_have_strays(self) -> bool:
        return self._separator is None and self._texts > 0 and self._record_files > 0

    def _strays(self) -> InputError:
        return InputError(
            f"Text files lie among the files of records in {self._archive}, and may be no part of the corpus: "
            f"{listing(self._text_names)}. If each is a document, pass --separator none. "
            "To leave them out, unpack it and name only the data."
        )

    def _refuse_splits(self, census: SplitCensus) -> None:
        if not census.shows_splits():
            return
        examples = census.examples
        every = [path for paths in examples.values() for path in paths]
        named = {split or TRAIN: paths for split, paths in examples.items() if split or TRAIN not in examples}
        call = split_call({split: inputs_for(paths, every) for split, paths in named.items()})
        raise InputError(
            f"The members of {self._archive} are named for different splits: "
            f"{listing(paths[0] for paths in examples.values())}. Unpack it, and name each split's files, as in: {call}"
        )
