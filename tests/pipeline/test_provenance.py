"""Every token leads back to its record, and every record to its fate."""

import json
import shutil
import tarfile
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wdsbuild
from tests import reference
from tests.corpora import assert_balanced, build, rows, save, texts
from tests.pipeline.test_content import MODES, name_of
from tests.servers import http_server
from wdsbuild.cli import main
from wdsbuild.dataset.provenance import tables
from wdsbuild.inspection.trace import trace_id
from wdsbuild.pipeline import provenance

COLUMNS = ["source", "file", "record", "id", "split", "tokens", "bytes", "used", "uses", "fate", "detail"]


@pytest.fixture
def many_seams(small_units, monkeypatch):
    monkeypatch.setattr(provenance, "VOLUME_ROWS", 25)
    monkeypatch.setattr(tables, "GROUP_ROWS", 7)
    monkeypatch.setattr("wdsbuild.pipeline.pack.window_tokens", lambda width: 300)


def table_of(out):
    return pyarrow.parquet.read_table(Path(out, "documents")).to_pylist()


def shown(capsys, *arguments):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def assert_table_is_the_ledger(out, manifest):
    table = table_of(out)
    ledger = manifest["ledger"]
    assert list(table[0]) == COLUMNS
    assert Counter(row["fate"] for row in table) == {
        "kept": ledger["documents"]["kept"],
        **ledger["documents"]["skipped"],
    }
    assert sum(row["tokens"] for row in table) == ledger["tokens"]["made"]
    assert sum(row["used"] for row in table) == ledger["tokens"]["made"] - sum(ledger["tokens"]["dropped"].values())
    for name, split in manifest["splits"].items():
        assert sum(row["split"] == name and row["fate"] == "kept" for row in table) == (split["documents"] or 0)
    assert_balanced(manifest)


@pytest.mark.parametrize("mode", MODES[::2] + MODES[3:8:2], ids=name_of)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 99),
    width=st.integers(5, 40),
    weights=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    samples=st.sampled_from([None, 9, 150]),
    shuffle=st.booleans(),
    dedup=st.booleans(),
)
def test_every_piece_leads_back_to_the_same_tokens(many_seams, mode, seed, width, weights, samples, shuffle, dedup):
    options = {"seq_len": width, "shuffle": shuffle, "dedup": dedup, "seed": seed, "subset": "head=train:4"} | mode
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        records = {}
        for source in range(len(weights)):
            for file in range(3):
                own = [*texts(6, seed + 3 * source + file, words=4), "", "a copy"]
                path = Path(folder, f"source{source}", f"{file}.jsonl")
                save(path, [{"text": text, "meta": {"n": f"{source}/{file}/{n}"}} for n, text in enumerate(own)])
                records |= {(str(path), n): (text, f"{source}/{file}/{n}") for n, text in enumerate(own)}
        inputs = [Path(folder, f"source{source}") for source in range(len(weights))]
        if mode["pack"] != "none":
            options |= {"mix": dict(zip(inputs, weights)), "max_tokens": samples and samples * width}
            options |= {"max_epochs": 99 if samples else 1}
            inputs = None
        manifest = build(inputs, out, id_key="meta.n", validation_frac=0.2, memory="8kB", **options)

        places = {id: [] for _, id in records.values()}
        tokens_used = {id: set() for _, id in records.values()}
        for split in manifest["splits"]:
            stored = rows(out, split)
            padding = [[not segment for segment in row] for row in rows(out, split, "segment_ids.npy")]
            rebuilt = [[None] * len(row) for row in stored]
            for piece in wdsbuild.trace(out, range(len(stored)), split):
                text, id = records[piece["file"], piece["record"]]
                offsets = range(piece["offset"], piece["offset"] + piece["stop"] - piece["start"])
                rebuilt[piece["sample"]][piece["start"] : piece["stop"]] = [
                    reference.as_bytes(text)[n] for n in offsets
                ]
                assert piece["id"] == id
                places[id].append({"split": split} | {key: piece[key] for key in ("sample", "start", "stop", "offset")})
                tokens_used[id].update(offsets)
            for row, is_padding in zip(stored, padding):
                row[:] = [None if flag else token for token, flag in zip(row, is_padding)]
            assert rebuilt == stored

        table = table_of(out)
        assert [(row["file"], row["record"]) for row in table] == list(records)
        assert [row["used"] for row in table] == [len(used) for used in tokens_used.values()]
        assert_table_is_the_ledger(out, manifest)
        for row in table[::4]:
            assert trace_id(out, row["id"]) == [row | {"pieces": places[row["id"]]}]
        assert wdsbuild.verify(out)["ok"]


