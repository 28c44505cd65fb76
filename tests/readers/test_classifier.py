"""The guide's neural classifier, with the real model."""

import re
from pathlib import Path

import pyarrow.parquet
import pytest

from tests.corpora import run, save

pytest.importorskip("transformers")


def test_the_guides_classifier_scores_and_drops(tmp_path):
    guide = (Path(__file__).parents[2] / "docs/crawls.md").read_text("utf-8")
    (tmp_path / "quality.py").write_text(re.search(r"^```py\n(.*?)^```$", guide, re.MULTILINE | re.DOTALL)[1])
    save(tmp_path / "a.jsonl", ["What a wonderful, moving film.", "A dull and hopeless mess."])
    options = ["--tokenizer", "bytes", "--seq-len", "8", "--validation-frac", "0", "--keep", "score"]
    result = run("build", "a.jsonl", "--out", "out", "--transform", "quality.py:scored", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    good, bad = pyarrow.parquet.read_table(tmp_path / "out/documents").to_pylist()
    assert good["fate"] == "kept" and good["score"] > 0.9
    assert bad["detail"] == "--transform quality.py:scored: gloomy"
