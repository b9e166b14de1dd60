"""Explicit checkpoints: the objects that a thread registers, saved together at the Commander."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from dots._blobs.pins import Pin
from dots._calls import context, projects, unjoined, waiting
from dots._calls.callees import function_name
from dots._calls.inline import forking as inline
from dots._calls.keying import key_call
from dots._calls.options import Options
from dots._calls.session import Caller, LocalCall
from dots._calls.signatures import as_plain
from dots._errors import DotsError
from dots._formats.generators import restore_old_states
from dots._frames.frames import below
from dots._keys import bytecode
from dots._keys.data import digest, plain
from dots._keys.origins import MISSING, OURS
from dots._keys.reach import Reach
from dots._keys.reducing import traits_of
from dots._protocol import messages as m
from dots._protocol.parts import Parts
from dots._values.pickling import IdentityObjects, Packed, Pickler, unpack, unpicklable, unreadable
from dots._wire.link import Question

T = TypeVar("T")
Key = str | int | None  # The paper's names number their objects.
Row = dict[Key | bytes, Any]  # What one checkpoint holds. DOTS's own entries have bytes as keys.
_CHILDREN, _LEDGER = b"children", b"ledger"
_AMEND_S = 2.0
_DRAINING_S = 0.5  # A thread on a worker that is to leave saves this often, and moves when it has.


class Scope:
    """The registered objects of one thread, of one `f.local` call, or of the main program."""

    def __init__(
        self,
        parent: Caller,
        address: m.Address,
        reach: Reach | None = None,
        local: LocalCall | None = None,
    ) -> None:
        self.parent = parent
        self.objects: dict[Key, Any] = {}
        self._local_generators: dict[str, Any] = {}
        self._saved_at = time.monotonic()
        self._address = address
        self._personal = parent.personal_address(address)  # Until it has moved there.
        self._reach = reach
        self._local = local
        self._stored: dict[bytes, Row] = {}
        # The apps' keys have all of their input.
        self._is_ours = address.function.partition(".")[0] in OURS and local is not None

    def address(self, key: Key) -> m.Address:
        """Of the checkpoint that holds the object with this key."""
        return self._address

    def parts(self) -> Parts:
        return self._reach.parts() if self._reach else Parts({}, {})

    def check_unused(self, key: Key) -> None:
        if key in self.objects:
            raise DotsError(
                f"dots.state was already called here with key={key!r}; give each call its own, "
                'as in dots.state([], key="results")'
            )

    def hold_generators(self, frame: FrameType) -> None:
        """Adds the random generators among that function's variables to its checkpoints."""
        if (variables := frame.f_locals) is not frame.f_globals:
            self._local_generators |= {
                f"{frame.f_code.co_name}.{name}": value
                for name, value in variables.items()
                if (kind := traits_of(type(value)).generator) and kind.advances
            }
            # Before Python 3.13 it is a copy, which would keep the values alive.
            if type(variables) is dict and sys.getrefcount(variables) == 3:
                variables.clear()

    def _generators(self) -> dict[str, Any]:
        return self.parent.other_generators() | self._local_generators

    def restore(self, key: Key) -> Any:
        """The object as it was last saved, or MISSING."""
        if self.parent.session.serial:
            return MISSING
        if self._personal and not self._stored and not self._is_ours:
            row, pins = self._load(self._personal)
            if row or self.parent.has_parted():
                self._address, self._personal = self._personal, None
                self._take_up(self._address, row, pins)
        if (address := self.address(key)).scope not in self._stored:
            self._take_up(address, *self._load(address))
        return self._stored[address.scope].pop(key, MISSING)

    def _take_up(self, address: m.Address, row: Row, pins: tuple[Pin, ...]) -> None:
        parent, self._stored[address.scope] = self.parent, row
        restore_old_states(row)
        if saved := row.pop(_LEDGER, None):
            with parent.session.lock:
                parent.ledger.restore(saved, parent.path(), self._generators())
        unjoined.take_up(parent, row.pop(_CHILDREN, []), pins)

    def is_due(self, every_s: float) -> bool:
        """Never while the Commander is away, so that work goes on."""
        session = self.parent.session
        every_s = min(every_s, _DRAINING_S) if session.client.draining else every_s
        return time.monotonic() - self._saved_at >= every_s and session.is_connected()

    def save(self) -> bool:
        parent = self.parent
        if parent.session.serial:
            self._saved_at = time.monotonic()
            return True
        if not waiting.finish_waiting(parent):
            return False
        parent.session.vouch_for(parent)
        children, pins = unjoined.gather(parent, self._local)
        own: Row = {_CHILDREN: children} if children else {}
        with parent.session.lock:
            ledger = {} if self._is_ours else parent.ledger.saved(self._generators())
        own |= {_LEDGER: ledger} if ledger else {}
        footprint, former = parent.footprint(), self._address.scope
        if self._personal and footprint.is_personal() and not self._is_ours:
            self._address, self._personal = self._personal, None
            self._stored[self._address.scope] = self._stored.pop(former, {})
        # What was saved but is not yet registered again must survive this checkpoint.
        rows: dict[bytes, tuple[m.Address, Row]] = {}
        for key, value in list(self.objects.items()):
            at = self.address(key)
            if at.scope not in rows:
                rows[at.scope] = at, self._stored.get(at.scope, {}) | own
            rows[at.scope][1][key] = value
        packed = [(address, self._pack(row, pins)) for address, row in rows.values()]
        _keep(parent, [blob for _, each in packed for blob in each.value.blobs])
        checkpoints = tuple(
            m.Checkpoint(at.scope, at.function, each.value, footprint, at.lineage, at.recipe)
            for at, each in packed
        )
        for each in checkpoints:
            parent.guard(each.scope, footprint, None)
        reply, _ = _ask(self.parent, lambda request: m.Save(request, parent.attempt, checkpoints))
        for each in checkpoints if reply.yes else ():
            self._guard(each, packed)
        if reply.yes and former != self._address.scope:
            parent.guard(former, m.NOTHING, None)
            _ask(parent, lambda request: m.Discard(request, parent.attempt, (former,)))
        self._saved_at = time.monotonic()
        return reply.yes

    def discard(self) -> None:
        if self.parent.session.serial:
            return
        if scopes := tuple({*self._stored, *(self.address(key).scope for key in self.objects)}):
            for each in scopes:
                self.parent.guard(each, m.NOTHING, None)
            _ask(self.parent, lambda request: m.Discard(request, self.parent.attempt, scopes))

    def _guard(self, saved: m.Checkpoint, pins: object) -> None:
        """Saves it again, with a new footprint, whenever the thread changes a file in that."""
        session, attempt = self.parent.session, self.parent.attempt

        def amend(footprint: m.Footprint, wait: bool, _pins: object = pins) -> None:
            again = (replace(saved, footprint=footprint),)
            with contextlib.suppress(DotsError):
                if wait and session.is_connected():
                    session.ask(lambda request: m.Save(request, attempt, again), _AMEND_S)
                else:
                    with session.lock:
                        session.client.send([m.Save(0, attempt, again)])

        if saved.footprint.facts:
            self.parent.guard(saved.scope, saved.footprint, amend)

    def _identity_objects(self) -> IdentityObjects:
        return {**self._received(), **({} if self._local else self.parent.identity_objects())}

    def _received(self) -> IdentityObjects:
        """A registered object may hold a generator that the thread's parent waits to have back."""
        received = self.parent.ledger.generators.received_objects()
        return {(f"the generator {name}", 0): each for name, each in received.items()}

    def _pack(self, row: Row, pins: list[Pin]) -> Packed:
        pickler = Pickler(self.parent.session.store, identity_objects=self._identity_objects)
        pickler.referred += pins
        try:
            return pickler.pack(row)
        except DotsError:
            raise
        except Exception as error:
            what = f"the checkpoint of {self._address.function}"
            raise unpicklable(what, error, "keep such objects out of dots.state") from None

    def _load(self, address: m.Address) -> tuple[Row, tuple[Pin, ...]]:
        parent = self.parent
        if not self._is_ours:
            parent.observe_files()
        if address.recipe:
            parent.session.describe(address, self.parts)
        reply, pins = _ask(self.parent, lambda request: m.Load(request, parent.attempt, address))
        parent.stateful = True
        if reply.checkpoint is None:
            return {}, ()
        if reason := parent.resume_from(reply.checkpoint.footprint):
            parent.session.notify(f"{address.function} starts over, as {reason}")
            return {}, ()
        parent.per_context |= reply.checkpoint.footprint.per_context
        self._guard(replace(reply.checkpoint, lineage=address.lineage, recipe=address.recipe), pins)
        known = {**self._received(), **parent.identity_objects(even_changed=True)}
        try:
            row = unpack(reply.checkpoint.value, parent.session.store, identity_objects=known)
        except Exception as error:
            advice = "restore the code that saved it, or set DOTS_FRESH=1 to start over"
            raise unreadable(f"the checkpoint of {address.function}", error, advice) from error
        if address.function.partition(".")[0] not in OURS:  # The apps say so in their own words.
            parent.session.notify(f"{address.function} has resumed from a checkpoint")
        return row, pins


