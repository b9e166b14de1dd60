"""Getting the code that was keyed, and the globals it reads, to the slot that runs it."""
