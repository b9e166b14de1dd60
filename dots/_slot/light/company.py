"""Starts light threads beside each other, and finds those that cannot be."""

import contextvars
import dis
import types
from collections.abc import Callable, Iterable

from dots._code.loaded import LoadedCode
from dots._code.loading import Loader
from dots._errors import Stop
from dots._footprints import harmless
from dots._keys import setups
from dots._os.variables import Environment
from dots._protocol import limits
from dots._protocol import messages as m
from dots._random import process
from dots._random.streams import Generators
from dots._slot.attempt import Attempt
from dots._slot.light.member import Member, current
from dots._slot.light.views import SharedCode, Views
from dots._slot.switching import Switcher

# These change the process for a while, and leave nothing that a later check would find.
_PASSING_CHANGES = frozenset(
    "chdir putenv unsetenv redirect_stdout redirect_stderr setlocale".split()
)


class Company:
    """The `Surroundings` of light threads. Use it only on the loop."""

    def __init__(
        self, switcher: Switcher, loader: Loader, views: Views,
        give_back: Callable[[Iterable[Attempt]], None],
    ) -> None:  # fmt: skip
        self.members: dict[Member, None] = {}  # Those that have their code.
        self._switcher, self._loader, self._views = switcher, loader, views
        self._give_back = give_back
        self._shared: dict[tuple[bytes, bytes], SharedCode] = {}  # While any member has it.
        self._causes: dict[SharedCode, str] = {}  # Why its OS threads cannot overlap, if so.
        self._of_os_threads = Generators()  # Active while they run, as none can have the process's.
        self._draws = 0
        loader.shares_copies = False

    def setting_of(self, template: m.Template) -> tuple[bytes, Environment]:
        return self._switcher.setting_of(template)

    def start(self, attempt: Attempt) -> LoadedCode:
        member, template = current.get(), attempt.template
        assert member is not None
        code, other = self._shared.get(_which(template)), next(iter(self.members), None)
        if other and not (member.is_coroutine and other.is_coroutine):
            self._check_room(member, other, code)
        self._count_draws()
        if code and not (setups.made and member.is_coroutine):
            self._take_up(member, code)
        else:
            code = self._load(member)
        code.calls += 1
        member.view, member.home = code.forked, contextvars.copy_context()
        member.has_had_company, member.draws_before = bool(other), self._draws
        if other:
            other.has_had_company = True
        member.needs_generators = member.is_coroutine and _may_draw_seeded(attempt, code.loaded)
        self.members[member] = None
        if cause := self._cause_to_be_alone(member, code):
            member.is_alone = True
            self._part(member, cause)
        return code.loaded

    def let_os_thread_run(self, member: Member) -> None:
        """Call once it has received its generators, which it then has only for its own forks."""
        if not member.is_alone:
            self._of_os_threads.activate()

    def note_errand(self, member: Member) -> None:
        """Call as a coroutine hands a call to another OS thread, whose draws no step shows."""
        if member.needs_generators:
            self._part(member, "may draw from a seeded global generator on another OS thread")
        elif member.view and member.view.code.loaded.reach.global_generator:
            member.attempt.ledger.generators.note_sample()

    def check(self, member: Member) -> None:
        """Call as its call ends. Raises Stop if what it has shared was changed meanwhile."""
        if member.view is None or member.attempt.cancelled:
            return
        code, cause = member.view.code, ""
        if not (member.is_coroutine or member.is_alone):
            cause = self._cause_of_change(member, code)
        if names := code.broken_trust() if len(code.loaded.users) > 1 or code.calls > 1 else ():
            self._loader.changed |= names
            cause = cause or f"changes `{min(map(str, names)) or 'a global'}`"
        if not cause:
            return
        self._shared.pop(_which(member.attempt.template), None)
        if not member.is_coroutine:
            self._part(member, cause)
        if member.has_had_company:
            member.attempt.session.notify(
                f"{member.attempt.template.function} {cause} where DOTS could not see it coming, "
                "so the calls that were in flight beside it run again; keep such things in "
                "local variables or in dots.slot_cache()"
            )
            self._give_back([x.attempt for x in self.members if x.view and x.view.code is code])
            raise Stop

    def end(self, member: Member) -> None:
        """Call under the lock, once the attempt has given up its copy."""
        if (view := member.view) is None:
            return
        del self.members[member]
        code, which = view.code, _which(member.attempt.template)
        if member.is_coroutine and not (view is code.forked and member.home.run(code.is_as_forked)):
            self._views.shown = view._replace()  # It is nobody's, so the next step puts one back.
        if not code.loaded.users:
            self._causes.pop(code, None)
            if self._shared.get(which) is code:
                del self._shared[which]
            if self._views.shown and self._views.shown.code is code:
                self._views.put_away()

    def _check_room(self, member: Member, other: Member, code: SharedCode | None) -> None:
        """An OS thread can start only on the very globals that the others are using."""
        is_alike = code and not (member.is_coroutine or other.is_coroutine or other.is_alone)
        if not is_alike or (code and self._cause_to_be_alone(member, code)):
            if is_alike and code:
                self._part(member, self._cause_to_be_alone(member, code))
            self._give_back([member.attempt])
            raise Stop

    def _take_up(self, member: Member, code: SharedCode) -> None:
        if member.is_coroutine:
            if self._views.shown is not code.forked:
                self._views.show(code.forked)
            for each in code.per_os_thread:
                each.set(each.value)
        member.attempt.ledger.generators.activate()
        self._switcher.start_beside(member.attempt, code.loaded, code.forked.process)

    def _load(self, member: Member) -> SharedCode:
        attempt, changed = member.attempt, self._loader.changed
        self._views.put_away()
        loaded, keeper = self._switcher.start(attempt), attempt.equipment.keeper
        code = SharedCode(loaded, keeper, changed, has_steps=member.is_coroutine)
        self._views.shown = code.forked if member.is_coroutine else None
        if code.is_shareable:
            self._shared[_which(attempt.template)] = code
        return code

    def _cause_to_be_alone(self, member: Member, code: SharedCode) -> str:
        loaded = code.loaded
        if member.is_coroutine:
            return "sets up a library" if loaded.may_set_up_itself() else ""
        if code not in self._causes:
            self._causes[code] = _cause_in(loaded)
        is_seeded = loaded.reach.global_generator and _has_seeded_process(member.attempt)
        return self._causes[code] or ("draws from a seeded global generator" if is_seeded else "")

    def _cause_of_change(self, member: Member, code: SharedCode) -> str:
        self._count_draws()
        if change := code.other_change():
            return f"changes {change}"
        may_have_drawn = self._draws != member.draws_before and _has_seeded_process(member.attempt)
        if may_have_drawn and _has_other_libraries(code.loaded):
            member.has_had_company = True  # It has not had the generator's state in any case.
            return "draws from a seeded global generator"
        return ""

    def _count_draws(self) -> None:
        if process.listeners[0] is self._of_os_threads:
            self._draws += any(each.moved() for each in list(process.generators.values()))
            self._of_os_threads.look()

    def _part(self, member: Member, cause: str) -> None:
        slot, function = member.attempt.session, member.attempt.template.function
        with slot.lock:
            slot.client.send([m.Alone(function)])
        advice = "" if member.is_coroutine else ", or write it as `async def`"
        slot.notify(
            f"{function} {cause}, which calls that overlap would share, so each call takes a "
            f"process, and at most {limits.LIGHT_SLOTS} run on a worker; keep such things in local "
            f"variables or in dots.slot_cache(){advice}"
        )