class Named:
    """A checkpoint that goes by a name. It has no holder, so any parent may save it."""

    def __init__(self, parent: Caller, name: str, module: str) -> None:
        self.parent = parent
        scope = digest(plain(("stored", name, projects.of_module(module, parent.session.job))))
        self._address = m.Address(scope, f"the stored value {name!r}")

    def read(self, default: object) -> Any:
        parent, at = self.parent, self._address
        reply, _pins = _ask(parent, lambda number: m.Load(number, parent.attempt, at, held=False))
        if reply.checkpoint is None:
            return default
        try:
            return unpack(reply.checkpoint.value, parent.session.store)
        except Exception as error:
            advice = "restore the code that saved it, or delete it"
            raise unreadable(at.function, error, advice) from error

    def save(self, value: object) -> bool:
        parent, at = self.parent, self._address
        parent.session.vouch_for(parent)
        try:
            packed = Pickler(parent.session.store).pack(value)
        except DotsError:
            raise
        except Exception as error:
            raise unpicklable(at.function, error, "save plain data") from None
        _keep(parent, packed.value.blobs)
        saved = (m.Checkpoint(at.scope, at.function, packed.value, m.NOTHING),)
        return _ask(parent, lambda number: m.Save(number, parent.attempt, saved, held=False))[0].yes

    def delete(self) -> None:
        parent, scopes = self.parent, (self._address.scope,)
        _ask(parent, lambda number: m.Discard(number, parent.attempt, scopes, held=False))


