"""The running Commander: its socket, its state folder, and the loop around the scheduler."""
