"""The device kernels, really run: on OpenCL, or on whatever DOTS_TEST_DEVICE names."""

import functools
import itertools
import json
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baskets import ALGORITHMS, brute_force, fimi, listed, random_baskets
from dots_mining import _kernels, count, read
from dots_mining._device import miner as walking
from dots_mining._device.device import source
from dots_mining._device.levels import ENTRY, SUM, WORD, scan
from dots_mining._device.miner import DeviceMiner
from dots_mining._device.opening import open_device
from dots_mining._device.rows import Element, Rows
from dots_mining._found import Found
from dots_mining._parts import Part, mine_here
from dots_mining._query import make_query
from dots_mining._task import prepare
from matrices import matrix
from support import BIN, DATA, wait_until

pytestmark = pytest.mark.device

KIND = os.environ.get("DOTS_TEST_DEVICE", "opencl")
MINING = DATA / "mining"
ANSWERS = json.loads((MINING / "answers.json").read_text()) if MINING.is_dir() else []
TARGETS = ["all", "closed", "maximal"]
KERNELS = set(re.findall(r"^KERNEL (\w+)", source(), re.MULTILINE))
the_device = functools.cache(lambda: open_device(KIND, 0))


def search(data, algorithm, *, listing, memory_bytes=None, work=10**12, device=None, **wanted):
    """Without any Commander. Also returns the number of parts."""
    wanted = {"target": "all", "min_size": 1, "max_size": None, **wanted}
    query, baskets = make_query(None, **wanted, algorithm=algorithm, device=KIND), read(data)
    task, ranking, _ = prepare(baskets, query)
    miner = DeviceMiner(task, device or the_device(), memory_bytes)
    found, parts = Found(query, 10**8 if listing else None, ranking, baskets.items), [Part()]
    for part in parts:
        found.add(part, mined := mine_here(miner, part, work, listing))
        parts += mined.rest
    return found.itemsets(None) if listing else found.summary(), len(parts)


def check(baskets, algorithm, query, **how):
    expected = brute_force(baskets, **query)
    itemsets, parts = search(baskets, algorithm, listing=True, **query, **how)
    assert listed(itemsets) == expected
    assert itemsets.summary.by_size == Counter(map(len, expected))
    assert itemsets.summary.support_sum == sum(expected.values())
    return itemsets, parts


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@settings(max_examples=200)
@given(
    baskets=st.lists(st.lists(st.integers(0, 8), max_size=10), max_size=16),
    everywhere=st.lists(st.integers(7, 10), max_size=2),
    min_count=st.integers(1, 4),
    target=st.sampled_from(TARGETS),
    min_size=st.integers(1, 4),
    more=st.none() | st.integers(0, 4),
    memory_bytes=st.sampled_from([1, 6000, None]),
    work=st.sampled_from([0, 10**12]),
)
def test_small_data_matches_brute_force_in_any_memory_and_wherever_it_is_cut(
    monkeypatch,
    algorithm,
    baskets,
    everywhere,
    min_count,
    target,
    min_size,
    more,
    memory_bytes,
    work,
):
    monkeypatch.setattr(walking, "PAYBACK", 1)
    query = {"min_count": min_count, "target": target, "min_size": min_size}
    query["max_size"] = None if more is None else min_size + more
    baskets = [basket + everywhere for basket in baskets]
    check(baskets, algorithm, query, memory_bytes=memory_bytes, work=work)


SHAPES = {
    "dense": (random_baskets(1000, 10, 7, seed=1), 20),
    "skewed": (random_baskets(1500, 60, 5, seed=2, skew=0.8), 4),
    "sparse": (random_baskets(2000, 300, 4, seed=3, skew=0.5), 2),
    "heavy rows": (random_baskets(40, 25, 5, seed=5) * 70 + random_baskets(600, 25, 4, seed=6), 5),
}


@matrix(algorithm=ALGORITHMS, target=TARGETS, shape=SHAPES)
def test_little_memory_and_cuts_change_neither_results_nor_their_order(
    monkeypatch, algorithm, target, shape
):
    monkeypatch.setattr(walking, "PAYBACK", 1)
    baskets, min_count = SHAPES[shape]
    query = {"min_count": min_count, "target": target}
    whole, one = check(baskets, algorithm, query)
    cut, many = check(baskets, algorithm, query, memory_bytes=100_000, work=0)
    assert one == 1 < many
    assert whole.to_arrow().equals(cut.to_arrow())


