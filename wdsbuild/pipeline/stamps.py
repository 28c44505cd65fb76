"""The [stamps] table of recipe.toml: how to tell that what a call names is still what it was."""

from collections.abc import Iterator, Sequence

import msgspec

from wdsbuild import storage
from wdsbuild.dataset.claim import FileClaim, file_changes, read_claim
from wdsbuild.fingerprints import UNREPEATABLE, digest

MOST_LISTED = 1000
"""Of an input with more files, a recipe has only the totals. The build.json beside it lists them all."""


class FileStamp(msgspec.Struct, omit_defaults=True):
    name: str
    size: int | None = None
    stamp: str = ""
    """Empty if nothing can show that it is the same, as for a pipe."""


class InputStamps(msgspec.Struct, omit_defaults=True):
    """The files and stores that one source's input stood for."""

    input: str
    split: str
    count: int
    bytes: int
    digest: str
    files: list[FileStamp] = []

    @classmethod
    def of(cls, input: str, split: str, files: Sequence[FileClaim]) -> "InputStamps":
        listed = [FileStamp(*file) for file in files] if len(files) <= MOST_LISTED else []
        return cls(input, split, len(files), sum(size or 0 for _, size, _ in files), digest(list(files)), listed)


class Stamps(msgspec.Struct, omit_defaults=True):
    wdsbuild: str
    """The release."""
    call: str
    """A hash of the recipe's inputs and options."""
    shards: str = ""
    """A hash of their content. A store has none."""
    modules: str = ""
    """The working folder, if a --transform was imported from there."""
    named: dict[str, str] = {}
    """A fingerprint of each tokenizer, template, transform, benchmark and earlier dataset, by what names it."""
    inputs: list[InputStamps] = []


def comparable(files: Sequence[FileClaim], input: str) -> list[FileClaim]:
    """A claim's files without what differs from call to call: random stamps, and the partitions in `input` itself.

    A path has those or not as it is absolute or relative.

    >>> comparable([("run=3/lang='en'/a.jsonl", 5, "f0"), ("stdin", None, "read-once-1f")], "/work/run=3/corpus")
    [("lang='en'/a.jsonl", 5, 'f0'), ('stdin', None, '')]
    """
    own = tuple(f"{folder.partition('=')[0]}=" for folder in input.split("/") if "=" in folder)

    def shortened(name: str) -> str:
        while name.startswith(own) and "/" in name:
            name = name.partition("/")[2]
        return name

    return [(shortened(name), size, "" if stamp.startswith(UNREPEATABLE) else stamp) for name, size, stamp in files]


def input_changes(was: InputStamps, files: list[FileClaim], stores: dict[str, str], folder: str) -> Iterator[str]:
    """How an input's files differ from what they were, in words.

    `stores` has the names of its stores by their fingerprints, and `folder` is the one that holds the recipe.
    """
    now = InputStamps.of(was.input, was.split, files)
    if now.digest == was.digest:
        return
    old = _files_of(was, folder)
    if old is None:
        yield (
            f"{was.input} had {was.count:,} files of {was.bytes:,} bytes, and now has {now.count:,} of {now.bytes:,} "
            "with other names or stamps (the build.json that listed them is not beside the recipe)"
        )
        return
    if not all(stamp for *_, stamp in (*old, *files)):  # Nothing can be said of those, nor of what took their place.
        stamped = {name for name, _, stamp in old if stamp} & {name for name, _, stamp in files if stamp}
        old, files = ([file for file in own if file[0] in stamped] for own in (old, files))
    gone_stores = [file for file in old if file[0] == f"token store {file[2][:8]}" and file[2] not in stores]
    old_stamps = {stamp for *_, stamp in old}
    new_stores = [file for file in files if file[2] in stores and file[2] not in old_stamps]
    renamed = {file: (f"the token store {stores[file[2]]}", *file[1:]) for file in new_stores}
    renamed |= {gone: (renamed[new][0], *gone[1:]) for gone, new in zip(gone_stores, new_stores)}
    old, files = ([renamed.get(file, file) for file in own] for own in (old, files))
    if list(map(_without_time, old)) == list(map(_without_time, files)):
        note = " (only the modification time is seen to differ, as after a copy or an edit far into a file)"
    else:
        note = ""
    for change in file_changes(old, files):
        yield f"in {was.input}, {change}{note}"


def _files_of(stamps: InputStamps, folder: str) -> list[FileClaim] | None:
    if stamps.files:
        return [(file.name, file.size, file.stamp) for file in stamps.files]
    claim = read_claim(folder) if not storage.is_http(folder) else None
    lists = [comparable(source.files, stamps.input) for source in claim.inputs] if claim else []
    lists.append([file for files in lists for file in files])  # One input whose names gave several splits.
    return next((files for files in lists if digest(files) == stamps.digest), None)


def _without_time(file: FileClaim) -> FileClaim:
    name, size, stamp = file
    return name, size, stamp.partition("-")[0]
