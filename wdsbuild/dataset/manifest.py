"""manifest.json: what a dataset holds. It is written last, and has no time, host name or credential."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from wdsbuild import storage
from wdsbuild.containers.base import Container, Shard, StoredSplit
from wdsbuild.containers.layout import Layout
from wdsbuild.containers.table import CONTAINERS, container_for
from wdsbuild.curate.benchmark import BenchmarkCounts
from wdsbuild.curate.clean.table import with_paths
from wdsbuild.dataset.guards import check_names
from wdsbuild.errors import DamagedError, Error, NotFoundError, StorageError, UsageError, masked, printable
from wdsbuild.fingerprints import checksum_of, digest
from wdsbuild.options.table import OPTIONS, TRAIN, Reading, flag_of
from wdsbuild.read.find.ours import is_store

# The accounts of a dataset: where every document and every token went.


TOP_MATCHES = 10


class Losses(msgspec.Struct):
    """What was lost after it had been encoded, by reason."""

    documents: dict[str, int] = {}
    tokens: dict[str, int] = {}
    truncated_documents: int = 0

    def count(self, reason: str, *, documents: int = 0, tokens: int = 0) -> None:
        if documents:
            self.documents[reason] = self.documents.get(reason, 0) + documents
        if tokens:
            self.tokens[reason] = self.tokens.get(reason, 0) + tokens

    def add(self, other: "Losses") -> None:
        for reason, documents in other.documents.items():
            self.count(reason, documents=documents)
        for reason, tokens in other.tokens.items():
            self.count(reason, tokens=tokens)
        self.truncated_documents += other.truncated_documents


class TokenLedger(msgspec.Struct):
    """made + padding + repeated = written + dropped."""

    made: int = 0
    padding: int = 0
    repeated: int = 0
    written: int = 0
    dropped: dict[str, int] = {}
    trained: int = 0
    """How many of the written tokens are targets."""

    @property
    def balances(self) -> bool:
        return self.made + self.padding + self.repeated == self.written + sum(self.dropped.values())

    def add(self, other: "TokenLedger") -> None:
        self.made += other.made
        self.padding += other.padding
        self.repeated += other.repeated
        self.written += other.written
        self.trained += other.trained
        reasons = sorted(self.dropped.keys() | other.dropped.keys())
        self.dropped = {reason: self.dropped.get(reason, 0) + other.dropped.get(reason, 0) for reason in reasons}


class DocumentLedger(msgspec.Struct):
    """read = kept + skipped."""

    read: int = 0
    kept: int = 0
    skipped: dict[str, int] = {}
    truncated: int = 0
    """Documents whose end was cut off."""

    @property
    def balances(self) -> bool:
        return self.read == self.kept + sum(self.skipped.values())


class Ledger(msgspec.Struct):
    documents: DocumentLedger
    tokens: TokenLedger
    """Of all splits but subsets and raw records."""
    length_histogram: list[int]
    """Entry k counts the tokenized documents whose length is at least 2**k, and under 2**(k + 1)."""
    surrogates_replaced: int
    bad_files: int
    problems: list[str]
    passed_over: int
    passed_over_names: list[str]
    unknown_tokens: int = 0
    """How many of the tokens made stand for text that the tokenizer cannot spell."""
    benchmarks: list[BenchmarkCounts] = []
    top_matches: dict[str, int] = {}
    """The places of the TOP_MATCHES items of the benchmarks that dropped the most documents, and how many."""
    remarks: dict[str, int] = {}
    """How many of the tokenized examples have each remark, such as "unused field: score"."""
    filtered: dict[str, int] = {}
    """How many of the filtered records have each detail, such as "gopher: too few words". It may lack some."""


FORMAT_VERSION = 2
"""The version that this release writes, and the highest that it reads."""

MANIFEST = "manifest.json"
CLAIM = "build.json"
RUN = "run.json"
CARD = "README.md"
TOKENIZER_FOLDER = "tokenizer"

_NEEDED_OPTIONS = {"seq_len", "pack", "concat_text", "boundaries", "format", "compression"}


class Split(msgspec.Struct):
    samples: int
    layout: Layout
    block_samples: int
    tokens: TokenLedger
    """In the layout's unit."""
    documents: int | None
    """None for a subset, which is cut by samples."""
    shards: list[Shard]
    subset_of: str | None = None
    cutoff: float | None = None
    """For a split that routing fills: the --validation-frac that holds out the same documents."""
    text_bytes: int | None = None
    """The UTF-8 bytes of the text in its samples, for bits per byte. A cut document counts in proportion to its tokens.

    None for a subset, and where a token store of release 1.0 does not tell them.
    """


