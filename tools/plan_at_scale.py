#!/usr/bin/env python3
"""Runs the driver's real planning for a huge project, on synthetic counts.

The corpus is tokenized into stores, which are then built with `--shuffle --dedup --id-key`, and provenance.

No task is run: each is looked at, charged the files and reads that it would need, and given a made-up receipt.
"""

import argparse
import dataclasses
import functools
import time
from collections import Counter, defaultdict
from itertools import pairwise
from types import MethodType

import numpy as np

from wdsbuild.containers.layout import Layout
from wdsbuild.containers.table import container_for
from wdsbuild.curate.expression import Expression
from wdsbuild.dataset.manifest import Losses
from wdsbuild.dataset.output import Destination
from wdsbuild.dataset.provenance.index import Checksum, Index, Volume, encode
from wdsbuild.errors import human_bytes
from wdsbuild.execution.exchange import Group
from wdsbuild.execution.executor import InProcess
from wdsbuild.execution.machine import peak_memory
from wdsbuild.execution.progress import Progress
from wdsbuild.execution.runner import Runner
from wdsbuild.execution.work import WorkDirectory, WorkFile
from wdsbuild.pack.permutation import sample_permutation
from wdsbuild.pipeline.id_tables import write_id_tables
from wdsbuild.pipeline.job import parse_call, resolve
from wdsbuild.pipeline.pack import PackConfig, pack_all
from wdsbuild.pipeline.plan import Planner
from wdsbuild.pipeline.provenance import cut_into_volumes, volume_tasks
from wdsbuild.pipeline.samples import shuffle
from wdsbuild.pipeline.selectors import apply_selectors, document_bytes_of
from wdsbuild.read.documents import Tally
from wdsbuild.select.dedup import ExactCopies
from wdsbuild.select.kept import ROUND_COUNT
from wdsbuild.select.near import NearCopies
from wdsbuild.select.query import Filter, Queries, Query, Repeat
from wdsbuild.select.routing import Route, route
from wdsbuild.select.selection import Receipt, SplitCounts
from wdsbuild.storage.sealed import Seal
from wdsbuild.store.manifest import decode_table, encode_table
from wdsbuild.store.section import Counts, Summary
from wdsbuild.store.tokenize import FinishedSection, collect
from wdsbuild.store.tokens import TokenStore

SECTION_TOKENS = 2_000_000
"""Web text has about four bytes a token, so that is what a unit of 8 MiB holds."""
DOCUMENT_TOKENS = 1000
VALIDATION_SHARE = 0.001
QUERIED = {1: 0.7, 3: 0.1}
"""Under --query, the share of the train documents that is used so many times. The filter drops the others."""
NO_SEAL = Seal(0, 0, 0)
NO_CHECKSUM = Checksum.of(memoryview(b""))

costs = defaultdict(Counter)


def carried(value):
    """How many sections and runs a task is sent."""
    match value:
        case TokenStore():
            return Counter(sections=len(value))
        case Group():
            return Counter(runs=len(value.runs))
        case functools.partial():
            return carried([value.func, *value.args])
        case MethodType():
            return carried(value.__self__)
        case type():
            return Counter()
        case list() | tuple():
            return sum(map(carried, value), Counter())
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return sum((carried(getattr(value, field.name)) for field in fields), Counter())


def charge(stage, task, files=1):
    # A section is read as its assignments, its footer and its columns; a run as a piece of its table, then its data.
    load = carried(task)
    costs[stage].update(tasks=1, files=files, reads=3 * load["sections"] + 2 * load["runs"], ranges=load["runs"])


