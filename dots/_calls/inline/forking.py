"""Forks and joins within a thread, where a quick function's fork is a frame that its join calls.

The first lines of `fork` and `join` are the whole cost of most frames, and each one counts.

A frame must give what its thread would give. So its arguments and its result are copies unless they
cannot change, it gets the whole recursion limit, and its globals and its process are checked before
and after it, unless its code is *inert*: proved to change nothing (see _keys/inert.py).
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

from dots._calls import context, forking, joining
from dots._calls.callees import callee_of, function_name
from dots._calls.inline.sites import Site
from dots._calls.inline.stacks import InlineFrame, Stack, is_small
from dots._calls.options import Options
from dots._calls.session import Caller, CallFrame, Handle
from dots._calls.signatures import normalize
from dots._keys import plain_data
from dots._keys.data import ATOMS, MARSHAL_FORMAT
from dots._keys.origins import MISSING
from dots._keys.plain_data import LONGEST_BYTES, is_fixed
from dots._protocol import limits
from dots._protocol.limits import WORTH_S
from dots._protocol.messages import Value
from dots._values import failures
from dots._values.pickling import Packed

T = TypeVar("T")
AnyFrame = CallFrame | InlineFrame

_FRAME_BYTES = 256
_FRAMES = limits.BACKLOG_BYTES // 2 // _FRAME_BYTES  # Of one parent.
_CALLEES = 64
_POLL_S = 0.002
_SUNK = 30_000  # Bounds the real stack, on which frames lie that each have the whole limit.
_NO_KEYWORDS: dict[str, Any] = {}
_are_atoms, _is_handle, _dumps = ATOMS.issuperset, Handle.__instancecheck__, marshal.dumps


class Forkable(Protocol):
    __wrapped__: Callable[..., Any]
    _options: Options
    _name: str | None


class RunningAttempt(Protocol):
    """An attempt, on its own OS thread."""

    @property
    def parent(self) -> Caller: ...

    def open_stack(self) -> Stack | None:
        """None if its forks may not be inline."""

    def excuse(self, seconds: float) -> None:
        """That time was not its own work."""


class _NoStack:
    top = InlineFrame(None, Site(), b"", (), None, 0, {})  # type: ignore[arg-type]


NO_STACK: Any = _NoStack()


class _Here(threading.local):
    attempt: RunningAttempt | None = None
    stack: Stack = NO_STACK


here = _Here()


def fork(function: Forkable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AnyFrame | None:
    """Returns None outside an attempt's own OS thread, and for a call that must wait for inputs."""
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
        arguments_hash = xxh3_128_digest(dumped)
        children = top.children
        if (
            arguments_hash not in site.threaded
            and len(dumped) < _FRAME_BYTES
            and len(children) < _FRAMES
        ):
            frame = InlineFrame(stack, site, arguments_hash, args, top, top.depth + 1)
            children[frame] = True
            return frame
    if (attempt := here.attempt) is None or any(map(_is_handle, args)):
        return None
    if site is not None and (checked := _fork_plain(stack, site, args, kwargs)):
        return checked
    started_at = perf_counter()
    child = _fork_any(attempt, function, args, kwargs)
    attempt.excuse(perf_counter() - started_at)
    return child


def join(frame: InlineFrame) -> Any:
    stack, outer, site = frame.stack, frame.outer, frame.site
    if here.stack.top is not outer or not outer.children.pop(frame, False):
        return _result(frame)
    if (result := site.results.get(frame.arguments_hash, MISSING)) is not MISSING:
        site.shared += 1
        if type(result) is Value:
            stack.deliver(frame, Packed(result))
            return _result(frame)
        frame.result = result
        return result
    args, kwargs, recursion = frame.arguments, _NO_KEYWORDS, stack.recursion
    if (taken := stack.recursion_room - recursion[0]) * frame.depth > _SUNK:
        return _result(frame)
    if frame.depth > stack.deepest or not (site.inert and outer.site.inert and type(args) is tuple):
        if (given := stack.begin(frame)) is None:
            return _result(frame)
        args, kwargs = given
    children: dict[InlineFrame, bool] = {}
    frame.children = children
    stack.top = frame
    started_at = perf_counter()
    try:
        recursion[0] += taken
        try:
            result = site.function(*args, **kwargs) if kwargs else site.function(*args)
        finally:
            recursion[0] -= taken
        seconds = perf_counter() - started_at
        usual = site.inert and not (children or frame.notes or stack.closed)
        if usual and type(result) in ATOMS and (seconds <= WORTH_S or is_small(result)):
            stack.top = outer
            site.calls += 1
            if site is not outer.site:
                site.spent_s += seconds
                outer.site.spent_s -= seconds
            frame.result = result
            if seconds > WORTH_S:
                frame.remembered = result
                stack.hold(frame, seconds)
            elif site.keeps_all:
                site.results[frame.arguments_hash] = result
            return result
        if children:
            join_unjoined(frame)
        stack.finish(frame, result, started_at)
    except BaseException as error:
        if stack.top is not frame:
            raise
        failures.skip_frames(error, __name__)
        stack.fail(frame, error, started_at)
    return _result(frame)


