"""`wdsbuild verify`: reads every byte of a dataset, and checks it against the manifest."""

import hashlib
import os
import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NotRequired, TypedDict

import msgspec

from wdsbuild import storage
from wdsbuild.containers.base import StoredSplit
from wdsbuild.containers.layout import Layout
from wdsbuild.dataset import lists
from wdsbuild.dataset import manifest as manifests
from wdsbuild.dataset.manifest import CLAIM, MANIFEST, RUN, TOKENIZER_FOLDER, Manifest, TokenizerInfo
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance import index as provenance
from wdsbuild.errors import BadData, DamagedError, NotFoundError, redact
from wdsbuild.execution.executor import Executor, InProcess, Shared
from wdsbuild.execution.machine import has_one_thread, usable_workers
from wdsbuild.execution.processes import Processes
from wdsbuild.inputs.find.ours import is_store
from wdsbuild.inspection import stores
from wdsbuild.inspection.cross_checks import contradictions
from wdsbuild.options.keywords import Location
from wdsbuild.rows import IDS, Rows
from wdsbuild.store.opened import OpenStore

LEAST_SHARED_BYTES = 8 << 20
_WORKER_BYTES = 200 << 20
_LEAST_REMOTE_READERS = 4


class FileProblem(TypedDict):
    file: str
    problem: str


class Findings(TypedDict):
    """How many shards and samples a dataset has, and what is wrong with it."""

    url: str
    ok: bool
    shards: int
    samples: int
    problems: list[FileProblem]
    sections: NotRequired[int]
    documents: NotRequired[int]
    """These two are given for a token store, which has no shards or samples."""


def verify(url: Location) -> Findings:
    """Check every checksum, count, id and list. Returns what was checked, or raises an Error naming each bad file.

    Args:
        url: the folder or URL of a dataset, or of a token store.

    >>> import wdsbuild
    >>> _ = wdsbuild.build(iter(["abc", "def"]), "data", tokenizer="bytes", seq_len=4, validation_frac=0, quiet=True)
    >>> wdsbuild.verify("data")
    {'url': 'data', 'ok': True, 'shards': 1, 'samples': 2, 'problems': []}
    """
    findings = examine(url)
    raise_if_damaged(findings)
    return findings


def raise_if_damaged(findings: Findings) -> None:
    if not findings["ok"]:
        lines = "".join(f"\n  {problem['file']}: {problem['problem']}" for problem in findings["problems"])
        if all(problem["problem"].endswith(lists.REMEDY) for problem in findings["problems"]):
            raise DamagedError(
                f"The shards of {findings['url']} are whole, but its lists of them are wrong. Run `wdsbuild index "
                f"{shlex.quote(findings['url'])}`, with --url-prefix if the trainer sees the folder elsewhere.{lines}"
            )
        remake = "tokenize it with --fresh" if "sections" in findings else "build it with --overwrite"
        raise DamagedError(f"{findings['url']} is damaged. Copy it again, or {remake}.{lines}")


def examine(url: Location) -> Findings:
    """Check what `verify` checks, but return the problems instead of raising them."""
    may_fork = has_one_thread()
    if is_store(storage.absolute(url)):
        return _examine_store(os.fspath(url))
    folder = storage.absolute(url)
    manifest, is_intact = manifests.load_unchecked(folder)
    dataset = OpenDataset(folder, manifest)
    problems = list(_side_problems(folder, manifest))
    with _executor_for(dataset, may_fork) as executor:
        for name in manifest.splits:
            problems += _split_problems(executor, dataset, name)
    if problems:
        dataset.refuse_if_replaced()
    elif manifest.xxh3 is None:
        problems += [(MANIFEST, fault) for fault in contradictions(dataset)]
    if not is_intact and MANIFEST not in dict(problems):
        problems.append((MANIFEST, "it fails its checksum"))
    return {
        "url": redact(os.fspath(url)),
        "ok": not problems,
        "shards": len(manifest.shards),
        "samples": sum(split.samples for split in manifest.splits.values()),
        "problems": [{"file": file, "problem": problem} for file, problem in problems],
    }


def _executor_for(dataset: OpenDataset, may_fork: bool) -> Executor:
    """A process for each core, unless starting them would take longer than the work."""
    is_large = sum(shard.bytes for shard in dataset.manifest.shards) >= LEAST_SHARED_BYTES
    if not is_large or dataset.url.startswith("memory://"):
        return InProcess()
    workers = usable_workers(_WORKER_BYTES)
    return Processes(workers if storage.is_local(dataset.url) else max(workers, _LEAST_REMOTE_READERS), may_fork)


