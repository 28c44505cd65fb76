"""`stats`, `inspect --dropped`, `trace --text`, and the report's distributions."""

import json
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import wdsbuild
from tests.corpora import build, save, texts
from tests.servers import http_server
from wdsbuild.cli import main
from wdsbuild.inspection import distribution, report
from wdsbuild.store.section import Section

DATA = Path(__file__).parent.parent / "data"
HOSTILE = "<script>\x1b[2J\nx"
KEEP = ["score", "lang", "good", "big", "source"]


def tokenize(inputs, out, **options):
    return wdsbuild.tokenize(inputs, out, tokenizer="bytes", workers=1, quiet=True, **options)


def output(capsys, *arguments, status=0):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == status
    printed = capsys.readouterr()
    return printed.err if status else printed.out


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("seeing"), random.Random(0)
    records = [
        {
            "text": text,
            "score": None if number % 17 == 0 else rng.random(),
            "lang": rng.choice(["en", "en", "de", HOSTILE, "(null)", None]),
            "good": rng.choice([True, False, None]),
            "big": rng.choice([2**60, 2**60 + 1, None]),
            "source": "own",
        }
        for number, text in enumerate(texts(400))
    ]
    save(folder / "in.jsonl", records)
    tokenize(folder / "in.jsonl", folder / "store", keep=KEEP)
    build(folder / "in.jsonl", folder / "dataset", keep=KEEP, remainder="pad")
    tokenize(folder / "in.jsonl", folder / "filtered-store", keep=KEEP, where="lang != 'de'")
    build(folder / "in.jsonl", folder / "filtered-dataset", keep=KEEP, where="lang != 'de'")
    return folder, records


def counted(records):
    return {"documents": len(records), "tokens": sum(len(record["text"].encode()) + 1 for record in records)}


@pytest.mark.parametrize("kind", ["store", "dataset"])
def test_stats_count_each_value_and_quantile(corpus, kind):
    folder, records = corpus
    assert wdsbuild.stats(folder / kind) == [{"value": None, **counted(records)}]
    for name in ("lang", "good", "big", "source"):
        rows = wdsbuild.stats(folder / kind, name)
        assert len(rows) == len({record[name] for record in records})
        for row in rows:
            assert row == {"value": row["value"], **counted([one for one in records if one[name] == row["value"]])}
    *rows, null = wdsbuild.stats(folder / kind, "score")
    assert len(rows) == 10 and null == {"value": None, **counted([one for one in records if one["score"] is None])}
    for row, end in zip(rows, [*(row["value"] for row in rows[1:]), 1]):
        inside = [one for one in records if one["score"] is not None and row["value"] <= one["score"] < end]
        assert row == {"value": row["value"], "quantile": True, **counted(inside)} and 35 <= len(inside) <= 40
    left = [one for one in records if (one["score"] or 0) > 0.5 and one["lang"] == "en"]
    where = ["score > 0.5", "lang == 'en'"]
    assert wdsbuild.stats(folder / kind, where=where) == [{"value": None, **counted(left)}]
    assert wdsbuild.stats(folder / kind, "lang", where) == [{"value": "en", **counted(left)}]
    assert wdsbuild.stats(folder / kind, "score", "score > 2") == []


def test_stats_in_a_terminal(corpus, capsys):
    folder, records = corpus
    store = folder / "store"
    assert "score (number)" in output(capsys, "stats", store)
    shown = output(capsys, "stats", store, "--by", "lang")
    assert "<script>\\x1b[2J\\nx " in shown and '  "(null)" ' in shown and "  (null) " in shown and "███" in shown
    left = counted([one for one in records if one["good"]])
    assert f"and {left['tokens']:,} tokens (" in output(capsys, "stats", store, "--where", "good")
    assert json.loads(output(capsys, "stats", store, "--by", "good", "--json")) == wdsbuild.stats(store, "good")
    for flag in ("--by", "--where"):
        assert "good, lang, score" in output(capsys, "stats", store, flag, "scor", status=2)
    assert "where lang = " in output(capsys, "stats", store, "--where", "lang > 1", status=1)
    assert "wdsbuild tokenize" in output(capsys, "stats", folder / "in.jsonl", status=2)


