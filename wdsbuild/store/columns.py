"""What a section holds for each document and each record. The encoder declares what it holds for each token."""

from collections.abc import Collection, Iterable, Sequence
from itertools import repeat

import msgspec
import numpy as np
import xxhash

from wdsbuild.errors import without_data
from wdsbuild.long_text import Text
from wdsbuild.read.attributes import BYTES
from wdsbuild.read.batch import Batch
from wdsbuild.read.documents import BAD_RECORD, Content, Strings, routing_text_of, text_of
from wdsbuild.rows import MASK, SIDE, Array, Rows, offsets_of, pair_lengths

LENGTH = "length"
"""The document's tokens."""
FIRST_TARGET = "first_target"
"""Where its first trained token is. Its length, if it has none."""
ROUTING = "routing"
"""The first half of the hash of its text, seeded. Documents with low values are held out."""
HASH = "hash"
"""The hash of its text, not seeded, as two numbers. Copies of a document have the same."""

DOCUMENT_COLUMNS = {LENGTH: "<u4", BYTES: "<u4", FIRST_TARGET: "<u4", ROUTING: "<u8", HASH: "<u8"}

LONGER_SIDE = "longer_side"
"""Only for pairs: the tokens of the prompt and of the longer answer."""


def document_dtypes(token_columns: Collection[str]) -> dict[str, str]:
    """The columns for each document, in a section that has these for each token."""
    return DOCUMENT_COLUMNS | ({LONGER_SIDE: "<u4"} if SIDE in token_columns else {})


def hashes_of(texts: Sequence[Text], seed: int) -> Array:
    """Each text's XXH3-128, as its high and its low half."""
    return _hashes_of_utf8(texts.utf8 if isinstance(texts, Strings) else (text.encode() for text in texts), seed)


def _hashes_of_utf8(utf8: Iterable[bytes | bytearray | memoryview], seed: int) -> Array:
    digests = map(xxhash.xxh3_128_digest, utf8, repeat(seed))
    return np.frombuffer(b"".join(digests), ">u8").astype("<u8").reshape(-1, 2)


def routing_values(contents: Sequence[Content], split_seed: int) -> Array:
    texts = contents if isinstance(contents, Strings) else list(map(routing_text_of, contents))
    return hashes_of(texts, split_seed)[:, 0]


def document_columns(documents: Rows, contents: Sequence[Content], split_seed: int) -> dict[str, Array]:
    """The columns that `document_dtypes` names, of documents that were encoded from `contents`."""
    utf8 = contents.utf8 if isinstance(contents, Strings) else [text_of(content).encode() for content in contents]
    hashes = _hashes_of_utf8(utf8, 0)
    is_same = not split_seed and isinstance(contents[0], str)
    routing = hashes[:, 0] if is_same else routing_values(contents, split_seed)
    columns = {LENGTH: documents.lengths, FIRST_TARGET: _first_targets(documents), ROUTING: routing, HASH: hashes}
    columns[BYTES] = np.fromiter(map(len, utf8), np.int64, len(utf8))
    if SIDE in documents.columns:
        prompts, chosen, rejected = pair_lengths(documents).T
        columns |= {FIRST_TARGET: prompts, LONGER_SIDE: prompts + np.maximum(chosen, rejected)}
    return columns


def _first_targets(documents: Rows) -> Array:
    if MASK not in documents.columns:
        return np.zeros(len(documents), np.int64)
    starts = documents.offsets[:-1]
    targets = np.append(np.flatnonzero(documents.columns[MASK]), documents.tokens)
    first: Array = np.minimum(targets[targets.searchsorted(starts)] - starts, documents.lengths)
    return first


class Records(msgspec.Struct):
    """Where a section's records came from, and which of them hold no document. A position counts the records."""

    files: list[str] = []
    counts: list[int] = []
    """How many records in a row came from each of `files`."""
    skipped: list[tuple[int, str, str | None]] = []
    """For each record that holds no document: its position, the reason, and any detail."""
    total: int = 0
    ids: list[str | None] = []
    """For each record; or empty, without --id-key."""
    repeats: list[int] = []
    """The positions that stand for a further document of the record before them."""

    @classmethod
    def concat(cls, several: Sequence["Records"]) -> "Records":
        joined = cls()
        has_ids = any(one.ids for one in several)
        for one in several:
            joined.files += one.files
            joined.counts += one.counts
            joined.skipped += [(joined.total + position, reason, detail) for position, reason, detail in one.skipped]
            joined.repeats += [joined.total + position for position in one.repeats]
            joined.total += one.total
            joined.ids += one.ids or [None] * one.total * has_ids
        return joined

    def add(self, batch: Batch) -> None:
        if not batch.count:
            return
        if self.files[-1:] != [batch.file]:
            self.files.append(batch.file)
            self.counts.append(0)
        self.counts[-1] += batch.count
        for skip in batch.skipped:
            detail = without_data(skip.detail) if skip.detail and skip.reason == BAD_RECORD else skip.detail
            self.skipped.append((self.total + skip.position, skip.reason, detail))
        self.repeats += [self.total + position for position in batch.repeats]
        self.total += batch.count
        self.ids += batch.ids

    def head(self, total: int) -> "Records":
        """The first `total` records."""
        counts = [count for count in np.diff(np.minimum(offsets_of(self.counts), total)).tolist() if count]
        skipped = [skip for skip in self.skipped if skip[0] < total]
        repeats = [position for position in self.repeats if position < total]
        return Records(self.files[: len(counts)], counts, skipped, total, self.ids[:total], repeats)

    def document_positions(self) -> Array:
        """The position of each document's record."""
        return np.delete(np.arange(self.total), [position for position, _, _ in self.skipped])

    def origins(self, first_record: int) -> tuple[Array, Array]:
        """For each record, its file's index in `files`, and its number in that file.

        `first_record` records of the first file lie in earlier sections.
        """
        files = np.repeat(np.arange(len(self.files)), self.counts)
        in_section = np.arange(self.total) - np.searchsorted(self.repeats, np.arange(self.total), "right")
        numbers = in_section - in_section[offsets_of(self.counts)[files]]
        return files, numbers + first_record * (files == 0)
