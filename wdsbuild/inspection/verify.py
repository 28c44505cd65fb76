"""`wdsbuild verify`: reads every byte of a dataset, and checks it against the manifest."""

import hashlib
import os
import posixpath
import re
import shlex
import tomllib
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
from wdsbuild.dataset.claim import Claim, read_claim
from wdsbuild.dataset.manifest import CLAIM, MANIFEST, RUN, TOKENIZER_FOLDER, Manifest, TokenizerInfo, TokenLedger
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance import index as provenance
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import BadData, DamagedError, Error, NotFoundError, masked, redact
from wdsbuild.execution.executor import Executor, InProcess, Shared
from wdsbuild.execution.machine import has_one_thread, usable_workers
from wdsbuild.execution.processes import Processes
from wdsbuild.execution.progress import BYTES, Progress
from wdsbuild.inspection import stores
from wdsbuild.options.keywords import Location
from wdsbuild.options.table import TRAIN
from wdsbuild.pipeline.config import RECIPE
from wdsbuild.read.find.ours import is_store
from wdsbuild.rows import IDS, Rows
from wdsbuild.store.manifest import OpenStore

LEAST_SHARED_BYTES = 8 << 20
_WORKER_BYTES = 200 << 20
_LEAST_REMOTE_READERS = 4


class FileProblem(TypedDict):
    file: str
    problem: str


class VerifyResult(TypedDict):
    """How many shards and samples a dataset has, and what is wrong with it."""

    url: str
    ok: bool
    shards: int
    samples: int
    problems: list[FileProblem]
    sections: NotRequired[int]
    documents: NotRequired[int]
    """These two are given for a token store, which has no shards or samples."""


def verify(url: Location) -> VerifyResult:
    """Check every checksum, count, id and list, and raise an Error that names each bad file.

    Returns a dict, which for a dataset has `url`, `ok`, `shards`, `samples` and `problems`.

    Args:
        url: a dataset or a token store.

    >>> import wdsbuild
    >>> _ = wdsbuild.build(iter(["abc", "def"]), "data", tokenizer="bytes", seq_len=4, validation_frac=0, quiet=True)
    >>> wdsbuild.verify("data")
    {'url': 'data', 'ok': True, 'shards': 1, 'samples': 2, 'problems': []}
    """
    result = examine(url)
    raise_if_damaged(result)
    return result


def raise_if_damaged(result: VerifyResult) -> None:
    if not result["ok"]:
        lines = "".join(f"\n  {problem['file']}: {problem['problem']}" for problem in result["problems"])
        if all(problem["problem"].endswith(lists.REMEDY) for problem in result["problems"]):
            raise DamagedError(
                f"The shards of {result['url']} are whole, but its lists of them are wrong. Run `wdsbuild index "
                f"{shlex.quote(result['url'])}`, with --url-prefix if the trainer sees the folder elsewhere.{lines}"
            )
        remake = "tokenize it with --fresh" if "sections" in result else "build it with --overwrite"
        raise DamagedError(f"{result['url']} is damaged. Copy it again, or {remake}.{lines}")


def examine(url: Location, quiet: bool = True) -> VerifyResult:
    """Check what `verify` checks, but return the problems instead of raising them."""
    may_fork = has_one_thread()
    progress = Progress(quiet)
    if is_store(storage.absolute(url)):
        return _examine_store(os.fspath(url), progress)
    folder = storage.absolute(url)
    manifest, is_intact = manifests.load_unchecked(folder)
    dataset = OpenDataset(folder, manifest)
    with progress.activity("verifying provenance"):
        problems = list(_side_problems(folder, manifest))
    size = sum(shard.bytes for shard in manifest.shards)
    with _executor_for(dataset, may_fork) as executor, progress.activity("verifying shards", size, BYTES):
        for name in manifest.splits:
            problems += _split_problems(executor, dataset, name, progress)
    if problems:
        dataset.refuse_if_replaced()
    elif manifest.xxh3 is None:
        problems += [(MANIFEST, fault) for fault in _inconsistencies(dataset)]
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


def _examine_store(url: str, progress: Progress) -> VerifyResult:
    store = OpenStore.at(storage.absolute(url), url)
    with progress.activity("verifying", store.manifest.sections.bytes, BYTES):
        problems = [*stores.problems(store, progress.advance), *_unreadable_notes(store.url)]
    return {
        "url": redact(url),
        "ok": not problems,
        "shards": 0,
        "samples": 0,
        "sections": len(store.tokens),
        "documents": store.manifest.counts.documents,
        "problems": [{"file": file, "problem": problem} for file, problem in problems],
    }


