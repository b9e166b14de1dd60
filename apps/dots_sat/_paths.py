"""The tree of guiding paths. Its open leaves and its closed parts cover the space exactly once.

A guiding path is the literals from the root to a node (Zhang, Bonacina and Hsiang's PSATO). Closed
parts are forgotten, so the tree stays as small as the search's frontier.
"""

from typing import NamedTuple

from dots_sat._formula import Clause

Path = tuple[int, ...]


class Split(NamedTuple):
    path: Path
    literal: int


class Closed(NamedTuple):
    path: Path
    core: Clause  # The literals of the path that contradict the formula by themselves.
    blamed: Clause = ()  # Or together with these assumptions.


class Paths:
    def __init__(self) -> None:
        self.open: dict[Path, None] = {(): None}
        self._splits: dict[Path, int] = {}

    def open_share(self) -> float:
        return sum(0.5 ** len(path) for path in self.open)

    def apply(self, step: Split | Closed) -> list[Clause]:
        """Returns clauses that record what was closed. Each follows by unit propagation.

        A step on a path that another's core has closed meanwhile changes nothing.
        """
        if isinstance(step, Split):
            if step.path in self.open:
                del self.open[step.path]
                self._splits[step.path] = step.literal
                self.open[(*step.path, step.literal)] = self.open[(*step.path, -step.literal)] = (
                    None
                )
            return []
        lemmas = [negated(step.core)]
        core = set(step.core)
        for path in [path for path in self.open if core.issubset(path)]:
            if path in self.open:
                depth = max((path.index(literal) + 1 for literal in core), default=0)
                lemmas += self._close(path[:depth])
        return lemmas

    def _close(self, path: Path) -> list[Clause]:
        below = [path]
        while below:
            node = below.pop()
            self.open.pop(node, None)
            if literal := self._splits.pop(node, 0):
                below += [(*node, literal), (*node, -literal)]
        lemmas = [negated(path)]
        while path and not self._has((*path[:-1], -path[-1])):
            path = path[:-1]
            del self._splits[path]
            lemmas.append(negated(path))
        return lemmas

    def _has(self, path: Path) -> bool:
        return path in self.open or path in self._splits


def negated(literals: Clause) -> Clause:
    return tuple(-literal for literal in literals)
