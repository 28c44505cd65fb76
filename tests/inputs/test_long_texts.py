"""A text of many megabytes is decoded and tokenized in portions, with the result of the whole."""

import json
import subprocess
import sys

import pytest

from tests.corpora import build, digests
from tests.inputs.files import gz, jsonl, parquet, tar
from wdsbuild.read.formats import json_records

SENTENCE = 'A "quoted" \\ word,\n東京 é 🙂🙂🙂. '
FILES = {
    "a.jsonl": jsonl,
    "escaped.jsonl.gz": lambda texts: gz("".join(json.dumps({"text": text}) + "\n" for text in texts).encode()),
    "a.json": lambda texts: json.dumps([{"text": text} for text in texts]).encode(),
    "a.parquet": parquet,
    "a.tar": lambda texts: tar({f"{number}.txt": text.encode() for number, text in enumerate(texts)}),
}


@pytest.fixture
def short_is_long(monkeypatch):
    for module in ("json_records", "arrow", "records", "expected_fields"):
        monkeypatch.setattr(f"wdsbuild.read.formats.{module}.LONG_BYTES", 100)
    monkeypatch.setattr(json_records, "PORTION_BYTES", 13)
    monkeypatch.setattr("wdsbuild.long_text.PORTION_BYTES", 13)


@pytest.mark.parametrize("name", FILES)
def test_portions_end_anywhere(short_is_long, folder, tmp_path, name):
    texts = ["short", *("x" * shift + SENTENCE * 20 for shift in range(13))]
    assert folder.read(name, FILES[name](texts)) == texts
    for source, out in ((tmp_path / name, "portions"), (iter(texts), "whole")):
        build(source, tmp_path / out, validation_frac=0.3, seed=1)
    assert digests(tmp_path / "portions") == digests(tmp_path / "whole")


def test_odd_long_records_are_read_as_short_ones_are(short_is_long, folder):
    records = [{"text": SENTENCE * 9 + "\ud800"}, {"text": [SENTENCE * 9, "b"]}, {"text": None}, SENTENCE * 9]
    data = "".join(json.dumps(record) + "\n" for record in records)
    assert folder.read("a.jsonl", data) == [SENTENCE * 9 + "\ufffd", SENTENCE * 9 + "\n\nb", SENTENCE * 9]
    assert "UTF-8" in folder.error("b.txt", b"a" * 200 + b"\xff")


@pytest.mark.parametrize("name", ["a.jsonl", "a.tar"])
def test_a_huge_document_takes_under_six_times_its_size(folder, tmp_path, name):
    def peak(text):
        path = folder.put(name, FILES[name]([text]))
        options = ["--tokenizer", "gpt2", "--validation-frac", "0", "--workers", "1", "--overwrite", "--quiet"]
        subprocess.run([sys.executable, "-m", "wdsbuild", "build", path, "--out", tmp_path / "o", *options], check=True)
        return json.loads((tmp_path / "o/run.json").read_text())["peak_memory_bytes"]["main"]

    text = "Rain fell on the orchard. " * 1_500_000 + "🙂"
    assert peak(text) - peak(text[-100_000:]) < 6 * len(text)
