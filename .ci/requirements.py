"""Prints what DOTS needs to run."""

from configparser import ConfigParser
from pathlib import Path

settings = ConfigParser()
settings.read(Path(__file__).parents[1] / "setup.cfg")
print(settings["options"]["install_requires"].strip())
