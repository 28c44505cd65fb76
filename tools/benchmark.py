#!/usr/bin/env python3
"""Times wdsbuild against the floors and other builders, on a folder of .jsonl.zst files.

    tools/benchmark.py CORPUS --runs 5
    tools/benchmark.py CORPUS --only crawling
    tools/benchmark.py CORPUS --only floor,fast,to-arrow

Contenders take turns, so that a noisy machine disturbs all alike. Each gets the same cores. litdata, datatrove and
megatron-core are installed on first use, each in an environment of its own under .bench/. `first-release` takes its
code from this clone's history.
"""

import argparse
import compileall
import ctypes
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import zstandard
from benchmark_chart import BARS, chart
from benchmark_contenders import CONTENDERS, GROUPS, TOOLS, Run

PR_SET_CHILD_SUBREAPER = 36


class Figures(NamedTuple):
    wall: float
    processor: float
    """Seconds, of all processes."""
    memory: float
    """The largest process's MB."""
    size: float
    """The output's MB."""


def warm(command):
    """Read a command's inputs into the page cache. Else those that the last contender read would be favoured."""
    for argument in command:
        if isinstance(argument, Path):
            for file in filter(Path.is_file, [argument, *argument.rglob("*")]):
                with file.open("rb") as stream:
                    while stream.read(1 << 20):
                        pass


def measure(command, scratch):
    warm(command)
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=scratch)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        usages = [usage]
        try:
            while True:  # Processes that it left behind.
                usages.append(os.wait4(-1, 0)[2])
        except ChildProcessError:
            pass
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command[1]} failed:\n{log.read().decode(errors='replace')[-3000:]}")
    if (scaled := scratch / "out/scaled-seconds").exists():  # It ran on a sample.
        wall = float(scaled.read_text())
    size = sum(path.stat().st_size for path in (scratch / "out").rglob("*") if path.is_file())
    shutil.rmtree(scratch / "out", ignore_errors=True)
    os.sync()  # So that no contender waits for the disk on another's account.
    processor = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    memory = max(usage.ru_maxrss for usage in usages) * 1024 / 1e6
    return Figures(wall, processor, memory, size / 1e6)


def print_tables(results):
    """`results` has the figures of each contender's runs."""
    medians = {name: Figures(*map(statistics.median, zip(*runs))) for name, runs in results.items()}
    first = next(iter(results))
    print(f"| contender | wall s | range | x {first} | processor s | largest process MB | output MB |")
    print("|---" + "|--:" * 6 + "|")
    for name, own in medians.items():
        spread = f"{min(results[name]).wall:.1f} to {max(results[name]).wall:.1f}"
        times = f"{own.wall:.2f} | {spread} | {own.wall / medians[first].wall:.2f} | {own.processor:.1f}"
        print(f"| {name} | {times} | {own.memory:.0f} | {own.size:.0f} |")
    print("\n| comparison | measured | target |\n|---|--:|--:|")
    for row, name, figure, other, target in chain(*GROUPS.values()):
        if name in medians and other in medians:
            print(f"| {row} | {getattr(medians[name], figure) / getattr(medians[other], figure):.3g} | {target} |")


def text_bytes(files):
    total = 0
    for file in files:
        with zstandard.open(file) as stream:
            while piece := stream.read(1 << 20):
                total += len(piece)
    return total


def names_in(only):
    """The contenders that --only asks for. A group stands for all that its rows need."""
    names = []
    for name in only.split(","):
        names += [one for _, own, _, other, _ in GROUPS[name] for one in (other, own)] if name in GROUPS else [name]
    return list(dict.fromkeys(names))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a folder of .jsonl.zst files; tools/make_corpus.py makes one")
    choices = f"the groups {', '.join(GROUPS)}; or the contenders {', '.join(CONTENDERS)}"
    parser.add_argument("--only", default="main", help=f"with commas: {choices}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--scratch", type=Path, help="a folder in which to keep the inputs for further runs")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the group `main` in")
    options = parser.parse_args()
    names = names_in(options.only)
    files = sorted(options.corpus.resolve().glob("*.jsonl.zst"))
    if unknown := set(names).difference(CONTENDERS):
        parser.error(f"no such contender: {', '.join(unknown)}")
    if not files or options.runs < 1 or options.cores < 1:
        parser.error(f"this needs .jsonl.zst files in {options.corpus}, and at least one run and core")
    if options.chart and not BARS.keys() <= set(names):
        parser.error("--chart needs the group `main`")
    if sys.platform != "linux":
        parser.error("this needs Linux, to pin cores and to account for every process")

    compileall.compile_dir(TOOLS.parent / "wdsbuild", quiet=1)  # As installing does, and as the others' code is.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    tokenizer = os.path.abspath(options.tokenizer) if os.path.isdir(options.tokenizer) else options.tokenizer
    megabytes = text_bytes(files) / 1e6
    with tempfile.TemporaryDirectory() as folder:
        scratch = options.scratch or Path(folder)
        given = Run(files, tokenizer, options.cores, scratch.resolve())
        commands = {name: CONTENDERS[name].command(given) for name in names}
        results = {name: [] for name in names}
        for run in range(options.runs):
            for name, command in commands.items():
                results[name].append(measure(command, given.scratch))
                print(f"run {run + 1}, {name}: {results[name][-1].wall:.2f} s", file=sys.stderr)

    print(f"\n{megabytes:,.0f} MB of JSON lines, {options.cores} cores, medians of {options.runs} runs\n")
    print_tables(results)
    if options.chart:
        seconds = {name: statistics.median(run.wall for run in runs) for name, runs in results.items()}
        title = f"Seconds to tokenize {megabytes:,.0f} MB of JSON Lines on {options.cores} cores"
        options.chart.write_text(chart(seconds, title))


if __name__ == "__main__":
    main()
