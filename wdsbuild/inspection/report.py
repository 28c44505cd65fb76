"""`wdsbuild report`: one web page with no script and no link to anything outside it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jinja2
import msgspec

from wdsbuild import storage
from wdsbuild.dataset import manifest as manifests
from wdsbuild.dataset.ledger import TOP_MATCHES
from wdsbuild.dataset.manifest import RUN, Split
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance.funnel import FUNNEL, Funnel
from wdsbuild.dataset.provenance.funnel import load as load_funnels
from wdsbuild.dataset.run import load_inputs
from wdsbuild.errors import BadData, DamagedError, UsageError, human_bytes, printable
from wdsbuild.inputs.find.ours import is_store
from wdsbuild.inspection import store_summary, stores, summary
from wdsbuild.inspection.funnels import shown_funnels
from wdsbuild.inspection.inspect import DecodedSample, SampleDecoder
from wdsbuild.store.opened import OpenStore

_SAMPLES_PER_SPLIT = 3
_STRETCH_CHARACTERS = 4000
_MOST_BARS = 128


class _Timings(msgspec.Struct):
    """What the page shows of a build's run file."""

    seconds: float
    tokens_per_second: float
    workers: int
    stage_seconds: dict[str, float]
    shard_seconds: dict[str, float]


class _FlowRow(NamedTuple):
    """A row of a table of where the documents or tokens went. `kind` is its CSS class."""

    kind: str
    label: str
    amount: int
    percent: float


class _Bar(NamedTuple):
    """A bar of a chart. `title` is its tooltip, and `percent` its height against the tallest."""

    label: str
    title: str
    percent: float


def write_report(url: str, out: str) -> None:
    if not out.lower().endswith((".html", ".htm")):
        raise UsageError(f"The report is a web page, so --out should end in .html, unlike {out}.")
    storage.write(storage.absolute(out), render(storage.absolute(url)).encode())


def render(folder: str) -> str:
    """The page for the dataset or the token store in `folder`."""
    if is_store(folder):
        return _render_store(OpenStore.at(folder, folder))
    manifest = manifests.load(folder)
    dataset = OpenDataset(folder, manifest)
    decoder = SampleDecoder(dataset)
    run = _load_timings(folder)
    documents = manifest.ledger.documents
    tokens = manifest.ledger.tokens
    real = tokens.written - tokens.padding
    written = {"trained": tokens.trained, "masked": real - tokens.trained} if tokens.trained < real else {"text": real}
    kept = {name: split.documents for name, split in manifest.splits.items() if split.documents is not None}

    return _template("report.html.jinja").render(
        name=storage.basename(folder),
        headline=summary.headline(manifest),
        unit=summary.unit_of(manifest),
        manifest=manifest,
        run=run,
        size=sum(shard.bytes for split in manifest.splits.values() for shard in split.shards),
        notes=summary.notes(manifest),
        curation=[entry.line for entry in manifest.curation],
        split_rows=summary.split_rows(manifest),
        source_rows=summary.source_rows(manifest),
        document_flow=_flow_rows(("kept", kept), ("lost", _labelled("skipped", documents.skipped))),
        token_flow=_flow_rows(
            ("kept", written), ("padding", {"padding": tokens.padding}), ("lost", _labelled("dropped", tokens.dropped))
        ),
        lengths=_length_bars(manifest.ledger.length_histogram),
        shard_charts=[_shard_chart(name, split, run) for name, split in manifest.splits.items() if split.shards],
        funnels=shown_funnels(_load_funnels(folder), load_inputs(folder), decoder.text),
        samples=_samples(dataset, decoder),
    )


