"""A finished store, checked and ready to be read."""

import hashlib
from dataclasses import dataclass

import xxhash

from wdsbuild import storage
from wdsbuild.dataset.manifest import TOKENIZER_FOLDER
from wdsbuild.errors import DamagedError, NotFoundError, masked
from wdsbuild.inputs.find.ours import SECTION_FOLDER, SECTION_NAME, SECTION_TABLE
from wdsbuild.options import values
from wdsbuild.options.fields import Reading
from wdsbuild.store import manifest as manifests
from wdsbuild.store.manifest import CHAT_TEMPLATE, REMEDY, StoreManifest, damaged
from wdsbuild.tokens.store import Folder, TokenStore


@dataclass(frozen=True)
class OpenStore:
    name: str
    """For messages: as the user knows it."""
    url: str
    manifest: StoreManifest
    tokens: TokenStore

    @classmethod
    def at(cls, url: str, name: str) -> "OpenStore":
        """Reads the manifest and the table, and no section."""
        manifest = manifests.load(url)
        table = storage.join(url, SECTION_TABLE)
        data = _read(table)
        if xxhash.xxh3_64_hexdigest(data) != manifest.sections.table_xxh3:
            raise damaged(table, "it fails its checksum")
        sections = manifests.decode_table(data)
        if not all(SECTION_NAME.fullmatch(section.decode(errors="replace")) for section in sections["name"]):
            raise damaged(table, "it names a file that is no section")
        folder = Folder(storage.join(url, SECTION_FOLDER), REMEDY)
        tokens = TokenStore(manifest.columns, (folder,), sections, attributes=manifest.attributes or {})
        return cls(name, url, manifest, tokens)

    @property
    def reading(self) -> Reading:
        """How its inputs were read."""
        options = masked(self.manifest.options)  # Version 1 recorded credentials.
        for name in ("where", "transform", "decontaminate"):
            options[name] = values.texts(options.get(name) or ())
        return Reading.of(options)

    @property
    def section_names(self) -> list[str]:
        """From the store's folder."""
        return [f"{SECTION_FOLDER}/{name.decode()}" for name in self.tokens.sections["name"]]

    @property
    def copies(self) -> dict[str, str]:
        """The SHA-256 of the tokenizer's files and of any chat template, by their names in the store."""
        copies = {f"{TOKENIZER_FOLDER}/{name}": sha256 for name, sha256 in self.manifest.tokenizer.files.items()}
        template = self.manifest.chat_template_sha256
        return copies | ({CHAT_TEMPLATE: template} if template else {})

    def read_copy(self, name: str) -> bytes:
        """One of `copies`, checked."""
        url = storage.join(self.url, name)
        data = _read(url)
        if hashlib.sha256(data).hexdigest() != self.copies[name]:
            raise damaged(url, "it fails its checksum")
        return data

    def tokenizer_files(self) -> dict[str, bytes]:
        """By base name."""
        return {name: self.read_copy(f"{TOKENIZER_FOLDER}/{name}") for name in self.manifest.tokenizer.files}

    def copy_problems(self) -> list[tuple[str, str]]:
        """Each of `copies` that is damaged, and its fault."""
        problems = []
        for name in self.copies:
            try:
                self.read_copy(name)
            except DamagedError as error:
                problems.append((name, error.fault))
        return problems


def _read(url: str) -> bytes:
    try:
        return storage.read(url)
    except NotFoundError:
        raise damaged(url, "it is missing") from None
