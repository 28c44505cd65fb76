"""Named drops, and transforms that take batches."""

import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import build, digests, run, save, save_parts, texts


def judged(record):
    if len(record["text"]) % 7 == 0:
        raise wdsbuild.Drop("a multiple\nof seven")
    return None if len(record["text"]) % 5 == 0 else {"text": record["text"].upper(), "size": len(record["text"])}


def or_drop(record):
    try:
        return judged(record)
    except wdsbuild.Drop as drop:
        return drop


def fates(out):
    table = pyarrow.parquet.read_table(out / "documents").to_pylist()
    return [(row["fate"], row["detail"] and row["detail"].partition(": ")[2]) for row in table]


@pytest.mark.parametrize(
    "function",
    [lambda records: list(map(or_drop, records)), lambda records: map(judged, records)],
    ids=["returning drops", "raising them"],
)
def test_a_batched_transform_gives_what_one_for_each_record_does(tmp_path, function):
    corpus = save_parts(tmp_path / "corpus", [*texts(200), None, ""], 3)
    options = {"where": "size > 30", "keep": "size"}
    build(corpus, tmp_path / "single", transform=judged, **options)
    build(corpus, tmp_path / "batched", transform=wdsbuild.batched(16)(function), workers=2, **options)
    assert digests(tmp_path / "batched") == digests(tmp_path / "single")
    assert fates(tmp_path / "batched") == fates(tmp_path / "single")
    assert ("filtered", "a multiple of seven") in fates(tmp_path / "single")


def test_batches_are_filled_from_several_small_files(tmp_path):
    class Model:
        def __init__(self):
            self.sizes = []

        def predict(self, records):
            self.sizes.append(len(records))
            return records

    model = Model()
    corpus = save_parts(tmp_path / "corpus", texts(40), 20)
    assert list(wdsbuild.Reader(corpus, transform=wdsbuild.batched(16)(model.predict))) == texts(40)
    assert model.sizes == [16, 16, 8]


def test_one_record_that_raises_is_named_and_costs_no_other(tmp_path):
    @wdsbuild.batched(8)
    def brittle(records):
        for record in records:
            record["text"] += "!"
            1 / (record["text"] != "bad!")
        return records

    corpus = save(tmp_path / "a.jsonl", ["one", "two", "bad", "four"])
    assert list(wdsbuild.Reader(corpus, transform=brittle, on_error="skip")) == ["one!", "two!", "four!"]
    with pytest.raises(wdsbuild.Error, match=r"a\.jsonl, line 3: --transform brittle raised ZeroDivisionError"):
        list(wdsbuild.Reader(corpus, transform=brittle))


@pytest.mark.parametrize("result, told", [(lambda records: records[1:], "2 results"), (lambda _: None, "a NoneType")])
def test_a_wrong_number_of_results_stops_even_when_errors_are_skipped(result, told):
    with pytest.raises(wdsbuild.Error, match=f"was given 3 records, and returned {told}"):
        list(wdsbuild.Reader(iter("abc"), transform=wdsbuild.batched(4)(result), on_error="skip"))


@pytest.mark.parametrize("size", [0, 2.5, True, judged])
def test_a_size_is_needed(size):
    with pytest.raises(wdsbuild.Error, match=r"@wdsbuild\.batched\(64\)"):
        wdsbuild.batched(size)


def test_the_summary_counts_a_named_drop_of_a_function_in_a_file(tmp_path):
    (tmp_path / "own.py").write_text(
        "import wdsbuild\n"
        "@wdsbuild.batched(9)\n"
        "def odd(records):\n"
        "    return [wdsbuild.Drop('odd number') if record['n'] % 2 else record for record in records]\n"
    )
    save(tmp_path / "a.jsonl", [{"text": text, "n": number} for number, text in enumerate(texts(74))])
    arguments = ["a.jsonl", "--out", "out", "--tokenizer", "bytes", "--seq-len", "32", "--transform", "own.py:odd"]
    (line,) = [line for line in run("build", *arguments, cwd=tmp_path).stdout.splitlines() if "odd: odd number" in line]
    assert "37" in line
