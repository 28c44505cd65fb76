"""The splits that the names of files show, such as train.jsonl and test.jsonl, and the calls that keep them apart."""

import posixpath
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from wdsbuild.options.table import TRAIN, VALIDATION
from wdsbuild.read import filetypes
from wdsbuild.read.files import InputFile
from wdsbuild.read.unwrap.streams import FileType

TEST = "test"
BULK_RATIO = 10
"""Text files are the bulk of a corpus if there are more than this many for each file of records."""

_SPLIT_OF_KEYWORD = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "dev", "val"), VALIDATION),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), TEST),
    "holdout": "holdout",
    "heldout": "heldout",
}
"""The keywords of `datasets`, and the last two."""
_ANY_KEYWORD = re.compile("train|val|dev|test|h[oe]ld.?out")
_JOINED = re.compile(r"(?<![a-z])(train|training|val|valid|validation|dev|test|eval)(?:set|data)(?![a-z])")
_HELD_OUT = re.compile(r"(h[oe]ld)[ _-]out")
_FILLER_WORDS = frozenset(("data", "dataset", "set", "split", "part", "shard", "chunk", "of"))
_WORD = re.compile(r"[^\W\d_]+")
_HASH = re.compile(r"(?<![a-z])[0-9a-f]{8}[0-9a-f-]*(?![a-z])")
_NUMBER = re.compile(r"(?<![a-z])\d+(-of-\d+)?(-[0-9a-f]{16})?")
_MANY_TITLES = 100
"""Among more different names than this, test.json is taken for an article."""
_MOST_KEPT = 1000
_MOST_NAMES = 3
_MOST_INPUTS = 30


class SplitName(NamedTuple):
    """The file's or folder's name, on a path, that holds a split's keyword."""

    split: str
    keyword: str
    rest: str
    """Its other words, without numbers, suffixes and filler: "wiki" of wiki.test-01.jsonl."""
    folders_below: int | None
    """For a folder's name, how many more folders follow it on the path."""


def split_name(path: str, is_document: bool) -> SplitName | None:
    """The last name on `path` that is only a keyword, or else the last that holds one.

    The name of a file that is one document may be its title, so there a folder comes first.

    >>> [split_name(path, False).split for path in ("c4-val.00.json", "train/unit-test.jsonl", "dev/x/train.csv")]
    ['validation', 'train', 'train']
    """
    path = path.lower()
    if not _ANY_KEYWORD.search(path):
        return None
    found = []
    for height, step in enumerate(reversed(path.split("/"))):
        words = _words(step)
        if keywords := [word for word in words if word in _SPLIT_OF_KEYWORD]:
            rest = " ".join(word for word in words if word != keywords[-1])
            found.append(SplitName(_SPLIT_OF_KEYWORD[keywords[-1]], keywords[-1], rest, height - 1 if height else None))
    return min(found, key=lambda name: (bool(name.rest), is_document and name.folders_below is None), default=None)


def _words(name: str) -> list[str]:
    name = _JOINED.sub(r"\1", _HELD_OUT.sub(r"\1out", name))
    words = _WORD.findall(_HASH.sub("", name))
    return [word for word in words if word not in _FILLER_WORDS and not filetypes.is_suffix(word)]


