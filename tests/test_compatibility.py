"""Datasets and stores that earlier releases wrote. They are never rebuilt: every later release must open them."""

import json
from pathlib import Path

import pytest

import wdsbuild
from tests import reference
from tests.corpora import build, cut_as_before, manifest_of
from wdsbuild.cli import main
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.rows import IDS, Rows

VERSION_1 = Path(__file__).parent / "data/version-1"
STORE_1 = Path(__file__).parent / "data/store-1"
"""DOCUMENTS with the ids doc-0 and so on: 25 in a.jsonl, then an empty record and the rest in b.jsonl. Split seed 3."""
PROVENANCE_1 = Path(__file__).parent / "data/provenance-1"
"""A shuffled mix of those two files, which leaves out some of the first and repeats some of the second."""
PROVENANCE_2 = Path(__file__).parent / "data/provenance-2"
"""PAGES and a copy of the first, with --near-dedup and --validation-tokens. It has no run.json."""
PAGES = [" ".join(f"w{page}x{word}" for word in range(40)) for page in range(6)]
DOCUMENTS = [f"Grüße {number}" + "!" * (number % 7) for number in range(40)]
RECIPES = {
    "npy": {"seq_len": 8, "shards": 2},
    "pth": {"seq_len": 32, "format": "pth", "pack": "best-fit"},
    "open-lm": {"seq_len": 256, "format": "open-lm"},
    "text": {"tokenizer": "none"},
}

VERSION_2 = Path(__file__).parent / "data/version-2"
RECIPES_2 = {
    "megatron": {"format": "megatron"},
    "mds": {"format": "mds", "seq_len": 8, "compression": "zstd"},
    "mds-bytes": {"format": "mds-bytes", "seq_len": 8},
    "arrow": {"format": "arrow", "seq_len": 32, "pack": "best-fit"},
    "parquet": {"format": "parquet", "seq_len": 32, "pack": "best-fit"},
}


def expected(recipe):
    if "seq_len" not in recipe:
        return DOCUMENTS
    contexts = reference.pack(list(map(reference.as_bytes, DOCUMENTS)), recipe.get("pack", "concat"), recipe["seq_len"])
    return reference.columns(contexts, recipe["seq_len"])["input_ids.npy"]


@pytest.mark.parametrize("name", RECIPES)
def test_version_1_opens_whole(name, tmp_path):
    folder = VERSION_1 / name
    assert manifest_of(folder)["format_version"] == 1 and wdsbuild.verify(folder)["ok"]
    dataset = wdsbuild.Dataset(folder)
    samples = [dataset[number] for number in range(len(dataset))]
    assert [s["text"] if "text" in s else s["input_ids"].tolist() for s in samples] == expected(RECIPES[name])
    assert len(list(wdsbuild.Loader(folder, batch_size=1))) == len(list(wdsbuild.webdataset(folder))) == len(samples)
    assert main(["inspect", str(folder)]) == main(["report", str(folder), "--out", str(tmp_path / "r.html")]) == 0


@pytest.mark.parametrize("name", ["npy", "pth", "text"])  # open-lm's members depend on the compressor.
def test_the_same_recipe_still_gives_the_same_content(name, tmp_path):
    with cut_as_before():
        now = build(iter(DOCUMENTS), tmp_path, validation_frac=0, **RECIPES[name])
    hashes = [[s["content_xxh3"] for s in m["splits"]["train"]["shards"]] for m in (now, manifest_of(VERSION_1 / name))]
    assert hashes[0] == hashes[1]


@pytest.mark.parametrize("name", RECIPES_2)
def test_version_2_opens_whole_and_its_recipe_gives_the_same_content(name, tmp_path):
    folder = VERSION_2 / name
    assert manifest_of(folder)["format_version"] == 2 and wdsbuild.verify(folder)["ok"]
    dataset = OpenDataset.at(folder)
    rows = Rows.concat(list(dataset.manifest.container.read_shard(dataset.split("train"), 0)))
    wanted = list(map(reference.as_bytes, DOCUMENTS)) if name == "megatron" else expected(RECIPES_2[name])
    assert [rows.row(number)[IDS].tolist() for number in range(len(rows))] == wanted
    assert main(["inspect", str(folder)]) == main(["report", str(folder), "--out", str(tmp_path / "r.html")]) == 0

    now = build(iter(DOCUMENTS), tmp_path / "now", validation_frac=0, **RECIPES_2[name])
    assert now["splits"]["train"]["shards"][0]["content_xxh3"] == dataset.manifest.shards[0].content_xxh3


