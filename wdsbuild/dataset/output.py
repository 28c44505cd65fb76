"""The output folder. A build opens it, and commits once.

Opening refuses a folder that holds something else. A dataset that is being replaced stays whole until the commit:
on a local disk until the new one is complete, and in a bucket, which cannot rename, until the first new shard.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from wdsbuild import storage
from wdsbuild.dataset import card, lists
from wdsbuild.dataset import manifest as manifests
from wdsbuild.dataset.claim import DATASET, Claim, changes, holds, read_claim
from wdsbuild.dataset.lock import locked
from wdsbuild.dataset.manifest import CARD, CLAIM, MANIFEST, RUN, TOKENIZER_FOLDER, Manifest, pretty
from wdsbuild.dataset.provenance import index as provenance
from wdsbuild.dataset.staging import Staging
from wdsbuild.errors import DamagedError, Error, InputError, StorageError, UsageError, listing, redact
from wdsbuild.fingerprints import digest
from wdsbuild.options.fields import Runtime
from wdsbuild.storage.local import PARTIAL_PREFIX

_WORK_FOLDER = ".wdsbuild-work"
_CONTENT_HASH = re.compile(rb'(config_name: "[^"]+"\r?\n  description: "Content )([0-9a-f]{16})')


def work_url(out: str, work_dir: str | None) -> str:
    """Always a folder of our own, since all of it is removed in the end."""
    if work_dir is None:
        return storage.join(out, _WORK_FOLDER)
    return storage.join(storage.absolute(work_dir), f"{_WORK_FOLDER}-{digest(out)}")


class Messages(Protocol):
    def say(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...


@dataclass(frozen=True)
class Request:
    """What a build asks of its output folder."""

    claim: Claim
    """The build's identity, without its engine."""
    reads: Sequence[str]
    """The URLs of the input files and the chat template. The build must not remove or change them."""
    copies: Mapping[str, bytes]
    """The tokenizer's files, by their names in the dataset."""
    settle_engine: Callable[[str | None], str | None]
    """Gives the engine, which completes the claim. It is given that of the run that is resumed, if there is one."""


@dataclass(frozen=True)
class Destination:
    """The folder in which a build writes its shards."""

    url: str
    fingerprint: str

    def confirm(self) -> None:
        """Called just before anything is published. A bucket has no locks, so this is what keeps two builds apart."""
        if not holds(self.url, self.fingerprint):
            raise Error(f"Another build has taken {self.url} over, so this one stopped. Give each build its own --out.")


@dataclass(frozen=True)
class Written:
    """What a build has to show once its shards are written."""

    manifest: Manifest
    provenance_index: provenance.Index
    run: Mapping[str, object]
    """The content of run.json."""


@contextmanager
def open_output(url: str, request: Request, runtime: Runtime, progress: Messages) -> Iterator["Output"]:
    with locked(url) if storage.is_local(url) else nullcontext():
        output = Output(url, request, runtime, progress)
        try:
            output.open()
            yield output
        except BaseException as error:
            with suppress(Error):
                output.tidy_after(error)
            raise


