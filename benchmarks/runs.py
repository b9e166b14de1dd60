"""What random numbers cost: seeded maps, a draw within a thread, and a kill of an unseeded job."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness

CASES = Path(__file__).with_name("runs_cases.py").absolute()
MAPS = ["no-op", "random", "numpy.random", "generator", "unseeded"]


def maps(rounds: int) -> None:
    found = harness.medians(MAPS, lambda name: harness.run_fresh(CASES, "map", name), rounds)
    base_us = found["no-op"]["call_us"]
    rows = [(x, f"{y['call_us']:.1f}", f"{y['call_us'] / base_us:.2f}x") for x, y in found.items()]
    harness.show(["100,000 calls through map", "µs for each", "Of no-ops (target 2x)"], rows)


def draws(rounds: int) -> None:
    found = harness.medians(["draws"], lambda name: harness.run_fresh(CASES, name), rounds)["draws"]
    names = ["random", "numpy.random", "generator"]
    rows = [(x, f"{found[f'plain {x}']:.0f}", f"{found[x]:.0f}") for x in names]
    harness.show(["One draw", "Plain, ns", "In a thread, ns (target: the same)"], rows)


def job_s(kill_at_s: float | None) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command, env = [sys.executable, str(CASES), "job"], harness.environment(folder)
        quiet, start = subprocess.DEVNULL, time.perf_counter()
        for limit_s in (kill_at_s, None):
            with contextlib.suppress(subprocess.TimeoutExpired):  # That sends SIGKILL.
                subprocess.run(
                    command, cwd=folder, env=env, timeout=limit_s, check=True, stderr=quiet
                )
                break
        return time.perf_counter() - start


def kills(rounds: int) -> None:
    def measure(_: str) -> dict[str, float]:
        whole_s = job_s(None)
        return {"whole_s": whole_s, "ratio": job_s(whole_s / 2) / whole_s}

    found = harness.medians(["job"], measure, rounds)["job"]
    row = f"{found['whole_s']:.1f} s", f"{found['ratio']:.2f}x"
    harness.show(["An unseeded job", "Killed half-way (target 1.05x)"], [row])


PARTS = {"maps": maps, "draws": draws, "kills": kills}

if __name__ == "__main__":
    options = harness.parse_options(__doc__, PARTS)
    for part in options.parts:
        PARTS[part](options.rounds)
