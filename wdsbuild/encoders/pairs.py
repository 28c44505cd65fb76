"""--preference: a document is a prompt's ids, then the chosen answer's, then the rejected answer's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from wdsbuild.documents import Content
from wdsbuild.encoders.examples import ExampleEncoder
from wdsbuild.encoders.masks import Example, encode_examples
from wdsbuild.rows import SIDE, Rows, join_pairs
from wdsbuild.tokenizing.excerpts import common_ids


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
