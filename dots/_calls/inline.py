"""Forks and joins within a thread, where a quick function's fork is a frame that its join calls.

The first lines of `fork` and `join` are the whole cost of most frames, and each one counts.
"""

import contextlib
import marshal
import pickle
import threading
import types
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any, Protocol, TypeVar

from xxhash import xxh3_128_digest

from dots._calls import context, forking, joining, keying
from dots._calls.options import Options
from dots._calls.session import Caller, Fork
from dots._calls.sites import Site
from dots._calls.stacks import Local, Stack, is_small
from dots._keys import sketches
from dots._keys.data import ATOMS, MARSHAL_FORMAT
from dots._keys.origins import MISSING
from dots._keys.sketches import LONGEST_BYTES, is_fixed
from dots._protocol import limits
from dots._protocol.limits import WORTH_S
from dots._protocol.messages import Value
from dots._values import failures
from dots._values.pickling import Packed

T = TypeVar("T")
Child = Fork | Local

_FRAME_BYTES = 256
_FRAMES = limits.BACKLOG_BYTES // 2 // _FRAME_BYTES  # Of one parent.
_CALLEES = 64
_POLL_S = 0.002
_are_atoms, _dumps = ATOMS.issuperset, marshal.dumps


class Forkable(Protocol):
    __wrapped__: Callable[..., Any]
    _options: Options
    _name: str | None


class Running(Protocol):
    """An attempt, on its own OS thread."""

    @property
    def parent(self) -> Caller: ...

    def open_stack(self) -> Stack | None:
        """None if its forks may not be inline."""

    def excuse(self, seconds: float) -> None:
        """That time was not its own work."""


class _NoStack:
    top = Local(None, Site(), b"", (), None, 0, {})  # type: ignore[arg-type]


NO_STACK: Any = _NoStack()


class _Here(threading.local):
    attempt: Running | None = None
    stack: Stack = NO_STACK


here = _Here()


