"""What it costs to observe a thread's subprocesses, and to check a very large input."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

import dots
import harness

FILES = 50_000
LARGE_BYTES = 10 * 10**9
COMMANDS = {
    "A tool that computes: xz (s)": ("xz -T1 -6 -c text >/dev/null", "1.03x"),
    "A compiler: g++ -O2 (s)": ("g++ -O2 -c words.cpp -o /dev/null", "1.03x"),
    f"git status, {FILES:,} files (s)": ("git --no-optional-locks -C tree status >/dev/null", "5x"),
    "Starting a program (s)": ("exit", ""),
}
SOURCE = '#include <regex>\nint main() { return std::regex_match("a", std::regex("a")); }\n'


def run(command: str, _round: int) -> float:
    start = time.perf_counter()
    subprocess.run(command, shell=True, check=True)
    return time.perf_counter() - start


@dots.fork
def read_all(name: str) -> int:
    with open(name, "rb", buffering=0) as file:
        return sum(map(len, iter(lambda: file.read(2**24), b"")))


def prepare() -> None:
    Path("text").write_text(" ".join(str(n * n % 10**9) for n in range(400_000)))
    Path("words.cpp").write_text(SOURCE)
    for index in range(FILES):
        (folder := Path(f"tree/{index // 2500}/{index // 50}")).mkdir(parents=True, exist_ok=True)
        (folder / f"{index}.txt").write_text(str(index))
    time.sleep(1)  # Git reads a file again if it is as new as its index.
    commit = "git -c gc.auto=0 -c user.name=a -c user.email=a@b commit -qm first"
    subprocess.run(f"git init -q && git add . && {commit}", shell=True, cwd="tree", check=True)
    with open("large", "wb") as file:
        file.truncate(LARGE_BYTES)


def compare(command: str, rounds: int) -> list[float]:
    """The tool's own time and that of its whole fork, observed and not."""
    threads = dots.fork(run), dots.fork(run, ignore_files="*")
    samples = []
    for number in range(rounds + 1):
        row = []
        for thread in threads:
            start = time.perf_counter()
            row += [dots.join(thread(command, number)), time.perf_counter() - start]
        samples.append(row)
    return [statistics.median(each) for each in zip(*samples[1:], strict=True)]


def bytes_read_by_a_rerun() -> int:
    with dots.local(slots=1):
        dots.join(read_all("large"))
    with dots.local(slots=1):
        assert dots.join(read_all("large")) == LARGE_BYTES
        return sum(x.io_counters().read_chars for x in psutil.Process().children(recursive=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds, rows = parser.parse_args().rounds, []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        prepare()
        with dots.local(slots=1):
            for title, (command, target) in COMMANDS.items():
                tool, whole, plain_tool, plain_whole = compare(command, rounds)
                rows += [(title, tool, plain_tool, target), ("  its fork", whole, plain_whole, "")]
        read_bytes = bytes_read_by_a_rerun()
    harness.show(
        ["Work", "Observed", "Not", "Ratio", "Target"],
        [[name, f"{a:.3g}", f"{b:.3g}", f"{a / b:.2f}x", target] for name, a, b, target in rows],
    )
    print(f"A rerun over 10 GB read {read_bytes / 1e6:.0f} MB in all, with its processes' code.")


if __name__ == "__main__":
    main()
