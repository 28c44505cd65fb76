"""Concatenation, for documents that come a few at a time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from wdsbuild.errors import UsageError
from wdsbuild.pack.packers import concat
from wdsbuild.pack.pieces import SampleShape, fill
from wdsbuild.rows import IDS, Array, Rows


def as_ids(values: ArrayLike) -> Array:
    """Token ids as uint16 if they are that already, else as uint32. A cast alone would wrap silently."""
    try:
        ids = np.asarray(values)
    except ValueError:  # Rows of different lengths. They are refused below.
        ids = np.asarray(values, object)
    if ids.ndim == 1 and ids.dtype in (np.uint16, np.uint32):
        return ids
    if ids.ndim != 1 or (ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= 2**32)):
        raise UsageError(
            f"Token ids are a flat sequence of whole numbers from 0 to 2**32 - 1, not {ids.dtype} of shape "
            f"{ids.shape} with these values. Pass what Tokenizer.encode returns."
        )
    return ids.astype(np.uint32)


class Buffer:
    """Gathers EOS-terminated documents into contexts of `max_context` tokens.

    What does not fill a context waits for the next documents; `len(buffer)` counts the tokens that wait.

    Args:
        max_context: the number of tokens in each context.

    >>> buffer = Buffer(max_context=4)
    >>> buffer.add_document([1, 2, 0])
    >>> buffer.add_document([3, 4, 0])
    >>> [context.tolist() for context in buffer.yield_contexts()], len(buffer)
    ([[1, 2, 0, 3]], 2)
    """

    def __init__(self, max_context: int) -> None:
        if not isinstance(max_context, int | np.integer) or max_context < 1:
            raise UsageError(f"max_context takes a whole number, 1 or more, not {max_context!r}.")
        self.max_context = int(max_context)
        self._waiting: list[Rows] = []
        self._tokens = 0

    def __len__(self) -> int:
        return self._tokens

    def add_document(self, ids: ArrayLike) -> None:
        """Append one document's ids, which are copied."""
        document = as_ids(ids).copy()
        if len(document):
            self.add_rows(Rows({IDS: document}, np.array([len(document)])))

    def yield_contexts(self) -> Iterator[Array]:
        """Remove and yield each full context. Those that the caller does not take stay in the buffer."""
        while self._tokens >= self.max_context:
            yield self._remove(self.max_context).columns[IDS].copy()

    def add_rows(self, documents: Rows) -> None:
        """Append many documents, with all their columns. They are not copied."""
        self._waiting.append(documents)
        self._tokens += documents.tokens

    def take_rows(self, *, masks: bool = False, pad_id: int | None = None) -> Rows:
        """Remove all the full contexts, and given a `pad_id`, the partial one too. There must be at least one."""
        left_over = self._tokens % self.max_context if pad_id is None else 0
        documents = self._remove(self._tokens - left_over)
        if not masks and documents.tokens % self.max_context == 0:  # Then the contexts are these very arrays.
            return Rows(documents.columns, np.full(documents.tokens // self.max_context, self.max_context))
        shape = SampleShape(self.max_context, masks, pad_id or 0)
        return fill(documents, concat(documents.lengths, self.max_context), shape)

    def _remove(self, tokens: int) -> Rows:
        """Remove and return the documents that make the first `tokens` tokens. The last of them may be cut."""
        waiting = Rows.concat(self._waiting)
        starts = waiting.offsets[waiting.offsets < tokens]
        ends = waiting.offsets[waiting.offsets > tokens]
        head = {name: column[:tokens] for name, column in waiting.columns.items()}
        rest = {name: column[tokens:] for name, column in waiting.columns.items()}
        self._waiting = [Rows(rest, np.diff(ends, prepend=tokens))]
        self._tokens -= tokens
        return Rows(head, np.diff(starts, append=tokens))
