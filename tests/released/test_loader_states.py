"""Loader states of versions 1 and 2 resume, also from torch.distributed.checkpoint."""

import json
from contextlib import chdir
from pathlib import Path

import pytest

import wdsbuild
from tests.corpora import cut_as_before
from tests.loading.common import build
from tests.released import recipes
from wdsbuild.errors import UsageError

DATA = Path(__file__).parent.parent / "data"
VERSION_1 = json.loads((DATA / "release-1.0/loaders.json").read_text())
VERSION_2 = json.loads((DATA / "loader-state-2/states.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.fixture(scope="module", autouse=True)
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("states")
    with chdir(folder):
        with cut_as_before():
            for name, size in {"a": 70, "b": 45, "c": 20}.items():
                build(Path(name), [f"{name}{number:06d}" for number in range(size)], seq_len=8)
        recipes.write_inputs(folder)
        recipes.build("shuffle", "shuffled")
        yield


def spelled(loader):
    """Each batch in the rest of this epoch, and in the next."""
    batches = [batch["input_ids"].tolist() for _ in range(2) for batch in loader]
    return [" ".join(bytes(row[:7]).decode() for row in batch) for batch in batches]


@pytest.mark.parametrize("name", VERSION_2)
def test_version_2_keeps_its_batches_and_is_saved_again_as_version_3(name):
    saved = VERSION_2[name]
    loader, again = (wdsbuild.Loader(**saved["arguments"]) for _ in range(2))
    loader.load_state_dict(saved["state"])
    again.load_state_dict(loader.state_dict())
    assert again.state_dict()["order_version"] == 3
    assert spelled(loader) == spelled(again) == saved["batches"]


@pytest.mark.parametrize("name", VERSION_1)
def test_version_1_loads_from_a_distributed_checkpoint(name, tmp_path):
    checkpoint = pytest.importorskip("torch.distributed.checkpoint")
    checkpoint.save({"loader": VERSION_1[name]["state"]}, checkpoint_id=tmp_path)
    loader = wdsbuild.Loader("shuffled", **{"rank": 0, "world_size": 1} | recipes.LOADERS[name])
    checkpoint.load({"loader": loader}, checkpoint_id=tmp_path)
    assert recipes.batches_after(loader) == VERSION_1[name]["batches"]


@pytest.mark.parametrize("name", VERSION_2)
def test_version_2_loads_from_a_distributed_checkpoint_that_is_read_whole(name, tmp_path):
    torch = pytest.importorskip("torch")
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    saved = VERSION_2[name]
    checkpoint.save({"loader": saved["state"]}, checkpoint_id=tmp_path)
    loader = wdsbuild.Loader(**saved["arguments"])
    with pytest.raises(UsageError, match="dcp_to_torch_save"):
        checkpoint.load({"loader": loader}, checkpoint_id=tmp_path)
    dcp_to_torch_save(tmp_path, tmp_path / "whole.pt")
    loader.load_state_dict(torch.load(tmp_path / "whole.pt")["loader"])
    assert spelled(loader) == saved["batches"]


@pytest.mark.parametrize("name", VERSION_2)
def test_the_same_samples_in_other_shards_refuse_an_old_state(name, tmp_path):
    with chdir(tmp_path):
        for folder, size in {"a": 70, "b": 45, "c": 20}.items():
            build(Path(folder), [f"{folder}{number:06d}" for number in range(size)], seq_len=8)
        with pytest.raises(UsageError):
            wdsbuild.Loader(**VERSION_2[name]["arguments"]).load_state_dict(VERSION_2[name]["state"])


def test_version_1_is_checked_against_the_loader():
    state = VERSION_1["shuffled"]["state"]
    with pytest.raises(UsageError, match=r"batch_size \* world_size"):
        wdsbuild.Loader("shuffled", batch_size=5, seed=11).load_state_dict(state)
    with pytest.raises(UsageError, match="an epoch has"):
        wdsbuild.Loader("shuffled", batch_size=4, seed=11).load_state_dict(state | {"step": 9999})


def test_version_1_takes_another_batch_as_version_3_does():
    current = wdsbuild.Loader("shuffled", batch_size=4, seed=11)
    current.load_state_dict(VERSION_1["shuffled"]["state"])
    old, new = (wdsbuild.Loader("shuffled", batch_size=7, seed=11) for _ in range(2))
    old.load_state_dict(VERSION_1["shuffled"]["state"], strict=False)
    new.load_state_dict(current.state_dict(), strict=False)
    assert recipes.batches_after(old) == recipes.batches_after(new)
