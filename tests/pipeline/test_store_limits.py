"""--limit on a store reads the sections where they lie."""

import random

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.corpora import save_parts, texts
from tests.pipeline.test_stores import outcome, tokenize
from wdsbuild.execution.work import WorkDirectory


@pytest.mark.parametrize("limit", [{"validation": 3}, {"train": 40}], ids=str)
def test_a_limit_on_one_split_copies_no_tokens(small_units, tmp_path, monkeypatch, limit):
    corpus = save_parts(tmp_path / "in", texts(300, words=200), 5)
    store = tokenize(corpus, tmp_path / "store")
    expected = outcome(tmp_path / "a", corpus, limit=limit, seq_len=2048)
    sizes = []
    commit = WorkDirectory.commit

    def measured(*arguments):
        done = commit(*arguments)
        sizes.append(done.seal.size)
        return done

    monkeypatch.setattr(WorkDirectory, "commit", measured)
    assert outcome(tmp_path / "b", store, limit=limit, seq_len=2048) == expected
    assert 0 < sum(sizes) < sum(file.stat().st_size for file in (store / "sections").iterdir()) / 20


def test_unknown_tokens_over_the_limit_are_not_counted(small_units, tmp_path):
    words = Tokenizer(models.WordLevel({"<unk>": 0, "</s>": 1, "a": 2}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.add_special_tokens(["<unk>", "</s>"])
    words.save(str(tmp_path / "tokenizer.json"))
    rng = random.Random(0)
    corpus = save_parts(tmp_path / "in", [" ".join(rng.choices("ab", k=20)) for _ in range(60)], 3)
    encoding = {"tokenizer": str(tmp_path / "tokenizer.json"), "eos": "</s>"}
    options = {"limit": {"validation": 2}, "validation_frac": 0.4, "seq_len": 8} | encoding
    expected = outcome(tmp_path / "a", corpus, **options)
    assert expected[1]["unknown_tokens"]
    assert outcome(tmp_path / "b", tokenize(corpus, tmp_path / "store", **encoding), **options) == expected
