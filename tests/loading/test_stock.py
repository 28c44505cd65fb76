import pickle
import shutil

import pytest
import webdataset as wds

import wdsbuild
from tests.loading.common import flip_a_bit, numbered, numbers_in, shard_paths, stored
from tests.servers import http_server
from wdsbuild.errors import DamagedError, UsageError


def numbers(samples):
    return numbers_in(sample["input_ids.npy"] for sample in samples)


def test_it_is_a_decoded_webdataset_with_a_length(counted):
    dataset = wdsbuild.webdataset(counted)
    assert isinstance(dataset, wds.WebDataset)
    assert len(dataset) == 1003
    assert numbers(dataset) == numbers(pickle.loads(pickle.dumps(dataset))) == list(range(1003))
    [ids] = next(iter(dataset.to_tuple("input_ids.npy").batched(4)))
    assert ids.tolist() == stored(counted)[:4]
    assert next(iter(wdsbuild.webdataset(counted, decode=False)))["input_ids.npy"].startswith(b"\x93NUMPY")


def test_a_batched_one_does_not_give_its_samples_as_its_length(counted):
    for batches in (wdsbuild.webdataset(counted).batched(100), wdsbuild.webdataset(counted).listed(100).map(len)):
        with pytest.raises(TypeError, match="with_length"):
            len(batches)
        assert len(list(batches)) == len(batches.with_length(11, silent=True)) == 11


def test_ranks_get_disjoint_shards_and_their_own_lengths(counted, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    seen = []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        dataset = wdsbuild.webdataset(counted, shardshuffle=10)
        seen.append(numbers(dataset))
        assert len(dataset) == len(seen[-1])
    assert sorted(seen[0] + seen[1]) == list(range(1003))


def test_wrong_arguments_are_explained(counted):
    with pytest.raises(UsageError, match="4 ranks cannot share the 3 shard"):
        wdsbuild.webdataset(counted, rank=0, world_size=4)
    with pytest.raises(UsageError, match="Pass both"):
        wdsbuild.webdataset(counted, rank=1)
    with pytest.raises(UsageError, match=r"no option shuffle .* shardshuffle"):
        wdsbuild.webdataset(counted, shuffle=True)


def test_spawned_workers_keep_the_rank_and_may_outnumber_the_shards(counted):
    torch = pytest.importorskip("torch")
    dataset = wdsbuild.webdataset(counted, rank=1, world_size=3)
    loader = torch.utils.data.DataLoader(
        dataset, batch_size=None, num_workers=2, multiprocessing_context="spawn", collate_fn=dict
    )
    assert numbers(loader) == numbers(dataset)
    assert len(loader) == len(numbers(dataset))


def test_any_path_opens(counted, tmp_path):
    folder = shutil.copytree(counted, tmp_path / "a #1?b;c [d] {0..1} $HOME")
    assert numbers(wdsbuild.webdataset(folder)) == list(range(1003))


def test_http_is_one_request_a_shard_and_shows_no_credential(counted):
    with http_server(counted, ranges=False) as server:
        samples = list(wdsbuild.webdataset(server.url.replace("://", "://me:hunter2@") + "?signature=hunter2"))
    assert numbers(samples) == list(range(1003))
    assert [path[1:] for path in server.requests if ".tar" in path] == [path.name for path in shard_paths(counted)]
    assert shard_paths(counted)[0].name in samples[0]["__url__"]
    assert "hunter2" not in samples[0]["__url__"]


def test_webdatasets_own_cache_tells_datasets_apart(counted, tmp_path):
    other, cache = numbered(tmp_path / "other", 30, shards=3), tmp_path / "cache"
    cache.mkdir()
    for folder, samples in ((counted, 1003), (other, 30)):
        assert numbers(wdsbuild.webdataset(folder, cache_dir=str(cache))) == list(range(samples))


@pytest.mark.parametrize("damage", [0, 0.5, 1, "cut"])
def test_damage_names_its_shard(copy, damage):
    shard = shard_paths(copy)[1]
    if damage == "cut":
        shard.write_bytes(shard.read_bytes()[:-3])
    else:
        flip_a_bit(shard, damage)
    with pytest.raises(DamagedError, match=f"{shard.name} is damaged"):
        list(wdsbuild.webdataset(copy))
