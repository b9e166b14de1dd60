"""What an open dashboard costs the Commander, during a million small threads."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

import harness

PROGRAM = "import dots, sys; print(sum(dots.fork(lambda n: n).map(range(int(sys.argv[1])))))"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1_000_000)
    threads = parser.parse_args().threads
    command = Path(sys.executable).with_name("dots-commander"), "start", "--slots", "2"
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with tempfile.TemporaryDirectory() as folder:
        where = {"cwd": folder, "env": harness.environment(folder), "stdout": subprocess.PIPE}
        with psutil.Popen(command, **where, text=True) as commander:
            commander.stdout.readline()
            address = re.search(r"http\S+", commander.stdout.readline())[0].replace(
                "?", "view?job=latest&"
            )

            def view() -> float:
                start = time.perf_counter()
                with fetch(address) as response:
                    response.read()
                return time.perf_counter() - start

            def used_s() -> float:
                return sum(commander.cpu_times()[:2])

            view()
            program = psutil.Popen([sys.executable, "-c", PROGRAM, str(threads)], **where)
            waits, before_s, start = [], used_s(), time.perf_counter()
            while program.poll() is None:  # As the page does.
                time.sleep(1)
                waits.append(view())
                if len(waits) == 10:
                    # With the program frozen, the Commander's time goes to views of a live job.
                    program.suspend()
                    time.sleep(1)
                    paused_s, paused_at = used_s(), time.perf_counter()
                    for _ in range(500):
                        view()
                    view_s = (used_s() - paused_s) / 500
                    before_s += 500 * view_s
                    start += time.perf_counter() - paused_at + 1
                    program.resume()
            busy_s, wall_s = used_s() - before_s, time.perf_counter() - start
            assert int(program.stdout.read()) == threads * (threads - 1) // 2
            commander.terminate()
    print(f"{threads:,} threads took {wall_s:.0f} s, and {busy_s:.0f} s of the Commander's time.")
    print(
        f"A view takes {1000 * view_s:.1f} ms of that: {len(waits) * view_s / busy_s:.2%} in all."
    )
    print(f"It arrived in a median {1000 * statistics.median(waits):.0f} ms,", end=" ")
    print(f"and at worst {1000 * max(waits):.0f} ms. Target: under 3%.")


if __name__ == "__main__":
    main()
