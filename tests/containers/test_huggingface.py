"""Arrow and Parquet, read back with pyarrow and `datasets`. The trainers are in tests/readers."""

import hashlib
import json
import subprocess
import sys

import datasets
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wdsbuild
from tests import reference
from tests.corpora import assert_balanced, build, rows, save, shard_paths, texts
from tests.servers import http_server
from wdsbuild import storage
from wdsbuild.cli import main
from wdsbuild.containers.base import ShardTarget, StoredSplit
from wdsbuild.containers.huggingface import columns, container
from wdsbuild.containers.layout import Layout
from wdsbuild.containers.table import container_for
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.errors import BadData, StorageError
from wdsbuild.pipeline import write
from wdsbuild.rows import IDS, Rows

DOCUMENTS = texts(60, words=8)
ANSWERED = {"template": "{q}:", "completion": "{a}", "validation_frac": 0}
EXAMPLES = [{"q": "ab", "a": "c"}, {"q": "d", "a": "e"}]
PAD = EOS = 256
NO = -100


@pytest.fixture(params=["arrow", "parquet"])
def format(request):
    return request.param


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    return tmp_path / "out"


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(container, "BLOCK_TOKENS", 200)


def read_table(path):
    return pyarrow.parquet.read_table(path) if path.endswith(".parquet") else pyarrow.ipc.open_stream(path).read_all()


def table(out, split="train"):
    return pyarrow.concat_tables(map(read_table, shard_paths(out, split)))


def opened_by(lines):
    """The dataset that the printed lines open."""
    code = [line.strip() for line in lines if line.strip().startswith(("import os", "dataset = datasets."))]
    names = {"datasets": datasets}
    exec("\n".join(code), names)
    return names["dataset"]


def load(url, split="train"):
    return opened_by(OpenDataset.at(url).manifest.loading_lines(str(url), split))


def read_back(out, split="train"):
    dataset = OpenDataset.at(out)
    stored = dataset.split(split)
    shards = (dataset.manifest.container.read_shard(stored, shard) for shard in range(len(stored.shards)))
    return Rows.concat([block for shard in shards for block in shard])


def listed(samples, name=IDS):
    return [samples.row(row)[name].tolist() for row in range(len(samples))]


@pytest.mark.parametrize(("options", "expected"), [
    ({"seq_len": 11, "pack": "best-fit"}, {
        "input_ids": [[97, 98, 58, 99, EOS, 100, 58, 101, EOS, PAD, PAD]],
        "labels": [[NO, NO, NO, 99, EOS, NO, NO, 101, EOS, NO, NO]],
        "position_ids": [[0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 5]],
        "seq_lengths": [[5, 4, 2]],
    }),
    ({"seq_len": 5, "pack": "pad"}, {
        "input_ids": [[97, 98, 58, 99, EOS], [100, 58, 101, EOS, PAD]],
        "labels": [[NO, NO, NO, 99, EOS], [NO, NO, 101, EOS, NO]],
        "attention_mask": [[1, 1, 1, 1, 1], [1, 1, 1, 1, 0]],
    }),
    ({"seq_len": 5, "pack": "pad", "pad_side": "left", "train_on": "all"}, {
        "input_ids": [[97, 98, 58, 99, EOS], [PAD, 100, 58, 101, EOS]],
        "labels": [[NO, 98, 58, 99, EOS], [NO, NO, 58, 101, EOS]],
        "attention_mask": [[1, 1, 1, 1, 1], [0, 1, 1, 1, 1]],
        "seq_lengths": [[5], [1, 4]],
    }),
    ({}, {
        "input_ids": [[97, 98, 58, 99, EOS], [100, 58, 101, EOS]],
        "labels": [[NO, NO, NO, 99, EOS], [NO, NO, 101, EOS]],
        "attention_mask": [[1, 1, 1, 1, 1], [1, 1, 1, 1]],
    }),
])  # fmt: skip
def test_the_columns_and_the_ledgers_count_of_trained_tokens(out, format, options, expected):
    manifest = build(iter(EXAMPLES), out, format=format, **ANSWERED, **options)
    assert table(out).to_pydict() == expected
    assert manifest["ledger"]["tokens"]["trained"] == sum(label != NO for row in expected["labels"] for label in row)
    assert wdsbuild.verify(out)["ok"]


