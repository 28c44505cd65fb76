"""The test of the design: a container, a step, a selector and a packer are each added in a few lines."""

import hashlib
import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import assert_balanced, build, rows, save
from wdsbuild import storage
from wdsbuild.cli import main
from wdsbuild.containers.base import Container, Shard
from wdsbuild.containers.table import CONTAINERS
from wdsbuild.curate import steps
from wdsbuild.fingerprints import fingerprint_of
from wdsbuild.options.table import OUTPUT_FORMATS
from wdsbuild.pack.packers import PACKERS
from wdsbuild.pack.pieces import Pieces
from wdsbuild.pipeline import selectors
from wdsbuild.read.batch import Step
from wdsbuild.rows import IDS, Rows
from wdsbuild.select.selection import Drops


class Flat(Container):
    """The ids of all samples, end to end."""

    ending = ".flat"

    def write_shard(self, target, samples):
        whole = Rows.concat(list(samples))
        data, name = whole.columns[IDS].tobytes(), self.shard_name(target.stem, target.number)
        storage.write(storage.join(target.folder, name), data)
        return Shard(name, len(whole), len(data), hashlib.sha256(data).hexdigest(), hashlib.md5(data).hexdigest())

    def read_shard(self, split, shard):
        ids = np.frombuffer(storage.read(split.shard_url(shard)), split.layout.dtype)
        yield Rows.of_matrices({IDS: ids.reshape(-1, split.layout.length)})


@dataclass
class Keep(Step):
    """Keeps the records for which a function holds."""

    test: object
    fields = ("score",)

    @property
    def fingerprint(self):
        return fingerprint_of(self.test)

    def __call__(self, batch):
        return batch.drop([index for index, record in enumerate(batch.records) if not self.test(record)], "low_score")


class Words(Step):
    """Measures each text, and drops those whose count of words is a multiple of five."""

    fingerprint = "words"

    @property
    def attributes(self):
        return {"words": "integer", "word_length": "number", "is_long": "boolean", "first_word": "text"}

    def __call__(self, batch):
        measures = list(map(self.measure, batch.contents))
        for name in self.attributes:
            batch = batch.with_attribute(name, [own[name] for own in measures])
        return batch.drop(np.flatnonzero(batch.attributes["words"] % 5 == 0), "filtered")

    @staticmethod
    def measure(text):
        words = text.split()
        return {
            "words": len(words),
            "word_length": len(text) / len(words),
            "is_long": len(text) > 200,
            "first_word": words[0] if len(words) % 2 else None,
        }


class Short:
    """Drops the documents that are shorter than the corpus's mean."""

    def apply(self, runner, selection):
        mean = selection.stores[0].total("tokens") / selection.stores[0].total("documents")
        finders = [
            lambda span=span: [Drops("short", np.flatnonzero(span.columns("length")[0] < mean))]
            for span in selection.spans
        ]
        return selection.without(runner, "short", finders)


def test_a_container(monkeypatch, corpus, tmp_path, out, capsys):
    monkeypatch.setitem(OUTPUT_FORMATS, "flat", "the ids alone")
    monkeypatch.setitem(CONTAINERS, "flat", Flat)
    options = {"shuffle": True, "shards": 3, "workers": 2}
    build(corpus, tmp_path / "tar", **options)
    build(corpus, out, format="flat", **options)
    ids = np.concatenate([np.fromfile(path, np.uint16) for path in sorted(out.glob("train-*.flat"))])
    assert ids.reshape(-1, 64).tolist() == rows(tmp_path / "tar")
    assert wdsbuild.verify(out)["ok"] and main(["inspect", str(out)]) == 0
    assert "sample_000000000001" in capsys.readouterr().out
    build(corpus, out, overwrite=True)
    assert not list(out.glob("*.flat"))


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_step(monkeypatch, documents, tmp_path, out, suffix):
    records = [{"text": text, "score": number % 3} for number, text in enumerate(documents)]
    save(tmp_path / "a.jsonl", records)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "a.parquet")
    corpus, options = tmp_path / f"a.{suffix}", {"tokenizer": "none", "validation_frac": 0, "workers": 2}

    monkeypatch.setattr(steps, "STEPS", [lambda options: [Keep(lambda record: record["score"] > 0)]])
    manifest = build(corpus, out, **options)
    wanted = [record["text"] for record in records if record["score"]]
    assert rows(out, member="txt") == list(wdsbuild.Reader(corpus)) == wanted
    assert manifest["ledger"]["documents"]["skipped"] == {"low_score": 100}
    assert build(corpus, out, **options) == manifest

    monkeypatch.setattr(steps, "STEPS", [lambda options: [Keep(lambda record: record["score"] > 1)]])
    with pytest.raises(wdsbuild.Error, match=r"a step .* changed"):
        build(corpus, out, **options)


