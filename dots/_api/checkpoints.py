"""`dots.state`, `dots.checkpoint` and `dots.slot_cache`."""

import sys
from typing import Any, TypeVar

from dots._calls.checkpoints import scope_of
from dots._errors import DotsError
from dots._keys.data import is_immutable
from dots._keys.origins import MISSING
from dots._program.clusters import current_parent

T = TypeVar("T")


def check_mutable(value: object, rule: str) -> None:
    if is_immutable(value):
        raise TypeError(
            f"{rule} an object that is changed in place, and {type(value).__name__} cannot be; "
            f'wrap it, as in {{"value": {value!r:.40}}}'
        )


def state(default: T, key: str | None = None) -> T:
    """Register an object for `dots.checkpoint`, and return it: as last saved, or else `default`.

    Change it in place. The checkpoint belongs to this call of this code, and is deleted when the
    thread succeeds. In the main program it belongs to the script and its command line, or to
    `key` if that is given, and is deleted on a clean exit. Each further object needs its own `key`.
    """
    check_mutable(default, "dots.state takes")
    if key is not None and not isinstance(key, str):
        raise TypeError(f"the key of dots.state must be a string, not {key!r}")
    scope = scope_of(current_parent())
    scope.check_unused(key)
    scope.hold_generators(sys._getframe(1))
    saved = scope.restore(key)
    scope.objects[key] = value = default if saved is MISSING else saved
    return value


def checkpoint(every: float | None = None) -> bool:
    """Save all registered objects together, and return True once they are safe on disk.

    With `every`, do nothing and return False unless that many seconds have passed since the last
    save. That is cheap enough for an inner loop.
    """
    scope = scope_of(current_parent())
    if not scope.objects:
        raise DotsError(
            "dots.checkpoint has nothing to save; register an object first, as in "
            's = dots.state({"step": 0})'
        )
    return (every is None or scope.is_due(every)) and scope.save()


def slot_cache() -> dict[Any, Any]:
    """A dict that this process keeps for the job's later threads, and that is in no key.

    Keep there what is slow to make and does not change results, such as a loaded model. In
    a slot for threads that take no core, what has `aclose` or `close` is closed at the end.
    """
    return current_parent().slot_cache()