def _split_problems(executor: Executor, dataset: OpenDataset, name: str, progress: Progress) -> list[tuple[str, str]]:
    """Each bad shard and its fault. If all are sound, the counts in which they differ from the manifest."""
    if fault := dataset.fault_of(name):
        return [(MANIFEST, fault)]
    split = dataset.split(name)
    shared = executor.share((dataset.manifest, split))
    by_shard = {}
    for number, outcome in executor.run(partial(_shard_task, shared, number) for number in range(len(split.shards))):
        by_shard[number] = outcome
        progress.advance(split.shards[number].bytes)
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
    """The files that have no checksum, since readers do not need them, if they are there and cannot be parsed."""
    for name in (CLAIM, RUN):
        data = storage.read_if_there(storage.join(folder, name))
        try:
            msgspec.json.decode(b"{}" if data is None else data)
        except (msgspec.DecodeError, UnicodeDecodeError):
            yield name, "it is not JSON. Readers do not need it, so it may be removed"
    try:
        tomllib.loads((storage.read_if_there(storage.join(folder, RECIPE)) or b"").decode("utf-8-sig"))
    except ValueError:
        yield RECIPE, "it is not TOML. Readers do not need it, so it may be removed"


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


# A manifest of release 1.0 has no checksum, so `verify` compares its values with each other and with other files.


def _inconsistencies(dataset: OpenDataset) -> Iterator[str]:
    """Each fault of the manifest of a dataset whose other files are whole."""
    manifest = dataset.manifest
    claim = read_claim(dataset.url)
    yield from _in_totals(manifest)
    if claim:
        yield from _with_claim(manifest, claim)
    if manifest.tokenizer:
        yield from _with_tokenizer(dataset, manifest.tokenizer, checks_ids=claim is None)
    for shard in manifest.shards:
        entry = storage.stat(storage.join(dataset.url, shard.name))
        if entry and entry.size not in (None, shard.bytes):
            yield f"{shard.name} has {entry.size:,} bytes, not as it says"


def _in_totals(manifest: Manifest) -> Iterator[str]:
    tokens = TokenLedger()
    for split in manifest.splits.values():
        if split.subset_of is None and split.layout.kind.in_ledger:
            tokens.add(split.tokens)
    documents = sum(split.documents or 0 for split in manifest.splits.values())
    if tokens != manifest.ledger.tokens or documents != manifest.ledger.documents.kept:
        yield "its splits do not add up to its ledger"
    if manifest.sources and sum(source.samples for source in manifest.sources) != manifest.splits[TRAIN].samples:
        yield "its sources do not add up to its train samples"


def _with_claim(manifest: Manifest, claim: Claim) -> Iterator[str]:
    for name, value in claim.recipe.items():
        if name in manifest.recipe and masked(manifest.recipe[name]) != masked(value):
            yield f"its recipe has another {name} than {CLAIM}"
    if info := manifest.tokenizer:
        stated = {name: getattr(info, name) for name in ("fingerprint", "bos_id", "eos_id", "pad_id", "engine")}
        for (name, value), claimed in zip(stated.items(), [*(claim.tokenizer or "").split(), claim.engine]):
            if str(value) != claimed:
                yield f"its tokenizer has {name}={value}, but {CLAIM} has {claimed}"


def _with_tokenizer(dataset: OpenDataset, info: TokenizerInfo, checks_ids: bool) -> Iterator[str]:
    files = {name: storage.read(storage.join(dataset.url, f"{TOKENIZER_FOLDER}/{name}")) for name in info.files}
    recipe = dataset.manifest.recipe
    bos, eos = ("none", "none") if recipe.get("chat") else (recipe.get("bos"), recipe.get("eos"))
    try:
        tokenizer = Tokenizer.from_files(info.name, files, bos=bos, eos=eos, engine="tokenizers")
    except Error:
        return  # Only release 1.0 took these files, so they show nothing.
    for name in ("vocab_size", "bos_id", "eos_id", "pad_id") if checks_ids else ("vocab_size",):
        if getattr(info, name) != getattr(tokenizer, name):
            yield f"its tokenizer has {name}={getattr(info, name)}, but its files give {getattr(tokenizer, name)}"
