"""Damage outside the samples: edited manifests, appended bytes, and flipped bits in the provenance."""

import json
import random
import shutil
from pathlib import Path

import pytest

import wdsbuild
from tests.corpora import build, manifest_of, save, texts
from wdsbuild.cli import main
from wdsbuild.errors import DamagedError
from wdsbuild.inspection.trace import trace_id
from wdsbuild.inspection.verify import examine

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def corpus(tmp_path):
    return save(tmp_path / "in.jsonl", [{"text": text, "id": f"d{n}"} for n, text in enumerate(texts(40, words=6))])


@pytest.fixture
def dataset(corpus, tmp_path):
    build(corpus, tmp_path / "out", id_key="id", seq_len=32, shards=1)
    return tmp_path / "out"


def released(tmp_path):
    folder = shutil.copytree(DATA / "provenance-1", tmp_path / "old")
    assert main(["index", str(folder)]) == 0 and wdsbuild.verify(folder)["ok"]
    return folder


def edits(value):
    """Copies of a JSON value, each with one change."""
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: edit} for edit in edits(value[key]))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], edit, *value[index + 1 :]] for edit in edits(item))
    elif isinstance(value, bool) or value is None:
        yield not value
    else:
        yield value + type(value)(1)


def test_any_edit_of_a_manifest_is_refused(dataset):
    manifest = manifest_of(dataset)
    without_checksum = {key: manifest[key] for key in manifest if key != "xxh3"}
    for edit in [*edits(manifest), without_checksum]:
        (dataset / "manifest.json").write_text(json.dumps(edit))
        for read in (wdsbuild.verify, wdsbuild.Dataset):
            with pytest.raises(wdsbuild.Error):
                read(dataset)
    (dataset / "manifest.json").write_text(json.dumps(manifest))
    assert wdsbuild.verify(dataset)["ok"]


@pytest.mark.parametrize("has_claim", [True, False])
def test_a_released_manifest_is_compared_with_the_other_files(tmp_path, has_claim):
    folder = released(tmp_path)
    changes = [("tokenizer", "eos_id", 10), ("tokenizer", "bos_id", 10), ("tokenizer", "pad_id", 0)]
    changes += [("tokenizer", "vocab_size", 300), *[("recipe", "seed", 77)] * has_claim]
    if not has_claim:
        (folder / "build.json").unlink()
        assert wdsbuild.verify(folder)["ok"]
    manifest = manifest_of(folder)
    for part, key, value in changes:
        (folder / "manifest.json").write_text(json.dumps(manifest | {part: manifest[part] | {key: value}}))
        with pytest.raises(DamagedError, match=f"manifest.json: .*{key}"):
            wdsbuild.verify(folder)


@pytest.mark.parametrize("format", ["store", "npy", "megatron", "mds", "arrow", "parquet"])
def test_bytes_appended_to_any_file_are_found(corpus, tmp_path, format):
    out = tmp_path / "out"
    if format == "store":
        wdsbuild.tokenize(corpus, out, tokenizer="bytes", workers=1, quiet=True)
    else:
        sizes = {} if format == "megatron" else {"seq_len": 32}
        wdsbuild.build(corpus, out, tokenizer="bytes", format=format, id_key="id", workers=1, quiet=True, **sizes)
    for file in out.rglob("*"):
        if file.is_file() and file.name != "README.md":
            whole = file.read_bytes()
            file.write_bytes(whole + b"more")
            with pytest.raises(DamagedError, match=file.name):
                wdsbuild.verify(out)
            file.write_bytes(whole)
    assert examine(out)["ok"]


def flips(file, count):
    """Leaves the file with one bit flipped, for each of `count` bits in turn."""
    whole = file.read_bytes()
    rng = random.Random(0)
    for place in rng.sample(range(len(whole)), count):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.randrange(8)]) + whole[place + 1 :])
        yield


@pytest.mark.parametrize("table", ["documents/records", "provenance/pieces", "provenance/ids"])
@pytest.mark.parametrize("is_released", [False, True])
def test_trace_names_a_table_with_a_flipped_bit(dataset, tmp_path, table, is_released):
    folder = released(tmp_path) if is_released else dataset
    samples = range(manifest_of(folder)["splits"]["train"]["samples"])
    ids = {piece["id"] for piece in wdsbuild.trace(folder, samples)} - {None}
    for _ in flips(folder / f"{table}-000000.parquet", 60):
        with pytest.raises(DamagedError, match=f"{table}-000000.parquet is damaged"):
            wdsbuild.trace(folder, samples)
            for id in sorted(ids):
                trace_id(str(folder), id)


def test_every_command_that_reads_a_table_checks_its_footer(corpus, dataset, tmp_path, capsys):
    table = dataset / "documents/records-000000.parquet"
    table.write_bytes(table.read_bytes().replace(b"parquet-cpp", b"parquet-cpq"))
    after = ["build", corpus, "--out", tmp_path / "next", "--tokenizer", "bytes", "--after", dataset, "--workers", 1]
    report = ["report", dataset, "--out", tmp_path / "r.html"]
    for call in (["inspect", dataset], report, ["diff", dataset, dataset], after):
        assert main(list(map(str, call))) == 1
        assert "records-000000.parquet is damaged: its footer" in capsys.readouterr().err
