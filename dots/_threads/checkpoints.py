"""Explicit checkpoints: the objects that a thread registers, saved together at the Commander."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from dots._code.loaded import generator_states, set_generator_states
from dots._errors import DotsError
from dots._keys import bytecode
from dots._keys.data import is_immutable
from dots._keys.origins import MISSING
from dots._keys.reach import Reach
from dots._threads import context, unjoined
from dots._threads.context import LocalCall, current_parent, current_session
from dots._threads.keying import as_plain, function_name, key_call
from dots._threads.options import Options
from dots._threads.parent import Parent
from dots._values.pickling import Individuals, Packed, Pickler, unpack
from dots._values.store import Held
from dots._wire import messages as m
from dots._wire.parts import Parts

T = TypeVar("T")
Key = str | int | None  # The paper's names number their objects.
Row = dict[Key | bytes, Any]  # What one checkpoint holds. DOTS's own entries have bytes as keys.
_CHILDREN, _GENERATORS = b"children", b"generators"
_DRAINING_S = 0.5  # A thread on a worker that is to leave saves this often, and moves when it has.


class Scope:
    """The registered objects of one thread, of one `f.local` call, or of the main program."""

    def __init__(
        self,
        parent: Parent,
        address: m.Address,
        reach: Reach | None = None,
        local: LocalCall | None = None,
    ) -> None:
        self.parent = parent
        self.objects: dict[Key, Any] = {}
        self.saved_at = time.monotonic()
        self._address = address
        self._reach = reach
        self._local = local
        self._stored: dict[bytes, Row] = {}

    def address(self, key: Key) -> m.Address:
        """Of the checkpoint that holds the object with this key."""
        return self._address

    def parts(self) -> Parts:
        return self._reach.parts() if self._reach else Parts({}, {})

    def seeds(self) -> bool:
        """Whether the code seeds the global generators, whose state is then part of its own."""
        return bool(self._reach and self._reach.random and "seed" in self._reach.attributes)

    def check_unused(self, key: Key) -> None:
        if key in self.objects:
            raise DotsError(
                f"dots.state was already called here with key={key!r}; give each call its own, "
                'as in dots.state([], key="results")'
            )

    def restore(self, key: Key) -> Any:
        """The object as it was last saved, or MISSING."""
        if self.parent.session.serial:
            return MISSING
        address = self.address(key)
        if address.scope not in self._stored:
            row, held = self._load(address)
            self._stored[address.scope] = row
            set_generator_states(row.pop(_GENERATORS, {}))
            unjoined.take_up(self.parent, row.pop(_CHILDREN, []), held)
        return self._stored[address.scope].pop(key, MISSING)

    def save(self) -> bool:
        parent = self.parent
        if parent.session.serial:
            self.saved_at = time.monotonic()
            return True
        parent.session.vouch_for(parent)
        children, held = unjoined.gather(parent, self._local)
        own: Row = {_CHILDREN: children} if children else {}
        own |= {_GENERATORS: generator_states()} if self.seeds() else {}
        # What was saved but is not yet registered again must survive this checkpoint.
        rows: dict[bytes, tuple[m.Address, Row]] = {}
        for key, value in list(self.objects.items()):
            at = self.address(key)
            rows.setdefault(at.scope, (at, {**self._stored.get(at.scope, {}), **own}))[1][key] = (
                value
            )
        packed = [(address, self._pack(row, held)) for address, row in rows.values()]
        snapshots = tuple(
            m.Snapshot(at.scope, at.function, each.value, parent.marked, at.lineage, at.recipe)
            for at, each in packed
        )
        reply, _ = self._ask(lambda request: m.Save(request, parent.attempt, snapshots))
        self.saved_at = time.monotonic()
        return reply.yes

    def discard(self) -> None:
        if self.parent.session.serial:
            return
        if scopes := tuple({*self._stored, *(self.address(key).scope for key in self.objects)}):
            self._ask(lambda request: m.Discard(request, self.parent.attempt, scopes))

    def _individuals(self) -> Individuals:
        return {} if self._local else self.parent.individuals()

    def _pack(self, row: Row, held: list[Held]) -> Packed:
        pickler = Pickler(self.parent.session.store, individuals=self._individuals)
        pickler.referred += held
        try:
            return pickler.pack(row)
        except DotsError:
            raise
        except Exception as error:
            raise TypeError(
                f"cannot pickle the checkpoint of {self._address.function}: {error}; keep such "
                "objects out of dots.state"
            ) from None

    def _load(self, address: m.Address) -> tuple[Row, tuple[Held, ...]]:
        parent = self.parent
        if address.recipe:
            parent.session.describe(address, self.parts)
        reply, held = self._ask(lambda request: m.Load(request, parent.attempt, address))
        if reply.snapshot is None:
            return {}, ()
        parent.marked |= reply.snapshot.marked
        known = parent.individuals(even_changed=True)
        try:
            return unpack(reply.snapshot.value, parent.session.store, individuals=known), held
        except Exception as error:
            raise DotsError(
                f"cannot unpickle the checkpoint of {address.function}: {error!r}; restore the "
                "code that saved it, or set DOTS_FRESH=1 to start over"
            ) from error

    def _ask(self, make: Callable[[int], m.Message]) -> tuple[m.Reply, tuple[Held, ...]]:
        self.parent.check()
        try:
            return self.parent.session.ask_holding(make)
        except DotsError:
            self.parent.marked = True
            self.parent.check()
            raise


def current_scope() -> Scope:
    parent = current_parent()
    if local := context.local_call.get():
        local.scope = local.scope or local.make(parent)
        return local.scope
    parent.scope = parent.scope or Scope(parent, parent.address, parent.reach())
    return parent.scope


def call_locally(
    function: Callable[..., T], options: Options, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> T:
    def make_scope(parent: Parent) -> Scope:
        if parent.session.serial:
            return Scope(parent, parent.address)
        plain, given = as_plain(function, args)
        keyed = key_call(parent, function_name(function, parent), plain, options, given, kwargs)
        address = keyed.address if options.checkpoint else parent.below(keyed.address, "local")
        parent.session.describe(address, keyed.code.reach.parts, options.version)
        return Scope(parent, address, keyed.code.reach, local)

    if not options.checkpoint and context.sessions and not context.sessions[-1].closed:
        current_parent().marked = True
    local = LocalCall(make_scope)
    token = context.local_call.set(local)
    try:
        if _may_have_state(function):
            current_scope()  # Before the function can change its arguments.
        result = function(*args, **kwargs)
    finally:
        context.local_call.reset(token)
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
