"""A history of ten million results: its cost for each, its start, and the delay of its commands."""

import argparse
import contextlib
import gc
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
from dots._blobs.folder import BlobFolder
from dots._protocol.messages import NOTHING, JobInfo, Result, Results
from dots_commander.history import History
from dots_commander.scheduler.effects import BeginJob, FinishJob, RecordResults

FUNCTION, CHUNK = "app.square", 1000
JOB = JobInfo(bytes(16), "app.py", bytes(16), "", False, False)
COMMANDER = Path(sys.executable).with_name("dots-commander")
ONE_RESULT = "import dots, time; dots.join(dots.fork(abs)(time.time()))"
TICKER = """
import select, sys, time, dots
echo, longest_s = dots.fork(abs, inline=False), 0.0
while True:
    began = time.perf_counter()
    dots.join(echo(time.time()))
    longest_s = max(longest_s, time.perf_counter() - began)
    if select.select([0], [], [], 0.005)[0]:
        if not sys.stdin.readline():
            break
        print(longest_s, flush=True)
        longest_s = 0.0
"""


def keys_of(chunk: int) -> list[bytes]:
    packed = random.Random(chunk).randbytes(16 * CHUNK)
    return [packed[at : at + 16] for at in range(0, len(packed), 16)]


def fill(state: Path, chunks: int) -> None:
    """Ends without closing the history, as a killed Commander would."""
    (state / "blobs").mkdir(parents=True)
    history, costs = History(state, BlobFolder(state / "blobs")), []
    gc.set_threshold(50_000, 20, 100)  # As the Commander has it.
    history.apply([BeginJob(JOB), FinishJob(JOB)])
    for chunk in range(chunks):
        keys = keys_of(chunk)
        rows = [Result(key, bytes(15), bytes(22), 1e-6) for key in keys]
        write = RecordResults(JOB.id, Results(FUNCTION, b"", ("n",), NOTHING, rows), time.time())
        began = time.process_time()
        assert not history.look_up(FUNCTION, b"", keys)
        history.apply([write])
        history.commit()
        history.work()
        costs.append(time.process_time() - began)
    hits_s, tenth = 0.0, chunks // 10
    for keys in map(keys_of, range(tenth)):
        began = time.process_time()
        assert len(history.look_up(FUNCTION, b"", keys)) == CHUNK
        hits_s += time.process_time() - began
    first_us, last_us, hit_us = (
        1e6 * each / tenth / CHUNK for each in (sum(costs[:tenth]), sum(costs[-tenth:]), hits_s)
    )
    print(f"A miss and a record take {first_us:.1f} µs of CPU at first, {last_us:.1f} at the end.")
    print(f"A hit takes {hit_us:.1f} µs. The longest chunk took {1000 * max(costs):.0f} ms.")
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    size_bytes = (state / "history.sqlite").stat().st_size // (chunks * CHUNK)
    print(f"It took {peak_mib} MiB of memory, and {size_bytes} bytes of disk each.", flush=True)
    os._exit(0)


def start_ms(folder: str, state: str) -> float:
    environment = harness.environment(folder) | {"DOTS_DIR": state}
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", ONE_RESULT], cwd=folder, env=environment, check=True)
    return 1000 * (time.perf_counter() - began)


def commands(folder: str) -> list[list[str]]:
    where = {"cwd": folder, "env": harness.environment(folder), "stdout": subprocess.PIPE}
    half_mb = Path(folder, ".dots", "history.sqlite").stat().st_size // 3 // 10**6
    asked = ["stats", "list", "list square", "why", "prune --older-than 30d"]
    asked += [f"prune --max-size {half_mb}MB", "forget square"]
    rows = []
    with contextlib.ExitStack() as stack:
        commander = stack.enter_context(
            subprocess.Popen([COMMANDER, "start", "--slots", "1"], **where)
        )
        stack.callback(commander.terminate)
        commander.stdout.readline()
        with subprocess.Popen(
            [sys.executable, "-c", TICKER], stdin=subprocess.PIPE, **where
        ) as job:

            def longest_join() -> str:
                os.write(job.stdin.fileno(), b"\n")
                return f"{1000 * float(job.stdout.readline()):.0f} ms"

            longest_join()
            for each in ["none", *asked, "none, as the key index is swept"]:
                began = time.perf_counter()
                if each in asked:
                    subprocess.run([COMMANDER, "history", *each.split()], **where, check=True)
                else:
                    time.sleep(10)
                rows.append([each, f"{time.perf_counter() - began:.1f} s", longest_join()])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=10_000_000)
    chunks = parser.parse_args().results // CHUNK
    with tempfile.TemporaryDirectory() as folder:
        if not (child := os.fork()):
            fill(Path(folder, ".dots"), chunks)
        assert not os.waitpid(child, 0)[1]
        start_ms(folder, "empty")
        killed_ms = start_ms(folder, ".dots")
        times = [(start_ms(folder, "empty"), start_ms(folder, ".dots")) for _ in range(5)]
        empty_ms, full_ms = map(statistics.median, zip(*times, strict=True))
        print(f"Start, one result and exit: {empty_ms:.0f} ms with an empty history,", end=" ")
        print(f"{full_ms:.0f} ms with this one, and {killed_ms:.0f} ms after a kill.")
        harness.show(["Command", "Took", "Longest join meanwhile"], commands(folder))
    print("Target: no command delays a job by over 100 ms.")


if __name__ == "__main__":
    main()
