import os

import huggingface_hub
import pytest

from tests.tokenizing.samples import SMOLLM, SPACED, files_of, save
from wdsbuild.encode.tokenizing import files
from wdsbuild.errors import Error, StorageError


@pytest.fixture
def notes(tmp_path, monkeypatch):
    files_of(SMOLLM)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "wdsbuild"


def unplug(monkeypatch):
    calls = []

    def fail(*arguments, **options):
        calls.append(arguments)
        raise ConnectionError("no network")

    monkeypatch.setattr(huggingface_hub, "model_info", fail)
    return calls


def test_the_hub_is_asked_once_a_day_and_not_needed_offline(notes, monkeypatch):
    expected = files.read_files(f"{SMOLLM}@main")
    assert {"tokenizer.json", "tokenizer_config.json", "config.json"} <= set(expected)
    calls = unplug(monkeypatch)
    assert (files.read_files(SMOLLM), len(calls)) == (expected, 0)
    [note] = notes.iterdir()
    os.utime(note, (0, 0))
    assert (files.read_files(SMOLLM), len(calls)) == (expected, 1)
    note.write_text("[broken")
    assert (files.read_files(SMOLLM), len(calls)) == (expected, 2)


def test_a_partly_cached_snapshot_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    repo = tmp_path / "models--some--model"
    (repo / "snapshots").mkdir(parents=True)
    save({"main": b"a" * 40}, repo / "refs")
    snapshot = save(files_of(SPACED), repo / "snapshots" / ("a" * 40))
    unplug(monkeypatch)
    assert files.read_files("some/model") == files_of(SPACED)
    (snapshot / "tokenizer_config.json").unlink()
    with pytest.raises(StorageError, match=r"Cannot fetch the tokenizer some/model.*no network"):
        files.read_files("some/model")


def test_local_forms(tmp_path):
    folder = save(files_of(SPACED), tmp_path / "saved")
    assert files.read_files(str(folder)) == files.read_files(str(folder / "tokenizer.json")) == files_of(SPACED)
    (folder / "tokenizer.json").rename(folder / "other.json")
    assert list(files.read_files(str(folder / "other.json"))) == ["tokenizer.json"]
    with pytest.raises(Error, match=r"has no tokenizer\.json"):
        files.read_files(str(folder))
    for name in (str(tmp_path / "absent"), "absent.json", "./absent"):
        with pytest.raises(Error, match="There is no tokenizer at"):
            files.read_files(name)
