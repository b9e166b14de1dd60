"""MaxSAT: an assignment that satisfies the hard clauses, and leaves the least weight of soft ones.

`cores` raises the lower bound, and `flips` and `neighbourhoods` lower the upper one. `bounds` runs
them side by side, and keeps both in a checkpoint.
"""
