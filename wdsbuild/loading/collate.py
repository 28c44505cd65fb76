"""Makes batches of samples: labels, masks, positions, padding, the shift and the flat form."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from wdsbuild.containers.layout import PAIRS, Layout, Texts
from wdsbuild.dataset.manifest import TokenizerInfo
from wdsbuild.errors import UsageError, listing
from wdsbuild.rows import IDS, MASK, SEGMENTS, SIDE, Array, Rows, pair_lengths, segment_dtype

# Where documents start in samples that store no segment ids.


def infer_segments(ids: Array, bos_id: int | None, eos_id: int | None) -> Array:
    """Segment ids (1, 2, … for each document) for one sample, or for a matrix with a sample in each row.

    A document starts where every mark that the build adds is in place: after an EOS, and at a BOS. So a token that is
    both BOS and EOS starts one document and not two, and one of the two marks alone within a text starts none.
    Without any mark, a sample counts as one document.

    >>> infer_segments(np.array([7, 0, 0, 8, 0]), bos_id=0, eos_id=0).tolist()
    [1, 1, 2, 2, 2]
    """
    has_marks = bos_id is not None or eos_id is not None
    starts = np.full(ids.shape, has_marks)
    if eos_id is not None:
        starts[..., 1:] &= ids[..., :-1] == eos_id
    if bos_id is not None:
        starts &= ids == bos_id
    starts[..., :1] = True
    return np.cumsum(starts, axis=-1)


# The masks from which a sample's labels and positions are made.


def with_masks(samples: Rows, length: int | None, tokenizer: TokenizerInfo) -> Rows:
    """Samples that store no masks, with segment ids and a loss mask under which every token is trained."""
    ones = np.ones(samples.tokens, np.uint8)
    segments = ones if length is None else infer_segments(samples.matrix(IDS), tokenizer.bos_id, tokenizer.eos_id)
    masks = {SEGMENTS: segments.reshape(-1).astype(segment_dtype(length)), MASK: ones}
    return Rows(samples.columns | masks, samples.lengths)


Batch = dict[str, Any]
"""What a loader yields for a step. The values are numpy, torch or JAX arrays, or lists of texts or records."""
Sample = dict[str, Any]
"""One sample by column. The values are arrays, a text or a JSON record: the dataset decides which."""

LABELS = "labels"
ATTENTION = "attention_mask"
POSITIONS = "position_ids"
SAMPLE_MASK = "sample_mask"
INDEX = "index"
SOURCE = "source"
TOKEN_FIELDS = (IDS, LABELS, ATTENTION, POSITIONS, SEGMENTS)
"""The fields with a value for each token."""
FIELDS = (*TOKEN_FIELDS, INDEX, SOURCE)
IGNORED = -100
"""The label that torch's cross-entropy and Hugging Face's models skip."""


def field_names(fields: str | Iterable[str]) -> list[str]:
    """The argument `fields`, checked."""
    asked = list(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else [fields]
    if unknown := [repr(name) for name in asked if name not in FIELDS]:
        raise UsageError(f"fields takes names from {listing(FIELDS)}, not {listing(unknown)}.")
    return asked


class Collator:
    """Makes batches with `input_ids` and the token fields in `fields`. Each array is writable, with its own memory."""

    def __init__(
        self,
        layout: Layout,
        tokenizer: TokenizerInfo | None,
        fields: list[str],
        shift: bool,
        dtype: str,
        flat: bool = False,
    ) -> None:
        asked = [name for name in fields if name in TOKEN_FIELDS]
        if not layout.kind.holds_tokens and (asked or shift or flat):
            raise UsageError(
                "This split holds no tokens, so it takes no shift or flat, and no fields but index and source."
            )
        if flat and ATTENTION in asked:
            raise UsageError(
                "An attention_mask would let the documents of a flat batch attend to each other. Leave out that field."
            )
        if shift and layout.length == 1:
            raise UsageError("shift=True needs samples of two tokens or more. Build with a larger --seq-len.")
        if layout.kind is PAIRS:
            asked += [LABELS, ATTENTION]
        self._fields = [name for name in TOKEN_FIELDS if name == IDS or name in asked or (shift and name == LABELS)]
        self._layout = layout
        self._shift = shift
        self._flat = flat
        self._dtype = np.dtype(dtype)
        self._pad_id = tokenizer.pad_id if tokenizer else 0
        self._bos_id = tokenizer.bos_id if tokenizer else None
        self._eos_id = tokenizer.eos_id if tokenizer else None

    def __call__(self, samples: Rows, rows: Array, filled: int) -> Batch:
        """The batch of `rows`. All but the first `filled` of them become fillers: all padding, or empty."""
        kind = self._layout.kind
        if isinstance(kind, Texts):
            return _text_batch(kind, samples, rows, filled)
        if kind is PAIRS:
            return self._pair_batch(samples.take(rows), filled)
        return self._batch(self._matrices(samples, rows, filled))

    def _pair_batch(self, pairs: Rows, filled: int) -> Batch:
        sides = {name: _side(pairs, number) for number, name in enumerate(("chosen", "rejected"), 1)}
        width = max(int(side.lengths[:filled].max(initial=0)) for side in sides.values())
        batches = {name: self._batch(self._padded(side, filled, width)) for name, side in sides.items()}
        return {f"{name}_{field}": matrix for name, batch in batches.items() for field, matrix in batch.items()}

    def _batch(self, columns: dict[str, Array]) -> Batch:
        if self._flat:
            return self._flat_batch(columns)
        batch = {name: self._field(name, columns) for name in self._fields}
        if self._shift:
            batch = {name: matrix[:, 1:] if name == LABELS else matrix[:, :-1] for name, matrix in batch.items()}
        return {name: matrix.astype(self._dtype, order="C") for name, matrix in batch.items()}

    def _flat_batch(self, columns: dict[str, Array]) -> Batch:
        """All segments in one row, with the keys and types of transformers' DataCollatorWithFlattening."""
        segments = self._segments(columns)
        is_kept = segments != 0
        if not is_kept.any():  # A model cannot run on no tokens, so a batch of fillers keeps one of padding.
            is_kept[0, 0] = True
        positions = _positions(segments)[is_kept]
        is_start = positions == 0
        labels = np.where(is_start, IGNORED, self._field(LABELS, columns)[is_kept].astype(self._dtype))
        numbers = np.cumsum(is_start)
        tokens = {
            IDS: columns[IDS][is_kept],
            LABELS: np.roll(labels, -1) if self._shift else labels,
            POSITIONS: positions,
        }
        if SEGMENTS in self._fields:
            tokens[SEGMENTS] = numbers * (segments[is_kept] != 0)
        bounds = np.append(np.flatnonzero(is_start), len(positions))
        longest = int(np.diff(bounds).max())
        return {name: row[None].astype(self._dtype) for name, row in tokens.items()} | {
            "seq_idx": (numbers[None] - 1).astype(np.int32),
            "cu_seq_lens_q": bounds.astype(np.int32),
            "cu_seq_lens_k": bounds.astype(np.int32),
            "max_length_q": longest,
            "max_length_k": longest,
        }

    def _matrices(self, samples: Rows, rows: Array, filled: int) -> dict[str, Array]:
        """The stored columns as rows by width. Where padding is added here, they always include both masks."""
        if self._layout.length is None:
            return self._padded(samples.take(rows), filled)
        columns = {name: samples.matrix(name)[rows] for name in samples.columns}
        if filled < len(columns[IDS]):
            real = np.arange(len(columns[IDS]))[:, None] < filled
            columns = {
                IDS: np.where(real, columns[IDS].astype(np.int64), self._pad_id),
                SEGMENTS: self._segments(columns) * real,
                MASK: columns.get(MASK, True) * real,
            }
        return columns

    def _padded(self, samples: Rows, filled: int, width: int = 0) -> dict[str, Array]:
        """Samples of differing lengths as matrices, padded to the longest, and at least to `width`."""
        is_real = np.arange(len(samples)) < filled
        lengths = samples.lengths * is_real
        least_width = 2 if self._shift else 1  # Even a batch of fillers alone keeps a column after the shift.
        present = np.arange(max(lengths.max(), least_width, width)) < lengths[:, None]
        columns = {IDS: np.full(present.shape, self._pad_id), SEGMENTS: present * 1, MASK: present * 1}
        for name, column in samples.columns.items():
            columns[name][present] = column[: lengths.sum()]
        return columns

    def _field(self, name: str, columns: dict[str, Array]) -> Array:
        ids = columns[IDS]
        if name == LABELS and MASK in columns:
            return np.where(columns[MASK], ids.astype(self._dtype), IGNORED)
        if name == ATTENTION:
            return columns[SEGMENTS] != 0 if SEGMENTS in columns else np.ones(ids.shape, bool)
        if name == SEGMENTS:
            return self._segments(columns)
        if name == POSITIONS:
            return _positions(self._segments(columns))
        return ids

    def _segments(self, columns: dict[str, Array]) -> Array:
        """The stored segment ids, or else those that BOS and EOS imply."""
        if SEGMENTS in columns:
            return columns[SEGMENTS]
        return infer_segments(columns[IDS], self._bos_id, self._eos_id)


def _text_batch(kind: Texts, samples: Rows, rows: Array, filled: int) -> Batch:
    items = [kind.to_sample(samples.row(row))[kind.key] for row in rows[:filled].tolist()]
    fillers = [kind.filler() for _ in rows[filled:]]
    return {kind.key: items + fillers}


def _side(pairs: Rows, side: int) -> Rows:
    """Each pair's prompt and one of its answers, with a mask on that answer."""
    sides = pairs.columns[SIDE]
    is_kept = (sides == 0) | (sides == side)
    lengths = pair_lengths(pairs)
    return Rows({IDS: pairs.columns[IDS][is_kept], MASK: sides[is_kept] == side}, lengths[:, 0] + lengths[:, side])


def _positions(segments: Array) -> Array:
    """Each token's distance from the start of its segment; 0 for padding."""
    places = np.arange(segments.shape[1])
    is_start = segments != np.roll(segments, 1, axis=1)
    latest_start = np.maximum.accumulate(np.where(is_start, places, 0), axis=1)
    return np.where(segments, places - latest_start, 0)
