"""Where a job's time goes: by function, and by place in the fork tree."""

from msgspec import Struct, field

_FUNCTIONS = _BRANCHES = 1000
_DEPTH = 40
_OTHERS = "(others)"


class Cost(Struct, gc=False):
    calls: int = 0  # That have ended, whether or not they failed.
    failed: int = 0
    reused: int = 0
    own_s: float = 0.0
    peak_bytes: int = 0

    def add(self, other: "Cost") -> None:
        self.calls += other.calls
        self.failed += other.failed
        self.reused += other.reused
        self.own_s += max(0.0, other.own_s)
        self.peak_bytes = max(self.peak_bytes, other.peak_bytes)


class Branch(Struct):
    """All the threads that one chain of functions leads to."""

    own_s: float = 0.0
    calls: int = 0
    below: dict[str, "Branch"] = {}


class Costs(Struct):
    functions: dict[str, Cost] = {}
    tree: Branch = field(default_factory=Branch)
    branches: int = 0

    def of(self, function: str) -> Cost:
        if (cost := self.functions.get(function)) is None:
            name = function if len(self.functions) < _FUNCTIONS else _OTHERS
            cost = self.functions.setdefault(name, Cost())
        return cost

    def branch(self, above: Branch | None, function: str, depth: int) -> Branch:
        """Where there is no room for another, the thread counts as part of its parent."""
        above = above or self.tree
        if (found := above.below.get(function)) is None:
            if depth > _DEPTH or self.branches >= _BRANCHES:
                return above
            found = above.below[function] = Branch()
            self.branches += 1
        return found

    def spend(self, function: str, branch: Branch | None, calls: int, own_s: float) -> Cost:
        cost, branch = self.of(function), branch or self.branch(None, function, 1)
        cost.calls += calls
        cost.own_s += own_s
        branch.calls += calls
        branch.own_s += own_s
        return cost

    def add(self, other: "Costs") -> None:
        """A time below 0, of an inline call that has not yet added its own, counts as none."""
        for function, cost in other.functions.items():
            self.of(function).add(cost)
        pairs = [(self.tree, other.tree)]
        for own, its in pairs:
            own.own_s += max(0.0, its.own_s)
            own.calls += its.calls
            pairs += [(self.branch(own, name, 1), each) for name, each in its.below.items()]
