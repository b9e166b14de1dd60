"""A random nested program, and the answer that it must give."""

from dataclasses import dataclass

from dots._protocol import messages as m

MEMBER = 255  # In place of a node's number, for a gang's member.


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


class Workload:
    def __init__(self, random):
        count = random.randint(3, 9)
        self.nodes = []
        for n in range(count):
            children = tuple(random.choices(range(n), k=random.randint(0, 3))) if n else ()
            shares = 0.85, 0.2, 0.15, 0.25 * (not children), 0.1, 0.1, 0.06, 0.2, 0.1
            traits = [random.random() < each for each in shares]
            self.nodes.append(Node(children, random.choice([0, 0, 1, 3]), *traits))
        self.roots = (count - 1, *random.choices(range(count), k=random.randint(0, 3)))
        self._values = []
        for n, node in enumerate(self.nodes):
            self._values.append(self.combine(n, [self._values[each] for each in node.children]))

    def value(self, n):
        return self._values[n]

    def combine(self, n, children):
        node = self.nodes[n]
        return (n + 7 * node.steps + (0 if node.races else 31 * sum(children))) % 251

    def call(self, n):
        node = self.nodes[n]
        return _call(
            n,
            shared=node.shared,
            retries=10**6 if node.flaky else 0,
            timeout_s=60.0 if node.flaky else None,
            resources=(("gpu", 1.0),) if node.gpu else (),
            cores=1 + node.wide,
        )

    def member(self, gang, rank):
        return _call(MEMBER, shared=False, gang_rank=m.GangRank(gang, rank, 2))


def _call(n, **options):
    key, arguments = bytes([n]) * 16, m.Value(bytes([n]))
    return m.Call(
        uid=key, key=key, scope=key, function=f"f{n % 3}", code_id=key, code=m.Value(b""),
        arguments=arguments, **options,
    )  # fmt: skip