def test_the_table_names_each_fate_and_its_cause(tmp_path, out):
    lines = ['{"text": "first", "id": 7}', '{"text": "first"}', "{oops", '{"text": null, "id": ["a", 1]}', '"ab"']
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(tmp_path / "a.jsonl", "in/a.jsonl")
    options = {"dedup": True, "on_error": "skip", "min_chars": 3, "id_key": "id", "validation_frac": 0, "seq_len": 4}
    assert_table_is_the_ledger(out, build(tmp_path / "all.tar", out, **options))
    table = table_of(out)
    assert [(row["record"], row["id"], row["split"], row["tokens"], row["used"], row["fate"]) for row in table] == [
        (0, "7", "train", 6, 4, "kept"),
        (1, None, "train", 6, 0, "duplicate"),
        (2, None, None, 0, 0, "bad_record"),
        (3, '["a",1]', None, 0, 0, "null"),
        (4, None, None, 0, 0, "too_short"),
    ]
    assert "all.tar" in table[0]["file"] and table[0]["file"].endswith("in/a.jsonl")
    assert table[1]["detail"] == f"{table[0]['file']}, record 0" and "JSON" in table[2]["detail"]


def test_records_are_numbered_across_the_sections_of_one_file(large_corpus, out):
    build(large_corpus, out, seq_len=2048, workers=2)
    assert [row["record"] for row in table_of(out)] == list(range(6000))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_ids_come_from_any_table(tmp_path, out, suffix):
    import pyarrow.csv

    table = pyarrow.table({"Doc": [10, 11], "text": ["one", "two"], "other": [1, 2]})
    (pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table)(table, tmp_path / f"a.{suffix}")
    build(tmp_path / f"a.{suffix}", out, id_key="doc", validation_frac=0, seq_len=4)
    assert [row["id"] for row in table_of(out)] == ["10", "11"]


def test_an_id_key_that_no_record_has_is_refused(corpus, out):
    with pytest.raises(wdsbuild.Error, match=r"No record of .* has the field 'name' that --id-key names"):
        build(corpus, out, id_key="name")


def test_masked_examples_and_raw_records(tmp_path, out):
    records = [{"q": text, "a": "Yes.", "id": f"n{n}"} for n, text in enumerate(texts(40, words=5))]
    splits = {"train": save(tmp_path / "a.jsonl", records[:30]), "test": save(tmp_path / "b.jsonl", records[30:])}
    manifest = build(None, out, split=splits, raw="test", template="{q}", completion="{a}", id_key="id")
    assert_table_is_the_ledger(out, manifest)
    assert "too_long" in manifest["ledger"]["documents"]["skipped"]
    stored = rows(out)
    for piece in wdsbuild.trace(out, range(len(stored))):
        wanted = reference.as_bytes(records[piece["record"]]["q"] + "Yes.")
        assert stored[piece["sample"]][piece["start"] : piece["stop"]] == wanted
    assert [piece["id"] for piece in wdsbuild.trace(out, np.array([9, 0]), "test")] == ["n39", "n30"]


