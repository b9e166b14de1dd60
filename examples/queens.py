"""Counts the solutions of N queens: `python queens.py 12`. Kill it, and it carries on."""

import sys

import dots

N = int(sys.argv[1]) if len(sys.argv) > 1 else 10
FORKED_ROWS = 2  # Below this, a thread does the rest itself.


def moves(columns: int, left: int, right: int) -> list[tuple[int, int, int]]:
    """Each argument is a bit mask of the squares in this row that are under attack."""
    free = [1 << n for n in range(N) if not (columns | left | right) >> n & 1]
    return [(columns | bit, (left | bit) << 1, (right | bit) >> 1) for bit in free]


def count(columns: int, left: int, right: int) -> int:
    if columns.bit_count() == N:
        return 1
    return sum(count(*move) for move in moves(columns, left, right))


@dots.fork
def queens(columns: int, left: int, right: int) -> int:
    if columns.bit_count() >= min(FORKED_ROWS, N):
        return count(columns, left, right)
    return sum(dots.join([queens(*move) for move in moves(columns, left, right)]))


print(dots.join(queens(0, 0, 0)))