class MixedSource(msgspec.Struct):
    name: str
    weight: float
    share: float
    """Of the train split's tokens, padding aside."""
    samples: int
    available: int
    epochs: float


class Curation(msgspec.Struct):
    """How a source was curated; or a part of it, if its stores and its text differ."""

    source: str | None
    """Its name in a mix, or its split. None for a plain build's inputs."""
    part: str | None
    """A store's name, or "text"."""
    options: dict[str, Any]
    """Those that took effect, and no others."""

    @property
    def line(self) -> str:
        """As in "curation of web: --where 'score > 1' --dedup"."""
        words = []
        for name, value in self.options.items():
            for one in value if isinstance(value, list) else [value]:
                words += [flag_of(name)] if one is True else [flag_of(name), shlex.quote(str(one))]
        subject = ", ".join(filter(None, [self.source, self.part]))
        line = f"curation{f' of {subject}' if subject else ''}: {' '.join(words) or 'none'}"
        return printable(line).replace("\n", "\\n")


def curation_options(reading: Mapping[str, Any]) -> dict[str, Any]:
    """Those of some recorded options that drop or change documents as they are read, if they are set."""
    names = ["where", "tag", "clean", "transform", "min_chars", "decontaminate"]
    names += ["ngram"] if reading.get("decontaminate") else []
    return {name: masked(reading[name]) for name in names if reading.get(name)}


class TokenizerInfo(msgspec.Struct):
    name: str
    fingerprint: str
    engine: str
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    pad_id: int
    files: dict[str, str]
    """The files in TOKENIZER_FOLDER, with their SHA-256."""
    bos: str | None = None
    eos: str | None = None
    """The tokens of `bos_id` and `eos_id`. Release 1.0 did not record them."""

    def __post_init__(self) -> None:
        check_names(self.files, most_parts=1)


class Manifest(msgspec.Struct):
    format_version: int
    recipe: dict[str, Any]
    tokenizer: TokenizerInfo | None
    ledger: Ledger
    splits: dict[str, Split]
    sources: list[MixedSource] = []
    provenance_version: int | None = None
    """None if the dataset has no provenance."""
    curation: list[Curation] = []
    """Empty if no source had any, and in a dataset of release 1.0."""
    xxh3: str | None = None
    """The checksum of all the other keys. Release 1.0 recorded none."""

    def __post_init__(self) -> None:
        if not self.splits or _NEEDED_OPTIONS - self.recipe.keys():
            raise ValueError("it lacks its splits, or a part of its recipe")
        if self.tokenizer is None and any(split.layout.kind.holds_tokens for split in self.splits.values()):
            raise ValueError("it lacks its tokenizer")
        if not isinstance(self.recipe["format"], str) or self.recipe["format"] not in CONTAINERS:
            raise ValueError("its recipe names no known format")
        check_names(self.splits, most_parts=1)
        for name, split in self.splits.items():
            check_names((shard.name.removeprefix(f"{name}/") for shard in split.shards), most_parts=1)

    @property
    def container(self) -> Container:
        return container_for(self.recipe["format"], self.recipe["compression"])

    @property
    def main_split(self) -> str:
        return TRAIN if TRAIN in self.splits else next(iter(self.splits))

    @property
    def split_seed(self) -> int:
        """A recipe of release 1.0 has none where it equals the seed."""
        seed = self.recipe.get("split_seed")
        return int(self.recipe["seed"] if seed is None else seed)

    @property
    def held_out_splits(self) -> list[str]:
        return [name for name, split in self.splits.items() if name != TRAIN and split.subset_of is None]

    @property
    def has_given_splits(self) -> bool:
        is_routed = self.recipe["validation_frac"] or self.recipe.get("validation_tokens")
        return bool(self.held_out_splits) and not is_routed

    @property
    def cutoffs(self) -> dict[str, float] | None:
        """By held-out split. None if they are not known: release 1.0 did not record those of --validation-tokens."""
        cutoffs = {name: self.splits[name].cutoff or self.recipe["validation_frac"] for name in self.held_out_splits}
        return cutoffs if all(cutoffs.values()) else None

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    def index_files(self) -> dict[str, bytes]:
        return self.container.index_files([self.stored_split(name, "") for name in self.splits])

    def loading_lines(self, location: str, split: str | None = None) -> list[str]:
        """Python that opens a split, by default the main one, of the dataset at `location`."""
        content = digest([(shard.name, shard.content_xxh3, shard.index_xxh3) for shard in self.shards])
        stored = replace(self.stored_split(split or self.main_split, location), dataset_hash=content)
        return self.container.loading_lines(stored)

    def stored_split(self, name: str, url: str) -> StoredSplit:
        """A split, as its container takes it. `url` is the dataset's folder."""
        split = self.splits[name]
        return StoredSplit(url, name, split.layout, split.block_samples, split.shards)


