import re

import pytest

from tests.options.jobs import resolve
from wdsbuild.errors import UsageError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seqlen": 5}, "Did you mean seq_len?"),
        ({"seq_len": 0}, "--seq-len takes a whole number, 1 or more, not 0"),
        ({"seq_len": "2k"}, "--seq-len takes a whole number"),
        ({"seq_len": True}, "--seq-len takes a whole number"),
        ({"validation_frac": 10}, "--validation-frac takes a share"),
        ({"shuffle": "no"}, "--shuffle takes true or false"),
        ({"pack": "bestfit"}, "one of concat, best-fit"),
        ({"max_size": "big"}, "a size such as 500MB"),
        ({"memory": "600"}, "such as 600MB"),
        ({"eos": "\udcff"}, "text in UTF-8"),
        ({"encoding": "base64"}, "a text encoding"),
        ({"prefix": "../up"}, "a name of letters"),
        ({"split": "test"}, "--split takes NAME=INPUT"),
        ({"split": "train=b"}, "both give the train split"),
        ({"split": "test=b", "validation_frac": 0.2}, "given splits are not routed"),
        ({"split": "test=b", "validation_tokens": 5}, "--split and --validation-tokens do not go together"),
        ({"validation_frac": 0.1, "validation_tokens": 5}, "each decides how much is held out"),
        ({"limit": "train=5", "validation_tokens": 5}, "Use a bare --limit N"),
        ({"validation_by_source": True}, "--validation-by-source needs --mix"),
        ({"limit": "test=5"}, "the splits are: train, validation"),
        ({"subset": "train=train:5"}, "a name of its own"),
        ({"raw": "validation"}, "--raw needs a given split"),
        ({"mix": "b=1"}, "every train input needs a weight"),
        ({"mix": "b=0"}, "a weight above 0"),
        ({"max_epochs": 2}, "--max-epochs needs --mix"),
        ({"max_tokens": 5}, "less than one sample"),
        ({"max_tokens": "1B", "tokenizer": "none"}, "tokens to count"),
        ({"chat": True, "format": "open-lm"}, "open_lm reads no masks"),
        ({"pack": "best-fit", "format": "open-lm"}, "open_lm reads no masks"),
        ({"pad_side": "left"}, "--pad-side needs --pack pad"),
        ({"remainder": "pad", "pack": "best-fit"}, "--remainder needs"),
        ({"shards": 2, "max_count": 5}, "do not go together"),
        ({"chat": True, "pack": "concat"}, "would cut conversations"),
        ({"chat": True, "template": "{a}"}, "do not go together"),
        ({"completion": "{a}"}, "--completion needs --template"),
        ({"template": "{a}", "train_on": "last"}, "needs --completion"),
        ({"concat_text": 9}, "needs --tokenizer none"),
        ({"concat_text": 9, "tokenizer": "none"}, "needs a --bos or --eos"),
        ({"tokenizer": "none", "pack": "pad"}, "cannot --pack pad"),
        ({"format": "open-lm", "compression": "gzip"}, "only plain .tar"),
        ({"ray_address": "auto"}, "needs --backend ray"),
        ({"config": "missing.toml"}, "Cannot read --config missing.toml"),
    ],
)
def test_wrong_calls_are_refused_with_the_reason(options, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        resolve("a", "out", options)


def test_a_sources_option_that_would_be_ignored_is_refused():
    table = {"input": "a", "weight": 1, "template": "{text}"}
    with pytest.raises(UsageError, match=r"table 1 .*Leave --text-key out"):
        resolve(None, "out", {"mix": [table | {"text_key": "body"}]})
    assert resolve(None, "out", {"mix": [table]}).sources[0].recipe.template == "{text}"


def test_units():
    recipe = resolve(
        "a", "out", {"max_tokens": "1.5B", "max_size": "2GiB", "max_count": 1e5, "limit": ["5k", "train=7"]}
    ).recipe
    assert (recipe.max_tokens, recipe.max_size, recipe.max_count) == (1_500_000_000, 2**31, 100_000)
    assert recipe.limit == {"": 5000, "train": 7}


def test_the_call_wins_over_its_config_file(tmp_path):
    config = tmp_path / "recipe.toml"
    config.write_text('inputs = ["a"]\nout = "there"\nseq-len = 8\nseed = 3\n[split]\ntest = "b"\n', "utf-8-sig")
    settings = resolve(None, None, {"config": config, "seq_len": 16})
    assert (settings.given_out, settings.splits, settings.recipe.seq_len, settings.recipe.seed) == (
        "there",
        ("train", "test"),
        16,
        3,
    )
