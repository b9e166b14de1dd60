"""The program that wrote study-3, where data.txt held "old" and UNIT was "m"."""

import os
from pathlib import Path

import dots


@dots.fork
def size(name):
    print("computed size")
    return len(Path(name).read_text())


@dots.fork
def label(amount):
    print("computed label")
    return f"{amount} {os.environ['UNIT']}"


@dots.fork
def double(n):
    return 2 * n


@dots.fork
def total():
    state = dots.state({"sum": 0})
    if not state["sum"]:
        print("computed total")
        state["sum"] = dots.join(size("data.txt")) + 100
        dots.checkpoint()
    if os.path.exists("__pycache__/stop"):
        raise RuntimeError("stopped, with a checkpoint")
    return state["sum"]


print(dots.join(label(size("data.txt"))), sum(double.map(range(100))), dots.join(total()))
