"""Contexts on the fly, without shards."""

import random
import sys
from collections.abc import Iterator
from typing import Unpack

import numpy as np

from wdsbuild.errors import UsageError
from wdsbuild.loading.arguments import checked
from wdsbuild.loading.consumers import SharedInputs
from wdsbuild.loading.ranks import Consumer, Ranks, this_worker
from wdsbuild.options import parsing, values
from wdsbuild.options.fields import Reading, Recipe, reader_options
from wdsbuild.options.keywords import Inputs, Location, StreamKeywords
from wdsbuild.packing.buffer import Buffer
from wdsbuild.reader import plain_limit
from wdsbuild.rows import IDS, Array, Rows
from wdsbuild.tokenizing.tokenizer import Tokenizer

_TOKENIZER_OPTIONS = ("bos", "eos", "allow_special", "engine")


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
    """An iterable of int64 contexts, tokenized and packed as they are read. A torch DataLoader accepts it.

    For one consumer they are the samples of a build with validation_frac=0. Ranks and DataLoader workers get disjoint
    documents, and so differing numbers of contexts. In a DataLoader that Accelerate has prepared, it leaves the
    sharing out between ranks to Accelerate.

    Args:
        inputs: a path, folder, glob, URL or `hf:` name, a list of those, or an iterable of strings or records.
        tokenizer: a name, a path or a `Tokenizer`.
        seq_len: the tokens in a context.
        shuffle_buffer: how many contexts to hold and draw from at random. 0 does not shuffle.
        seed: seeds that shuffle, together with the epoch that `set_epoch` gives.
        shift: yield (input, label) pairs of `seq_len` tokens each, cut from contexts that are one longer.
        rank: this process's number, from 0. By default it comes from torch.distributed, RANK, or JAX.
        world_size: how many processes share the documents. Pass it together with `rank`, or neither.
        options: those of `Reader` and of `Tokenizer`.

    >>> [context.tolist() for context in stream([{"text": "ab"}, {"text": "cdef"}], "bytes", seq_len=4)]
    [[97, 98, 256, 99], [100, 101, 102, 256]]
    """
    given = parsing.parse(options, (*reader_options(), *_TOKENIZER_OPTIONS))
    limit = plain_limit(given.get("limit", {}), "A stream")
    tokenizer_options = {name: given[name] for name in _TOKENIZER_OPTIONS if name in given}
    if isinstance(tokenizer, Tokenizer) and tokenizer_options:
        names = " and ".join(tokenizer_options)
        raise UsageError(f"A Tokenizer has its own {names}. Pass that when you make it, or pass its name.")
    if tokenizer == "none":
        raise UsageError("A stream needs a tokenizer. For the texts themselves, use wdsbuild.Reader.")
    seq_len = checked("seq_len", seq_len, values.positive)
    shift = checked("shift", shift, values.flag)
    return _Contexts(
        width=seq_len + 1 if shift else seq_len,
        shift=shift,
        shuffle_buffer=checked("shuffle_buffer", shuffle_buffer, values.whole),
        seed=checked("seed", seed, values.whole),
        ranks=Ranks.find(rank, world_size),
        inputs=SharedInputs(inputs, Reading.of(given), limit),
        tokenizer=tokenizer if isinstance(tokenizer, Tokenizer) else Tokenizer(tokenizer, **tokenizer_options),
    )


class _Contexts:
    """What `stream` returns. Each iteration reads the inputs from their start."""

    def __init__(
        self,
        inputs: SharedInputs,
        tokenizer: Tokenizer,
        width: int,
        shift: bool,
        shuffle_buffer: int,
        seed: int,
        ranks: Ranks,
    ) -> None:
        self._inputs = inputs
        self._tokenizer = tokenizer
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
            ids, lengths = self._tokenizer.encode_documents(texts)
            buffer.add_rows(Rows({IDS: ids}, lengths))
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