@pytest.mark.parametrize("limit", [None, 150, {"train": 20, "validation": 30}])
def test_a_step_with_attributes(small_units, monkeypatch, corpus, documents, tmp_path, limit):
    options = {"tokenizer": "bytes", "seq_len": 64, "validation_frac": 0.2, "limit": limit, "workers": 2, "quiet": True}
    with monkeypatch.context() as patch:
        patch.setattr(steps, "STEPS", [*steps.STEPS, lambda options: [Words()]])
        wdsbuild.build(corpus, tmp_path / "from_text", **options)
        wdsbuild.tokenize(corpus, tmp_path / "store", tokenizer="bytes", workers=2, quiet=True)
    wdsbuild.build(tmp_path / "store", tmp_path / "from_store", **options)

    for folder in ("from_text", "from_store"):
        table = pyarrow.parquet.read_table(tmp_path / folder / "documents")
        shown = table.select(list(Words().attributes))
        assert list(map(str, shown.schema.types)) == ["int64", "double", "bool", "string"]
        fates = table["fate"].to_pylist()
        assert fates.count("kept") >= 50 and ("over_limit" in fates) == isinstance(limit, dict)
        for text, fate, row in zip(documents, fates, shown.to_pylist()):
            assert (fate == "filtered") == (len(text.split()) % 5 == 0)
            measures = Words.measure(text)
            assert row == (measures if fate in ("kept", "filtered") else dict.fromkeys(row))
        assert wdsbuild.verify(tmp_path / folder)["ok"]


def test_a_selector(small_units, monkeypatch, corpus, documents, out):
    monkeypatch.setattr(selectors, "SELECTORS", [*selectors.SELECTORS, lambda job: Short()])
    manifest = build(corpus, out, tokenizer="none", validation_frac=0, dedup=True, workers=2, memory="60kB")
    mean = np.mean([len(text.encode()) for text in documents])
    wanted = [text for text in documents if len(text.encode()) >= mean]
    assert rows(out, member="txt") == wanted
    assert manifest["ledger"]["documents"]["skipped"] == {"short": 300 - len(wanted)}
    assert_balanced(manifest)


def test_a_packer(monkeypatch, tmp_path, out):
    def in_pairs(lengths):
        numbers = np.arange(len(lengths))
        return Pieces.end_to_end(numbers // 2, numbers, 0 * numbers, lengths)

    monkeypatch.setitem(PACKERS, "best-fit", lambda recipe: in_pairs)
    build(save(tmp_path / "a.jsonl", list("abc")), out, pack="best-fit", seq_len=5, validation_frac=0, workers=2)
    assert rows(out) == [[97, 256, 98, 256, 256], [99, 256, 256, 256, 256]]


NOTEBOOK = """
import sys, threading, time, wdsbuild
from wdsbuild.curate.steps import STEPS
from wdsbuild.read.documents import Skip
from wdsbuild.fingerprints import fingerprint_of
from wdsbuild.read.batch import Step

BANNED = {"shard", "token", "buffer"}

class Rule:
    def __init__(self, most):
        self.most = most
    def holds(self, words):
        return sum(word in BANNED for word in words) <= self.most

def check(record, rule=Rule(2), marker=object()):
    if not rule.holds(record["text"].split()):
        raise Skip("banned")

class Banned(Step):
    fields = ("text",)
    fingerprint = fingerprint_of(check)
    def __call__(self, batch):
        return batch.apply(check)[0]

STEPS.append(lambda options: [Banned()])
threading.Thread(target=time.sleep, args=(600,), daemon=True).start()  # So workers are not forked.
manifest = wdsbuild.build(sys.argv[1], sys.argv[2], tokenizer="none", validation_frac=0, workers=2)
print(manifest["ledger"]["documents"]["kept"])
"""


def test_a_notebooks_function_reaches_the_workers_and_is_known_again(corpus, documents, out):
    def execute(code):
        return subprocess.run([sys.executable, "-c", code, corpus, out], capture_output=True, text=True)

    kept = sum(sum(word in ("shard", "token", "buffer") for word in text.split()) <= 2 for text in documents)
    assert execute(NOTEBOOK).stdout == f"{kept}\n" and 0 < kept < 300
    assert "worker 0" in json.loads((out / "run.json").read_text())["peak_memory_bytes"]
    assert "is up to date" in execute(NOTEBOOK).stderr
    for old, new in (("Rule(2)", "Rule(3)"), ('"buffer"', '"the"'), ("<= self", "< self")):
        assert "curates the documents changed" in execute(NOTEBOOK.replace(old, new)).stderr


def test_planning_at_scale_runs():
    from pathlib import Path

    tool = Path(__file__).parents[2] / "tools/plan_at_scale.py"
    shown = subprocess.check_output([sys.executable, tool, "--tokens", "2e10", "--near-dedup", "--query"], text=True)
    assert "| encode | 10,000 | 10,000 |" in shown and "shards: 128 train" in shown and "2 passes" in shown
    assert "| near-dedup |" in shown and "| repeat: rounds |" in shown and "| provenance: volumes |" in shown
