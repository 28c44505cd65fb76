"""The scripts of docs/webdataset.md, run by two ranks that have two workers each."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.corpora import build, rows
from tests.servers import free_port, http_server
from tests.test_docs import ROOT, blocks

SCRIPTS = dict(zip(("torch", "jax"), (code for _, code in blocks(ROOT / "docs/webdataset.md", "python")), strict=True))
LOOP = "    for ids in itertools.islice(batches, STEPS):\n"
SHOW_BATCH = "        print('batch', ids.tolist(), flush=True)\n"
NO_WDSBUILD = "import sys; sys.modules['wdsbuild'] = None\n"
JAX_ON_LOOPBACK = """
import functools, jaxlib._jax as native
native.make_gloo_tcp_collectives = functools.partial(native.make_gloo_tcp_collectives, hostname="127.0.0.1")
"""


def command(framework, folder, rank, port):
    """The guide's script, which also prints its batches. JAX is told of its peers, so it looks for no cluster."""
    script = NO_WDSBUILD + (JAX_ON_LOOPBACK if framework == "jax" else "")
    script += SCRIPTS[framework].replace(LOOP, LOOP + SHOW_BATCH)
    address = f"127.0.0.1:{port}"
    peers = f"{address!r}, 2, {rank}, cluster_detection_method='deactivate', coordinator_bind_address={address!r}"
    path = folder / f"train_{rank}.py"
    path.write_text(script.replace("jax.distributed.initialize()", f"jax.distributed.initialize({peers})"))
    return [sys.executable, path]


def batches_by_rank(framework, pattern, folder):
    port = free_port()
    with ExitStack() as stack:
        processes = []
        for rank in range(2):
            environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
            if framework == "torch":
                environment |= {"RANK": str(rank), "WORLD_SIZE": "2"}
                environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
            log = stack.enter_context((folder / f"{rank}.log").open("w"))
            arguments = [*command(framework, folder, rank, port), pattern]
            processes.append(stack.enter_context(subprocess.Popen(arguments, env=environment, stdout=log)))
            stack.callback(processes[-1].kill)
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    logs = [(folder / f"{rank}.log").read_text().splitlines() for rank in range(2)]
    return [[json.loads(line.removeprefix("batch")) for line in log if line.startswith("batch")] for log in logs]


@pytest.mark.parametrize(("framework", "place"), [("torch", "http"), ("torch", "s3"), ("jax", "http"), ("jax", "s3")])
def test_ranks_take_equal_steps_and_a_worker_sees_each_of_its_samples_once_a_pass(framework, place, tmp_path, request):
    pytest.importorskip("torch")
    pytest.importorskip(framework)
    documents = [f"{number:03d}" for number in range(131)]
    build(iter(documents), tmp_path / "shards", seq_len=4, validation_frac=0)
    with http_server(tmp_path) as server:
        url = f"{server.url if place == 'http' else request.getfixturevalue('bucket')}/shards"
        if place == "s3":
            build(iter(documents), url, seq_len=4, validation_frac=0)
        ranks = batches_by_rank(framework, url + "/train-{000000..000007}.tar.gz", tmp_path)

    assert [len(batches) for batches in ranks] == [40, 40]
    shares = []
    for batches in ranks:
        for worker in range(2):  # A DataLoader takes its workers' batches in turns.
            seen = [tuple(row) for batch in batches[worker::2] for row in batch]
            own = sorted(set(seen))
            first, second = seen[: len(own)], seen[len(own) : 2 * len(own)]
            assert sorted(first) == sorted(second) == own and own != first != second
            shares += own
    assert sorted(shares) == sorted(map(tuple, rows(tmp_path / "shards")))
