"""Memory does not grow with the size of all ids together."""

import json
import random
import subprocess
import sys

import pytest

import wdsbuild

PEAK = """
import re, sys
from wdsbuild.cli import main
assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def peak_megabytes(*arguments):
    run = subprocess.run([sys.executable, "-c", PEAK, *map(str, arguments)], capture_output=True, text=True, check=True)
    return int(run.stdout.split()[-1]) / 1000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_6000_ids_of_50_kb(tmp_path):
    rng = random.Random(0)
    corpus = tmp_path / "in.jsonl"
    with corpus.open("w") as file:
        for number in range(6000):
            id = rng.randbytes(25_000).hex()
            print(json.dumps({"text": f"Document {number}. " * 4, "id": id}), file=file)
    out = tmp_path / "out"
    options = ["--tokenizer", "bytes", "--seq-len", 64, "--id-key", "id", "--workers", 1, "--validation-frac", 0]
    assert peak_megabytes("build", corpus, "--out", out, *options, "--remainder", "pad") < 600
    assert peak_megabytes("trace", out, "--sample", 3000) < 300
    assert peak_megabytes("report", out, "--out", tmp_path / "r.html") < 300
    assert wdsbuild.trace(out, len(wdsbuild.Dataset(out)) - 1)[-1]["id"] == id
