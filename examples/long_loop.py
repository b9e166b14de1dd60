"""Estimates pi in one long loop: `python long_loop.py 100000000`. A kill costs a second at most."""

import random
import sys

import dots


@dots.fork
def estimate_pi(seed: int, throws: int) -> float:
    s = dots.state({"thrown": 0, "hits": 0, "random": random.Random(seed)})
    if s["thrown"]:
        print(f"carrying on from throw {s['thrown']:,}", file=sys.stderr)
    while s["thrown"] < throws:
        s["hits"] += s["random"].random() ** 2 + s["random"].random() ** 2 < 1
        s["thrown"] += 1
        dots.checkpoint(every=1.0)
    return float(4 * s["hits"] / throws)


print(f"{dots.join(estimate_pi(1, int(sys.argv[1]) if len(sys.argv) > 1 else 10**6)):.2f}")
