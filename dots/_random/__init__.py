"""Random generators: how they travel with forks, and how a slot sees a draw.

No draw is intercepted, so each is as fast as in plain Python. A generator's state is compared
before and after a call. Only seeding, and the making of unseeded generators, go through stand-ins.

`kinds.py` reads and writes each library's generators. `process.py` has the hidden ones that a
process has one of, and `entropy.py` all that is unseeded, with help from `objects.py`. `streams.py`
is what a parent keeps, and `gifts.py` how it hands that to its forks.
"""
