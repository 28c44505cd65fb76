#!/usr/bin/env python3
"""Times wdsbuild against the tokenizing floor and other builders, on a folder of .jsonl.zst files.

    tools/benchmark.py CORPUS --runs 5
    tools/benchmark.py CORPUS --only floor,fast,litdata,datatrove --runs 5

By default it runs all that the table of targets needs. Contenders take turns, so that a noisy machine disturbs all
alike. Each gets the same cores. litdata, datatrove and megatron-core are installed on first use, each in an environment
of its own under .bench/. `chat-release` takes its code from this clone's history.
"""

import argparse
import compileall
import ctypes
import io
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import benchmark_inputs as inputs
import zstandard

TOOLS = Path(__file__).resolve().parent
SCRIPTS = {
    "floor": ["floor.py"],
    "floor-from-file": ["floor.py"],
    "floor-short": ["floor.py"],
    "floor-fastest": ["floor_fastest.py"],
    "plain-loop": ["plain_loop.py"],
    "litdata": ["with_litdata.py"],
    "litdata-by-document": ["with_litdata.py", "--by-document"],
    "datatrove": ["with_datatrove.py"],
    "datatrove-minhash": ["datatrove_minhash.py"],
    "megatron-loop": ["megatron_loop.py"],
}
INSTALLS = {
    "datatrove": [["datatrove", "orjson", "zstandard", "tokenizers>=1", "regex", "spacy", "xxhash<4"]],
    # Without its dependency torchvision, which it does not use here and which would bring gigabytes of CUDA.
    "litdata": [
        ["torch==2.13.0", "tokenizers>=1", "msgspec", "zstandard", "numpy", "boto3", "lightning-utilities", "requests"],
        ["obstore", "tifffile", "tqdm"],
        ["--no-deps", "litdata"],
    ],
}
BUILDS = {
    "stock": ["--engine=tokenizers"],
    "stock-one-archive": ["--engine=tokenizers"],
    "stock-one-worker": ["--engine=tokenizers", "--workers=1"],
    "fast": ["--engine=gigatoken"],
    "fast-one-archive": ["--engine=gigatoken"],
    "fast-one-file": ["--engine=gigatoken"],
    "fast-short": ["--engine=gigatoken"],
    "stock-short": ["--engine=tokenizers"],
    "fast-seq-64": ["--engine=gigatoken", "--seq-len=64"],
    "chat": ["--chat"],
    "chat-release": ["--chat"],
    "fast-one-worker": ["--engine=gigatoken", "--workers=1"],
    "fast-parquet": ["--engine=gigatoken"],
    "fast-megatron": ["--engine=gigatoken", "--format=megatron"],
    "fast-mds": ["--engine=gigatoken", "--format=mds"],
    "fast-mds-bytes": ["--engine=gigatoken", "--format=mds-bytes"],
    "fast-arrow": ["--engine=gigatoken", "--format=arrow"],
    "fast-parquet-out": ["--engine=gigatoken", "--format=parquet"],
    "fast-best-fit": ["--engine=gigatoken", "--pack=best-fit"],
    "fast-no-provenance": ["--engine=gigatoken"],
    "fast-from-store": [],
    "fast-from-store-tenfold": [],
    "fast-tenfold": ["--engine=gigatoken"],
    "fast-curated": ["--engine=gigatoken", "--near-dedup"],
    "fast-curated-tenfold": ["--engine=gigatoken", "--near-dedup"],
    "fast-near-copies": ["--engine=gigatoken", "--near-dedup", "--validation-frac=0", "--seq-len=64"],
    "fast-shuffle-dedup": ["--engine=gigatoken", "--shuffle", "--dedup"],
    "fast-shuffle-dedup-tenfold": ["--engine=gigatoken", "--shuffle", "--dedup"],
}
CHECKS = {"verify": "fast", "verify-seq-64": "fast-seq-64"}
"""Each verifies the output of a build."""
KEEP = f"--keep={inputs.ATTRIBUTES}"
WHERE = '--where=score > 0.3 and lang != "fr"'
QUERY = [WHERE, "--repeat=3 if score > 0.9 else 1.5"]
"""It keeps 56% of the documents and uses them 1.7 times, so it writes about as much as a plain build."""
QUERIES = {
    # On the corpus with three attributes: the command, whether it reads a store of that, and its options.
    "scored-build": ("build", False, ["--engine=gigatoken"]),
    "scored-tokenize": ("tokenize", False, ["--engine=gigatoken"]),
    "scored-tokenize-keep": ("tokenize", False, ["--engine=gigatoken", KEEP]),
    "query-from-text": ("build", False, ["--engine=gigatoken", *QUERY]),
    "query": ("build", True, QUERY),
    "query-tenfold": ("build", True, QUERY),
    "query-tiny": ("build", True, QUERY),
    "query-tiny-tenfold": ("build", True, QUERY),
    "stats": ("stats", True, ["--by=score", WHERE]),
    "stats-tiny": ("stats", True, ["--by=score", WHERE]),
    "stats-tiny-tenfold": ("stats", True, ["--by=score", WHERE]),
}
CONTENDERS = [*SCRIPTS, *BUILDS, *CHECKS, *QUERIES]

