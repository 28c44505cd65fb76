"""The lists of shards: `verify` fails on a wrong one, and `index` writes it again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import webdataset as wds

import wdsbuild
from tests.corpora import build, rows, texts
from tests.servers import http_server
from wdsbuild import storage
from wdsbuild.cli import main
from wdsbuild.dataset import guards
from wdsbuild.dataset.opened import OpenDataset

DATA = Path(__file__).parents[1] / "data"
STORED = sorted(path.parent for path in DATA.rglob("manifest.json") if "format_version" in path.read_text())
LISTS = {
    "train.index": {},
    "validation.index": {"format": "pth"},
    "train.wids.json": {"compression": "none"},
    "manifest.jsonl": {"format": "open-lm", "seq_len": 65},
    "train.blend": {"format": "megatron"},
    "train/index.json": {"format": "mds"},
    "train/state.json": {"format": "arrow"},
}


def make(out, **options):
    build(iter(texts(80)), out, **{"shards": 3} | options)
    return out


def index(*arguments):
    assert main(["index", *map(str, arguments)]) == 0


def wrong_lists(folder, capsys):
    capsys.readouterr()
    assert main(["verify", str(folder), "--json"]) == 1
    shown = capsys.readouterr()
    assert f"Run `wdsbuild index {folder}`" in shown.err
    return {problem["file"] for problem in json.loads(shown.out)["problems"]}


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
@pytest.mark.parametrize(("format", "ending"), [("npy", "index"), ("megatron", "blend")])
def test_a_copy_is_wrong_until_it_is_indexed(tmp_path, capsys, transfer, format, ending):
    first, copy = make(tmp_path / "first", format=format), tmp_path / "copy"
    before = files_of(first)
    transfer(first, copy)
    assert wrong_lists(copy, capsys) == {file.name for file in copy.glob(f"*.{ending}")} != set()
    index(copy)
    assert wdsbuild.verify(copy)["ok"]
    assert files_of(copy) == {name: data.replace(bytes(first), bytes(copy)) for name, data in before.items()}


def test_stock_webdataset_reads_the_copy_after_the_original_changed(tmp_path):
    copy = shutil.copytree(make(tmp_path / "first"), tmp_path / "copy")
    make(tmp_path / "first", seq_len=16, overwrite=True)
    index(copy)
    samples = wds.WebDataset((copy / "train.index").read_text().splitlines(), shardshuffle=False).decode()
    assert [sample["input_ids.npy"].tolist() for sample in samples] == rows(copy)


def test_wids_reads_the_new_shards_after_an_overwrite(tmp_path, monkeypatch):
    wids = pytest.importorskip("wids")
    monkeypatch.chdir(tmp_path)
    for seq_len in (64, 32):
        out = make(tmp_path / "out", compression="none", seq_len=seq_len, overwrite=True)
        line = OpenDataset.at(out).manifest.loading_lines(str(out))[-1]
        dataset = eval(line.removeprefix("# For wids: "), {"wids": wids})
        assert [np.load(dataset[number][".input_ids.npy"]).tolist() for number in range(len(dataset))] == rows(out)


EDITS = {
    "emptied": lambda lines: [],
    "without the first": lambda lines: lines[1:],
    "without the last": lambda lines: lines[:-1],
    "repeated": lambda lines: lines + lines[-1:],
    "added above": lambda lines: [b"other.tar\n", *lines],
    "reordered": lambda lines: lines[::-1],
    "renamed": lambda lines: [line.replace(b"-000000", b"-000007") for line in lines],
    "not text": lambda lines: [b"\xff\0" + line for line in lines],
}


@pytest.mark.parametrize("prefix", [None, "/mnt/data"])
@pytest.mark.parametrize("name", LISTS)
def test_any_edit_is_found_and_undone(tmp_path, capsys, name, prefix):
    out = make(tmp_path / "out", url_prefix=prefix, **LISTS[name])
    right = (out / name).read_bytes()
    edited = {b"".join(edit(right.splitlines(keepends=True))) for edit in EDITS.values()} - {right}
    for data in (*edited, None):
        (out / name).unlink() if data is None else (out / name).write_bytes(data)
        assert wrong_lists(out, capsys) == {name}
        index(out, *(["--url-prefix", prefix] if prefix else []))
        assert (out / name).read_bytes() == right


@pytest.mark.parametrize("line", [0, 2])
def test_a_changed_weight_is_found(tmp_path, capsys, line):
    out = make(tmp_path / "out", format="megatron")
    lines = (out / "train.blend").read_text().splitlines(keepends=True)
    lines[line] = "0.9 " + lines[line].partition(" ")[2]
    (out / "train.blend").write_text("".join(lines))
    assert wrong_lists(out, capsys) == {"train.blend"}


def test_the_list_of_another_dataset_is_found_under_a_prefix(tmp_path, capsys):
    out = make(tmp_path / "out", url_prefix="https://example.org/new")
    shutil.copy(make(tmp_path / "other", url_prefix="https://example.org/old") / "train.index", out)
    assert wrong_lists(out, capsys) == {"train.index"}


@pytest.mark.parametrize("prefix", ["https://example.org/a b/", "s3://bucket/data", "/mnt/data/", "data", ".", "/"])
def test_a_prefix_is_right_wherever_the_dataset_is_verified(tmp_path, capsys, prefix):
    built, indexed = make(tmp_path / "built", url_prefix=prefix), make(tmp_path / "indexed")
    index(indexed, "--url-prefix", prefix)
    assert (indexed / "train.index").read_bytes() == (built / "train.index").read_bytes()
    with http_server(tmp_path) as server:
        for url in (built, indexed, shutil.copytree(built, tmp_path / "copy"), f"{server.url}/built"):
            assert wdsbuild.verify(url)["ok"]
    assert not capsys.readouterr().err
    index(indexed)
    assert wrong_lists(indexed.rename(tmp_path / "moved"), capsys)


def test_no_credential_is_written(tmp_path, capsys):
    out = make(tmp_path / "out")
    index(out, "--url-prefix", "https://me:hunter2@example.org/data?key=hunter2")
    assert "hunter2" not in "".join(capsys.readouterr())
    assert not any(b"hunter2" in data for data in files_of(out).values()) and wdsbuild.verify(out)["ok"]


def test_links_lead_to_the_same_folder(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    make(tmp_path / "link/one"), make(tmp_path / "real/two")
    assert wdsbuild.verify(tmp_path / "real/one")["ok"] and wdsbuild.verify(tmp_path / "link/two")["ok"]


def test_an_upload_is_indexed_in_its_bucket(tmp_path, bucket, capsys):
    for name, data in files_of(make(tmp_path / "out", format="megatron")).items():
        storage.write(f"{bucket}/data/{name}", data)
    assert wrong_lists(f"{bucket}/data", capsys) == {"train.blend", "validation.blend", "validation.full.blend"}
    index(f"{bucket}/data")
    assert storage.read(f"{bucket}/data/validation.blend").decode() == f"{bucket}/data/validation-000000\n"
    assert wdsbuild.verify(f"{bucket}/data/".replace("s3:", "s3a:"))["ok"]
    index(f"{bucket}/data", "--url-prefix", "/mnt/data")
    assert wdsbuild.verify(f"{bucket}/data")["ok"]


def test_over_http_the_lines_are_checked_and_the_folder_is_indexed_where_it_lies(tmp_path, capsys):
    out = make(tmp_path / "out")
    with http_server(out) as server:
        assert wdsbuild.verify(server.url)["ok"] and "Cannot tell" in capsys.readouterr().err
        assert main(["index", server.url]) == 2 and f"--url-prefix {server.url}" in capsys.readouterr().err
        index(out, "--url-prefix", server.url)
        assert wdsbuild.verify(server.url)["ok"] and not capsys.readouterr().err
        (out / "train.index").write_text(f"{server.url}/train-000000.tar.gz\n")
        assert wrong_lists(server.url, capsys) == {"train.index"}


@pytest.mark.parametrize("stored", STORED, ids=lambda path: str(path.relative_to(DATA)))
def test_every_stored_version_is_indexed(tmp_path, capsys, stored):
    copy = shutil.copytree(stored, tmp_path / "copy")
    index(copy)
    assert wdsbuild.verify(copy)["ok"] and not capsys.readouterr().err
    for file in (*copy.glob("*.index"), *copy.glob("*.blend")):
        assert file.read_text().startswith(f"{copy}/")
    changed = {name for name, data in files_of(copy).items() if files_of(stored).get(name) != data}
    assert all(name.suffix in (".index", ".blend") or name.name == "run.json" for name in changed)
    assert main(["report", str(copy), "--out", str(tmp_path / "report.html")]) == 0


def test_a_copy_is_found_without_a_recorded_prefix(tmp_path, capsys):
    first = make(tmp_path / "first")
    (first / "run.json").unlink()
    assert wdsbuild.verify(first)["ok"]
    assert wrong_lists(shutil.copytree(first, tmp_path / "copy"), capsys) == {"train.index", "validation.index"}


def test_index_needs_a_finished_dataset_that_no_build_is_writing(tmp_path, capsys, monkeypatch):
    assert main(["index", str(tmp_path / "no/folder")]) == 1 and not list(tmp_path.iterdir())
    assert main(["index", str(shutil.copytree(DATA / "store-1", tmp_path / "store"))]) == 2
    monkeypatch.setattr(guards, "WAIT_SECONDS", 0)
    with guards.locked(str(make(tmp_path / "out"))):
        assert main(["index", str(tmp_path / "out")]) == 1
    assert "Another build is writing" in capsys.readouterr().err
