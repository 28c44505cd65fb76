"""A fine-tuning example has a row of its own, unless the user packs or plain text is mixed in."""

import random
import re
from collections import Counter

import pytest

import wdsbuild
from tests.corpora import assert_balanced, build, digests, save, save_parts, texts
from tests.pipeline.test_fine_tuning import samples_in
from wdsbuild.errors import InputError
from wdsbuild.store import work_units

ANSWERING = {"template": "{q}?", "completion": "{a}"}
FORMATS = ["npy", "pth", "arrow", "parquet", "mds"]
decode = wdsbuild.Tokenizer("bytes").decode


def examples(letter, count, longest):
    rng = random.Random(letter)
    return [{"q": f"{letter}{n}", "a": "x" * rng.randint(1, longest)} for n in range(count)]


def rendered(records):
    return [f"{one['q']}?{one['a']}<|endoftext|>" for one in records]


def rows_in(out, split="train"):
    return [row["input_ids"] for row in samples_in(out, split)]


@pytest.fixture
def mix(tmp_path, monkeypatch):
    """Short examples and long ones, of which some are over --seq-len, each in several sections."""
    monkeypatch.setattr(work_units, "UNIT_BYTES", 1)
    return {
        save_parts(tmp_path / "a", examples("a", 300, 10), 6): 1,
        save_parts(tmp_path / "b", examples("b", 300, 70), 6): 3,
    }


def tokens_by_source(rows):
    return Counter(decode(row[:1]) for row in rows for _ in row)


@pytest.mark.parametrize("format", FORMATS)
def test_each_example_that_fits_is_one_unpadded_row(tmp_path, format):
    records = examples("a", 40, 80)
    manifest = build(iter(records), tmp_path / "out", **ANSWERING, format=format, validation_frac=0)
    fitting = [one for one in records if len(one["q"] + one["a"]) + 2 <= 64]
    assert list(map(decode, rows_in(tmp_path / "out"))) == rendered(fitting)
    assert manifest["ledger"]["documents"]["skipped"] == {"too_long": len(records) - len(fitting)}


@pytest.mark.parametrize(("options", "longest"), [({"pack": "none"}, 103), ({"too_long": "truncate"}, 64)])
def test_a_long_example_can_be_kept_or_cut(tmp_path, options, longest):
    build(iter([{"q": "q", "a": "a" * 100}]), tmp_path / "out", **ANSWERING, **options, validation_frac=0)
    assert list(map(len, rows_in(tmp_path / "out"))) == [longest]


@pytest.mark.parametrize("format", ["npy", "arrow", "mds"])
@pytest.mark.parametrize("in_tables", [False, True])
def test_a_mix_of_examples_is_not_packed_and_its_weights_are_by_tokens(tmp_path, mix, format, in_tables):
    tables = [{"input": file, "weight": weight, **ANSWERING} for file, weight in mix.items()]
    options = {"mix": tables} if in_tables else {"mix": mix, **ANSWERING}
    manifest = build(None, tmp_path / "out", format=format, **options)
    for split in ("train", "validation"):
        rows = rows_in(tmp_path / "out", split)
        assert set(map(decode, rows)) < {*rendered(examples("a", 300, 10) + examples("b", 300, 70))}
        assert max(map(len, rows)) <= 64
    tokens = tokens_by_source(rows_in(tmp_path / "out"))
    assert tokens["b"] / tokens.total() == pytest.approx(0.75, abs=0.01)
    assert [source["share"] for source in manifest["sources"]] == [tokens[name] / tokens.total() for name in "ab"]
    assert max(source["epochs"] for source in manifest["sources"]) == 1
    assert_balanced(manifest)
    assert wdsbuild.verify(tmp_path / "out")["ok"]


