"""JAX runs only in child processes here: its threads make it unsafe for other tests to fork."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import wdsbuild
from tests.loading.common import build, stored, texts_of
from tests.servers import free_port

pytestmark = pytest.mark.skipif(not find_spec("jax"), reason="needs jax")

HOST = """
import json, sys
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
import wdsbuild

folder, unpacked, other, address, process = sys.argv[1:]
early = wdsbuild.Loader(folder)
jax.config.update("jax_cpu_collectives_implementation", None)
jax.distributed.initialize(
    address, 2, int(process), cluster_detection_method="deactivate", coordinator_bind_address=address
)
before_the_backend = wdsbuild.Loader(folder, batch_size=4)
mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("hosts", "chips"))
local = NamedSharding(Mesh(jax.local_devices(), "chips"), P("chips"))

def last_batch(sharding, url=folder, **options):
    *_, batch = wdsbuild.jax.loader(url, batch_size=4, sharding=sharding, pad_last=True, **options)
    assert sharding is None or batch["input_ids"].sharding == sharding
    return {
        name: [
            (str(array.dtype), [(part.start, part.stop) for part in shard.index], shard.data.tolist())
            for shard in array.addressable_shards
        ]
        for name, array in batch.items()
    }

def refusal(folder, make=wdsbuild.jax.loader, **options):
    try:
        list(make(folder, **options))
    except wdsbuild.Error as error:
        return str(error)

specs = [P(("hosts", "chips")), P("chips"), P("chips", "hosts"), P(("chips", "hosts"))]
rows = NamedSharding(mesh, specs[0])
print(json.dumps({
    "global": [last_batch(NamedSharding(mesh, spec)) for spec in specs],
    "mixed": last_batch(rows, {folder: 1, other: 1}, fields=["index", "source"]),
    "local": [last_batch(None), last_batch(local)],
    "streamed": [context.tolist() for context in wdsbuild.stream(iter("ab"), "bytes", 2)],
    "plain": next(iter(before_the_backend))["input_ids"].tolist(),
    "refusals": [
        refusal(folder, batch_size=3, sharding=rows),
        refusal(folder, sharding=rows, rank=0, world_size=1),
        refusal(unpacked, sharding=rows),
        refusal(folder, shift=True, sharding=NamedSharding(mesh, specs[2])),
        refusal(folder, sharding="data"),
        refusal(folder, sharding=local, flat=True),
        refusal(early, iter),
    ],
}))
jax.distributed.shutdown()
"""


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return build(tmp_path_factory.mktemp("other") / "out", ["letters"] * 18, seq_len=8)


@pytest.fixture(scope="module")
def hosts(counted, other, tmp_path_factory):
    """What each of two JAX processes, with two devices each, has loaded."""
    unpacked = build(tmp_path_factory.mktemp("unpacked") / "out", texts_of(40), pack="none")
    command = [sys.executable, "-c", HOST, counted, unpacked, other, f"127.0.0.1:{free_port()}"]
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment["JAX_NUM_CPU_DEVICES"] = "2"
    processes = [subprocess.Popen([*command, number], env=environment, stdout=subprocess.PIPE) for number in "01"]
    try:
        return [json.loads(process.communicate(timeout=200)[0]) for process in processes]
    finally:
        for process in processes:
            process.kill()


def assert_holds(shards_by_name, batch):
    assert shards_by_name.keys() == batch.keys()
    for name, shards in shards_by_name.items():
        for dtype, index, data in shards:
            assert dtype == ("bool" if name == "sample_mask" else "int32")
            assert data == batch[name][tuple(slice(*part) for part in index)].tolist()


def test_global_arrays_hold_the_global_batch_whatever_the_sharding(counted, hosts):
    *_, expected = wdsbuild.Loader(counted, batch_size=8, pad_last=True)
    for host in hosts:
        for batch in host["global"]:
            assert_holds(batch, expected)


def test_a_mixture_gives_global_arrays_of_indexes_and_sources(counted, other, hosts):
    *_, expected = wdsbuild.Loader({counted: 1, other: 1}, batch_size=8, pad_last=True, fields=["index", "source"])
    assert set(expected["source"]) == {-1, 0, 1}
    for host in hosts:
        assert_holds(host["mixed"], expected)


def test_local_arrays_hold_the_process_part(counted, hosts):
    for rank, host in enumerate(hosts):
        *_, expected = wdsbuild.Loader(counted, batch_size=4, rank=rank, world_size=2, pad_last=True)
        for batch in host["local"]:
            assert_holds(batch, expected)


def test_other_readers_take_their_rank_from_jax_too(counted, hosts):
    assert hosts[0]["plain"] + hosts[1]["plain"] == next(iter(wdsbuild.Loader(counted)))["input_ids"].tolist()
    assert [host["streamed"] for host in hosts] == [[[ord("a"), 256]], [[ord("b"), 256]]]


def test_what_cannot_be_placed_is_explained(hosts):
    reasons = ["6 rows does not divide", "Leave out rank", "differ in length", "does not fit", "sharding takes"]
    reasons += ["fits no sharding", "the job now has 2"]
    for reason, refusal in zip(reasons, hosts[0]["refusals"], strict=True):
        assert reason in refusal


SIMPLE_SHARD_LIST = """
import io, sys
import jax.numpy as jnp, torch, webdataset as wds

def ids(sample):
    return torch.load(io.BytesIO(sample["input_id.pth"]), weights_only=True).numpy()

pipeline = wds.DataPipeline(
    wds.SimpleShardList(open(sys.argv[1]).read().splitlines()),
    wds.split_by_worker,
    wds.tarfile_to_samples(),
    wds.map(ids),
)
print(jnp.stack([jnp.asarray(row) for row in pipeline]).tolist())
"""


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_a_simple_shard_list_reads_pth_members_into_jax(tmp_path):
    texts = texts_of(30)
    folder = build(tmp_path / "pth", texts, format="pth", shards=2)
    output = subprocess.check_output([sys.executable, "-c", SIMPLE_SHARD_LIST, folder / "train.index"])
    assert np.array_equal(json.loads(output), stored(build(tmp_path / "npy", texts)))
