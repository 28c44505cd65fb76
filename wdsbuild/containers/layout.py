"""What a split's samples hold."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
import numpy as np

from wdsbuild.rows import IDS, MASK, SEGMENTS, SIDE, segment_dtype

TEXT = "txt"
RAW = "json"

SHARED_ROWS = "Documents that share a row attend to each other in ALiBi and hybrid models, and in some trainers."
"""For the lines that load a packed split."""

Arrangement = Literal["packed", "single", "left-padded", "pair"]


class Layout(msgspec.Struct, frozen=True):
    format: str
    """The value of --format for ids, TEXT for text, and RAW for raw records."""
    dtype: Literal["uint8", "uint16", "uint32"]
    length: int | None
    """Tokens in every sample, or None where samples differ."""
    masks: bool = False
    """Whether samples also hold segment ids and a loss mask."""
    arrangement: Arrangement | msgspec.UnsetType = msgspec.UNSET
    """Whether a sample is several documents, one, one after padding, or a pair. Set where that decides the columns."""

    def __post_init__(self) -> None:
        if self.length is not None and not 0 <= self.length < 2**31:
            raise ValueError(f"there is no such layout as {self}")

    @property
    def unit(self) -> Literal["tokens", "characters", "bytes"]:
        if self.format not in (TEXT, RAW):
            return "tokens"
        return "bytes" if self.length is None else "characters"

    @property
    def holds_pairs(self) -> bool:
        return self.arrangement == "pair"

    @property
    def columns(self) -> dict[str, str]:
        """The dtype of each column of a sample."""
        if self.holds_pairs:
            return {IDS: self.dtype, SIDE: "uint8"}
        masks = {SEGMENTS: segment_dtype(self.length), MASK: "uint8"} if self.masks else {}
        return {IDS: self.dtype} | masks

    @property
    def token_bytes(self) -> int:
        """The memory that one token takes, with its masks."""
        return sum(np.dtype(dtype).itemsize for dtype in self.columns.values())


def layout_of(recipe: Mapping[str, Any], vocab_size: int | None, split: str) -> Layout:
    """The layout that a recipe, as a manifest has it, gives a split. `vocab_size` is None without a tokenizer."""
    if split in (recipe.get("raw") or ()):
        return Layout(RAW, "uint8", None)
    if vocab_size is None:
        return Layout(TEXT, "uint32" if recipe["concat_text"] else "uint8", recipe["concat_text"])
    length = None if recipe["pack"] == "none" else recipe["seq_len"]
    dtype: Literal["uint16", "uint32"] = "uint16" if vocab_size <= 1 << 16 else "uint32"
    return Layout(recipe["format"], dtype, length, recipe["boundaries"], _arrangement(recipe))


def _arrangement(recipe: Mapping[str, Any]) -> Arrangement | msgspec.UnsetType:
    if recipe.get("preference"):
        return "pair"
    if recipe["format"] not in ("arrow", "parquet") or not recipe["boundaries"]:
        return msgspec.UNSET
    if recipe["pack"] not in ("pad", "none"):
        return "packed"
    return "left-padded" if recipe.get("pad_side") == "left" else "single"
