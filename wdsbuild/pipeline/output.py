"""The output folder through a build's life: locked, claimed, taken over, published."""

import errno
import fcntl
import os
import time
from contextlib import suppress
from functools import partial
from typing import Self

import msgspec

from wdsbuild import storage
from wdsbuild.errors import DamagedError, Error, InputError, StorageError, UsageError, listing
from wdsbuild.options.fields import Runtime
from wdsbuild.pipeline.claim import Claim, changes, confirm, holds
from wdsbuild.pipeline.progress import Progress
from wdsbuild.pipeline.work import digest
from wdsbuild.pipeline.write import is_present
from wdsbuild.shards import manifest as manifests
from wdsbuild.shards import sidecars
from wdsbuild.shards.manifest import CARD, CLAIM, INDEX_FOLDER, MANIFEST, RUN, TOKENIZER_FOLDER, Manifest, pretty
from wdsbuild.storage.local import PARTIAL_PREFIX

_WORK_FOLDER = ".wdsbuild-work"
_LOCK_SECONDS = 2
"""Long enough for the workers of a killed build to notice and go."""


def work_url(out: str, work_dir: str | None) -> str:
    """Always a folder of our own, since all of it is removed in the end."""
    if work_dir is None:
        return storage.join(out, _WORK_FOLDER)
    return storage.join(storage.absolute(work_dir), f"{_WORK_FOLDER}-{digest(out)}")