def assignments_of(span, shares):
    """The receipt of a span whose documents have the `shares` of `uses` in train."""
    sections = len(span.store)
    held_out = int(SECTION_TOKENS * VALIDATION_SHARE)
    splits = {}
    for split, tokens in enumerate((int((SECTION_TOKENS - held_out) * sum(shares.values())), held_out)):
        kept = np.tile([tokens // DOCUMENT_TOKENS, tokens], sections).tobytes()
        splits[split] = SplitCounts(sections * tokens, Losses(), kept, most_uses=1 if split else max(shares))
    return Receipt(["kept"], splits, bytes(8 * (sections + 1)))


class CountingRounds(InProcess):
    """Stands in for the tasks that count what each round takes of each section."""

    def run(self, tasks):
        for number, task in enumerate(tasks):
            charge("repeat: rounds", task, files=0)
            span, _, rounds, first_index = task.args
            tokens = (SECTION_TOKENS - int(SECTION_TOKENS * VALIDATION_SHARE)) * sum(QUERIED.values())
            sections = np.arange(len(span.store))
            indexes = first_index + sections * int(tokens // DOCUMENT_TOKENS)
            counts = []
            for uses, share in QUERIED.items():
                own = int(SECTION_TOKENS * share)
                for use in range(uses):
                    columns = [rounds.of_use(use, indexes, uses), sections + span.first_section]
                    columns += [np.full(len(sections), amount) for amount in (own // DOCUMENT_TOKENS, own)]
                    counts.append(np.rec.fromarrays(columns, ROUND_COUNT))
            yield number, np.concatenate(counts).view(np.ndarray)


class OnPaper(Runner):
    def map(self, stage, calls, total, seen=None):
        assert stage == "ids"
        for call in calls:
            charge("provenance: ids", call)
        return [NO_CHECKSUM] * total

    def fill_files(self, stage, name, kind, fills):
        if stage in ("shuffle", "merge") and name.startswith("shuffle"):
            stage = "shuffle: scatter" if stage == "shuffle" else "shuffle: merge"
        elif name.startswith("ids"):
            stage = "provenance: ids"
        elif stage not in ("route", "filter", "repeat"):
            stage = "near-dedup" if "near" in name else "dedup"
        receipts = []
        for fill in fills:
            if kind is Receipt:
                span, judge = fill.args
                charge(stage, judge)
                receipts.append(assignments_of(span, QUERIED if stage == "repeat" else {1: 1}))
            else:
                charge(stage, fill)
                receipts.append(0 if kind is int else [0])
        return [WorkFile(f"{name}-{number}", receipt, NO_SEAL, False) for number, receipt in enumerate(receipts)]


def sections(count):
    documents = SECTION_TOKENS // DOCUMENT_TOKENS
    summary = Summary({}, Counts(Tally(read=documents), documents, SECTION_TOKENS), 0, "file", "file", documents)
    costs["encode"].update(tasks=count, files=count)
    return (
        FinishedSection(0, number, 0, WorkFile(f"section-{number}", summary, NO_SEAL, False)) for number in range(count)
    )


def through_a_store(count, columns):
    """So many sections, as `tokenize` lists them in a store and a build reads that list."""
    (tokenized,) = collect("work", [columns], sections(count))
    table = encode_table(tokenized.store.sections)
    costs["open the stores"].update(reads=2, bytes=len(table))
    return dataclasses.replace(tokenized.store, sections=decode_table(table))


def provenance(runner, store, selection, plans):
    """Returns the size of the index that `trace` reads."""
    destination = Destination("out", "")
    cuts = cut_into_volumes([store], plans[0].layout.length)
    id_tables = write_id_tables(runner, [store], cuts, destination)
    volumes = []
    for task in volume_tasks(cuts, selection, plans, ["corpus"], [False], [()], destination):
        charge("provenance: volumes", task, files=3)
        samples = {plan.name: (plan.count, plan.count) for plan in plans}
        ranges = [samples["train"]] * len(task.shares[0].ranges)
        checksums = [NO_CHECKSUM] * 3
        volumes.append(Volume(0, task.first_row, samples, *checksums, train_ranges=ranges if len(ranges) > 1 else []))
    return len(encode(Index("", {}, volumes, id_tables)))


def main(tokens, memory, stores, near_dedup, query):
    began = time.perf_counter()
    job = parse_call("corpus", "out", {"shuffle": True, "dedup": True, "memory": memory})
    resolve(job)
    recipe = job.recipe
    runner = OnPaper(CountingRounds(), Progress(quiet=True), WorkDirectory("work"), job.runtime.memory)
    layout = Layout("npy", "uint16", recipe.seq_len)
    routes = [Route(*job.splits, VALIDATION_SHARE)]
    selectors = [ExactCopies({0}), *([NearCopies({0: recipe.similarity})] if near_dedup else [])]
    if query:
        where, repeat = (
            Queries([Query(Expression(text, flag), {"score": "score"}, uses_measures=False)], {})
            for flag, text in (("--where", "score > 0.2"), ("--repeat", "3 if score > 0.9 else 1"))
        )
        selectors = [Filter({0: where}), *selectors, Repeat({0: repeat}, recipe.seed)]

    each = int(tokens // SECTION_TOKENS) // stores
    store = TokenStore.concat([through_a_store(each, layout.columns) for _ in range(stores)])
    selection = route(runner, [store], routes, job.splits, document_bytes_of(selectors))
    selection = apply_selectors(runner, selection, selectors)
    packed = pack_all(runner, selection, routes, dict.fromkeys(job.splits, PackConfig.of(recipe, layout, 0)))
    planner = Planner.of(recipe, container_for("npy", "gzip"), dict.fromkeys(job.splits, layout))
    train, validation = planner.plan(packed, runner)
    shuffled = shuffle(runner, train.mixed, sample_permutation(train.count, 0), layout, recipe.seq_len, train.starts)
    for start, stop in pairwise(train.starts.tolist()):
        charge("write", [shuffled.buckets.reader(bucket) for bucket in shuffled.buckets_between(start, stop)], files=3)
    for start, stop in pairwise(validation.starts.tolist()):
        charge("write", validation.mixed.around(start, stop), files=3)
    index_bytes = provenance(runner, store, selection, [train, validation])

    print("| stage | tasks | files written | reads |\n|---|--:|--:|--:|")
    for stage, cost in costs.items():
        print(f"| {stage} | {cost['tasks']:,} | {cost['files']:,} | {cost['reads']:,} |")
    copy = 2 * train.count * recipe.seq_len
    passes = 1 + round(costs["shuffle: merge"]["files"] / costs["shuffle: scatter"]["files"])
    ranges = costs["shuffle: merge"]["ranges"] + costs["write"]["ranges"]
    print(f"\nshards: {train.shards:,} train, {validation.shards:,} validation")
    print(f"shuffle: {passes} passes, mean read {human_bytes(passes * copy / ranges)}")
    print(f"largest bucket: {human_bytes(2 * np.diff(shuffled.cuts).max() * recipe.seq_len)}")
    print(f"work space for tokens: {human_bytes(2 * tokens + passes * copy)}")
    print(f"the stores' tables: {human_bytes(costs['open the stores']['bytes'])}")
    print(f"the index of the provenance: {human_bytes(index_bytes)}")
    print(f"driver: {human_bytes(peak_memory())}, {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=float, default=1e12)
    parser.add_argument("--memory", default="600MB")
    parser.add_argument("--stores", type=int, default=10)
    parser.add_argument("--near-dedup", action="store_true")
    parser.add_argument("--query", action="store_true", help="add --where and --repeat")
    main(**vars(parser.parse_args()))