@pytest.mark.sample(3)
@pytest.mark.parametrize(
    "case",
    [each for each in ANSWERS if each["tier"] == "easy"],
    ids=lambda case: f"{case['file']}@{case['min_count']}",
)
def test_real_files_get_the_known_answers(case):
    data = read(MINING / case["file"])
    query = {"min_count": case["min_count"], "listing": False}
    for algorithm in ALGORITHMS:
        for memory_bytes in (None, 16 * 2**20):
            summary, _ = search(data, algorithm, memory_bytes=memory_bytes, **query)
            assert summary.by_size == {int(size): each for size, each in case["by_size"].items()}
            assert summary.support_sum == case["support_sum"]
        for target in TARGETS[1:] if len(data.items) < 5000 else ():  # Slow on a processor.
            assert search(data, algorithm, target=target, **query)[0].itemsets == case[target]


def test_sums_of_supports_carry_past_32_bits():
    baskets = random_baskets(200, 18, 40, seed=1) * 3000
    summary, _ = search(baskets, "fpgrowth", listing=False, min_count=1)
    assert summary == count(baskets, min_count=1) and summary.support_sum > 2**34


@pytest.mark.parametrize("size", [0, 1, 8, 31, 32, 33, 1024, 2**18 + 9])
def test_a_scan_of_any_length_sums_what_comes_before(size):
    values = np.zeros(size + 1, SUM)
    values["room"][:size] = np.random.default_rng(size).integers(2**40, size=size)
    scan(the_device(), buffer := the_device().upload(values), size)
    expected = values["room"].cumsum() - values["room"]
    assert np.array_equal(the_device().read(buffer, SUM, size + 1)["room"], expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_devices_tree_has_the_processors_nodes_in_the_order_of_a_walk(shape):
    baskets, min_count = SHAPES[shape]
    task = prepare(read(baskets), make_query(None, min_count, "all", 1, None, "prepost")).task
    starts, expected = _kernels.n_lists(*task.rows)
    lists = Rows(the_device(), task).lists(Element.TREE_CODES)
    entries = the_device().read(lists.entries, ENTRY, len(task.supports))
    assert entries["start"].tolist() == starts[:-1].tolist()
    codes = the_device().read(lists.elements, WORD, len(expected))
    for begin, end in itertools.pairwise(3 * starts):
        pre, post, counts = codes[begin:end].reshape(-1, 3).T
        assert sorted(counts) == sorted(expected[begin + 2 : end : 3])
        assert all(pre < post) and all(post[:-1] <= pre[1:])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_wide_classes_and_long_thin_lists_get_the_processors_answers(algorithm):
    """Bitmaps are then counted in tiles and squeezed, and N-lists are climbed in pieces."""
    data = read(random_baskets(9000, 48, 7, seed=3))
    for target in TARGETS[:2]:
        query = {"min_count": 4, "target": target}
        assert search(data, algorithm, listing=False, **query)[0] == count(data, **query)


class Watched:
    """Notes the launches, and once the search begins is full whenever a buffer is over a size."""

    def __init__(self, most_bytes=2**40):
        self.most_bytes, self.launched = most_bytes, set()

    def __getattr__(self, name):
        return getattr(the_device(), name)

    def empty(self, size_bytes):
        if size_bytes > self.most_bytes and "measure" in self.launched:
            raise MemoryError
        return the_device().empty(size_bytes)

    def launch(self, kernel, work_items, *arguments):
        self.launched |= {kernel} if work_items else set()
        the_device().launch(kernel, work_items, *arguments)


def test_memory_that_another_program_took_only_slows_it():
    baskets = random_baskets(300, 30, 4, seed=1)
    check(baskets, "eclat", {"min_count": 2}, device=Watched(most_bytes=3000))
    with pytest.raises(Exception, match=r"do not fit in the memory of.*raise the threshold"):
        check(baskets, "eclat", {"min_count": 2}, device=Watched(most_bytes=40))


def test_a_buffer_that_is_too_large_is_a_memory_error():
    with pytest.raises(MemoryError):
        the_device().empty(2 * the_device().largest_bytes)


def run_every_kernel():
    device = Watched()
    baskets = random_baskets(50, 12, 5, seed=1) + random_baskets(2, 12, 6, seed=2) * 40
    for algorithm in ALGORITHMS:
        for target in TARGETS[:2]:
            check(baskets, algorithm, {"min_count": 3, "target": target}, device=device)
    assert device.launched == KERNELS
    return device.name


def test_oclgrind_finds_no_race_and_no_stray_access(project):
    library = next(Path("/usr/lib").glob("**/liboclgrind-rt-icd.so"))
    vendors = project.write("vendors/oclgrind.icd", str(library)).parent
    # Without the pool every buffer has its exact size, so that an overrun shows.
    script = """
        import pyopencl as cl, test_devices
        device = test_devices.the_device()
        context = device._queue.context
        device.empty = lambda size: cl.Buffer(context, cl.mem_flags.READ_WRITE, max(size, 4))
        print(test_devices.run_every_kernel())
    """
    project.script(script)
    run = project.run(
        PYTHONPATH=f"{Path(__file__).parent}:{Path(__file__).parents[2]}",
        DOTS_TEST_DEVICE="opencl",
        OCL_ICD_VENDORS=vendors,
        OCLGRIND_DATA_RACES=1,
        OCLGRIND_UNIFORM_WRITES=1,
        PYOPENCL_NO_CACHE=1,
    )
    assert "Oclgrind" in run.out and not run.err


def test_every_kernel_compiles_as_cuda_for_sm_90():
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source().encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=sm_90"])
    log, code = (
        bytes(size(program)[1]) for size in (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetPTXSize)
    )
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log) == (0, b"\0")
    nvrtc.nvrtcGetPTX(program, code)
    assert set(re.findall(r"\.entry (\w+)", code.decode())) == KERNELS
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0


