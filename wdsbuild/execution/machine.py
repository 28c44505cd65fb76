"""The cores and memory that this process may use, within the limits of Slurm or a container."""

import math
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path


def usable_workers(memory_each: int, proc: Path = Path("/proc/self"), cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that we may run on, less what the memory, Slurm or a control group's limits rule out."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // memory_each)
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):  # Not every site binds a job to its cores.
        if os.environ.get(name, "").isdecimal():
            limits.append(int(os.environ[name]))
    for group in _control_groups(proc, cgroups):
        match _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us"):
            case [quota, period] if quota.isdecimal():
                limits.append(math.ceil(int(quota) / int(period)))
        match _words(group / "memory.max") or _words(group / "memory.limit_in_bytes"):
            case [limit] if limit.isdecimal():
                limits.append(int(limit) // memory_each)
    return max(1, min(limits))


def _control_groups(proc: Path, cgroups: Path) -> Iterator[Path]:
    """Our groups, of version 1 or 2, and their ancestors: a limit on any of them binds us."""
    for line in _words(proc / "cgroup"):
        if line.count(":") >= 2:
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            yield from (cgroups / controllers / group for group in (own, *own.parents))


def _words(file: Path) -> list[str]:
    try:
        return file.read_text(errors="replace").split()
    except OSError:
        return []


def peak_memory() -> int:
    """The most bytes that this process has held."""
    status = _words(Path("/proc/self/status"))
    if "VmHWM:" in status:  # Preferred, since ru_maxrss carries the parent's peak over into a new program.
        return int(status[status.index("VmHWM:") + 1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def has_one_thread() -> bool:
    """Whether Linux shows no other thread in this process, of Python or of any library."""
    return sys.platform == "linux" and os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1
