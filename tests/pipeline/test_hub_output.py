"""--out hf://, through the real client."""

from unittest import mock

import pytest
from huggingface_hub import HfApi, HfFileSystem

import wdsbuild
from tests.corpora import build, digests, run, save, texts
from tests.hub import Repository, as_the_hub
from wdsbuild import storage
from wdsbuild.cli import main
from wdsbuild.containers.webdataset.container import WebDataset
from wdsbuild.dataset.hub_output import HubOutput
from wdsbuild.storage.hub import HubStorage

ROOT = "hf://datasets/owner/name"
THEIRS = {".gitattributes": b"", "README.md": b"Mine.", "data/notes.txt": b"Mine too."}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with as_the_hub(Repository, monkeypatch) as server:
        server.commits = [dict(THEIRS)]
        server.ignored = set()
        server.commit_status = 200
        yield server


@pytest.fixture
def text(tmp_path):
    return save(tmp_path / "a.jsonl", texts(60))


def tokenize(inputs, out, **options):
    return wdsbuild.tokenize(inputs, out, tokenizer="bytes", workers=1, quiet=True, **options)


@pytest.mark.parametrize("url", [ROOT, f"{ROOT}/data"])
def test_a_build_is_one_commit_and_then_up_to_date(hub, text, tmp_path, url):
    options = {"dedup": True, "shuffle": True, "shards": 3}
    manifest = build(text, url, **options)
    assert build(text, url, **options) == manifest == build(text, tmp_path / "local", **options)
    assert len(hub.commits) == 2 and THEIRS.items() <= hub.commits[1].items()
    assert digests(url) == digests(tmp_path / "local")
    assert storage.read(f"{url}/train.index").decode().split() == [f"{url}/train-00000{n}.tar.gz" for n in range(3)]
    assert wdsbuild.verify(url)["ok"]
    assert not list((tmp_path / "cache/wdsbuild").iterdir())


def test_overwrite_removes_just_the_old_files(hub, text, tmp_path):
    build(text, ROOT, shards=3, work_dir=tmp_path / "work")
    with pytest.raises(wdsbuild.Error, match="--overwrite"):
        build(text, ROOT, format="parquet")
    build(text, ROOT, format="parquet", overwrite=True)
    build(text, tmp_path / "local", format="parquet")
    assert len(hub.commits) == 3 and THEIRS.items() <= hub.commits[2].items()
    assert hub.commits[2].keys() == {*THEIRS, *storage.names_below(str(tmp_path / "local"))}
    assert not list((tmp_path / "work").iterdir())


def test_anothers_file_of_our_name_is_not_written_over(hub, text):
    hub.commits[0]["train-000000.tar.gz"] = b"Mine."
    with pytest.raises(wdsbuild.Error, match="will not write over"):
        build(text, ROOT, overwrite=True)
    assert len(hub.commits) == 1


def test_a_store_is_uploaded_replaced_and_used(hub, text, tmp_path):
    url = f"{ROOT}/store"
    assert tokenize(text, url) == tokenize(text, url)
    other = save(tmp_path / "b.jsonl", texts(50, 1))
    tokenize(other, url, overwrite=True)
    tokenize(other, tmp_path / "store")
    assert len(hub.commits) == 3
    assert sorted(storage.names_below(url)) == sorted(storage.names_below(str(tmp_path / "store")))
    build(url, tmp_path / "from-store")
    build(other, tmp_path / "from-text")
    assert digests(tmp_path / "from-store") == digests(tmp_path / "from-text")


@pytest.mark.parametrize(("status", "message"), [(400, "Too many files"), (403, "access denied"), (413, "again")])
def test_a_failed_upload_resumes_without_writing_a_shard(hub, text, monkeypatch, status, message):
    hub.commits = [{}]
    hub.commit_status = status
    with pytest.raises(wdsbuild.Error, match=message):
        build(text, ROOT)
    hub.commits = [dict(THEIRS)]
    hub.commit_status = 200
    monkeypatch.setattr(WebDataset, "write_shard", None)
    build(text, ROOT)
    assert len(hub.commits) == 2 and THEIRS.items() <= hub.commits[1].items()
    assert wdsbuild.verify(ROOT)["ok"]


def test_files_that_the_hub_ignores_are_named(hub, text):
    hub.ignored = {"train-000000.tar.gz"}
    with pytest.raises(wdsbuild.Error, match=r"did not take train-000000.*\.gitignore"):
        build(text, ROOT)
    hub.ignored = set()
    build(text, ROOT)
    assert wdsbuild.verify(ROOT)["ok"]


def test_a_build_that_uploaded_meanwhile_is_not_replaced(hub, text, tmp_path, monkeypatch):
    write_copies = HubOutput.write_copies

    def overtaken(output):
        monkeypatch.setattr(HubOutput, "write_copies", write_copies)
        build(text, ROOT, seq_len=32, work_dir=tmp_path / "elsewhere")
        write_copies(output)

    monkeypatch.setattr(HubOutput, "write_copies", overtaken)
    with pytest.raises(wdsbuild.Error, match="Another build has uploaded"):
        build(text, ROOT)
    assert len(hub.commits) == 2


def test_the_commands_upload_what_their_workers_wrote(hub, text, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    stored = run("tokenize", text, "--out", f"{ROOT}/store", "--tokenizer", "bytes", "--workers", 2)
    assert stored.returncode == 0, stored.stderr
    built = run("build", f"{ROOT}/store", "--out", f"{ROOT}/data", "--seq-len", 64, "--workers", 2)
    assert built.returncode == 0, built.stderr
    assert len(hub.commits) == 3 and wdsbuild.verify(f"{ROOT}/data")["ok"]


def test_index_is_one_commit(hub, text):
    build(text, ROOT)
    for _ in range(2):
        assert main(["index", ROOT, "--url-prefix", "/mnt/data"]) == 0
    assert len(hub.commits) == 3 and hub.commits[2]["train.index"].startswith(b"/mnt/data/train-000000")


def test_what_cannot_work_is_refused_at_once(hub, text, tmp_path):
    with pytest.raises(wdsbuild.Error, match="no such repository"):
        build(text, "hf://datasets/owner/other")
    for out, work in ((tmp_path / "out", ROOT), (ROOT, "s3://bucket/work")):
        with pytest.raises(wdsbuild.Error, match="local folder as --work-dir"):
            build(text, out, work_dir=work)
    with pytest.raises(wdsbuild.Error, match="hf upload"):
        storage.write(f"{ROOT}/file", b"")
    assert len(hub.commits) == 1


def test_in_a_bucket_the_manifest_goes_first_and_comes_last(hub, monkeypatch):
    monkeypatch.setattr(HfFileSystem, "_bucket_exists", lambda self, name: (True, None))
    url = "hf://buckets/owner/name/data"
    with mock.patch.object(HfApi, "batch_bucket_files", autospec=True) as batch:
        HubStorage(url).upload(url, {"new": b"1", "manifest.json": b"2"}, ["old"])
    assert [call.kwargs for call in batch.call_args_list] == [
        {"delete": ["data/manifest.json", "data/old"]},
        {"add": [(b"1", "data/new")]},
        {"add": [(b"2", "data/manifest.json")]},
    ]