def test_stats_say_what_repeats_add(tmp_path, capsys):
    out = tmp_path / "out"
    build(save(tmp_path / "in.jsonl", ["Rain.", "Sun."]), out, repeat="3", validation_frac=0, remainder="pad")
    shown = output(capsys, "stats", out)
    assert "has 2 documents and 11 tokens" in shown and "Repeats add 22 tokens" in shown


@pytest.mark.parametrize(("name", "remedy"), [("text", "Use bytes"), ("bytes", "An older release")])
def test_keep_is_not_advised_where_it_is_no_remedy(capsys, name, remedy):
    shown = output(capsys, "stats", DATA / "provenance-1", "--where", name, status=2)
    assert remedy in shown and "--keep" not in shown


def test_stats_of_a_folder_of_stores_and_over_http(corpus, tmp_path):
    folder, records = corpus
    tokenize(records[:100], tmp_path / "a", keep="lang")
    tokenize(records[100:], tmp_path / "b", keep="lang")
    expected = wdsbuild.stats(folder / "store", "lang")
    assert wdsbuild.stats(tmp_path, "lang") == expected
    with http_server(folder) as server:
        assert [wdsbuild.stats(f"{server.url}/{kind}", "lang") for kind in ("store", "dataset")] == [expected] * 2


def test_stats_compare_cells_as_a_build_does(tmp_path):
    (tmp_path / "in.csv").write_text("text,year\na,2020\nbb,2020\nc,2021\n")
    tokenize(tmp_path / "in.csv", tmp_path / "store", keep="year")
    for where in ('year == "2020"', "year == 2020"):
        assert wdsbuild.stats(tmp_path / "store", "year", where) == [{"value": 2020, "documents": 2, "tokens": 5}]


def test_stats_on_s3(corpus, bucket):
    folder, records = corpus
    for name, own in (("a", records[:100]), ("b", records[100:])):
        tokenize(own, f"{bucket}/stores/{name}", keep="score")
    assert wdsbuild.stats(f"{bucket}/stores", "score") == wdsbuild.stats(folder / "store", "score")


def test_stats_read_no_tokens_and_import_little(corpus, monkeypatch):
    store = corpus[0] / "store"
    monkeypatch.delattr(Section, "tokens")
    assert wdsbuild.stats(store, "tokens", "bytes > 10")
    code = f"import sys, wdsbuild; wdsbuild.stats({str(store)!r}, 'score'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pyarrow", "tokenizers", "jinja2"} & set(modules)


@pytest.mark.parametrize(
    "name", ["store-1", "store-2", "curated-1/store", "curated-1/dataset", "provenance-1", "provenance-2"]
)
def test_stats_of_earlier_releases_add_up(name):
    (total,) = wdsbuild.stats(DATA / name)
    manifest = json.loads((DATA / name / "manifest.json").read_text())
    if ledger := manifest.get("ledger"):
        assert total["documents"] == ledger["documents"]["kept"]
        assert total["tokens"] == ledger["tokens"]["made"] - sum(ledger["tokens"]["dropped"].values())
    rows = wdsbuild.stats(DATA / name, "tokens")
    assert all(sum(row[count] for row in rows) == total[count] > 0 for count in ("documents", "tokens"))


@pytest.mark.parametrize("recurring", [0, 3])
def test_the_largest_of_very_many_texts_are_found(monkeypatch, recurring):
    monkeypatch.setattr(distribution, "_CANDIDATES", 50)
    rng = np.random.default_rng(0)
    values = np.array([f"{number}" for number in range(5000)], object)
    weights = rng.permutation(5000) + 1
    for number in range(recurring):  # Each is light in every batch, and heavy only in all.
        values[number::20], weights[number::20] = f"often {number}", 2000 + number
    values[19::100] = None
    batches = [
        distribution.Weighted(own, weight[None]) for own, weight in zip(np.split(values, 250), np.split(weights, 250))
    ]
    *largest, others, null = distribution.distribution(lambda: batches, "text", 3)
    sums = Counter()
    for value, weight in zip(values, weights):
        sums[value] += weight
    assert null.counts == [sums.pop(None)]
    assert all(row.counts == [sums[row.value]] for row in largest)
    assert [(row.value, *row.counts) for row in largest] == sums.most_common(3)
    assert others.counts == [sums.total() - sum(row.counts[0] for row in largest)]


