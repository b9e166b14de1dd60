"""What every benchmark shares: a network with only loopback, clean runs, and medians."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from rich.console import Console
from rich.table import Table

DATA = Path(os.environ.get("DOTS_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
_ISOLATED = "DOTS_BENCHMARK_ISOLATED"


def parse_options(description: str | None, parts: Collection[str]) -> argparse.Namespace:
    """Reads which parts to run, and for how many rounds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    return parser.parse_args()


def isolate() -> None:
    """Runs this script again in a network namespace, since some peers contact outside hosts."""
    if _ISOLATED not in os.environ:
        os.environ[_ISOLATED] = "1"
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.argv]
        os.execvp("unshare", [*unshare, *inside])


def environment(home: str) -> dict[str, str]:
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    unwanted = ("DOTS_", "PYTHONDONTWRITEBYTECODE")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(unwanted)},
        "HOME": home,
        "DOTS_SLOTS": "2",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def run_fresh(script: Path, *arguments: str) -> dict[str, float]:
    """Runs a script in an empty folder. Returns its last line, which is JSON, and its `wall_s`."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, str(script.absolute()), *arguments],
            cwd=folder,
            env=environment(folder),
            capture_output=True,
            text=True,
        )
        wall_s = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{script.name} {' '.join(arguments)} failed:\n{done.stderr[-3000:]}")
    figures: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    return {"wall_s": wall_s, **figures}


def medians(
    names: Iterable[str], measure: Callable[[str], dict[str, float]], rounds: int
) -> dict[str, dict[str, float]]:
    """Measures the contenders in turn, so that a drifting machine treats them alike."""
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    for _ in range(rounds):
        for name, results in runs.items():
            results.append(measure(name))
    return {
        name: {key: statistics.median(each[key] for each in results) for key in results[0]}
        for name, results in runs.items()
    }


def two_process_ceiling() -> float:
    """How much more two busy processes get done than one."""

    def spin(processes: int) -> float:
        start = time.perf_counter()
        command = [sys.executable, "-c", "sum(i * i for i in range(10**7))"]
        for process in [subprocess.Popen(command) for _ in range(processes)]:
            process.wait()
        return time.perf_counter() - start

    return statistics.median(2 * spin(1) / spin(2) for _ in range(3))


def show(columns: list[str], rows: Iterable[Iterable[str]]) -> None:
    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(*row)
    Console(width=150).print(table)
