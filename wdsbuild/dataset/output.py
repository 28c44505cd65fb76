"""The output folder of a dataset or a store. A run opens it, claims it, makes room in it, and commits once.

Opening refuses a folder that holds something else. What is being replaced stays whole until the new one is complete.
Only a dataset in a bucket, which cannot rename, goes when the first new shard comes.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Protocol

from wdsbuild import storage
from wdsbuild.dataset import card
from wdsbuild.dataset import manifest as manifests
from wdsbuild.dataset.claim import DATASET, NO_CACHE_KEY, STORE, Claim, changes, holds, read_claim
from wdsbuild.dataset.guards import locked, refuse_links_out
from wdsbuild.dataset.manifest import CLAIM, MANIFEST, RUN, pretty
from wdsbuild.dataset.staging import STAGING_FOLDER, Staging
from wdsbuild.errors import Error, InputError, StorageError, UsageError, listing, warn
from wdsbuild.fingerprints import digest
from wdsbuild.options.table import Runtime
from wdsbuild.storage.local import PARTIAL_PREFIX

WORK_FOLDER = ".wdsbuild-work"


def work_url(out: str, work_dir: str | None) -> str:
    """Always a folder of our own, since all of it is removed in the end."""
    if work_dir is None and storage.is_hub(out):
        work_dir = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "wdsbuild")
    if work_dir is None:
        return storage.join(out, WORK_FOLDER)
    return storage.join(storage.absolute(work_dir), f"{WORK_FOLDER}-{digest(out)}")


class Reporter(Protocol):
    def say(self, message: str) -> None: ...


@dataclass(frozen=True)
class Request:
    """What a run asks of its output folder."""

    claim: Claim
    """The run's identity, without its engine."""
    reads: Sequence[str]
    """The URLs of the input files and the chat template. The run must not remove or change them."""
    copies: Mapping[str, bytes]
    """The tokenizer's files and the like, by their names in the folder."""


@dataclass(frozen=True)
class Destination:
    """The folder in which a run writes its files."""

    url: str
    fingerprint: str

    def confirm(self) -> None:
        """Called just before anything is published. A bucket has no locks, so this is what keeps two builds apart."""
        if not holds(self.url, self.fingerprint):
            raise Error(f"Another build has taken {self.url} over, so this one stopped. Give each build its own --out.")


@contextmanager
def open_output(url: str, request: Request, runtime: Runtime, progress: Reporter) -> Iterator["OutputFolder"]:
    with ExitStack() as stack:
        if storage.is_hub(url):
            from wdsbuild.dataset.hub_output import open_hub_output  # The hub's client takes time to import.

            output: OutputFolder = stack.enter_context(open_hub_output(url, request, runtime, progress))
        else:
            stack.enter_context(locked(url) if storage.is_local(url) else nullcontext())
            output = OutputFolder(url, request, runtime, progress)
        try:
            yield output
        except BaseException as error:
            output.tidy_after(error)
            raise


