"""What surviving costs: kills, explicit checkpoints and a million threads."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import harness

CASES = Path(__file__).with_name("reliability_cases.py").absolute()


def job_s(kill_at_s: float | None) -> float:
    """The total time of a nested job of 56 s of CPU, killed once and run again."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(CASES), "job", "56"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        start, env = time.perf_counter(), harness.environment(folder)
        for limit_s in (kill_at_s, None):
            with contextlib.suppress(subprocess.TimeoutExpired):  # That sends SIGKILL.
                subprocess.run(command, cwd=folder, env=env, timeout=limit_s, check=True, **quiet)
                break
        return time.perf_counter() - start


def kills(_: str) -> dict[str, float]:
    whole_s = job_s(None)
    early, late = (job_s(share * whole_s) / whole_s for share in (0.3, 0.95))
    return {"undisturbed_s": whole_s, "killed_at_30_percent": early, "killed_at_95_percent": late}


def million(_: str) -> dict[str, float]:
    small, large = (harness.run_fresh(CASES, "map", str(count)) for count in (10**5, 10**6))
    return {
        f"{name}_{key}": run[key]
        for key in ("thread_us", "mb")
        for name, run in (("100k", small), ("1m", large))
    }


def reactions(_: str) -> dict[str, float]:
    """The seconds until a killed slot's thread runs again, and until a stopped program is gone."""
    figures = {}
    for name, number in (("ctrl_c_s", signal.SIGINT), ("kill_9_s", signal.SIGKILL)):
        with (
            tempfile.TemporaryDirectory() as folder,
            psutil.Popen(
                [sys.executable, CASES, "stuck", "0"],
                cwd=folder,
                env=harness.environment(folder),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            ) as program,
        ):
            os.kill(int(program.stdout.readline()), signal.SIGKILL)
            start = time.perf_counter()
            program.stdout.readline()
            figures["slot_rerun_s"] = time.perf_counter() - start
            family = [program, *program.children(recursive=True)]
            start = time.perf_counter()
            program.send_signal(number)
            while any(map(_running, family)):
                time.sleep(0.01)
            figures[name] = time.perf_counter() - start
    return figures


def _running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


PARTS = {
    "reactions": reactions,
    "kills": kills,
    "checkpoint": lambda _: harness.run_fresh(CASES, "checkpoint", "8"),
    "million": million,
}

if __name__ == "__main__":
    options = harness.parse_options(__doc__, PARTS)
    for part in options.parts:
        figures = harness.medians([part], PARTS[part], options.rounds)[part]
        figures.pop("wall_s", None)
        print(part, *(f"{key}={figure:.4g}" for key, figure in figures.items()), flush=True)
