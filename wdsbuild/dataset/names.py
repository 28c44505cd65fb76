"""The check of every file name that is read from a folder. Anyone may have written that folder."""

import os
from collections.abc import Iterable

from wdsbuild import storage
from wdsbuild.errors import Error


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