def _render_store(store: OpenStore) -> str:
    counts = store.manifest.counts
    skipped = _labelled("skipped", counts.tally.skipped)
    numbers = sorted({counts.documents * index // _SAMPLES_PER_SPLIT for index in range(_SAMPLES_PER_SPLIT)})
    return _template("store.html.jinja").render(
        name=storage.basename(store.url),
        headline=store_summary.store_headline(store.manifest),
        manifest=store.manifest,
        notes=store_summary.store_notes(store.manifest),
        curation=store_summary.store_curation(store.manifest),
        record_flow=_flow_rows(("kept", {"kept": counts.documents}), ("lost", skipped)),
        matches=counts.tally.top_matches(TOP_MATCHES),
        lengths=_length_bars(counts.length_histogram),
        documents=[(stores.title_of(one), one["stretches"]) for one in stores.decoded(store, numbers)],
    )


def _template(name: str) -> jinja2.Template:
    # Every value is escaped, and its control codes spelled out, on its way into the page.
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("wdsbuild.inspection", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,.0f}".format, "bytes": human_bytes, "shortened": _shortened}
    return environment.get_template(name)


def _load_timings(folder: str) -> _Timings | None:
    """None for a dataset that was copied without its timings."""
    try:
        return msgspec.json.decode(storage.read_if_there(storage.join(folder, RUN)) or b"", type=_Timings)
    except msgspec.DecodeError:
        return None


def _labelled(verb: str, counts: Mapping[str, int]) -> dict[str, int]:
    return {f"{verb}: {reason.replace('_', ' ')}": count for reason, count in counts.items()}


def _flow_rows(*groups: tuple[str, Mapping[str, int]]) -> list[_FlowRow]:
    """A row for each count. A group is a kind, and its counts by label."""
    total = sum(sum(counts.values()) for _, counts in groups) or 1
    return [
        _FlowRow(kind, label, count, 100 * count / total) for kind, counts in groups for label, count in counts.items()
    ]


def _bars(entries: list[tuple[str, str, float]]) -> list[_Bar]:
    """A bar for each label, title and value."""
    top = max((value for *_, value in entries), default=0) or 1
    return [_Bar(label, title, 100 * value / top) for label, title, value in entries]


def _length_bars(histogram: list[int]) -> list[_Bar]:
    """Entry n of `histogram` counts the lengths from 2**n up to 2**(n + 1). Empty entries at its start get no bar."""
    first = next((power for power, count in enumerate(histogram) if count), 0)
    entries: list[tuple[str, str, float]] = []
    for power, count in enumerate(histogram[first:], first):
        shortest = 2**power
        suffix = " KMG"[power // 10]
        label = f"{2 ** (power % 10)}{suffix}"
        entries.append((label, f"{shortest:,} to {2 * shortest - 1:,}: {count:,}", count))
    return _bars(entries)


def _shard_chart(name: str, split: Split, run: _Timings | None) -> dict[str, object]:
    """The sizes of a split's shards and the times that they took. Of many shards, evenly spaced ones are shown."""
    stride = math.ceil(len(split.shards) / _MOST_BARS)
    shown = split.shards[::stride]
    sizes = [shard.bytes for shard in split.shards]
    times = {shard.name: run.shard_seconds.get(shard.name, 0) for shard in split.shards} if run else {}
    return {
        "name": name if stride == 1 else f"{name} (one shard in {stride})",
        "sizes": _bars([("", f"{shard.name}: {human_bytes(shard.bytes)}", shard.bytes) for shard in shown]),
        "size_range": f"{human_bytes(min(sizes))} to {human_bytes(max(sizes))}",
        "times": _bars([("", f"{shard.name}: {times[shard.name]} s", times[shard.name]) for shard in shown if times]),
        "time_range": times and f"{min(times.values()):.2f} to {max(times.values()):.2f} s",
    }


def _load_funnels(folder: str) -> list[Funnel]:
    try:
        return load_funnels(folder)
    except BadData as fault:
        raise DamagedError(f"{storage.join(folder, FUNNEL)} is damaged: {fault}. Remove it.") from None


def _samples(dataset: OpenDataset, decoder: SampleDecoder) -> list[DecodedSample]:
    """A few evenly spaced samples of each split that is no subset of another."""
    samples = []
    for name, split in dataset.manifest.splits.items():
        if split.samples and not split.subset_of:
            stored = dataset.split(name)
            numbers = sorted({split.samples * index // _SAMPLES_PER_SPLIT for index in range(_SAMPLES_PER_SPLIT)})
            samples += [decoder.sample(stored, number) for number in numbers]
    return samples


def _shortened(text: str) -> str:
    if len(text) <= _STRETCH_CHARACTERS:
        return text
    half = _STRETCH_CHARACTERS // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"