def test_only_documents_in_the_shards_count_as_kept(corpus, out):
    manifest = build(corpus, out, max_tokens=640, validation_frac=0)
    present = {(piece["file"], piece["record"]) for piece in wdsbuild.trace(out, range(10))}
    assert manifest["splits"]["train"]["documents"] == len(present) < 30
    assert manifest["ledger"]["documents"]["skipped"] == {"not_sampled": 300 - len(present)}
    assert f"Made from {len(present)} documents" in (out / "README.md").read_text()


def test_a_step_is_the_loaders(corpus, out, capsys):
    build(corpus, out, shuffle=True, shards=3)
    stored = rows(out)
    ranks = [wdsbuild.Loader(out, batch_size=5, seed=3, rank=rank, world_size=2) for rank in range(2)]
    steps = [
        [*a["input_ids"].tolist(), *b["input_ids"].tolist()]
        for _ in range(2)
        for a, b in zip(list(ranks[0]), list(ranks[1]))
    ]
    each_epoch = len(ranks[0])
    for step, where in [
        (0, ["--step", 0]),
        (each_epoch + 70, ["--step", each_epoch + 70]),
        (each_epoch + 2, ["--step", 2, "--epoch", 1]),
    ]:
        pieces = json.loads(shown(capsys, "trace", out, *where, "--global-batch", 10, "--seed", 3, "--json"))
        assert [stored[sample] for sample in dict.fromkeys(piece["sample"] for piece in pieces)] == steps[step]


def test_the_commands_show_origins_as_text(tmp_path, out, capsys):
    path = save(tmp_path / "a.jsonl", [{"text": "abcde", "id": "x\n\x1b[2J"}, {"text": "fgh", "id": "y"}])
    build(path, out, seq_len=5, validation_frac=0, id_key="id")
    assert shown(capsys, "trace", out, "--sample", 1).splitlines() == [
        "train sample 1",
        f"  [0:1] is [5:6] of {path}, record 0, id 'x\\n\\x1b[2J'",
        f"  [1:5] is [0:4] of {path}, record 1, id 'y'",
    ]
    assert "train sample 1: [1:5] is [0:4]" in shown(capsys, "trace", out, "--id", "y")
    assert f"--- document 2, 4 tokens: {path}, record 1, id 'y' ---" in shown(capsys, "inspect", out)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--sample", 9999], "There is no sample 9,999"),
        (["--sample", 0, "--split", "test"], "no split 'test'"),
        (["--sample", 0, "--seed", 1], "go with --step"),
        (["--step", 0], "needs --global-batch"),
        (["--step", 0, "--global-batch", 9999], "is more than"),
        (["--step", 999, "--global-batch", 8, "--epoch", 0], "Leave --epoch out"),
        (["--id", "a"], "--id-key"),
        ([], "--sample --step --id is required"),
    ],
)
def test_a_wrong_question_is_refused(corpus, out, capsys, arguments, message):
    build(corpus, out)
    assert main(["trace", str(out), *map(str, arguments)]) == 2
    assert message in capsys.readouterr().err


def test_an_old_dataset_has_no_provenance(corpus, out):
    old = Path(__file__).parent.parent / "data/release-1.0/finished"
    with pytest.raises(wdsbuild.Error, match="has no provenance"):
        wdsbuild.trace(old, 0)
    with pytest.raises(wdsbuild.Error, match="has no provenance"):
        build(corpus, out, exclude=old)


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_damage_names_the_file(tmp_path, out, damage):
    path = save(tmp_path / "a.jsonl", [{"text": text, "id": n} for n, text in enumerate(texts(50))])
    build(path, out, id_key="id")
    files = [*out.glob("documents/*"), *out.glob("provenance/*")]
    assert len(files) == 6
    for file in files:
        is_optional = file.name == "funnel.json"
        if is_optional and damage == "remove":
            continue
        data = file.read_bytes()
        file.unlink()
        if damage != "remove":
            file.write_bytes(data[:-9] if damage == "cut" else data[:60] + bytes([data[60] ^ 1]) + data[61:])
        with pytest.raises(wdsbuild.Error, match=file.name):
            wdsbuild.verify(out)
        if damage != "flip" and not is_optional:
            with pytest.raises(wdsbuild.Error, match=f"{file.name} is damaged"):
                build(path, tmp_path / "other", exclude=out, fresh=True) if file.suffix == ".bin" else trace_id(
                    out, "3"
                )
            build(path, out, id_key="id")
            assert file.read_bytes() == data
        file.write_bytes(data)


