"""The tables of ids: each record's row, sorted by a hash of its id. The exchange does the sorting."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from wdsbuild import storage
from wdsbuild.dataset.output import Destination
from wdsbuild.dataset.provenance.index import IDS, Checksum
from wdsbuild.dataset.provenance.lookup import keys_of_ids
from wdsbuild.dataset.provenance.tables import Texts, write_table
from wdsbuild.execution.exchange import Keyed, exchange
from wdsbuild.execution.runner import Runner
from wdsbuild.pipeline.provenance import VolumeRange
from wdsbuild.rows import Rows, even_cuts
from wdsbuild.store.columns import Records
from wdsbuild.store.tokens import TokenStore

_MERGING_MEMORY = 600_000_000


def write_id_tables(
    runner: Runner, stores: Sequence[TokenStore], volumes: Sequence[VolumeRange], destination: Destination
) -> list[Checksum]:
    """There are as many tables as volumes."""
    producers = [partial(_keyed_rows, stores[own.source][own.start : own.stop], own.first_row) for own in volumes]
    # A volume's ids take little room whatever the memory, and reading each from all the others would take too long.
    merging = replace(runner, memory=min(runner.memory, _MERGING_MEMORY))
    buckets = exchange(merging, "ids", "ids", producers, even_cuts(len(volumes)), {"row": "i8"})
    tasks = (partial(_write, destination, number, buckets.reader(number)) for number in range(len(volumes)))
    return runner.map("ids", tasks, len(volumes))


def _keyed_rows(store: TokenStore, first_row: int) -> Iterator[Keyed]:
    ids = Texts.of(Records.concat(store.map_sections(lambda section: section.records())).ids)
    rows = np.flatnonzero(ids.codes >= 0) + first_row
    yield keys_of_ids(ids.values), Rows({"row": rows}, np.ones(len(rows), np.int64))


def _write(destination: Destination, number: int, read_bucket: Callable[[], Keyed]) -> Checksum:
    keys, rows = read_bucket()
    order = np.lexsort((rows.columns["row"], keys))
    columns = {"key": keys[order], "row": rows.columns["row"][order]}
    destination.confirm()
    return write_table(storage.join(destination.url, IDS.format(number)), columns, rising=["key"])
