"""Prints what DOTS needs to run, with what the extras that are named add."""

import sys
from configparser import ConfigParser
from pathlib import Path

settings = ConfigParser()
settings.read(Path(__file__).parents[1] / "setup.cfg")
extras = [settings["options.extras_require"][name] for name in sys.argv[1:]]
lines = "\n".join([settings["options"]["install_requires"], *extras]).splitlines()
print(*sorted(set(filter(None, lines))), sep="\n")
