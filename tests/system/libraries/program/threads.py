"""The forked functions. None that is reused takes a label, so only the object sets keys apart."""

import os

from observing import observe

import dots


class Interrupted(Exception):
    pass


def count_call():
    with open(os.path.join(os.environ["MARKS"], "calls"), "a") as file:
        file.write(".")


@dots.fork
def as_argument(x, use):
    count_call()
    return observe(x, use)


@dots.fork
def as_result(x):
    return x


@dots.fork
def in_an_error(x):
    raise Interrupted(x)


@dots.fork(ignore_args=["x"])  # Whether `x` keeps its key is another check.
def as_checkpoint(number, x, use):
    state = dots.state({})
    if state:
        return observe(state["x"], use)
    state["x"] = x
    dots.checkpoint()
    raise Interrupted


def run_example(source):
    exec(source, {"__name__": "__main__"})
