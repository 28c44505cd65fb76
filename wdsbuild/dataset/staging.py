"""Replacing a finished dataset or store, which stays whole until the new one is complete.

The new one is written to a hidden folder inside the old one. Its last file there is the list of the old files to
remove. From then on only removals and moves are left, and any later run finishes them if this one cannot.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress

import msgspec

from wdsbuild import storage
from wdsbuild.dataset import card
from wdsbuild.dataset.guards import check_names, refuse_links_out
from wdsbuild.dataset.manifest import CARD, CLAIM, MANIFEST, TOKENIZER_FOLDER
from wdsbuild.errors import DamagedError, StorageError
from wdsbuild.storage.local import PARTIAL_PREFIX

STAGING_FOLDER = ".wdsbuild-new"
_OBSOLETE = ".obsolete.json"


class Staging:
    """The hidden folder of the output folder `out`."""

    def __init__(self, out: str) -> None:
        self._out = out
        self.url = storage.join(out, STAGING_FOLDER)

    @property
    def is_complete(self) -> bool:
        """Whether the new output is whole, and has still to be moved into place."""
        return _OBSOLETE in storage.children(self.url)

    def complete(self, old_files: Iterable[str]) -> None:
        """Record that the new output is whole, and that it replaces `old_files`."""
        obsolete = sorted(set(old_files) - set(self._files()))
        storage.write(storage.join(self.url, _OBSOLETE), msgspec.json.encode(obsolete))
        storage.sync(self.url)

    def move_into_place(self, claimed: Collection[str]) -> None:
        """The old manifest goes first and the new one comes last, so no reader sees a mixture.

        Only those old files are removed that are among the `claimed` ones, which the output folder says are ours.
        """
        files = self._files()
        obsolete = self._obsolete()
        if MANIFEST in files:
            folders = {os.path.dirname(name) for name in files}
            refuse_links_out(self._out, folders - {""})
            storage.remove(storage.join(self._out, MANIFEST))
            if CARD in files:
                card.mark_unfinished(self._out)
            storage.sync(self._out)
            rest = sorted(set(files) - {MANIFEST, CARD})
            # Other trainers' readers go by their own index files, and must not find old and new shards together.
            for name in rest:
                if name != CLAIM and os.path.dirname(name) != TOKENIZER_FOLDER:
                    storage.remove(storage.join(self._out, name))
            for name in obsolete.intersection(claimed):
                self._remove_old(name)
            storage.map_reads(self._out, self._move, rest)
            for folder in folders:
                storage.sync(storage.join(self._out, folder))
            if CARD in files:
                self._move(CARD)
            self._move(MANIFEST)
            storage.sync(self._out)
        storage.remove(self.url)

    def _obsolete(self) -> set[str]:
        url = storage.join(self.url, _OBSOLETE)
        try:
            names = msgspec.json.decode(storage.read(url), type=set[str])
            check_names(names)
        except (msgspec.DecodeError, ValueError) as fault:
            raise DamagedError(
                f"{url} is damaged: {fault}. Remove the folder {self.url}, and run the command again with --overwrite."
            ) from None
        return names

    def _files(self) -> list[str]:
        names = storage.names_below(self.url)
        return [name for name in names if name != _OBSOLETE and not os.path.basename(name).startswith(PARTIAL_PREFIX)]

    def _remove_old(self, name: str) -> None:
        storage.remove(storage.join(self._out, name))
        if (folder := os.path.dirname(name)) and storage.is_local(self._out):
            with suppress(OSError):  # It goes with its last file.
                os.rmdir(storage.join(self._out, folder))

    def _move(self, name: str) -> None:
        try:
            storage.move(storage.join(self.url, name), storage.join(self._out, name))
        except StorageError as error:
            raise StorageError(
                f"{error} The new output is complete in {self.url}. Run the same command again to resume."
            ) from None
