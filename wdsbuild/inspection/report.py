"""`wdsbuild report`: one web page with no script and no link to anything outside it."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import partial
from typing import NamedTuple

import jinja2
import msgspec
import numpy as np

from wdsbuild import storage
from wdsbuild.dataset import manifest as manifests
from wdsbuild.dataset.manifest import RUN, TOP_MATCHES, Split
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.dataset.provenance.funnel import FUNNEL, Example, Excerpt, Funnel
from wdsbuild.dataset.provenance.funnel import load as load_funnels
from wdsbuild.dataset.publish import load_inputs
from wdsbuild.errors import BadData, DamagedError, UsageError, human_bytes, masked, printable, redact
from wdsbuild.inspection import stores, summary
from wdsbuild.inspection.distribution import Bin, Weighted, distribution
from wdsbuild.inspection.dropped import text_of
from wdsbuild.inspection.inspect import DecodedSample, SampleDecoder
from wdsbuild.inspection.population import DatasetPopulation, Population, StorePopulation
from wdsbuild.read.attributes import TEXT
from wdsbuild.read.documents import FILTERED, Origin
from wdsbuild.read.find.ours import is_store
from wdsbuild.read.places import InputLocations, Unreachable, records_at
from wdsbuild.store.manifest import OpenStore
from wdsbuild.terminal import one_line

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
        distributions=_distributions(DatasetPopulation(dataset, folder)) if manifest.provenance_version else [],
        samples=_samples(dataset, decoder),
    )


def _render_store(store: OpenStore) -> str:
    counts = store.manifest.counts
    fates = dict(counts.tally.skipped)
    rules = summary.filtered_by_rule(fates.pop(FILTERED), counts.tally.filtered) if counts.tally.filtered else {}
    skipped = _labelled("skipped", fates) | rules
    numbers = sorted({counts.documents * index // _SAMPLES_PER_SPLIT for index in range(_SAMPLES_PER_SPLIT)})
    return _template("store.html.jinja").render(
        name=storage.basename(store.url),
        headline=summary.store_headline(store.manifest),
        manifest=store.manifest,
        notes=summary.store_notes(store.manifest),
        curation=summary.store_curation(store.manifest),
        record_flow=_flow_rows(("kept", {"kept": counts.documents}), ("lost", skipped)),
        matches=counts.tally.top_matches(TOP_MATCHES),
        lengths=_length_bars(counts.length_histogram),
        distributions=_distributions(StorePopulation([store], store.url)),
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


# Each attribute's distribution, kept beside dropped.


_MOST_TEXTS = 12
_MOST_RECORDS = 5_000_000
"""Of more records than this, evenly spaced parts are counted."""


class _DistributionRow(NamedTuple):
    """The percentages are of the row that has the most records."""

    label: str
    kept: int
    dropped: int
    kept_percent: float
    dropped_percent: float


class _Distribution(NamedTuple):
    name: str
    rows: list[_DistributionRow]
    counted: int
    total: int
    """How many records the rows count, and how many there are."""


def _distributions(population: Population) -> list[_Distribution]:
    stride = math.ceil(population.total_records / _MOST_RECORDS) or 1

    def read(name: str) -> Iterator[Weighted]:
        for values, is_kept in population.records(name, stride):
            yield Weighted(values, np.stack([np.ones(len(values), np.int64), is_kept]))

    shown = []
    for name, kind in population.attributes.items():
        bins = distribution(partial(read, name), kind, _MOST_TEXTS)
        counts = [row for one in bins for row in _kept_and_dropped(one, kind)]
        sizes = [kept + dropped for _, kept, dropped in counts]
        scale = 100 / max(sizes, default=1)
        rows = [_DistributionRow(label, kept, lost, scale * kept, scale * lost) for label, kept, lost in counts]
        shown.append(_Distribution(name, rows, sum(sizes), population.total_records))
    return shown


def _kept_and_dropped(one: Bin, kind: str) -> list[tuple[str, int, int]]:
    """The rows for a bin. A record that was dropped as it was read leaves the text of no field behind."""
    records, kept = one.counts
    label = one_line(one._replace(value=masked(one.value)).label)
    if kind == TEXT and one.kind == "null":
        return [row for row in ((label, kept, 0), ("(not recorded)", 0, records - kept)) if any(row[1:])]
    return [(label, kept, records - kept)]


# What the report shows of each source's funnel.


_EXCERPT_CHARACTERS = 600
_MOST_BYTES = 256 << 20
"""How far into a file an example is looked for."""

_STAGES = (
    "not_a_response", "revisit", "http_status", "content_type", "too_large", "truncated", "undecodable", "too_complex",
    "no_text",
    "bad_record", "filtered", "missing", "null", "empty", "too_short", "contaminated", "over_limit", "no_tokens",
    "too_long", "nothing_to_train", "duplicate", "in_other_split", "near_duplicate", "trained_before", "excluded",
    "held_out_before", "not_sampled",
)  # fmt: skip
"""The reasons, in the order in which a build applies them."""

Marked = list[tuple[str, bool]]
"""A text in stretches, each with whether the text beside it lacks that."""


class Stage(NamedTuple):
    reason: str
    dropped: int
    left: int
    dropped_percent: float
    left_percent: float


class ExampleView(NamedTuple):
    """An example. `original` is empty unless it is a copy."""

    origin: str
    detail: str | None
    text: Marked
    original: Marked
    unreachable: str | None
    """Why a text is not shown."""


class FunnelView(NamedTuple):
    source: str
    read: int
    stages: list[Stage]
    examples: dict[str, list[ExampleView]]


_Texts = Mapping[str, str | Unreachable]
"""The starts of records, by their origins."""


def shown_funnels(
    funnels: Sequence[Funnel], inputs: Sequence[Sequence[InputLocations]], decode: Callable[[Sequence[int]], str]
) -> list[FunnelView]:
    """`inputs` says where the inputs of each source lay. The texts of the examples are read from there."""
    shown = []
    for number, funnel in enumerate(funnels):
        examples = [example for fate in funnel.fates.values() for example in fate.examples]
        own = _read([one.origin for one in examples], inputs[number] if number < len(inputs) else [])
        # A copy's original may be in any source.
        everywhere = [located for source in inputs for located in source] if all(inputs) else []
        originals = _read([one.detail for one in examples if one.is_copy and one.detail], everywhere)
        shown.append(_funnel_view(funnel, partial(_example_view, own, originals, decode)))
    return shown


def _read(origins: Sequence[str], inputs: Sequence[InputLocations]) -> _Texts:
    places = {}
    for origin in origins:
        file, _, number = origin.rpartition(", record ")
        places[origin] = Origin(file, int(number)) if number.isdecimal() else Origin("", 0)
    found = records_at(inputs, places.values(), _MOST_BYTES)
    return {origin: _start_of(text_of(found[place], inputs)) for origin, place in places.items()}


def _start_of(text: str | Unreachable) -> str | Unreachable:
    return text if isinstance(text, Unreachable) else redact(text[:_EXCERPT_CHARACTERS])


def _funnel_view(funnel: Funnel, show: Callable[[Example], ExampleView]) -> FunnelView:
    read = left = sum(fate.records for fate in funnel.fates.values())
    reasons = [
        reason for reason in dict.fromkeys([*_STAGES, *funnel.fates]) if reason in funnel.fates.keys() - {"kept"}
    ]
    stages = []
    examples = {}
    for reason in reasons:
        fate = funnel.fates[reason]
        label = reason.replace("_", " ")
        rules = summary.filtered_by_rule(fate.records, fate.details) if fate.details else {label: fate.records}
        for rule, dropped in rules.items():
            left -= dropped
            stages.append(Stage(rule, dropped, left, 100 * dropped / read, 100 * left / read))
        if fate.examples:
            # Filtered records come rule by rule.
            ordered = sorted(fate.examples, key=lambda one: one.detail or "") if fate.details else fate.examples
            examples[label] = list(map(show, ordered))
    return FunnelView(funnel.source, read, stages, examples)


def _example_view(
    own: _Texts, originals: _Texts, decode: Callable[[Sequence[int]], str], example: Example
) -> ExampleView:
    def stored(excerpt: Excerpt | None) -> str | None:
        return decode(excerpt) if isinstance(excerpt, list) else excerpt

    text = stored(example.excerpt) or own[example.origin]
    original = originals[example.detail] if example.is_copy and example.detail else stored(example.original)
    if isinstance(text, Unreachable):
        return ExampleView(example.origin, example.detail, [], [], f"Its text cannot be shown: {text.why}")
    if isinstance(original, str):
        return ExampleView(example.origin, example.detail, *_compared(text, original), None)
    why = f"The text that it matched cannot be shown: {original.why}" if original else None
    return ExampleView(example.origin, example.detail, [(text, False)] if text else [], [], why)


def _compared(one: str, other: str) -> tuple[Marked, Marked]:
    """Both texts, with their differences marked.

    >>> _compared("a red fox", "a fox")
    ([('a ', False), ('red ', True), ('fox', False)], [('a ', False), ('', True), ('fox', False)])
    """
    ours, theirs = (re.findall(r"[A-Za-z0-9]+ ?|.", text, re.DOTALL) for text in (one, other))
    changes = SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes()
    return (
        [("".join(ours[start:stop]), kind != "equal") for kind, start, stop, _, _ in changes],
        [("".join(theirs[start:stop]), kind != "equal") for kind, _, _, start, stop in changes],
    )