class OutputFolder:
    """The folder of `open_output`. It removes only names that it has found by listing itself, and that a claim has."""

    written_in: str
    """The folder within which tasks write. It is `url`, unless the output is uploaded afterwards."""
    is_finished: bool
    """Whether a finished dataset or store was here when it was opened."""
    holds_this_build: bool
    """Whether that is the one asked for, and is not to be replaced."""

    def __init__(self, url: str, request: Request, runtime: Runtime, progress: Reporter) -> None:
        self.url = url
        self.written_in = url
        self.runtime = runtime
        self.progress = progress
        self._request = request
        self._noun = "build" if request.claim.kind == DATASET else "store"
        self._staging = Staging(url)
        self._claim: Claim | None = None
        self._destination: Destination | None = None
        self._old: Claim | None = None

        was_cut_short = self._finish_last_move()
        self._old = read_claim(url)
        if self._old and self._old.kind != request.claim.kind:
            held = "a token store, which a dataset" if self._old.kind == STORE else "a dataset, which a store"
            raise UsageError(f"{url} holds {held} never replaces. Choose another --out.")
        names = self._names()
        self.is_finished = self._old is not None and MANIFEST in names
        self._refuse_to_harm(names)

        self._may_replace = runtime.overwrite or runtime.fresh
        changed = self._changes()
        if changed and not self._may_replace:
            raise self._refusal(changed)
        self.holds_this_build = self.is_finished and not changed and (was_cut_short or not self._may_replace)
        self._resumed = None if changed or self.is_finished or runtime.fresh else self._old

    @property
    def resumed_engine(self) -> str | None:
        """That of the unfinished run which this one resumes, if there is one."""
        return self._resumed.engine if self._resumed else None

    def claim_with(self, engine: str | None) -> Claim:
        """Begin the run, and return its complete identity."""
        claim = self._request.claim.with_engine(engine)
        resumed = self._resumed
        if resumed and resumed.engine != engine and not self._may_replace:
            raise self._refusal([f"the engine was {resumed.engine}, and is now {engine}"])
        if self.runtime.fresh:
            self._remove_work()
        self._claim = claim
        if self._old is None:
            storage.write(self._at(CLAIM), pretty(claim))
        elif resumed and resumed.fingerprint == claim.fingerprint:
            self.progress.say(f"Resuming the {self._noun} in {self.url}.")
        return claim

    def make_room(self) -> Destination:
        """The folder for the new files: the staging folder, or this one without the old files."""
        claim = self._claim
        assert claim is not None
        if self._destination is None:
            is_staged = self._is_staged()
            destination = Destination(self._staging.url if is_staged else self.url, claim.fingerprint)
            if not (is_staged and self.is_finished):
                self._take_over(claim)
            if is_staged and (claim.kind == STORE or not holds(destination.url, claim.fingerprint)):
                # No receipt tells whether a staged section is of this run's input, so none is reused.
                storage.remove(destination.url)
                storage.write(storage.join(destination.url, CLAIM), pretty(claim))
            destination.confirm()
            self._destination = destination
        return self._destination

    @contextmanager
    def writing(self) -> Iterator[Destination]:
        """`make_room`, for tasks. If they fail because another build took the folder over, the error says that."""
        destination = self.make_room()
        try:
            yield destination
        except Error:
            destination.confirm()
            raise

    def write_copies(self) -> None:
        for name, data in self._request.copies.items():
            storage.write(storage.join(self.make_room().url, name), data)

    def commit(self, manifest: bytes) -> None:
        """Write the manifest, once all other files are in the folder of `make_room`."""
        folder = self.make_room().url
        for name in set(self._request.claim.folders).intersection(storage.children(folder)):
            storage.sync(storage.join(folder, name))
        storage.sync(folder)
        storage.write(storage.join(folder, MANIFEST), manifest)
        storage.sync(folder)
        if folder != self.url:
            old_files = self._old_files(self._names())
            self._staging.complete(old_files)
            self._staging.move_into_place(old_files)
        self.tidy()

    def tidy(self) -> None:
        """Remove what a finished dataset or store does not need."""
        try:
            self._remove_work()
        except StorageError as error:
            warn(f"The {self._request.claim.kind} is whole, but its work files are left. {error}")

    def tidy_after(self, error: BaseException) -> None:
        with suppress(Error):
            self._remove_partial_files()
            self._release_claim(error)
            work = work_url(self.url, self.runtime.work_dir)
            if self._claim and storage.is_local(work) and storage.children(work):
                self.progress.say(f"The work so far is kept in {work}. A build that finishes here removes it.")
            elif self._claim and storage.is_local(work):
                storage.remove(work)

    def _is_staged(self) -> bool:
        """Whether the new files stay hidden until all are there. A user's card cannot say that they are not."""
        if self._request.claim.kind == STORE:
            return self.is_finished
        return storage.is_local(self.url) and (self.is_finished or card.is_users(self.url))

    def _release_claim(self, error: BaseException) -> None:
        """After bad input, the next call is bound to differ. It should not need --overwrite to replace nothing."""
        claim = self._claim
        will_differ = claim and (isinstance(error, InputError | UsageError) or not claim.repeatable)
        if claim and will_differ and holds(self.url, claim.fingerprint) and _matching(claim, self._names()) == [CLAIM]:
            storage.remove(self._at(CLAIM))

    def _at(self, name: str) -> str:
        return storage.join(self.url, name)

    def _finish_last_move(self) -> bool:
        """Whether the last run was stopped while it moved its complete output into place."""
        if STAGING_FOLDER not in storage.children(self.url):
            return False
        refuse_links_out(self.url, [STAGING_FOLDER])
        if not self._staging.is_complete:
            return False
        self.progress.say(f"Moving what the last run completed into {self.url}.")
        self._old = read_claim(self.url)
        self._staging.move_into_place(_matching(self._old, self._names()) if self._old else ())
        return True

    def _names(self) -> set[str]:
        names = set(storage.children(self.url))
        folders = names & {*self._request.claim.folders, *(self._old.folders if self._old else ())}
        refuse_links_out(self.url, folders)
        return names | {f"{folder}/{name}" for folder in folders for name in storage.children(self._at(folder))}

    def _old_files(self, names: set[str]) -> list[str]:
        """Those of `names` that the run in the folder wrote."""
        if self._old is None:
            return []
        files = _matching(self._old, names)
        if not self.is_finished or self._old.kind == STORE:
            return files
        try:
            manifest = manifests.load(self.url)
        except Error:
            return files  # Without a manifest that says better, whatever has a shard's name is one.
        listed = {name for shard in manifest.shards for name in manifest.container.files_of(shard.name)}
        pattern = self._old.shard_pattern()
        return [name for name in files if name in listed or not pattern.fullmatch(name)]

    def _refuse_to_harm(self, names: set[str]) -> None:
        """Refuse to write over other people's files, or to remove a file that the build reads."""
        old_files = self._old_files(names)
        if foreign := set(_matching(self._request.claim, names)) - set(old_files):
            outermost_first = sorted(foreign, key=lambda name: (name.count("/"), name))
            raise Error(
                f"{self.url} holds files that wdsbuild cannot tell are its own, and will not write over: "
                f"{listing(outermost_first, 5)}. Move them away, or choose another --out."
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
        if NO_CACHE_KEY in changed and not self.is_finished:  # Its work is not reused, so it just starts again.
            changed.remove(NO_CACHE_KEY)
        asked = self.runtime.engine
        engine = self._old.engine
        if engine and asked != "auto" and not engine.startswith((asked, "bytes")):
            changed.append(f"the engine was {engine}, and is now {asked}")
        return changed

    def _refusal(self, changed: list[str]) -> Error:
        state = "a finished" if self.is_finished else "an unfinished"
        return Error(
            f"{self.url} holds {state} {self._noun} that differs from this one: {'; '.join(changed[:8])}. "
            "Pass --overwrite to replace it, or choose another --out."
        )

    def _take_over(self, claim: Claim) -> None:
        """Remove the files of the run that is replaced, and claim the folder."""
        if claim.kind == DATASET:
            card.mark_unfinished(self.url)
        if self._old is not None and (self.is_finished or self._old.fingerprint != claim.fingerprint):
            # The tokenizer may have been loaded from its copy, which a resume will need again.
            files = set(self._old_files(self._names())) - {CLAIM, *self._request.copies}
            # The manifest goes first, so that no reader takes what is left for a whole dataset.
            for name in sorted(files, key=lambda name: name != MANIFEST):
                storage.remove(self._at(name))
            for folder in self._old.folders if storage.is_local(self.url) else ():
                with suppress(OSError):  # It stays if it holds anything else.
                    os.rmdir(self._at(folder))
            storage.write(self._at(CLAIM), pretty(claim))

    def _remove_work(self) -> None:
        for url in {work_url(self.url, self.runtime.work_dir), work_url(self.url, None), self._staging.url}:
            storage.remove(url)
        self._remove_partial_files()

    def _remove_partial_files(self) -> None:
        for name in self._names():
            if name.rpartition("/")[2].startswith(PARTIAL_PREFIX):
                storage.remove(self._at(name))


def _real_url(url: str) -> str:
    """One spelling for each file."""
    return os.path.realpath(url) if storage.is_local(url) else url.replace("s3a://", "s3://", 1)


def _matching(claim: Claim, names: set[str]) -> list[str]:
    """Those of `names` that the build of `claim` may write."""
    side_files = {CLAIM, MANIFEST, RUN, *claim.side_files}
    patterns = [claim.shard_pattern(), *map(re.compile, claim.side_patterns)]
    return [name for name in names if name in side_files or any(pattern.fullmatch(name) for pattern in patterns)]
