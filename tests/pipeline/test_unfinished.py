"""Other libraries' readers refuse a folder whose build was interrupted."""

import os

import datasets
import pytest

import wdsbuild
from tests.corpora import build, texts
from tests.pipeline.test_overwrite import fail_to_create
from wdsbuild import storage


@pytest.fixture
def load(tmp_path_factory):
    return lambda folder, **options: datasets.load_dataset(
        str(folder), split="train", cache_dir=tmp_path_factory.mktemp("cache"), **options
    )


@pytest.mark.parametrize("users_card", [False, True])
@pytest.mark.parametrize(("format", "ending"), [("parquet", "parquet"), ("arrow", "arrow"), ("npy", "tar.gz")])
def test_load_dataset_refuses_an_unfinished_folder(corpus, out, monkeypatch, load, format, ending, users_card):
    if users_card:
        storage.write(f"{out}/README.md", b'---\nconfigs:\n- config_name: default\n  data_files: "**/train-0*"\n---\n')
    with monkeypatch.context() as patch, pytest.raises(wdsbuild.Error, match="No space"):
        fail_to_create(patch, f"train-000002.{ending}")
        build(corpus, out, format=format, shards=4)
    for streaming in (False, True):
        with pytest.raises(FileNotFoundError, match=None if users_card else "unfinished"):
            load(out, streaming=streaming)
    manifest = build(corpus, out, format=format, shards=4)
    assert wdsbuild.verify(out)["ok"]
    if format == "parquet":
        assert len(load(out)) == manifest["splits"]["train"]["samples"]


@pytest.mark.parametrize("step", ["removing", "writing"])
def test_an_interrupted_overwrite_in_a_bucket(corpus, bucket, tmp_path, monkeypatch, load, step):
    out = f"{bucket}/out"
    build(corpus, out, format="parquet", shards=4)
    remove = storage.remove

    def failing(url):
        remove(url)
        if "/train-0" in url:
            raise wdsbuild.Error("No space left")

    with monkeypatch.context() as patch, pytest.raises(wdsbuild.Error, match="No space"):
        patch.setattr(storage, "remove", failing) if step == "removing" else fail_to_create(patch, "000002.parquet")
        build(corpus, out, format="parquet", shards=4, seq_len=32, overwrite=True)
    for name in storage.names_below(out):
        storage.write(f"{tmp_path}/copy/{name}", storage.read(f"{out}/{name}"))
    with pytest.raises(FileNotFoundError, match="unfinished"):
        load(tmp_path / "copy")


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_an_interrupted_move_into_place_leaves_no_mixture(out, monkeypatch, load, format):
    build(texts(100), out, format=format, shards=4)
    replace = os.replace

    def failing(source, target):
        if target.endswith(f"train-000002.{format}") and ".wdsbuild-new" not in target:
            raise OSError(5, "Input/output error")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(wdsbuild.Error, match="new output is complete"):
        patch.setattr(os, "replace", failing)
        build(texts(100, seed=1), out, format=format, shards=4, overwrite=True)
    with pytest.raises(FileNotFoundError):
        load(out) if format == "parquet" else datasets.load_from_disk(out / "train")
