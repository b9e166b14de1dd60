"""`dots-worker launch ssh`, to a real sshd in a network namespace. It needs root."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import harness

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import servers

GB = 10**9
RELAY = Path(__file__).with_name("delayed_link.py").absolute()
DELAYED = f"-oProxyCommand={sys.executable} {RELAY} %h %p 0.025"
TIMED = """
import time, dots
dots.join(dots.fork(time.time, checkpoint=False)())
{}
began_at = time.perf_counter()
{}
print(time.perf_counter() - began_at)
"""
READS_INPUT = """
@dots.fork
def read(n):
    with open("input", "rb") as file:
        while file.read(2**20):
            pass
"""
READS_FOLDER = """
import glob
read = dots.fork(lambda n: [open(each).read() for each in glob.glob(f"data/{n}/*")])
"""


class Site:
    def __init__(self, server: servers.Server, python: Path, folder: Path) -> None:
        self.server, self.folder, self._python = server, folder, (*server.on_laptop, python)
        self._options = {
            "cwd": folder,
            "env": harness.environment(str(folder.parent)),
            "text": True,
        }
        self.fetched = ""

    @contextlib.contextmanager
    def launched(self, *options: str) -> Iterator[None]:
        command = "-m", "dots._worker", "launch", "ssh", "-F", self.server.config, *options, "lab"
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen([*self._python, *command], **output, **self._options) as launch:
            try:
                next(line for line in launch.stdout if "Run a program" in line)
                yield
            finally:
                launch.send_signal(signal.SIGTERM)
                self.fetched = re.search("fetched (.*) of", launch.stdout.read())[1]

    def timed(self, before: str, work: str) -> float:
        (self.folder / "app.py").write_text(TIMED.format(before, work))
        return float(subprocess.check_output([*self._python, "app.py"], **self._options))


def start(site: Site) -> dict[str, float]:
    figures = {}
    for name, options in ("no delay", ()), ("50 ms", (DELAYED,)):
        began_at = time.perf_counter()
        with site.launched(*options):
            site.timed("", "")
            figures[f"A first result, with {name} (s; target 3)"] = time.perf_counter() - began_at
    return figures


def busy(site: Site) -> dict[str, float]:
    slots, before = 16, "@dots.fork\ndef wait(n): time.sleep(0.05)"
    with site.launched(DELAYED, f"--slots={slots}"):
        wall_s = site.timed(before, "dots.join([wait(n) for n in range(10_000)])")
    return {"10,000 threads of 50 ms, over 50 ms (% busy; target 90)": 100 * 500 / slots / wall_s}


def large_input(site: Site) -> dict[str, float]:
    with open(site.folder / "input", "wb") as file:
        file.writelines(os.urandom(GB // 100) for _ in range(100))
    os.sync()
    began_at = time.perf_counter()
    subprocess.check_call(
        [*site.server.on_laptop, "scp", "-qF", site.server.config, site.folder / "input", "lab:"]
    )
    scp_s = time.perf_counter() - began_at
    (site.server.home / "input").unlink()
    before = READS_INPUT
    with site.launched():
        first_s = site.timed(before, "dots.join(read(0))")
        site.timed(before, "dots.join([read(n) for n in range(1, 5)])")
    assert site.fetched == "953.7 MB", site.fetched
    return {
        "1 GB by scp (s)": scp_s,
        "1 GB, read by a thread (s)": first_s,
        "Over scp (target 1.5)": first_s / scp_s,
    }


def rerun(site: Site) -> dict[str, float]:
    for part in range(100):
        (folder := site.folder / f"data/{part}").mkdir(parents=True)
        for number in range(1000):
            (folder / str(number)).write_text(f"{part} {number}")
    before = READS_FOLDER
    work = "dots.join([read(n) for n in range(100)])"
    site.timed(before, work)  # On the laptop alone.
    with site.launched(DELAYED):
        rerun_s = site.timed(before, work)
    assert site.fetched == "0 B", site.fetched
    return {"A rerun over 100,000 files and 50 ms, which sends none (s)": rerun_s}


def main() -> None:
    parts = {each.__name__: each for each in (start, busy, large_input, rerun)}
    options = harness.parse_options(__doc__, parts)
    with servers.bare_server() as server, server.running(), tempfile.TemporaryDirectory() as home:
        python = servers.small_environment(Path(home, "environment")) / "python"

        def measure(name: str) -> dict[str, float]:
            with tempfile.TemporaryDirectory(dir=home) as folder:
                return parts[name](Site(server, python, Path(folder)))

        measure("start")  # It builds the environment.
        found = harness.medians(options.parts, measure, options.rounds)
    harness.show(
        ["Over SSH", "Figure"],
        [(x, f"{y:.2f}") for each in found.values() for x, y in each.items()],
    )


if __name__ == "__main__":
    main()
