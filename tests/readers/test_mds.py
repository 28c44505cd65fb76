"""MDS through Mosaic's own reader and writer."""

import fcntl
import json

import numpy as np
import pytest

import wdsbuild
from tests import reference
from tests.corpora import build, save, texts
from wdsbuild.dataset.opened import OpenDataset

streaming = pytest.importorskip("streaming")

DOCUMENTS = texts(100)
EXAMPLES = [{"question": text, "answer": f"It is {number}."} for number, text in enumerate(texts(30, words=5))]
ANSWERING = {"template": "Q: {question} A: ", "completion": "{answer}", "seq_len": 2048}


@pytest.fixture(autouse=True)
def one_process_at_a_time():
    """StreamingDataset numbers its shared memory for the whole machine, so two that start together can collide."""
    with open(__file__) as this_file:
        fcntl.flock(this_file, fcntl.LOCK_EX)
        yield


def opened(out, split="train", **options):
    return streaming.StreamingDataset(local=str(out), split=split, batch_size=1, **options)


def packed(documents, width):
    contexts = reference.pack(list(map(reference.as_bytes, documents)), "concat", width)
    return [[id for piece in pieces for id in piece] for pieces in contexts]


def test_a_large_compressed_shard_and_the_one_that_replaces_it(tmp_path):
    documents = texts(2400, words=200)
    out = tmp_path / "out"
    options = {"format": "mds", "compression": "zstd", "validation_frac": 0, "seq_len": 2048}
    (shard,) = build(save(tmp_path / "a.jsonl", documents), out, **options)["splits"]["train"]["shards"]
    assert shard["content_bytes"] > 10**7
    assert [sample["tokens"].tolist() for sample in opened(out, validate_hash="sha256")] == packed(documents, 2048)
    assert (out / "train/train-000000.mds").exists() and wdsbuild.verify(out)["ok"]

    build(save(tmp_path / "b.jsonl", DOCUMENTS), out, overwrite=True, **options)
    out = out.rename(tmp_path / "moved")  # StreamingDataset refuses a folder that it still has open.
    assert [sample["tokens"].tolist() for sample in opened(out)] == packed(DOCUMENTS, 2048)


def test_the_summarys_lines_and_a_remote_folder(tmp_path):
    out = tmp_path / "out"
    build(save(tmp_path / "corpus.jsonl", DOCUMENTS), out, format="mds-bytes", shards=3)
    expected = {split: packed(documents, 64) for split, documents in reference.route(DOCUMENTS).items()}
    names = {}
    exec("\n".join(OpenDataset.at(out).manifest.loading_lines(str(out), "validation")), names)
    assert names["ids"].tolist() == expected["validation"][0]
    fetched = opened(tmp_path / "cache", remote=str(out), validate_hash="sha256")
    assert [np.frombuffer(sample["tokens"], np.int64).tolist() for sample in fetched] == expected["train"]


def test_text_turns_and_raw_records(tmp_path):
    build(save(tmp_path / "corpus.jsonl", DOCUMENTS), tmp_path / "text", format="mds", tokenizer="none")
    assert [sample["text"] for sample in opened(tmp_path / "text")] == reference.route(DOCUMENTS)["train"]
    trained, held_out = EXAMPLES[:20], EXAMPLES[20:]
    splits = {"train": save(tmp_path / "train.jsonl", trained), "test": save(tmp_path / "test.jsonl", held_out)}
    build(None, tmp_path / "qa", format="mds", split=splits, raw="test", **ANSWERING)
    assert [sample["turns"] for sample in opened(tmp_path / "qa")] == [
        [{"input_ids": list(f"Q: {one['question']} A: ".encode()), "labels": reference.as_bytes(one["answer"])}]
        for one in trained
    ]
    assert [sample["record"] for sample in opened(tmp_path / "qa", "test")] == held_out


@pytest.mark.parametrize(
    "options",
    [
        {"format": "mds"},
        {"format": "mds", "pack": "none"},
        {"format": "mds-bytes"},
        {"format": "mds", "tokenizer": "none", "concat_text": 40, "eos": "<e>"},
        {"format": "mds", **ANSWERING},
    ],
)
def test_a_shard_has_the_bytes_that_mdswriter_writes(tmp_path, options):
    out = tmp_path / "out"
    build(save(tmp_path / "corpus.jsonl", EXAMPLES if "template" in options else DOCUMENTS), out, **options)
    (entry,) = json.loads((out / "train/index.json").read_text())["shards"]
    columns = dict(zip(entry["column_names"], entry["column_encodings"]))
    with streaming.MDSWriter(out=str(tmp_path / "theirs"), columns=columns) as writer:
        for sample in streaming.LocalDataset(str(out), "train"):
            writer.write(sample)
    assert (tmp_path / "theirs/shard.00000.mds").read_bytes() == (out / "train/train-000000.mds").read_bytes()
