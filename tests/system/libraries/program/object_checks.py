"""Sends an object along each path. The second program should reuse and resume the first's work."""

import contextlib
import copy
import pickle
import re

import numpy as np
import threads
from changing import changed
from observing import difference, equal, observe
from recipes import build
from records import SECOND, calls, describe, join, judge, record

import dots


def _is_refusal(error):
    """What has been sent and then cannot be read was not refused."""
    if isinstance(error, dots.DotsError):
        is_unreadable = re.search("cannot (unpickle|load the code)", str(error))
        return not (is_unreadable or isinstance(error, dots.Crashed))
    return bool(re.search("pickl|cannot be sent|cannot send", describe(error), re.I))


def _compares_by_value(x, twin):
    """In a modelling language `==` makes a constraint, which may be true by chance."""
    try:
        return x is not twin and equal(x, twin) and equal(x, copy.deepcopy(x))
    except Exception:
        return False


class Trial:
    """`as_global(x, use)` forks a function that finds `x` in one of the script's globals."""

    def __init__(self, subject, source, names, as_global, use, change):
        self.subject, self.names, self.use, self.change = subject, names, use, change
        self.forks = {"argument": threads.as_argument, "global": as_global}
        self.x, self.twin = build(source, names), build(source, names)
        # The recipe began with a seed. If two programs differ here, it has seeded by the clock.
        self.drawn = {"NumPy's generator": str(np.random.get_state()[1][:4])}
        self.comparable = _compares_by_value(self.x, self.twin)
        observe(self.x, use)  # Looking may fill caches.
        self.plain = observe(self.x, use)
        self.pickled = self._after_pickle()

    def _after_pickle(self):
        """What is seen of the object after plain pickle, or `None` if that cannot send it."""
        with contextlib.suppress(Exception):
            return observe(pickle.loads(pickle.dumps(self.x)), self.use)

    def check(self, name, function, *arguments):
        try:
            cause = function(*arguments)
        except Exception as error:
            refused = _is_refusal(error) and self.pickled is None
            remark = " (plain pickle fails too)" * (self.pickled is None)
            record(self.subject, name, "refused" if refused else "fault", describe(error) + remark)
            return False
        judge(self.subject, name, cause)
        return not cause

    def compare(self, found):
        cause = difference(self.plain, found)
        return cause and cause + " (as with plain pickle)" * (found == self.pickled)

    def arrives(self, fork):
        before = calls()
        cause = self.compare(join(fork(self.x, self.use)))
        return cause and "took another object's result: " * (calls() == before) + cause

    def is_reused(self, fork):
        before = calls()
        join(fork(self.x, self.use))
        return "computed again in the second program" * (calls() != before)

    def returns(self):
        back = join(threads.as_result(self.x))
        unequal = self.comparable and not equal(self.x, back)
        return self.compare(observe(back, self.use)) or "no longer == the original" * unequal

    def is_raised(self):
        try:
            join(threads.in_an_error(self.x))
        except threads.Interrupted as error:
            return self.compare(observe(error.args[0], self.use))
        return "raised nothing"

    def resumes(self):
        try:
            return self.compare(join(threads.as_checkpoint(self.subject, self.x, self.use)))
        except threads.Interrupted:
            return "started again in the second program" * SECOND

    def shows_change(self, fork, place):
        before = calls()
        cause = difference(observe(self.x, self.use), join(fork(self.x, self.use)))
        stale = "the old result was reused: " * (calls() == before)
        return cause and f"after a change of {place}, {stale}{cause}"

    def check_changes(self, paths):
        with contextlib.ExitStack() as stack:
            if self.change:
                exec(self.change, {**self.names, "x": self.x})
            place = self.change or stack.enter_context(changed(self.x, self.twin, self.use))
            for path in paths if place else ():
                self.check(f"changed {path}", self.shows_change, self.forks[path], place)

    def run(self):
        """Both programs make the same copies and changes, since a library may number them."""
        if SECOND:
            arrived = []
            for path, fork in self.forks.items():
                self.check(f"key of {path}", self.is_reused, fork)
        else:
            arrived = [x for x, fork in self.forks.items() if self.check(x, self.arrives, fork)]
        self.check("result", self.returns)
        self.check("in an error", self.is_raised)
        self.check("checkpoint", self.resumes)
        self.check_changes(arrived)


def check_object(subject, source, names, as_global, use=None, change=""):
    record(subject, "", "started")
    try:
        trial = Trial(subject, source, names, as_global, use, change)
    except Exception as error:
        return record(subject, "", "unusable", describe(error))
    if cause := difference(trial.plain, observe(trial.x, use)):
        return record(subject, "", "unsteady", cause)
    record(subject, "", "seen", [trial.plain, observe(trial.x, private=True) | trial.drawn])
    return trial.run()
