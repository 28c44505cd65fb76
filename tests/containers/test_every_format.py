"""What holds for the default container holds for every other."""

import itertools
import json
import os
import subprocess
import sys

import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import assert_balanced, build, save, save_parts, texts
from tests.pipeline import test_safety
from tests.pipeline.test_ray import ray_environment  # noqa: F401 (a fixture)
from tests.pipeline.test_safety import fail_commit
from tests.servers import http_server
from wdsbuild.cli import main
from wdsbuild.store import work_units

READERS = {
    "megatron": "IndexedDataset",
    "mds": "StreamingDataset",
    "mds-bytes": "StreamingDataset",
    "arrow": "load_from_disk",
    "parquet": "load_dataset",
}
DOCUMENTS = texts(120)


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(work_units, "UNIT_BYTES", 4)
    return save_parts(tmp_path / "corpus", DOCUMENTS + DOCUMENTS[:9], 3)


@pytest.fixture(params=READERS)
def options(request):
    return recipe(request.param)


def recipe(format):
    return {"format": format, "shuffle": True, "dedup": True, "shards": 3, "tokenizer": "bytes", "seq_len": 64}


def snapshot(out):
    """Megatron's blends name their own folder."""
    files = test_safety.snapshot(out)
    return files | {name: data.replace(bytes(out), b"") for name, data in files.items() if name.endswith(".blend")}


def test_the_same_bytes_from_any_workers_files_or_store(corpus, tmp_path, options):
    manifest = build(corpus, tmp_path / "one", **options)
    assert manifest["format_version"] == 2
    assert_balanced(manifest)
    build(corpus, tmp_path / "many", workers=2, memory="100kB", flush_every=3, **options)
    assert snapshot(tmp_path / "many") == snapshot(tmp_path / "one")
    wdsbuild.tokenize(corpus, tmp_path / "store", tokenizer="bytes", workers=1, quiet=True)
    joined = save(tmp_path / "joined.jsonl", DOCUMENTS + DOCUMENTS[:9])
    for source in (tmp_path / "store", joined):
        assert build(source, tmp_path / f"from-{source.stem}", **options)["splits"] == manifest["splits"]


def test_a_failure_at_any_commit_resumes(corpus, tmp_path, options, monkeypatch):
    options |= {"shuffle": False, "dedup": False}
    build(corpus, tmp_path / "whole", **options)
    for commit in itertools.count(step=2):
        out = tmp_path / f"out{commit}"
        with monkeypatch.context() as patch:
            fail_commit(patch, commit)
            try:
                build(corpus, out, **options)
                break
            except wdsbuild.Error as error:
                assert "No space left" in str(error)
        build(corpus, out, **options)
        assert snapshot(out) == snapshot(tmp_path / "whole")
    assert commit > 8


def test_one_format_replaces_another_and_leaves_nothing(corpus, tmp_path, options):
    build(corpus, tmp_path / "tar")
    out = tmp_path / "out"
    build(corpus, out, **options)
    build(corpus, out, overwrite=True)
    assert {path.relative_to(out) for path in out.rglob("*")} == {
        path.relative_to(tmp_path / "tar") for path in (tmp_path / "tar").rglob("*")
    }


def test_in_a_bucket_and_over_http(corpus, tmp_path, bucket, options, capsys):
    local = build(corpus, tmp_path / "local", **options)
    assert build(corpus, f"{bucket}/data", **options) == local
    with http_server(tmp_path) as server:
        for url in (f"{bucket}/data", f"{server.url}/local"):
            assert wdsbuild.verify(url)["ok"]
            assert wdsbuild.trace(url, [5]) == wdsbuild.trace(tmp_path / "local", [5])
            assert main(["inspect", url]) == 0 and ", record " in capsys.readouterr().out


def test_the_dry_run_the_trace_and_the_report_agree_with_the_build(corpus, tmp_path, options):
    out = tmp_path / "out"
    planned = build(corpus, out, dry_run=True, **options)
    train = build(corpus, out, **options)["splits"]["train"]
    assert (planned["splits"]["train"]["samples"], planned["splits"]["train"]["shards"]) == (train["samples"], 3)
    pieces = wdsbuild.trace(out, range(train["samples"]))
    table = pyarrow.parquet.read_table(out / "documents").to_pylist()
    used = sum(row["used"] for row in table if row["split"] == "train")
    assert sum(piece["stop"] - piece["start"] for piece in pieces) == used == train["tokens"]["written"]
    assert main(["report", str(out), "--out", str(tmp_path / "report.html")]) == 0
    assert train["shards"][0]["name"] in (tmp_path / "report.html").read_text()


def test_verify_names_a_damaged_shard(corpus, tmp_path, options, capsys):
    name = build(corpus, tmp_path / "out", **options)["splits"]["train"]["shards"][1]["name"]
    data = bytearray((tmp_path / "out" / name).read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "out" / name).write_bytes(data)
    assert main(["verify", str(tmp_path / "out")]) == 1
    assert name in "".join(capsys.readouterr())


@pytest.mark.parametrize("opener", [wdsbuild.Dataset, lambda url: wdsbuild.Loader(url, batch_size=2)])
def test_our_loaders_name_the_reader_to_use(corpus, tmp_path, options, opener):
    build(corpus, tmp_path / "out", **options)
    with pytest.raises(wdsbuild.Error, match=READERS[options["format"]]):
        opener(tmp_path / "out")
    assert main(["trace", str(tmp_path / "out"), "--step", "0", "--global-batch", "2"]) == 2


def test_an_output_among_the_inputs_is_not_read(corpus, options):
    first = build(corpus, corpus / "out", **options)
    assert build(corpus, corpus / "out", overwrite=True, **options) == first


@pytest.mark.xdist_group("ray")
def test_ray_gives_the_same_shards(ray_environment, corpus, tmp_path):  # noqa: F811
    calls = [recipe(format) | {"inputs": str(corpus), "out": str(tmp_path / format)} for format in READERS]
    script = (
        "import json, sys, ray, wdsbuild; ray.init('local', num_cpus=2, include_dashboard=False)\n"
        "for call in json.loads(sys.argv[1]): wdsbuild.build(backend='ray', **call)"
    )
    arguments = [sys.executable, "-c", script, json.dumps(calls)]
    result = subprocess.run(arguments, env=os.environ | ray_environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for format in READERS:
        on_ray = json.loads((tmp_path / format / "manifest.json").read_text())
        assert on_ray == build(corpus, tmp_path / f"{format}-here", **recipe(format))
