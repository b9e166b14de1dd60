"""Footprints: the files, programs and variables that a result rests on, beyond its key.

An observer logs events. A thread's trail turns those and its children's footprints into facts, and
a recorded result is reused only while its facts hold. All that is seen counts, unless harmless.py
says otherwise. What cannot be seen makes the result live.
"""
