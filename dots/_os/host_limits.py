"""The cores and memory that this process may use: the host's, within its cgroup and Slurm job."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from dots._os import processes, system

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# For each version of cgroups: the limit, the use, and the parts of that which are a cache.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ("active_file", "inactive_file")),
    (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
)


def cores() -> int:
    found = [system.usable_cores(), *_slurm("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")]
    for folder in _cgroups("cpu"):
        quota = _words(folder / "cpu.max") or [
            word for name in ("quota", "period") for word in _words(folder / f"cpu.cfs_{name}_us")
        ]
        if len(quota) == 2 and all(map(str.isdecimal, quota)):
            found.append(math.ceil(int(quota[0]) / int(quota[1])))
    return max(1, min(found))


def memory_bytes() -> int:
    megabytes = _slurm("SLURM_MEM_PER_NODE") + [x * cores() for x in _slurm("SLURM_MEM_PER_CPU")]
    limits = [limit for limit, _ in _cgroup_memory()]
    # Slurm sets only one. If both are set, the other is that of the job that submitted this one.
    return min([system.memory_bytes(), *limits, *(each * 2**20 for each in sorted(megabytes)[-1:])])


def spare_bytes() -> float:
    """Returns what could be taken before the kernel kills something. Infinite if unknown."""
    if not system.LINUX:
        return math.inf  # macOS and Windows swap to files that grow, and kill nothing.
    host = _table(PROC / "meminfo")
    spare = 1024 * (host.get("MemAvailable:", math.inf) + host.get("SwapFree:", 0))
    return min([spare, *(limit - used for limit, used in _cgroup_memory())])


def used_bytes(pid: int, *, with_descendants: bool = False) -> int:
    """Returns the memory that a process holds, without what it has mapped from files."""
    pids = processes.with_descendants([pid]) if with_descendants else [pid]
    return sum(map(processes.table.used_bytes, pids))


def _cgroup_memory() -> Iterator[tuple[int, int]]:
    for folder in _cgroups("memory"):
        for limit_file, use_file, cache in _MEMORY_FILES:
            limit = "".join(_words(folder / limit_file))
            if limit.isdecimal() and int(limit) < 2**60:
                used = int("".join(_words(folder / use_file)) or 0)
                parts = _table(folder / "memory.stat")
                yield int(limit), used - sum(parts.get(each, 0) for each in cache)


def _cgroups(controller: str) -> Iterator[Path]:
    """Yields this process's cgroup and those above it. In a container the top is its own."""
    for line in _words(PROC / "self" / "cgroup") if system.LINUX else ():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            below = Path(path.lstrip("/"))
            yield from (CGROUPS / controllers / each for each in (below, *below.parents))


def _slurm(*names: str) -> list[int]:
    """Returns the first of these variables that is set. Slurm writes 0 for no limit."""
    texts = [os.environ.get(name, "") for name in names]
    return [int(each) for each in texts if each.isdecimal() and int(each)][:1]


def _table(path: Path) -> dict[str, int]:
    words = [each for each in _words(path) if each != "kB"]
    return {k: int(v) for k, v in zip(words[::2], words[1::2], strict=False) if v.isdecimal()}


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []
