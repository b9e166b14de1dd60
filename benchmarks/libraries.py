"""What large libraries cost: forks beside them, a large model, and a checkpoint at each epoch.

It needs PyTorch, JAX, transformers and Ray. The training runs on a card if there is one.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import harness

CASES = Path(__file__).with_name("libraries_cases.py").absolute()


def measure(names: list[str], case: str, rounds: int) -> dict[str, dict[str, float]]:
    return harness.medians(names, lambda name: harness.run_fresh(CASES, case, name), rounds)


def forks(rounds: int) -> None:
    found = measure(["none", "imported", "torch", "all"], "forks", rounds)
    titles = ["Without them", "Imported", "Using PyTorch", "Using all three"]
    rows = [
        (
            title,
            *(
                f"{x[key]:.3g} ({x[key] / found['none'][key]:.2f}x)"
                for key in ("trip_ms", "map_us")
            ),
            f"{x['first_s']:.2f}",
        )
        for title, x in zip(titles, found.values(), strict=True)
    ]
    columns = ["A fork", "Round trip, ms (target 1.5x)", "Through map, µs (1.5x)"]
    harness.show([*columns, "The first, beyond imports, s (1)"], rows)


def model(rounds: int) -> None:
    found = measure(["dots", "dots.put", "ray.put"], "model", rounds)
    rows = [(name, f"{x['seconds']:.2f}", f"{x['private_mb']:.0f}") for name, x in found.items()]
    harness.show(["1 GB for 20 threads", "Seconds (target: Ray's)", "MB copied in a slot"], rows)


def after_a_kill() -> str:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("killed", "dots"):
            with contextlib.suppress(subprocess.CalledProcessError):
                command = [sys.executable, str(CASES), "training", name]
                out = subprocess.check_output(command, cwd=folder, env=harness.environment(folder))
    return json.loads(out.splitlines()[-1])


def training(rounds: int) -> None:
    found = measure(["plain", "dots"], "training", rounds)
    plain, resumed = found["plain"], after_a_kill()
    same = resumed["checksum"] == plain["checksum"] == found["dots"]["checksum"]
    row = (
        f"{plain['loop_s']:.2f} s",
        f"{found['dots']['loop_s'] / plain['loop_s']:.3f}x",
        f"{found['dots']['save_ms']:.1f} ms",
        f"{same}, from epoch {resumed['first_epoch']}",
    )
    columns = [
        "Plain training",
        "Saving each epoch (target 1.03x)",
        "One save",
        "Equal after a kill",
    ]
    harness.show(columns, [row])


PARTS = {"forks": forks, "model": model, "training": training}

if __name__ == "__main__":
    harness.isolate()
    options = harness.parse_options(__doc__, PARTS)
    for part in options.parts:
        PARTS[part](options.rounds)
