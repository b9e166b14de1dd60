"""Two ways to factor a number. The first to finish wins, and the other is cancelled."""

import itertools
import math

import dots


@dots.fork
def trial_division(n: int) -> int:
    return next(divisor for divisor in itertools.count(2) if n % divisor == 0)


@dots.fork
def pollard_rho(n: int) -> int:
    slow = fast = 2
    while True:
        slow, fast = (slow**2 + 1) % n, ((fast**2 + 1) ** 2 + 1) % n
        if (divisor := math.gcd(slow - fast, n)) > 1:
            return divisor


number = 10_000_000_019 * 30_000_000_001
factor = dots.race([pollard_rho(number), trial_division(number)])
print(*sorted([factor, number // factor]))