def command(project, *options, **env):
    return project.spawn(BIN / "dots-mine", "in.dat", *options, **env)


def test_the_command_writes_the_processors_rules_and_names_the_device(project):
    project.write("in.dat", fimi(random_baskets(500, 20, 5, seed=1, skew=0.7)))
    options = "--min-count", 20, "--target", "closed", "--rules", "--min-confidence", 0.5
    run = command(project, *options, "--device", KIND).finish()
    assert the_device().name in run.err
    expected = command(project, *options).finish().out.splitlines()
    assert sorted(run.out.splitlines()) == sorted(expected) and len(expected) > 20


def test_two_cards_share_a_job_and_a_killed_run_resumes(project):
    baskets = random_baskets(400, 44, 36, seed=1)
    project.write("in.dat", fimi(baskets))
    options = "--min-count", 26, "--summary"
    project.commander()
    project.worker("--resource", "gpu=2", slots=3)
    project.script(f"""
        import logging
        from dots_mining import _search, count
        logging.basicConfig(level=logging.INFO)
        finished = _search.Search._finished
        _search.Search._finished = lambda *given: (mark("part"), finished(*given))[1]
        count("in.dat", min_count=26, device={KIND!r})
    """)
    first = project.start()
    project.await_mark("part", 3)
    wait_until(lambda: first.err.count(the_device().name) >= 2)
    first.kill()
    rerun = command(project, *options, "--device", KIND).finish()
    assert "reused" in rerun.err
    assert rerun.out == command(project, *options).finish().out


def test_a_missing_driver_is_named(project):
    project.write("in.dat", "1 2\n")
    project.write("vendors/none", "")
    for kind, said in ("cuda", "install NVIDIA's driver"), ("opencl", "install the card's OpenCL"):
        env = {"CUDA_VISIBLE_DEVICES": "", "OCL_ICD_VENDORS": project.folder / "vendors"}
        env["OCL_ICD_FILENAMES"] = ""
        run = command(project, "--min-count", 1, "--device", kind, **env).finish(1)
        assert said in run.err and "Traceback" not in run.err and not run.out