def join_all(children: list[AnyFrame]) -> list[Any]:
    results: list[Any] = []
    try:
        for child in children:
            if type(child) is not InlineFrame or child.fork is not None:
                return results + _join_rest(children[len(results) :])
            results.append(join(child))
    except Exception:
        for child in children:  # One error is raised for all of them.
            child.observed = True
            if type(child) is InlineFrame and child.fork:
                child.fork.observed = True
        raise
    return results


def join_one(child: AnyFrame) -> Any:
    if type(child) is InlineFrame:
        return join(child)
    if child.revive:
        child.revive()
    if child.outcome is None:
        joining.wait_for_all([child], None)
    return joining.result(child)


def join_unjoined(frame: InlineFrame) -> None:
    """Runs the inline children of one that has returned."""
    for child in list(frame.children):
        try:
            if child in frame.children:
                join(child)
        except Exception:
            if not child.observed:
                raise


def cancel(children: Iterable[AnyFrame]) -> None:
    forks = []
    for child in children:
        if type(child) is not InlineFrame:
            child.revive = None
            forks.append(child)
        elif child.outer.children.pop(child, False):
            child.cancelled = True
        elif not child.cancelled and child.result is MISSING:
            forks.append(as_thread(child))
    if forks:
        joining.cancel(forks)


def as_thread(child: AnyFrame) -> CallFrame:
    """For someone who wants its outcome."""
    fork = (child.fork or child.stack.as_thread(child)) if type(child) is InlineFrame else child
    if fork.revive:
        fork.revive()
    return fork


def is_waiting(child: AnyFrame) -> bool:
    """For its join, to run inline."""
    return type(child) is InlineFrame and child in child.outer.children


def is_done(child: AnyFrame) -> bool:
    """A thread that asks gives up its turn for a moment, as the child may need its slot."""
    if type(child) is InlineFrame and (child.cancelled or child.result is not MISSING):
        return True
    fork = as_thread(child) if type(child) is InlineFrame else child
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


def at_success(action: Callable[[], object]) -> None:
    """If a frame is running, this follows the recording of its result."""
    if (top := here.stack.top).depth:
        top.noted().at_success.append(action)


def _result(frame: InlineFrame) -> Any:
    return frame.result if frame.result is not MISSING else join_one(as_thread(frame))


def _join_rest(children: list[AnyFrame]) -> list[Any]:
    """Threads that follow the last inline frame are waited for together."""
    if here.stack is NO_STACK:
        return joining.join_all(list(map(as_thread, children)), None)
    end = len(children)
    while end and (isinstance(last := children[end - 1], CallFrame) or last.fork):
        end -= 1
    results = [join_one(each) for each in children[:end]]
    return results + joining.join_all(list(map(as_thread, children[end:])), None)


def _fork_any(
    attempt: RunningAttempt, function: Forkable, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> AnyFrame:
    plain, options, name = function.__wrapped__, function._options, function._name
    forking.get_ready(parent := attempt.parent)
    called = name or function_name(plain, parent)
    quick = parent.session.client.slack.may_go_unkeyed(called)
    quick = quick and options.allow_inline() and context.local_call.get() is None
    stack = attempt.open_stack() if quick else None
    if (outer := here.stack.top).depth or stack:
        here.stack.sites.note_caller(outer.site.name or parent.address.function, called)
    if stack and type(plain) is types.FunctionType and is_fixed(args) is not None:
        site = stack.sites.of(parent, callee_of(parent, (plain,), options, name))
        if site and stack.allows(site) and (frame := _fork_plain(stack, site, args, kwargs)):
            if outer.site.inert and site.inert and len(outer.site.callees) < _CALLEES:
                outer.site.callees[function] = site
            return frame
    callee, prepared = forking.prepare(parent, plain, options, args, kwargs, name)
    if prepared.outcome is not None or (call := prepared.call) is None:
        return prepared
    if stack and callee and prepared.template.recordable and not (call.blobs or call.seeds):
        site = stack.sites.of(parent, callee)
        if (
            site
            and stack.allows(site)
            and (frame := _push(stack, site, call.arguments_hash, prepared))
        ):
            return frame
        if site:
            with stack.lock:
                site.remember(prepared)
    forking.send(prepared)
    return prepared


def _fork_plain(
    stack: Stack, site: Site, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> InlineFrame | None:
    if kwargs or len(args) != site.count:
        args = normalize(site.function, args, kwargs)[2]
    if len(args) != site.count or not (arguments_hash := plain_data.hash_of(args)):
        return None
    try:
        fixed = _are_atoms(map(type, args)) or is_fixed(args)
        return _push(stack, site, arguments_hash, args if fixed else pickle.dumps(args, 5))
    except RecursionError:
        return None


def _push(stack: Stack, site: Site, arguments_hash: bytes, arguments: Any) -> InlineFrame | None:
    top = stack.top
    if arguments_hash in site.threaded and arguments_hash not in site.results:
        return None
    if len(top.children) * LONGEST_BYTES > limits.BACKLOG_BYTES:
        if type(arguments) is CallFrame:
            size_bytes = arguments.weight_bytes
        else:
            size_bytes = _FRAME_BYTES + len(_dumps(arguments))
        if len(top.children) * size_bytes > limits.BACKLOG_BYTES // 2:
            return None
    frame = InlineFrame(stack, site, arguments_hash, arguments, top, top.depth + 1)
    top.children[frame] = True
    return frame