def _which(template: m.Template) -> tuple[bytes, bytes]:
    return template.code_id, template.variant


def _cause_in(loaded: LoadedCode) -> str:
    """Says what the code shows itself to do that OS threads cannot do side by side."""
    reach = loaded.reach
    if (name := loaded.changes_by_itself()) is not None:
        return f"changes `{name}`" if name.isidentifier() else "changes a variable of its closure"
    for name, each in loaded.shared_by_users():
        if _sets_own_attributes(each.value, loaded.own_names()):
            return f"changes `{name}`"
    if names := _PASSING_CHANGES & loaded.own_names():
        return f"calls `{min(names)}`"
    if "environ" in reach.mutated:
        return "changes a variable"
    if loaded.may_draw_itself() and (reach.generators or (reach.seeds and reach.global_generator)):
        return "draws from a global generator"
    return "sets up a library" if loaded.may_set_up_itself() else ""


def _has_seeded_process(attempt: Attempt) -> bool:
    return any(each.name in process.MODULES for each in attempt.template.generators)


def _may_draw_seeded(attempt: Attempt, loaded: LoadedCode) -> bool:
    reach, is_seeded = loaded.reach, _has_seeded_process(attempt)
    if reach.generators or (reach.global_generator and (reach.seeds or is_seeded)):
        return True
    return is_seeded and _has_other_libraries(loaded)


def _has_other_libraries(loaded: LoadedCode) -> bool:
    """Than clients, whose draws are in no result."""
    libraries = [name for name, version in loaded.reach.libraries.items() if version]
    return not all(name == "dots" or harmless.is_client(name) for name in libraries)


def _sets_own_attributes(value: object, names: set[str]) -> bool:
    """Whether it is the user's object, and a method of one of these names has `self.used += 1`."""
    own = getattr(value, "__dict__", ())
    methods = [
        each.__code__
        for base in type(value).__mro__
        for name, each in vars(base).items()
        if (name in names or name == "__call__") and name != "__init__"
        if type(each) is types.FunctionType and harmless.is_users_file(each.__code__.co_filename)
    ]
    steps = (step for each in methods for step in dis.get_instructions(each))
    return any(step.opname == "STORE_ATTR" and step.argval in own for step in steps)
