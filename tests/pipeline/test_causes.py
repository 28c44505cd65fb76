"""An error names its real cause."""

import pytest

from tests.corpora import build, save, texts
from wdsbuild.errors import InputError
from wdsbuild.execution.processes import Processes


@pytest.mark.parametrize("shape", [{}, {"pack": "none"}], ids=str)
@pytest.mark.parametrize("cause", ["dedup", "exclude", "after"])
def test_a_mix_source_that_was_emptied(tmp_path, cause, shape):
    first = save(tmp_path / "first.jsonl", texts(30))
    second = save(tmp_path / "second.jsonl", texts(30, seed=0 if cause == "dedup" else 1))
    other = save(tmp_path / "other.jsonl", texts(30, seed=2))
    if cause == "after":
        build(other, tmp_path / "old", split={"validation": second})
    else:
        build(second, tmp_path / "old", validation_frac=0)
    options = {"mix": {first: 1, second: 1}, "validation_frac": 0} | shape
    with pytest.raises(InputError, match=rf"second\S* has nothing left: 30 of its records .*--{cause}") as caught:
        build(None, tmp_path / "out", **options, **{cause: True if cause == "dedup" else tmp_path / "old"})
    assert "--seq-len" not in str(caught.value)
    remedy = {"after": tmp_path / "old"} if cause == "exclude" else {}
    assert build(None, tmp_path / "out", **options, **remedy)["sources"][1]["samples"]


def test_a_corpus_of_which_dedup_leaves_too_little(tmp_path):
    with pytest.raises(InputError, match=r"most of its documents were dropped \(99 duplicate\).*without --dedup"):
        build(["The same."] * 100, tmp_path, dedup=True, validation_frac=0)
    assert build(["The same."] * 100, tmp_path, validation_frac=0)["splits"]["train"]["samples"]


def test_a_crash_in_a_feeder_keeps_its_traceback():
    def faulty_items():
        yield 1
        yield 1 // 0

    crash = pytest.raises(RuntimeError, match=r"(?s)in faulty_items.*ZeroDivisionError")
    with Processes(1, may_fork=False) as executor, executor.feeds([faulty_items]) as (feed,), crash:
        list(feed)
