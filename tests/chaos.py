"""Kills and freezes processes, and damages blobs, during a job: `python chaos.py FAULTS SEED`."""

import contextlib
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

from damage import spoil
from support import BIN, Project, large_files, wait_until

JOB = """
import hashlib

def mix(*values):
    return hashlib.sha256(repr(values).encode()).hexdigest()

def churn(path, s, pause):
    while s["step"] < 3:
        s["value"], s["step"] = mix(s["value"], path), s["step"] + 1
        pause()
    return s["value"]

@dots.fork
def tree(path):
    if len(path) < 5:
        while True:
            try:
                return mix(*dots.join([tree((*path, n)) for n in range(3)]))
            except dots.Crashed:  # Three kills that hit one thread look like its own fault.
                pass
    s = dots.state({"step": 0, "value": 0})
    return churn(path, s, lambda: (time.sleep(0.002), dots.checkpoint()))

def expected(path):
    if len(path) < 5:
        return mix(*[expected((*path, n)) for n in range(3)])
    return churn(path, {"step": 0, "value": 0}, lambda: None)

@dots.fork(checkpoint=False)
def forest(first):
    return dots.join([tree((n,)) for n in (first, first + 1)])

@dots.fork
def large(n):
    return bytes([n]) * 1_100_000

rounds = 0
while not rounds or not marks("calm"):
    try:
        assert dots.join(forest(2 * rounds)) == [expected((2 * rounds + n,)) for n in (0, 1)]
        assert dots.join(large(rounds % 3)) == bytes([rounds % 3]) * 1_100_000
    except dots.DotsError as error:  # Or the damage came between a result and its reading.
        assert isinstance(error, dots.Crashed) or "missing or damaged" in str(error)
        continue
    rounds += 1
    mark("round")
print("exact")
"""


def run(project, faults, seed):
    chance = random.Random(seed)
    project.set_limits(SILENCE_S=3.0)  # So that many of the freezes outlast it.
    project.script(JOB)
    commander = project.commander()
    workers = [project.worker(slots=2) for _ in range(2)]
    program = project.start()
    project.await_mark("round")
    frozen = []
    for count in range(faults):
        time.sleep(chance.uniform(0, 0.6))
        part = chance.choice(["slot", "slot", "worker", "commander", "program"])
        pids = {
            "program": [program.pid],
            "slot": [slot.pid for slot in project.slots()],
            "worker": [worker.pid for worker in workers],
            "commander": [commander.pid],
        }[part]
        with contextlib.suppress(psutil.Error, IndexError):
            victim = psutil.Process(chance.choice(pids))
            if part == "program" or chance.random() < 0.3:
                victim.suspend()
                frozen.append((count + chance.choice([1, 2, 15, 45]), victim))
            else:
                victim.kill()
                wait_until(lambda v=victim: not v.is_running() or v.status() == "zombie")
        if chance.random() < 0.3 and (blobs := large_files(project.folder)):
            with contextlib.suppress(FileNotFoundError):
                spoil(chance.choice(sorted(blobs)), chance)
        thaw([each for until, each in frozen if until == count])
        if commander.popen.poll() is not None:
            assert commander.popen.returncode == -signal.SIGKILL, commander.err
            commander = project.spawn(BIN / "dots-commander", "start")
        for index, worker in enumerate(workers):
            if worker.popen.poll() is not None:
                workers[index] = project.spawn(BIN / "dots-worker", "join", "--slots", "2")
        assert program.popen.poll() is None, program.err
    thaw([each for _, each in frozen])
    workers.append(project.worker(slots=2))
    project.mark("calm")
    assert program.finish().out == "exact\n"
    for process in (*workers, commander):
        assert "Traceback" not in process.err
        process.popen.terminate()
    wait_until(lambda: not project.processes(), "every process to end")
    return len(project.marks("round"))


def thaw(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.resume()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Project(Path(folder))) as here:
        rounds = run(here, *map(int, sys.argv[1:]))
    print(f"{rounds} rounds gave the exact answer, and no process is left")
