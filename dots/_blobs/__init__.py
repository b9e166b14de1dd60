"""Large values, named by their contents: folders of them, and a process's way to them."""
