"""MaxSAT: an assignment that satisfies the hard clauses, and leaves the least weight of soft ones.

`cores` raises the lower bound, and `neighbourhoods` lowers the upper one. `bounds` runs the two
side by side, and keeps both in a checkpoint.
"""
