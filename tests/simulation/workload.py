"""A random nested program, and the answer that it must give."""

from dataclasses import dataclass

from dots._protocol import messages as m

MEMBER = 255  # In place of a node's number, for a gang's member.
POLICY = m.Policy(2, "6/s", 6, 1.0, (), 0.01)


@dataclass(frozen=True)
class Node:
    children: tuple[int, ...]
    steps: int  # Each ends in an explicit checkpoint.
    shared: bool
    races: bool  # It cancels its other children when the first has finished.
    flaky: bool  # It may raise or time out while faults last, and has retries.
    gpu: bool
    large: bool  # Its result has a blob.
    talks: bool  # On a channel.
    gang: bool  # It also forks a gang of two.
    reads: bool  # Its result has facts, which a slot must check.
    wide: bool  # It needs two cores.
    links: bool  # It forks its children as linked calls, where it can.
    light: bool = False  # It takes no core.
    limited: bool = False  # By POLICY.

    def only_computes(self):
        traces = self.children, self.steps, self.large, self.talks, self.gang, self.reads
        return not (any(traces) or self.light or self.limited)


class Workload:
    def __init__(self, random):
        count = random.randint(3, 12)
        self.nodes, self._templates, leaves = [], {}, random.randrange(count - 1)
        for n in range(count):
            children = tuple(random.choices(range(n), k=random.randint(0, 3))) if n > leaves else ()
            if n > leaves > 0:
                children += tuple(random.choices(range(leaves), k=random.choice([0, 0, 5])))
            shares = 0.85, 0.2, 0.15, 0.25 * (not children), 0.1, 0.1, 0.06, 0.2, 0.1, 0.3
            traits = [random.random() < each for each in (*shares, 0.15, 0.15)]
            steps = random.choice([0, 0, 1, 3])
            if n < leaves and random.random() < 0.7:
                traits[1:], steps = [False] * len(traits[1:]), 0
            self.nodes.append(Node(children, steps, *traits))
        self.roots = (count - 1, *random.choices(range(count), k=random.choice([0, 1, 3, 8])))
        self._values = []
        for n, node in enumerate(self.nodes):
            self._values.append(self.combine(n, [self._values[each] for each in node.children]))

    def value(self, n):
        return self._values[n]

    def combine(self, n, children):
        node = self.nodes[n]
        return (n + 7 * node.steps + (0 if node.races else 31 * sum(children))) % 251

    def template(self, n):
        """Nodes with equal options have one template, so that their calls can share a chunk."""
        node = self.nodes[n]
        options = {
            "recordable": node.shared,
            "chunkable": not (node.flaky or node.gpu or node.wide),
            "retries": 10**6 if node.flaky else 0,
            "timeout_s": 60.0 if node.flaky else None,
            "resources": (("gpu", 1.0),) if node.gpu and not node.light else (),
            "cores": 0 if node.light else 1 + node.wide,
            "policy": POLICY if node.limited else None,
        }
        return self._templates.setdefault(repr(options), template(**options))


def template(**options):
    return m.Template(f"f{options.get('cores', 0)}", b"", bytes(16), m.Value(b""), **options)


def call(n, token, **more):
    """The token tells one fork from all others."""
    return m.Call(0, bytes([n]) * 16, bytes([n]) + token, **more)
