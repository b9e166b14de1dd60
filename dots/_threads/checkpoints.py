"""Explicit checkpoints: the objects that a thread registers, saved together at the Commander."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from dots._errors import DotsError
from dots._keys import bytecode
from dots._keys.data import digest, is_immutable, plain
from dots._keys.origins import MISSING
from dots._threads.calls import function_name, key_call
from dots._threads.context import current_parent, current_session
from dots._threads.options import Options
from dots._threads.parent import Parent
from dots._values.pickling import pack, unpack
from dots._wire import messages as m

T = TypeVar("T")
Key = str | int | None  # The paper's names number their objects.
_DRAINING_S = 0.5  # A thread on a worker that is to leave saves this often, and moves when it has.


class Scope:
    """The registered objects of one thread, of one `f.local` call, or of the main program."""

    def __init__(self, parent: Parent, identity: bytes, function: str) -> None:
        self.parent = parent
        self.identity = identity
        self.function = function
        self.objects: dict[Key, Any] = {}
        self.saved_at = time.monotonic()
        self._stored: dict[bytes, dict[Key, Any]] = {}

    def address(self, key: Key) -> tuple[bytes, str]:
        """The checkpoint that holds the object with this key, and a name for it."""
        return self.identity, self.function

    def check_unused(self, key: Key) -> None:
        if key in self.objects:
            raise DotsError(
                f"dots.state was already called here with key={key!r}; give each call its own, "
                'as in dots.state([], key="results")'
            )

    def restore(self, key: Key) -> Any:
        """The object as it was last saved, or MISSING."""
        scope, name = self.address(key)
        if scope not in self._stored:
            self._stored[scope] = self._load(scope, name)
        return self._stored[scope].pop(key, MISSING)

    def save(self) -> bool:
        parent = self.parent
        # What was saved but is not yet registered again must survive this checkpoint.
        rows: dict[tuple[bytes, str], dict[Key, Any]] = {}
        for key, value in list(self.objects.items()):
            address = self.address(key)
            rows.setdefault(address, dict(self._stored.get(address[0], {})))[key] = value
        try:
            packed = {address: pack(row, parent.session.store) for address, row in rows.items()}
        except DotsError:
            raise
        except Exception as error:
            raise TypeError(
                f"cannot pickle the checkpoint of {self.function}: {error}; keep such objects "
                "out of dots.state"
            ) from None
        snapshots = tuple(
            m.Snapshot(scope, name, each.value, parent.marked)
            for (scope, name), each in packed.items()
        )
        reply, _ = self._ask(lambda request: m.Save(request, parent.attempt, snapshots))
        self.saved_at = time.monotonic()
        return reply.yes

    def discard(self) -> None:
        if scopes := tuple({*self._stored, *(self.address(key)[0] for key in self.objects)}):
            self._ask(lambda request: m.Discard(request, self.parent.attempt, scopes))

    def _load(self, scope: bytes, name: str) -> dict[Key, Any]:
        reply, _held = self._ask(lambda request: m.Load(request, self.parent.attempt, scope))
        if reply.snapshot is None:
            return {}
        self.parent.marked |= reply.snapshot.marked
        try:
            return unpack(reply.snapshot.value, self.parent.session.store)  # type: ignore[no-any-return]
        except Exception as error:
            raise DotsError(
                f"cannot unpickle the checkpoint of {name}: {error!r}; restore the code that "
                "saved it, or set DOTS_FRESH=1 to start over"
            ) from error

    def _ask(self, make: Callable[[int], m.Message]) -> tuple[m.Reply, object]:
        self.parent.check()
        try:
            return self.parent.session.ask_holding(make)
        except DotsError:
            self.parent.marked = True
            self.parent.check()
            raise


class _LocalCall:
    """Most local calls have no state, so their scope is made when it is first needed."""

    def __init__(self, make: Callable[[Parent], Scope]) -> None:
        self.make = make
        self.scope: Scope | None = None


_local: ContextVar[_LocalCall | None] = ContextVar("dots_local_call", default=None)


def current_scope() -> Scope:
    parent = current_parent()
    if local := _local.get():
        local.scope = local.scope or local.make(parent)
        return local.scope
    parent.scope = parent.scope or Scope(parent, parent.identity, parent.function)
    return parent.scope


def call_locally(
    function: Callable[..., T], options: Options, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> T:
    def make_scope(parent: Parent) -> Scope:
        key = key_call(parent, function, options, args, kwargs).key
        if not options.checkpoint:
            key = digest(key, parent.identity, plain("local"))
        return Scope(parent, key, function_name(function, parent))

    local = _LocalCall(make_scope)
    token = _local.set(local)
    try:
        if _may_have_state(function):
            current_scope()  # Before the function can change its arguments.
        result = function(*args, **kwargs)
    finally:
        _local.reset(token)
    if local.scope is not None:
        local.scope.discard()
    return result


def _may_have_state(function: Callable[..., Any]) -> bool:
    code = getattr(function, "__code__", None)
    chains = bytecode.scan(code).chains if code else ()
    return any(chain[-1] in ("state", "dots_init_cpobj") for chain in chains)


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
    scope = current_scope()
    scope.check_unused(key)
    saved = scope.restore(key)
    scope.objects[key] = value = default if saved is MISSING else saved
    return value


def checkpoint(every: float | None = None) -> bool:
    """Save all registered objects together, and return True once they are safe on disk.

    With `every`, do nothing and return False unless that many seconds have passed since the last
    save. That is cheap enough for an inner loop.
    """
    scope = current_scope()
    if not scope.objects:
        raise DotsError(
            "dots.checkpoint has nothing to save; register an object first, as in "
            's = dots.state({"step": 0})'
        )
    if every is not None:
        session = scope.parent.session
        every = min(every, _DRAINING_S) if session.draining else every
        # Work goes on while the Commander is away.
        if time.monotonic() - scope.saved_at < every or not session.connected:
            return False
    return scope.save()


def slot_cache() -> dict[Any, Any]:
    """A dict that lives as long as this process serves the job, and is in no key.

    Keep there what is slow to make and does not change results, such as a loaded model.
    """
    return current_session().slot_cache
