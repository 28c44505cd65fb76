"""The manifest of a dataset or a store, or an estimate, in a few lines."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from wdsbuild.curate.benchmark import BenchmarkCounts
from wdsbuild.curate.clean.table import CLEANERS, LANGUAGE
from wdsbuild.dataset.manifest import TOP_MATCHES, Curation, Manifest, TokenizerInfo, curation_options
from wdsbuild.errors import human_bytes, listing, printable, redact
from wdsbuild.read import remarks
from wdsbuild.read.documents import FILTERED
from wdsbuild.store.manifest import StoreManifest
from wdsbuild.terminal import one_line

_SHOWN_INPUTS = 4
_SHOWN_MATCHES = 3
_SHOWN_LANGUAGES = 5
_SHOWN_RULES = 25


def of_build(built: Mapping[str, object], out: str, inputs: Sequence[str], url_prefix: str | None) -> str:
    """What a build prints when it ends. `built` is its manifest, and `inputs` names what it read."""
    manifest = msgspec.convert(built, Manifest)
    loading = "\n".join(f"  {line}" for line in manifest.loading_lines(redact(url_prefix or out)))
    return printable(f"\n{of_manifest(manifest, out, inputs)}\n\nLoad it with:\n{loading}")


def of_manifest(manifest: Manifest, url: str, inputs: Sequence[str] = ()) -> str:
    """The splits, and what became of every document and token."""
    unit = unit_of(manifest)
    documents = manifest.ledger.documents
    tokens = manifest.ledger.tokens
    padding = f" + {tokens.padding:,} padding" if tokens.padding else ""
    repeated = f" + {tokens.repeated:,} repeated" if tokens.repeated else ""
    lines = [
        f"{redact(url)}: {headline(manifest)}",
        *table(split_rows(manifest)),
        *_input_line(inputs),
        f"documents: {documents.read:,} read = {documents.kept:,} kept + {by_reason(documents.skipped, 'skipped')}",
        *filtered_lines(documents.skipped, manifest.ledger.filtered),
        f"{unit}: {tokens.made:,} made{padding}{repeated} = {tokens.written:,} written + "
        + by_reason(tokens.dropped, "dropped"),
        *([marks(manifest.tokenizer)] if manifest.tokenizer and not manifest.recipe.get("chat") else []),
        *(entry.line for entry in manifest.curation),
        *(f"note: {note}" for note in notes(manifest)),
        *(table(source_rows(manifest)) if manifest.sources else ()),
    ]
    return printable("\n".join(lines))


def _input_line(inputs: Sequence[str]) -> list[str]:
    return [f"input: {listing(inputs, _SHOWN_INPUTS)}"] if inputs else []


def of_estimate(estimate: Mapping[str, Any]) -> str:
    """What a dry run prints. `estimate` is the JSON object that `build` returns for one."""
    rows = [["split", "samples", "tokens", "shards", "size"]]
    for name, split in estimate["splits"].items():
        counts = [f"{split[key]:,}" for key in ("samples", "tokens", "shards")]
        rows.append([name, *counts, human_bytes(split["bytes"])])
    basis = f"Estimated from {human_bytes(estimate['sampled_bytes'])} of the input, before any document is compared."
    mix = [["source", "weight", "tokens available", "tokens used", "epochs"]]
    for source in estimate["sources"]:
        tokens = [f"{source[key]:,}" for key in ("tokens_available", "tokens_used")]
        mix.append([source["name"], f"{source['weight']:.1%}", *tokens, f"{source['epochs']:.2f}"])
    lines = [
        "Planned from all of the input. The counts are exact, and the sizes estimated." if estimate["exact"] else basis,
        *table(rows),
        *(table(mix) if estimate["sources"] else ()),
        f"documents: {estimate['documents']:,}",
        f"tokens: {estimate['tokens']:,}",
        f"output: {human_bytes(estimate['output_bytes'])}",
        f"work space: {human_bytes(estimate['work_bytes'])}",
    ]
    return printable("\n".join(lines))


def unit_of(manifest: Manifest) -> str:
    """What the ledger counts: tokens, characters or bytes. Raw splits do not decide it."""
    return next((split.layout.unit for split in manifest.splits.values() if split.layout.kind.in_ledger), "bytes")


def headline(manifest: Manifest) -> str:
    """The tokenizer, the sample length and the packing, in one line."""
    recipe = manifest.recipe
    tokenizer = manifest.tokenizer
    if tokenizer is None:
        return f"text, {recipe['seq_len']:,} characters a sample" if recipe["concat_text"] else "a text a sample"
    length = "a document" if recipe["pack"] == "none" else f"{recipe['seq_len']:,} tokens"
    if recipe.get("preference"):
        length = "a preference pair"
    return f"{tokenizer.name}, {length} a sample, packed {recipe['pack']}"


def marks(tokenizer: TokenizerInfo) -> str:
    """The tokens that start and end each document."""

    def described(token: str | None, id: int | None) -> str:
        if id is None:
            return "none"
        return f"id {id}" if token is None else f"{token!r} (id {id})"

    return f"EOS: {described(tokenizer.eos, tokenizer.eos_id)}; BOS: {described(tokenizer.bos, tokenizer.bos_id)}"


def split_rows(manifest: Manifest) -> list[list[str]]:
    unit = unit_of(manifest)
    rows = [["split", "documents", "samples", unit, "shards", "size"]]
    for name, split in manifest.splits.items():
        rows.append(
            [
                name,
                f"of {split.subset_of}" if split.documents is None else f"{split.documents:,}",
                f"{split.samples:,}",
                f"{split.tokens.written:,}" if split.layout.kind.in_ledger else "raw",
                f"{len(split.shards):,}",
                human_bytes(sum(shard.bytes for shard in split.shards)),
            ]
        )
    return rows


def source_rows(manifest: Manifest) -> list[list[str]]:
    rows = [
        [s.name, f"{s.weight:.1%}", f"{s.share:.1%}", f"{s.samples:,}", f"{s.epochs:.2f}"] for s in manifest.sources
    ]
    share = "share of the files" if manifest.container.trainer_mixes else "share"
    return [["source", "weight", share, "samples", "epochs"], *rows]


def notes(manifest: Manifest) -> list[str]:
    """A remark for each unusual count that is not zero."""
    totals = manifest.ledger
    tokens = totals.tokens
    masked = tokens.written - tokens.padding - tokens.trained
    counts = [
        (tokens.trained if masked else 0, f"tokens trained, {masked:,} masked"),
        (totals.documents.truncated, "documents were cut short"),
    ]
    own = [f"{count:,} {what}" for count, what in counts if count]
    own += remarks.summary_lines(totals.remarks)
    own += benchmark_notes(totals.benchmarks, totals.top_matches)
    return own + reading_notes(totals.unknown_tokens, totals.surrogates_replaced, totals.bad_files, totals.passed_over)


def benchmark_notes(benchmarks: Sequence[BenchmarkCounts], top_matches: Mapping[str, int]) -> list[str]:
    looked_for = [
        f"the benchmark {one.name} has {one.items:,} items, of which {one.too_short:,} are too short to look for"
        for one in benchmarks
    ]
    top = list(top_matches.items())[:_SHOWN_MATCHES]
    return looked_for + [f"{count:,} contaminated by {item}" for item, count in top]


def reading_notes(unknown_tokens: int, surrogates: int, bad_files: int, passed_over: int) -> list[str]:
    counts = [
        (unknown_tokens, "token is", "tokens are", "the unknown token"),
        (surrogates, "lone surrogate", "lone surrogates", "became U+FFFD"),
        (bad_files, "bad file was", "bad files were", "left, whole or in part"),
        (passed_over, "file was", "files were", "passed over"),
    ]
    return [f"{count:,} {one if count == 1 else several} {what}" for count, one, several, what in counts if count]


def by_reason(counts: Mapping[str, int], verb: str) -> str:
    reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items())
    return f"{sum(counts.values()):,} {verb}" + (f" ({reasons})" if reasons else "")


def filtered_lines(skipped: Mapping[str, int], details: Mapping[str, int]) -> list[str]:
    """A line for each rule that dropped records. `skipped` counts the records by fate."""
    rules = filtered_by_rule(skipped.get(FILTERED, 0), details) if details else {}
    return table([[one_line(rule), f"{count:,}"] for rule, count in rules.items()])


def filtered_by_rule(total: int, details: Mapping[str, int]) -> dict[str, int]:
    """The `total` filtered records by their details: step by step, and the commonest of each step first.

    >>> filtered_by_rule(9, {"--transform f: spam": 1, "language: de": 2, "language: fr": 5})
    {'language: fr': 5, 'language: de': 2, '--transform f: spam': 1, 'filtered otherwise': 1}
    """
    by_step: dict[str, Counter[str]] = {}
    for detail, count in sorted(details.items()):
        by_step.setdefault(detail.partition(": ")[0], Counter())[detail] = count
    order = ["--where", *CLEANERS, "--transform"]

    def place(step: str) -> int:
        name = step.partition(" ")[0]
        return order.index(name) if name in order else -1

    rules: dict[str, int] = {}
    for step in sorted(by_step, key=place):
        most = _SHOWN_LANGUAGES if step == LANGUAGE else _SHOWN_RULES
        ranked = by_step[step].most_common()
        rules |= dict(ranked[:most])
        if others := ranked[most:]:
            rules[f"{step}: {len(others):,} more"] = sum(count for _, count in others)
    if rest := total - sum(details.values()):
        rules["filtered otherwise" if details else FILTERED] = rest
    return rules


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Indented lines, with the first column aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = []
    for name, *cells in rows:
        aligned = [cell.rjust(width) for cell, width in zip(cells, widths[1:])]
        lines.append("  " + "  ".join([name.ljust(widths[0]), *aligned]))
    return lines


# A store's manifest in a few lines.


def of_tokenize(made: Mapping[str, object], out: str, inputs: Sequence[str]) -> str:
    """What `tokenize` prints when it ends. `made` is the store's manifest."""
    manifest = msgspec.convert(made, StoreManifest)
    flag = " --near-dedup" if manifest.options.get("near_dedup") else ""
    command = f"wdsbuild build {shlex.quote(redact(out))} --out DIR{flag}"
    return printable(f"\n{of_store(manifest, out, inputs)}\n\nBuild from it with:\n  {command}")


