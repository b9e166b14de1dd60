"""What counted otherwise in the keys of earlier releases. A second walk sets one of these.

In format 3, the `max_age` of a function counted in the keys of all that could fork it. A function
of DOTS that the code has imported by name counts by its module, which in format 2 was another.
In both, a library's function that has no pickle counted only by its type.
"""

from contextvars import ContextVar

counts_max_age: ContextVar[bool] = ContextVar("dots_counts_max_age", default=False)
names_as_format_2: ContextVar[bool] = ContextVar("dots_names_as_format_2", default=False)
names_no_callables: ContextVar[bool] = ContextVar("dots_names_no_callables", default=False)

MOVED = "dots._api."
_ELSEWHERE = {"paper_names": "dots._threads.paper", "putting": "dots._values.handles"}


def module_in_format_2(module: str) -> str:
    name = module.removeprefix(MOVED)
    return module if name == module else _ELSEWHERE.get(name, f"dots._threads.{name}")
