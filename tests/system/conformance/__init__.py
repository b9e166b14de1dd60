"""Plain Python as the oracle: for generated programs, real packages, and libraries' objects."""
