"""A token store: the table of its sections. It holds about 100 bytes for each, and nothing for each document."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.inputs.batch import merge_attributes
from wdsbuild.rows import Array, offsets_of
from wdsbuild.storage.sealed import Seal
from wdsbuild.tokens.limited import CUT, LimitedSection
from wdsbuild.tokens.section import Section

Result = TypeVar("Result")

SECTION = np.dtype(
    [
        ("folder", "<u4"),
        ("name", "S48"),
        # The section's Seal.
        ("size", "<i8"),
        ("footer", "<i8"),
        ("checksum", "<u8"),
        ("records", "<i8"),
        ("documents", "<i8"),
        ("tokens", "<i8"),
        # How many records of its first file lie in the sections before it.
        ("first_record", "<i8"),
    ]
)


class Folder(NamedTuple):
    """Where sections lie."""

    url: str
    remedy: str
    """What a user should do if one of them is damaged."""


@dataclass(frozen=True)
class TokenStore:
    """Encoded documents in their order; or the few sections of them that a task needs."""

    columns: dict[str, str]
    """The dtype of each column that has a value for each token."""
    folders: tuple[Folder, ...]
    sections: Array
    """A SECTION for each."""
    cuts: Array | None = None
    """Under --limit, a CUT for each. `sections` counts what those leave."""
    attributes: dict[str, str] = field(default_factory=dict)
    """The type of each attribute that any of its sections has, vectors aside."""

    @classmethod
    def concat(cls, stores: Sequence["TokenStore"]) -> "TokenStore":
        """The documents of each store in turn. They must have the same columns."""
        sections = np.concatenate([store.sections for store in stores])
        folders_before = offsets_of([len(store.folders) for store in stores])[:-1]
        sections["folder"] += np.repeat(folders_before, [len(store) for store in stores]).astype(np.uint32)
        folders = tuple(folder for store in stores for folder in store.folders)
        attributes = merge_attributes([store.attributes for store in stores])
        if all(store.cuts is None for store in stores):
            return cls(stores[0].columns, folders, sections, None, attributes)
        cuts = [np.zeros(len(store), CUT) if store.cuts is None else store.cuts for store in stores]
        return cls(stores[0].columns, folders, sections, np.concatenate(cuts), attributes)

    def __len__(self) -> int:
        return len(self.sections)

    def __getitem__(self, which: slice | Array) -> "TokenStore":
        return replace(self, sections=self.sections[which], cuts=None if self.cuts is None else self.cuts[which])

    def __iter__(self) -> Iterator[Section]:
        return map(self.open, range(len(self)))

    @property
    def fingerprint(self) -> str:
        """A hash of all that the sections hold."""
        cuts = b"" if self.cuts is None else self.cuts.tobytes()
        return xxhash.xxh3_64_hexdigest(self.sections["checksum"].tobytes() + cuts)

    @property
    def record_bytes(self) -> Array:
        """For each section, the size of all its data but the tokens. Long ids and details make it large."""
        tokens = self.sections["tokens"]
        if self.cuts is not None:
            tokens = np.maximum(tokens, self.cuts["stored_tokens"])
        token_bytes = sum(np.dtype(dtype).itemsize for dtype in self.columns.values())
        return np.asarray(self.sections["footer"] - tokens * token_bytes)

    def total(self, count: str) -> int:
        """How many `records`, `documents` or `tokens` there are, or bytes for `size`."""
        return int(self.sections[count].sum())

    def open(self, index: int) -> Section:
        entry = self.sections[index]
        folder = self.folders[entry["folder"]]
        seal = Seal(int(entry["size"]), int(entry["footer"]), int(entry["checksum"]))
        url = storage.join(folder.url, entry["name"].decode())
        if self.cuts is not None and self.cuts["is_cut"][index]:
            return LimitedSection(url, seal, folder.remedy, self.cuts[index])
        return Section(url, seal, folder.remedy)

    def scalars(self, name: str) -> Array:
        """Each document's value of an attribute that is no vector. It is None in a section that lacks the attribute."""

        def read(index: int) -> Array:
            section = self.open(index)
            if name in section.summary.columns:
                return section.documents(name)[0]
            return np.full(self.sections["documents"][index], None)

        return np.concatenate(storage.map_reads(self._first_url, read, range(len(self))))

    @property
    def _first_url(self) -> str:
        return self.folders[self.sections["folder"][0]].url if len(self) else ""

    def map_sections(self, read: Callable[[Section], Result]) -> list[Result]:
        """`read` of each section: side by side, if they lie across a network."""
        return storage.map_reads(self._first_url, lambda index: read(self.open(index)), range(len(self)))
