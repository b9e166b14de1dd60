"""Fork, join, cancel, checkpoints and a slot's turns, as a state machine.

It has no socket, clock, lock or OS thread. Messages and the time go in, and messages and wake-ups
come out. The program, the slot and the simulator in the tests drive the same code, one call at a
time.
"""
