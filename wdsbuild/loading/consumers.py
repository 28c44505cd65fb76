"""Sharing out an input's documents between ranks, and between each rank's DataLoader workers."""

import copy
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from wdsbuild.documents import Tally, text_of
from wdsbuild.errors import InputError, UsageError, listing
from wdsbuild.inputs.batch import Batch
from wdsbuild.inputs.corpus import find_texts
from wdsbuild.inputs.files import InputFile
from wdsbuild.inputs.limits import ALL, Limits
from wdsbuild.inputs.needed import refuse_lacking_fields
from wdsbuild.loading.ranks import ALONE, Consumer
from wdsbuild.long_text import Text
from wdsbuild.options.fields import Reading
from wdsbuild.options.keywords import Inputs
from wdsbuild.reader import Reader, add_and_warn, parser_for

_TORCH_WORKER = "torch.utils.data._utils.worker"
_SEQUENCE_ITERATORS: tuple[type, ...] = (type(iter([])), type(iter(())))
_ONLY_ONCE = (
    "DataLoader workers cannot share a generator or a pipe. "
    "Pass files, a list or a dataset to wdsbuild.stream, or use num_workers=0."
)


class SharedInputs:
    """Each document goes to one consumer. Which rank gets it does not depend on any rank's number of workers."""

    def __init__(self, inputs: Inputs, reading: Reading, limit: int | None) -> None:
        self._parser = parser_for(reading)
        self._limit = limit
        files = self._find(inputs)
        portable = all(file.portable for file in files)
        has_pipe = any(file.url and not file.portable for file in files)
        self._readable_once = not portable and (_is_readable_once(inputs) or has_pipe)
        # A Python iterable is opened anew for each pass: an open one neither pickles nor survives a fork.
        self._files = files if portable or self._readable_once else None
        self._inputs: Inputs = () if self._files else inputs

    def _find(self, inputs: Inputs) -> list[InputFile]:
        return find_texts(_unread(inputs), self._parser.reading.separator, "wdsbuild.stream")[0]

    def __getstate__(self) -> dict[str, object]:
        if self._readable_once:
            raise UsageError(_ONLY_ONCE)
        return vars(self)

    def texts(self, rank: Consumer, worker: Consumer | None) -> Iterator[list[Text]]:
        """One consumer's documents, a chunk at a time."""
        if worker and self._readable_once:
            raise UsageError(_ONLY_ONCE)
        with _as_no_worker():
            all_files = self._files or self._find(self._inputs)
        # Consumers take whole files where there are enough. Otherwise they take turns at the documents of each file.
        files = list(enumerate(all_files))
        taking_turns = []
        for consumer in (rank, worker or ALONE):
            # A limit counts through all files, so then every consumer has to read them all.
            if len(files) >= consumer.among and self._limit is None:
                files = files[consumer.number :: consumer.among]
            else:
                taking_turns.append(consumer)

        tally = Tally()
        kept = 0
        for file_number, file in files:
            # If each file counted from 0, files of one document would all go to the first consumer.
            numbers = count(file_number)
            limits = Limits({ALL: self._limit - kept}) if self._limit else None
            for batch in _as_no_worker_each(Reader.over([file], self._parser, limits).batches()):
                add_and_warn(tally, batch.tally())
                kept += len(batch.contents)
                texts = map(text_of, batch.contents)
                yield [text for text, number in zip(texts, numbers) if _is_turn_of(number, taking_turns)]
            if kept == self._limit:
                break
        if len(files) == len(all_files) or not kept:
            refuse_lacking_fields(self._parser.needed_fields, tally, listing(file.name for _, file in files))
        if not kept and len(files) == len(all_files):
            skipped = listing(f"{number:,} {reason}" for reason, number in tally.skipped.items()) or "none"
            raise InputError(
                f"There are no documents in {listing(file.name for file in all_files)} (records skipped: {skipped}). "
                + (" ".join(tally.problems[:3]) or "Check the inputs, text_key and any filters.")
            )
        _warn_of_skips(tally)


def _as_no_worker_each(reading: Iterator[Batch]) -> Iterator[Batch]:
    """The items of `reading`, each read under `_as_no_worker`. The caller's own code runs outside it."""
    while True:
        with _as_no_worker():
            batch = next(reading, None)
        if batch is None:
            return
        yield batch


def _is_turn_of(number: int, consumers: list[Consumer]) -> bool:
    """Whether document `number` is dealt to the first of `consumers` and, among that one's, to the next."""
    for consumer in consumers:
        number, turn = divmod(number, consumer.among)
        if turn != consumer.number:
            return False
    return True


def _warn_of_skips(tally: Tally) -> None:
    if tally.problems:
        bad = f"{tally.skipped.get('bad_record', 0):,} bad record(s) and {tally.bad_files:,} bad file(s)"
        warnings.warn(f"wdsbuild.stream skipped {bad}. The first: {tally.problems[0]}", stacklevel=1)


def _unread(inputs: Inputs) -> Inputs:
    """The inputs for one pass. An iterator over a list or tuple is copied, so that the original is never used up.

    Callers pass `iter(texts)` to say that the strings are documents and not paths.
    """
    return copy.copy(inputs) if isinstance(inputs, _SEQUENCE_ITERATORS) else inputs


def _is_readable_once(inputs: Inputs) -> bool:
    """Whether reading it once leaves nothing."""
    if isinstance(inputs, list | tuple):
        return any(isinstance(item, Iterator) for item in inputs)
    return isinstance(inputs, Iterator) and not isinstance(inputs, _SEQUENCE_ITERATORS)


@contextmanager
def _as_no_worker() -> Iterator[None]:
    """Hide from an input that this is a DataLoader worker.

    A streamed Hugging Face dataset would give a worker only some of its records, and sharing that out again would
    silently lose documents. torch has no public way to do this.
    """
    state = vars(sys.modules[_TORCH_WORKER]) if _TORCH_WORKER in sys.modules else {}
    info = state.get("_worker_info")
    state["_worker_info"] = None
    try:
        yield
    finally:
        state["_worker_info"] = info
