"""Shows the project's folder, which is on the program's host, to threads on a server.

The server mounts it with FUSE, so native libraries and subprocesses see it as Python does. Nothing
is sent until it is read, and a write is on the program's host when its file has been closed.
Copying the folder would not do: the copy would have to be whole, and would be out of date at the
program's next write. Only the kernel sees every use of a file before it happens.

status.py      What both sides know of a path
served.py      The program's host: answers questions about its files
mounting.py    The server: gets a mount without root, at the project's own path if it can
fuse.py        The kernel's messages
filesystem.py  What each of them does
tree.py        The paths that are known, and when to ask again
copies.py      The contents of files: fetching, keeping and writing back
ranges.py      Which bytes of a copy are there
pace.py        How many are on their way at once
locking.py     Locks on files
slots.py       What slots ask besides; their side is in _footprints/mounted.py
"""
