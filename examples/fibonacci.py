"""Memoized recursion: equal forks share one result, so fib(80) takes 81 calls."""

import dots


@dots.fork
def fib(n: int) -> int:
    if n < 2:
        return n
    a, b = fib(n - 1), fib(n - 2)
    return dots.join(a) + dots.join(b)


print(dots.join(fib(80)))
