"""Making corpora, building them, and reading the shards back without wdsbuild's own readers."""

import hashlib
import io
import json
import random
import re
import subprocess
import sys
import tarfile
from unittest import mock

import numpy as np
import zstandard

import wdsbuild
from wdsbuild import storage
from wdsbuild.containers.webdataset.container import WebDataset

WORDS = re.split(" ", "the of and shard token Grüße 世界 🙂 buffer\n context, packed. 1234 <|endoftext|> </s>")


def texts(count, seed=0, words=30):
    """Documents that all differ, with lengths as uneven as the web's."""
    rng = random.Random(seed)
    return [
        f"{seed}:{number} " + " ".join(rng.choices(WORDS, k=int(words * rng.lognormvariate(-0.5, 1))))
        for number in range(count)
    ]


def save(path, records):
    lines = "".join(json.dumps({"text": r} if isinstance(r, str) else r) + "\n" for r in records).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(zstandard.compress(lines) if path.suffix == ".zst" else lines)
    return path


def save_parts(folder, documents, parts):
    for part in range(parts):
        save(
            folder / f"part-{part}.jsonl.zst",
            documents[len(documents) * part // parts : len(documents) * (part + 1) // parts],
        )
    return folder


def build(inputs, out, **options):
    defaults = {"tokenizer": "bytes", "seq_len": 64, "workers": 1, "quiet": True}
    if options.get("tokenizer") == "none":
        del defaults["seq_len"]
    return wdsbuild.build(inputs, out, **defaults | options)


def cut_as_before():
    """Within this block, a small tar split gets as few shards as release 1.0 gave it."""
    return mock.patch.object(WebDataset, "default_least_shards", 1)


def command(*arguments):
    return [sys.executable, "-m", "wdsbuild", *map(str, arguments)]


def run(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def manifest_of(out):
    return json.loads(storage.read(f"{out}/manifest.json"))


def shard_paths(out, split="train"):
    return [f"{out}/{shard['name']}" for shard in manifest_of(out)["splits"][split]["shards"]]


def digests(out):
    """The SHA-256 of every shard's bytes, as they are on the disk or in the bucket."""
    names = [name for name in storage.children(str(out)) if ".tar" in name]
    assert names
    return {name: hashlib.sha256(storage.read(f"{out}/{name}")).hexdigest() for name in names}


def stock_samples(out, split="train"):
    import webdataset as wds

    paths = shard_paths(out, split)
    return list(wds.WebDataset(paths, shardshuffle=False).decode()) if paths else []


def rows(out, split="train", member="input_ids.npy"):
    """One member of each sample, by Python's tarfile and numpy."""
    found = []
    for path in shard_paths(out, split):
        with tarfile.open(path) as shard:
            files = [shard.extractfile(entry).read() for entry in shard if entry.name.endswith("." + member)]
        found += [np.load(io.BytesIO(file)).tolist() if member.endswith("npy") else file.decode() for file in files]
    return found


def assert_balanced(manifest):
    documents = manifest["ledger"]["documents"]
    assert documents["read"] == documents["kept"] + sum(documents["skipped"].values())
    for tokens in (manifest["ledger"]["tokens"], *(split["tokens"] for split in manifest["splits"].values())):
        assert tokens["made"] + tokens["padding"] + tokens["repeated"] == tokens["written"] + sum(
            tokens["dropped"].values()
        )
