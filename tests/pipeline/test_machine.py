import os

import psutil
import pytest

from wdsbuild.execution.machine import usable_workers


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ("0::/", {"memory.max": "5500"}, 5),
        ("0::/", {"memory.max": "10"}, 1),
        ("3:cpu,cpuacct:/docker/1", {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_workers_are_what_the_container_allows(tmp_path, groups, files, expected):
    for name, content in {**files, "cgroup": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert usable_workers(1000, proc=tmp_path, cgroups=tmp_path) == expected


def test_workers_fit_in_physical_memory(tmp_path):
    assert usable_workers(psutil.virtual_memory().total * 2 // 7, proc=tmp_path, cgroups=tmp_path) == 3


@pytest.mark.parametrize(("per_task", "on_node", "expected"), [("4", "16", 4), ("", "16", 16), ("128", "128", 64)])
def test_workers_are_what_slurm_gave(tmp_path, monkeypatch, per_task, on_node, expected):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", per_task)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", on_node)
    assert usable_workers(1000, proc=tmp_path, cgroups=tmp_path) == expected
