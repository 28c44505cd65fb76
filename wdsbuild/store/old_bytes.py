"""The bytes of each document's text, for a store that was made without them. Some tokenizers' ids tell them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdsbuild.encode.tokenizing.vocabulary import Vocabulary
from wdsbuild.errors import UsageError
from wdsbuild.rows import IDS, Array, offsets_of
from wdsbuild.store.columns import LENGTH
from wdsbuild.store.section import Section


@dataclass(frozen=True)
class BytesFromIds:
    """Counts the bytes of a section's documents. It reads the tokenizer only when it is called."""

    name: str
    """The store's, for messages."""
    tokenizer_name: str
    tokenizer_files: Callable[[], dict[str, bytes]]
    wrapping_ids: tuple[int, ...]
    """The BOS and the EOS that each document has round its text."""
    has_examples: bool
    """Whether it holds rendered examples, whose ids are wrapped in other ways."""

    def __call__(self, section: Section) -> Array:
        widths = self._widths
        lengths = section.documents(LENGTH)[0].astype(np.int64)
        if not len(lengths):
            return lengths
        edges = offsets_of(lengths)
        ids = section.tokens([IDS], edges[:1], edges[-1:]).columns[IDS]
        return np.diff(offsets_of(widths[ids])[edges]) - int(widths[list(self.wrapping_ids)].sum())

    @cached_property
    def _widths(self) -> Array:
        vocabulary = Vocabulary(self.tokenizer_name, self.tokenizer_files())
        if self.has_examples or not _keeps_every_byte(vocabulary):
            raise UsageError(
                f"The store {self.name} is from before `bytes` was kept, and its ids do not tell them. "
                "Use `tokens`, or tokenize the text again."
            )
        return vocabulary.widths


def _keeps_every_byte(vocabulary: Vocabulary) -> bool:
    """Whether a text's ids spell exactly its bytes."""
    normalizes = vocabulary.components("normalizer") or vocabulary.components("piece_normalizer")
    splitters = vocabulary.components("pre_tokenizer")
    only_splits = all(
        own.get("type") in ("ByteLevel", "Split", "Digits", "Punctuation") and own.get("behavior") != "Removed"
        for own in splitters
    )
    strips = any(token.lstrip or token.rstrip for token in vocabulary.added)
    is_whole = not vocabulary.files or vocabulary.spells_any_text()
    adds_space = any(own.get("add_prefix_space") for own in splitters)
    return vocabulary.byte_level and is_whole and only_splits and not (normalizes or strips or adds_space)
