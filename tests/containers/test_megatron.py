"""Megatron's files, read by hand. tests/readers/test_megatron.py reads them with Megatron itself."""

import json
import re
import struct
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import xxhash

import wdsbuild
from tests import reference
from tests.corpora import assert_balanced, build, save, save_parts, texts
from tests.pipeline.test_safety import fail_commit
from tests.servers import http_server
from wdsbuild.cli import main
from wdsbuild.containers import megatron
from wdsbuild.containers.base import ShardTarget, StoredSplit
from wdsbuild.containers.layout import layout_of
from wdsbuild.containers.megatron import Megatron
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.rows import IDS, Rows
from wdsbuild.store import work_units

SOURCES = {"web": texts(200, 1, words=60), "code": texts(90, 2, words=10), "books": texts(5, 3, words=300)}
WEIGHTS = {"web": 0.2, "code": 0.5, "books": 0.3}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def corpus(tmp_path):
    return save(tmp_path / "web.jsonl", SOURCES["web"])


@pytest.fixture
def mix(tmp_path, monkeypatch):
    monkeypatch.setattr(work_units, "UNIT_BYTES", 4)
    folders = {
        name: save_parts(tmp_path / name, [{"text": text, "id": f"{name}{n}"} for n, text in enumerate(own)], 3)
        for name, own in SOURCES.items()
    }
    return {str(folder): 10 * WEIGHTS[name] for name, folder in folders.items()}


def convert(inputs, out, **options):
    return build(inputs, out, format="megatron", **options)


def documents_at(prefix):
    index = Path(f"{prefix}.idx").read_bytes()
    magic, version, code, count, edges = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version, edges) == (b"MMIDIDX\0\0", 1, count + 1)
    lengths = np.frombuffer(index, "<i4", count, 34)
    offsets = np.frombuffer(index, "<i8", count, 34 + 4 * count)
    assert np.frombuffer(index, "<i8", offset=34 + 12 * count).tolist() == list(range(count + 1))
    data = Path(f"{prefix}.bin").read_bytes()
    return [np.frombuffer(data, {8: "<u2", 4: "<i4"}[code], *place).tolist() for place in zip(lengths, offsets)]


def blend_of(out, split="train"):
    words = (out / f"{split}.blend").read_text().split()
    return {words[0]: 1} if len(words) == 1 else dict(zip(words[1::2], map(float, words[::2])))


def documents_of(out, split="train"):
    return [ids for prefix in blend_of(out, split) for ids in documents_at(prefix)]


def expected(documents, split="train"):
    return [reference.as_bytes(text) for text in reference.route(documents)[split]]


def test_a_split_is_one_file_of_whole_documents(tmp_path, out):
    documents = texts(3000, words=5)
    convert(save(tmp_path / "a.jsonl", documents), out)
    for split in ("train", "validation"):
        assert (out / f"{split}.blend").read_text() == f"{out}/{split}-000000\n"
        assert documents_of(out, split) == expected(documents, split)


@pytest.mark.parametrize(("vocab_size", "code", "width"), [(65_536, 8, 2), (65_537, 4, 4)])
def test_ids_come_back_in_either_type_however_the_files_are_cut(tmp_path, monkeypatch, vocab_size, code, width):
    monkeypatch.setattr(megatron, "_DOCUMENTS_AT_A_TIME", 3)
    monkeypatch.setattr(megatron, "_BYTES_AT_A_TIME", 10)
    layout = layout_of({"format": "megatron", "pack": "none", "boundaries": False}, vocab_size, "train")
    lengths = np.array([1, 32_767, 200_000, 2, 1, 70_000])
    rows = Rows({IDS: (np.arange(lengths.sum()) % vocab_size).astype(layout.dtype)}, lengths)
    documents = [rows.row(number)[IDS].tolist() for number in range(6)]
    container = Megatron("megatron", "none")
    shard = container.write_shard(ShardTarget(str(tmp_path), "train-", 0, 0, layout, 1), rows.slices(4))
    assert ((tmp_path / "train-000000.idx").read_bytes()[17], shard.bytes) == (code, width * rows.tokens)
    assert documents_at(tmp_path / "train-000000") == documents
    split = StoredSplit(str(tmp_path), "train", layout, 1, [shard])
    read = Rows.concat(list(container.read_shard(split, 0)))
    assert [read.row(number)[IDS].tolist() for number in range(6)] == documents
    assert [container.read_sample(split, number).columns[IDS].tolist() for number in range(6)] == documents


