"""`dots.stored`: a durable value that goes by a name, and not by a call."""

import sys
from typing import Any

from dots._calls.checkpoints import Named
from dots._program.clusters import current_parent


class Stored:
    """What `dots.stored` returns."""

    _dots_immutable = True

    def __init__(self, name: str, module: str, affects_result: bool) -> None:
        self._name, self._module, self._affects_result = name, module, affects_result

    def __repr__(self) -> str:
        return f"dots.stored({self._name!r})"

    def read(self, default: Any = None) -> Any:
        """A copy of the value that was last saved, or else `default`."""
        return self._named().read(default)

    def save(self, value: object, *, wait: bool = True) -> bool:
        """Replace the value, and return True once it is safe on disk.

        Without `wait`, do nothing and return False while the Commander is away.
        """
        named = self._named()
        return (wait or named.parent.session.is_connected()) and named.save(value)

    def delete(self) -> None:
        self._named().delete()

    def _named(self) -> Named:
        parent = current_parent()
        parent.per_context |= self._affects_result
        return Named(parent, self._name, self._module)

    def _dots_key(self) -> tuple[str, bool]:
        return self._name, self._affects_result


def stored(name: str, *, affects_result: bool = True) -> Stored:
    """A value that outlasts runs and edits, to `read`, `save` and `delete` from any thread.

    The name belongs to the project, and the last save wins. A thread that uses the value is not
    recorded. If the value changes only how soon the thread finishes, and never what it returns,
    say so with `affects_result=False`.
    """
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= 200):
        raise ValueError(f"a stored value's name must be a short string, not {name!r}")
    return Stored(name, sys._getframe(1).f_globals.get("__name__", "__main__"), affects_result)
