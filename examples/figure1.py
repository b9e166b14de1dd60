"""Figure 1 of "Dependable High Performance Computing on a Parallel Sysplex Cluster"."""

from dots import dots_do_cp, dots_fork, dots_init_cpobj, dots_join, dots_reg_cpobj


def func1(n: int) -> int:
    return sum(range(n))


def func2(n: int) -> list[int]:
    squares: list[int] = []
    dots_reg_cpobj(squares)
    dots_init_cpobj(squares, [])
    while len(squares) < n:
        squares.append(len(squares) ** 2)
        dots_do_cp()
    return squares


dots_fork(func1, 100)
dots_fork(func2, 5)
result1 = dots_join(func1)
result2 = dots_join(func2)
print(result1, result2)
