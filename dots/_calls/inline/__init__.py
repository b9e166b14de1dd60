"""Inline forks: a quick function's fork waits in the slot as a frame, and its join calls it.

This is heartbeat scheduling (Acar et al., 2018). Most frames cost a few microseconds and never get
a key. Every 50 ms, and whenever another slot is idle, the oldest waiting ones become threads.

`forking.py` has the whole usual way of a fork and its join, and `stacks.py` all that is rare.
`sites.py` and `memos.py` are what a slot knows of each function, and `heartbeat.py` keeps time.
"""
