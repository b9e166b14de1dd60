"""Prints what DOTS needs to run, or what the extra that is named adds."""

import sys
from configparser import ConfigParser
from pathlib import Path

settings = ConfigParser()
settings.read(Path(__file__).parents[1] / "setup.cfg")
if extra := sys.argv[1:]:
    print(settings["options.extras_require"][extra[0]].strip())
else:
    print(settings["options"]["install_requires"].strip())
