import gzip
import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import webdataset as wds

from tests.loading.common import build, stored, texts_of

TEXTS = texts_of(120)

LOAD_DATASET = """
import json, sys, datasets

def splits(folder, **options):
    loaded = datasets.load_dataset(folder, **options)
    return {name: [row.get("input_ids.npy") or row["input_id.pth"] for row in loaded[name]] for name in loaded}

print(json.dumps([splits(sys.argv[1]), splits(sys.argv[1], streaming=True), *map(splits, sys.argv[2:])], default=int))
"""


@pytest.mark.skipif(not (find_spec("datasets") and find_spec("torch")), reason="needs datasets and torch")
def test_load_dataset_finds_the_splits(tmp_path):
    kinds = [{}, {"compression": "none", "prefix": "web"}, {"format": "pth"}]
    folders = [build(tmp_path / str(n), TEXTS, validation_frac=0.2, shards=2, **kind) for n, kind in enumerate(kinds)]
    environment = os.environ | {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", LOAD_DATASET, *folders], env=environment))
    assert loaded == [{split: stored(folders[0], split=split) for split in ("train", "validation")}] * 4


def test_wids_reads_by_index(tmp_path, monkeypatch):
    wids = pytest.importorskip("wids")
    monkeypatch.setenv("WIDS_CACHE", str(tmp_path / "cache"))
    for name, texts in (("one", TEXTS), ("other", TEXTS[::-1])):
        folder = build(tmp_path / name, texts, compression="none", shards=3)
        dataset = wids.ShardListDataset(str(folder / "train.wids.json"), transformations=[])
        assert [np.load(dataset[index][".input_ids.npy"]).tolist() for index in range(len(dataset))] == stored(folder)


def test_the_open_lm_layout(tmp_path):
    """Reads as open_lm does: the manifest less its last line, then each shard's json.gz members."""
    folder, rows = build(tmp_path / "open-lm", TEXTS, format="open-lm", seq_len=17, shards=3), []
    for entry in map(json.loads, (folder / "manifest.jsonl").read_text().split("\n")[:-1]):
        samples = list(wds.WebDataset([f"{folder}/{entry['shard']}.tar"], shardshuffle=False))
        assert len(samples) == entry["num_sequences"]
        rows += [json.loads(gzip.decompress(sample["json.gz"])) for sample in samples]
    assert rows == stored(build(tmp_path / "npy", TEXTS, seq_len=17))
