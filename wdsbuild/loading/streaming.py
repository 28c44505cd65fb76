"""Contexts on the fly, without shards."""

import copy
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Unpack

import numpy as np

from wdsbuild.curate.clean.language import on_languages
from wdsbuild.encode.encoder import Encoder, encoder_for
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import InputError, UsageError, listing
from wdsbuild.loading.arguments import checked
from wdsbuild.loading.ranks import ALONE, Consumer, Ranks, this_worker
from wdsbuild.long_text import Text
from wdsbuild.options import parsing, values
from wdsbuild.options.keywords import Inputs, Location, StreamKeywords
from wdsbuild.options.table import Reading, Recipe, reader_options
from wdsbuild.pack.buffer import Buffer
from wdsbuild.read.batch import Batch
from wdsbuild.read.code import LeftOutFiles
from wdsbuild.read.corpus import find_texts
from wdsbuild.read.documents import Tally, text_of
from wdsbuild.read.files import InputFile
from wdsbuild.read.parser import ALL, Limits, refuse_lacking_fields
from wdsbuild.reader import Reader, add_and_warn, parser_for, plain_limit
from wdsbuild.rows import IDS, Array

# Sharing out an input's documents between ranks, and between each rank's DataLoader workers.


_TORCH_WORKER = "torch.utils.data._utils.worker"
_SEQUENCE_ITERATORS: tuple[type, ...] = (type(iter([])), type(iter(())))
_ONLY_ONCE = (
    "DataLoader workers cannot share a generator or a pipe. "
    "Pass files, a list or a dataset to wdsbuild.stream, or use num_workers=0."
)


class SharedInputs:
    """Each document goes to one consumer. Which rank gets it does not depend on any rank's number of workers."""

    def __init__(self, inputs: Inputs, reading: Reading, limit: int | None) -> None:
        self._reading = reading
        self._limit = limit
        files = self._find(inputs)
        self._parser = parser_for(reading, files, "A stream")
        portable = all(file.portable for file in files)
        has_pipe = any(file.url and not file.portable for file in files)
        self._readable_once = not portable and (_is_readable_once(inputs) or has_pipe)
        # A Python iterable is opened anew for each pass: an open one neither pickles nor survives a fork.
        self._files = files if portable or self._readable_once else None
        self._inputs: Inputs = () if self._files else inputs

    def _find(self, inputs: Inputs) -> list[InputFile]:
        files, _ = find_texts(_unread(inputs), self._reading, "wdsbuild.stream")
        # No consumer's share may be just the files that are only counted.
        return [file for file in files if not isinstance(file, LeftOutFiles)] or files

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
        # Consumers take whole files where there are enough. Otherwise each file's documents are dealt out to them.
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
                yield [text for text, number in zip(texts, numbers) if _is_dealt_to(number, taking_turns)]
            if kept == self._limit:
                break
        if len(files) == len(all_files) or not kept:
            refuse_lacking_fields(self._parser.needed_fields, tally, listing(file.name for _, file in files))
        languages = list(on_languages(listing(file.name for _, file in files), tally))
        if not kept and len(files) == len(all_files):
            skipped = listing(f"{number:,} {reason}" for reason, number in tally.skipped.items()) or "none"
            raise InputError(
                f"There are no documents in {listing(file.name for file in all_files)} (records skipped: {skipped}). "
                + (" ".join(tally.problems[:3] + languages) or "Check the inputs, text_key and any filters.")
            )
        for warning in languages:
            warnings.warn(warning, stacklevel=1)
        _warn_of_skips(tally)


def _as_no_worker_each(reading: Iterator[Batch]) -> Iterator[Batch]:
    """The items of `reading`, each read under `_as_no_worker`. The caller's own code runs outside it."""
    while True:
        with _as_no_worker():
            batch = next(reading, None)
        if batch is None:
            return
        yield batch


def _is_dealt_to(number: int, consumers: list[Consumer]) -> bool:
    """Whether document `number` is dealt to the first of `consumers` and, among that one's, to the next."""
    for consumer in consumers:
        number, remainder = divmod(number, consumer.among)
        if remainder != consumer.number:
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


_TOKENIZER_OPTIONS = ("bos", "eos", "allow_special", "engine")
_FIM_OPTIONS = ("fim", "fim_tokens", "split_seed")