@pytest.mark.parametrize("numbers", [np.arange(1000) + 2**60, np.r_[np.zeros(900), np.arange(98), -np.inf, np.inf]])
def test_quantiles_from_a_sample_count_exactly(monkeypatch, numbers):
    monkeypatch.setattr(distribution, "_SAMPLE_SIZE", 100)
    monkeypatch.setattr(distribution, "_MOST_HELD", 300)
    batches = [distribution.Weighted(own, np.ones((1, len(own)), int)) for own in np.split(numbers, 20)]
    bins = distribution.distribution(lambda: batches, "integer" if numbers.dtype == int else "number", 3)
    assert len(bins) > 5 and (bins[0].value, bins[-1].end) == (numbers.min(), numbers.max())
    for index, row in enumerate(bins):
        assert sum(later.counts[0] for later in bins[index:]) == (numbers >= row.value).sum()


@pytest.mark.parametrize("kind", ["filtered-store", "filtered-dataset"])
def test_dropped_records_are_read_from_the_input(corpus, capsys, kind):
    folder, records = corpus
    german = [(number, one["text"]) for number, one in enumerate(records) if one["lang"] == "de"]
    for reason in ("filtered", "where", "--where lang"):
        call = ("inspect", folder / kind, "--dropped", reason, "--start", 2, "--samples", 3, "--json")
        found = json.loads(output(capsys, *call))
        assert [(one["record"], one["text"]) for one in found] == german[2:5]
        assert found[0]["fields"]["lang"] == "de" and found[0]["detail"] == "--where lang != 'de'"
    listed = output(capsys, "inspect", folder / kind, "--dropped", "gopher", status=2)
    assert f"  filtered ({len(german)})\n    --where lang != 'de' ({len(german)})" in listed
    assert "past the end" in output(capsys, "inspect", folder / kind, "--dropped", "filtered", "--start", 400, status=2)


def test_dropped_records_of_a_mix_and_of_a_changed_input(tmp_path, capsys):
    for seed, name in enumerate("ab"):
        save(tmp_path / f"{name}.jsonl", [*texts(30, seed), name + HOSTILE, name + HOSTILE])
    build(None, tmp_path / "out", mix={str(tmp_path / f"{name}.jsonl"): 1 for name in "ab"}, dedup=True)
    shown = output(capsys, "inspect", tmp_path / "out", "--dropped", "duplicate")
    assert "  | a<script>\\x1b[2J\n  | x" in shown and "  | b<script>" in shown
    save(tmp_path / "a.jsonl", texts(40, 5))
    shown = output(capsys, "inspect", tmp_path / "out", "--dropped", "duplicate", "--start", 0)
    assert "a.jsonl has changed" in shown and "| a<" not in shown and "  | b<script>" in shown


