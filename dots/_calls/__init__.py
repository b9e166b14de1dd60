"""Turns Python calls into frames, and waits for those on OS threads. Programs and slots do both."""
