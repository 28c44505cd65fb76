"""A store's manifest in a few lines."""

import shlex
from collections.abc import Mapping

import msgspec

from wdsbuild import remarks
from wdsbuild.dataset.ledger import TOP_MATCHES
from wdsbuild.dataset.manifest import Curation, curation_options
from wdsbuild.errors import human_bytes, printable, redact
from wdsbuild.inspection import summary
from wdsbuild.store.manifest import StoreManifest


def of_tokenize(made: Mapping[str, object], out: str) -> str:
    """What `tokenize` prints when it ends. `made` is the store's manifest."""
    manifest = msgspec.convert(made, StoreManifest)
    flag = " --near-dedup" if manifest.options.get("near_dedup") else ""
    command = f"wdsbuild build {shlex.quote(redact(out))} --out DIR{flag}"
    return printable(f"\n{of_store(manifest, out)}\n\nBuild from it with:\n  {command}")


def of_store(manifest: StoreManifest, url: str) -> str:
    counts = manifest.counts
    sections = manifest.sections
    skipped = summary.by_reason(counts.tally.skipped, "skipped")
    lines = [
        f"{redact(url)}: {store_headline(manifest)}",
        f"documents: {counts.tally.read:,} read = {counts.documents:,} kept + {skipped}",
        f"tokens: {counts.tokens:,}",
        f"size: {human_bytes(sections.bytes)} in {sections.count:,} section{'' if sections.count == 1 else 's'}",
        *([] if manifest.options["chat"] else [summary.marks(manifest.tokenizer)]),
        *store_curation(manifest),
        *(f"note: {note}" for note in store_notes(manifest)),
    ]
    return printable("\n".join(lines))


def store_headline(manifest: StoreManifest) -> str:
    tokenizer = manifest.tokenizer
    engine = "" if tokenizer.engine == tokenizer.name else f" ({tokenizer.engine})"
    return f"a token store of {tokenizer.name}{engine}, split seed {manifest.options['split_seed']}"


def store_curation(manifest: StoreManifest) -> list[str]:
    """A line, if there was any."""
    options = curation_options(manifest.options)
    return [Curation(None, None, options).line] if options else []


def store_notes(manifest: StoreManifest) -> list[str]:
    """A remark for each unusual count that is not zero."""
    tally = manifest.counts.tally
    own = summary.benchmark_notes([manifest.benchmark] if manifest.benchmark else [], tally.top_matches(TOP_MATCHES))
    own += remarks.notes_on(tally.remarks)
    if manifest.options.get("near_dedup"):
        own.append("it has signatures, so a build can take --near-dedup")
    return own + summary.reading_notes(
        manifest.counts.unknown_tokens, tally.surrogates, tally.bad_files, tally.passed_over
    )
