"""`wdsbuild trace`: from samples to records, and from a record to its samples."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, SupportsIndex

import numpy as np

from wdsbuild.containers.webdataset.container import WebDataset
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance.lookup import Piece, Provenance
from wdsbuild.errors import UsageError, printable
from wdsbuild.inspection.inspect import SampleDecoder, origin_of
from wdsbuild.loading.phase import Phase, SamplerConfig
from wdsbuild.loading.sampler import BatchSampler, DatasetShape
from wdsbuild.options.table import TRAIN
from wdsbuild.terminal import one_line


def trace(
    url: str | os.PathLike[str],
    samples: SupportsIndex | Iterable[SupportsIndex],
    split: str = TRAIN,
    *,
    text: bool = False,
) -> list[Piece]:
    """Where the tokens of some samples came from, as a dict for each piece of a document.

    The tokens from `start` up to `stop` of `sample` are those of one document from `offset` on. `source`, `file`,
    `record` and `id` say which. Padding belongs to no piece.

    Args:
        url: a dataset, local or remote.
        samples: a sample's number, or several.
        split: the split's name.
        text: add each piece's decoded `text`.

    >>> import wdsbuild
    >>> records = [{"text": "Rain fell.", "name": "rain"}, {"text": "It stopped.", "name": "dry"}]
    >>> _ = wdsbuild.build(records, "days", tokenizer="bytes", seq_len=8, validation_frac=0, id_key="name", quiet=True)
    >>> [(piece["id"], piece["offset"], piece["start"], piece["stop"]) for piece in trace("days", 1)]
    [('rain', 8, 0, 3), ('dry', 0, 3, 8)]
    >>> trace("days", 0, text=True)[0]["text"]
    'Rain fel'
    """
    dataset = OpenDataset.at(url)
    count = dataset.split(split).samples
    numbers = _as_numbers(samples)
    for number in numbers:
        if not 0 <= number < count:
            raise UsageError(f"There is no sample {number:,}: {split} has {count:,}, counted from 0.")
    with dataset.reading():
        pieces = Provenance.of(dataset).pieces(split, numbers)
    if text:
        _add_texts(dataset, [(split, piece) for piece in pieces])
    return pieces


def _add_texts(dataset: OpenDataset, pieces: Sequence[tuple[str, Any]]) -> None:
    """Each piece comes with its split. Neighbours from one sample share a read."""
    decoder = SampleDecoder(dataset)
    for (split, sample), group in groupby(pieces, lambda placed: (placed[0], placed[1]["sample"])):
        own = [piece for _, piece in group]
        texts = decoder.texts(dataset.split(split), sample, [(piece["start"], piece["stop"]) for piece in own])
        for piece, text in zip(own, texts):
            piece["text"] = text


def _as_numbers(samples: Any) -> list[int]:
    """`samples` may be an array or tensor of any library."""
    plain = samples.tolist() if hasattr(samples, "tolist") else samples
    try:
        return [operator.index(number) for number in (plain if isinstance(plain, Iterable) else [plain])]
    except TypeError:
        raise UsageError(f"samples takes a whole number or several, not {samples!r:.80}.") from None


def step_samples(url: str, split: str, step: int, global_batch: int, seed: int, epoch: int | None) -> list[int]:
    """The samples of a step of the Loader, by rank and row. Without an `epoch`, steps run on from one to the next."""
    dataset = OpenDataset.at(url)
    if not isinstance(dataset.manifest.container, WebDataset):
        raise UsageError(
            f"--step follows wdsbuild's Loader, which does not read --format {dataset.manifest.recipe['format']}. "
            "Have your trainer log the numbers of its samples, and pass those as --sample."
        )
    stored = dataset.split(split)
    config = SamplerConfig(
        global_batch, pad_last=False, is_mixture=False, weights={split: 1}, sizes={split: stored.samples}
    )
    steps = len(config.steps())
    if not steps:
        raise UsageError(f"--global-batch {global_batch:,} is more than the {stored.samples:,} samples of {split}.")
    if epoch is None:
        epoch, step = divmod(step, steps)
    elif step >= steps:
        raise UsageError(f"An epoch has {steps:,} steps. Leave --epoch out, to count --step from the start of the run.")
    shape = DatasetShape(split, np.diff(stored.first_samples), stored.block_samples)
    sampler = BatchSampler(Phase.first(config), epoch, step, {split: shape}, seed)
    return list(next(sampler.windows(np.arange(global_batch))).samples[0].tolist())


def trace_id(url: str, id: str, text: bool = False) -> list[dict[str, Any]]:
    """The row of documents/ for each record with this id, and its `pieces`."""
    dataset = OpenDataset.at(url)
    with dataset.reading():
        documents = Provenance.of(dataset).documents_with(id)
    if not documents:
        raise UsageError(f"No record that {url} was built from has the id {id!r}.")
    if text:
        _add_texts(dataset, [(piece["split"], piece) for document in documents for piece in document["pieces"]])
    return documents


def pieces_as_text(pieces: Sequence[Piece], split: str) -> str:
    lines = []
    for sample, own in groupby(pieces, operator.itemgetter("sample")):
        lines.append(f"{split} sample {sample}")
        for piece in own:
            lines += [f"  {_stretch(piece)} of {origin_of(piece)}", *_text_lines(piece)]
    return "\n".join(lines)


def documents_as_text(documents: Sequence[Mapping[str, Any]]) -> str:
    return "\n".join(line for document in documents for line in _document_lines(document))


def _document_lines(document: Mapping[str, Any]) -> Iterator[str]:
    yield origin_of(document)
    detail = f": {one_line(document['detail'])}" if document["detail"] else ""
    yield f"  {document['fate']}{detail}"
    if document["split"] is not None:
        yield f"  routed to {document['split']}; shards hold {document['used']:,} of its {document['tokens']:,} tokens"
    for piece in document["pieces"]:
        yield f"  {piece['split']} sample {piece['sample']}: {_stretch(piece)}"
        yield from _text_lines(piece)


def _text_lines(piece: Mapping[str, Any]) -> list[str]:
    """A piece's text, if it has been read, behind a margin."""
    return [f"    | {line}" for line in printable(piece["text"]).split("\n")] if "text" in piece else []


def _stretch(piece: Mapping[str, Any]) -> str:
    end = piece["offset"] + piece["stop"] - piece["start"]
    return f"[{piece['start']}:{piece['stop']}] is [{piece['offset']}:{end}]"