def assert_traces_to_its_documents(folder):
    for split in ("train", "validation"):
        dataset = wdsbuild.Dataset(folder, split=split)
        traced = [[] for _ in range(len(dataset))]
        for piece in wdsbuild.trace(folder, range(len(dataset)), split=split):
            number = int(piece["id"].removeprefix("doc-"))
            assert (piece["file"], piece["record"]) == (
                ("a.jsonl", number) if number < 25 else ("b.jsonl", number - 24)
            )
            tokens = reference.as_bytes(DOCUMENTS[number])[piece["offset"] :]
            traced[piece["sample"]] += tokens[: piece["stop"] - piece["start"]]
        assert traced and traced == [dataset[number]["input_ids"].tolist() for number in range(len(dataset))]


def test_store_version_1_opens_whole(tmp_path, capsys):
    assert manifest_of(STORE_1)["store_version"] == 1 and wdsbuild.verify(STORE_1)["documents"] == 40
    assert main(["inspect", str(STORE_1), "--start", "25"]) == 0
    assert "b.jsonl, record 1, id 'doc-25' ---\ntrained | Grüße 25!!!!<|endoftext|>" in capsys.readouterr().out
    assert main(["report", str(STORE_1), "--out", str(tmp_path / "r.html")]) == 0


def test_store_version_1_still_gives_the_same_content(tmp_path):
    with cut_as_before():
        manifest = build(STORE_1, tmp_path, tokenizer=None, seq_len=16, shards=1, validation_frac=0.2)
    assert {
        name: [shard["content_xxh3"] for shard in split["shards"]] for name, split in manifest["splits"].items()
    } == {
        "train": ["7f03c5a68c0da87ead3e5f3c699c7701"],
        "validation": ["d50050c87f3858fc3ee15d89554f5527"],
    }
    assert manifest["ledger"]["documents"]["skipped"] == {"empty": 1}
    assert_traces_to_its_documents(tmp_path)


def test_provenance_version_1_is_traced(capsys):
    assert manifest_of(PROVENANCE_1)["provenance_version"] == 1 and wdsbuild.verify(PROVENANCE_1)["ok"]
    assert_traces_to_its_documents(PROVENANCE_1)
    assert main(["trace", str(PROVENANCE_1), "--id", "doc-30", "--json"]) == 0
    (record,) = json.loads(capsys.readouterr().out)
    assert (record["file"], record["record"], record["fate"]) == ("b.jsonl", 6, "kept")
    assert [piece["sample"] for piece in record["pieces"]] == [4, 10, 19]


def test_provenance_version_1_can_be_excluded(tmp_path):
    texts = iter([*DOCUMENTS, "Not in the old dataset."])
    manifest = build(texts, tmp_path, seq_len=8, validation_frac=0, exclude=PROVENANCE_1)
    assert manifest["ledger"]["documents"]["skipped"] == {"excluded": 40}


def test_provenance_version_2_is_traced_and_can_be_gone_on_from(tmp_path):
    assert manifest_of(PROVENANCE_2)["provenance_version"] == 2 and wdsbuild.verify(PROVENANCE_2)["ok"]
    assert main(["report", str(PROVENANCE_2), "--out", str(tmp_path / "r.html")]) == 0
    assert wdsbuild.trace(PROVENANCE_2, [0])[0]["file"] == "pages.jsonl"
    recrawl = [f"{page} again" for page in PAGES] + ["A page that is new, and long enough to be signed."]
    manifest = build(
        iter(recrawl), tmp_path / "out", seq_len=8, validation_frac=0, near_dedup=True, exclude=PROVENANCE_2
    )
    assert manifest["ledger"]["documents"]["skipped"] == {"excluded": len(PAGES)}
