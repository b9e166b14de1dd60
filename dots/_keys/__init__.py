"""Makes keys: digests that are equal only if two calls would do the same.

`data.py` encodes values, such as arguments. `reach.py` walks from a function to all the code and
globals that it can use. `watch.py` tells whether that walk still holds, so that it is seldom made.
The other files serve those three.
"""
