"""What a build says about a result that may not be what the user meant."""

import pytest

from tests.corpora import build, rows, run, save, texts

T5 = "google-t5/t5-small"


def test_the_summary_names_the_files_and_the_marks(tmp_path, out):
    for name in ("b", "a"):
        save(tmp_path / f"in/{name}.jsonl", texts(30))
    for _ in ("built", "up to date"):
        shown = run("build", tmp_path / "in", "--out", out, "--tokenizer", "FacebookAI/roberta-base", "--seq-len", 8)
        assert f"input: {tmp_path / 'in'} (2 files)\n" in shown.stdout
        assert "EOS: '</s>' (id 2); BOS: '<s>' (id 0)" in shown.stdout and "warning" not in shown.stderr


@pytest.mark.parametrize(("code", "warned"), [(1, False), (200, True)])
def test_unknown_tokens_are_counted(tmp_path, out, capsys, code, warned):
    corpus = save(tmp_path / "a.jsonl", ["Rain fell on the old town."] * 1000 + ["int f() { return 1; }"] * code)
    ledger = build(corpus, out, tokenizer=T5, pack="none", validation_frac=0)["ledger"]
    assert ledger["unknown_tokens"] == sum(row.count(2) for row in rows(out)) == 2 * code
    assert ("are the unknown token" in capsys.readouterr().err) == warned