def _examine_store(url: str) -> Findings:
    store = OpenStore.at(storage.absolute(url), url)
    problems = [*stores.problems(store), *_unreadable_notes(store.url)]
    return {
        "url": redact(url),
        "ok": not problems,
        "shards": 0,
        "samples": 0,
        "sections": len(store.tokens),
        "documents": store.manifest.counts.documents,
        "problems": [{"file": file, "problem": problem} for file, problem in problems],
    }


def _split_problems(executor: Executor, dataset: OpenDataset, name: str) -> list[tuple[str, str]]:
    """Each bad shard and its fault. If all are sound, the counts in which they differ from the manifest."""
    if fault := dataset.fault_of(name):
        return [(MANIFEST, fault)]
    split = dataset.split(name)
    shared = executor.share((dataset.manifest, split))
    by_shard = dict(executor.run(partial(_shard_task, shared, number) for number in range(len(split.shards))))
    outcomes = [by_shard[number] for number in range(len(split.shards))]
    if faults := [(shard.name, fault) for shard, fault in zip(split.shards, outcomes) if isinstance(fault, str)]:
        return faults
    counts = sum((outcome for outcome in outcomes if not isinstance(outcome, str)), Counter[str]())
    stated = dataset.manifest.splits[name].tokens
    return [
        (MANIFEST, f"{name} has {counts[what]:,} {split.layout.unit} {what}, not as it says")
        for what in ("written", "padding", "trained")
        if counts[what] != getattr(stated, what)
    ]


def _side_problems(folder: str, manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Each file and fault outside the listed shards: in the ledger, provenance, lists, tokenizer and stray shards."""
    ledgers = [manifest.ledger.tokens, *(split.tokens for split in manifest.splits.values())]
    if not (manifest.ledger.documents.balances and all(ledger.balances for ledger in ledgers)):
        yield MANIFEST, "its ledger does not balance"
    yield from provenance.problems(folder, manifest, thorough=True)
    yield from lists.problems(folder, manifest)
    yield from _unreadable_notes(folder)
    tokenizer_files = manifest.tokenizer.files if manifest.tokenizer else {}
    for name, expected in tokenizer_files.items():
        data = storage.read_if_there(storage.join(folder, f"{TOKENIZER_FOLDER}/{name}"))
        if data is None or hashlib.sha256(data).hexdigest() != expected:
            yield f"{TOKENIZER_FOLDER}/{name}", "it is missing" if data is None else "it fails its checksum"
    if not storage.is_http(folder):
        listed = {shard.name for split in manifest.splits.values() for shard in split.shards}
        patterns = {_without_number(name) for name in listed}
        folders = {posixpath.dirname(name) for name in listed}
        present = {posixpath.join(own, name) for own in folders for name in storage.children(storage.join(folder, own))}
        for name in sorted(present - listed):
            if _without_number(name) in patterns:
                yield name, "it is not in the manifest, but a glob would read it as a shard"


def _unreadable_notes(folder: str) -> Iterator[tuple[str, str]]:
    """The files that have no checksum, since readers do not need them, if they are there and are not JSON."""
    for name in (CLAIM, RUN):
        data = storage.read_if_there(storage.join(folder, name))
        try:
            msgspec.json.decode(b"{}" if data is None else data)
        except (msgspec.DecodeError, UnicodeDecodeError):
            yield name, "it is not JSON. Readers do not need it, so it may be removed"


def _without_number(name: str) -> str:
    """A shard's name without its number, which is the last run of digits if that has six or more."""
    return re.sub(r"\d{6,}(?=\D*$)", "", name)


def _shard_task(shared: Shared[tuple[Manifest, StoredSplit]], number: int) -> list[Counter[str] | str]:
    return [_examine_shard(*shared.get(), number)]


def _examine_shard(manifest: Manifest, split: StoredSplit, number: int) -> Counter[str] | str:
    """The shard's counts of tokens, or what is wrong with it."""
    counts = Counter[str]()
    try:
        for samples in manifest.container.read_shard(split, number):
            counts += _count_samples(samples, split.layout, manifest.tokenizer)
    except NotFoundError:
        return "it is missing"
    except DamagedError as error:
        return error.fault
    except BadData as fault:
        return str(fault)
    return counts


def _count_samples(samples: Rows, layout: Layout, tokenizer: TokenizerInfo | None) -> Counter[str]:
    ids = samples.columns[IDS]
    if layout.kind.holds_tokens and tokenizer and len(ids) and ids.max() >= tokenizer.vocab_size:
        raise BadData(f"it holds the id {ids.max()}, but the tokenizer's highest is {tokenizer.vocab_size - 1}")
    layout.kind.check(samples)
    return Counter(layout.kind.count(samples, layout)._asdict())
