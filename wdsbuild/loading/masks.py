"""The masks from which a sample's labels and positions are made."""

import numpy as np

from wdsbuild.dataset.manifest import TokenizerInfo
from wdsbuild.loading.boundaries import infer_segments
from wdsbuild.rows import IDS, MASK, SEGMENTS, Rows, segment_dtype


def with_masks(samples: Rows, length: int | None, tokenizer: TokenizerInfo) -> Rows:
    """Samples that store no masks, with segment ids and a loss mask under which every token is trained."""
    ones = np.ones(samples.tokens, np.uint8)
    segments = ones if length is None else infer_segments(samples.matrix(IDS), tokenizer.bos_id, tokenizer.eos_id)
    masks = {SEGMENTS: segments.reshape(-1).astype(segment_dtype(length)), MASK: ones}
    return Rows(samples.columns | masks, samples.lengths)
