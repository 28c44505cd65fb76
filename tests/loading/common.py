"""Small datasets, and their samples as another reader sees them."""

import io
import json
import os
import random
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np

import wdsbuild
from tests.servers import free_port

EOS = 256


def texts_of(count: int, seed: int = 0, longest: int = 90) -> list[str]:
    """Distinct documents of random letters, so that any run of a dozen tokens is unique."""
    generator = random.Random(seed)
    letters = "abcdefghijklmnopqrstuvwxyz"
    return [
        f"{number} " + "".join(generator.choices(letters, k=generator.randint(3, longest))) for number in range(count)
    ]


def build(out: Path, inputs, **options) -> Path:
    options = {"tokenizer": "bytes", "validation_frac": 0, "workers": 1, "quiet": True} | options
    if options["tokenizer"] != "none":
        options.setdefault("seq_len", 16)
    wdsbuild.build(iter(inputs) if isinstance(inputs, list) else inputs, out, **options)
    return out


def numbered(out: Path, samples: int, **options) -> Path:
    """Sample n spells n in seven digits, and then has its EOS."""
    return build(out, [f"{number:07d}" for number in range(samples)], seq_len=8, **options)


def numbers_in(rows) -> list[int]:
    return [int(bytes(np.asarray(row)[:7].tolist())) for row in rows]


def shard_paths(folder: Path, split: str = "train") -> list[Path]:
    shards = json.loads((folder / "manifest.json").read_bytes())["splits"][split]["shards"]
    return [folder / shard["name"] for shard in shards]


def stored(folder: Path, column: str = "input_ids", split: str = "train") -> list[list[int]]:
    """A column of every sample, read with tarfile and numpy alone."""
    rows = []
    for path in shard_paths(folder, split):
        with tarfile.open(path) as tar:
            members = (member for member in tar if member.name.endswith(f".{column}.npy"))
            rows += [np.load(io.BytesIO(tar.extractfile(member).read())).tolist() for member in members]
    return rows


def rows_of(batches, name: str = "input_ids") -> list:
    return [row for batch in batches for row in batch[name].tolist()]


def flip_a_bit(path: Path, share: float = 0.5) -> None:
    data = bytearray(path.read_bytes())
    data[int(share * (len(data) - 1))] ^= 4
    path.write_bytes(data)


def on_two_ranks(program: str, *arguments) -> list:
    """What each of two processes prints last, as JSON. They get torchrun's variables, for gloo on loopback."""
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    job["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    command = [sys.executable, "-c", program, *arguments]
    processes = [
        subprocess.Popen(command, env=os.environ | job | {"RANK": rank, "LOCAL_RANK": rank}, stdout=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        return [json.loads(process.communicate(timeout=280)[0].splitlines()[-1]) for process in processes]
    finally:
        for process in processes:
            process.kill()