@pytest.mark.parametrize(
    "options",
    [
        *({"format": format} for format in ("npy", "pth", "megatron", "mds", "arrow", "parquet")),
        {"format": "arrow", "boundaries": True, "pack": "best-fit"},
        {"format": "parquet", "boundaries": True, "pack": "pad", "pad_side": "left"},
        {"boundaries": True, "pack": "pad", "pad_side": "left"},
        {"tokenizer": "none"},
        {"tokenizer": "none", "format": "parquet"},
        {"tokenizer": "none", "concat_text": 50, "eos": "<eos>"},
        {"tokenizer": "none", "format": "parquet", "keep": "lang"},
    ],
    ids=str,
)
def test_trace_gives_the_text_of_each_piece(tmp_path, options):
    letter = "é" if options.get("tokenizer") == "none" else "e"
    documents = [f"{number} {letter * (number % 30)}." for number in range(60)]
    manifest = build(
        [{"text": text, "lang": "en"} for text in documents], tmp_path, validation_frac=0, shuffle=True, **options
    )
    samples = range(min(manifest["splits"]["train"]["samples"], 8))
    pieces = wdsbuild.trace(tmp_path, samples, text=True)
    for piece in pieces:
        expected = documents[piece["record"]][piece["offset"] :][: piece["stop"] - piece["start"]]
        assert piece["text"].startswith(expected)
        assert re.fullmatch(r"<.*|[eos]*>|\s*", piece["text"].removeprefix(expected))
    assert pieces and "text" not in wdsbuild.trace(tmp_path, 0)[0]


def test_trace_gives_the_text_of_pairs_and_raw_records(tmp_path):
    pair = {"prompt": "Rain?", "chosen": "Yes.", "rejected": "No."}
    build([pair], tmp_path / "pairs", chat=True, preference=True, validation_frac=0, seq_len=256)
    (piece,) = wdsbuild.trace(tmp_path / "pairs", 0, text=True)
    assert re.search(r"(?s)Rain\?.*Yes\..*No\.", piece["text"])
    build(texts(20), tmp_path / "raw", split={"test": save(tmp_path / "test.jsonl", [pair])}, raw="test")
    (piece,) = wdsbuild.trace(tmp_path / "raw", 0, "test", text=True)
    assert json.loads(piece["text"]) == pair
    (total,) = wdsbuild.stats(tmp_path / "raw")
    assert total["documents"] == 21


def test_trace_shows_text_behind_a_margin(tmp_path, capsys):
    build([{"text": HOSTILE, "id": "a"}], tmp_path, id_key="id", validation_frac=0, pack="pad")
    for question in (("--id", "a"), ("--sample", 0)):
        assert "\n    | <script>\\x1b[2J\n    | x" in output(capsys, "trace", tmp_path, *question, "--text")


@pytest.mark.parametrize("kind", ["filtered-store", "filtered-dataset"])
def test_report_shows_kept_beside_dropped(corpus, kind):
    folder, records = corpus
    page = report.render(str(folder / kind))

    def rows_of(name):
        section = page.partition(f"Records by {name}")[2].partition("</section>")[0]
        found = re.findall(r"(?s)<td>(.*?)</td>.*?<td>(\d+)</td>\s*<td>(\d+)</td>", section)
        return {label: counts for label, *counts in found}

    is_dropped = Counter(one["lang"] == "de" for one in records if one["good"])
    assert rows_of("good")["true"] == [str(is_dropped[False]), str(is_dropped[True])]
    rows = rows_of("lang")
    languages = Counter(one["lang"] for one in records)
    assert rows["de"] == ["0", str(languages["de"])] and rows["en"] == [str(languages["en"]), "0"]
    assert "&lt;script&gt;\\x1b[2J\\nx" in rows and "<script>" not in page


def test_inspect_shows_the_attributes_of_cleaned_text(tmp_path, capsys):
    build(
        [{"text": "Rain.", "lang": "en"}], tmp_path, tokenizer="none", format="parquet", keep="lang", validation_frac=0
    )
    assert "lang = 'en'\n   text | Rain.\n" in output(capsys, "inspect", tmp_path)


def test_stats_of_a_sampled_and_repeated_dataset_add_up(corpus, tmp_path):
    build(corpus[0] / "store", tmp_path, repeat="3 if good else 0.5", max_tokens=60_000, where="tokens > 20")
    (total,) = wdsbuild.stats(tmp_path)
    rows = wdsbuild.stats(tmp_path, "uses")
    assert all(sum(row[count] for row in rows) == total[count] for count in ("documents", "tokens"))
    assert max(row["value"] for row in rows) > 1 and "Records by uses" not in report.render(str(tmp_path))