TARGETS = [
    # The row, a contender, its figure, the contender whose same figure that is divided by, and the target.
    ("fast build, against the stock floor", "fast", "wall", "floor", "1.0"),
    ("fast build, against the fastest floor", "fast", "wall", "floor-fastest", "1.3"),
    ("stock engine, against the stock floor", "stock", "wall", "floor", "1.25"),
    ("one archive, against many files", "fast-one-archive", "wall", "fast", "1.1"),
    ("the driver's share of processor time with one archive", "fast-one-archive", "driver_share", None, "0.08"),
    ("documents of 120 characters, against their stock floor", "fast-short", "wall", "floor-short", "1.1"),
    ("the same with the stock engine", "stock-short", "wall", "floor-short", ""),
    ("chat's processor time, against the last release's", "chat", "processor", "chat-release", "0.5"),
    ("`verify`, against a build", "verify", "wall", "fast", "0.3"),
    ("the same with samples of 64 tokens", "verify-seq-64", "wall", "fast-seq-64", "1.0"),
    ("the largest process, MB", "fast", "memory", None, "400"),
    ("the same at ten times the input", "fast-tenfold", "memory", None, "400"),
    ("`--where` and `--repeat` from a store, against the same from text", "query", "wall", "query-from-text", "0.45"),
    ("the same, against a plain build from text", "query", "wall", "scored-build", ""),
    ("`stats`, against a build from text", "stats", "wall", "scored-build", "0.1"),
    ("`tokenize` with three attributes, against none", "scored-tokenize-keep", "wall", "scored-tokenize", "1.1"),
    ("the largest process with `--where` and `--repeat`, MB", "query", "memory", None, "400"),
    ("the same at ten times the input", "query-tenfold", "memory", None, "400"),
    ("the same with 2 million tiny documents", "query-tiny", "memory", None, "400"),
    ("the same with 20 million", "query-tiny-tenfold", "memory", None, "400"),
    ("the largest process of `stats` with 2 million tiny documents, MB", "stats-tiny", "memory", None, "400"),
    ("the same with 20 million", "stats-tiny-tenfold", "memory", None, "400"),
    ("litdata, against the stock floor", "litdata", "wall", "floor", ""),
    ("datatrove, against the stock floor", "datatrove", "wall", "floor", ""),
]
LAST_RELEASE = "e4ff31b"
CHAT_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY_DOCUMENTS = 2_000_000
PR_SET_CHILD_SUBREAPER = 36


class Figures(NamedTuple):
    wall: float
    processor: float
    """Seconds, of all processes."""
    driver_share: float
    """The first process's share of those, start-up included."""
    memory: float
    """The largest process's MB."""
    size: float
    """The output's MB."""


def python_for(name):
    if name not in (*INSTALLS, "megatron"):
        return sys.executable
    home = TOOLS.parent / ".bench" / name
    if not (home / "ready").exists():
        print(f"Installing {name} in {home}", file=sys.stderr)
        if name == "megatron":
            subprocess.run([TOOLS / "make_readers_env.sh", home], check=True)
        else:
            subprocess.run([sys.executable, "-m", "venv", home], check=True)
            for packages in INSTALLS[name]:
                subprocess.run([home / "bin/pip", "install", "--quiet", *packages], check=True)
        (home / "ready").touch()
    return home / "bin/python"