@pytest.mark.parametrize("pack", ["concat", "no-wrap", "best-fit", "pad", "none"])
def test_samples_come_back_as_the_reference_packs_them(out, format, small_blocks, pack):
    options = {"remainder": "pad"} if pack in ("concat", "no-wrap") else {}
    build(iter(DOCUMENTS), out, format=format, pack=pack, boundaries=True, seq_len=16, validation_frac=0, **options)
    contexts = reference.pack(list(map(reference.as_bytes, DOCUMENTS)), pack, 16, "pad")
    ids, segments, _ = reference.columns(contexts, None if pack == "none" else 16).values()
    samples = read_back(out)
    assert (listed(samples), listed(samples, "segment_ids")) == (ids, segments)
    for labels, pieces in zip(table(out)["labels"].to_pylist(), contexts, strict=True):
        wanted = [label for piece in pieces for label in (NO, *piece[1:])]
        assert labels == wanted + [NO] * (len(labels) - len(wanted))
    dataset = OpenDataset.at(out)
    found = [dataset.manifest.container.read_sample(dataset.split("train"), number) for number in range(len(ids))]
    assert listed(Rows.concat(found)) == ids


@pytest.mark.parametrize(
    ("format", "compression"),
    [("arrow", "none"), ("arrow", "zstd"), ("parquet", "none"), ("parquet", "zstd"), ("parquet", "gzip")],
)
def test_blocks_end_by_size_however_the_samples_arrive(tmp_path, small_blocks, format, compression):
    lengths = np.array([1, 1, 1, 1, 1, 150, 49, 1, 900, 199, 7, 3])
    samples = Rows({IDS: np.arange(lengths.sum(), dtype="uint32") + 70_000}, lengths)
    layout = Layout(format, "uint32", None)
    own = container_for(format, compression)
    target = ShardTarget(str(tmp_path), "train-", 0, 0, layout, block_samples=5)
    shard, *others = [own.write_shard(target, samples.slices(step)) for step in (1, 4, 100)]
    assert others == [shard, shard]
    blocks = list(own.read_shard(StoredSplit(str(tmp_path), "train", layout, 5, [shard]), 0))
    assert [len(block) for block in blocks] == [5, 3, 1, 2, 1]
    assert listed(Rows.concat(blocks)) == read_table(str(tmp_path / shard.name))[IDS].to_pylist() == listed(samples)


