"""A worker: one supervisor, and the slot processes that run threads."""
