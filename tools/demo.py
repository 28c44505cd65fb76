"""demo.py [FOLDER]: builds, verifies, inspects and reports on shards of Python's own documentation and source."""

import shlex
import subprocess
import sys
from pathlib import Path

from make_corpus import make_corpus

import wdsbuild
from wdsbuild.dataset.opened import OpenDataset


def run(*arguments):
    words = list(map(str, arguments))
    print(f"\n$ wdsbuild {shlex.join(words)}", flush=True)
    if status := subprocess.call([sys.executable, "-m", "wdsbuild", *words]):
        sys.exit(status)


def load_with_stock_webdataset(shards):
    """Run the stock lines that the build printed."""
    lines = [*OpenDataset.at(shards).manifest.loading_lines(str(shards))[:2], 'next(iter(samples))["input_ids.npy"]']
    print("", *(f">>> {line}" for line in lines), sep="\n")
    names = {}
    exec("\n".join(lines[:-1]), names)
    print(repr(eval(lines[-1], names)))


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "demo")
    corpus, shards, tokenizer = folder / "corpus", folder / "shards", "openai-community/gpt2"
    if not corpus.exists():
        make_corpus(corpus)
    try:
        wdsbuild.Tokenizer(tokenizer)
    except wdsbuild.Error:
        print("GPT-2's tokenizer cannot be fetched, perhaps for lack of a network. Using the built-in `bytes`.")
        tokenizer = "bytes"
    run("build", corpus, "--out", shards, "--tokenizer", tokenizer, "--seq-len", 2048, "--overwrite")
    run("verify", shards)
    run("report", shards, "--out", folder / "report.html")
    load_with_stock_webdataset(shards)
    print(f"\nTo see decoded samples: {sys.executable} -m wdsbuild inspect {shards}")
