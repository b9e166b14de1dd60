import sys

from simulation.world import simulate

first, count = map(int, sys.argv[1:])
for seed in range(first, first + count):
    try:
        simulate(seed)
    except BaseException:
        print(f"seed {seed} failed")
        raise
print(f"{count} seeds passed")