@pytest.mark.parametrize("options", [{}, {"shards": 3}, {"shards": 11}, {"max_size": "20kB"}, {"max_count": 50}])
def test_a_mix_has_each_document_once_and_its_weights_in_the_blend(mix, out, options):
    planned = convert(None, out, mix=mix, dry_run=True, **options)
    manifest = convert(None, out, mix=mix, workers=2, **options)
    assert_balanced(manifest)
    assert manifest["ledger"]["documents"]["kept"] == 295 and not manifest["ledger"]["tokens"]["dropped"]
    assert wdsbuild.verify(out)["ok"]
    for name, split in manifest["splits"].items():
        blend = blend_of(out, name)
        assert sum(blend.values()) == pytest.approx(1)
        for number, (source, documents) in enumerate(SOURCES.items()):
            own = [prefix for prefix, shard in zip(blend, split["shards"]) if shard["source"] == number]
            assert [ids for prefix in own for ids in documents_at(prefix)] == expected(documents, name)
            tokens = np.array([sum(map(len, documents_at(prefix))) for prefix in own])
            each_token = WEIGHTS[source] / tokens.sum() if name == "train" else 1 / split["tokens"]["written"]
            assert [blend[prefix] for prefix in own] == pytest.approx(tokens * each_token)
        forecast = planned["splits"][name]
        assert (forecast["tokens"], forecast["shards"]) == (split["tokens"]["written"], len(blend))
        assert forecast["bytes"] == sum(shard["bytes"] for shard in split["shards"])
    shards = manifest["splits"]["train"]["shards"]
    assert len(shards) == options.get("shards", len(shards) if options else 3)
    assert max(shard["samples"] for shard in shards) <= options.get("max_count", 200)
    if "max_size" in options:
        assert all(sum(file.stat().st_size for file in out.glob(f"{Path(p).name}.*")) <= 20_000 for p in blend_of(out))
    for entries in (manifest["sources"], planned["sources"]):
        assert [(entry["weight"], entry["epochs"]) for entry in entries] == [(w, 1) for w in WEIGHTS.values()]
    assert "train.blend has the mix's weights" in (out / "README.md").read_text()


def test_a_mix_is_traced_both_ways(mix, out, capsys):
    convert(None, out, mix=mix, shards=5, id_key="id")
    by_id = {f"{name}{n}": text for name, own in SOURCES.items() for n, text in enumerate(own)}
    for split in ("train", "validation"):
        documents = documents_of(out, split)
        pieces = wdsbuild.trace(out, range(len(documents)), split)
        assert [reference.as_bytes(by_id[piece["id"]]) for piece in pieces] == documents
        for piece in (pieces[0], pieces[-8], pieces[-1]):
            assert main(["trace", str(out), "--id", piece["id"]]) == 0
            assert f"{split} sample {piece['sample']}:" in capsys.readouterr().out
    table = pyarrow.parquet.read_table(out / "documents").to_pylist()
    assert len(table) == 295 and all(row["fate"] == "kept" and row["used"] == row["tokens"] for row in table)


def test_validation_by_source_and_a_given_split(mix, tmp_path, out):
    convert(None, out, mix=mix, validation_by_source=True, subset="few=validation_code:2")
    for name, documents in SOURCES.items():
        assert documents_of(out, f"validation_{name}") == expected(documents, "validation")
    assert documents_of(out, "few") == expected(SOURCES["code"], "validation")[:2]
    test = [f"Only in the test split: {number}." for number in range(20)]
    manifest = convert(None, tmp_path / "given", mix=mix, split={"test": save(tmp_path / "test.jsonl", test)})
    assert documents_of(tmp_path / "given", "test") == list(map(reference.as_bytes, test))
    assert "source" not in manifest["splits"]["test"]["shards"][0]


def test_an_estimate_for_a_mix_counts_all_of_each_source(tmp_path, monkeypatch, out):
    monkeypatch.setattr(work_units, "UNIT_BYTES", 4)
    mix = {str(save_parts(tmp_path / str(words), texts(800, words, words), 8)): 1 for words in (10, 100)}
    planned = convert(None, out, mix=mix, dry_run=True, shards=5)
    train = convert(None, out, mix=mix, shards=5)["splits"]["train"]
    assert not planned["exact"] and planned["splits"]["train"]["shards"] == 5
    assert planned["splits"]["train"]["tokens"] == pytest.approx(train["tokens"]["written"], rel=0.15)


