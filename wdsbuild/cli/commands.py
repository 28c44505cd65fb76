"""What each command does and prints. Each imports what it needs when it runs, so that `--help` answers at once."""

import json
import re
import signal
from typing import Any

from wdsbuild.errors import Error, UsageError, listing, printable, redact
from wdsbuild.options.table import TRAIN
from wdsbuild.terminal import show

ESCAPED = ("template", "completion", "bos", "eos", "separator")
"""The options in which a backslash starts an escape, on the command line only."""
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\"}


def run_build(inputs: list[str], as_json: bool = False, **options: Any) -> None:
    from wdsbuild.inspection import summary
    from wdsbuild.pipeline.build import run
    from wdsbuild.pipeline.prepare import prepare

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's kill tidies up as Ctrl-C does.
    job = prepare(inputs or None, options.pop("out", None), _unescaped(options))
    result = run(job)
    if as_json:
        show(json.dumps(result, indent=2))
    elif job.runtime.dry_run:
        show(summary.of_estimate(result))
    elif not job.runtime.quiet:
        show(summary.of_build(result, job.given_out, job.input_names, job.runtime.url_prefix))


def run_tokenize(inputs: list[str], as_json: bool = False, **options: Any) -> None:
    from wdsbuild.inspection.summary import of_tokenize
    from wdsbuild.pipeline.make_store import run
    from wdsbuild.pipeline.prepare import prepare

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job = prepare(inputs or None, options.pop("out", None), _unescaped(options), for_store=True)
    result = run(job)
    if as_json:
        show(json.dumps(result, indent=2))
    elif not job.runtime.quiet:
        show(of_tokenize(result, job.given_out, job.input_names))


def _unescaped(options: dict[str, Any]) -> dict[str, Any]:
    escaped = options.keys() & ESCAPED
    return options | {name: re.sub(r"\\([nt\\])", lambda match: _ESCAPES[match[1]], options[name]) for name in escaped}


def run_inspect(
    dataset: str, split: str | None, start: int, samples: int | None, dropped: str | None, as_json: bool
) -> None:
    if dropped is not None:
        if split is not None:
            raise UsageError("--dropped looks at the records of every split. Leave --split out.")
        _show_dropped(dataset, dropped, start, 5 if samples is None else samples, as_json)
        return
    from wdsbuild import storage
    from wdsbuild.inspection import inspect, stores
    from wdsbuild.read.find.ours import is_store

    inspector = stores if is_store(storage.absolute(dataset)) else inspect
    found = inspector.inspect(dataset, split, start, 2 if samples is None else samples)
    show(json.dumps(found, indent=2) if as_json else inspector.as_text(found))


def _show_dropped(dataset: str, reason: str, start: int, count: int, as_json: bool) -> None:
    from wdsbuild.inspection import dropped

    records = dropped.dropped_records(dataset, reason, start, count)
    show(json.dumps(records, indent=2) if as_json else dropped.as_text(records))


def run_stats(path: str, by: str | None, where: list[str], as_json: bool) -> None:
    from wdsbuild.inspection import stats

    show(json.dumps(stats.stats(path, by, where), indent=2) if as_json else stats.as_text(path, by, where))


def run_verify(dataset: str, as_json: bool) -> None:
    from wdsbuild.inspection.verify import examine, raise_if_damaged

    report = examine(dataset, quiet=False)
    if as_json:
        show(json.dumps(report, indent=2))
    raise_if_damaged(report)
    if not as_json:
        counts = f"{_counted(report['shards'], 'shard')}, {_counted(report['samples'], 'sample')}"
        if "sections" in report:
            counts = f"{_counted(report['sections'], 'section')}, {_counted(report['documents'], 'document')}"
        show(f"{printable(report['url'])} is whole: {counts}.")


def run_index(dataset: str, url_prefix: str | None) -> None:
    from wdsbuild.dataset import lists
    from wdsbuild.dataset.opened import OpenDataset

    written = lists.index(dataset, url_prefix)
    done = f"Wrote {listing(written)}." if written else f"The lists of {redact(dataset)} are up to date."
    loading = OpenDataset.at(dataset).manifest.loading_lines(redact(url_prefix or dataset))
    show(printable("\n  ".join([f"{done}\n\nLoad it with:", *loading])))


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def run_trace(
    dataset: str,
    sample: list[int] | None,
    step: int | None,
    id: str | None,
    split: str | None,
    global_batch: int | None,
    seed: int | None,
    epoch: int | None,
    text: bool,
    as_json: bool,
) -> None:
    from wdsbuild.inspection import trace

    if step is None and (global_batch, seed, epoch) != (None, None, None):
        raise UsageError("--global-batch, --seed and --epoch go with --step.")
    if id is not None:
        if split is not None:
            raise UsageError("--id looks in every split. Leave --split out.")
        documents = trace.trace_id(dataset, id, text)
        show(json.dumps(documents, indent=2) if as_json else trace.documents_as_text(documents))
        return
    split = split or TRAIN
    if step is not None:
        if not global_batch:
            raise UsageError("--step needs --global-batch: the Loader's batch_size times its world_size.")
        sample = trace.step_samples(dataset, split, step, global_batch, seed or 0, epoch)
    pieces = trace.trace(dataset, sample or [], split, text=text)
    show(json.dumps(pieces, indent=2) if as_json else trace.pieces_as_text(pieces, split))


def run_diff(first: str, second: str, as_json: bool) -> None:
    from wdsbuild.inspection import diff

    found = diff.diff(first, second)
    show(json.dumps(found, indent=2) if as_json else diff.as_text(found, first, second))
    if leaked := found["leaked"]:
        raise Error(
            f"One of these datasets trains on what the other holds out: {_counted(leaked, 'document')}. "
            "Build the later one again, with --after and the earlier one."
        )


def run_report(dataset: str, out: str) -> None:
    from wdsbuild.inspection.report import write_report

    write_report(dataset, out)
    show(f"Wrote {printable(redact(out))}.")
