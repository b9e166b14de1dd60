"""Arguments, results and exceptions on their way between processes."""
