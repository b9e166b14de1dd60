"""The program that wrote tools-3, where MODE was "old", and the run failed at its end."""

import os
import subprocess

import dots


@dots.fork
def ask():
    return subprocess.getoutput("printenv MODE")


print(dots.join(ask()))
assert os.environ["MODE"] != "old"
