"""A store's manifest.json and its table of sections. docs/format.md specifies them."""

import hashlib
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.curate.benchmark import BenchmarkCounts
from wdsbuild.dataset.manifest import MANIFEST, TOKENIZER_FOLDER, TokenizerInfo, as_dict, pretty
from wdsbuild.errors import DamagedError, Error, NotFoundError, masked
from wdsbuild.options import values
from wdsbuild.options.table import OPTIONS, Reading
from wdsbuild.read.find.ours import SECTION_FOLDER, SECTION_NAME, SECTION_TABLE
from wdsbuild.rows import Array
from wdsbuild.store.old_bytes import BytesFromIds
from wdsbuild.store.section import STORE_VERSION, Counts, upgrade_counts
from wdsbuild.store.tokens import SECTION, Folder, TokenStore

CHAT_TEMPLATE = "chat_template.jinja"
"""The copy of the file that --chat-template named."""
REMEDY = "Copy the store again, or run its `wdsbuild tokenize` command with --fresh."

_ROW = np.dtype([(name, SECTION[name]) for name in SECTION.names or () if name != "folder"])
_OWN_CHECKSUM = "xxh3"


class SectionTotals(msgspec.Struct):
    count: int
    bytes: int
    table_xxh3: str


class StoreManifest(msgspec.Struct):
    store_version: int
    """First, so that the start of the file tells a store from a dataset."""
    options: dict[str, Any]
    """Those that decide the content."""
    tokenizer: TokenizerInfo
    template_fingerprint: str | None
    chat_template_sha256: str | None
    columns: dict[str, str]
    """The dtype of each column that has a value for each token."""
    counts: Counts
    sections: SectionTotals
    fingerprints: dict[str, str] = {}
    """Of what --clean, --tag, --transform and --decontaminate loaded, by option."""
    benchmark: BenchmarkCounts | None = None
    attributes: dict[str, str] | msgspec.UnsetType = msgspec.UNSET
    """The type of each attribute that documents/ shows, if there are any."""


def encode(manifest: StoreManifest) -> bytes:
    content = as_dict(manifest)
    return pretty(content | {_OWN_CHECKSUM: _checksum(content)})


def load(folder: str) -> StoreManifest:
    url = storage.join(folder, MANIFEST)
    try:
        content = msgspec.json.decode(storage.read(url), type=dict[str, Any])
        version = msgspec.convert(content.get("store_version"), int)
        if version > STORE_VERSION:
            raise Error(f"{folder} has store version {version}; this wdsbuild reads up to {STORE_VERSION}. Upgrade it.")
        stated = content.pop(_OWN_CHECKSUM, None)
        if stated != _checksum(content):
            raise damaged(url, "it fails its checksum")
        manifest = msgspec.convert(content, StoreManifest)
        if version == 1:
            upgrade_counts(manifest.counts)
        return manifest
    except NotFoundError:
        raise NotFoundError(
            f"The token store {folder} is unfinished: it has no {MANIFEST}. "
            "Wait for it, or run its `wdsbuild tokenize` command again to resume it."
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(url, str(error)) from None


def encode_table(sections: Array) -> bytes:
    """`sections` has a SECTION for each."""
    return sections[list(_ROW.names or ())].astype(_ROW).tobytes()


def decode_table(data: bytes) -> Array:
    rows = np.frombuffer(data, _ROW)
    sections = np.zeros(len(rows), SECTION)
    sections[list(_ROW.names or ())] = rows
    return sections


def damaged(url: str, fault: str) -> DamagedError:
    error = DamagedError(f"{url} is damaged: {fault}. {REMEDY}")
    error.fault = fault
    return error


def _checksum(content: dict[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(content))


# A finished store, checked and ready to be read.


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
        manifest = load(url)
        table = storage.join(url, SECTION_TABLE)
        data = _read(table)
        if xxhash.xxh3_64_hexdigest(data) != manifest.sections.table_xxh3:
            raise damaged(table, "it fails its checksum")
        sections = decode_table(data)
        if not all(SECTION_NAME.fullmatch(section.decode(errors="replace")) for section in sections["name"]):
            raise damaged(table, "it names a file that is no section")
        info = manifest.tokenizer
        count_bytes = BytesFromIds(
            name=name,
            tokenizer_name=info.name,
            tokenizer_files=partial(_tokenizer_files, url, info.files),
            wrapping_ids=tuple(id for id in (info.bos_id, info.eos_id) if id is not None),
            has_examples=any(map(manifest.options.get, ("chat", "template", "preference"))),
        )
        folder = Folder(storage.join(url, SECTION_FOLDER), REMEDY, count_bytes)
        return cls(name, url, manifest, TokenStore(manifest.columns, (folder,), sections, forms=manifest.counts.forms))

    @property
    def reading(self) -> Reading:
        """How its inputs were read."""
        options = masked(self.manifest.options)  # Version 1 recorded credentials.
        for name in [name for name in Reading().values() if OPTIONS[name].repeats]:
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
        return _read_copy(storage.join(self.url, name), self.copies[name])

    def tokenizer_files(self) -> dict[str, bytes]:
        """By base name."""
        return _tokenizer_files(self.url, self.manifest.tokenizer.files)

    def copy_problems(self) -> list[tuple[str, str]]:
        """Each of `copies` that is damaged, and its fault."""
        problems = []
        for name in self.copies:
            try:
                self.read_copy(name)
            except DamagedError as error:
                problems.append((name, error.fault))
        return problems


def _tokenizer_files(folder: str, sha256s: dict[str, str]) -> dict[str, bytes]:
    return {name: _read_copy(storage.join(folder, f"{TOKENIZER_FOLDER}/{name}"), sha256s[name]) for name in sha256s}


def _read_copy(url: str, sha256: str) -> bytes:
    data = _read(url)
    if hashlib.sha256(data).hexdigest() != sha256:
        raise damaged(url, "it fails its checksum")
    return data


def _read(url: str) -> bytes:
    try:
        return storage.read(url)
    except NotFoundError:
        raise damaged(url, "it is missing") from None