def test_the_provenance_of_another_dataset_is_refused(corpus, tmp_path, out):
    build(corpus, out)
    build(corpus, tmp_path / "other", shuffle=True)
    shutil.copytree(tmp_path / "other/provenance", out / "provenance", dirs_exist_ok=True)
    with pytest.raises(wdsbuild.Error, match="belongs to another dataset"):
        wdsbuild.trace(out, 0)


def test_provenance_does_not_depend_on_the_runtime(small_units, monkeypatch, corpus, tmp_path, out):
    monkeypatch.setattr(provenance, "VOLUME_ROWS", 25)
    found = []
    copy = shutil.copytree(corpus, tmp_path / "copy")
    for runtime in ({"workers": 1}, {"workers": 2, "memory": "20kB"}):
        build([corpus, copy], out, dedup=True, shuffle=True, id_key="text", overwrite=True, **runtime)
        found.append(
            {
                path.name: path.read_bytes()
                for folder in ("documents", "provenance")
                for path in (out / folder).iterdir()
            }
        )
    assert found[0] == found[1] and len(found[0]) > 20
    build(save(tmp_path / "small.jsonl", texts(9)), out, overwrite=True)
    assert [path.name for path in (out / "documents").iterdir()] == ["records-000000.parquet"]


def test_trace_reads_from_a_bucket_and_a_server(corpus, out, bucket):
    for folder in (out, f"{bucket}/traced"):
        build(corpus, folder, shuffle=True)
    with http_server(out) as server:
        assert (
            wdsbuild.trace(f"{bucket}/traced", [5, 99])
            == wdsbuild.trace(server.url, [5, 99])
            == wdsbuild.trace(out, [5, 99])
        )


@pytest.mark.parametrize("memory", ["600MB", "8kB"])
def test_exclude_leaves_out_what_other_datasets_hold(many_seams, corpus, documents, tmp_path, out, memory):
    first, second = tmp_path / "first", tmp_path / "second"
    build(corpus, first, max_tokens=6400)
    build(corpus, second, max_tokens=3200, exclude=first, seq_len=32, validation_frac=0)
    used = [{n for n, row in enumerate(table_of(folder)) if row["used"]} for folder in (first, second)]
    assert used[0] and used[1] and not used[0] & used[1]

    moved = save(tmp_path / "moved.jsonl", documents)
    options = {"tokenizer": "none", "validation_frac": 0.5, "split_seed": 9, "memory": memory}
    manifest = build(moved, out, exclude=[first, second], **options)
    routed = reference.route(documents, 0.5, 9)
    unseen = [text for text in routed["train"] if documents.index(text) not in used[0] | used[1]]
    trained = {documents[number] for number in used[0] | used[1] if table_of(first)[number]["split"] == "train"}
    assert rows(out, member="txt") == unseen
    assert rows(out, "validation", "txt") == [text for text in routed["validation"] if text not in trained]
    for number, row in enumerate(table_of(out)):
        if row["fate"] == "excluded":
            assert row["detail"] == str(first if number in used[0] else second)
    assert_table_is_the_ledger(out, manifest)

    assert build(moved, out, exclude=[first, second], **options) == manifest
    build(corpus, second, overwrite=True)
    with pytest.raises(wdsbuild.Error, match="--exclude are others, or were built again"):
        build(moved, out, exclude=[first, second], **options)
    with pytest.raises(wdsbuild.Error, match="would replace it"):
        build(corpus, first, exclude=first, overwrite=True)
