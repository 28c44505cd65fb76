"""The folder that `tokenize` writes. It is opened once, and committed once.

A section's name holds a fingerprint of all that it depends on, so new sections lie beside those of a store that is
being replaced. That store stays whole until the commit.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from wdsbuild import storage
from wdsbuild.dataset.claim import STORE, Claim, changes, holds, read_claim
from wdsbuild.dataset.lock import locked
from wdsbuild.dataset.manifest import CLAIM, MANIFEST, RUN, TOKENIZER_FOLDER, pretty
from wdsbuild.dataset.output import Destination, Messages, Request
from wdsbuild.dataset.run import RunInputs
from wdsbuild.errors import DamagedError, Error, InputError, StorageError, UsageError, listing
from wdsbuild.inputs.find.ours import SECTION_FOLDER, SECTION_NAME, SECTION_TABLE
from wdsbuild.options.fields import Runtime
from wdsbuild.storage.local import PARTIAL_PREFIX
from wdsbuild.store import manifest as manifests
from wdsbuild.store.manifest import StoreManifest
from wdsbuild.store.opened import OpenStore
from wdsbuild.tokens.store import TokenStore

_OURS = re.compile(rf"{SECTION_NAME.pattern}|[0-9a-f]{{16}}")
"""The files that tasks write among the sections: those, and for a resume the list of each group's."""


@contextmanager
def open_store_output(url: str, request: Request, runtime: Runtime, progress: Messages) -> Iterator["StoreOutput"]:
    with locked(url) if storage.is_local(url) else nullcontext():
        output = StoreOutput(url, request, runtime, progress)
        try:
            output.open()
            yield output
        except BaseException as error:
            with suppress(Error):
                output.tidy_after(error)
            raise


class StoreOutput:
    """The folder of `open_store_output`."""

    finished: StoreManifest | None = None
    """The manifest, if this very store is already here and none of its files is missing."""
    claim: Claim
    """Once the folder is open and the store is not finished, it has its engine."""

    def __init__(self, url: str, request: Request, runtime: Runtime, progress: Messages) -> None:
        self.url = url
        self.sections_url = storage.join(url, SECTION_FOLDER)
        self.claim = request.claim
        self._request = request
        self._runtime = runtime
        self._progress = progress
        self._old = read_claim(url)
        self._holder: Claim | None = None
        """The claim that lies in the folder while sections are written."""

    def open(self) -> None:
        old = self._old
        names = {*storage.children(self.url), *self._children(TOKENIZER_FOLDER)}
        self._refuse_to_harm(names)
        is_finished = old is not None and MANIFEST in names
        changed = list(dict.fromkeys(changes(old, self.claim))) if old else []
        replacing = self._runtime.overwrite or self._runtime.fresh
        if changed and not replacing:
            raise Error(
                f"{self.url} holds {'a finished' if is_finished else 'an unfinished'} store that differs from this "
                f"one: {'; '.join(changed[:8])}. Pass --overwrite to replace it, or choose another --out."
            )
        if is_finished and not replacing:
            self.finished = self._up_to_date()
            if self.finished:
                return

        resumed = old if not (changed or self._runtime.fresh) else None
        keeps_engine = resumed is not None and self._runtime.engine == "auto"
        self.claim = self.claim.with_engine(self._request.settle_engine(old.engine if old and keeps_engine else None))
        if resumed and not is_finished:
            self._progress.say(f"Resuming the store in {self.url}.")
        self._holder = old if is_finished else self.claim
        if not is_finished:
            self._take_over()

    def commit(self, manifest: StoreManifest, tokens: TokenStore, inputs: RunInputs) -> None:
        """Publish the store whose sections have been written: the manifest last."""
        assert self._holder is not None
        Destination(self.url, self._holder.fingerprint).confirm()
        store = OpenStore(self.url, self.url, manifest, tokens)
        if missing := _missing_sections(store):
            raise StorageError(f"{self.url}: {listing(missing, 5)} changed meanwhile. Run the same command again.")
        for name in store.section_names:
            storage.sync(self._at(name))
        self._take_over()
        for name, data in self._request.copies.items():
            storage.write(self._at(name), data)
        storage.write(self._at(RUN), pretty(inputs))
        storage.write(self._at(SECTION_TABLE), manifests.encode_table(tokens.sections))
        for folder in set(self.claim.folders).intersection(storage.children(self.url)):
            storage.sync(self._at(folder))
        storage.sync(self.url)
        storage.write(self._at(MANIFEST), manifests.encode(manifest))
        storage.sync(self.url)
        self._remove_stale(store)

    def tidy_after(self, error: BaseException) -> None:
        # After bad input, the next call is bound to differ. It should not need --overwrite to replace nothing.
        will_differ = isinstance(error, InputError | UsageError) or not self.claim.repeatable
        is_ours = self._holder is self.claim and holds(self.url, self.claim.fingerprint)
        published = (storage.stat(self._at(name)) for name in (MANIFEST, *self.claim.side_files))
        if will_differ and is_ours and not any(published):
            storage.remove(self._at(CLAIM))

    def _at(self, name: str) -> str:
        return storage.join(self.url, name)

    def _children(self, folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in storage.children(self._at(folder))]

    def _refuse_to_harm(self, names: set[str]) -> None:
        if self._old and self._old.kind != STORE:
            raise UsageError(f"{self.url} holds a dataset, which a store never replaces. Choose another --out.")
        ours = {CLAIM, MANIFEST, *self._old.side_files} if self._old else set()
        if foreign := names.intersection([CLAIM, MANIFEST, *self.claim.side_files]) - ours:
            raise Error(
                f"{self.url} holds files that wdsbuild cannot tell are its own, and will not write over: "
                f"{listing(sorted(foreign), 5)}. Move them away, or choose another --out."
            )

    def _up_to_date(self) -> StoreManifest | None:
        try:
            store = OpenStore.at(self.url, self.url)
        except DamagedError:
            self._progress.warn(f"Mending the store, as {MANIFEST} or {SECTION_TABLE} is missing or damaged.")
            return None
        if missing := [*_missing_sections(store), *(name for name, _ in store.copy_problems())]:
            self._progress.warn(f"Mending the store, as these are missing or damaged: {listing(missing, 5)}.")
            return None
        self._progress.say(f"{self.url} is up to date. Its sections have their sizes; `wdsbuild verify` reads them.")
        self._remove_stale(store)
        return store.manifest

    def _take_over(self) -> None:
        """Claim the folder. The manifest goes first, so that no reader takes what is left for a whole store."""
        storage.remove(self._at(MANIFEST))
        for name in set(self._old.side_files if self._old else ()) - set(self.claim.side_files):
            storage.remove(self._at(name))
        storage.write(self._at(CLAIM), pretty(self.claim))

    def _remove_stale(self, store: OpenStore) -> None:
        """Remove the sections of earlier runs that `store` does not use, and what a kill left half written."""
        names = {*storage.children(self.url), *self._children(TOKENIZER_FOLDER), *self._children(SECTION_FOLDER)}
        for name in names.difference(store.section_names):
            folder, _, base = name.rpartition("/")
            if base.startswith(PARTIAL_PREFIX) or (folder == SECTION_FOLDER and _OURS.fullmatch(base)):
                storage.remove(self._at(name))


def _missing_sections(store: OpenStore) -> list[str]:
    """Those that are not there, or have another size."""
    names = store.section_names
    entries = storage.map_reads(store.url, lambda name: storage.stat(storage.join(store.url, name)), names)
    sizes = store.tokens.sections["size"].tolist()
    return [name for name, entry, size in zip(names, entries, sizes) if entry is None or entry.size != size]
