"""What a slot knows of each function that it runs inline, such as its results so far."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from dots._calls.callees import Callee
from dots._calls.inline.memos import Memo, Memos
from dots._calls.session import Caller, CallFrame, Session
from dots._frames.slack import UNFIT
from dots._keys.inert import is_inert
from dots._keys.reach import Reach
from dots._keys.undo import Undo
from dots._protocol import limits
from dots._protocol import messages as m

_SITES = 256
_CALLEES = 8
_CHECKED_BYTES = 2**16  # Larger globals take longer to check than a thread takes.


class Site:
    """A function with its options and globals, whose forks may run inline."""

    __slots__ = (
        "callee",
        "callees",
        "calls",
        "count",
        "failures",
        "faults",
        "function",
        "inert",
        "keeps_all",
        "memo",
        "name",
        "own_s",
        "raised",
        "results",
        "shared",
        "spent_s",
        "threaded",
        "undo",
        "untold_calls",
        "untold_shared",
    )  # fmt: skip
    callee: Callee
    function: Callable[..., Any]

    def __init__(self, callee: Callee | None = None, memo: Memo | None = None) -> None:
        """With no callee, it stands for the code of an attempt itself."""
        self.memo = memo = memo or Memo()
        self.results, self.threaded = memo.results, memo.threaded
        self.callees: dict[object, Site] = {}  # If it is inert, what they were they still are.
        self.calls = self.shared = 0  # Since they were last counted.
        self.own_s = 0.0  # Of those among them that were worth recording.
        self.failures = 0
        # These are for the next tally. The first two are beyond `calls` and `shared`.
        self.untold_calls = self.untold_shared = self.raised = 0
        self.spent_s = 0.0
        self.faults: list[m.Fault | None] = []
        self.keeps_all = True  # In its memo, and not only the results that took long.
        self.inert, self.name, self.count = False, "", -1
        self.undo: Undo | None = None  # Of changes to its globals, unless it is inert.
        if callee:
            self.callee, self.function = callee, callee.function
            self.name, self.count = callee.template.function, callee.count
            self.inert = len(callee.code.reach.roots) == 1 and is_inert(callee.function)

    def remember(self, fork: CallFrame) -> None:
        """The result of a thread, when it comes. Call under the lock."""
        assert fork.call is not None
        arguments_hash = fork.call.arguments_hash

        def note(fork: CallFrame) -> None:
            outcome = fork.outcome
            assert outcome is not None
            plain = outcome.footprint.is_blank() and not outcome.ending
            if plain and outcome.value and not outcome.value.blobs:
                self.results[arguments_hash] = outcome.value

        fork.watch(note)


def may_run_inline(reach: Reach) -> bool:
    """Whether, as far as can be read, the code leaves its process as it found it."""
    values = {id(each.value) for each in reach.watch.contents}
    changeable = {each.name for each in reach.bindings.values() if id(each.value) in values}
    changes = reach.assigned or reach.nonlocals or reach.mutated & changeable
    return not (changes or reach.generators or reach.seeds or reach.per_context)


class Sites:
    """Call all but the first three methods under the slot's lock."""

    def __init__(self, session: Session, *, sees_all: bool) -> None:
        """Unless the observer `sees_all`, only code that is proved to read no file is inline."""
        self._session, self._sees_all = session, sees_all
        self._sites: dict[Site, None] = {}
        self._memos = Memos()
        self._callees: Counter[str] = Counter()  # By function.
        self._callers: set[tuple[str, str]] = set()
        self._unfit: set[str] = set()  # Functions whose memos have thrashed.
        self._losses = 0

    def of(self, parent: Caller, callee: Callee) -> Site | None:
        """It may wait for the Commander."""
        if callee.site is None:
            self._callees[name := callee.template.function] += 1
            if self._callees[name] > _CALLEES and not callee.forks:
                return None  # Like a closure that is made for each fork, it may not come again.
            callee.site = self._new(parent, callee) or False
        if not (site := callee.site):
            return None
        if site.memo.losses != self._losses:
            if not self._session.is_connected():
                return None
            self._ask(site.memo, callee.template)
        if site not in self._sites:
            with self._session.lock:
                if len(self._sites) >= _SITES:
                    self._session.client.send_soon(self.tallies(parent.attempt))
                    self.forget_callees()
                    self._sites.clear()
                self._sites[site] = None
        return site  # type: ignore[no-any-return]

    def recorded_hashes(self, template: m.Template) -> set[bytes]:
        """Those of its calls that were worth recording. It may wait for the Commander."""
        memo = self._memos.of(template.function, template.recipe)
        if memo.losses != self._losses:
            self._ask(memo, template)
        return memo.threaded

    def note_caller(self, caller: str, callee: str) -> None:
        """The Commander sees only the forks of threads."""
        if (caller, callee) not in self._callers:
            self._callers.add((caller, callee))
            with self._session.lock:
                self._session.client.send_soon([m.NoteCaller(caller, callee)])

    def credit_s(self, function: str) -> float:
        for site in self._sites:
            if site.calls:
                self.credit(site)
        return self._session.client.slack.of(function)

    def has(self, function: str) -> bool:
        return any(each.name == function for each in self._sites)

    def note_losses(self, losses: int) -> None:
        if losses != self._losses:
            self._losses = losses
            self.forget_callees()

    def forget_callees(self) -> None:
        for site in self._sites:
            site.callees.clear()

    def note_threaded(self, site: Site, arguments_hash: bytes) -> None:
        if len(site.threaded) >= 2 * limits.HASHES:
            site.threaded.clear()
            site.memo.losses = -1
            self.forget_callees()
        site.threaded.add(arguments_hash)

    def credit(self, site: Site, slack_s: float = 0.0) -> bool:
        """Counts its calls. Returns whether it is still quick."""
        sums, calls, site.calls = self._session.client.slack, site.calls, 0
        site.memo.patience -= calls
        site.untold_calls += calls
        own_s, site.own_s = site.own_s, 0.0
        sums.add(site.name, slack_s + calls * limits.QUICK_S - own_s)
        if not (quick := sums.is_quick(site.name)):
            self.forget_callees()
        return quick

    def are_quick(self) -> bool:
        return all(self._session.client.slack.is_quick(each.name) for each in self._sites)

    def tallies(self, attempt: int) -> list[m.Tally]:
        """Returns what has happened since the last call, as the work of that attempt."""
        news = []
        for site in self._sites:
            calls, shared, spent_s = site.calls, site.shared, site.spent_s  # Frames may add more.
            counts = calls + site.untold_calls, shared + site.untold_shared
            if any(counts) or spent_s:
                news.append(m.Tally(attempt, site.name, *counts, spent_s, site.raised, site.faults))
                site.untold_calls, site.untold_shared = -calls, -shared
                site.raised, site.faults = 0, []
                site.spent_s -= spent_s
        return news

    def settle(self, attempt: int) -> list[m.Tally]:
        """Counts all calls, bounds the memos, and returns the tallies."""
        for site in self._sites:
            memo, shared, site.shared = site.memo, site.shared, 0
            site.untold_shared += shared
            self._memos.count(memo)
            if memo.thrashes():  # The history has room for all of its results.
                site.callee.site = False
                self._unfit.add(site.name)
                self.credit(site, UNFIT)
            elif site.calls:
                self.credit(site)
            site.keeps_all = memo.is_useful(hits=shared)
        self._memos.trim()
        return self.tallies(attempt)

    def _new(self, parent: Caller, callee: Callee) -> Site | None:
        template, reach = callee.template, callee.code.reach
        allowed = template.recordable and callee.options.allow_inline() and may_run_inline(reach)
        if not allowed or template.function in self._unfit:
            return None
        site = Site(callee, self._memos.of(template.function, template.recipe))
        if not site.inert:
            large = reach.watch.contents and reach.size_bytes > _CHECKED_BYTES
            site.undo = Undo.of(reach) if self._sees_all and not large else None
            if site.undo is None:
                return None
        callee.announce(parent)
        return site

    def _ask(self, memo: Memo, template: m.Template) -> None:
        losses, family = self._losses, (template.function, template.recipe)
        found = self._session.ask(lambda request: m.ListHashes(request, *family)).data
        memo.threaded.update(found[at : at + 16] for at in range(0, len(found), 16))
        memo.losses = losses
