"""The encoders for fine-tuning: examples with their loss masks, and preference pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, cast

import numpy as np

from wdsbuild.encode.masks import Example, encode_examples
from wdsbuild.encode.tokenizing.excerpts import common_ids
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.read.documents import Content
from wdsbuild.read.mappers import Mapper
from wdsbuild.rows import IDS, MASK, SIDE, Rows, join_pairs, offsets_of

# Fine-tuning: a mapper renders each record as an Example, which is encoded with its loss mask.


class ExampleMapper(Mapper, Protocol):
    @property
    def fingerprint(self) -> str:
        """A hash of the template's content."""

    @property
    def warnings(self) -> Sequence[str]:
        """Warnings about the template, for the user."""


@dataclass(frozen=True)
class ExampleEncoder:
    tokenizer: Tokenizer
    renderer: ExampleMapper
    has_masks: bool
    """False where every token is trained, and a mask would say nothing."""

    @property
    def columns(self) -> dict[str, str]:
        ids = {IDS: self.tokenizer.dtype.name}
        return ids | {MASK: "uint8"} if self.has_masks else ids

    @property
    def unknown_id(self) -> int | None:
        return self.tokenizer.unknown_id

    @property
    def template_fingerprint(self) -> str:
        return self.renderer.fingerprint

    @property
    def warnings(self) -> Sequence[str]:
        return self.renderer.warnings

    def mapper(self, text_key: str) -> ExampleMapper:
        return self.renderer

    def encode(self, contents: Sequence[Content]) -> Rows:
        ids, lengths, mask = encode_examples(self.tokenizer, cast(Sequence[Example], contents))
        # Only another example could predict an example's first token.
        mask[offsets_of(lengths)[:-1][lengths > 0]] = 0
        return Rows({IDS: ids, MASK: mask} if self.has_masks else {IDS: ids}, lengths)


# --preference: a document is a prompt's ids, then the chosen answer's, then the rejected answer's.


@dataclass(frozen=True, slots=True)
class Pair:
    prompt: Example
    chosen: Example
    rejected: Example
    """Each side starts with the prompt."""
    make_own_text: Callable[[], str] = field(compare=False, repr=False)
    gets_bos: bool = False
    """Whether it gets the BOS that the tokenizer puts before any text, unless the prompt starts with that."""
    remarks: frozenset[str] = frozenset()

    @property
    def text(self) -> str:
        return f"{self.chosen.text}\n{self.rejected.text}"

    @property
    def own_text(self) -> str:
        """The text without the template: the prompt, once, and both answers."""
        return self.make_own_text() or self.text

    @property
    def routed_by(self) -> str:
        """The text whose hash chooses the split: the prompt, so that all its pairs go to one split."""
        return self.prompt.text or self.text

    def __len__(self) -> int:
        return min(len(self.chosen), len(self.rejected))


@dataclass(frozen=True)
class PairEncoder(ExampleEncoder):
    has_masks: bool = False

    @property
    def columns(self) -> dict[str, str]:
        return super().columns | {SIDE: "uint8"}

    def encode(self, contents: Sequence[Content]) -> Rows:
        pairs = cast(Sequence[Pair], contents)
        examples = [example for pair in pairs for example in (pair.prompt, pair.chosen, pair.rejected)]
        ids, lengths, _ = encode_examples(self.tokenizer, examples)
        rows = np.split(ids, np.cumsum(lengths[:-1]))
        bos_id = self.tokenizer.vocabulary.own_bos_id
        bos = np.array([] if bos_id is None else [bos_id], ids.dtype)
        sides = []
        for pair, prompt, chosen, rejected in zip(pairs, rows[::3], rows[1::3], rows[2::3]):
            # The prompt ends where either side goes another way: tokens may merge there, or the template may differ.
            shared = min(common_ids(prompt, chosen), common_ids(prompt, rejected))
            context = prompt[:shared]
            if pair.gets_bos and not np.array_equal(context[:1], bos):
                context = np.concatenate([bos, context])
            sides.append((context, chosen[shared:], rejected[shared:]))
        return join_pairs(sides)
