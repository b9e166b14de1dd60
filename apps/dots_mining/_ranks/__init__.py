"""Fault-tolerant FP-growth, after Abdulah and Atwa's "Robust Frequent Patterns Mining Algorithms on
Parallel Systems". `algorithm` runs on each rank, over a `team` that `gang` or `mpi` supplies.
"""
