"""A slot: the process that runs attempts, with their globals, output and footprints."""
