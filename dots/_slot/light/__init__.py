"""Runs light threads, which take no core and overlap: coroutines, and calls with `cores=0`.

host.py        The event loop, and each thread's way from its arrival to its end
member.py      One thread, as the others here see it
company.py     Starting a thread beside others
execution.py   The call itself
steps.py       What happens around each step of a thread on the loop
views.py       Each thread's own globals
os_threads.py  Where blocking calls run, and how they are stopped
joins.py       Waiting for other threads
tracking.py    Each thread's own footprint
caches.py      What threads keep for each other, such as a client
contents.py    Noticing a change deep within such a thing
blocking.py    Naming a coroutine that blocks the loop
"""
