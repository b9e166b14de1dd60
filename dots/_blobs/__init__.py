"""Large values, named by their contents: the folder, its service, and a process's way to it."""
