"""A dataset in its output folder: whether the one that is there is up to date, and how a new one is published."""

import re
from collections.abc import Mapping
from functools import partial

import msgspec

from wdsbuild import storage
from wdsbuild.dataset import card, lists
from wdsbuild.dataset import manifest as manifests
from wdsbuild.dataset.manifest import CARD, MANIFEST, RUN, TOKENIZER_FOLDER, Manifest, pretty
from wdsbuild.dataset.output import OutputFolder
from wdsbuild.dataset.provenance import index as provenance
from wdsbuild.errors import DamagedError, ForbiddenOrAbsentError, StorageError, listing, redact, warn
from wdsbuild.read.places import InputLocations

_CONTENT_HASH = re.compile(rb'(config_name: "[^"]+"\r?\n  description: "Content )([0-9a-f]{16})')


def up_to_date(output: OutputFolder) -> Manifest | None:
    """The manifest, if this very build is already here and none of its files is missing."""
    if not output.holds_this_build:
        return None
    progress = output.progress
    try:
        manifest = manifests.load(output.url)
        missing = _missing(output.url, manifest)
    except DamagedError:
        missing = [MANIFEST]
    if missing:
        warn(f"Building again, as these are missing or damaged: {listing(missing, 5)}.")
        return None
    progress.say(f"{output.url} is up to date. Its shards have their sizes; `wdsbuild verify` reads them.")
    url_prefix = output.runtime.url_prefix
    if rewritten := lists.write(output.url, manifest, output.url, url_prefix):
        progress.say(f"Wrote {listing(rewritten)} again, for {redact(url_prefix or output.url)}.")
    output.tidy()
    return manifest


def publish(output: OutputFolder, manifest: Manifest, index: provenance.Index, run: Mapping[str, object]) -> None:
    """Write all that is not a shard, and commit. `run` is the content of run.json."""
    destination = output.make_room()
    destination.confirm()
    folder = destination.url
    output.write_copies()
    _write_card(output, folder, manifest)
    storage.write(storage.join(folder, provenance.INDEX), provenance.encode(index))
    storage.write(storage.join(folder, RUN), pretty(run))
    lists.write(folder, manifest, output.url, output.runtime.url_prefix)
    if missing := _missing(folder, manifest):
        raise StorageError(f"{folder}: {listing(missing, 5)} changed during the build. Run it again.")
    output.commit(pretty(manifest))


def _write_card(output: OutputFolder, folder: str, manifest: Manifest) -> None:
    url = storage.join(output.url, CARD)
    present = storage.read_if_there(url)
    rendered = card.render(manifest, output.url, output.runtime.url_prefix)
    if present is None or card.is_unedited(present):
        storage.write(storage.join(folder, CARD), rendered)
        return
    kept = _with_content_hashes(present, rendered)
    if kept != present:
        storage.write(storage.join(folder, CARD), kept)
    warn(f"{url} is yours, or was edited, so it stays. {card.advice(kept, manifest)}")


def _with_content_hashes(edited_card: bytes, new_card: bytes) -> bytes:
    """An edited card with the new one's hashes. With its old ones, `load_dataset` would give the old data's cache."""
    hashes: dict[bytes, bytes] = dict(_CONTENT_HASH.findall(new_card))

    def renewed(match: re.Match[bytes]) -> bytes:
        config: bytes = match[1]
        return config + (hashes.get(config.replace(b"\r", b"")) or match[2])

    return _CONTENT_HASH.sub(renewed, edited_card)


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


# The part of run.json that says where the inputs lay. A store has such a file too.


class RunInputs(msgspec.Struct):
    inputs: list[list[InputLocations]] = []
    """For each source. Empty for one with a store that does not say where its own inputs lay."""


def load_inputs(folder: str) -> list[list[InputLocations]]:
    """Empty for a dataset or a store that was copied without the file, or that release 1.0 wrote."""
    try:
        return msgspec.json.decode(storage.read_if_there(storage.join(folder, RUN)) or b"", type=RunInputs).inputs
    except (msgspec.DecodeError, UnicodeDecodeError, ForbiddenOrAbsentError):
        return []
