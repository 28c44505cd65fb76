"""What release 1.0 gave, every later release gives."""

import inspect
import json
import re
import shutil
import tarfile
from operator import attrgetter
from pathlib import Path

import pytest

import wdsbuild
from tests.corpora import cut_as_before, digests, run
from tests.released import recipes

RECORDED = Path(__file__).parent.parent / "data/release-1.0"


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipes.write_inputs(tmp_path)


def members(folder, split):
    found = []
    for shard in split["shards"]:
        with tarfile.open(Path(folder, shard["name"])) as tar:
            found += [(entry.name, tar.extractfile(entry).read()) for entry in tar]
    return found


def build_both_ways(name):
    """The manifest of a recipe that is cut as before. Cut as today, it must have the same samples in the same order."""
    with cut_as_before():
        before = recipes.build(name, "before")
    today = recipes.build(name, "today")
    assert today["ledger"] == before["ledger"] and today["splits"].keys() == before["splits"].keys()
    for key, split in today["splits"].items():
        assert members("today", split) == members("before", before["splits"][key])
    return before


def test_given_splits_that_overlap_keep_their_content_when_built_apart(inputs):
    expected = recorded("content")["limits-given"]["splits"]
    together = recipes.content(build_both_ways("limits-given"))
    assert together["ledger"]["documents"]["skipped"]["in_other_split"] > 0
    with cut_as_before():
        alone = wdsbuild.build(
            None, "train", split={"train": ["a.jsonl", "b.jsonl"]}, limit=25, tokenizer="bytes", seq_len=64
        )
    assert together["splits"] | recipes.content(alone)["splits"] == expected


@pytest.fixture
def training_empty_answers(monkeypatch):
    """Release 1.0 trained the few answers of these inputs that are only white space. All else must be as it was."""
    monkeypatch.setattr("wdsbuild.encode.template.TemplateMapper._has_empty_answer", lambda *_: False)
    monkeypatch.setattr("wdsbuild.encode.chat.mapper.is_empty_answer", lambda _: False)


SAMPLED = ["max-tokens", "mix", "mix-repeated", "mix-best-fit"]
"""These picked packed samples, and now take whole documents."""


@pytest.mark.usefixtures("training_empty_answers")
@pytest.mark.parametrize("name", [name for name in recorded("content") if name not in ("limits-given", *SAMPLED)])
def test_an_old_recipe_keeps_its_content(inputs, name):
    assert recipes.content(build_both_ways(name)) == recorded("content")[name]


@pytest.mark.parametrize("name", SAMPLED)
def test_an_old_recipe_that_samples_keeps_its_counts_and_its_validation(inputs, name):
    def counts(content):
        sources = [(source["samples"], source["available"], source["epochs"]) for source in content["sources"]]
        return content["splits"]["validation"], content["splits"]["train"]["samples"], sources

    assert counts(recipes.content(build_both_ways(name))) == counts(recorded("content")[name])


@pytest.mark.parametrize("name", recorded("loaders"))
def test_a_saved_state_keeps_its_batches(inputs, name):
    saved = recorded("loaders")[name]
    recipes.build("shuffle", "out")
    loader = wdsbuild.Loader("out", **recipes.LOADERS[name])
    loader.load_state_dict(saved["state"])
    assert recipes.batches_after(loader) == saved["batches"]


def test_a_finished_dataset_is_still_up_to_date(inputs):
    shutil.copytree(RECORDED / "finished", "out")
    result = run("build", *recipes.FINISHED, "--out", "out")
    assert result.returncode == 0 and "is up to date" in result.stderr
    assert digests("out") == digests(RECORDED / "finished")
    assert Path("out/manifest.json").read_bytes() == (RECORDED / "finished/manifest.json").read_bytes()


def test_a_finished_dataset_is_replaced_whole(inputs):
    shutil.copytree(RECORDED / "finished", "out")
    for out in ("out", "fresh"):
        wdsbuild.build("c.jsonl", out, tokenizer="bytes", seq_len=64, prefix="new", overwrite=True, workers=1)
    old, new = ({path.relative_to(out) for path in Path(out).rglob("*")} for out in ("out", "fresh"))
    assert old == new


def test_a_card_without_a_checksum_is_kept_until_it_is_deleted(inputs, capsys):
    shutil.copytree(RECORDED / "finished", "out")
    options = {"tokenizer": "bytes", "seq_len": 64, "overwrite": True, "workers": 1}
    card = Path("out/README.md")
    wdsbuild.build("c.jsonl", "out", prefix="new", **options)
    assert card.read_bytes() == (RECORDED / "finished/README.md").read_bytes()
    assert 'path: "new-train-' in capsys.readouterr().err
    card.unlink()
    wdsbuild.build("c.jsonl", "out", prefix="newer", **options)
    assert 'path: "newer-train-' in card.read_text()


@pytest.mark.parametrize("name", recorded("interface")["callables"])
def test_a_documented_call_still_binds(name):
    signature = inspect.signature(attrgetter(name)(wdsbuild))
    documented = recorded("interface")["callables"][name]
    by_name = {key: key for key, _, _ in documented}
    positional = [key for key, kind, _ in documented if kind != "KEYWORD_ONLY"]
    required = [key for key, _, default in documented if default == repr(inspect.Parameter.empty)]
    assert signature.bind(**by_name).arguments == by_name
    assert list(signature.bind(*positional).arguments) == positional
    signature.bind(**dict.fromkeys(required))

    defaults = {key: default for key, _, default in documented}
    if name == "Loader":  # Without rank and world_size, it finds those of the job.
        defaults |= {"rank": "None", "world_size": "None"}
    for key in defaults.keys() - required:
        assert repr(signature.parameters[key].default) == defaults[key]


@pytest.mark.parametrize("command", recorded("interface")["flags"])
def test_a_documented_flag_is_still_there(command):
    shown = run(command, "--help-all" if command == "build" else "--help").stdout
    assert set(recorded("interface")["flags"][command]) <= set(re.findall(r"^  (--[a-z-]+)", shown, re.MULTILINE))
