"""The scheduler: a state machine with no socket, database or clock.

Messages, lost peers, lookup results and the time go in; `Effects` come out. The server and the
simulator in the tests drive the same code.
"""

from dots_commander.scheduler.core import Scheduler

__all__ = ["Scheduler"]
