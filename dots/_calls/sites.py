"""What a slot knows of each function that it runs inline: its results, and which are recorded."""

import copy
from collections import Counter
from collections.abc import Callable
from typing import Any

from dots._calls.forking import announce
from dots._calls.keying import Pattern
from dots._calls.memos import Memo, Memos
from dots._calls.session import Caller, Fork, Session
from dots._frames.grains import NEVER
from dots._keys.inert import is_inert
from dots._keys.reach import Reach
from dots._protocol import limits
from dots._protocol import messages as m

_SITES = 256
_PATTERNS = 8
_CHECKED_BYTES = 2**16  # Larger globals take longer to check than a thread takes.


class Site:
    """A function with its options and globals, whose forks may run inline."""

    __slots__ = (
        "callees", "calls", "count", "function", "inert", "keeps_all", "memo", "name", "own_s",
        "pattern", "recorded", "results", "shared",
    )  # fmt: skip
    pattern: Pattern
    function: Callable[..., Any]

    def __init__(self, pattern: Pattern | None = None, memo: Memo | None = None) -> None:
        """With no pattern, it stands for the code of an attempt itself."""
        self.memo = memo = memo or Memo()
        self.results, self.recorded = memo.results, memo.recorded
        self.callees: dict[object, Site] = {}  # If it is inert, what they were they still are.
        self.calls = self.shared = 0  # Since they were last counted.
        self.own_s = 0.0  # Of those among them that were worth recording.
        self.keeps_all = True  # In its memo, and not only the results that took long.
        self.inert, self.name, self.count = False, "", -1
        if pattern:
            self.pattern, self.function = pattern, pattern.function
            self.name, self.count = pattern.call.function, pattern.count
            self.inert = len(pattern.code.reach.roots) == 1 and is_inert(pattern.function)

    def remember(self, fork: Fork) -> None:
        """The result of a thread, when it comes. Call under the lock."""
        assert fork.call is not None
        sketch = fork.call.sketch

        def note(fork: Fork) -> None:
            outcome = fork.outcome
            assert outcome is not None
            plain = outcome.footprint.is_blank() and not outcome.ending
            if plain and outcome.value and not outcome.value.blobs:
                self.results[sketch] = outcome.value

        fork.watch(note)

    def with_own_memo(self) -> "Site":
        other = copy.copy(self)
        other.memo = Memo()
        other.results, other.callees, other.keeps_all = other.memo.results, {}, True
        other.calls, other.shared, other.own_s = 0, 0, 0.0
        return other


def may_run_inline(reach: Reach) -> bool:
    """Whether, as far as can be read, the code leaves its process as it found it."""
    values = {id(each.value) for each in reach.watch.contents}
    changeable = {each.name for each in reach.bindings.values() if id(each.value) in values}
    changes = reach.assigned or reach.nonlocals or reach.mutated & changeable
    return not (changes or reach.global_generator or reach.seeds or reach.per_context)


class Sites:
    """Call all but `of` under the slot's lock."""

    def __init__(self, session: Session, *, sees_all: bool) -> None:
        """Unless the observer `sees_all`, only code that is proved to read no file is inline."""
        self._session, self._sees_all = session, sees_all
        self._sites: dict[Site, None] = {}
        self._memos = Memos()
        self._patterns: Counter[str] = Counter()  # By function.
        self._losses = 0

    def of(self, parent: Caller, pattern: Pattern) -> Site | None:
        """It may wait for the Commander."""
        if pattern.site is None:
            self._patterns[name := pattern.call.function] += 1
            if self._patterns[name] > _PATTERNS and not pattern.code.forks:
                return None  # Like a closure that is made for each fork, it may not come again.
            pattern.site = self._new(parent, pattern) or False
        if not (site := pattern.site):
            return None
        if site.memo.losses != self._losses:
            if not self._session.is_connected():
                return None
            self._ask(site)
        if site not in self._sites:
            with self._session.lock:
                self.adopt(site)
        return site  # type: ignore[no-any-return]

    def adopt(self, site: Site) -> None:
        if len(self._sites) >= _SITES:
            self.forget_callees()
            self._sites.clear()
        self._sites[site] = None

    def credit_s(self, function: str) -> float:
        for site in self._sites:
            if site.calls:
                self.credit(site)
        return self._session.client.grains.credit_s(function)

    def has(self, function: str) -> bool:
        return any(each.name == function for each in self._sites)

    def note_losses(self, losses: int) -> None:
        if losses != self._losses:
            self._losses = losses
            self.forget_callees()

    def forget_callees(self) -> None:
        for site in self._sites:
            site.callees.clear()

    def note_recorded(self, site: Site, sketch: bytes) -> None:
        if len(site.recorded) >= 2 * limits.SKETCHES:
            site.recorded.clear()
            site.memo.losses = -1
            self.forget_callees()
        site.recorded.add(sketch)

    def credit(self, site: Site, slack_s: float = 0.0) -> bool:
        """Counts its calls. Returns whether it is still quick."""
        grains, calls, site.calls = self._session.client.grains, site.calls, 0
        site.memo.patience -= calls
        own_s, site.own_s = site.own_s, 0.0
        grains.add(site.name, slack_s + calls * limits.QUICK_S - own_s)
        if not (quick := grains.is_quick(site.name)):
            self.forget_callees()
        return quick

    def are_quick(self) -> bool:
        return all(self._session.client.grains.is_quick(each.name) for each in self._sites)

    def settle(self, attempt: int) -> list[m.Keep]:
        """Counts all calls, bounds the memos, and returns what there is to tell of reuse."""
        news = []
        for site in self._sites:
            memo, shared, site.shared = site.memo, site.shared, 0
            self._memos.count(memo)
            if memo.thrashes():  # The history has room for all of its results.
                self.credit(site, NEVER)
            elif site.calls:
                self.credit(site)
            if shared:
                news.append(m.Keep(attempt, site.pattern.call.calls(), (), shared))
            site.keeps_all = memo.is_useful(hits=shared)
        self._memos.trim()
        return news

    def drop(self, site: Site) -> None:
        self._sites.pop(site, None)

    def _new(self, parent: Caller, pattern: Pattern) -> Site | None:
        call, reach = pattern.call, pattern.code.reach
        if not (call.shared and pattern.options.allow_inline() and may_run_inline(reach)):
            return None
        site = Site(pattern, self._memos.of(call.function, call.recipe))
        large = reach.watch.contents and reach.size_bytes > _CHECKED_BYTES
        if not site.inert and (large or not self._sees_all):
            return None
        announce(parent, pattern)
        return site

    def _ask(self, site: Site) -> None:
        losses, calls = self._losses, site.pattern.call.calls()
        found = self._session.ask(lambda request: m.ListSketches(request, calls)).chunk
        site.recorded.update(found[at : at + 16] for at in range(0, len(found), 16))
        site.memo.losses = losses
