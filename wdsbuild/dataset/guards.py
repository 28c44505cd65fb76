"""What keeps a run inside its output folder, and a second run out of it."""

import errno
import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from wdsbuild import storage
from wdsbuild.errors import Error, StorageError

# The check of every file name that is read from a folder. Anyone may have written that folder.


def check_names(names: Iterable[str], *, most_parts: int = 2) -> None:
    """Raise ValueError unless each is a relative path of plain names, which cannot lead out of its folder.

    >>> check_names(["train.index", "../victim"])
    Traceback (most recent call last):
    ValueError: it names '../victim', which is no file of this folder
    """
    for name in names:
        parts = name.split("/")
        if len(parts) > most_parts or "\0" in name or any(not part or part.startswith(".") for part in parts):
            raise ValueError(f"it names {name!r:.200}, which is no file of this folder")


def refuse_links_out(folder: str, subfolders: Iterable[str]) -> None:
    """Refuse a subfolder that is a link to a place outside `folder`, where files would be replaced and removed."""
    if not storage.is_local(folder):
        return
    home = os.path.realpath(folder)
    for name in subfolders:
        target = os.path.realpath(storage.join(folder, name))
        if os.path.dirname(target) != home:
            raise Error(
                f"{storage.join(folder, name)} is a link to {target}, and wdsbuild changes nothing outside --out. "
                "Remove the link, or choose another --out."
            )


# Keeps a second build out of a local output folder.


WAIT_SECONDS = 2
"""Long enough for the workers of a killed build to notice and go."""


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Make the folder if need be, and hold its lock. A folder that was made here and stayed empty is removed."""
    is_new = not os.path.exists(folder)
    try:
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        reason = "it is a file" if error.errno == errno.EEXIST else error.strerror
        raise StorageError(f"Cannot use {folder} as the output folder: {reason}. Choose another --out.") from None
    try:
        _acquire(descriptor, folder)
        try:
            yield
        finally:
            if is_new:
                with suppress(OSError):
                    os.rmdir(folder)
    finally:
        os.close(descriptor)


def _acquire(descriptor: int, folder: str) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            if time.monotonic() >= deadline:
                raise Error(f"Another build is writing to {folder}. Wait for it, or choose another --out.") from None
            time.sleep(0.05)
        except OSError:
            return  # Some network file systems have no locks. There, as in a bucket, the claim keeps builds apart.
