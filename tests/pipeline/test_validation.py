"""--validation-tokens, --validation-by-source, and what a source's table sets."""

import json

import pyarrow.parquet as pq
import pytest
import xxhash

import wdsbuild
from tests.corpora import assert_balanced, build, rows, run, save, save_parts, texts
from wdsbuild.pipeline import advice
from wdsbuild.select import threshold


def routing(text):
    return xxhash.xxh3_128_intdigest(text.encode())


def size(text):
    return len(text.encode()) + 1


def held_out(documents, tokens):
    """The reference: take texts in routing order, each with all its copies, until there are enough tokens."""
    taken = set()
    for text in sorted(documents, key=routing):
        if sum(size(other) for other in documents if other in taken) < tokens:
            taken.add(text)
    return [text for text in documents if text in taken]


def stored(out, split):
    """The texts of a split that has a document in each sample."""
    return [bytes(id for id in row if id < 256).decode() for row in rows(out, split)]


def table(out):
    return pq.read_table(out / "documents").to_pylist()


@pytest.mark.parametrize(("tokens", "bins"), [(1, 4096), (5000, 4096), (5000, 2), (30_000, 3)])
@pytest.mark.parametrize("dedup", [False, True])
def test_the_lowest_routing_values_are_held_out(tmp_path, out, small_units, monkeypatch, tokens, bins, dedup):
    monkeypatch.setattr(threshold, "BINS", bins)
    documents = texts(300) + texts(100)
    corpus = save_parts(tmp_path / "in", documents, 5)
    manifest = build(corpus, out, validation_tokens=tokens, pack="none", dedup=dedup, memory="30kB")
    kept = list(dict.fromkeys(documents)) if dedup else documents
    expected = held_out(kept, tokens)
    assert stored(out, "validation") == expected
    assert stored(out, "train") == [text for text in kept if text not in expected]
    assert [row["split"] for row in table(out)] == ["validation" if text in expected else "train" for text in documents]
    assert_balanced(manifest)


def test_a_sum_that_is_met_exactly_takes_no_more(corpus, documents, out):
    first = sorted(documents, key=routing)[:7]
    build(corpus, out, validation_tokens=sum(map(size, first)), pack="none", workers=2)
    assert set(stored(out, "validation")) == set(first)


def test_only_documents_that_are_read_and_kept_count(corpus, documents, out):
    build(corpus, out, validation_tokens=2000, pack="pad", seq_len=128, too_long="drop", limit=200)
    assert stored(out, "validation") == held_out([text for text in documents[:200] if size(text) <= 128], 2000)


def test_tokens_are_held_out_of_what_no_earlier_dataset_trained_on(tmp_path, corpus, documents, out):
    build(corpus, tmp_path / "seen", pack="none", validation_frac=0, limit=150)
    build(corpus, out, validation_tokens=5000, pack="none", exclude=tmp_path / "seen")
    expected = held_out(documents[150:], 5000)
    assert stored(out, "validation") == expected
    assert stored(out, "train") == [text for text in documents[150:] if text not in expected]


@pytest.mark.parametrize("surplus", [0, 1])
def test_something_must_be_left_to_train_on(corpus, documents, out, surplus):
    with pytest.raises(wdsbuild.Error, match="leaves nothing to train on"):
        build(corpus, out, validation_tokens=sum(map(size, documents)) + surplus)


def test_a_dry_run_holds_out_too(tmp_path, corpus, documents, out, request):
    splits = build(corpus, out, validation_tokens=6400)["splits"]
    whole = build(save(tmp_path / "one.jsonl", documents), out, validation_tokens=6400, dry_run=True)["splits"]
    assert [whole[name]["samples"] for name in splits] == [split["samples"] for split in splits.values()]
    request.getfixturevalue("small_units")
    sampled = build(corpus, out, validation_tokens=6400, dry_run=True)["splits"]
    assert sampled["validation"]["samples"] == pytest.approx(100, abs=1)
    assert sampled["train"]["samples"] == pytest.approx(splits["train"]["samples"], rel=0.25)


@pytest.fixture
def sources(tmp_path):
    return {"web": texts(200, 1, words=8), "my-code": texts(60, 2, words=8) + texts(40, 1, words=8)}


@pytest.fixture
def mix(tmp_path, sources):
    return [
        {"input": save(tmp_path / "web.jsonl.zst", sources["web"]), "weight": 2},
        {"input": save(tmp_path / "b.jsonl", sources["my-code"]), "weight": 1, "name": "my-code"},
    ]


