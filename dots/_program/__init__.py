"""The main program: finding or starting a cluster, and leaving it."""
