"""Calls that wait: their speed beside plain asyncio, their memory, and a rate over two workers."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import harness

CASES = Path(__file__).with_name("waiting_cases.py").absolute()
BIN = Path(sys.executable).parent


def speed(rounds: int) -> None:
    names = ["asyncio", "async def", "cores=0"]
    found = harness.medians(names, lambda name: harness.run_fresh(CASES, name), rounds)
    base_s = found["asyncio"]["wall_s"]
    rows = [(x, f"{y['wall_s']:.1f} s", f"{y['wall_s'] / base_s:.2f}x") for x, y in found.items()]
    harness.show(["20,000 calls of 0.5 s, 500 at a time", "Process", "Target 1.1x"], rows)


def memory(rounds: int) -> None:
    names = ["async def", "cores=0"]
    found = harness.medians(names, lambda x: harness.run_fresh(CASES, f"{x} in flight"), rounds)
    rows = [(name, f"{each['mb']:.0f}") for name, each in found.items()]
    harness.show(["10,000 calls in flight", "MB in all (target 500)"], rows)


def million(_rounds: int) -> None:
    found = harness.run_fresh(CASES, "map", "1000000")
    harness.show(["A million through map", "Figure"], [(x, f"{y:.0f}") for x, y in found.items()])


def on_two_workers(call_s: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        options = {"cwd": folder, "env": harness.environment(folder), "text": True}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        start = [BIN / "dots-commander", "start", "--slots", "0"], "dots-worker join"
        join = [BIN / "dots-worker", "join", "--slots", "1"], "joined"
        for command, sign in (start, join, join):
            process = stack.enter_context(subprocess.Popen(command, **options, **output))
            stack.callback(process.terminate)
            next(line for line in process.stdout or () if sign in line)
        command = [sys.executable, CASES, "rate", call_s]
        return json.loads(subprocess.check_output(command, **options))


def rate(rounds: int) -> None:
    found = harness.medians(["0.005", "0.5"], on_two_workers, rounds)
    rows = [(f"{x} s", f"{y['tightest_s']:.3f}", f"{y['used']:.1%}") for x, y in found.items()]
    columns = ['"200/s", with calls of', "Seconds for 201 starts (1 or more)", "Used (target 95%)"]
    harness.show(columns, rows)


PARTS = {"speed": speed, "memory": memory, "million": million, "rate": rate}

if __name__ == "__main__":
    options = harness.parse_options(__doc__, PARTS)
    for part in options.parts:
        PARTS[part](options.rounds)
