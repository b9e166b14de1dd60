"""Reads a function's calls from the history, and keeps those that a fork would reuse now."""

import contextlib
import copy
import gc
import inspect
import math
import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from dots._calls.callees import callee_of, function_name
from dots._calls.keyers import are_small
from dots._calls.keying import key_call
from dots._calls.options import Options
from dots._calls.session import Caller
from dots._calls.signatures import as_plain
from dots._code.package import Packer
from dots._footprints import facts
from dots._footprints.states import FactKind
from dots._keys import origins
from dots._keys.reach import same
from dots._os import system
from dots._os.files import working_folder
from dots._protocol import messages as m
from dots._protocol.result_keys import is_of_call
from dots._values.pickling import unpack

Row = dict[str, Any]

_OWN_COLUMNS = ("result", "seconds", "finished_at")


def rows_of(parent: Caller, function: Callable[..., Any], options: Options) -> list[Row]:
    session, name = parent.session, function_name(function, parent)
    if session.serial or not options.checkpoint:
        return []
    listed = []
    for each in _list(parent, name):
        results = each.result, *each.result.others
        if held := next((x for x in results if _holds(x, options, session.job)), None):
            listed.append(m.Listed(each.key, held, each.arguments))
    others = [each for each in listed if each.arguments]
    if unknown := len(listed) - len(others):
        session.notify(f"{unknown} results of {name} were recorded without their arguments")
    rows, others = _Reader(parent, function, options, name).split(others)
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    if others and module and origins.origin(module.__name__) is origins.CodeOrigin.USER:
        with _as_script(module):
            more, others = _Reader(parent, function, options, name).split(others)
        rows += more
    if others and not rows:
        session.notify(f"the {len(others)} results of {name} are from other code or globals")
    return sorted(rows, key=lambda each: each["finished_at"])


def _list(parent: Caller, name: str) -> Iterator[m.Listed]:
    def page(after: bytes) -> m.Reply:
        return parent.session.ask(lambda request: m.ListResults(request, name, after))

    after = b""
    while True:
        after, found = msgspec.msgpack.decode(page(after).data, type=tuple[bytes, list[m.Listed]])
        yield from found
        if not after:
            return


def _holds(result: m.Recorded, options: Options, job: m.JobInfo) -> bool:
    age_s = math.inf if options.max_age is None else options.max_age
    if min(result.footprint.expires_at, result.finished_at + age_s) <= time.time():
        return False
    if job.fresh and result.job != job.id:
        return False
    # A notebook that reads the results has another environment than the subprocesses had.
    found = [x for x in facts.decode(result.footprint.facts) if x.kind is not FactKind.ENVIRONMENT]
    found = facts.without_variables(found, ignored := options.ignore_env)
    return not (found and facts.check(found, working_folder(), system.environment, ignored)[0])


class _Reader:
    def __init__(
        self, parent: Caller, function: Callable[..., Any], options: Options, name: str
    ) -> None:
        self._session = session = copy.copy(parent.session)  # No later fork may use its packages.
        session.packer, session.callees = Packer(session.store), {}
        self._address, self._options, self._name = parent.address, options, name
        self._parent = Caller(session, m.MAIN, self._address)
        self._function, self._held = as_plain(function, ())
        self._signature: inspect.Signature | None = None
        with contextlib.suppress(ValueError):
            self._signature = inspect.signature(function)
        self._usual = callee_of(self._parent, (self._function,), options, name)
        self._names = list(self._signature.parameters if self._signature else ())

    def split(self, listed: list[m.Listed]) -> tuple[list[Row], list[m.Listed]]:
        """Into the rows of this code, and the rest."""
        rows, others = [], []
        for each in listed:
            try:
                row = self._row(each)
            except Exception:  # Such as a class in the arguments that is no longer there.
                row = None
            rows.append(row) if row else others.append(each)
        return rows, others

    def _row(self, listed: m.Listed) -> Row | None:
        store, callee, held = self._session.store, self._usual, len(self._held)
        identity_objects = callee.code.reach.identity_objects
        args, kwargs, *outline = unpack(
            m.Value(listed.arguments), store, identity_objects=identity_objects
        )
        if outline:
            recipe, roots = outline
            now = callee_of(self._parent, (self._function, *roots), self._options, self._name)
            named = dict(list(kwargs.items())[held:]) if now.template.recipe == recipe else None
        elif not (kwargs or held) and len(args) == callee.count and are_small(args):
            same_key = is_of_call(listed.key, callee.keyer.small_call(args).key)
            named = self._by_name(args, kwargs) if same_key else None
        else:
            parent = Caller(self._session, m.MAIN, self._address)
            keyed = key_call(parent, self._name, self._function, self._options, args, kwargs)
            ours = is_of_call(listed.key, keyed.call.key)
            ours = ours and (not held or same(args[0], self._held[0]))
            named = self._by_name(args[held:], kwargs) if ours else None
        if named is None:
            return None
        found = listed.result
        own = (
            unpack(found.value, store, identity_objects=identity_objects),
            found.seconds,
            found.finished_at,
        )
        row = {name + "_" * (name in _OWN_COLUMNS): each for name, each in named.items()}
        return row | dict(zip(_OWN_COLUMNS, own, strict=True))

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Row:
        if self._signature is None:
            return {f"args[{index}]": each for index, each in enumerate(args)} | kwargs
        if not kwargs and len(args) == self._usual.count == len(self._names):
            return dict(zip(self._names, args, strict=True))
        (bound := self._signature.bind(*args, **kwargs)).apply_defaults()
        named: Row = {}
        for name, value in bound.arguments.items():
            spread = self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            named |= value if spread else {name: value}
        return named


@contextlib.contextmanager
def _as_script(module: types.ModuleType) -> Iterator[None]:
    """A script's functions have other keys once it is imported, as its name is in them."""
    name, script, namespace = module.__name__, sys.modules["__main__"], vars(module)
    kinds = type, types.FunctionType
    own = [x for x in gc.get_objects() if issubclass(type(x), kinds) or _is_wrapper(x)]
    own = [each for each in own if getattr(each, "__module__", None) == name]
    before = {each: namespace.get(each) for each in ("__name__", "__spec__", "__package__")}

    def rename(to: str, attributes: dict[str, Any], main: types.ModuleType) -> None:
        for each in own:
            each.__module__ = to
        namespace.update(attributes)
        sys.modules["__main__"] = main

    rename("__main__", dict.fromkeys(before) | {"__name__": "__main__"}, module)
    try:
        yield
    finally:
        rename(name, before, script)


def _is_wrapper(value: object) -> bool:
    return type(value).__name__ in ("_lru_cache_wrapper", "Function")
