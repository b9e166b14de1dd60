"""A formula with cubes, of which one must hold, as a plain formula.

New variables spell a cube's number in binary, and the search splits at those first. So each cube
becomes a guiding path, which is split further if it is hard.
"""

from dots_sat._formula import Formula, flatten

Cubes = list[list[int]]


def encode(formula: Formula, cubes: Cubes) -> tuple[Formula, list[int]]:
    """Also gives the variables of the number, from its highest bit."""
    first, width = formula.variables + 1, max(0, len(cubes) - 1).bit_length()
    bits, clauses = list(range(first, first + width)), []
    for number in range(2**width):
        other = [-bit if number >> (width - 1 - at) & 1 else bit for at, bit in enumerate(bits)]
        if number < len(cubes):
            chosen = first + width + number
            clauses += [(*other, chosen), *((-chosen, literal) for literal in cubes[number])]
        else:
            clauses.append(tuple(other))
    return formula.with_clauses(flatten(clauses)), bits


def still_open(cubes: Cubes, variables: int, bits: list[int], paths: Cubes) -> Cubes:
    """What the open paths leave of the cubes, in the formula's own variables."""
    found: dict[tuple[int, ...], None] = {}
    for path in paths:
        start = sum(1 << (len(bits) - 1 - at) for at, x in enumerate(path[: len(bits)]) if x > 0)
        own = [literal for literal in path if abs(literal) <= variables]
        for cube in cubes[start : start + 2 ** max(0, len(bits) - len(path))]:
            found[tuple(dict.fromkeys([*cube, *own]))] = None
    return list(map(list, found))
