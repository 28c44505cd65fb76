"""The lists of shards that other trainers read, such as train.index and train.blend.

They follow from the manifest and a location: the dataset's folder, or --url-prefix. run.json records that prefix,
since nothing else tells a list that names another place on purpose from the list of a copy.
"""

import os
from collections.abc import Iterator
from contextlib import nullcontext

import msgspec

from wdsbuild import storage
from wdsbuild.containers.base import Container
from wdsbuild.dataset import card
from wdsbuild.dataset import manifest as manifests
from wdsbuild.dataset.guards import locked
from wdsbuild.dataset.manifest import CARD, RUN, Manifest, pretty
from wdsbuild.errors import UsageError, listing, redact, warn
from wdsbuild.options.table import TRAIN

REMEDY = "`wdsbuild index` writes it again"
_PREFIX_KEY = "url_prefix"
_PLACEHOLDER = "\0"
"""A location that no path can be."""


def index(url: str, url_prefix: str | None) -> list[str]:
    """`wdsbuild index`. Returns the names of the lists that had to be written."""
    folder = storage.absolute(url)
    if storage.is_http(folder):
        raise UsageError(
            f"Nothing can be written over HTTP. Run `wdsbuild index DIR --url-prefix {redact(url)}` "
            "on the folder or bucket that is served there."
        )
    with locked(folder) if os.path.isdir(folder) else nullcontext():
        manifest = manifests.load(folder)
        for warning in warnings(manifest.container, folder, url_prefix):
            warn(warning)
        return write(folder, manifest, folder, url_prefix)


def warnings(container: Container, folder: str, url_prefix: str | None) -> Iterator[str]:
    """Why a trainer might not reach the shards by their lists."""
    yield from container.location_warnings(redact(url_prefix or folder))
    if url_prefix and redact(url_prefix) != url_prefix:
        yield "The lists of shards get --url-prefix without its password or query, which may be credentials."


def write(folder: str, manifest: Manifest, final_folder: str, url_prefix: str | None) -> list[str]:
    """Write the lists in `folder`, whose files end up in `final_folder`. Returns the names of those that changed.

    The card names the location too, so it is written again unless it is the user's.
    """
    prefix = redact(url_prefix) if url_prefix else None
    lists = _lists(manifest, prefix or redact(final_folder))
    if present := storage.read_if_there(storage.join(folder, CARD)):
        lists[CARD] = card.relocated(present, manifest, final_folder, url_prefix)
    changed = {name: data for name, data in lists.items() if storage.read_if_there(storage.join(folder, name)) != data}
    run = _read_run(folder)
    recorded = run | {_PREFIX_KEY: prefix and _as_text(prefix)}
    storage.write_all(folder, changed | ({RUN: pretty(recorded)} if recorded != run else {}))
    return list(changed)


def problems(folder: str, manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Each list that is wrong, and its fault. Warns of those whose location cannot be checked."""
    run = _read_run(folder)
    unchecked: dict[str, list[str]] = {}
    for name, template in _lists(manifest, _PLACEHOLDER).items():
        data = storage.read_if_there(storage.join(folder, name))
        if data is None:
            yield name, f"it is missing. {REMEDY}"
            continue
        location = _location_in(data, template)
        if data != template.replace(_PLACEHOLDER.encode(), os.fsencode(location)):
            yield name, f"it does not list the manifest's shards. {REMEDY}"
        elif data != template:
            is_right = _is_right_location(location, folder, run)
            if is_right is None:
                unchecked.setdefault(location, []).append(name)
            elif not is_right:
                yield name, f"it names the shards in {_as_text(redact(location))}. {REMEDY}"
    for location, names in unchecked.items():
        warn(
            f"Cannot tell whether {location}, the folder in {listing(names)}, is this dataset's. "
            "If it is not, run `wdsbuild index` where the dataset lies."
        )


def _lists(manifest: Manifest, location: str) -> dict[str, bytes]:
    files = manifest.index_files()
    is_of_release_1 = (manifest.provenance_version or 1) == 1  # Its claim does not name the lists for evaluation.
    for name in manifest.splits:
        split = manifest.stored_split(name, location)
        files |= manifest.container.side_files(split)
        if name != TRAIN and not is_of_release_1:
            files |= manifest.container.evaluation_lists(split)
    return files


def _location_in(data: bytes, template: bytes) -> str:
    """What a list has where `template` has its first placeholder."""
    before, _, after = template.partition(_PLACEHOLDER.encode())
    end_of_line = after.partition(b"\n")[0] + b"\n"
    return os.fsdecode(data.removeprefix(before).partition(end_of_line)[0])


def _is_right_location(location: str, folder: str, run: dict[str, object]) -> bool | None:
    """Whether the lists in `folder` may name `location`. None if nothing shows it."""
    if _is_same_folder(location, redact(folder)):
        return True
    if isinstance(prefix := run.get(_PREFIX_KEY), str):
        return storage.join(_as_text(location), "") == storage.join(prefix, "")
    if not location.isprintable():  # A line was added above the first, or the file is damaged.
        return False
    if storage.is_http(folder):  # The server may be serving that very folder.
        return None
    if _PREFIX_KEY in run:
        return False
    # Release 1.0 recorded no prefix. But an output folder is never an HTTP URL or a relative path.
    if storage.is_http(location) or (storage.is_local(location) and not os.path.isabs(location)):
        return True
    return False if os.path.isdir(location) else None


def _is_same_folder(one: str, other: str) -> bool:
    if os.path.isabs(one) and os.path.isdir(one) and os.path.isdir(other):
        return os.path.samefile(one, other)
    return one.replace("s3a://", "s3://", 1) == other.rstrip("/").replace("s3a://", "s3://", 1)


def _as_text(path: str) -> str:
    """A path that JSON can hold, even if its bytes are not UTF-8."""
    return path.encode(errors="backslashreplace").decode()


def _read_run(folder: str) -> dict[str, object]:
    """run.json, which a dataset need not have."""
    try:
        return msgspec.json.decode(storage.read_if_there(storage.join(folder, RUN)) or b"", type=dict[str, object])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}
