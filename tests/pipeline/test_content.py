"""What ends up in the shards, against the reference builder."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wdsbuild
from tests import reference
from tests.corpora import assert_balanced, build, digests, rows, save, save_parts, stock_samples, texts
from wdsbuild.pipeline import samples

MODES = [
    {"pack": "concat"},
    {"pack": "concat", "boundaries": True},
    {"pack": "concat", "remainder": "pad"},
    {"pack": "no-wrap"},
    {"pack": "no-wrap", "remainder": "pad"},
    {"pack": "best-fit"},
    {"pack": "pad"},
    {"pack": "pad", "pad_side": "left"},
    {"pack": "none"},
    {"pack": "none", "boundaries": True},
]


def name_of(mode):
    return "-".join(map(str, mode.values()))


@pytest.mark.parametrize("mode", MODES, ids=name_of)
@given(
    documents=st.lists(st.text(min_size=1, max_size=60), min_size=5, max_size=40),
    width=st.integers(1, 24),
    files=st.integers(1, 5),
    flush_every=st.integers(1, 9),
    max_count=st.integers(5, 200),
    seed=st.integers(0, 3),
    dedup=st.booleans(),
)
def test_equals_the_reference(
    small_units, monkeypatch, mode, documents, width, files, flush_every, max_count, seed, dedup
):
    monkeypatch.setattr(samples, "READ_TOKENS", 40)
    documents = [*documents, *documents[::3]]
    splits = reference.route(dict.fromkeys(documents) if dedup else documents, 0.3, seed)
    expected = {
        split: reference.columns(
            reference.pack(list(map(reference.as_bytes, own)), mode["pack"], width, mode.get("remainder", "drop")),
            None if mode["pack"] == "none" else width,
            left="pad_side" in mode,
        )
        for split, own in splits.items()
    }
    options = {"seq_len": width, "validation_frac": 0.3, "split_seed": seed, "flush_every": flush_every, "dedup": dedup}
    with tempfile.TemporaryDirectory() as folder:
        corpus, out = save_parts(Path(folder, "in"), documents, files), Path(folder, "out")
        if not expected["train"]["input_ids.npy"]:
            with pytest.raises(wdsbuild.Error, match="No train sample"):
                build(corpus, out, **options, **mode)
            return
        manifest = build(corpus, out, max_count=max_count, **options, **mode)
        masks = mode["pack"] in ("best-fit", "pad") or len(mode) > 1
        for split, columns in expected.items():
            found = stock_samples(out, split)
            assert [sample["__key__"] for sample in found] == [f"sample_{n:012d}" for n in range(len(found))]
            for member, values in columns.items():
                wanted = values if masks or member == "input_ids.npy" else []
                assert [sample[member].tolist() for sample in found if member in sample] == wanted
        assert_balanced(manifest)
        assert manifest["ledger"]["documents"]["read"] == len(documents)
        assert manifest["ledger"]["tokens"]["made"] == sum(len(reference.as_bytes(text)) for text in documents)
        assert wdsbuild.verify(out)["ok"]


def test_best_fit_packs_window_by_window(small_units, monkeypatch, corpus, documents, out):
    monkeypatch.setattr("wdsbuild.pipeline.pack.window_tokens", lambda width: 700)
    windows, place = {}, 0
    for ids in map(reference.as_bytes, documents):
        windows.setdefault(place // 700, []).append(ids)
        place += len(ids)
    assert len(windows) <= max(windows), "some window should have no document start"
    build(corpus, out, pack="best-fit", validation_frac=0, shards=7)
    contexts = [context for window in windows.values() for context in reference.best_fit(window, 64)]
    assert rows(out) == reference.columns(contexts, 64)["input_ids.npy"]


@pytest.mark.parametrize("mode", MODES[::2] + MODES[3:6:2], ids=name_of)
def test_bytes_depend_on_no_runtime(small_units, tmp_path, documents, mode):
    results = []
    for files, workers, flush_every in ((1, 1, 1000), (7, 2, 1), (3, 3, 17)):
        corpus, out = save_parts(tmp_path / f"in{files}", documents, files), tmp_path / f"out{files}"
        build(corpus, out, workers=workers, flush_every=flush_every, shards=3, **mode)
        results.append((digests(out), (out / "manifest.json").read_bytes()))
    assert results[0] == results[1] == results[2]


def test_one_large_file_is_shared_by_the_workers(large_corpus, tmp_path):
    build(large_corpus, tmp_path / "one", seq_len=2048)
    build(large_corpus, tmp_path / "two", seq_len=2048, workers=2)
    assert digests(tmp_path / "one") == digests(tmp_path / "two")
    run = json.loads((tmp_path / "two/run.json").read_text())
    assert run["peak_memory_bytes"].keys() == {"main", "worker 0", "worker 1"}
    assert run["shard_seconds"].keys() == digests(tmp_path / "two").keys()
    assert run["stage_seconds"].keys() == {"encode", "route", "plan", "write"}
    assert run["tokens_per_second"] > 0


def test_every_format_of_input_gives_the_same_bytes(tmp_path, documents):
    import csv

    import lm_dataformat
    import pyarrow
    import pyarrow.parquet

    for kind in ("Archive", "DatArchive", "JSONArchive"):
        archive = getattr(lm_dataformat, kind)(str(tmp_path / kind))
        for text in documents:
            archive.add_data(text)
        archive.commit()
    pyarrow.parquet.write_table(pyarrow.table({"text": documents}), tmp_path / "a.parquet", row_group_size=70)
    with open(tmp_path / "a.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["id", "text"], *enumerate(documents)])
    inputs = [tmp_path / name for name in ("Archive", "DatArchive", "JSONArchive", "a.parquet", "a.csv")]
    inputs += [documents, iter(documents), lm_dataformat.Reader(str(tmp_path / "Archive"))]
    for number, source in enumerate(inputs):
        build(source, tmp_path / f"out{number}", workers=1 + number % 2)
        assert digests(tmp_path / f"out{number}") == digests(tmp_path / "out0")


def test_the_loop_by_hand_gives_the_pipelines_bytes(corpus, out, tmp_path):
    build(corpus, out, validation_frac=0, shards=1)
    tokenizer, buffer = wdsbuild.Tokenizer("bytes"), wdsbuild.Buffer(64)
    with wdsbuild.ShardWriter(tmp_path / "loop/train-%06d.tar.gz") as writer:
        for text in wdsbuild.Reader(corpus):
            buffer.add_document(tokenizer.encode(text))
            for context in buffer.yield_contexts():
                writer.write(context)
    assert digests(tmp_path / "loop").items() <= digests(out).items()


def test_pth_loads_weights_only(corpus, tmp_path):
    import io
    import tarfile

    import torch

    for pack in ("concat", "none"):
        build(corpus, tmp_path / f"{pack}-npy", pack=pack)
        build(corpus, tmp_path / pack, pack=pack, format="pth", compression="none", shards=1)
        with tarfile.open(tmp_path / pack / "train-000000.tar") as shard:
            tensors = [torch.load(io.BytesIO(shard.extractfile(entry).read()), weights_only=True) for entry in shard]
        assert [tensor.tolist() for tensor in tensors] == rows(tmp_path / f"{pack}-npy")
        assert torch.nn.Embedding(257, 2)(tensors[0]).shape == (len(tensors[0]), 2)
        assert wdsbuild.verify(tmp_path / pack)["ok"]


def test_text_shards(corpus, documents, tmp_path):
    build(corpus, tmp_path / "whole", tokenizer="none", validation_frac=0)
    assert [sample["txt"] for sample in stock_samples(tmp_path / "whole")] == documents

    manifest = build(corpus, tmp_path / "cut", tokenizer="none", concat_text=50, bos="«", eos="»\n", validation_frac=0)
    joined = "".join(f"«{text}»\n" for text in documents)
    assert rows(tmp_path / "cut", member="txt") == [joined[at : at + 50] for at in range(0, len(joined) - 49, 50)]
    assert manifest["ledger"]["tokens"]["dropped"] == {"remainder": len(joined) % 50}
    assert wdsbuild.verify(tmp_path / "whole")["ok"] and wdsbuild.verify(tmp_path / "cut")["ok"]


def test_given_splits_limits_and_subsets(small_units, tmp_path, out):
    parts = {name: texts(40, seed) for seed, name in enumerate(("train", "validation", "test"))}
    split = {name: save_parts(tmp_path / name, own, 3) for name, own in parts.items()}
    manifest = build(None, out, split=split, tokenizer="none", limit=["25", "test=30"], subset="small=train:7")
    found = {name: rows(out, name, "txt") for name in manifest["splits"]}
    limits = {"train": 25, "validation": 25, "test": 30}
    assert found == {name: parts[name][:limit] for name, limit in limits.items()} | {"small": parts["train"][:7]}
    assert manifest["ledger"]["documents"]["read"] == 80
    assert_balanced(manifest)


def test_limits_on_routed_splits(corpus, documents, tmp_path):
    routed = reference.route(documents)
    manifest = build(corpus, tmp_path / "a", tokenizer="none", limit={"train": 20, "validation": 9}, workers=2)
    assert rows(tmp_path / "a", "train", "txt") == routed["train"][:20]
    assert rows(tmp_path / "a", "validation", "txt") == routed["validation"][:9]
    assert manifest["ledger"]["documents"]["read"] == documents.index(routed["validation"][8]) + 1
    assert build(iter(texts(1500)), tmp_path / "b", debug=True)["ledger"]["documents"]["kept"] == 1000


def test_skipped_records_are_counted_and_named(small_units, tmp_path, out, capsys):
    for part in range(3):
        lines = [json.dumps({"text": text}) for text in ["x" * 99, "", None, "ab", "\ud800 lone"]] + ["{oops"] * 60
        (tmp_path / "in").mkdir(exist_ok=True)
        (tmp_path / f"in/{part}.jsonl").write_text("\n".join(lines))
    (tmp_path / "in/README.md").write_text("notes")
    ledger = build(tmp_path / "in", out, on_error="skip", min_chars=3, validation_frac=0, workers=2)["ledger"]
    assert ledger["documents"]["skipped"] == {"bad_record": 180, "empty": 3, "null": 3, "too_short": 3}
    assert (ledger["surrogates_replaced"], ledger["passed_over"], len(ledger["problems"])) == (3, 1, 100)
    assert "0.jsonl, line 6" in ledger["problems"][0] and "1.jsonl, line 45" in ledger["problems"][-1]
    assert "180 bad records" in capsys.readouterr().err


def test_too_little_input(tmp_path, out, capsys):
    with pytest.raises(wdsbuild.Error, match=r"No documents were found in .*none\.jsonl"):
        build(save(tmp_path / "none.jsonl", []), out)
    with pytest.raises(wdsbuild.Error, match="6 tokens are too few for one sample of 64"):
        build(save(tmp_path / "few.jsonl", ["hello"]), out, validation_frac=0)
    assert build(save(tmp_path / "one.jsonl", ["hello" * 20]), out)["splits"]["validation"]["samples"] == 0
    assert "warning: The split validation is empty" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{}, {"pack": "none"}, {"pack": "none", "shuffle": True}, {"format": "pth"}])
def test_max_size_holds_with_as_few_shards_as_meet_it(corpus, tmp_path, options):
    options = options | {"compression": "none", "validation_frac": 0}
    shards = build(corpus, tmp_path / "a", max_size="50kB", **options)["splits"]["train"]["shards"]
    assert max(shard["bytes"] for shard in shards) <= 50_000
    assert np.ptp([shard["samples"] for shard in shards]) <= 1
    fewer = build(corpus, tmp_path / "b", shards=len(shards) - 1, **options)["splits"]["train"]["shards"]
    assert max(shard["bytes"] for shard in fewer) > 50_000


def test_prefix_and_index_files(corpus, out):
    build(corpus, out, prefix="pile", shards=2)
    names = ["pile-train-000000.tar.gz", "pile-train-000001.tar.gz"]
    assert (out / "train.index").read_text().split() == [str(out / name) for name in names]
    build(corpus, out, prefix="pile", shards=2, url_prefix="https://user:secret@example.org/data/")
    assert (out / "train.index").read_text().split() == [f"https://example.org/data/{name}" for name in names]


def test_dry_run_writes_nothing_and_comes_close(large_corpus, tmp_path, out):
    estimate = build(large_corpus, out, seq_len=2048, dry_run=True)
    assert not out.exists() and estimate["sampled_bytes"] < large_corpus.stat().st_size
    manifest = build(large_corpus, out, seq_len=2048)
    shards = [shard for split in manifest["splits"].values() for shard in split["shards"]]
    assert estimate["documents"] == pytest.approx(6000, rel=0.1)
    assert estimate["tokens"] == pytest.approx(manifest["ledger"]["tokens"]["made"], rel=0.1)
    assert estimate["output_bytes"] == pytest.approx(sum(shard["bytes"] for shard in shards), rel=0.1)
    assert estimate["work_bytes"] == pytest.approx(2 * estimate["tokens"], rel=0.1)
    assert estimate["shards"] == len(shards)


def test_dry_run_heeds_a_limit_on_one_routed_split(large_corpus):
    estimate = build(large_corpus, None, seq_len=2048, limit="train=100", dry_run=True, pack="pad")
    assert estimate["splits"]["train"]["samples"] == 100
    assert estimate["splits"]["validation"]["samples"] == pytest.approx(600, rel=0.15)
