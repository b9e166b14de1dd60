"""Large values between workers, latency beside one, failover, many slots and many parents.

All runs on loopback. Workers are kept from the state folder, so they act as on other hosts.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

import harness

HERE, BIN = Path(__file__).parent.absolute(), Path(sys.executable).parent
CASES = HERE / "cluster_cases.py"


class Site:
    def __init__(self, folder: str, stack: contextlib.ExitStack) -> None:
        self.folder, self._stack = Path(folder), stack
        self._env = harness.environment(folder) | {"DOTS_ACCESS": f"{folder}/.dots"}

    def start(self, *command: object) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=self._env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.send_signal, 2)
        return process

    def commander(self, *options: object, until: str = "dots-worker join") -> subprocess.Popen[str]:
        read_until(process := self.start(BIN / "dots-commander", "start", *options), until)
        return process

    def far_workers(self, count: int) -> None:
        (self.folder / ".dots" / "blobs" / "token").unlink()
        join = BIN / "dots-worker", "join", "--slots", 1, "--resource"
        for each in [self.start(*join, f"w{n}=9") for n in range(count)]:
            read_until(each, "joined")

    def figures(self, *arguments: object) -> dict[str, float]:
        return figures_of(self.start(sys.executable, *arguments))


def read_until(process: subprocess.Popen[str], words: str) -> str:
    assert process.stdout is not None
    lines = []
    while words not in (line := process.stdout.readline()):
        lines.append(line)
        assert line, "".join(lines)
    return line


def figures_of(process: subprocess.Popen[str]) -> dict[str, float]:
    return json.loads(read_until(process, '{"'))  # type: ignore[no-any-return]


@contextlib.contextmanager
def site() -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        yield Site(folder, stack)


def transfer() -> dict[str, float]:
    with site() as here:
        here.commander(), here.far_workers(2)
        return here.figures(CASES, "plain_copy") | here.figures(CASES, "transfer")


def spread() -> dict[str, float]:
    with site() as here:
        commander = here.commander()
        here.far_workers(8)
        return here.figures(CASES, "spread", commander.pid)


def latency() -> dict[str, float]:
    return harness.run_fresh(CASES, "latency")


def parents() -> dict[str, float]:
    return harness.run_fresh(CASES, "parents")


def slots(count: int, seconds: float) -> dict[str, float]:
    with site() as here:
        commander = psutil.Process(here.commander().pid)
        return here.figures(HERE / "many_slots.py", count, seconds, commander.pid)


def await_rounds(log: Path) -> None:
    log.touch()
    wanted = log.read_text().count("\n") + 35
    while log.read_text().count("\n") < wanted:
        time.sleep(0.01)


def failover(url: str, kills: int) -> dict[str, float]:
    with site() as here:
        leader = here.commander("--db", url, "--listen", "127.0.0.1:7421")
        read_until(here.start(BIN / "dots-worker", "join", "--slots", 2), "joined")
        program, times = here.start(sys.executable, CASES, "load"), []
        for kill in range(kills):
            listen = "--listen", f"127.0.0.1:{7420 + kill % 2}"
            standby = here.commander("--standby", *listen, until="Standing by")
            await_rounds(here.folder / "runs")
            leader.kill(), times.append(time.time())
            read_until(leader := standby, "dots-worker join")
        await_rounds(here.folder / "runs")
        (here.folder / "part").write_text(json.dumps(times))
        os.rename(here.folder / "part", here.folder / "kills")
        return figures_of(program)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["transfer", "spread", "latency", "parents", "slots"]
    parser.add_argument("--cases", nargs="*", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--slots", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=2.0, help="Of those slots' threads.")
    parser.add_argument("--db", metavar="URL", help="An empty database, to measure failover too.")
    options = parser.parse_args()

    def measure(name: str) -> dict[str, float]:
        return globals()[name](*(options.slots, options.seconds) if name == "slots" else ())  # type: ignore[no-any-return]

    found = harness.medians(options.cases, measure, options.rounds)
    if options.db:
        found["failover"] = failover(options.db, kills=50)
    rows = [[name, key, f"{x:.3g}"] for name, its in found.items() for key, x in its.items()]
    harness.show(["Case", "Figure", "Value"], rows)


if __name__ == "__main__":
    main()
