"""Sorts what a library's two programs have recorded into faults and the rest, and words it."""

import collections
import re
from typing import NamedTuple

from system.libraries.program.observing import difference

HEADING = (
    f"{'library':24}{'':6}objects errors settings | faulty refused unsteady unusable | seconds"
)
APART = "refused", "unsteady", "unusable"


class Run(NamedTuple):
    records: list
    status: int
    stderr: str


def _short(text, width):
    return " ".join(text.strip().replace("\n", "; ").split())[-width:]


class Verdict:
    """A subject that is not faulty has passed, or is counted apart for one of these reasons:

    - refused: DOTS says that it cannot send it, and plain pickle cannot either;
    - unsteady: it is not the same in two plain runs, so its key need not be;
    - unusable: plain Python cannot make it. For a line of the catalogue, that is a fault.

    The faults that the catalogue lists are in `known`, and one of them that passes is a fault.
    """

    def __init__(self, name, subjects, runs, seconds, listed=()):
        self.name, self.subjects, self.seconds = name, subjects, seconds
        self.faults = collections.defaultdict(dict)  # By subject and check, each with its cause.
        self.apart = {reason: {} for reason in APART}
        self.remarks = [x for x in runs[1].stderr.splitlines() if x.lower().startswith("dots:")]
        seen = [{n: x for n, _, outcome, x in run.records if outcome == "seen"} for run in runs]
        hidden = {n: self._compare(n, seen[0][n], seen[1][n]) for n in seen[0] if n in seen[1]}
        failed = set()
        for run in runs:
            for n, check, outcome, detail in run.records:
                if run is runs[1] and self._is_moot(n, check, failed):
                    continue
                if outcome in ("fault", "refused"):
                    failed.add((n, check))
                if outcome == "fault":
                    self.faults[n][check] = detail + hidden.get(n, "") * check.startswith("key")
                elif outcome in APART:
                    self.apart[outcome][n] = detail
                if outcome == "unusable" and not subjects[n].owner:
                    self.faults[n]["catalogue"] = detail
            self._check_ending(run)
        self._check_warnings(runs[0].stderr)
        if not subjects:
            self.faults[None]["catalogue"] = "no example was found; give the library an entry"
        self.known = collections.defaultdict(dict)
        for line in listed:
            self._expect(line)

    def _expect(self, line):
        checks, _, start = line.partition(" <- ")
        named = [
            n
            for n, (_, source, owner) in enumerate(self.subjects)
            if (owner == start if owner else source.startswith(start))
        ]
        for check in checks.split(", "):
            failing = [n for n in named if check in self.faults.get(n, ())]
            if not failing:
                self.faults[None][f"{check} of {start}"] = "is listed as a fault, but did not fail"
            for n in failing:
                self.known[n][check] = self.faults[n].pop(check)
                if not self.faults[n]:
                    del self.faults[n]

    def _compare(self, n, first, second):
        """Notes an unsteady object. Of another, returns what differs in private, as a lead."""
        drawn = " generator", " contents"
        numbers = [{k: v for k, v in x[1].items() if k.endswith(drawn)} for x in (first, second)]
        if cause := difference(first[0], second[0]) or difference(*numbers):
            self.apart["unsteady"][n] = cause
        private = difference(first[1], second[1])
        return private and f"; plain runs differ at {private}"

    def _is_moot(self, n, check, failed):
        """Whether a check of the second program follows from what is known already."""
        return n in self.apart["unsteady"] or (n, check.removeprefix("key of ")) in failed

    def _check_warnings(self, stderr):
        """The first program makes no setting, so a warning that names one there is false."""
        for warning in dict.fromkeys(re.findall("ReuseWarning: (.*)", stderr)):
            for call in re.findall(r"(\w+\()\)", warning):
                for n, (kind, source, _) in enumerate(self.subjects):
                    if kind == "setting" and call in source:
                        self.faults[n]["false warning"] = "it is named though it was never made"

    def _check_ending(self, run):
        last = run.records[-1] if run.records else [None] * 3
        if last[2] != "finished" or run.status:
            cause = f"ended or hung, with status {run.status}: {_short(run.stderr, 400)}"
            self.faults[last[0]]["program"] = cause

    def row(self):
        kinds = collections.Counter(each.kind for each in self.subjects)
        refused, unsteady, unusable = (len(self.apart[reason]) for reason in APART)
        outcome = "FAIL" if self.faults else "known" if self.known else "ok"
        faulty = len(self.faults.keys() | self.known.keys())
        return (
            f"{self.name:24}{outcome:6}{kinds['object']:7}"
            f"{kinds['error']:7}{kinds['setting']:9} |{faulty:7}{refused:8}{unsteady:9}"
            f"{unusable:9} |{self.seconds:8.0f}"
        )

    def _source(self, n):
        if n is None:
            return "the whole script"
        _, source, owner = self.subjects[n]
        return f"{owner}: {_short(source, 160)}" if owner else source[:200]

    def details(self, everything=False):
        """The sources that fail alike, and below them each cause with the checks that it fails."""
        groups = collections.defaultdict(list)
        for n, checks in self.faults.items():
            causes = collections.defaultdict(list)
            for check, cause in checks.items():
                causes[" ".join(cause.split())].append(check)
            groups[tuple(f"{', '.join(x)}: {cause}" for cause, x in causes.items())].append(n)
        for n, checks in self.known.items():
            groups[(f"(known) {', '.join(checks)}",)].append(n)
        for reason in APART if everything else ():
            for n, cause in self.apart[reason].items():
                groups[(f"({reason}) {' '.join(cause.split())}",)].append(n)
        lines = []
        for causes, numbers in groups.items():
            shown = numbers if everything else numbers[:3]
            lines += [f"{self.name}: {self._source(n)}" for n in shown]
            lines += [f"{self.name}: and {len(numbers) - len(shown)} more"] * (shown != numbers)
            lines += [f"    {cause}" for cause in causes]
        if any("key of argument" in checks for checks in self.faults.values()):
            lines += [f"{self.name}: stderr: {each[:300]}" for each in self.remarks[:3]]
        return "\n".join(lines)
