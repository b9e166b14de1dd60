"""Tries libraries on DOTS, and prints a table and the cause of each fault."""

import argparse
import contextlib
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import Project, can_isolate
from system.libraries.catalogue import CATALOGUE, find
from system.libraries.running import try_library
from system.libraries.verdicts import HEADING


def _try(name, keep):
    with contextlib.ExitStack() as stack:
        root = Path(keep or stack.enter_context(tempfile.TemporaryDirectory()), name).resolve()
        root.mkdir(parents=True)
        project = stack.enter_context(contextlib.closing(Project(root)))
        return try_library(project, find(name))


def main():
    parser = argparse.ArgumentParser("python -m system.libraries", description=__doc__)
    parser.add_argument("names", nargs="*", help="installed libraries; by default the catalogue's")
    parser.add_argument("-j", "--jobs", type=int, default=2, help="libraries to try at once")
    parser.add_argument("-v", "--verbose", action="store_true", help="list what is counted apart")
    parser.add_argument("--keep", metavar="DIR", help="a new folder for the scripts and their logs")
    options = parser.parse_args()
    if not can_isolate():
        sys.exit("examples may use the network, and `unshare --net` cannot shut it out here")

    print(HEADING)
    verdicts = []
    with ThreadPoolExecutor(options.jobs) as pool:
        for verdict in pool.map(lambda name: _try(name, options.keep), options.names or CATALOGUE):
            print(verdict.row(), flush=True)
            verdicts.append(verdict)
    for details in filter(None, (each.details(options.verbose) for each in verdicts)):
        print(f"\n{details}")
    passed = sum(not (each.faults or each.known) for each in verdicts)
    known = sum(bool(each.known) and not each.faults for each in verdicts)
    print(f"\n{passed} of {len(verdicts)} libraries pass, and {known} have only known faults")
    sys.exit(passed + known != len(verdicts))


main()