def test_a_subset_of_shuffled_documents(corpus, out):
    options = {"shuffle": True, "shards": 4, "subset": "small=train:70", "prefix": "web"}
    planned = convert(corpus, out, dry_run=True, **options)
    convert(corpus, out, **options)
    assert sorted(documents_of(out)) == sorted(expected(SOURCES["web"]))
    assert documents_of(out, "small") == documents_at(out / "web-small-000000") == documents_of(out)[:70]
    assert planned["splits"]["small"]["tokens"] == sum(map(len, documents_of(out, "small")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shards": 2}, "--shards must be at least 3"),
        ({"subset": "small=train:5"}, "all of the first source"),
        ({"subset": "small=validation:5"}, "all of the first source"),
        ({"shuffle": True}, "Leave --shuffle out"),
        ({"max_tokens": 1000}, "--train-samples"),
        ({"pack": "concat"}, "packs by itself"),
        ({"boundaries": True}, "no masks"),
        ({"eos": "none"}, "by their EOS"),
    ],
)
def test_refusals_come_before_any_work(mix, out, options, message):
    with pytest.raises(wdsbuild.Error, match=message):
        convert(None, out, mix=mix, **options)
    assert not out.exists()


def test_refusals_that_need_the_counts(mix, corpus, tmp_path, out, monkeypatch):
    with pytest.raises(wdsbuild.Error, match=r"has nothing left.*duplicate"):
        convert(None, out, mix=mix | {str(corpus): 1}, dedup=True)
    with pytest.raises(wdsbuild.Error, match="more than the 295 train samples"):
        convert(None, out, mix=mix, shards=296, validation_frac=0)
    with pytest.raises(wdsbuild.Error, match="32,767 shards, but --format megatron allows 32,766"):
        convert(save(tmp_path / "many.jsonl", ["a"] * 32_767), out, max_count=1, validation_frac=0)
    monkeypatch.setattr(megatron, "_LONGEST_DOCUMENT", 100)
    with pytest.raises(wdsbuild.Error, match="index allows 100"):
        convert(corpus, out)
    assert not list(out.glob("train-*"))


def test_an_empty_split_has_no_shard(corpus, out, capsys):
    convert(corpus, out, validation_frac=1e-9)
    assert "validation is empty" in capsys.readouterr().err
    sizes = {file.name: file.stat().st_size for file in out.glob("validation*")}
    assert sizes == {"validation.blend": 0, "validation.full.blend": 0}
    assert wdsbuild.verify(out)["ok"]
    with pytest.raises(wdsbuild.Error, match="validation is empty"):
        wdsbuild.Dataset(out, split="validation")


@pytest.mark.parametrize("options", [{"format": "megatron"}, {"format": "megatron", "prefix": "new"}, {}])
def test_the_cache_is_tolerated_until_an_overwrite_removes_it(corpus, out, options, capsys):
    convert(corpus, out, shards=2, overwrite=True)
    kept = save(out / "train-notes/mine.jsonl", ["x"])
    cache = save(out / "train-000001/cache/GPTDataset_indices/index.npy", ["x"])
    convert(corpus, out, shards=2)
    assert wdsbuild.verify(out)["ok"] and cache.exists() and not capsys.readouterr().err
    build(corpus, out, overwrite=True, **options)
    assert not (out / "train-000001").exists() and kept.exists()
    assert ("--data-cache-path" in capsys.readouterr().err) == bool(options)


def test_the_cache_is_named_after_every_split(corpus, tmp_path):
    def cache_name(folder, test_documents, location):
        convert(corpus, tmp_path / folder, split={"test": save(tmp_path / "test.jsonl", test_documents)})
        lines = OpenDataset.at(tmp_path / folder).manifest.loading_lines(location)
        (name,) = set(re.findall(r"megatron-cache-\w+", "\n".join(lines)))
        return name

    first = cache_name("a", ["one", "two"], "a")
    assert first == cache_name("b", ["one", "two"], "s3://bucket/b") != cache_name("c", ["one", "three"], "a")


def test_a_place_that_megatron_cannot_use_is_mended_by_url_prefix(corpus, tmp_path, capsys):
    out = tmp_path / "my data"
    convert(corpus, out, shards=2)
    assert "cuts a blend at white space" in capsys.readouterr().err
    convert(corpus, out, shards=2, url_prefix="https://user:secret@example.org/data")
    assert "only from a disk" in capsys.readouterr().err
    assert "secret" not in (out / "train.blend").read_text()
    (tmp_path / "link").symlink_to(out)
    convert(corpus, out, shards=2, url_prefix=str(tmp_path / "link"))
    assert not capsys.readouterr().err
    assert documents_of(out) == expected(SOURCES["web"])


