"""Steps take a batch at a time, yet errors come in the order of the records, and attributes stay with theirs."""

import json
import random
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import save
from wdsbuild.curate import steps
from wdsbuild.read.attributes import MAX_ATTRIBUTE_CHARACTERS
from wdsbuild.read.batch import Batch, Step
from wdsbuild.read.documents import Several, Skipped

BYTES = {"tokenizer": "bytes", "workers": 1, "quiet": True}


@dataclass
class Constant(Step):
    name: str
    kind: str
    values: list
    fingerprint = "constant"

    @property
    def attributes(self):
        return {self.name: self.kind}

    def __call__(self, batch):
        return batch.with_attribute(self.name, self.values * len(batch.contents))


def fails_on_boom(record):
    if record["text"] == "boom":
        raise ValueError
    return record


@pytest.fixture
def faulty(tmp_path):
    """Each bad line fails sooner on its way than the one before it: as content, in the transform, in decoding."""
    lines = [*(json.dumps({"text": text}) for text in ("good", 7, "boom")), "{", json.dumps({"text": "last"})]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    return tmp_path / "a.jsonl"


def test_the_first_bad_record_stops_the_reading_whichever_step_finds_it(faulty):
    texts = iter(wdsbuild.Reader(faulty, transform=fails_on_boom))
    assert next(texts) == "good"
    with pytest.raises(wdsbuild.Error, match=r"line 2: .* is a number"):
        next(texts)


def test_skipped_records_are_reported_in_their_order(faulty):
    reader = wdsbuild.Reader(faulty, transform=fails_on_boom, on_error="skip")
    assert list(reader) == ["good", "last"]
    assert [problem.split(": ")[0][-6:] for problem in reader.tally.problems] == ["line 2", "line 3", "line 4"]


def test_the_documents_of_one_record_each_get_its_id_and_attributes():
    batch = Batch(
        "a",
        0,
        count=3,
        contents=[Several(["x", "y"], "xy"), "z"],
        skipped=[Skipped(1, "empty")],
        ids=["a", "b", "c"],
        surrogates={2: 1},
    )
    flat = batch.with_attribute("n", [5, 6]).flattened()
    assert (flat.contents, flat.attributes["n"].tolist(), flat.positions()) == (["x", "y", "z"], [5, 5, 6], [0, 1, 3])
    assert (flat.ids, flat.repeats, flat.surrogates) == (["a", "a", "b", "c"], [1], {3: 1})


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Constant("score", "number", ["high"]), "score that is no number"),
        (Constant("score", "integer", [2**63]), "score that is no integer"),
        (Constant("url", "text", ["x" * (MAX_ATTRIBUTE_CHARACTERS + 1)]), "url that is no text"),
        (Constant("score", "number", [1, 2]), "4 values of score for 2 documents"),
    ],
)
def test_a_faulty_attribute_is_refused(monkeypatch, tmp_path, step, message):
    monkeypatch.setattr(steps, "STEPS", [lambda options: [step]])
    with pytest.raises(wdsbuild.Error, match=message):
        wdsbuild.tokenize(save(tmp_path / "a.jsonl", ["one", "two"]), tmp_path / "store", **BYTES)


def test_an_attribute_is_null_in_a_store_that_lacks_it(monkeypatch, tmp_path):
    for name, own in {"a": [], "b": [Constant("score", "number", [np.float32(0.5)])]}.items():
        monkeypatch.setattr(steps, "STEPS", [lambda options, own=own: own])
        manifest = wdsbuild.tokenize(save(tmp_path / f"{name}.jsonl", [name * 9]), tmp_path / name, **BYTES)
        assert manifest.get("attributes") == ({"score": "number"} if own else None)
    wdsbuild.build([tmp_path / "a", tmp_path / "b"], tmp_path / "out", seq_len=4, validation_frac=0, **BYTES)
    assert pyarrow.parquet.read_table(tmp_path / "out/documents")["score"].to_pylist() == [None, 0.5]


def test_a_store_under_a_limit_gives_the_signatures_that_its_text_gives(tmp_path):
    rng = random.Random(0)
    corpus = save(tmp_path / "a.jsonl", [" ".join(f"w{rng.randrange(999)}" for _ in range(12)) for _ in range(200)])
    options = {"near_dedup": True, "seq_len": 8, "validation_frac": 0.3, "limit": {"train": 9, "validation": 30}}
    wdsbuild.tokenize(corpus, tmp_path / "store", near_dedup=True, **BYTES)
    wdsbuild.build(corpus, tmp_path / "from_text", **options, **BYTES)
    wdsbuild.build(tmp_path / "store", tmp_path / "from_store", **options, **BYTES)
    name = "provenance/signatures-000000.bin"
    assert (tmp_path / "from_store" / name).read_bytes() == (tmp_path / "from_text" / name).read_bytes() != b""
