"""Counts the solutions of N queens: `python queens.py 12`. Kill it, and it carries on."""

import sys

import dots

N = int(sys.argv[1]) if len(sys.argv) > 1 else 10


def is_safe(column: int, placed: tuple[int, ...]) -> bool:
    return all(abs(column - x) not in (0, len(placed) - row) for row, x in enumerate(placed))


@dots.fork  # At every node. DOTS chooses which forks become threads.
def queens(placed: tuple[int, ...]) -> int:
    if len(placed) == N:
        return 1
    return sum(dots.join([queens((*placed, x)) for x in range(N) if is_safe(x, placed)]))


print(dots.join(queens(())))