class SplitCensus:
    """Tells whether paths belong to several splits. It keeps only some of them, so an archive may have any number.

    A name is *firm* if it is only a keyword, or if the rest of it is also the name of a file outside its split, as
    with wiki.test.txt beside wiki.train.txt. So test-tube.txt is not firm.
    """

    def __init__(self) -> None:
        self.examples: dict[str | None, list[str]] = defaultdict(list)
        """The first paths of each split. None stands for no split."""
        self._counts: Counter[str | None] = Counter()
        self._documents = 0
        self._rests: dict[str | None, set[str]] = defaultdict(set)
        self._names: dict[str, set[tuple[SplitName, bool, FileType | None]]] = defaultdict(set)

    def add(self, path: str, is_document: bool) -> SplitName | None:
        name = split_name(path, is_document)
        split = name.split if name else None
        self._counts[split] += 1
        self._documents += is_document
        is_among_first = self._counts[split] <= _MOST_KEPT
        if is_among_first:
            self.examples[split].append(path)
        if name and (len(self._names[name.split]) < _MOST_KEPT or not name.rest):
            self._names[name.split].add((name, is_document, filetypes.named(path).kind))
            self._rests[split].add(name.rest)
        elif is_among_first:
            self._rests[None].update(" ".join(_words(step)) for step in path.lower().split("/")[-2:])
        return name

    def shows_splits(self) -> bool:
        """Whether reading all the paths as one input would join held-out text with other text."""
        if len(self._counts) < 2:
            return False
        total = self._counts.total()
        are_most_named = 2 * self._counts[None] <= total
        are_documents = self._documents > BULK_RATIO * (total - self._documents)
        has_titles = len(self._rests[None]) > _MANY_TITLES
        firm = set()
        text_folders = set()
        for split, names in self._names.items():
            for name, is_document, kind in names:
                is_firm = self._is_firm(name)
                if is_document or are_documents:
                    if is_firm:
                        firm.add(split)
                    if name.keyword == split and not name.rest and name.folders_below is not None:
                        text_folders |= {split} if kind == filetypes.TEXT else set()
                    continue
                if are_most_named and len(self._names) > 1:
                    return True
                may_be_title = name.folders_below is None and (
                    bool(name.rest) or kind in (filetypes.JSON, filetypes.TEXT)
                )
                may_be_workspace = name.keyword == "dev" and bool(name.folders_below)  # As in ~/dev/corpus/.
                if is_firm and split != TRAIN and not (has_titles and may_be_title) and not may_be_workspace:
                    return True
        return _has_train_and_more(text_folders) or (are_most_named and _has_train_and_more(firm))

    def _is_firm(self, name: SplitName) -> bool:
        return not name.rest or any(name.rest in rests for split, rests in self._rests.items() if split != name.split)


def _has_train_and_more(splits: set[str]) -> bool:
    return TRAIN in splits and len(splits) > 1


def in_order(split: str | None) -> int:
    """A sort key: train, validation, test, and then any other."""
    usual = (TRAIN, VALIDATION, TEST)
    return usual.index(split) if split in usual else len(usual)


def naming_only(own: Sequence[InputFile], every: Sequence[InputFile]) -> str:
    """The words for a shell that name the files `own`, and no other of `every`."""
    return shell_words(inputs_for([file.name for file in own], [file.name for file in every]))


def shell_words(paths: Sequence[str]) -> str:
    return shortened([shlex.quote(path) for path in paths])


def inputs_for(own: Sequence[str], every: Sequence[str]) -> list[str]:
    """Few inputs that stand for the files `own`, and for no other of `every`.

    >>> parts = [f"in/{number}.jsonl" for number in range(9)]
    >>> inputs_for(parts, [*parts, "in/test.jsonl"])
    ['in/[0-9]*.jsonl']
    """
    if len(own) <= _MOST_NAMES or any(re.search(r"[*?\[{]", name) or name.startswith("http") for name in own):
        return list(own)
    shared = posixpath.commonprefix(list(every)).rfind("/") + 1
    ways: list[Callable[[str], str]] = [
        _split_folder,
        lambda path: _NUMBER.sub("*", path),
        lambda path: _NUMBER.sub("[0-9]*", path),
        lambda path: re.sub(r"[^/]*(?=\.[^/.]+$)", "*", path, count=1),
        lambda path: "**/*" + posixpath.splitext(path)[1],
    ]
    for way in ways:
        patterns = list(dict.fromkeys(name[:shared] + way(name[shared:]) for name in own))
        if len(patterns) <= min(_MOST_INPUTS, len(own) - 1):
            any_of = re.compile("|".join(map(_as_regex, patterns)))
            if set(filter(any_of.match, every)) == set(own):
                return patterns
    return list(own)


def _split_folder(path: str) -> str:
    """The folder on `path` that names a split, or the path itself if none does."""
    name = split_name(path, is_document=True)
    return path if name is None or name.folders_below is None else path.rsplit("/", name.folders_below + 1)[0]


def _as_regex(pattern: str) -> str:
    escaped = re.escape(pattern).replace(r"\[0\-9\]", "[0-9]").replace(r"\*\*/", "(.+/)?")
    return escaped.replace(r"\*", "[^/]*") + "(/|$)"


def split_call(inputs: Mapping[str, Sequence[str]]) -> str:
    """The --split options that give each split its inputs."""
    pairs = [f"{split}={path}" for split in sorted(inputs, key=in_order) for path in inputs[split]]
    return shortened([f"--split {shlex.quote(pair)}" for pair in pairs])


def shortened(arguments: Sequence[str], between: str = " ") -> str:
    """The arguments of a call, without the middle ones if there are very many."""
    half = _MOST_INPUTS // 2
    return between.join(arguments if len(arguments) <= _MOST_INPUTS else [*arguments[:half], "...", *arguments[-half:]])
