"""What release 1.0 gave, every later release gives."""

import inspect
import json
import shutil
from pathlib import Path

import pytest

import wdsbuild
from tests.corpora import digests, run
from tests.released import recipes

RECORDED = Path(__file__).parent.parent / "data/release-1.0"


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipes.write_inputs(tmp_path)


def test_given_splits_that_overlap_keep_their_content_when_built_apart(inputs):
    expected = recorded("content")["limits-given"]["splits"]
    together = recipes.content(recipes.build("limits-given", "out"))
    assert together["ledger"]["documents"]["skipped"]["in_other_split"] > 0
    alone = wdsbuild.build(
        None, "train", split={"train": ["a.jsonl", "b.jsonl"]}, limit=25, tokenizer="bytes", seq_len=64
    )
    assert together["splits"] | recipes.content(alone)["splits"] == expected


@pytest.fixture
def training_empty_answers(monkeypatch):
    """Release 1.0 trained the few answers of these inputs that are only white space. All else must be as it was."""
    monkeypatch.setattr("wdsbuild.encoders.template.TemplatePicker._has_empty_answer", lambda *_: False)
    monkeypatch.setattr("wdsbuild.encoders.chat.picker.is_empty_answer", lambda _: False)


@pytest.mark.usefixtures("training_empty_answers")
@pytest.mark.parametrize("name", [name for name in recorded("content") if name != "limits-given"])
def test_an_old_recipe_keeps_its_content(inputs, name):
    content = recipes.content(recipes.build(name, "out"))
    # Release 1.0 counted the documents that sampling left out as kept.
    not_sampled = content["ledger"]["documents"]["skipped"].pop("not_sampled", 0)
    content["ledger"]["documents"]["kept"] += not_sampled
    content["splits"]["train"]["documents"] += not_sampled
    assert content == recorded("content")[name]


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
    assert old == new and Path("out/README.md").read_bytes() == Path("fresh/README.md").read_bytes()


@pytest.mark.parametrize("name", recorded("interface")["callables"])
def test_an_old_call_still_binds(name):
    was = recorded("interface")["callables"][name]
    if name == "Loader":  # Without rank and world_size, it finds those of the job.
        was = [[key, kind, "None" if key in ("rank", "world_size") else default] for key, kind, default in was]
    now = recipes.parameters(recipes.public_callables()[name])
    positional = [parameter for parameter in was if parameter[1] != "KEYWORD_ONLY"]
    assert now[: len(positional)] == positional
    assert [parameter for parameter in was if parameter not in now] == []
    assert [added for added in now if added not in was and added[2] == repr(inspect.Parameter.empty)] == []


@pytest.mark.parametrize("command", recorded("interface")["flags"])
def test_an_old_flag_is_still_there(command):
    assert set(recorded("interface")["flags"][command]) <= set(recipes.flags(command))
