"""Which fields the first records of an input have, found before the input is read in earnest."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from wdsbuild.errors import InputError
from wdsbuild.options.table import Reading
from wdsbuild.read.batch import Batch, Step
from wdsbuild.read.documents import FILTERED
from wdsbuild.read.files import InputFile
from wdsbuild.read.mappers import RecordMapper
from wdsbuild.read.parser import Parser

_PROBED_FILES = 16
_PROBED_CHUNKS = 2


@dataclass(frozen=True)
class _Probe(Step):
    """Makes a parser note which of `fields` the records have, and go no further with them."""

    fields: tuple[str, ...]
    fingerprint = ""

    def __call__(self, batch: Batch, /) -> Batch:
        return batch.drop(range(len(batch.records)), FILTERED)


def first_fields(files: Sequence[InputFile], names: Sequence[str], reading: Reading) -> set[str]:
    """Those of `names` that a record has at the start of a few files, spread from the first to the last."""
    parser = Parser(RecordMapper(reading.text_key), reading.replace(on_error="skip"), (_Probe(tuple(names)),))
    found: set[str] = set()
    for number in np.linspace(0, len(files) - 1, min(len(files), _PROBED_FILES)).round().astype(int).tolist():
        if len(found) == len(names):
            break
        # A fault is reported when the file is read in earnest.
        with suppress(InputError), closing(parser.chunks(files[number], peeking=True)) as chunks:
            for batch in parser.parse(islice(chunks, _PROBED_CHUNKS)):
                found.update(batch.notes.found_fields if batch.notes else ())
    return found
