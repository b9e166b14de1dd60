"""The names of the DOTS paper, as a thin layer over the rest."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

from dots._api import checkpoints
from dots._api.forking import Function, as_function
from dots._api.joining import Group, cancel, join
from dots._api.thread import Thread, fork_of
from dots._calls.checkpoints import scope_of
from dots._calls.inline import forking as inline
from dots._errors import DotsError
from dots._keys.origins import MISSING
from dots._program.clusters import current_parent, forking_parent

T = TypeVar("T")


class _Forked:
    """Threads enter the group only when it is needed, since those in it cannot run inline."""

    def __init__(self) -> None:
        self.new: list[Thread[Any]] = []
        self._group: Group[Any] = Group()

    def group(self) -> Group[Any]:
        new, self.new = self.new, []
        for thread in new:
            self._group.add(thread)
        return self._group


class _ByFunction(dict[object, _Forked]):
    """A parent's threads."""


def dots_fork(func: Callable[..., Any], *args: object, checkpoint: bool = True) -> Thread[Any]:
    """Fork `func(*args)`. The function need not be decorated."""
    thread = as_function(func, {} if checkpoint else {"checkpoint": False})(*args)
    _forked(func).new.append(thread)
    return thread


def dots_join(target: Any) -> Any:
    """Like `dots.join`. Given a function, joins any thread of it that the caller has forked."""
    if not callable(target):
        return join(target)
    for thread in _forked(target).group():
        if not fork_of(thread).observed:
            return join(thread)
    raise DotsError(f"there is no thread of {target!r} left to join; call dots_fork first")


def dots_cancel(target: Any) -> None:
    """Like `dots.cancel`. Given a function, cancels the caller's threads of it."""
    if callable(target):
        cancel(_forked(target).group())
        del inline.part(forking_parent(), _ByFunction)[_unwrapped(target)]
    else:
        cancel(target)


def _unwrapped(func: Callable[..., Any]) -> Callable[..., Any]:
    return func.__wrapped__ if isinstance(func, Function) else func


def _forked(func: Callable[..., Any]) -> _Forked:
    threads, function = inline.part(forking_parent(), _ByFunction), _unwrapped(func)
    return threads.get(function) or threads.setdefault(function, _Forked())


def dots_reg_cpobj(obj: object) -> None:
    """Add an object to those that `dots_do_cp` saves. Register in the same order in every run."""
    checkpoints.check_mutable(obj, "dots_reg_cpobj takes")
    objects = scope_of(current_parent()).objects
    if not any(each is obj for each in objects.values()):
        objects[len(objects)] = obj


def dots_init_cpobj(obj: T, default: T) -> T:
    """Fill a registered object in place: from its last checkpoint, or else from `default`."""
    scope = scope_of(current_parent())
    keys = [key for key, each in scope.objects.items() if each is obj]
    if not keys:
        raise DotsError("dots_init_cpobj needs a registered object; call dots_reg_cpobj(obj) first")
    saved = scope.restore(keys[0])
    _fill(obj, copy.deepcopy(default) if saved is MISSING else saved)
    return obj


def dots_do_cp() -> None:
    """Save all registered objects together."""
    checkpoints.checkpoint()


def dots_do_cpobj() -> None:
    """The paper's other name for `dots_do_cp`."""
    dots_do_cp()


def _fill(obj: Any, source: Any) -> None:
    if hasattr(obj, "clear") and hasattr(obj, "update"):
        obj.clear()
        obj.update(source)
    elif hasattr(obj, "__delitem__") and hasattr(obj, "extend"):
        while len(obj):
            obj.pop()
        obj.extend(source)
    elif hasattr(obj, "__array_interface__"):
        obj[...] = source
    else:
        state = object.__getstate__(source)
        in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
        if hasattr(obj, "__dict__"):
            vars(obj).clear()
        for name, value in {**(in_dict or {}), **(in_slots or {})}.items():
            object.__setattr__(obj, name, value)
