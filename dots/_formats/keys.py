"""In format 3, the `max_age` of a function counted in the keys of all that could fork it."""

from contextvars import ContextVar

counts_max_age: ContextVar[bool] = ContextVar("dots_counts_max_age", default=False)
