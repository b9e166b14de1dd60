"""Data and failures for the fault-tolerant miner, on either transport."""

from baskets import brute_force, random_baskets

BASKETS = [basket for basket in random_baskets(3000, 40, 4, seed=2, skew=1.0) if basket]
LEAST = 60
EXPECTED = brute_force(BASKETS, LEAST)
MODES = ["none", "dft", "smft", "amft"]

# Of four ranks. Each has what the report must say.
FAILURES = {
    "read": (["0.5:read:1"], ["rank 1 while reading"]),
    "build": (["0.8"], ["rank 3 while building"]),
    "first rank": (["0.3:build:0"], ["rank 0 while building"]),
    "neighbours": (["0.5:build:1", "0.9:build:2"], ["rank 1 and rank 2", "from the input"]),
    "recover": (["0.7:build:1", "0.5:recover:2"], ["rank 2 while recovering"]),
    "merge": (["0.3:merge:2"], ["rank 2 while merging"]),
    "mine": (["0.5:mine:0"], ["rank 0 while"]),
    "gather": (["0:deliver:2"], ["rank 2 while delivering"]),
    "deliver": (["1:deliver:0"], ["rank 0 while delivering"]),
    "all but one": (["0.2:read:0", "0.9:build:1", "0:mine:3"], ["rank 0", "rank 1", "rank 3"]),
}
