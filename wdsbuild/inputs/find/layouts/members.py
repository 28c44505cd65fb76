"""Other tools' layouts within an archive. A tar is read once from its start, so a log cannot be consulted first."""

import re

from wdsbuild.errors import InputError
from wdsbuild.inputs.find.layouts import caches, delta, spark, tables

_SIGNS = {
    "a Delta table": rf"{delta.LOG}/.+",
    "a Hudi table": rf"{re.escape(tables.HUDI_FOLDER)}/.+",
    "an Iceberg table": rf"metadata/(?:{tables.ICEBERG_METADATA.pattern})",
    "Spark's output with commit records": rf"{spark.STREAMING_LOG}/.+|_(?:committed|started)_\d+",
    "a Hugging Face cache": (
        r"datasets--[^/]+/(?:blobs|trees)/.+|blobs/(?:[0-9a-f]{40}|[0-9a-f]{64})|downloads/[0-9a-f]{64}"
    ),
}
_ANY_SIGN = re.compile(rf"(?:^|/)(?:{'|'.join(_SIGNS.values())})$")
_SNAPSHOT = re.compile(r"(.*datasets--[^/]+)/snapshots/[^/]+(?=/)")


class LayoutCheck:
    """Takes the paths of an archive's members, and refuses the archive if its rows may be deleted or repeated ones.

    --on-error skip does not pass over this, since such rows may have been read already.
    """

    def __init__(self, archive: str) -> None:
        self._archive = archive
        self._first_version: dict[str, str] = {}

    def add(self, path: str) -> None:
        if sign := _ANY_SIGN.search(path):
            layout = next(name for name, pattern in _SIGNS.items() if re.fullmatch(pattern, sign[0].lstrip("/")))
            raise self._refusal(layout, path)
        version = caches.PREPARED.match(path) if path.endswith(".arrow") else None
        version = version or ("/snapshots/" in path and _SNAPSHOT.match(path)) or None
        if version and self._first_version.setdefault(version[1], version[0]) != version[0]:
            raise self._refusal("a Hugging Face cache with several versions of one dataset", path)

    def _refusal(self, layout: str, path: str) -> InputError:
        return InputError(
            f"{self._archive} holds {layout} ({path}), whose files may hold deleted rows and old copies. "
            "Unpack it, and name the folder."
        )
