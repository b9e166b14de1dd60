"""Fault-tolerant FP-growth on two ranks: what checkpoints cost, recovery, and Spark beside it."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import harness

CASES = Path(__file__).with_name("fault_tolerance_cases.py")
SUPPORTS = "0.01", "0.03", "0.05"
MODES = "none", "dft", "smft", "amft"


def generate(folder: str, transactions: int) -> str:
    path = f"{folder}/{transactions}.dat"
    model = "--transactions", str(transactions), "--items", "1000", "--length", "17"
    command = Path(sys.executable).with_name("dots-mine"), "generate", *model, "-o", path
    subprocess.run(command, check=True)
    return path


def measure(path: str, support: str, names: list[str], rounds: int) -> list[dict[str, float]]:
    answers = set()

    def once(name: str) -> dict[str, float]:
        figures = harness.run_fresh(CASES, name, path, support)
        if "itemsets" in figures:
            answers.add((figures.pop("itemsets"), figures.pop("support_sum")))
        assert len(answers) <= 1, (name, answers)
        return figures

    return list(harness.medians(names, once, rounds).values())


def overhead(folder: str, rounds: int) -> None:
    path, rows = generate(folder, 5_000_000), []
    for support in SUPPORTS:
        base, *others = measure(path, support, list(MODES), rounds)
        rows.append([support, f"{base['cpu_s']:.2f} s, {base['peak_mb']:.0f} MB"])
        for each in others:
            time, memory = (each[key] / base[key] - 1 for key in ("cpu_s", "peak_mb"))
            rows[-1].append(f"{time:+.1%}, {memory:+.1%}")
    harness.show(["CPU time, memory", *MODES], rows)


def recovery(folder: str, rounds: int) -> None:
    path, rows = generate(folder, 5_000_000), []
    for support in SUPPORTS:
        runs = measure(path, support, [f"{mode}+failure" for mode in MODES], rounds)
        times = [f"{each['recovery_s']:.3f} of {each['seconds']:.2f}" for each in runs]
        gains = [f"{runs[1]['recovery_s'] / each['recovery_s']:.2f}x" for each in runs[2:]]
        rows.append([support, *times, *gains])
    harness.show(["Recovery (s)", *MODES, "smft against dft", "amft against dft"], rows)


def spark(folder: str, rounds: int) -> None:
    path, rows = generate(folder, 500_000), []
    for support in SUPPORTS:
        runs = measure(path, support, ["spark", "amft", "amft+failure"], rounds)
        for key, label in (("seconds", "warm"), ("wall_s", "whole process")):
            theirs, *ours = (each[key] for each in runs)
            cells = [f"{each:.2f}, {theirs / each:.1f}x" for each in ours]
            rows.append([f"{support}, {label}", f"{theirs:.2f}", *cells])
    harness.show(["Seconds", "Spark", "amft", "amft, losing a rank"], rows)


def main() -> None:
    harness.isolate()
    parts = {each.__name__: each for each in (overhead, recovery, spark)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](folder, options.rounds)


if __name__ == "__main__":
    main()