def test_a_folders_name_stays_text_in_the_loading_lines(corpus, tmp_path):
    out = tmp_path / "it's {1}\n$(x) import"
    convert(corpus, out, shards=2)
    _, *lines = OpenDataset.at(out).manifest.loading_lines(str(out))
    names = {"IndexedDataset": documents_at}
    exec("\n".join(lines), names)
    assert [ids for shard in names["shards"] for ids in shard] == expected(SOURCES["web"])


def test_in_a_bucket(corpus, bucket, capsys):
    convert(corpus, f"{bucket}/data")
    assert "only from a disk" in capsys.readouterr().err
    assert wdsbuild.storage.read(f"{bucket}/data/train.blend").decode() == f"{bucket}/data/train-000000\n"
    with pytest.raises(wdsbuild.Error, match="Copy the folder to a disk"):
        wdsbuild.Dataset(f"{bucket}/data")


def test_inspect_fetches_little(tmp_path, out, capsys):
    documents = texts(20_000)
    convert(save(tmp_path / "a.jsonl", documents), out, validation_frac=0)
    with http_server(out) as server:
        dataset = OpenDataset.at(server.url)
        before = server.bytes_sent
        sample = dataset.manifest.container.read_sample(dataset.split("train"), 19_999)
        assert server.bytes_sent - before == 12 + 2 * sample.tokens
        assert main(["inspect", server.url, "--start", "12345"]) == 0
        assert server.bytes_sent < (out / "train-000000.bin").stat().st_size / 10
    assert sample.columns[IDS].tolist() == reference.as_bytes(documents[-1])
    assert "| 0:12345 " in capsys.readouterr().out


DAMAGE = {
    "cut": lambda data: data[:-2],
    "longer": lambda data: data + bytes(1 << 17),
    "flipped": lambda data: data[:40] + bytes([data[40] ^ 1]) + data[41:],
}


@pytest.mark.parametrize("ending", ["bin", "idx"])
@pytest.mark.parametrize("damage", ["missing", *DAMAGE])
def test_verify_finds_damage_in_either_file(corpus, out, ending, damage):
    convert(corpus, out)
    file = out / f"train-000000.{ending}"
    if damage == "missing":
        file.unlink()
    else:
        file.write_bytes(DAMAGE[damage](file.read_bytes()))
    with pytest.raises(wdsbuild.Error, match=f"train-000000.{ending}"):
        wdsbuild.verify(out)
    if damage != "flipped":
        convert(corpus, out)
        assert wdsbuild.verify(out)["ok"]


@pytest.mark.parametrize("place", [0, 17, 18, 34, 34 + 4 * 200 + 8, -8])
def test_verify_checks_an_index_that_has_the_right_checksum(corpus, out, place):
    manifest = convert(corpus, out, validation_frac=0)
    index = bytearray((out / "train-000000.idx").read_bytes())
    index[place] ^= 4
    (out / "train-000000.idx").write_bytes(index)
    manifest["splits"]["train"]["shards"][0]["index_xxh3"] = xxhash.xxh3_64_hexdigest(index)
    (out / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(wdsbuild.Error, match=r"train-000000\.idx does not match"):
        wdsbuild.verify(out)


@pytest.mark.parametrize(
    ("ending", "data"), [("idx", b""), ("idx", b"\xff" * 9000), ("idx", bytes(9000)), ("bin", b"a")]
)
def test_inspect_names_a_damaged_file(corpus, out, ending, data, capsys):
    convert(corpus, out)
    (out / f"train-000000.{ending}").write_bytes(data)
    assert main(["inspect", str(out)]) == 1
    assert f"train-000000.{ending} is damaged" in capsys.readouterr().err


def test_a_resume_writes_a_torn_index_again(corpus, tmp_path, monkeypatch):
    for commit in range(1, 50):
        out = tmp_path / f"out{commit}"
        with monkeypatch.context() as patch, pytest.raises(wdsbuild.Error):
            fail_commit(patch, commit)
            convert(corpus, out, shards=2)
        if (out / "train-000001.bin").exists():
            break
    index = out / "train-000000.idx"
    index.write_bytes(bytes(index.stat().st_size))
    convert(corpus, out, shards=2)
    assert documents_of(out) == expected(SOURCES["web"])