class _Version(msgspec.Struct):
    format_version: int


def pretty(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def as_dict(value: object) -> dict[str, Any]:
    """What a reader of the JSON would get."""
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(value))
    return plain


def for_manifest(text: str) -> str:
    """A file's name or a message, without hosts and credentials."""
    return storage.hostless(text).encode(errors="backslashreplace").decode()


def recorded_options(options: Mapping[str, Any]) -> dict[str, object]:
    """A recipe's values as a manifest has them: without credentials, and its locations without their hosts."""
    recorded = dict(options)
    for name, value in options.items():
        if value and OPTIONS[name].is_location:
            recorded[name] = for_manifest(value) if isinstance(value, str) else list(map(for_manifest, value))
    return dict(masked(recorded))


def recorded_reading(reading: Reading) -> dict[str, object]:
    """A parser's options, as a manifest and a claim record them. Only several filters or transforms make a list."""
    options: dict[str, object] = masked(reading.values())
    for name, values in (("where", masked(reading.where)), ("transform", reading.transform)):
        options[name] = list(values) if len(values) > 1 else next(iter(values), None)
    for name, entries in (("clean", reading.clean), ("tag", reading.tag)):
        options[name] = [masked(with_paths(entry, for_manifest)) for entry in entries]
    return options | {"decontaminate": [for_manifest(str(name)) for name in reading.decontaminate]}


def with_checksum(manifest: Manifest) -> Manifest:
    return msgspec.structs.replace(manifest, xxh3=checksum_of(as_dict(manifest)))


def load(folder: str) -> Manifest:
    manifest, is_intact = load_unchecked(folder)
    if not is_intact:
        url = storage.join(folder, MANIFEST)
        raise DamagedError(f"{url} is damaged, or was edited: it fails its checksum. Copy or build the dataset again.")
    return manifest


def load_unchecked(folder: str) -> tuple[Manifest, bool]:
    """The manifest, and whether it has the checksum that it should."""
    url = storage.join(folder, MANIFEST)
    try:
        data = storage.read(url)
    except NotFoundError:
        raise NotFoundError(_why_missing(folder)) from None
    try:
        version = msgspec.json.decode(data, type=_Version).format_version
        if version > FORMAT_VERSION:
            raise Error(
                f"{folder} has format version {version}; this wdsbuild reads up to {FORMAT_VERSION}. Upgrade it."
            )
        manifest = msgspec.json.decode(data, type=Manifest)
        content = msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if is_store(folder):
            raise UsageError(
                f"{folder} is a token store, which has no samples yet. "
                "Make a dataset of it with `wdsbuild build STORE --out DIR`, and give that."
            ) from None
        raise DamagedError(f"{url} is damaged, or not wdsbuild's: {error}. Copy or build the dataset again.") from None
    if manifest.xxh3 is None:
        return manifest, manifest.provenance_version in (None, 1)
    return manifest, manifest.xxh3 == checksum_of(content)


def _why_missing(folder: str) -> str:
    try:
        begun = storage.stat(storage.join(folder, CLAIM)) is not None
    except StorageError:
        begun = False
    if begun:
        return f"The build in {folder} is unfinished. Wait for it, or run its command again to resume it."
    if storage.is_local(folder) and storage.stat(folder) is None:
        return f"There is no folder {folder}. Give the one that was the build's --out."
    return f"{folder} has no {MANIFEST}, so it is no finished dataset. Give the folder that was the build's --out."
