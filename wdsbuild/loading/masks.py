"""The masks from which a sample's labels and positions are made."""

import numpy as np

from wdsbuild.dataset.manifest import TokenizerInfo
from wdsbuild.loading.boundaries import infer_segments
from wdsbuild.rows import IDS, MASK, SEGMENTS, Rows, segment_dtype


def with_masks(samples: Rows, length: int | None, tokenizer: TokenizerInfo) -> Rows:
    """The samples with segment ids and a loss mask. If they store none, every token is trained."""
    if MASK in samples.columns:
        return samples
    ones = np.ones(samples.tokens, np.uint8)
    segments = ones if length is None else infer_segments(samples.matrix(IDS), tokenizer.bos_id, tokenizer.eos_id)
    masks = {SEGMENTS: segments.reshape(-1).astype(segment_dtype(length)), MASK: ones}
    return Rows(samples.columns | masks, samples.lengths)


def without_first_tokens(samples: Rows) -> Rows:
    """The samples with each segment's first token masked. Only another document, or padding, could predict it."""
    segments = samples.columns[SEGMENTS]
    mask = samples.columns[MASK].copy()
    mask[1:][segments[1:] != segments[:-1]] = 0
    mask[samples.offsets[:-1]] = 0
    return Rows(samples.columns | {MASK: mask}, samples.lengths)
