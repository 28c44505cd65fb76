"""A store in its output folder: whether the one that is there is up to date, and how a new one is published.

A section's name holds a fingerprint of all that it depends on. So a store that replaces another writes its sections
beside the old ones, and reuses those that stay. Only --fresh, which trusts no fingerprint, stages them.
"""

import re
from collections.abc import Collection

from wdsbuild import storage
from wdsbuild.dataset.claim import holds
from wdsbuild.dataset.manifest import MANIFEST, RUN, pretty
from wdsbuild.dataset.output import OutputFolder
from wdsbuild.dataset.publish import RunInputs
from wdsbuild.errors import DamagedError, Error, StorageError, listing, warn
from wdsbuild.read.find.ours import SECTION_FOLDER, SECTION_NAME, SECTION_TABLE
from wdsbuild.store import manifest as manifests
from wdsbuild.store.manifest import OpenStore, StoreManifest
from wdsbuild.store.tokens import TokenStore

_OURS = re.compile(rf"{SECTION_NAME.pattern}|[0-9a-f]{{16}}")
"""The files that tasks write among the sections: those, and for a resume the list of each group's."""


def up_to_date(output: OutputFolder) -> StoreManifest | None:
    """The manifest, if this very store is already here and none of its files is missing."""
    if not output.holds_this_build:
        return None
    try:
        store = OpenStore.at(output.url, output.url)
    except DamagedError:
        warn(f"Mending the store, as {MANIFEST} or {SECTION_TABLE} is missing or damaged.")
        return None
    if missing := [*_missing_sections(store), *(name for name, _ in store.copy_problems())]:
        warn(f"Mending the store, as these are missing or damaged: {listing(missing, 5)}.")
        return None
    output.progress.say(f"{output.url} is up to date. Its sections have their sizes; `wdsbuild verify` reads them.")
    output.tidy()
    _remove_sections(output.written_in, but=store.section_names)
    return store.manifest


def folder_for_sections(output: OutputFolder) -> str:
    """The folder, of the store or of its staging, within which the sections are to be written."""
    if output.is_finished and not output.runtime.fresh:
        return output.written_in
    if output.runtime.fresh and not output.is_finished:
        _remove_sections(output.written_in)
    return output.make_room().url


def publish(output: OutputFolder, folder: str, manifest: StoreManifest, tokens: TokenStore, inputs: RunInputs) -> None:
    """Commit the store whose sections have been written within `folder`."""
    store = OpenStore(folder, folder, manifest, tokens)
    destination = output.make_room()
    destination.confirm()
    if output.is_finished and folder == output.url and holds(folder, destination.fingerprint):
        _refuse_mixture(store)
    if missing := _missing_sections(store):
        raise StorageError(f"{output.url}: {listing(missing, 5)} changed meanwhile. Run the same command again.")
    for name in (*store.section_names, SECTION_FOLDER):
        storage.sync(storage.join(folder, name))
    output.write_copies()
    storage.write(storage.join(destination.url, RUN), pretty(inputs))
    storage.write(storage.join(destination.url, SECTION_TABLE), manifests.encode_table(tokens.sections))
    if folder != output.url:
        _remove_sections(folder, but=store.section_names)
    output.commit(manifests.encode(manifest))
    _remove_sections(output.written_in, but=store.section_names)


def _refuse_mixture(store: OpenStore) -> None:
    """Refuse if the same call has made other sections than before. Those that it reused are then stale."""
    try:
        old = OpenStore.at(store.url, store.url)
    except DamagedError:
        return
    if store.tokens.fingerprint != old.tokens.fingerprint:
        for name, _ in _checksums(store) - _checksums(old):
            storage.remove(storage.join(store.url, name))
        raise Error(
            f"{store.url} cannot be mended: the input now gives other documents than it did, although its files look "
            "the same. Pass --fresh to tokenize all of it again."
        )


def _checksums(store: OpenStore) -> set[tuple[str, int]]:
    return set(zip(store.section_names, store.tokens.sections["checksum"].tolist()))


def _remove_sections(folder: str, but: Collection[str] = ()) -> None:
    names = {f"{SECTION_FOLDER}/{name}" for name in storage.children(storage.join(folder, SECTION_FOLDER))}
    for name in names.difference(but):
        if _OURS.fullmatch(storage.basename(name)):
            storage.remove(storage.join(folder, name))


def _missing_sections(store: OpenStore) -> list[str]:
    """Those that are not there, or have another size."""
    names = store.section_names
    entries = storage.map_reads(store.url, lambda name: storage.stat(storage.join(store.url, name)), names)
    sizes = store.tokens.sections["size"].tolist()
    return [name for name, entry, size in zip(names, entries, sizes) if entry is None or entry.size != size]
