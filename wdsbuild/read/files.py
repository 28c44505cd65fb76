"""InputFile, and its two plain kinds: a file in a storage, and a Python iterable."""

import copy
import hashlib
import json
import pickle
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Generic, TypeVar

import xxhash

from wdsbuild import storage
from wdsbuild.errors import BadData, InputError, first_line
from wdsbuild.read.chunks import CHUNK_BYTES, MAX_RECORD_BYTES, RECORD_OVERHEAD, ByteCounter, Fragment, too_large
from wdsbuild.read.formats.records import MayHaveSurrogates
from wdsbuild.read.mappers import Mapper, wanted
from wdsbuild.storage.base import Entry

Item = TypeVar("Item")

_PICKLE_PROTOCOL = 5
_PICKLE_ERRORS = (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError)


@dataclass
class InputFile:
    """One file, dataset or iterable."""

    name: str
    """For messages: as the user knows it, without credentials."""
    url: str | None = None
    """Absolute, if it is a file."""
    size: int | None = None
    """Its stored bytes."""
    stamp: str | None = None
    """Changes when the content does. None if that cannot be known without using it up."""
    portable: bool = False
    """It can be pickled, and another process can read it."""
    part: int | None = field(default=None, kw_only=True)
    """Which part of a file or dataset it is, from 0. None if it is a whole one."""
    split: str | None = field(default=None, kw_only=True)
    """The split that `datasets` has it in, if that is known."""
    found_in: str | None = field(default=None, kw_only=True)
    """The folder or the pattern that gave it. None if it was named itself."""
    partitions: dict[str, object] = field(default_factory=dict, kw_only=True)
    """The fields that its folders, such as lang=en, give to each of its records."""
    tree_path: str = field(default="", kw_only=True)
    """Under --include, its path within the folder that gave it. That is a field of its records."""

    def contents(self, mapper: Mapper, counter: ByteCounter, peeking: bool) -> Iterator[Fragment]:
        """The records of a dataset or an iterable. A StoredFile gives bytes instead."""
        raise TypeError(f"{self.name} is a file, which is read as bytes")


File = TypeVar("File", bound=InputFile)


def by_origin(files: Sequence[File]) -> dict[str | None, list[File]]:
    """The files that each folder or pattern gave, and under None those that were named themselves."""
    groups: dict[str | None, list[File]] = defaultdict(list)
    for file in files:
        groups[file.found_in].append(file)
    return groups


class Replay(Generic[Item]):
    """An iterable whose head can be looked at, even if it can be read only once."""

    def __init__(self, name: str, iterable: Iterable[Item]) -> None:
        self._name = name
        self._iterable = None if isinstance(iterable, Iterator) else iterable
        self._rest: Iterator[Item] | None = iter(iterable)
        self._head: deque[Item] = deque()

    def items(self, peeking: bool) -> Iterator[Item]:
        """The items from the start. With `peeking`, those that are taken are kept for the next call."""
        if self._rest is None:
            if self._iterable is None:
                raise InputError(f"{self._name} can be read only once, and has been. Pass a list or a file.")
            self._rest = iter(self._iterable)
        rest = self._rest
        head = self._head
        if peeking:
            yield from list(head)
        else:
            self._rest = None
            self._head = deque()
            while head:
                yield head.popleft()
        # Not `yield from`, which would close a generator when the peek ends.
        for item in rest:
            if peeking:
                head.append(copy.copy(item) if isinstance(item, dict) else item)
            yield item


