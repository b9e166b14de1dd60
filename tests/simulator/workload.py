"""A random nested program, and the answer that it must give."""

from dataclasses import dataclass

from dots._protocol import messages as m


@dataclass(frozen=True)
class Node:
    children: tuple[int, ...]
    shared: bool
    steps: int  # Each ends in an explicit checkpoint.
    races: bool  # It cancels its other children when the first has finished.
    flaky: bool  # It may raise or time out while faults last, and has retries.
    gpu: bool


class Workload:
    def __init__(self, random):
        count = random.randint(3, 9)
        self.nodes = []
        for n in range(count):
            children = tuple(random.choices(range(n), k=random.randint(0, 3))) if n else ()
            shared, races, flaky, gpu = (random.random() < p for p in (0.85, 0.2, 0.15, 0.25))
            steps = random.choice([0, 0, 1, 3])
            self.nodes.append(Node(children, shared, steps, races, flaky, gpu and not children))
        self.roots = (count - 1, *random.choices(range(count), k=random.randint(0, 3)))

    def value(self, n, children=None):
        node = self.nodes[n]
        if children is None:
            children = [self.value(child) for child in node.children]
        return (n + 7 * node.steps + (0 if node.races else 31 * sum(children))) % 251

    def call(self, n, parent_scope, index):
        node, key = self.nodes[n], bytes([n]) * 16
        scope = key if node.shared else bytes([n, index, 255]) + parent_scope[:13]
        return m.Call(
            *(scope, key, scope, f"f{n % 3}", key, m.Value(b""), m.Value(bytes([n]))),
            shared=node.shared,
            retries=10**6 if node.flaky else 0,
            timeout_s=60.0 if node.flaky else None,
            resources=(("gpu", 1.0),) if node.gpu else (),
        )