def fork(function: Forkable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Child | None:
    """None unless this is the OS thread of an attempt."""
    stack = here.stack
    top = stack.top
    site = top.site.callees.get(function)
    if (
        site is not None
        and len(args) == site.count
        and not kwargs
        and (_are_atoms(map(type, args)) or is_fixed(args, _FRAME_BYTES // 4))
    ):
        dumped = _dumps(args, MARSHAL_FORMAT)
        sketch = xxh3_128_digest(dumped)
        children = top.children
        if sketch not in site.recorded and len(dumped) < _FRAME_BYTES and len(children) < _FRAMES:
            frame = Local(stack, site, sketch, args, top, top.depth + 1)
            children[frame] = True
            return frame
    if (attempt := here.attempt) is None:
        return None
    if site is not None and (checked := _fork_plain(stack, site, args, kwargs)):
        return checked
    started_at = perf_counter()
    child = _fork_any(attempt, function, args, kwargs)
    attempt.excuse(perf_counter() - started_at)
    return child


def join(frame: Local) -> Any:
    stack, outer, site = frame.stack, frame.outer, frame.site
    if here.stack.top is not outer or not outer.children.pop(frame, False):
        return _result(frame)
    if (result := site.results.get(frame.sketch, MISSING)) is not MISSING:
        site.shared += 1
        if type(result) is Value:
            stack.deliver(frame, Packed(result))
            return _result(frame)
        frame.result = result
        return result
    function, args = site.function, frame.arguments
    if frame.depth > stack.room or not (site.inert and outer.site.inert and type(args) is tuple):
        if (call := stack.begin(frame)) is None:
            return _result(frame)
        function, args = call
    children: dict[Local, bool] = {}
    frame.children = children
    stack.top = frame
    started_at = perf_counter()
    try:
        result = function(*args)
        seconds = perf_counter() - started_at
        usual = site.inert and not (children or frame.notes or stack.closed)
        if usual and type(result) in ATOMS and (seconds <= WORTH_S or is_small(result)):
            stack.top = outer
            site.calls += 1
            frame.result = result
            if seconds > WORTH_S:
                frame.remembered = result
                stack.hold(frame, seconds)
            elif site.keeps_all:
                site.results[frame.sketch] = result
            return result
        if children:
            join_unjoined(frame)
        stack.finish(frame, result, started_at)
    except BaseException as error:
        if stack.top is not frame:
            raise
        failures.skip_frames(error, globals())
        stack.fail(frame, error)
    return _result(frame)


def join_all(children: list[Child]) -> list[Any]:
    results: list[Any] = []
    try:
        for child in children:
            if type(child) is not Local or child.fork is not None:
                return results + _join_rest(children[len(results) :])
            results.append(join(child))
    except Exception:
        for child in children:  # One error is raised for all of them.
            child.observed = True
            if type(child) is Local and child.fork:
                child.fork.observed = True
        raise
    return results


def join_one(child: Child) -> Any:
    if isinstance(child, Local):
        return join(child)
    if as_fork(child).outcome is None:
        joining.wait_for_all([child], None)
    return joining.result(child)


def join_unjoined(frame: Local) -> None:
    """Runs the inline children of one that has returned."""
    for child in list(frame.children):
        try:
            if child in frame.children:
                join(child)
        except Exception:
            if not child.observed:
                raise


def cancel(children: Iterable[Child]) -> None:
    forks = []
    for child in children:
        if isinstance(child, Fork):
            child.revive = None
            forks.append(child)
        elif child.outer.children.pop(child, False):
            child.cancelled = True
        elif not child.cancelled and child.result is MISSING:
            forks.append(as_fork(child))
    if forks:
        joining.cancel(forks)


def as_fork(child: Child) -> Fork:
    """For someone who wants its outcome."""
    fork = child if isinstance(child, Fork) else child.fork or child.stack.as_fork(child)
    if fork.revive:
        fork.revive()
    return fork


def is_waiting(child: Child) -> bool:
    """For its join, to run inline."""
    return isinstance(child, Local) and child in child.outer.children


def is_done(child: Child) -> bool:
    """A thread that asks gives up its turn for a moment, as the child may need its slot."""
    if isinstance(child, Local) and (child.cancelled or child.result is not MISSING):
        return True
    fork = as_fork(child) if isinstance(child, Local) else child
    if fork.outcome is None and fork.parent.place is not None:
        with contextlib.suppress(TimeoutError):  # That marks it, as its result rests on timing.
            joining.wait_for_all([fork], joining.deadline_in(_POLL_S), reporting=False)
    elif fork.outcome is None:
        with fork.parent.session.lock:
            fork.parent.session.client.flush()
    return fork.outcome is not None


def part(parent: Caller, kind: type[T]) -> T:
    """Like `Caller.part`, for the frame that is running if there is one."""
    if not (top := here.stack.top).depth:
        return parent.part(kind)
    return top.noted().parts.setdefault(kind, kind())  # type: ignore[no-any-return]


def _result(frame: Local) -> Any:
    return frame.result if frame.result is not MISSING else join_one(as_fork(frame))


def _join_rest(children: list[Child]) -> list[Any]:
    """Threads that follow the last inline frame are waited for together."""
    if here.stack is NO_STACK:
        return joining.join_all(list(map(as_fork, children)), None)
    end = len(children)
    while end and (isinstance(last := children[end - 1], Fork) or last.fork):
        end -= 1
    results = [join_one(each) for each in children[:end]]
    return results + joining.join_all(list(map(as_fork, children[end:])), None)


def _fork_any(
    attempt: Running, function: Forkable, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Child:
    plain, options, name = function.__wrapped__, function._options, function._name
    forking.get_ready(parent := attempt.parent)
    quick = parent.session.client.grains.is_quick(name or keying.function_name(plain, parent))
    quick = quick and options.allow_inline() and context.local_call.get() is None
    stack = attempt.open_stack() if quick else None
    if stack and type(plain) is types.FunctionType and is_fixed(args) is not None:
        site = stack.sites.of(parent, keying.pattern_of(parent, (plain,), options, name))
        if site and stack.allows(site) and (frame := _fork_plain(stack, site, args, kwargs)):
            if (outer := stack.top.site).inert and site.inert and len(outer.callees) < _CALLEES:
                outer.callees[function] = site
            return frame
    keyed, fork = forking.prepare(parent, plain, options, args, kwargs, name)
    if fork.outcome is not None:
        return fork
    call = fork.call
    assert call is not None
    if stack and call.shared and not (call.arguments.blobs or keyed.has_files):
        site = stack.sites.of(parent, keyed.pattern)
        if site and stack.allows(site) and (frame := _push(stack, site, call.sketch, fork)):
            return frame
        if site:
            with stack.lock:
                site.remember(fork)
    if here.stack is NO_STACK:
        forking.send(fork)
        return fork
    if not call.shared:  # Its checkpoint is named after its parent.
        here.stack.eject()
    here.stack.adopt(fork, here.stack.top)
    return fork


def _fork_plain(
    stack: Stack, site: Site, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Local | None:
    if kwargs or len(args) != site.count:
        args = keying.normalize(site.function, args, kwargs)[2]
    if len(args) != site.count or not (found := sketches.sketch(args)):
        return None
    try:
        return _push(stack, site, found.name, args if found.fixed else pickle.dumps(args, 5))
    except RecursionError:
        return None


def _push(stack: Stack, site: Site, sketch: bytes, arguments: Any) -> Local | None:
    top = stack.top
    if sketch in site.recorded and sketch not in site.results:
        return None
    if len(top.children) * LONGEST_BYTES > limits.BACKLOG_BYTES:
        if type(arguments) is Fork:
            size_bytes = arguments.weight_bytes
        else:
            size_bytes = _FRAME_BYTES + len(_dumps(arguments))
        if len(top.children) * size_bytes > limits.BACKLOG_BYTES // 2:
            return None
    frame = Local(stack, site, sketch, arguments, top, top.depth + 1)
    top.children[frame] = True
    return frame
