"""Errors and reports name the option or the rule that is the cause."""

import json

import pytest

import wdsbuild
from wdsbuild.dataset.provenance import funnel

SMALL = {"tokenizer": "bytes", "seq_len": 8, "quiet": True, "workers": 1}


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_text("".join(json.dumps({"text": f"Document number {n}.", "n": n}) + "\n" for n in range(40)))
    return path


@pytest.mark.parametrize(
    ("option", "value"),
    [("where", "size > 1"), ("where", "size > tokens"), ("keep", "size"), ("group_by", "size"), ("repeat", "size")],
)
def test_a_missing_field_names_the_option_that_asked_for_it(corpus, tmp_path, option, value):
    with pytest.raises(wdsbuild.Error, match=f'"size", which --{option.replace("_", "-")} needs'):
        wdsbuild.build(corpus, tmp_path / "out", **SMALL, **{option: value})


@pytest.mark.parametrize("where", ["n < 0", "tokens < 0"])
def test_a_filter_that_drops_everything_is_named(corpus, tmp_path, where):
    with pytest.raises(wdsbuild.Error, match=f"--where {where}") as error:
        wdsbuild.build(corpus, tmp_path / "out", where=where, **SMALL)
    assert "Check the input" not in str(error.value)


def test_a_store_is_no_tokenizer(corpus, tmp_path):
    wdsbuild.tokenize(corpus, tmp_path / "store", tokenizer="bytes", quiet=True, workers=1)
    with pytest.raises(wdsbuild.Error, match=r"store is a token store or a dataset.*pass it as the input"):
        wdsbuild.build(corpus, tmp_path / "out", tokenizer=str(tmp_path / "store"))


def test_each_rule_has_examples(corpus, tmp_path):
    wdsbuild.build(corpus, tmp_path / "out", where=["n >= 10", "n < 35"], **SMALL)
    (source,) = funnel.load(str(tmp_path / "out"))
    assert [one.detail for one in source.fates["filtered"].examples] == 2 * ["--where n >= 10"] + 2 * ["--where n < 35"]