@pytest.mark.parametrize("cap", [500, 4000, 30_000])
def test_max_tokens_counts_the_tokens_that_are_written_and_so_does_a_dry_run(tmp_path, mix, cap, capsys):
    options = {"mix": mix, "max_tokens": cap, "max_epochs": 4, "shuffle": True, "subset": "few=train:9", **ANSWERING}
    options |= {"max_size": "200kB", "compression": "none", "seq_len": 2048}
    manifest = build(None, tmp_path / "out", **options)
    rows = rows_in(tmp_path / "out")
    tokens = tokens_by_source(rows)
    assert 0.85 * cap / 4 < tokens["a"] <= cap / 4 and 0.85 * cap * 3 / 4 < tokens["b"] <= cap * 3 / 4
    assert list(map(decode, rows_in(tmp_path / "out", "few"))) == list(map(decode, rows[:9]))
    assert max(shard["bytes"] for shard in manifest["splits"]["train"]["shards"]) <= 200_000
    assert "--max-tokens" not in capsys.readouterr().err
    assert_balanced(manifest)
    pieces = wdsbuild.trace(tmp_path / "out", range(len(rows)))
    assert [piece["record"] for piece in pieces] == [int(decode(row)[1:].partition("?")[0]) % 50 for row in rows]

    for file in mix:
        wdsbuild.tokenize(file, file.with_suffix(".store"), tokenizer="bytes", quiet=True, workers=1, **ANSWERING)
    of_stores = {name: value for name, value in options.items() if name not in ANSWERING}
    of_stores["mix"] = {file.with_suffix(".store"): weight for file, weight in mix.items()}
    build(None, tmp_path / "stored", **of_stores | {"workers": 2})
    assert digests(tmp_path / "stored") == digests(tmp_path / "out")
    forecast = build(None, None, dry_run=True, **of_stores)
    assert [source["tokens_used"] for source in forecast["sources"]] == [tokens["a"], tokens["b"]]
    for name, split in manifest["splits"].items():
        expected = [split["samples"], split["tokens"]["written"], len(split["shards"])]
        assert [forecast["splits"][name][key] for key in ("samples", "tokens", "shards")] == expected
    estimate = build(None, None, dry_run=True, **options)
    assert not estimate["exact"] and 0.85 * cap < estimate["splits"]["train"]["tokens"] <= cap


def test_max_tokens_on_one_source(tmp_path, mix, capsys):
    file, _ = mix
    build(file, tmp_path / "some", max_tokens=1000, **ANSWERING)
    assert 950 < sum(map(len, rows_in(tmp_path / "some"))) <= 1000
    assert "--max-tokens" not in capsys.readouterr().err
    build(file, tmp_path / "all", max_tokens="1M", **ANSWERING)
    assert f"only {sum(map(len, rows_in(tmp_path / 'all'))):,} train tokens" in capsys.readouterr().err
    with pytest.raises(InputError, match="too few for one sample"):
        build(file, tmp_path / "none", max_tokens=2, **ANSWERING)


def test_both_remedies_for_a_source_that_runs_out(tmp_path, mix):
    with pytest.raises(InputError, match="its share of --max-tokens") as refusal:
        build(None, tmp_path / "out", mix=mix, max_tokens=20_000, **ANSWERING)
    epochs, most = map(int, re.search(r"--max-epochs (\d+).*--max-tokens (\d+)", str(refusal.value)).groups())
    build(None, tmp_path / "less", mix=mix, max_tokens=most, **ANSWERING)
    build(None, tmp_path / "repeated", mix=mix, max_tokens=20_000, max_epochs=epochs, **ANSWERING)


def test_examples_share_rows_only_if_train_has_plain_text(tmp_path, mix):
    file, _ = mix
    table = {"input": file, **ANSWERING}
    text = save(tmp_path / "text.jsonl", texts(50))
    mixed = build(None, tmp_path / "mixed", mix=[table | {"weight": 1}, {"input": text, "weight": 1}])
    assert mixed["recipe"]["pack"] == "best-fit"
    build(None, tmp_path / "beside", split={"train": table, "validation": text, "test": file}, raw="test")
    assert list(map(decode, rows_in(tmp_path / "beside"))) == rendered(examples("a", 300, 10))


def test_a_template_without_a_completion_makes_plain_text(tmp_path):
    manifest = build(iter(examples("a", 40, 200)), tmp_path / "out", template="{q}: {a}", validation_frac=0)
    assert (manifest["recipe"]["pack"], manifest["ledger"]["documents"]["kept"]) == ("concat", 40)
