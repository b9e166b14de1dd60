import pytest

from dots._calls.options import Options
from dots._os import host_limits, system

GB = 2**30
LAYOUTS = {
    "none": ("0::/a/b", {}, 64, 100 * GB),
    "version 2": (
        "0::/a/b",
        {
            "a/cpu.max": "250000 100000",
            "a/b/cpu.max": "max 100000",
            "a/b/memory.max": "max",
            "a/memory.max": 8 * GB,
            "a/memory.current": 7 * GB,
            "a/memory.stat": f"anon 5\nactive_file {GB}\ninactive_file {GB}",
        },
        3,
        8 * GB,
    ),
    "version 1, in a container": (
        "4:cpu,cpuacct:/docker/1\n3:memory:/docker/1",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": 200000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 8 * GB,
            "memory/memory.usage_in_bytes": 5 * GB,
        },
        2,
        8 * GB,
    ),
}


@pytest.fixture
def host(tmp_path, monkeypatch):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(host_limits, "PROC", tmp_path)
    monkeypatch.setattr(host_limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(system, "usable_cores", lambda: 64)
    monkeypatch.setattr(system, "memory_bytes", lambda: 100 * GB)
    write({"meminfo": f"MemTotal: 1 kB\nMemAvailable: {90 * 2**20} kB\nSwapFree: 0 kB"})
    return write


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_worker_stays_within_its_cgroup(host, layout):
    membership, files, cores, memory_bytes = LAYOUTS[layout]
    host({"self/cgroup": membership, **files})
    assert (host_limits.cores(), host_limits.memory_bytes()) == (cores, memory_bytes)
    assert host_limits.spare_bytes() == (3 if files else 90) * GB


def test_a_worker_stays_within_its_slurm_job(host, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "512")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")  # Of the job that submitted this one.
    assert (host_limits.cores(), host_limits.memory_bytes()) == (4, 2 * GB)


@pytest.mark.parametrize("given", ["1.5GB", "1.5 gib", "1536M", " 1536 MB ", 1.5 * GB])
def test_memory_is_read_as_people_write_it(given):
    assert Options().changed({"memory": given}).memory == 3 * GB // 2


@pytest.mark.parametrize(
    "option", [{"memory": x} for x in ("8", "1,5GB", -1, True)] + [{"cores": -1}]
)
def test_an_unclear_need_is_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        Options().changed(option)
