"""`verify` and `inspect` of a token store."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from threading import Lock
from typing import TypedDict

import msgspec
import numpy as np

from wdsbuild import storage
from wdsbuild.dataset.manifest import MANIFEST, as_dict
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import DamagedError, UsageError, printable, redact
from wdsbuild.inspection.inspect import Stretch, lines_with_margin, stretches_of
from wdsbuild.inspection.summary import of_store
from wdsbuild.rows import offsets_of
from wdsbuild.store.columns import LENGTH
from wdsbuild.store.manifest import OpenStore, StoreManifest
from wdsbuild.store.tokens import TokenStore


class DecodedDocument(TypedDict):
    number: int
    file: str
    record: int
    id: str | None
    stretches: list[Stretch]


def problems(store: OpenStore, advance: Callable[[int], None]) -> list[tuple[str, str]]:
    """Each damaged file and its fault, after reading every byte. `advance` is told the size of each that is read."""
    tokens = store.tokens
    one_at_a_time = Lock()

    def check(index: int) -> str | None:
        fault = _fault_of_section(tokens, index)
        with one_at_a_time:
            advance(int(tokens.sections["size"][index]))
        return fault

    faults = storage.map_reads(store.url, check, range(len(tokens)))
    found = [(name, fault) for name, fault in zip(store.section_names, faults) if fault]
    counts = store.manifest.counts
    stated = {"records": counts.tally.read, "documents": counts.documents, "tokens": counts.tokens}
    for what, count in stated.items():
        if count != tokens.total(what):
            found.append((MANIFEST, f"the sections have {tokens.total(what):,} {what}, not as it says"))
    return found + store.copy_problems()


def _fault_of_section(tokens: TokenStore, index: int) -> str | None:
    try:
        tokens.open(index).check()
    except DamagedError as error:
        return error.fault
    return None


def inspect(url: str, split: str | None, start: int, count: int) -> dict[str, object]:
    """The manifest, and some documents decoded."""
    store = OpenStore.at(storage.absolute(url), url)
    total = store.manifest.counts.documents
    if split is not None:
        raise UsageError(f"{url} is a token store, which has no splits. Leave --split out.")
    if start >= total:
        raise UsageError(f"--start {start:,} is past the end: the store has {total:,} documents.")
    documents = list(decoded(store, range(start, min(start + count, total))))
    return {"url": redact(url), **as_dict(store.manifest), "documents": documents}


def decoded(store: OpenStore, numbers: Iterable[int]) -> Iterator[DecodedDocument]:
    """Documents by their numbers in the store, decoded with its own copy of the tokenizer."""
    name = store.manifest.tokenizer.name
    tokenizer = Tokenizer.from_files(name, store.tokenizer_files(), bos="none", eos="none", engine="tokenizers")
    tokens = store.tokens
    firsts = offsets_of(tokens.sections["documents"])
    for number in numbers:
        index = int(firsts.searchsorted(number, "right")) - 1
        section = tokens.open(index)
        own = number - int(firsts[index])
        lengths = section.documents(LENGTH)[0].astype(np.int64)
        rows = section.tokens(list(tokens.columns), offsets_of(lengths)[[own]], lengths[[own]])
        records = section.records()
        position = int(records.document_positions()[own])
        files, record_numbers = records.origins(tokens.sections["first_record"][index])
        yield DecodedDocument(
            number=number,
            file=records.files[files[position]],
            record=int(record_numbers[position]),
            id=records.ids[position] if records.ids else None,
            stretches=stretches_of(tokenizer, rows.columns, np.ones(rows.tokens, np.int64)),
        )


def title_of(document: DecodedDocument) -> str:
    size = sum(stretch["tokens"] for stretch in document["stretches"])
    known_as = "" if document["id"] is None else f", id {document['id']!r}"
    origin = f"{document['file']}, record {document['record']}{known_as}"
    return f"document {document['number']:,}, {size:,} tokens: {origin}"


def as_text(found: Mapping[str, object]) -> str:
    """What `inspect` returned, for a terminal. Each line of a document stands behind a margin."""
    lines = [of_store(msgspec.convert(found, StoreManifest), str(found["url"]))]
    for document in msgspec.convert(found["documents"], list[DecodedDocument]):
        lines += ["", f"--- {title_of(document)} ---".replace("\n", "\\n")]
        for stretch in document["stretches"]:
            lines += lines_with_margin(stretch)
    return printable("\n".join(lines))
