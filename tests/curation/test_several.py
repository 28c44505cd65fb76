"""Filters, transforms and benchmarks that are given more than once all apply."""

import pytest

import wdsbuild
from tests.corpora import build, rows, run, save
from wdsbuild.errors import UsageError

RECORDS = [{"text": f"doc {n}", "n": n} for n in range(6)]
FILTERS = ["n >= 2", "n < 4"]
TEXT = {"tokenizer": "none", "validation_frac": 0}


def appending(ending):
    return lambda record: record | {"text": record["text"] + ending}


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "".join(f"{name} = lambda record: record | {{'text': record['text'] + '{name}'}}\n" for name in "abc")
    (tmp_path / "f.py").write_text(code)
    return save(tmp_path / "a.jsonl", RECORDS)


def test_on_the_command_line(corpus, tmp_path):
    flags = [
        "--where",
        "n>=2",
        "--transform",
        "f.py:b",
        "--where",
        "n<4",
        "--transform",
        "f.py:a",
        "--transform",
        "f.py:b",
    ]
    assert run("build", corpus, "--out", "out", "--tokenizer", "none", "--validation-frac", 0, *flags).returncode == 0
    assert rows(tmp_path / "out", member="txt") == ["doc 2bab", "doc 3bab"]


def test_in_a_build_a_reader_and_a_stream(corpus, tmp_path):
    options = {"where": FILTERS, "transform": [appending("x"), appending("y")]}
    assert list(wdsbuild.Reader(corpus, **options)) == ["doc 2xy", "doc 3xy"]
    streamed = [row.tolist() for row in wdsbuild.stream(corpus, "bytes", 8, **options)]
    assert streamed == [[*b"doc 2xy", 256], [*b"doc 3xy", 256]]
    manifest = build(corpus, tmp_path / "out", seq_len=8, validation_frac=0, **options)
    assert rows(tmp_path / "out") == streamed and manifest["recipe"]["where"] == FILTERS


def test_those_of_a_table_a_config_and_the_call_all_apply(corpus, tmp_path):
    (tmp_path / "c.toml").write_text(
        """
        where = ["n > 0", "n != 3"]
        transform = "f.py:b"
        [split.train]
        input = "a.jsonl"
        where = "n > 1"
        transform = "f.py:a"
        [split.test]
        input = "a.jsonl"
        where = []
        transform = []
        [split.other]
        input = "a.jsonl"
        where = "true"
        """
    )
    build(None, tmp_path / "out", config="c.toml", where="n < 5", transform=["f.py:b", "f.py:c"], tokenizer="none")
    assert rows(tmp_path / "out", member="txt") == ["doc 2abc", "doc 4abc"]
    assert rows(tmp_path / "out", "test", member="txt") == [f"doc {n}" for n in range(6)]
    assert rows(tmp_path / "out", "other", member="txt") == [f"doc {n}bc" for n in range(6)]


@pytest.mark.parametrize("given", [lambda text: [{"q": text}], lambda text: [text] * 2, lambda text: iter([text])])
def test_the_benchmarks_of_a_table_a_config_and_the_call_all_apply(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    questions = [" ".join(f"{name}{n}" for n in range(9)) + "?" for name in "abcd"]
    save(tmp_path / "a.jsonl", questions)
    save(tmp_path / "one.jsonl", questions[:1])
    save(tmp_path / "two.jsonl", questions[1:2])
    table = '[[mix]]\ninput = "a.jsonl"\nweight = 1\ndecontaminate = "two.jsonl"\n'
    (tmp_path / "c.toml").write_text(f'decontaminate = "one.jsonl"\n{table}')
    manifest = build(None, "out", config="c.toml", decontaminate=given(questions[2]), seq_len=4, validation_frac=0)
    assert manifest["ledger"]["documents"]["skipped"] == {"contaminated": 3}


def test_a_store_needs_no_attribute_for_a_filter_that_it_had(corpus, tmp_path):
    wdsbuild.tokenize(corpus, "store", tokenizer="bytes", where=FILTERS, workers=1)
    for number, where in enumerate([None, FILTERS[1], FILTERS[::-1]]):
        assert build("store", f"out{number}", where=where, seq_len=4)["recipe"]["where"] == FILTERS
    with pytest.raises(UsageError, match='has no attribute "n", which --where uses'):
        build("store", "other", where=[*FILTERS, "n > 2"])
    with pytest.raises(wdsbuild.Error, match="--where was"):
        wdsbuild.tokenize(corpus, "store", tokenizer="bytes", where=FILTERS[0], workers=1)