def test_one_sample_is_read_without_the_rest_of_its_shard(out, format, monkeypatch):
    monkeypatch.setattr(container, "BLOCK_TOKENS", 4096)
    manifest = build(iter(texts(2000)), out, format=format, compression="none", shards=1, validation_frac=0)
    dataset = OpenDataset.at(out)
    split = dataset.split("train")
    data = bytearray((out / split.shards[0].name).read_bytes())
    data[len(data) // 2] ^= 1
    (out / split.shards[0].name).write_bytes(data)
    faults = []
    for number in range(0, manifest["splits"]["train"]["samples"], split.block_samples):
        try:
            dataset.manifest.container.read_sample(split, number)
        except wdsbuild.Error as error:
            faults.append(str(error))
    assert len(faults) == 1 and f"{split.shards[0].name} is damaged" in faults[0]


@pytest.mark.parametrize("options", [{"pack": "none"}, {"pack": "best-fit"}, {"tokenizer": "none"}, {"seq_len": 2}])
def test_no_shard_is_over_the_size_asked_for(out, format, options):
    manifest = build(iter(texts(400)), out, format=format, compression="none", max_size="30kB", **options)
    sizes = [shard["bytes"] for shard in manifest["splits"]["train"]["shards"]]
    assert len(sizes) > 1 and max(sizes) <= 30_000


@pytest.mark.parametrize("options", [{}, {"concat_text": 20, "eos": "<é>"}])
def test_text_is_what_tar_would_hold(tmp_path, out, format, small_blocks, options):
    build(iter(DOCUMENTS), tmp_path / "tar", tokenizer="none", **options)
    build(iter(DOCUMENTS), out, format=format, tokenizer="none", **options)
    assert load(out).to_dict() == {"text": rows(tmp_path / "tar", member="txt")}
    assert wdsbuild.verify(out)["ok"]


def test_raw_splits_have_one_schema_each_and_load_beside_tokens(tmp_path, out, format, monkeypatch):
    monkeypatch.setattr(write, "_TASK_RECORDS", 2)
    records = [
        {"text": "a", "score": 1, "tags": [], "meta": {"n": None}, "answer": 4, "calls": [{"f": 1}]},
        {"text": "b", "score": 2, "tags": [], "meta": {"n": None}, "answer": 5, "calls": []},
        {"text": None, "score": 0.5, "tags": ["x"], "meta": {"n": 3}, "answer": "4", "calls": [{"g": 2}], "late": True},
    ]
    splits = {"train": DOCUMENTS, "my-test": records, "default": [{"other": 1}]}
    options = {
        "split": {name: save(tmp_path / f"{name}.jsonl", own) for name, own in splits.items()},
        "raw": ["my-test", "default"],
        "subset": ["few=my-test:1"],
        "format": format,
        "max_count": 2,
        "seq_len": 512,
    }
    assert build(None, out, dry_run=True, **options)["splits"]["my-test"]["samples"] == 3
    assert_balanced(build(None, out, **options))
    assert {field.name: str(field.type).replace("element", "item") for field in table(out, "my-test").schema} == {
        "text": "string",
        "score": "double",
        "tags": "list<item: string>",
        "meta": "struct<n: int64>",
        "answer": "extension<arrow.json>",
        "calls": "extension<arrow.json>",
        "late": "bool",
    }
    assert list(load(out, "my-test")) == [{"late": None} | record for record in records]
    assert load(out, "few").features == load(out, "my-test").features
    assert list(load(out, "default")) == [{"other": 1}]
    whole = datasets.load_from_disk(out) if format == "arrow" else datasets.load_dataset(str(out))
    assert whole["train"].column_names == [IDS]
    assert wdsbuild.verify(out)["ok"]


def test_a_dataset_of_raw_splits_alone_loads_without_a_configs_name(tmp_path, out):
    splits = {name: save(tmp_path / f"{name}.jsonl", [{name: 1}]) for name in ("train", "test")}
    build(None, out, split=splits, raw=list(splits), format="parquet")
    assert list(datasets.load_dataset(str(out), split="train")) == list(load(out)) == [{"train": 1}]


KEYS = st.sampled_from(["a", "b", "", "é.c"])
SCALARS = st.sampled_from([None, True, 0, 1, 2**53 + 1, -(2**63), 2**63, 0.5, 1.0, -0.0, 1e300, "", "1", "é\0"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2))
DEEP = json.loads("[" * 100 + "]" * 100)
WIDE = {str(key): key for key in range(1001)}


def assert_records_come_back(folder, format, records):
    encoded = [json.dumps(record).encode() for record in records]
    samples = Rows({IDS: np.frombuffer(b"".join(encoded), np.uint8)}, np.array(list(map(len, encoded))))
    layout = Layout("json", "uint8", None)
    own = container_for(format, "none")
    shard = own.write_shard(ShardTarget(str(folder), "test-", 0, 0, layout, 2), [samples])
    found = Rows.concat(list(own.read_shard(StoredSplit(str(folder), "test", layout, 2, [shard]), 0)))
    back = [json.loads(bytes(row)) for row in listed(found)]
    assert json.dumps(back, sort_keys=True) == json.dumps(records, sort_keys=True)  # Here 1 is not 1.0.
    return read_table(str(folder / shard.name))


@given(st.lists(st.dictionaries(KEYS, VALUES), min_size=1, max_size=4) | st.lists(VALUES, min_size=1, max_size=3))
def test_no_value_of_a_raw_record_changes(tmp_path, format, records):
    assert_records_come_back(tmp_path, format, records)


@pytest.mark.parametrize(
    ("records", "names"),
    [
        (["a", "b"], ["text"]),
        (["a", {"text": "b"}], ["record"]),
        ([{}, {}], ["record"]),
        ([WIDE], ["record"]),
        ([{key: 1} for key in WIDE], ["record"]),
        ([{"a": DEEP, "b": {}, "c": None}], ["a", "b", "c"]),
        ([{"a": None}, {}, {"a": "null"}], ["a"]),
        ([{"a": [{"b": 1}, None]}, {"a": [{"b": 0.5}]}], ["a"]),
    ],
)
def test_unusual_raw_records(tmp_path, format, records, names):
    assert assert_records_come_back(tmp_path, format, records).column_names == names


def test_an_empty_split(out, format):
    manifest = build(iter(DOCUMENTS), out, format=format, pack="best-fit", validation_frac=1e-9)
    assert manifest["splits"]["validation"]["samples"] == 0 and wdsbuild.verify(out)["ok"]
    if format == "arrow":
        whole = datasets.load_from_disk(out)
        assert len(whole["validation"]) == 0 and whole["validation"].features == whole["train"].features
    else:
        assert list(datasets.load_dataset(str(out))) == ["train"]


def test_no_cache_of_datasets_outlives_an_overwrite(out, format):
    def first_ids():
        return load(out).map(lambda row: {"first": row[IDS][0]})["first"][:]

    build(iter(["aaa"]), out, format=format, seq_len=4, validation_frac=0)
    assert first_ids() == [97]
    caches = {path: path.read_bytes() for path in out.rglob("cache-*.arrow")}
    assert len(caches) == (format == "arrow") and wdsbuild.verify(out)["ok"]
    build(iter(["bbb"]), out, format=format, seq_len=4, validation_frac=0, overwrite=True)
    assert not list(out.rglob("cache-*"))
    for path, data in caches.items():  # As after copying the new dataset over the old.
        path.write_bytes(data)
    assert first_ids() == [98]


@pytest.mark.parametrize("format", ["parquet", "npy"])
def test_load_dataset_tells_apart_two_folders_of_one_name(tmp_path, out, format):
    for text in ("aaa", "bbb"):
        build(iter([text]), tmp_path / text / "data", format=format, seq_len=4, validation_frac=0)
        (row,) = datasets.load_dataset(str(tmp_path / text / "data"), split="train")
        assert row[IDS if format == "parquet" else "input_ids.npy"] == reference.as_bytes(text)


def test_the_summary_and_the_card_open_this_dataset(tmp_path, out, format, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "corpus.jsonl", DOCUMENTS)
    arguments = f"build corpus.jsonl --out text --format {format} --tokenizer bytes --seq-len 64 --prefix v1"
    assert main([*arguments.split(), "--workers", "1"]) == 0
    expected = table(tmp_path / "text").to_pydict()
    assert opened_by(capsys.readouterr().out.splitlines()).to_dict() == expected
    monkeypatch.chdir(tmp_path / "text")
    assert opened_by((tmp_path / "text/README.md").read_text().splitlines()).to_dict() == expected


def test_the_lines_open_a_dataset_in_a_bucket_and_over_http(tmp_path, out, format, bucket):
    for url in (out, f"{bucket}/data"):
        build(iter(DOCUMENTS), url, format=format, shards=2)
    with http_server(tmp_path) as server:
        for url in (f"{bucket}/data", f"{server.url}/out"):
            assert load(url).to_dict() == table(out).to_pydict()


def test_the_lines_give_the_new_samples_after_an_overwrite(tmp_path, out, format, bucket):
    with http_server(tmp_path) as server:
        for text in ("abc", "xyz"):
            for url in (out, f"{bucket}/data"):
                build(iter([text]), url, format=format, seq_len=4, validation_frac=0, overwrite=True)
            for url in (out, f"{bucket}/data", f"{server.url}/out"):
                assert load(url).to_dict() == {IDS: [[*text.encode(), EOS]]}


@pytest.mark.parametrize("names", [["all"], ["ALL"], ["a-b", "a_b"], ["a..b"], ["a."]], ids=str)
def test_parquet_refuses_names_that_load_dataset_does_and_arrow_takes_them(out, names):
    options = {"subset": [f"{name}=train:1" for name in names], "validation_frac": 0}
    with pytest.raises(wdsbuild.Error, match="or use --format arrow"):
        build(iter(DOCUMENTS), out, format="parquet", **options)
    build(iter(DOCUMENTS), out, format="arrow", **options)
    assert list(datasets.load_from_disk(out)) == ["train", *names]


@pytest.mark.parametrize("name", ["dataset_dict.json", "train/state.json", "train/train-000000.blocks"])
def test_verify_misses_no_file_of_an_arrow_dataset(out, name):
    build(iter(DOCUMENTS), out, format="arrow")
    (out / name).unlink()
    with pytest.raises(wdsbuild.Error, match=f"{name}.* is missing"):
        wdsbuild.verify(out)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("input_ids", [[65536 + 1, 2, 3]]),
        ("input_ids", [[1, 2]]),
        ("input_ids", [[1, None, 3]]),
        ("labels", [[1, 2, NO]]),
        ("labels", [[NO, 9, NO]]),
        ("position_ids", [[0, 2, 2]]),
        ("seq_lengths", [[2]]),
    ],
)
def test_columns_that_disagree_are_found_even_under_a_right_checksum(tmp_path, name, values):
    layout = Layout("parquet", "uint16", 3, True, "packed")
    own = container_for("parquet", "none")
    samples = Rows.of_matrices(
        {IDS: np.array([[1, 2, 3]]), "segment_ids": np.array([[1, 1, 0]]), "loss_mask": np.array([[1, 1, 0]])}
    )
    shard = own.write_shard(ShardTarget(str(tmp_path), "train-", 0, 0, layout, 1), [samples])
    split = StoredSplit(str(tmp_path), "train", layout, 1, [shard])
    path = tmp_path / shard.name
    sound = read_table(str(path)).to_pydict()

    def read_with(changes):
        pyarrow.parquet.write_table(pyarrow.table(sound | changes, columns.columns_for(layout).schema), path)
        shard.bytes = path.stat().st_size
        shard.sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        return list(own.read_shard(split, 0))

    assert listed(read_with({})[0]) == [[1, 2, 3]]
    with pytest.raises(BadData):
        read_with({name: values})


def test_a_full_disk_is_told_as_such_through_pyarrow(out, format, monkeypatch):
    def fail(self, data):
        raise StorageError("No space left")

    monkeypatch.setattr("wdsbuild.containers.base.HashedFile.write", fail)
    with pytest.raises(StorageError, match="No space left"):
        build(iter(DOCUMENTS), out, format=format)
    assert not [name for name in storage.children(str(out)) + storage.children(f"{out}/train") if "000000" in name]


def test_listing_the_containers_imports_no_pyarrow():
    script = "import sys, wdsbuild.containers.table; assert 'pyarrow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