def of_store(manifest: StoreManifest, url: str, inputs: Sequence[str] = ()) -> str:
    counts = manifest.counts
    sections = manifest.sections
    skipped = by_reason(counts.tally.skipped, "skipped")
    lines = [
        f"{redact(url)}: {store_headline(manifest)}",
        *_input_line(inputs),
        f"documents: {counts.tally.read:,} read = {counts.documents:,} kept + {skipped}",
        *filtered_lines(counts.tally.skipped, counts.tally.filtered),
        f"tokens: {counts.tokens:,}",
        f"size: {human_bytes(sections.bytes)} in {sections.count:,} section{'' if sections.count == 1 else 's'}",
        *([] if manifest.options["chat"] else [marks(manifest.tokenizer)]),
        *store_curation(manifest),
        *(f"note: {note}" for note in store_notes(manifest)),
    ]
    return printable("\n".join(lines))


def store_headline(manifest: StoreManifest) -> str:
    return f"a token store of {manifest.tokenizer.name}, split seed {manifest.options['split_seed']}"


def store_curation(manifest: StoreManifest) -> list[str]:
    """A line, if there was any."""
    options = curation_options(manifest.options)
    return [Curation(None, None, options).line] if options else []


def store_notes(manifest: StoreManifest) -> list[str]:
    """A remark for each unusual count that is not zero."""
    tally = manifest.counts.tally
    own = benchmark_notes([manifest.benchmark] if manifest.benchmark else [], tally.top_matches(TOP_MATCHES))
    own += remarks.summary_lines(tally.remarks)
    if manifest.options.get("near_dedup"):
        own.append("it has signatures, so a build can take --near-dedup")
    return own + reading_notes(manifest.counts.unknown_tokens, tally.surrogates, tally.bad_files, tally.passed_over)