def test_a_mix_shares_the_tokens(mix, sources, out):
    build(None, out, mix=mix, validation_tokens=2000, pack="pad", seq_len=1024)
    assert sorted(stored(out, "validation")) == sorted(held_out(sources["web"] + sources["my-code"], 2000))


@pytest.mark.parametrize("tokens", [None, 700])
def test_each_source_has_its_split(tmp_path, mix, sources, out, tokens):
    import datasets

    build(None, out, mix=mix, validation_by_source=True, validation_tokens=tokens, dedup=True, pack="pad", seq_len=1024)
    loaded = datasets.load_dataset(str(out), cache_dir=str(tmp_path / "cache"))
    records = [text for own in sources.values() for text in own]
    for name, own in {"web": sources["web"], "my-code": sources["my-code"][:60]}.items():
        split = f"validation_{name}"
        expected = held_out(own, tokens) if tokens else [text for text in own if routing(text) < 0.1 * 2**128]
        assert stored(out, split) == expected
        assert not set(expected) & set(stored(out, "train"))
        assert [text for text, row in zip(records, table(out)) if row["split"] == split and row["used"]] == expected
        assert len(loaded[split.replace("-", "_")]) == len(expected)
        assert records[200 * (name != "web") + wdsbuild.trace(out, [0], split)[0]["record"]] == expected[0]
    assert wdsbuild.verify(out)["ok"]


def test_warnings_about_too_little_and_too_much(tmp_path, mix, out, capsys, monkeypatch):
    build(None, out, mix=mix)
    assert "warning" not in capsys.readouterr().err
    trained = [text for text in texts(20, 3) if routing(text) > 0.1 * 2**128]
    mix.append({"input": save(tmp_path / "c.jsonl", trained), "weight": 1, "name": "small"})
    monkeypatch.setattr(advice, "LARGE_VALIDATION", 100)
    build(None, out, mix=mix, overwrite=True)
    said = capsys.readouterr().err
    assert "No validation sample comes from the mix source small. With --validation-by-source" in said
    assert "such as --validation-tokens" in said


def test_a_source_has_its_own_epochs(mix, out):
    options = {"mix": mix, "max_tokens": 20_000, "validation_frac": 0}
    mix[0]["weight"] = 0.25
    with pytest.raises(wdsbuild.Error, match="source my-code has"):
        build(None, out, **options)
    mix[1]["max-epochs"] = 9
    manifest = build(None, out, overwrite=True, **options)
    web, code = manifest["sources"]
    assert web["epochs"] < 1 < code["epochs"]
    assert manifest["recipe"]["source_options"] == [{}, {"max_epochs": 9}]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max-epochs": 3}, "for source 2, --max-epochs was 1.0, and is now 3.0"),
        ({"name": "other"}, "the name of source 2 was my-code, and is now other"),
    ],
)
def test_a_changed_table_is_another_build(mix, out, change, message):
    assert build(None, out, mix=mix) == build(None, out, mix=mix)
    with pytest.raises(wdsbuild.Error, match=message):
        build(None, out, mix=[mix[0], mix[1] | change])


def test_a_split_has_its_own_reading_options(tmp_path, corpus, out):
    test = {"input": save(tmp_path / "test.jsonl", [{"question": "Why?"}])}
    with pytest.raises(wdsbuild.Error, match=r"In \[split.test\]: .*test.jsonl"):
        build(corpus, out, split={"test": test}, pack="none")
    with pytest.raises(wdsbuild.Error, match=r"In \[split.test\]: .*gone.jsonl"):
        build(corpus, out, split={"test": {"input": tmp_path / "gone.jsonl"}}, pack="none")
    build(corpus, out, split={"test": test | {"text_key": "question"}}, pack="none")
    assert stored(out, "test") == ["Why?"]


def test_the_command_line_overrides_a_config(tmp_path, corpus, out):
    config = tmp_path / "mix.toml"
    config.write_text(f'shuffle = true\ndedup = true\ntokenizer = "bytes"\n[[mix]]\ninput = "{corpus}"\nweight = 2\n')
    result = run("build", "--config", config, "--out", out, "--no-shuffle", "--mix", f"{corpus}=1", "--json")
    recipe = json.loads(result.stdout)["recipe"]
    assert (recipe["shuffle"], recipe["dedup"]) == (False, True)
