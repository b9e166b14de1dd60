"""What the solver and the miners share. It is private, and uses only the public names of `dots`."""
