"""One recipe trains the same tokens in every format, and never a segment's first."""

import json
from itertools import pairwise

import numpy as np
import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import build, save, shard_paths, stock_samples, texts
from tests.encoders.templates import assistant, user

TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += "{{ 'a:' if add_generation_prompt }}"
CHAT = {"chat": True, "chat_template": "chat.jinja"}
ANSWERING = {"template": "{q}?", "completion": "{a}"}
OF_THEIR_OWN = {
    "answers": ANSWERING,
    "whole examples": ANSWERING | {"train_on": "all"},
    "chat": CHAT,
    "whole chat": CHAT | {"train_on": "all"},
}
RECIPES = OF_THEIR_OWN | {
    "boundaries": {"boundaries": True},
    "padded remainder": {"pack": "no-wrap", "remainder": "pad"},
    "best-fit": {"pack": "best-fit"},
    "left-padded": {"pack": "pad", "pad_side": "left"},
    "whole documents": {"pack": "none", "boundaries": True},
    "packed chat": CHAT | {"pack": "best-fit", "train_on": "all"},
    "cut answers": ANSWERING | {"pack": "concat"},
    "chat and text": {"mix": [{"input": "in.jsonl", "weight": 1, **CHAT}, {"input": "in.jsonl", "weight": 1}]},
}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    records = [
        {"text": text, "q": n, "a": text[:20], "messages": [user(), assistant(text[:5])] * (1 + n % 2)}
        for n, text in enumerate(texts(30, words=10))
    ]
    save(tmp_path / "in.jsonl", records)


def trained_when_built(format, recipe):
    manifest = build(None if "mix" in recipe else "in.jsonl", format, format=format, validation_frac=0, **recipe)
    return manifest["ledger"]["tokens"]["trained"]


def labels_of(ids, mask):
    return np.where(mask, ids.astype(int), -100).tolist()


@pytest.mark.parametrize("name", RECIPES)
def test_tar_arrow_and_parquet(name):
    trained_when_built("npy", RECIPES[name])
    trained = {trained_when_built(format, RECIPES[name]) for format in ("arrow", "parquet")}
    labels = pyarrow.parquet.read_table(shard_paths("parquet"))["labels"].to_pylist()
    assert trained == {sum(label != -100 for row in labels for label in row)}
    assert pyarrow.ipc.open_stream(*shard_paths("arrow")).read_all()["labels"].to_pylist() == labels

    for sample, own in zip(stock_samples("npy"), labels, strict=True):
        is_first = np.diff(sample["segment_ids.npy"].astype(int), prepend=-1) != 0
        assert labels_of(sample["input_ids.npy"], sample["loss_mask.npy"] & ~is_first) == own
    assert [labels_of(sample["input_ids"], sample["loss_mask"]) for sample in wdsbuild.Dataset("npy")] == labels
    assert [sample["labels"].tolist() for sample in wdsbuild.Dataset("npy", fields="labels")] == labels
    batches = wdsbuild.Loader("npy", batch_size=1, shuffle=False, fields="labels")
    assert [batch["labels"][0].tolist() for batch in batches] == labels


@pytest.mark.parametrize("name", OF_THEIR_OWN)
def test_mds(name):
    assert trained_when_built("mds", RECIPES[name]) == trained_when_built("parquet", RECIPES[name])
    with open(*shard_paths("mds"), "rb") as shard:
        data = shard.read()
    offsets = np.frombuffer(data, "<u4", int.from_bytes(data[:4], "little") + 1, 4)
    labels = []
    for start, stop in pairwise(offsets):
        labels.append([])
        for turn in json.loads(data[start + 4 : stop]):
            labels[-1] += [-100] * len(turn["input_ids"]) + turn["labels"] + [-100] * len(turn.get("trailing_ids", []))
    assert labels == pyarrow.parquet.read_table(shard_paths("parquet"))["labels"].to_pylist()
