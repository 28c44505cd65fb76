"""An output folder on the Hugging Face hub. The run writes to a local folder, which is uploaded in one commit.

Until then the hub is only read. The local folder lies in the work directory, and has the claim by which a run resumes.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from wdsbuild import storage
from wdsbuild.dataset.claim import STORE, Claim, holds, read_claim
from wdsbuild.dataset.guards import locked
from wdsbuild.dataset.manifest import CARD, CLAIM, MANIFEST, pretty
from wdsbuild.dataset.output import WORK_FOLDER, Destination, OutputFolder, Reporter, Request, work_url
from wdsbuild.errors import Error, StorageError, listing
from wdsbuild.options.table import Runtime
from wdsbuild.read.find.ours import SECTION_FOLDER, SECTION_NAME
from wdsbuild.storage.hub import HubStorage
from wdsbuild.storage.local import PARTIAL_PREFIX


@contextmanager
def open_hub_output(url: str, request: Request, runtime: Runtime, progress: Reporter) -> Iterator["HubOutput"]:
    hub = HubStorage(url)
    hub.forget_listings()
    hub.require_repository(url)
    work = work_url(url, runtime.work_dir)
    try:
        with locked(work):
            yield HubOutput(url, request, runtime, progress)
    finally:
        with suppress(OSError):  # It stays if it holds work.
            os.rmdir(work)


class HubOutput(OutputFolder):
    def __init__(self, url: str, request: Request, runtime: Runtime, progress: Reporter) -> None:
        super().__init__(url, request, runtime, progress)
        self._work = work_url(url, runtime.work_dir)
        self.written_in = storage.join(self._work, "upload")

    def claim_with(self, engine: str | None) -> Claim:
        claim = self._claim = self._request.claim.with_engine(engine)
        if self.runtime.fresh:
            self._remove_work()
        if holds(self.written_in, claim.fingerprint):
            self.progress.say(f"Resuming the {self._noun} in {self.written_in}.")
            storage.remove(storage.join(self.written_in, CARD))  # The hub may have the user's own by now.
            return claim
        self.progress.say(f"Writing to {self.written_in}, to upload from there.")
        storage.remove(storage.join(self.written_in, CLAIM))
        # A store's sections are named after their input, so those of the files that did not change are reused.
        for name in set(storage.children(self.written_in)) - ({SECTION_FOLDER} if claim.kind == STORE else set()):
            storage.remove(storage.join(self.written_in, name))
        storage.write(storage.join(self.written_in, CLAIM), pretty(claim))
        return claim

    def make_room(self) -> Destination:
        assert self._claim is not None
        return Destination(self.written_in, self._claim.fingerprint)

    def commit(self, manifest: bytes) -> None:
        hub = HubStorage(self.url)
        hub.forget_listings()
        if read_claim(self.url) != self._old:
            raise Error(f"Another build has uploaded to {self.url} meanwhile. Give each build its own --out.")
        names = self._names()
        self._refuse_to_harm(names)

        files: dict[str, str | bytes] = {
            name: storage.join(self.written_in, name)
            for name in sorted(storage.names_below(self.written_in))
            if not storage.basename(name).startswith(PARTIAL_PREFIX)
        }
        files[MANIFEST] = manifest
        self.progress.say(f"Uploading {len(files):,} files to {self.url}.")
        hub.upload(self.url, files, removed=sorted(self._replaced(names) - files.keys()))
        if ignored := files.keys() - set(storage.names_below(self.url)):
            raise StorageError(
                f"The hub did not take {listing(sorted(ignored), 5)}, so {self.url} is not whole. "
                "Remove what matches them from the repository's .gitignore, and run the same command again."
            )
        self.tidy()

    def tidy_after(self, error: BaseException) -> None:
        if self._claim:
            self.progress.say(f"The work so far is kept in {self._work}. A run that finishes the upload removes it.")

    def _replaced(self, names: set[str]) -> set[str]:
        """The files on the hub that the run before wrote. Release 1.0 left its work files there too."""
        if self._old is None:
            return set()
        files = set(self._old_files(names))
        if self._old.kind == STORE:
            sections = filter(SECTION_NAME.fullmatch, storage.children(self._at(SECTION_FOLDER)))
            files.update(f"{SECTION_FOLDER}/{name}" for name in sections)
        if WORK_FOLDER in names:
            files.update(f"{WORK_FOLDER}/{name}" for name in storage.names_below(self._at(WORK_FOLDER)))
        return files

    def _remove_work(self) -> None:
        """The folder itself stays, since it is locked."""
        for name in storage.children(self._work):
            storage.remove(storage.join(self._work, name))