def _ask(parent: Caller, make: Question) -> tuple[m.Reply, tuple[Pin, ...]]:
    with _asking(parent):
        return parent.session.ask_pinning(make)


def _keep(parent: Caller, blobs: Sequence[bytes]) -> None:
    with _asking(parent):
        parent.session.store.keep(blobs)


@contextlib.contextmanager
def _asking(parent: Caller) -> Iterator[None]:
    parent.check()
    try:
        yield
    except DotsError:
        parent.per_context = True
        parent.check()
        raise


class Own:
    """A caller's scope, outside any local call."""

    scope: Scope | None = None


class _Local(LocalCall):
    """Most have no state, so the scope is made when it is needed."""

    def __init__(self, make: Callable[[Caller], Scope]) -> None:
        super().__init__(context.local_call.get())
        self.make = make
        self.scope: Scope | None = None


def scope_of(parent: Caller) -> Scope:
    if isinstance(local := context.local_call.get(), _Local):
        local.scope = local.scope or local.make(parent)
        return local.scope
    if (own := inline.part(parent, Own)).scope is None:
        own.scope, parent.stateful = Scope(parent, parent.present_address(), parent.reach()), True
        inline.at_success(own.scope.discard)  # The Commander does that for a thread.
    return own.scope


def call_locally(
    find_parent: Callable[[], Caller],
    function: Callable[..., T],
    options: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> T:
    """Finding the parent may start a cluster, which most such calls do not need."""

    def make_scope(parent: Caller) -> Scope:
        if parent.session.serial:
            return Scope(parent, parent.address)
        bare, given = as_plain(function, args)
        keyed = key_call(parent, function_name(function, parent), bare, options, given, kwargs)
        reach = keyed.callee.code.reach
        if states := _seeded_states(parent, {**keyed.generators, **reach.generators}):
            keyed.call.key, keyed.call.former = digest(keyed.call.key, *states), None
        address = keyed.call.address(keyed.callee.template)
        address = (
            address if options.checkpoint else below(parent.present_address(), address, "local")
        )
        parent.session.describe(address, reach.parts, options.version)
        return Scope(parent, address, reach, local)

    if not options.checkpoint and context.sessions and not context.sessions[-1].closed:
        find_parent().per_context = True
    local = _Local(make_scope)

    @contextlib.contextmanager
    def within() -> Iterator[None]:
        token = context.local_call.set(local)
        try:
            if _may_have_state(function):
                scope_of(find_parent())  # Before the function can change its arguments.
            yield
        finally:
            context.local_call.reset(token)
        if local.scope is not None:
            local.scope.discard()

    async def call_later() -> Any:
        with within():
            return await function(*args, **kwargs)  # type: ignore[misc]

    if options.is_coroutine:
        return cast(T, call_later())
    with within():
        return function(*args, **kwargs)


def _seeded_states(parent: Caller, objects: Mapping[str, Any]) -> list[bytes]:
    generators = parent.ledger.generators
    with parent.session.lock:
        sources = [x for x in map(generators.source_of, objects.values()) if x.generator.advances]
        return [generators.refresh(each).state for each in sources if each.is_seeded]


def _may_have_state(function: Callable[..., Any]) -> bool:
    code = getattr(function, "__code__", None)
    chains = bytecode.scan(code).chains if code else ()
    return any(chain[-1] in ("state", "dots_init_cpobj") for chain in chains)