class Output:
    """A build that this one replaces stays whole until `take_over`, when all the new input has been read."""

    def __init__(self, url: str, runtime: Runtime, progress: Progress) -> None:
        self.url, self._runtime, self._progress = url, runtime, progress
        self._lock: int | None = None
        self._made_folder = False
        self._claim: Claim | None = None
        self._old: Claim | None = None
        self._finished = False

    def __enter__(self) -> Self:
        if storage.is_local(self.url):
            self._lock_folder()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is not None:
                with suppress(Error):
                    self._tidy_after(error)
        finally:
            if self._lock is not None:
                os.close(self._lock)

    def resumed_engine(self, claim: Claim) -> str | None:
        """Refuse a folder that holds something else. If it holds this build, unfinished, that build's engine."""
        data = storage.read_if_there(self._at(CLAIM))
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            self._old = None if data is None else msgspec.json.decode(data, type=Claim)
        names = self._names()
        self._finished = self._old is not None and MANIFEST in names
        foreign = set(self._matching(claim, names)) - set(self._old_files(names))
        if foreign:
            raise Error(
                f"{self.url} holds files that wdsbuild cannot tell are its own, and will not write over: "
                f"{listing(sorted(foreign), 5)}. Move them away, or choose another --out."
            )
        if self._old is None:
            return None
        changed = list(dict.fromkeys(changes(self._old, claim)))
        asked, engine = self._runtime.engine, self._old.engine or ""
        if asked != "auto" and not engine.startswith((asked, "bytes")) and engine:
            changed.append(f"the engine was {engine}, and is now {asked}")
        if changed and not self._runtime.overwrite:
            raise self._refusal(changed)
        return None if changed or self._finished else self._old.engine

    def up_to_date(self) -> Manifest | None:
        """The manifest, if this very build is already here and none of its files is missing."""
        if not self._finished or self._runtime.overwrite:
            return None
        try:
            manifest = manifests.load(self.url)
            missing = self._missing(manifest)
        except DamagedError:
            missing = [MANIFEST]
        if missing:
            self._progress.warn(f"Building again, as these are missing or damaged: {listing(missing, 5)}.")
            return None
        self._progress.say(f"{self.url} is up to date. Its shards have their sizes; `wdsbuild verify` reads them.")
        if rewritten := self._write_indexes(manifest):
            self._progress.say(f"{listing(rewritten)} now point to {self._runtime.url_prefix or self.url}.")
        self._remove_work()
        return manifest

    def claim(self, claim: Claim) -> None:
        old = self._old
        if old is not None and old.engine != claim.engine and not (self._runtime.overwrite or self._finished):
            raise self._refusal([f"the engine was {old.engine}, and is now {claim.engine}"])
        self._claim = claim
        if old is None:
            storage.write(self._at(CLAIM), pretty(claim))
        elif old.fingerprint == claim.fingerprint and not self._finished:
            self._progress.say(f"Resuming the build in {self.url}.")

    def take_over(self) -> None:
        assert self._claim is not None
        if self._old is not None and (self._finished or self._old.fingerprint != self._claim.fingerprint):
            files = self._old_files(self._names())
            # The manifest goes first, so that no reader takes what is left for a whole dataset.
            for name in sorted(set(files) - {CLAIM}, key=lambda name: name != MANIFEST):
                storage.remove(self._at(name))
            storage.write(self._at(CLAIM), pretty(self._claim))
        confirm(self.url, self._claim.fingerprint)

    def publish(self, manifest: Manifest, tokenizer_files: dict[str, bytes], run: object) -> None:
        assert self._claim is not None
        confirm(self.url, self._claim.fingerprint)
        for name, data in tokenizer_files.items():
            storage.write(self._at(f"{TOKENIZER_FOLDER}/{name}"), data)
        self._write_indexes(manifest)
        card = storage.read_if_there(self._at(CARD))
        if card is None or sidecars.CARD_MARK.encode() in card:
            storage.write(self._at(CARD), sidecars.card(manifest))
        else:
            self._progress.warn(f"{self._at(CARD)} is yours, so it stays. load_dataset needs the one that we write.")
        storage.write(self._at(RUN), pretty(run))
        if missing := self._missing(manifest):
            raise StorageError(f"{self.url}: {listing(missing, 5)} changed during the build. Run it again.")
        for folder in (self.url, *map(self._at, self._names() & {INDEX_FOLDER, TOKENIZER_FOLDER})):
            storage.sync(folder)
        storage.write(self._at(MANIFEST), pretty(manifest))
        storage.sync(self.url)
        self._remove_work()

    def _at(self, name: str) -> str:
        return storage.join(self.url, name)

    def _refusal(self, changed: list[str]) -> Error:
        state = "a finished" if self._finished else "an unfinished"
        return Error(
            f"{self.url} holds {state} build that differs from this one: {'; '.join(changed[:8])}. "
            "Pass --overwrite to replace it, or choose another --out."
        )

    def _names(self) -> set[str]:
        names = set(storage.children(self.url))
        for folder in names & {INDEX_FOLDER, TOKENIZER_FOLDER}:
            names |= {f"{folder}/{name}" for name in storage.children(self._at(folder))}
        return names

    @staticmethod
    def _matching(claim: Claim, names: set[str]) -> list[str]:
        pattern, side_files = claim.shard_pattern(), {CLAIM, MANIFEST, RUN, *claim.side_files}
        return [name for name in names if name in side_files or pattern.fullmatch(name)]

    def _old_files(self, names: set[str]) -> list[str]:
        if self._old is None:
            return []
        files = self._matching(self._old, names)
        with suppress(Error):  # Without a manifest that says better, whatever has a shard's name is one.
            listed = _shard_files(manifests.load(self.url)) if self._finished else None
            pattern = self._old.shard_pattern()
            files = [name for name in files if listed is None or name in listed or not pattern.fullmatch(name)]
        return files

    def _missing(self, manifest: Manifest) -> list[str]:
        """The files that are not there, or that are wrong in a way that shows without reading the shards."""
        shards = [shard for split in manifest.splits.values() for shard in split.shards]
        present = storage.map_reads(self.url, partial(is_present, self.url), shards)
        copies = {f"{TOKENIZER_FOLDER}/{name}" for name in (manifest.tokenizer.files if manifest.tokenizer else ())}
        return [*(shard.name for shard, there in zip(shards, present) if not there), *sorted(copies - self._names())]

    def _write_indexes(self, manifest: Manifest) -> list[str]:
        """Returns the names of those that had to be written."""
        indexes = dict(sidecars.indexes(manifest, self._runtime.url_prefix or self.url))
        stale = [name for name, data in indexes.items() if storage.read_if_there(self._at(name)) != data]
        for name in stale:
            storage.write(self._at(name), indexes[name])
        return stale

    def _remove_work(self) -> None:
        for url in {work_url(self.url, self._runtime.work_dir), work_url(self.url, None)}:
            storage.remove(url)
        self._remove_partial_files()

    def _remove_partial_files(self) -> None:
        for name in self._names():
            if name.rpartition("/")[2].startswith(PARTIAL_PREFIX):
                storage.remove(self._at(name))

    def _tidy_after(self, error: BaseException) -> None:
        self._remove_partial_files()
        claim = self._claim
        if claim is not None and holds(self.url, claim.fingerprint):
            # After bad input, the next call is bound to differ. It should not need --overwrite to replace nothing.
            will_differ = isinstance(error, InputError | UsageError) or not claim.repeatable
            if will_differ and self._matching(claim, self._names()) == [CLAIM]:
                storage.remove(self._at(CLAIM))
        work = work_url(self.url, self._runtime.work_dir)
        if claim is not None and storage.is_local(work) and storage.children(work):
            self._progress.say(f"The work so far is kept in {work}. A build that finishes here removes it.")
        if self._made_folder:
            for folder in (work_url(self.url, None), self.url):
                with suppress(OSError):
                    os.rmdir(folder)

    def _lock_folder(self) -> None:
        try:
            self._made_folder = not os.path.exists(self.url)
            os.makedirs(self.url, exist_ok=True)
            lock = os.open(self.url, os.O_RDONLY)
        except OSError as error:
            reason = "it is a file" if error.errno == errno.EEXIST else error.strerror
            raise StorageError(f"Cannot use {self.url} as the output folder: {reason}. Choose another --out.") from None
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() < deadline:
                    time.sleep(0.05)
                    continue
                os.close(lock)
                raise Error(f"Another build is writing to {self.url}. Wait for it, or choose another --out.") from None
            except OSError:
                pass  # Some network file systems have no locks. There, as in a bucket, `confirm` keeps builds apart.
            self._lock = lock
            return


def _shard_files(manifest: Manifest) -> set[str]:
    names = [shard.name for split in manifest.splits.values() for shard in split.shards]
    return {*names, *map(manifests.index_name, names)}
