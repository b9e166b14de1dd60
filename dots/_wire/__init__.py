"""What travels between processes, and how. The Commander shares this package."""
