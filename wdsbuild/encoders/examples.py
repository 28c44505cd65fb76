"""Fine-tuning: a picker renders each record as an Example, which is encoded with its loss mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, cast

from wdsbuild.documents import Content
from wdsbuild.encoders.masks import Example, encode_examples
from wdsbuild.inputs.picking import Picker
from wdsbuild.rows import IDS, MASK, Rows, offsets_of
from wdsbuild.tokenizing.tokenizer import Tokenizer


class ExamplePicker(Picker, Protocol):
    @property
    def fingerprint(self) -> str:
        """A hash of the template's content."""

    @property
    def warnings(self) -> Sequence[str]:
        """Warnings about the template, for the user."""


@dataclass(frozen=True)
class ExampleEncoder:
    tokenizer: Tokenizer
    renderer: ExamplePicker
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

    def picker(self, text_key: str) -> ExamplePicker:
        return self.renderer

    def encode(self, contents: Sequence[Content]) -> Rows:
        ids, lengths, mask = encode_examples(self.tokenizer, cast(Sequence[Example], contents))
        # Only another example could predict an example's first token.
        mask[offsets_of(lengths)[:-1][lengths > 0]] = 0
        return Rows({IDS: ids, MASK: mask} if self.has_masks else {IDS: ids}, lengths)
