"""two_nodes.py CORPUS FOLDER: builds on two Ray nodes and kills one midway. Run it in a network namespace."""

import fcntl
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

SIOCSIFFLAGS, IFF_UP_LOOPBACK_RUNNING = 0x8914, 0x49
NODE = "ray start --block --num-cpus=1 --object-store-memory=100000000 --disable-usage-stats"
HEAD = "127.0.0.2:6379"


def wait_for(condition, what):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)


def listens():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.2", 6379)) == 0


def kill(node):
    with suppress(psutil.NoSuchProcess):
        for process in [*node.children(recursive=True), node]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def main(corpus, folder):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP_LOOPBACK_RUNNING))
    subprocess.run(["ray", "get-auth-token", "--generate"], check=True, stdout=subprocess.DEVNULL)
    private, out = folder / "private", folder / "out"
    private.mkdir()
    started = [psutil.Popen([*NODE.split(), "--head", "--node-ip-address=127.0.0.2", "--include-dashboard=false"])]
    try:
        wait_for(listens, "the head")
        # The second node has a disk of its own at `private`.
        second = f'mount -t tmpfs none "$0" && exec {NODE} --address={HEAD} --node-ip-address=127.0.0.3'
        started.append(psutil.Popen(["unshare", "--mount", "sh", "-c", second, private]))
        count = f"import ray, time; ray.init('{HEAD}')\nwhile ray.cluster_resources().get('CPU') != 2: time.sleep(0.1)"
        subprocess.run([sys.executable, "-c", count], check=True, timeout=120)

        build = [
            sys.executable,
            "-m",
            "wdsbuild",
            "build",
            corpus,
            "--out",
            out,
            "--backend=ray",
            "--ray-address",
            HEAD,
        ]
        build += ["--tokenizer=bytes", "--shards=32", "--shuffle", "--dedup"]
        refused = subprocess.run([*build, "--work-dir", private], capture_output=True, text=True, timeout=120)
        assert refused.returncode == 2, refused.stderr
        assert "127.0.0.3" in refused.stderr and "does not see the work directory" in refused.stderr, refused.stderr

        started.append(psutil.Popen(build))
        wait_for((out / "train-000002.tar.gz").exists, "the first shards")
        kill(started[1])
        assert not (out / "manifest.json").exists()
        assert started[2].wait(200) == 0
    finally:
        for process in reversed(started):
            kill(process)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
