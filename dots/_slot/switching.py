"""Switches a slot's process from one thread to another: its globals, settings and surroundings."""

from collections.abc import Callable

from dots._calls.session import OsWaiter
from dots._code.loaded import LoadedCode
from dots._code.loading import Loader
from dots._frames.chunks import RunningChunk
from dots._frames.frames import Waiter
from dots._keys import registry
from dots._os.variables import Environment, changed, shown
from dots._protocol import messages as m
from dots._slot import pools
from dots._slot.attempt import Attempt
from dots._slot.cards import Cards
from dots._slot.output import Capture
from dots._slot.process_state import ProcessKeeper, ProcessState
from dots._slot.sharing import Sharing
from dots._slot.status import NEED, NEWEST, SlotStatus


class Switcher:
    """The `Process` of a slot's turns. Call all but `start` and `tidy` under the slot's lock."""

    def __init__(
        self,
        admit: Callable[[m.Assignment, RunningChunk | None], Attempt],
        loader: Loader,
        keeper: ProcessKeeper,
        capture: Capture,
        status: SlotStatus,
        cards: Cards,
    ) -> None:
        self._admit, self._cards = admit, cards
        self.disturbed: list[Attempt] = []  # For the slot to give back.
        self._loader, self._keeper, self._capture, self._status = loader, keeper, capture, status
        self._usual = keeper.state()
        self._first = self._usual.variables  # Before any import has set some.
        self._newest = 0
        self._shown: list[Attempt] | None = []

    def serve(self, order: m.Serve) -> None:
        """Call before the first attempt."""
        pools.limit(max(order.cores, 1))
        if order.share:
            self._cards.take(order.share)
        self._usual = self._keeper.state()
        self._first = self._usual.variables

    def admit(self, assignment: m.Assignment, chunk: RunningChunk | None) -> Attempt:
        return self._admit(assignment, chunk)

    def close_chunk(self, attempt: Attempt, running: m.Call | None) -> m.Footprint:
        self._status.call[0] = 0
        if running:
            attempt.call, attempt.address = running, running.address(attempt.template)
            self._shown = None  # It has another uid.
        assert attempt.chunk is not None
        drawn = attempt.chunk.drawn
        if attempt.loaded and not attempt.loaded.reach.hidden_generators and not any(drawn):
            drawn = attempt.ledger.generators.glance()  # Nobody has looked after each call.
        return attempt.tracker.of_chunk(*drawn)

    def start(self, attempt: Attempt) -> LoadedCode:
        """Puts the process into the state that the attempt was forked in. Call on its OS thread."""
        template = attempt.template
        self._keeper.restore(state := self._state_for(template))
        self._keeper.enter()
        self._capture.reinstall()
        attempt.ledger.generators.activate()
        loads = self._loader.loads
        loaded = attempt.copy = self._loader.activate(template, attempt)
        self._capture.adopt(loaded.place)
        if loads != self._loader.loads:  # What an import sets up stays.
            state = self._keeper.state()
            carried = pools.following(template.variables)
            usual = tuple((name, self._usual.variables.get(name)) for name, _ in carried)
            self._usual = self._keeper.with_variables(state, usual)
        if len(loaded.users) > 1 and loaded.reach.watch.contents:
            with attempt.session.lock:
                self._share(attempt, loaded)
        attempt.tracker.begin(loaded, state.variables, self._given_to(template))
        return loaded

    def start_beside(self, attempt: Attempt, loaded: LoadedCode, state: ProcessState) -> None:
        """For a light thread that takes up the copy and the state that another has started with."""
        self._loader.share(loaded, attempt)
        attempt.copy = loaded
        attempt.tracker.begin(loaded, state.variables, self._given_to(attempt.template))

    def setting_of(self, template: m.Template) -> tuple[bytes, Environment]:
        """The folder and the environment in which the call would start."""
        return self._loader.folder_of(template), self._given_to(template)

    def tidy(self) -> None:
        """Call on the OS thread whose attempt has just ended."""
        self._keeper.leave(self._usual)
        for each in registry.tidiers:
            each()

    def pause(self, attempt: Attempt) -> None:
        assert attempt.loaded is not None
        attempt.globals = attempt.loaded.save(attempt.globals, attempt.borrowed)
        attempt.process_state = self._keeper.state()
        attempt.tracker.pause()
        attempt.ledger.generators.look()
        if attempt.per_context:
            self._loader.forget_results(attempt.loaded)
        if attempt.sharings:
            self.check_sharings(attempt)

    def resume(
        self, attempt: Attempt, beside: list[Attempt], *, strict: bool, displaced: bool
    ) -> None:
        attempt.tracker.resume()
        generators = attempt.ledger.generators
        if not any(each.loaded and each.loaded.may_draw_itself() for each in beside):
            generators.activate()
        if not attempt.tracker.lingers:
            generators.resume_counting()
        if not (displaced or attempt.borrowed):
            return
        loaded, saved = attempt.loaded, attempt.globals
        assert loaded is not None and saved is not None and attempt.process_state is not None
        others = {each: each.loaded for each in beside if each.loaded} if beside else {}
        if not others:
            self._loader.make_way(loaded)
        for other, its in others.items():
            if values := loaded.in_common(saved, its, strict=strict):
                sharing = Sharing([attempt, other], values, guest=attempt)
                attempt.sharings.append(sharing)
                other.sharings.append(sharing)
        attempt.borrowed = loaded.restore(saved, list(others.values()), strict=strict)
        self._loader.enter(loaded)
        if not others:
            self._keeper.resume(attempt.process_state)

    def conflict(self, attempt: Attempt, running: Attempt, *, strict: bool) -> str | None:
        if running.loaded is None:
            return ""
        assert attempt.loaded is not None and attempt.globals is not None
        name = attempt.loaded.conflict(attempt.globals, running.loaded, strict=strict)
        if attempt.process_state and attempt.process_state.variables != running.tracker.environment:
            name = name or self._differing_variable(attempt, running)
        if not name and _both_draw(attempt, running):
            return "a random generator"
        return name or self._keeper.conflict(attempt.process_state)

    def interrupt(self, attempt: Attempt, waiters: list[Waiter]) -> None:
        attempt.interrupt([each.os_thread for each in waiters if isinstance(each, OsWaiter)])

    def show(self, running: list[Attempt]) -> None:
        if running != self._shown:
            self._shown = running[:]
            uid = running[-1].call.uid(running[-1].template) if running else b""
            self._status.set_running(uid, [each.attempt for each in reversed(running)])
            if running and running[-1].attempt > self._newest:
                self._status[NEWEST] = self._newest = running[-1].attempt
            resources = running[-1].template.resources if running else ()
            if resources or self._status[NEED]:
                self._status[NEED] = int(dict(resources).get(m.MEMORY, 0))

    def end(self, attempt: Attempt) -> None:
        attempt.tracker.end()
        if attempt.per_context and attempt.loaded:
            self._loader.forget_results(attempt.loaded)
        while attempt.sharings:
            if attempt in (sharing := attempt.sharings.pop()).members:
                sharing.leave(attempt)
        if attempt.copy:
            self._loader.release(attempt.copy, attempt)

    def check_sharings(self, attempt: Attempt) -> None:
        attempt.sharings = [each for each in attempt.sharings if attempt in each.members]
        for sharing in attempt.sharings:
            if names := sharing.changed():
                self._loader.changed |= names
                self.disturbed += sharing.disturbed_by(attempt)
                sharing.members.clear()

    def _given_to(self, template: m.Template) -> Environment:
        """The environment that a footprint speaks of, which is the same in any slot."""
        return changed(self._first, template.variables) if template.variables else self._first

    def _state_for(self, template: m.Template) -> ProcessState:
        if not template.variables:
            return self._usual
        changes = pools.following(template.variables) + self._cards.variables
        return self._keeper.with_variables(self._usual, changes)

    @staticmethod
    def _differing_variable(attempt: Attempt, running: Attempt) -> str | None:
        """Of those that forks carry. What imports have set since is the slot's own."""
        assert attempt.process_state is not None
        ours, theirs = attempt.process_state.variables, running.tracker.environment
        own = [name for name, _ in ours.items() ^ attempt.tracker.environment.items()]
        carried = [name for x in (attempt, running) for name, _ in x.template.variables]
        differing = (name for name in own + carried if ours.get(name) != theirs.get(name))
        return next((f"the variable {shown(name)}" for name in differing), None)

    def _share(self, attempt: Attempt, loaded: LoadedCode) -> None:
        """For a thread that starts on a copy of the globals that blocked ones have too."""
        first = loaded.users[0]
        sharing = next((x for x in first.sharings if x.takes_turns() and x.members), None)
        if sharing is None:
            sharing = Sharing(loaded.users[:-1], loaded.shared_by_users(), guest=None)
            for each in sharing.members:
                each.sharings.append(sharing)
        sharing.members.append(attempt)
        attempt.sharings.append(sharing)


def _both_draw(attempt: Attempt, running: Attempt) -> bool:
    """Whether two threads might draw from one generator, whose state matters to either."""
    assert attempt.loaded is not None and running.loaded is not None
    if not (attempt.loaded.may_draw_itself() and running.loaded.may_draw_itself()):
        return False
    seeds = attempt.loaded.reach.seeds or running.loaded.reach.seeds
    return seeds or any(each.ledger.generators.needs_turn() for each in (attempt, running))
