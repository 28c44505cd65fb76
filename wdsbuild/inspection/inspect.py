"""`wdsbuild inspect`: a dataset's summary and some of its samples, decoded."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NotRequired, TypedDict

import msgspec
import numpy as np

from wdsbuild import storage
from wdsbuild.containers.base import StoredSplit, key_of
from wdsbuild.containers.layout import FIELDS, PAIRS, Role, kind_of_tokens
from wdsbuild.dataset import manifest as manifests
from wdsbuild.dataset.manifest import TOKENIZER_FOLDER
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance.lookup import Piece, Provenance
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import BadData, DamagedError, UsageError, printable, redact
from wdsbuild.inspection import summary
from wdsbuild.loading.collate import infer_segments
from wdsbuild.rows import IDS, SEGMENTS, Array
from wdsbuild.terminal import one_line

# Samples as text, in stretches that each belong to one document and are all trained, masked or padding.


class Stretch(TypedDict):
    """Neighbouring tokens with the same document and role. `document` counts from 1 in a sample; padding has 0."""

    document: int
    role: Role
    tokens: int
    text: str


class DecodedSample(TypedDict):
    split: str
    key: str
    stretches: list[Stretch]
    pieces: list[Piece]
    """The origin of each document in turn. Empty if the dataset has no provenance."""
    fields: NotRequired[dict[str, Any]]
    """The id and the attributes of a text sample that has any."""


class SampleDecoder:
    """Decodes with the dataset's own copy of its tokenizer."""

    def __init__(self, dataset: OpenDataset) -> None:
        self._dataset = dataset
        self._url = dataset.url
        self._manifest = dataset.manifest
        self._provenance = Provenance.of(dataset) if dataset.manifest.provenance_version else None

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        info = self._manifest.tokenizer
        assert info is not None
        if not info.files:
            return Tokenizer(info.name)
        files = {name: storage.read(storage.join(self._url, f"{TOKENIZER_FOLDER}/{name}")) for name in info.files}
        return Tokenizer.from_files(info.name, files, bos="none", eos="none", engine="tokenizers")

    def text(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(np.array(ids, np.int64))

    def texts(self, split: StoredSplit, number: int, ranges: Sequence[tuple[int, int]]) -> list[str]:
        """The text of some ranges of a sample, which count in its layout's unit."""
        with self._dataset.reading():
            columns = self._read(split, number)
        if split.layout.kind.holds_tokens:
            return [self._tokenizer.decode(columns[IDS][start:stop]) for start, stop in ranges]
        utf8 = split.layout.kind.to_parts(columns)[IDS].tobytes()
        if split.layout.unit == "characters":
            text = utf8.decode(errors="replace")
            return [text[start:stop] for start, stop in ranges]
        return [utf8[start:stop].decode(errors="replace") for start, stop in ranges]

    def sample(self, split: StoredSplit, number: int) -> DecodedSample:
        with self._dataset.reading():
            columns = self._read(split, number)
            pieces = self._provenance.pieces(split.name, [number]) if self._provenance else []
        sample = DecodedSample(split=split.name, key=key_of(number), stretches=[], pieces=pieces)
        if split.layout.kind.holds_tokens:
            sample["stretches"] = stretches_of(self._tokenizer, columns, self._segments(split, columns, pieces))
            return sample
        parts = split.layout.kind.to_parts(columns)
        text = parts[IDS].tobytes().decode(errors="replace")
        sample["stretches"] = [Stretch(document=1, role="text", tokens=len(text), text=text)]
        if len(parts.get(FIELDS, ())):
            sample["fields"] = msgspec.json.decode(parts[FIELDS].tobytes())
        return sample

    def _read(self, split: StoredSplit, number: int) -> dict[str, Array]:
        """A sample's columns. A container may read one sample without its shard's checksum, so the ids are checked."""
        info = self._manifest.tokenizer
        try:
            columns = self._manifest.container.read_sample(split, number).columns
            if info and split.layout.kind.holds_tokens and (highest := columns[IDS].max(initial=0)) >= info.vocab_size:
                raise BadData(f"it holds the id {highest}, but the tokenizer's highest is {info.vocab_size - 1}")
        except BadData as fault:
            url = split.shard_url(int(np.searchsorted(split.first_samples, number, "right")) - 1)
            raise DamagedError(f"{url} is damaged: {fault}. Copy it again, or build with --overwrite.") from None
        return columns

    def _segments(self, split: StoredSplit, columns: dict[str, Array], pieces: list[Piece]) -> Array:
        """Each token's document, counted from 1. Only without masks or provenance is it inferred from the ids."""
        if SEGMENTS in columns:
            return columns[SEGMENTS].astype(np.int64)
        if pieces:
            return np.repeat(np.arange(1, len(pieces) + 1), [piece["stop"] - piece["start"] for piece in pieces])
        if split.layout.length is None:  # An unpacked sample is one document.
            return np.ones(len(columns[IDS]), np.int64)
        info = self._manifest.tokenizer
        assert info is not None
        return infer_segments(columns[IDS], info.bos_id, info.eos_id)


def stretches_of(tokenizer: Tokenizer, columns: dict[str, Array], segments: Array) -> list[Stretch]:
    """`segments` has each token's document, counted from 1."""
    ids = columns[IDS]
    kind = kind_of_tokens(columns)
    role_indexes = kind.role_indexes(columns).astype(np.int64)
    keys = len(kind.roles) * segments + role_indexes  # Changes wherever the document or the role does.
    edges = np.flatnonzero(np.diff(keys, prepend=-1, append=-1)).tolist()
    return [
        _stretch(tokenizer, ids[start:stop], int(segments[start]), kind.roles[role_indexes[start]])
        for start, stop in pairwise(edges)
    ]


def _stretch(tokenizer: Tokenizer, ids: Array, document: int, role: Role) -> Stretch:
    if not document:
        return Stretch(document=0, role="padding", tokens=len(ids), text="")
    return Stretch(document=document, role=role, tokens=len(ids), text=tokenizer.decode(ids))


def origin_of(document: Mapping[str, Any]) -> str:
    """A piece's or a row's origin, on one line."""
    named = f", id {document['id']!r}" if document["id"] is not None else ""
    source = "" if document["source"] == document["file"] else f" (source {document['source']})"
    return one_line(f"{document['file']}, record {document['record']}{named}{source}")


def lines_with_margin(stretch: Stretch) -> Iterator[str]:
    """A stretch's lines, for a terminal. The margin keeps a document from passing for one of our own lines."""
    width = 8 if stretch["role"] in PAIRS.roles else 7
    for number, line in enumerate(stretch["text"].split("\n")):
        yield f"{'' if number else stretch['role']:>{width}} | {line}"


def inspect(url: str, split: str | None, start: int, count: int) -> dict[str, object]:
    """The manifest, and some samples decoded."""
    dataset = OpenDataset.at(url)
    manifest = dataset.manifest
    stored = dataset.split(split or manifest.main_split)
    if start and start >= stored.samples:
        raise UsageError(f"--start {start:,} is past the end: {stored.name} has {stored.samples:,} samples.")
    decoder = SampleDecoder(dataset)
    samples = [decoder.sample(stored, number) for number in range(start, min(start + count, stored.samples))]
    return {"url": redact(url), **manifests.as_dict(manifest), "samples": samples}


def as_text(found: Mapping[str, object]) -> str:
    """What `inspect` returned, for a terminal."""
    manifest = msgspec.convert(found, manifests.Manifest)
    lines = [summary.of_manifest(manifest, str(found["url"]))]
    for sample in msgspec.convert(found["samples"], list[DecodedSample]):
        lines += ["", f"=== {sample['split']} {sample['key']} ===", *_sample_lines(sample)]
    return printable("\n".join(lines))


def _sample_lines(sample: DecodedSample) -> Iterator[str]:
    stretches = sample["stretches"]
    origins = list(map(origin_of, sample["pieces"]))
    document = None
    for stretch in stretches:
        role = stretch["role"]
        if role == "padding":
            yield f"--- padding, {stretch['tokens']:,} tokens ---"
            continue
        if role == "text":
            yield from (f"--- {origin} ---" for origin in origins)
            if "fields" in sample:
                yield one_line(", ".join(f"{name} = {value!r}" for name, value in sample["fields"].items()))
        elif stretch["document"] != document:
            document = stretch["document"]
            size = sum(other["tokens"] for other in stretches if other["document"] == document)
            origin = f": {origins[document - 1]}" if origins else ""
            yield f"--- document {document}, {size:,} tokens{origin} ---"
        yield from lines_with_margin(stretch)
