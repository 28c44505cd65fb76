"""Every reader finds its rank in the same way, and refuses a job that it was not made for."""

import pytest

import wdsbuild
from tests.loading.common import on_two_ranks, rows_of
from wdsbuild.errors import UsageError

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

# As under Lightning: there is no RANK, and the group starts after the readers were made.
LATE_GROUP = """
import json, os, sys
import torch.distributed as distributed
from torch.utils.data import DataLoader
import wdsbuild

folder, rank = sys.argv[1], int(os.environ.pop("RANK"))

def readers(**ranks):
    return {
        "Loader": wdsbuild.Loader(folder, **ranks),
        "torch": wdsbuild.torch.loader(folder, num_workers=1, **ranks),
        "webdataset": wdsbuild.webdataset(folder, **ranks),
        "stream": wdsbuild.stream([{"text": "a"}, {"text": "b"}], "bytes", 2, **ranks),
    }

def first(reader):
    try:
        return str(next(iter(reader)))
    except wdsbuild.Error as error:
        return f"refused: {error}"

early, given, alone = readers(), readers(rank=rank, world_size=2), readers(rank=0, world_size=1)
running = iter(wdsbuild.Loader(folder))
next(running)
distributed.init_process_group("gloo", rank=rank, world_size=2)
early |= {
    "running": running,
    "forked": DataLoader(early["webdataset"], num_workers=1, multiprocessing_context="fork"),
    "spawned": DataLoader(early["stream"], num_workers=1, multiprocessing_context="spawn"),
}
cases = {"early": early, "given": given, "alone": alone, "late": readers()}
seen = {case: {name: first(reader) for name, reader in made.items()} for case, made in cases.items()}
distributed.barrier()
distributed.destroy_process_group()
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def ranks(counted):
    return on_two_ranks(LATE_GROUP, counted)


def test_a_reader_made_before_the_group_is_refused(ranks):
    for rank in ranks:
        assert len(rank["early"]) == 7
        for outcome in rank["early"].values():
            assert outcome.startswith("refused") and "the job now has 2" in outcome


def test_each_remedy_goes_on(ranks):
    first, second = ranks
    assert first["given"] == first["late"] and second["given"] == second["late"]
    assert all(first["late"][name] != second["late"][name] for name in first["late"])
    assert first["alone"] == second["alone"]
    assert "refused" not in str([rank[case] for rank in ranks for case in ("given", "late", "alone")])


def test_a_plain_loader_takes_torchruns_ranks_unless_it_is_given_some(counted, monkeypatch):
    everything = rows_of(wdsbuild.Loader(counted))
    expected = rows_of(wdsbuild.Loader(counted, rank=2, world_size=3))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert rows_of(wdsbuild.Loader(counted)) == expected
    assert rows_of(wdsbuild.Loader(counted, rank=0, world_size=1)) == everything
    monkeypatch.setenv("RANK", "3")
    with pytest.raises(UsageError, match="With WORLD_SIZE=3, RANK goes from 0 to 2"):
        wdsbuild.Loader(counted)


def test_slurms_tasks_are_not_taken_for_ranks(counted, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert len(rows_of(wdsbuild.Loader(counted))) == 1000


def test_a_world_size_needs_its_rank(counted):
    with pytest.raises(UsageError, match="Pass both"):
        wdsbuild.Loader(counted, world_size=2)


class Batches(torch.utils.data.IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


def test_a_loader_within_a_dataloader_is_refused_unless_each_worker_has_its_rank(counted):
    def in_workers(make):
        options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "fork"}
        return rows_of(torch.utils.data.DataLoader(Batches(make), **options))

    loader = wdsbuild.Loader(counted)
    with pytest.raises(UsageError, match=r"use wdsbuild\.Dataset"):
        next(iter(torch.utils.data.DataLoader(loader)))
    for make in (lambda: loader, lambda: wdsbuild.Loader(counted)):
        with pytest.raises(UsageError, match="workers would each repeat"):
            in_workers(make)
    rows = in_workers(lambda: wdsbuild.Loader(counted, rank=torch.utils.data.get_worker_info().id, world_size=2))
    assert rows == rows_of(wdsbuild.Loader(counted, batch_size=16))
