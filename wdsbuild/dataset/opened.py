"""A finished dataset, checked and ready to be read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec

from wdsbuild import storage
from wdsbuild.containers.base import StoredSplit
from wdsbuild.containers.layout import layout_of
from wdsbuild.dataset import manifest as manifests
from wdsbuild.dataset.manifest import CLAIM, Manifest
from wdsbuild.errors import DamagedError, Error, NotFoundError, UsageError, listing


@dataclass(frozen=True)
class OpenDataset:
    url: str
    manifest: Manifest

    @classmethod
    def at(cls, url: str | os.PathLike[str]) -> "OpenDataset":
        folder = storage.absolute(url)
        return cls(folder, manifests.load(folder))

    def split(self, name: str) -> StoredSplit:
        if name not in self.manifest.splits:
            raise UsageError(f"{self.url} has no split {name!r}. Its splits are: {listing(self.manifest.splits)}.")
        if fault := self.fault_of(name):
            raise DamagedError(f"The manifest of {self.url} is damaged: {fault}. Copy or build the dataset again.")
        return self.manifest.stored_split(name, self.url)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Within this, a file that is wrong or missing because the dataset was replaced is reported as that."""
        try:
            yield
        except (DamagedError, NotFoundError):
            self.refuse_if_replaced()
            raise

    def refuse_if_replaced(self) -> None:
        """Raise if the folder has another manifest than when it was opened, or an unfinished build."""
        try:
            is_replaced = manifests.load_unchecked(self.url)[0] != self.manifest
        except NotFoundError:
            is_replaced = storage.read_if_there(storage.join(self.url, CLAIM)) is not None
        except Error:
            return
        if is_replaced:
            raise DamagedError(
                f"{self.url} was replaced by another build after it was opened. Open it again once that build has "
                "finished. To leave running readers alone, give a new build an --out of its own."
            ) from None

    def fault_of(self, name: str) -> str | None:
        """How the manifest's entry for a split contradicts itself, the recipe or the tokenizer, if it does.

        The shards alone cannot show every such fault: a pth member, for one, is int32 whatever the layout's dtype.
        """
        split = self.manifest.splits[name]
        counts = [shard.samples for shard in split.shards]
        if sum(counts) != split.samples or min([split.block_samples, *counts]) < 1:
            return f"it miscounts {name!r}"
        tokenizer = self.manifest.tokenizer
        try:
            expected = layout_of(
                self.manifest.recipe, tokenizer.vocab_size if tokenizer else None, split.subset_of or name
            )
        except (ValueError, TypeError):
            return "its recipe gives no layout"
        # The documents decide these two, not the recipe.
        expected = msgspec.structs.replace(expected, fields=split.layout.fields, field_bytes=split.layout.field_bytes)
        for field in expected.__struct_fields__:
            found = getattr(split.layout, field)
            wanted = getattr(expected, field)
            if found != wanted:
                return f"the layout of {name!r} has {field}={found!r}, but its recipe and tokenizer give {wanted!r}"
        return None