class Output:
    """The folder of `open_output`."""

    finished: Manifest | None = None
    """The manifest, if this very build is already here and none of its files is missing."""

    def __init__(self, url: str, request: Request, runtime: Runtime, progress: Messages) -> None:
        self.url = url
        self._request = request
        self._runtime = runtime
        self._progress = progress
        self._staging = Staging(url) if storage.is_local(url) else None
        self._claim: Claim | None = None
        self._old: Claim | None = None
        self._old_is_finished = False

    def open(self) -> None:
        was_cut_short = self._staging is not None and self._staging.is_complete
        if self._staging and was_cut_short:
            self._progress.say(f"Moving the dataset that the last run completed into {self.url}.")
            self._staging.move_into_place()
        self._old = read_claim(self.url)
        if self._old and self._old.kind != DATASET:
            raise UsageError(f"{self.url} holds a token store, which a dataset never replaces. Choose another --out.")
        names = self._names()
        self._old_is_finished = self._old is not None and MANIFEST in names
        self._refuse_to_harm(names)

        replacing = self._runtime.overwrite or self._runtime.fresh
        changed = self._changes()
        if changed and not replacing:
            raise self._refusal(changed)
        if self._old_is_finished and not changed and (was_cut_short or not replacing):
            self.finished = self._up_to_date()
            if self.finished:
                return
        if self._runtime.fresh:
            self._remove_work()

        old = self._old
        resuming = old is not None and not (changed or self._old_is_finished or self._runtime.fresh)
        engine = self._request.settle_engine(old.engine if old and resuming else None)
        self._claim = self._request.claim.with_engine(engine)
        if old is None:
            storage.write(self._at(CLAIM), pretty(self._claim))
        elif resuming and old.engine != self._claim.engine and not replacing:
            raise self._refusal([f"the engine was {old.engine}, and is now {self._claim.engine}"])
        elif resuming and old.fingerprint == self._claim.fingerprint:
            self._progress.say(f"Resuming the build in {self.url}.")

    @property
    def claim(self) -> Claim:
        """The complete identity of a build that is not finished."""
        assert self._claim is not None
        return self._claim

    def commit(self, write_files: Callable[[Destination], Written]) -> Manifest:
        """Make room, let `write_files` fill the folder that it is given, and publish the dataset."""
        staging = self._staging if self._old_is_finished else None
        destination = Destination(staging.url if staging else self.url, self.claim.fingerprint)
        if staging:
            self._claim_staging(staging.url)
        else:
            self._take_over()
        destination.confirm()
        try:
            written = write_files(destination)
        except Error:
            destination.confirm()  # A build that took the folder over has also removed our work files.
            raise
        destination.confirm()
        manifest = self._publish(destination.url, written)
        if staging:
            staging.complete(self._old_files(self._names()))
            staging.move_into_place()
        self._remove_work_or_warn()
        return manifest

    def tidy_after(self, error: BaseException) -> None:
        self._remove_partial_files()
        claim = self._claim
        if claim is None:
            return
        # After bad input, the next call is bound to differ. It should not need --overwrite to replace nothing.
        will_differ = isinstance(error, InputError | UsageError) or not claim.repeatable
        if will_differ and holds(self.url, claim.fingerprint) and _matching(claim, self._names()) == [CLAIM]:
            storage.remove(self._at(CLAIM))
        work = work_url(self.url, self._runtime.work_dir)
        if storage.is_local(work) and storage.children(work):
            self._progress.say(f"The work so far is kept in {work}. A build that finishes here removes it.")
        elif storage.is_local(work):
            storage.remove(work)

    def _at(self, name: str) -> str:
        return storage.join(self.url, name)

    def _names(self) -> set[str]:
        names = set(storage.children(self.url))
        folders = {*self._request.claim.folders, *(self._old.folders if self._old else ())}
        for folder in names & folders:
            names |= {f"{folder}/{name}" for name in storage.children(self._at(folder))}
        return names

    def _old_files(self, names: set[str]) -> list[str]:
        """Those of `names` that the build in the folder wrote."""
        if self._old is None:
            return []
        files = _matching(self._old, names)
        if not self._old_is_finished:
            return files
        try:
            listed = _shard_files(manifests.load(self.url))
        except Error:
            return files  # Without a manifest that says better, whatever has a shard's name is one.
        pattern = self._old.shard_pattern()
        return [name for name in files if name in listed or not pattern.fullmatch(name)]

    def _refuse_to_harm(self, names: set[str]) -> None:
        """Refuse to write over other people's files, or to remove a file that the build reads."""
        old_files = self._old_files(names)
        if foreign := set(_matching(self._request.claim, names)) - set(old_files):
            raise Error(
                f"{self.url} holds files that wdsbuild cannot tell are its own, and will not write over: "
                f"{listing(sorted(foreign), 5)}. Move them away, or choose another --out."
            )
        reads = set(map(_real_url, self._request.reads)) if old_files else set()
        for name in old_files:
            url = self._at(name)
            if _real_url(url) in reads and not self._is_copied_unchanged(name):
                raise UsageError(f"The build reads {url}, and would replace it. Choose another --out.")

    def _is_copied_unchanged(self, name: str) -> bool:
        return name in self._request.copies and self._request.copies[name] == storage.read(self._at(name))

    def _changes(self) -> list[str]:
        """How this build differs from the one in the folder, in words."""
        if self._old is None:
            return []
        changed = list(dict.fromkeys(changes(self._old, self._request.claim)))
        asked = self._runtime.engine
        engine = self._old.engine
        if engine and asked != "auto" and not engine.startswith((asked, "bytes")):
            changed.append(f"the engine was {engine}, and is now {asked}")
        return changed

    def _refusal(self, changed: list[str]) -> Error:
        state = "a finished" if self._old_is_finished else "an unfinished"
        return Error(
            f"{self.url} holds {state} build that differs from this one: {'; '.join(changed[:8])}. "
            "Pass --overwrite to replace it, or choose another --out."
        )

    def _up_to_date(self) -> Manifest | None:
        try:
            manifest = manifests.load(self.url)
            missing = _missing(self.url, manifest)
        except DamagedError:
            missing = [MANIFEST]
        if missing:
            self._progress.warn(f"Building again, as these are missing or damaged: {listing(missing, 5)}.")
            return None
        self._progress.say(f"{self.url} is up to date. Its shards have their sizes; `wdsbuild verify` reads them.")
        if rewritten := lists.write(self.url, manifest, self.url, self._runtime.url_prefix):
            self._progress.say(f"Wrote {listing(rewritten)} again, for {redact(self._runtime.url_prefix or self.url)}.")
        self._remove_work_or_warn()
        return manifest

    def _take_over(self) -> None:
        """Remove the files of the build that is replaced, and claim the folder."""
        if self._old is not None and (self._old_is_finished or self._old.fingerprint != self.claim.fingerprint):
            # The tokenizer may have been loaded from its copy, which a resume will need again.
            files = set(self._old_files(self._names())) - {CLAIM, *self._request.copies}
            # The manifest goes first, so that no reader takes what is left for a whole dataset.
            for name in sorted(files, key=lambda name: name != MANIFEST):
                storage.remove(self._at(name))
            for folder in self._old.folders if self._staging else ():
                with suppress(OSError):  # It stays if it holds anything else.
                    os.rmdir(self._at(folder))
            storage.write(self._at(CLAIM), pretty(self.claim))

    def _claim_staging(self, folder: str) -> None:
        if not holds(folder, self.claim.fingerprint):
            storage.remove(folder)
            storage.write(storage.join(folder, CLAIM), pretty(self.claim))

    def _publish(self, folder: str, written: Written) -> Manifest:
        """Write all that is not a shard, and the manifest last."""
        manifest = written.manifest
        for name, data in self._request.copies.items():
            storage.write(storage.join(folder, name), data)
        self._write_card(folder, manifest)
        storage.write(storage.join(folder, provenance.INDEX), provenance.encode(written.provenance_index))
        storage.write(storage.join(folder, RUN), pretty(written.run))
        lists.write(folder, manifest, self.url, self._runtime.url_prefix)
        if missing := _missing(folder, manifest):
            raise StorageError(f"{folder}: {listing(missing, 5)} changed during the build. Run it again.")
        for name in set(self.claim.folders).intersection(storage.children(folder)):
            storage.sync(storage.join(folder, name))
        storage.sync(folder)
        storage.write(storage.join(folder, MANIFEST), pretty(manifest))
        storage.sync(folder)
        return manifest

    def _write_card(self, folder: str, manifest: Manifest) -> None:
        present = storage.read_if_there(self._at(CARD))
        if present is None or card.is_unedited(present):
            storage.write(storage.join(folder, CARD), card.render(manifest))
            return
        kept = _with_content_hashes(present, card.render(manifest))
        if kept != present:
            storage.write(storage.join(folder, CARD), kept)
        self._progress.warn(f"{self._at(CARD)} is yours, or was edited, so it stays. {card.advice(kept, manifest)}")

    def _remove_work(self) -> None:
        for url in {work_url(self.url, self._runtime.work_dir), work_url(self.url, None)}:
            storage.remove(url)
        if self._staging:
            storage.remove(self._staging.url)
        self._remove_partial_files()

    def _remove_work_or_warn(self) -> None:
        try:
            self._remove_work()
        except StorageError as error:
            self._progress.warn(f"The dataset is whole, but its work files are left. {error}")

    def _remove_partial_files(self) -> None:
        for name in self._names():
            if name.rpartition("/")[2].startswith(PARTIAL_PREFIX):
                storage.remove(self._at(name))


