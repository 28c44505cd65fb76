"""The Ray back end. Ray always runs in child processes, set up so that it talks to nothing but loopback."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.corpora import build, digests, run
from tests.pipeline.test_corpus_steps import STEPS, name_of, options_for, two_sources
from tests.pipeline.test_safety import crash_before_writing
from wdsbuild import storage

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture
def ray_environment():
    # Not tmp_path, which is too long for the sockets that Ray makes below it.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Without it, Ray probes cloud metadata addresses.
        yield {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "HF_HUB_OFFLINE": "1",
            "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
        }


def test_ray_gives_the_same_bytes_and_resumes_what_processes_began(ray_environment, tmp_path, bucket, monkeypatch):
    sources, calls = two_sources(tmp_path), []
    for number, steps in enumerate(STEPS):
        options = options_for(steps, *sources) | {"tokenizer": "bytes", "seq_len": 64}
        build(out=tmp_path / name_of(steps), **options)
        calls.append(options | {"out": f"{bucket if number % 2 else tmp_path}/ray{number}", "memory": "200kB"})
    crash_before_writing(monkeypatch, **calls[0])
    script = (
        "import json, sys, ray, wdsbuild; ray.init('local', num_cpus=2, include_dashboard=False)\n"
        "for call in json.loads(sys.argv[1]): wdsbuild.build(backend='ray', **call)"
    )
    arguments = [sys.executable, "-c", script, json.dumps(calls)]
    result = subprocess.run(arguments, env=os.environ | ray_environment, capture_output=True, text=True)
    assert result.returncode == 0 and "Resuming" in result.stderr, result.stderr
    for steps, call in zip(STEPS, calls):
        assert digests(call["out"]) == digests(tmp_path / name_of(steps))


def test_a_local_cluster_is_started_and_processes_resume_its_build(ray_environment, corpus, tmp_path, out):
    build(corpus, tmp_path / "whole", tokenizer="gpt2")
    (corpus / "z.jsonl").write_text("{oops\n")
    options = ("--out", out, "--tokenizer", tmp_path / "whole/tokenizer", "--seq-len", 64)
    result = run("build", corpus, *options, "--backend", "ray", env=os.environ | ray_environment)
    assert result.returncode == 1 and "z.jsonl, line 1" in result.stderr and "Traceback" not in result.stderr
    (corpus / "z.jsonl").unlink()
    assert run("build", corpus, *options).returncode == 0
    assert digests(out) == digests(tmp_path / "whole")


def test_a_store_is_made_and_used_on_ray(ray_environment, corpus, tmp_path, out):
    build(corpus, tmp_path / "text", limit=200)
    script = (
        "import sys, ray, wdsbuild; ray.init('local', num_cpus=2, include_dashboard=False)\n"
        "corpus, store, out = sys.argv[1:]\n"
        "wdsbuild.tokenize(corpus, store, tokenizer='bytes', backend='ray')\n"
        "wdsbuild.build(store, out, seq_len=64, limit=200, backend='ray')"
    )
    arguments = [sys.executable, "-c", script, corpus, tmp_path / "store", out]
    result = subprocess.run(arguments, env=os.environ | ray_environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert digests(out) == digests(tmp_path / "text")


def on_ray(script, environment, *arguments):
    start = "import os, sys, time, ray, wdsbuild; ray.init('local', num_cpus=2, include_dashboard=False)\n"
    command = [sys.executable, "-c", start + script, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=240)


def test_a_task_that_keeps_running_out_of_memory_ends_the_build(ray_environment):
    script = (
        "from wdsbuild.execution.cluster import _Cluster\n"
        "with _Cluster(None) as cluster: list(cluster.run([lambda: [time.sleep(600)]]))"
    )
    always_short = {"RAY_memory_usage_threshold": "0.001", "RAY_min_memory_free_bytes": "-1"}
    result = on_ray(script, ray_environment | always_short)
    assert "ran out of memory" in result.stderr and "Lower --memory" in result.stderr, result.stderr


def test_a_task_whose_worker_died_runs_again(ray_environment, tmp_path):
    script = (
        "from wdsbuild.execution.cluster import _Cluster\n"
        "def task(marker=sys.argv[1]):\n"
        "    if not os.path.exists(marker): os.mkdir(marker); os._exit(1)\n"
        "    return ['done']\n"
        "with _Cluster(None) as cluster: print(list(cluster.run([task])))"
    )
    result = on_ray(script, ray_environment, tmp_path / "marker")
    assert "[(0, 'done')]" in result.stdout, result.stderr


def test_a_node_that_cannot_read_a_remote_input_is_named_at_once(ray_environment, corpus, bucket, out):
    storage.write(f"{bucket}/a.jsonl", b'{"text": "one"}\n')
    script = (
        "os.environ['AWS_SECRET_ACCESS_KEY'] = 'testsecret'\n"  # Only the driver has the right one.
        "wdsbuild.build(sys.argv[1:3], sys.argv[3], tokenizer='bytes', seq_len=64, backend='ray')"
    )
    result = on_ray(script, ray_environment | {"AWS_SECRET_ACCESS_KEY": "wrong"}, corpus, f"{bucket}/a.jsonl", out)
    assert "The Ray node" in result.stderr and f"cannot read the input {bucket}/a.jsonl" in result.stderr, result.stderr


def test_two_nodes_of_which_one_is_killed(ray_environment, large_corpus, tmp_path):
    isolated = ["unshare", "--net", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make network namespaces")
    build(large_corpus, tmp_path / "whole", seq_len=2048, shards=32, shuffle=True, dedup=True)
    del ray_environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
    script = [sys.executable, Path(__file__).with_name("two_nodes.py"), large_corpus, tmp_path]
    result = subprocess.run([*isolated, *script], env=os.environ | ray_environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert digests(tmp_path / "out") == digests(tmp_path / "whole")
    assert len(json.loads((tmp_path / "out/run.json").read_text())["peak_memory_bytes"]) >= 3