@dataclass
class StoredFile(InputFile):
    """A file or a pipe, which is read as bytes."""

    fault: str | None = None
    """Why it must not be read."""
    in_corpus: bool = False
    """Its documents may be trained on, so what is ambiguous in it is refused. A benchmark's files are not."""
    is_alone: bool = False
    """It is the only file of its source, and so more likely a corpus than a document."""
    peers: tuple["StoredFile", ...] = field(default=(), repr=False, compare=False)
    """For one of many text files: a sample of them, which shows whether each is one document."""
    sha256: str | None = None
    """If it is a shard of a dataset of text: its checksum in the manifest."""
    _pipe: Replay[bytes] | None = field(default=None, repr=False, compare=False)

    @property
    def entry(self) -> Entry:
        """The file as it was when it was found. A read of this gives that version, whole, or raises StorageError."""
        assert self.url
        return Entry(self.url, self.size, self.stamp)

    def portions(self, counter: ByteCounter, peeking: bool) -> Iterator[bytes]:
        """The file's bytes from its start. With `peeking`, a pipe keeps them for the next read."""
        if self.fault:
            raise BadData(self.fault)
        if self.stamp is None and not self._pipe:
            self._pipe = Replay(self.name, storage.stream(self.entry))
        portions = self._pipe.items(peeking) if self._pipe else storage.stream(self.entry)
        for portion in self._checked(portions) if self.sha256 else portions:
            counter.position += len(portion)
            yield portion

    def _checked(self, portions: Iterable[bytes]) -> Iterator[bytes]:
        """The last portion is checked before it is given, since a reader need not ask for more after it."""
        sha256 = hashlib.sha256()
        size = 0
        for portion in portions:
            sha256.update(portion)
            size += len(portion)
            if size == self.size and sha256.hexdigest() != self.sha256:
                raise BadData("it is damaged: its checksum is not that in its dataset's manifest. Copy it again")
            yield portion

    def open_seekable(self) -> IO[bytes]:
        """The file itself, for formats that are read from their end. Its size must be known."""
        return storage.open_seekable(self.entry)


@dataclass(slots=True)
class Items(Fragment):
    """What a Python iterable gave: strings as they are, and anything else pickled."""

    items: list[str | bytes | BadData]
    first: int

    def place(self, index: int) -> str:
        return f"{self.name}, item {self.first + index}"

    def records(self, text_key: str | None) -> Iterator[tuple[int, object]]:
        return enumerate(map(_item_record, self.items))


def _item_record(item: str | bytes | BadData) -> object:
    if isinstance(item, BadData):
        return item
    return MayHaveSurrogates(item if isinstance(item, str) else pickle.loads(item))


class InMemory(InputFile):
    """Strings or records from Python. The stamp of a list is a hash of its content."""

    def __init__(self, name: str, items: Iterable[object], stamp: str | None = None) -> None:
        super().__init__(name, stamp=stamp)
        self.replay = Replay(name, items)
        self._length = 0
        if isinstance(items, list | tuple):
            self.stamp, self.size = _identify(items)
            self._length = len(items)

    def contents(self, mapper: Mapper, counter: ByteCounter, peeking: bool) -> Iterator[Fragment]:
        items: list[str | bytes | BadData] = []
        size = 0
        first = 1
        for number, item in enumerate(self.replay.items(peeking), 1):
            items.append(frozen := _freeze(item, mapper))
            weight = RECORD_OVERHEAD + (0 if isinstance(frozen, BadData) else len(frozen))
            size += weight
            counter.position = self.size * number // self._length if self.size else counter.position + weight
            if size >= CHUNK_BYTES:
                yield Items(self.name, size, items, first)
                items = []
                size = 0
                first = number + 1
        if items:
            yield Items(self.name, size, items, first)


def _freeze(item: object, mapper: Mapper) -> str | bytes | BadData:
    """A copy of a record, since a generator may reuse the object. Fields that are not used are set to None."""
    if isinstance(item, str):
        return str.__str__(item) if len(item) <= MAX_RECORD_BYTES else too_large()
    if isinstance(item, Mapping):
        used = wanted(item, mapper)
        item = {key: _plain(item[key]) if key in used else None for key in item}
    try:
        return pickle.dumps(item, _PICKLE_PROTOCOL)
    except _PICKLE_ERRORS as error:
        return BadData(f"the record is not plain data ({first_line(error)}). Give strings, lists and dicts")


def _plain(value: object) -> object:
    """A data frame's value as plain Python: a list for a numpy array, and None for pandas' NA."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value.tolist() if hasattr(value, "tolist") else value


def _identify(items: Sequence[object]) -> tuple[str | None, int | None]:
    """A hash of the content, and its size. Pickles will not do: they differ with which strings are shared."""
    digest = xxhash.xxh3_128()
    size = 0
    try:
        for item in items:
            data = _canonical(item)
            digest.update(b"%d:" % len(data))
            digest.update(data)
            size += len(data)
    except (TypeError, ValueError, RecursionError):
        return None, None
    return digest.hexdigest(), size


def _canonical(item: object) -> bytes:
    if isinstance(item, str):
        return b"s" + item.encode(errors="surrogatepass")
    return json.dumps(item, default=_as_json).encode()


def _as_json(value: object) -> object:
    """A stand-in for a value that JSON cannot hold."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else repr(value)
