"""Drives the real scheduler through seeded faults, with a simulated clock, network and disk.

Run many seeds with `python -m simulation FIRST COUNT`, from the tests folder.
"""
