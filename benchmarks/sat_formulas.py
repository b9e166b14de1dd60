"""Generated formulas of four families. Those in LONG take Kissat about 20 to 70 seconds."""

import itertools
import random
from collections.abc import Callable

Clauses = list[list[int]]
Bits = list[int]  # From the lowest.


class Circuit:
    def __init__(self) -> None:
        self._numbers = itertools.count(2)
        self.clauses, self.false = [[-1]], 1

    def inputs(self, width: int) -> Bits:
        return [next(self._numbers) for _ in range(width)]

    def both(self, a: int, b: int) -> int:
        out = next(self._numbers)
        self.clauses += [[-out, a], [-out, b], [out, -a, -b]]
        return out

    def differ(self, a: int, b: int) -> int:
        out = next(self._numbers)
        self.clauses += [[-out, a, b], [-out, -a, -b], [out, -a, b], [out, a, -b]]
        return out

    def add(self, one: Bits, other: Bits) -> Bits:
        total, carry = [], self.false
        for a, b in itertools.zip_longest(one, other, fillvalue=self.false):
            total.append(self.differ(half := self.differ(a, b), carry))
            carry = -self.both(-self.both(a, b), -self.both(half, carry))
        return [*total, carry]

    def multiply(self, one: Bits, other: Bits) -> Bits:
        product = [self.both(a, other[0]) for a in one]
        for shift, b in enumerate(other[1:], 1):
            product[shift:] = self.add(product[shift:], [self.both(a, b) for a in one])
        return product

    def miter(self, one: Bits, other: Bits) -> Clauses:
        """Satisfiable only if the two can differ, in the bits that both have."""
        differences = [self.differ(a, b) for a, b in zip(one, other, strict=False)]
        return [*self.clauses, differences]


def commuting(width: int, other_width: int) -> Clauses:
    circuit = Circuit()
    a, b = circuit.inputs(width), circuit.inputs(other_width)
    return circuit.miter(circuit.multiply(a, b), circuit.multiply(b, a))


def distributing(width: int, other_width: int) -> Clauses:
    circuit = Circuit()
    a, b, c = circuit.inputs(width), circuit.inputs(other_width), circuit.inputs(other_width)
    apart = circuit.add(circuit.multiply(a, b), circuit.multiply(a, c))
    return circuit.miter(circuit.multiply(a, circuit.add(b, c)), apart)


def factoring(number: int) -> Clauses:
    """Into two factors of about half its bits."""
    circuit, width = Circuit(), number.bit_length() // 2 + 1
    product = circuit.multiply(circuit.inputs(width), circuit.inputs(width))
    return circuit.clauses + [[x if number >> n & 1 else -x] for n, x in enumerate(product)]


def colouring(nodes: int, edges: int, colours: int) -> Clauses:
    pairs = random.Random(1).sample(list(itertools.combinations(range(nodes), 2)), edges)
    some = [[node * colours + each + 1 for each in range(colours)] for node in range(nodes)]
    return some + [[-x, -y] for a, b in pairs for x, y in zip(some[a], some[b], strict=True)]


def random_sat(variables: int, clauses: int, length: int = 3) -> Clauses:
    chance, names = random.Random(1), range(1, variables + 1)
    return [
        [each * chance.choice((1, -1)) for each in chance.sample(names, length)]
        for _ in range(clauses)
    ]


# All are unsatisfiable, since the time to a model is mostly luck.
LONG: dict[str, Callable[[], Clauses]] = {
    "a*b = b*a, 9 by 9 bits": lambda: commuting(9, 9),
    "a*(b+c) = a*b+a*c, 7 by 6 bits": lambda: distributing(7, 6),
    "factoring a 41-bit prime": lambda: factoring(1649267441681),
    "factoring a 42-bit prime": lambda: factoring(3298534883417),
    "4 colours, 200 nodes": lambda: colouring(200, 980, 4),
    "5 colours, 120 nodes": lambda: colouring(120, 885, 5),
    "random 3-SAT, 316 variables": lambda: random_sat(316, 1440),
    "random 4-SAT, 110 variables": lambda: random_sat(110, 1160, 4),
}
