"""Builds that a trainer would misread are refused, and each refusal's remedy works."""

import gzip
import json

import pytest
import webdataset as wds

import wdsbuild
from tests.corpora import build, shard_paths

ANSWERS = {"template": "Q: ", "completion": "{text}"}


@pytest.mark.parametrize(
    ("options", "message", "remedy"),
    [
        ({"seq_len": None}, "--seq-len 2049", {"seq_len": 2049}),
        ({"seq_len": 64}, "--seq-len 65", {"seq_len": 65}),
        ({"pack": "none"}, "--pack concat", {"pack": "concat"}),
        ({"pack": "best-fit"}, "concat or no-wrap", {"pack": "no-wrap"}),
        ({"remainder": "pad"}, "without --remainder pad", {"remainder": None}),
    ],
)
def test_open_lm_gets_only_samples_that_it_keeps(corpus, out, options, message, remedy):
    options = {"format": "open-lm", "seq_len": 65} | options
    with pytest.raises(wdsbuild.Error, match=message):
        build(corpus, out, **options)
    assert not out.exists()
    build(corpus, out, **options | remedy)
    samples = wds.WebDataset(shard_paths(out), shardshuffle=False)
    assert {len(json.loads(gzip.decompress(sample["json.gz"]))) for sample in samples} == {remedy.get("seq_len", 65)}


def test_open_lm_gets_no_prompts_to_train_on(corpus, out):
    with pytest.raises(wdsbuild.Error, match=r"reads no masks.*--format npy"):
        build(corpus, out, format="open-lm", seq_len=257, **ANSWERS)
    tokens = build(corpus, out, format="npy", seq_len=257, **ANSWERS)["ledger"]["tokens"]
    assert 0 < tokens["trained"] < tokens["made"]
