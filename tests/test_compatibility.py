"""Datasets that earlier releases wrote. They are never rebuilt: every later release must open them as they are."""

from pathlib import Path

import pytest

import wdsbuild
from tests import reference
from tests.corpora import build, manifest_of
from wdsbuild.cli import main

VERSION_1 = Path(__file__).parent / "data/version-1"
DOCUMENTS = [f"Grüße {number}" + "!" * (number % 7) for number in range(40)]
RECIPES = {
    "npy": {"seq_len": 8, "shards": 2},
    "pth": {"seq_len": 32, "format": "pth", "pack": "best-fit"},
    "open-lm": {"seq_len": 256, "format": "open-lm"},
    "text": {"tokenizer": "none"},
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
    now = build(iter(DOCUMENTS), tmp_path, validation_frac=0, **RECIPES[name])
    hashes = [[s["content_xxh3"] for s in m["splits"]["train"]["shards"]] for m in (now, manifest_of(VERSION_1 / name))]
    assert hashes[0] == hashes[1]
