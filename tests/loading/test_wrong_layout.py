"""A manifest whose layout is not that of its shards."""

import json
import shutil

import pytest

import wdsbuild
from tests.corpora import save
from tests.loading.common import build, texts_of
from wdsbuild.cli import main
from wdsbuild.errors import DamagedError

RECIPES = {
    "npy": {"seq_len": 256},
    "masked": {"seq_len": 256, "pack": "best-fit"},
    "pth": {"seq_len": 256, "format": "pth"},
    "open-lm": {"seq_len": 259, "format": "open-lm"},
    "unpacked": {"seq_len": 256, "pack": "none"},
    "text": {"tokenizer": "none", "concat_text": 256, "eos": "<eos>"},
}
READERS = [
    lambda folder: next(iter(wdsbuild.Loader(folder, batch_size=1))),
    lambda folder: wdsbuild.Dataset(folder)[0],
    lambda folder: next(iter(wdsbuild.webdataset(folder, decode=False))),
    wdsbuild.verify,
]


@pytest.fixture(scope="module", params=RECIPES)
def sound(request, tmp_path_factory):
    return build(tmp_path_factory.mktemp("layout") / "shards", texts_of(300), url_prefix=".", **RECIPES[request.param])


def copied(folder, to):
    """A copy that `verify` passes: its lists name its own shards."""
    shutil.copytree(folder, to)
    assert main(["index", str(to)]) == 0
    return to


def assert_refused(folder, manifest):
    (folder / "manifest.json").write_text(json.dumps(manifest))
    for read in READERS:
        with pytest.raises(DamagedError):
            read(folder)


def test_raw_records_and_a_subset_of_them_have_their_own_layout(tmp_path):
    corpus = save(tmp_path / "in.jsonl", texts_of(20))
    test = save(tmp_path / "held.jsonl", [f"Held out {number}" for number in range(5)])
    folder = build(tmp_path / "out", corpus, split={"test": test}, raw=["test"], subset="few=test:3")
    assert wdsbuild.verify(folder)["ok"] and len(wdsbuild.Dataset(folder, "few")) == 3


def test_every_wrong_field_is_refused(sound, tmp_path):
    folder = copied(sound, tmp_path / "copy")
    assert all(read(folder) for read in READERS)
    manifest = json.loads((folder / "manifest.json").read_bytes())
    split = manifest["splits"]["train"]
    right = split["layout"]
    values = {
        "length": [0, 1, 128, 255, 256, 257, 2**31 - 1, None],
        "masks": [False, True],
        "dtype": ["uint8", "uint16", "uint32"],
        "format": ["npy", "pth", "open-lm", "txt", "json"],
    }
    for field in values:
        for value in set(values[field]) - {right[field]}:
            split["layout"] = right | {field: value}
            assert_refused(folder, manifest)


@pytest.mark.parametrize("sound", ["npy", "masked", "pth", "open-lm"], indirect=True)
def test_the_shards_refute_a_layout_that_the_recipe_agrees_with(sound, tmp_path):
    folder = copied(sound, tmp_path / "copy")
    original = (folder / "manifest.json").read_bytes()
    right = json.loads(original)["splits"]["train"]["layout"]
    changes = [("length", "seq_len", length) for length in (0, 128, 255, 257, 2**31 - 1)]
    changes += [("masks", "boundaries", not right["masks"])]
    changes += [("format", "format", name) for name in {"npy", "pth", "open-lm"} - {right["format"]}]
    for field, option, value in changes:
        manifest = json.loads(original)
        manifest["splits"]["train"]["layout"][field] = manifest["recipe"][option] = value
        assert_refused(folder, manifest)