def stream(
    inputs: Inputs,
    tokenizer: Location | Tokenizer = Recipe.tokenizer,
    seq_len: int = Recipe.seq_len,
    *,
    shuffle_buffer: int = 0,
    seed: int = 0,
    shift: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
    **options: Unpack[StreamKeywords],
) -> "_Contexts":
    """An iterable of int64 contexts, tokenized and packed as they are read.

    For one consumer they are the samples of a build with validation_frac=0. Ranks and torch DataLoader workers get
    disjoint documents, and so differing numbers of contexts. In a DataLoader that Accelerate has prepared, Accelerate
    divides them.

    Args:
        inputs: paths, folders, globs, URLs or `hf:` names, or an iterable of strings or records.
        tokenizer: a name, a path or a `Tokenizer`.
        seq_len: the tokens in a context.
        shuffle_buffer: how many contexts to draw from at random.
        seed: seeds that shuffle, together with `set_epoch`.
        shift: yield (input, label) pairs of `seq_len` tokens each, cut from contexts that are one longer.
        rank: this process's number, from 0. By default it comes from torch.distributed, JAX, or RANK.
        world_size: how many processes share the data. Pass it together with `rank`, or neither.
        options: those of `Reader` and of `Tokenizer`; and `fim`, with `fim_tokens` and `split_seed`.

    >>> [context.tolist() for context in stream([{"text": "ab"}, {"text": "cdef"}], "bytes", seq_len=4)]
    [[97, 98, 256, 99], [100, 101, 102, 256]]
    """
    given = parsing.parse(options, (*reader_options(), *_TOKENIZER_OPTIONS, *_FIM_OPTIONS))
    limit = plain_limit(given.get("limit", {}), "A stream")
    tokenizer_options = {name: given[name] for name in _TOKENIZER_OPTIONS if name in given}
    if isinstance(tokenizer, Tokenizer) and tokenizer_options:
        names = " and ".join(tokenizer_options)
        raise UsageError(f"A Tokenizer has its own {names}. Pass that when you make it, or pass its name.")
    if tokenizer == "none":
        raise UsageError("A stream needs a tokenizer. For the texts themselves, use wdsbuild.Reader.")
    for name in given.keys() & _FIM_OPTIONS if "fim" not in given else ():
        raise UsageError(f"In a stream, {name} needs fim.")
    seq_len = checked("seq_len", seq_len, values.positive)
    shift = checked("shift", shift, values.flag)
    return _Contexts(
        width=seq_len + 1 if shift else seq_len,
        shift=shift,
        shuffle_buffer=checked("shuffle_buffer", shuffle_buffer, values.whole),
        seed=checked("seed", seed, values.whole),
        ranks=Ranks.find(rank, world_size),
        inputs=SharedInputs(inputs, Reading.of(given), limit),
        encoder=encoder_for(
            Recipe.of(given),
            tokenizer if isinstance(tokenizer, Tokenizer) else Tokenizer(tokenizer, **tokenizer_options),
        ),
    )


class _Contexts:
    """What `stream` returns. Each iteration reads the inputs from their start."""

    def __init__(
        self,
        inputs: SharedInputs,
        encoder: Encoder,
        width: int,
        shift: bool,
        shuffle_buffer: int,
        seed: int,
        ranks: Ranks,
    ) -> None:
        self._inputs = inputs
        self._encoder = encoder
        self._width = width
        self._shift = shift
        self._shuffle_buffer = shuffle_buffer
        self._seed = seed
        self._ranks = ranks
        self._epoch = 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # A DataLoader needs an IterableDataset, but inheriting from that would import torch. Its isinstance() check
        # reads this property first, so the class is registered just in time, even if torch was imported after it.
        if data := sys.modules.get("torch.utils.data"):
            data.IterableDataset.register(_Contexts)
        return _Contexts

    def set_epoch(self, epoch: int) -> None:
        """Give the next passes another shuffle."""
        self._epoch = checked("epoch", epoch, values.whole)

    def __iter__(self) -> Iterator[Array | tuple[Array, Array]]:
        worker = this_worker()
        rank = self._ranks.for_pass()
        contexts = self._contexts(rank, worker)
        if self._shuffle_buffer:
            label = f"{self._seed}:{self._epoch}:{rank.number}:{worker.number if worker else 0}"
            contexts = _shuffled(contexts, self._shuffle_buffer, random.Random(label))
        for context in contexts:
            if self._shift:
                yield context[:-1].astype(np.int64), context[1:].astype(np.int64)
            else:
                yield context.astype(np.int64)

    def _contexts(self, rank: Consumer, worker: Consumer | None) -> Iterator[Array]:
        buffer = Buffer(self._width)
        for texts in filter(None, self._inputs.texts(rank, worker)):
            buffer.add_rows(self._encoder.encode(texts))
            if len(buffer) >= self._width:
                yield from buffer.take_rows().matrix(IDS)


def _shuffled(contexts: Iterator[Array], size: int, generator: random.Random) -> Iterator[Array]:
    """The contexts, each drawn at random from the next `size` + 1 that have not been yielded."""
    held: list[Array] = []
    for context in contexts:
        held.append(context.copy())  # A view would keep its whole chunk in memory.
        if len(held) > size:
            place = generator.randrange(len(held))
            held[place], held[-1] = held[-1], held[place]
            yield held.pop()
    generator.shuffle(held)
    yield from held