def last_release(scratch):
    """A script that runs the last release's command line."""
    home = scratch / "release"
    archive = subprocess.run(
        ["git", "archive", LAST_RELEASE, "wdsbuild"], cwd=TOOLS.parent, capture_output=True, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(home, filter="data")
    compileall.compile_dir(home, quiet=1)
    (home / "run.py").write_text("import runpy\nrunpy.run_module('wdsbuild', run_name='__main__')\n")
    return home / "run.py"


def query_command(name, files, tokenizer, workers, scratch):
    command, reads_store, flags = QUERIES[name]
    if "tiny" in name:
        files = inputs.tiny_documents(TINY_DOCUMENTS * (10 if name.endswith("tenfold") else 1), scratch)
    else:
        files = inputs.with_attributes(files, scratch)
        files = inputs.tenfold(files, scratch) if name.endswith("tenfold") else files
    if reads_store:
        files = inputs.as_store(files, tokenizer, scratch / f"store-of-{files[0].name.partition('.')[0]}", KEEP)
    if command != "stats":
        flags = ["--out", scratch / "out", "--tokenizer", tokenizer, f"--workers={workers}", *flags]
    return [sys.executable, "-m", "wdsbuild", command, *files, *flags]


def command_for(name, files, tokenizer, workers, scratch):
    out = scratch / "out"
    if name in QUERIES:
        return query_command(name, files, tokenizer, workers, scratch)
    if name in CHECKS:
        subprocess.run(command_for(CHECKS[name], files, tokenizer, workers, scratch), check=True, capture_output=True)
        moved = out.rename(scratch / name)
        subprocess.run([sys.executable, "-m", "wdsbuild", "index", moved], check=True, capture_output=True)
        return [sys.executable, "-m", "wdsbuild", "verify", moved]
    flags = ["--decontaminate", inputs.benchmark_of(files, scratch)] if "curated" in name else []
    if name.endswith("near-copies"):
        files = inputs.near_copies(scratch)
    elif name.endswith("one-archive"):
        files = inputs.as_one_archive(files, scratch)
    elif name.endswith("one-file"):
        files = inputs.as_one_plain_file(files, scratch)
    elif name.endswith("parquet"):
        files = inputs.as_parquet(files, scratch)
    elif name.endswith("tenfold"):
        files = inputs.tenfold(files, scratch)
    elif name.endswith("short"):
        files = inputs.as_short_documents(files, scratch)
    elif name.startswith("chat"):
        files = inputs.as_conversations(files, scratch)
        tokenizer = CHAT_TOKENIZER
    if name in SCRIPTS:
        script, *flags = SCRIPTS[name]
        start = [python_for(name.partition("-")[0]), TOOLS / "contenders" / script, *flags]
        by_name = name in ("floor", "floor-short") and not os.path.isdir(tokenizer)
        return [*start, tokenizer if by_name else tokenizer_json(tokenizer), str(workers), out, *files]
    if "from-store" in name:
        files = inputs.as_store(files, tokenizer, scratch / name)
    options = ["--out", out, "--tokenizer", tokenizer, f"--workers={workers}", *BUILDS[name], *flags]
    program = [TOOLS / "contenders/without_provenance.py"] if "no-provenance" in name else ["-m", "wdsbuild"]
    return [
        sys.executable,
        *([last_release(scratch)] if name.endswith("release") else program),
        "build",
        *files,
        *options,
    ]


def own_processor_seconds(pid):
    """Of a process that has ended and is not yet reaped, without its children's."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(command, scratch):
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=scratch)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        wall = time.perf_counter() - began
        driver = own_processor_seconds(process.pid)
        _, process.returncode, usage = os.wait4(process.pid, 0)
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
    return Figures(wall, processor, driver / processor, memory, size / 1e6)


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
    print("\n| path | measured | target: at most |\n|---|--:|--:|")
    for row, name, figure, other, target in TARGETS:
        if name in medians and (other is None or other in medians):
            value = getattr(medians[name], figure) / (getattr(medians[other], figure) if other else 1)
            print(f"| {row} | {value:.3g} | {target} |")
    for name in medians.keys() & {"chat", "chat-release"}:
        print(f"\n{name}: {inputs.CONVERSATIONS / medians[name].processor:,.0f} conversations a processor second")


def text_bytes(files):
    total = 0
    for file in files:
        with zstandard.open(file) as stream:
            while piece := stream.read(1 << 20):
                total += len(piece)
    return total


def tokenizer_json(name):
    if os.path.isdir(name):
        return Path(name, "tokenizer.json")
    from huggingface_hub import hf_hub_download

    return hf_hub_download(name, "tokenizer.json")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a folder of .jsonl.zst files; tools/make_corpus.py makes one")
    needed = dict.fromkeys(name for _, own, _, other, _ in TARGETS for name in (other, own) if name)
    parser.add_argument("--only", default=",".join(needed), help=f"all, or of: {' '.join(CONTENDERS)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a hub name or a folder")
    options = parser.parse_args()
    names = CONTENDERS if options.only == "all" else options.only.split(",")
    files = sorted(options.corpus.resolve().glob("*.jsonl.zst"))
    if unknown := set(names).difference(CONTENDERS):
        parser.error(f"no such contender: {', '.join(unknown)}")
    if not files or options.runs < 1 or options.cores < 1:
        parser.error(f"this needs .jsonl.zst files in {options.corpus}, and at least one run and core")
    if sys.platform != "linux":
        parser.error("this needs Linux, to pin cores and to account for every process")

    compileall.compile_dir(TOOLS.parent / "wdsbuild", quiet=1)  # As installing does, and as the others' code is.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    tokenizer = os.path.abspath(options.tokenizer) if os.path.isdir(options.tokenizer) else options.tokenizer
    megabytes = text_bytes(files) / 1e6
    with tempfile.TemporaryDirectory() as folder:
        commands = {name: command_for(name, files, tokenizer, options.cores, Path(folder)) for name in names}
        results = {name: [] for name in names}
        for run in range(options.runs):
            for name, command in commands.items():
                results[name].append(measure(command, Path(folder)))
                print(f"run {run + 1}, {name}: {results[name][-1].wall:.2f} s", file=sys.stderr)

    print(f"\n{megabytes:,.0f} MB of JSON lines, {options.cores} cores, medians of {options.runs} runs\n")
    print_tables(results)


if __name__ == "__main__":
    main()