def _with_content_hashes(edited_card: bytes, new_card: bytes) -> bytes:
    """An edited card with the new one's hashes. With its old ones, `load_dataset` would give the old data's cache."""
    hashes: dict[bytes, bytes] = dict(_CONTENT_HASH.findall(new_card))

    def renewed(match: re.Match[bytes]) -> bytes:
        config: bytes = match[1]
        return config + (hashes.get(config.replace(b"\r", b"")) or match[2])

    return _CONTENT_HASH.sub(renewed, edited_card)


def _real_url(url: str) -> str:
    """One spelling for each file."""
    return os.path.realpath(url) if storage.is_local(url) else url.replace("s3a://", "s3://", 1)


def _matching(claim: Claim, names: set[str]) -> list[str]:
    """Those of `names` that the build of `claim` may write."""
    side_files = {CLAIM, MANIFEST, RUN, *claim.side_files}
    patterns = [claim.shard_pattern(), *map(re.compile, claim.side_patterns)]
    return [name for name in names if name in side_files or any(pattern.fullmatch(name) for pattern in patterns)]


def _missing(folder: str, manifest: Manifest) -> list[str]:
    """The files that are not there, or that are wrong in a way that shows without reading the shards."""
    shards = manifest.shards
    present = storage.map_reads(folder, partial(manifest.container.is_present, folder), shards)
    missing = [shard.name for shard, is_there in zip(shards, present) if not is_there]
    missing += [name for name, _ in provenance.problems(folder, manifest, thorough=False)]
    copies = set(manifest.tokenizer.files if manifest.tokenizer else ())
    if copies:
        copies -= set(storage.children(storage.join(folder, TOKENIZER_FOLDER)))
    return missing + [f"{TOKENIZER_FOLDER}/{name}" for name in sorted(copies)]


def _shard_files(manifest: Manifest) -> set[str]:
    return {name for shard in manifest.shards for name in manifest.container.files_of(shard.name)}
