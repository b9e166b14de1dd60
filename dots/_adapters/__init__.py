"""DOTS behind the interfaces that programs already use."""
