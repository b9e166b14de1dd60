"""Hears which of the set-up calls in the user's source are really made, and with what.

`if args.fast: lib.set_mode("fast")` may never run. So as soon as `lib` is imported, a stand-in
takes the place of `lib.set_mode`, and tells `set_up_calls.py` of each call from the user's code.
Only the functions that `effects.py` cannot explain get one.

What came before `import dots` went unheard. Such a call is repeated if the source shows that it was
made and what its arguments were. Otherwise, if it may have been made, later forks are refused.
"""

import contextlib
import functools
import inspect
import os
import re
import sys
import types
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec
from typing import Any

from dots._code import set_up_calls
from dots._code.set_up_calls import Step, call_by_name
from dots._footprints import harmless, stand_ins
from dots._footprints.events import muted
from dots._keys import effects, origins, registry, replaced, setups, sources
from dots._keys.data import CODE, is_immutable
from dots._keys.effects import Effect, Need
from dots._keys.setups import CallSite, MadeCall, Use
from dots._random import process

_waiting: dict[str, set[CallSite]] = {}  # By library, until the function is there.
_sites: dict[str, set[CallSite]] = {}  # By function, once it has a stand-in or cannot have one.


def install() -> None:
    """Call as DOTS is imported. A slot is told the program's sites later."""
    stand_ins.after_any_import.append(_imported)
    if str(getattr(vars(sys.modules["__main__"]).get("__spec__"), "name", "")).startswith("dots."):
        return
    stand_ins.before_any_import.append(_importing)
    script, modules = sources.script_text(), _texts_of_modules()
    found = setups.scan("", (script, *setups.cells())).calls
    in_modules = [
        each for name, text in modules.items() for each in setups.scan(name, (text,)).calls
    ]
    watch([*in_modules, *found])
    for site in filter(_is_watched, in_modules):  # A slot repeats these by importing the module.
        if site.at_import or _is_called(site.within, os.fsdecode(modules[site.module])):
            top = site.function.partition(".")[0]
            set_up_calls.note(MadeCall(top, site.function, importer=site.module))
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") != "__main__":
        frame = frame.f_back
    _note_earlier([*in_modules, *found], [*setups.cells()] or [os.fsdecode(script)], frame.f_lineno)
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        shell.events.register("pre_run_cell", lambda cell: _watch_cell(shell, cell.raw_cell))


def _watch_cell(shell: Any, text: str) -> None:
    with contextlib.suppress(Exception):
        watch(setups.scan("", (*setups.cells(), shell.transform_cell(text))).calls)


def watch(sites: Iterable[CallSite]) -> None:
    for site in sites:
        if not effects.is_block(site) and not harmless.sets_nothing(site.function):
            _waiting.setdefault(site.function.partition(".")[0], set()).add(site)
    for top in list(_waiting):
        _try_library(top)


def _imported(name: str) -> None:
    module = sys.modules.get(name)
    if type(module) is types.ModuleType and _may_be_users(name, vars(module).get("__file__")):
        replaced.note_import(module)
    if (top := name.partition(".")[0]) in _waiting:
        _try_library(top)


def _importing(spec: ModuleSpec) -> None:
    if _may_be_users(spec.name, spec.origin) and (found := sources.source(spec.name, spec)):
        watch(() if found.compiled else setups.scan(spec.name, (found.text,)).calls)


def _may_be_users(name: str, file: object) -> bool:
    if (top := name.partition(".")[0]) in sys.stdlib_module_names or top in origins.OURS:
        return False
    return type(file) is str and "-packages" not in file and name != "__main__"


def _texts_of_modules() -> dict[str, bytes]:
    plain = {x: each for x, each in list(sys.modules.items()) if type(each) is types.ModuleType}
    names = [x for x, each in plain.items() if _may_be_users(x, vars(each).get("__file__"))]
    return {x: found.text for x in names if (found := sources.source(x)) and not found.compiled}


def _try_library(top: str) -> None:
    spec = getattr(sys.modules.get(top), "__spec__", None)
    if top not in sys.modules or getattr(spec, "_initializing", False):
        return
    sites = _waiting.pop(top, set())
    with muted():
        for site in filter(effects.may_matter, sites):
            _load_lazy(site)
            if origins.resolve(site.function) is origins.MISSING:
                _waiting.setdefault(top, set()).add(site)
                continue
            with contextlib.suppress(Exception):  # A library's object may answer anything.
                if (effect := effects.effect_of(site)).need is not Need.NOTHING:
                    _listen(site, effect)


def _load_lazy(site: CallSite) -> None:
    """A package may import a function only when it is asked for, which nothing would tell of."""
    if effects.is_named_to_set_up(site.function):
        top, *rest = site.function.split(".")
        with contextlib.suppress(Exception):
            functools.reduce(getattr, rest, sys.modules[top])


def _listen(site: CallSite, effect: Effect) -> None:
    is_new = site.function not in _sites
    _sites.setdefault(site.function, set()).add(site)
    if is_new and not _put_stand_in(site.function, effect) and not setups.shipped:
        _note_unheard(site, "may have been called, which DOTS cannot hear")


def _put_stand_in(dotted: str, effect: Effect) -> bool:
    owner_name, _, name = dotted.rpartition(".")
    owner = origins.resolve(owner_name)
    if isinstance(original := getattr(owner, name), type):
        return _wrap_method(dotted, effect, original, "__init__", lambda x: type(x) is original)
    if not isinstance(owner, types.ModuleType):
        kind = owner if isinstance(owner, type) else type(owner)
        return _wrap_method(dotted, effect, kind, name, lambda x: x is owner or x is kind)
    stand_ins.replace(owner, name, stand_in := _stand_in(dotted, original, effect, None))
    for namespace in (vars(owner), *(vars(sys.modules[each]) for each in _users())):
        namespace.update({x: stand_in for x, each in namespace.items() if each is original})
    return True


def _wrap_method(
    dotted: str, effect: Effect, kind: type, name: str, is_owner: Callable[[Any], bool]
) -> bool:
    member = inspect.getattr_static(kind, name, None)
    inner: Any = getattr(member, "__func__", member)
    is_of_class = type(member) in (classmethod, types.ClassMethodDescriptorType)
    is_slot = name == "__init__" and type(inner) is not types.FunctionType
    if is_slot or not callable(inner) or kind.__module__ == "builtins":
        return False
    stand_in: Any = _stand_in(
        dotted, inner, effect, None if type(member) is staticmethod else is_owner
    )
    stand_ins.note_stand_in(stand_in, inner)
    if is_of_class or type(member) is staticmethod:
        stand_in = (classmethod if is_of_class else staticmethod)(stand_in)
    try:
        type.__setattr__(kind, name, stand_in)
    except TypeError:
        stand_ins.set_on_native_type(kind, name, stand_in)
    return True


def _users() -> list[str]:
    return [each for each in origins.users_modules() if each in sys.modules]


def _stand_in(
    dotted: str, original: Any, effect: Effect, is_owner: Callable[[Any], bool] | None
) -> Callable[..., Any]:
    """With `is_owner` it stands for a method, and tells of the calls on those objects only."""

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        caller, given = sys._getframe(1), args[is_owner is not None :]
        is_ours = is_owner is None or (args and is_owner(args[0]))
        if not (is_ours and set_up_calls.is_heard() and _is_users(caller)):
            return original(*args, **kwargs)
        if registry.is_carried(dotted):
            return original(*args, **kwargs)
        if not effect.writes and len(given) > 1 and _may_change(given[0]):  # Its own argument.
            return original(*args, **kwargs)
        site = next((x for x in _sites[dotted] if x.lines[0] == caller.f_lineno), None)
        if any(x.use is Use.DECORATOR for x in _sites[dotted]) and not _is_decorated(given):
            with set_up_calls.unheard():
                if callable(decorator := original(*args, **kwargs)):
                    first = given, kwargs
                    return lambda thing: _make(
                        dotted, [first, ((thing,), {})], effect, lambda: decorator(thing), ""
                    )
            return _make(dotted, [(given, kwargs)], effect, lambda: decorator, "")
        leads = site.within if site and site.leads and site.within == caller.f_code.co_name else ""
        return _make(dotted, [(given, kwargs)], effect, lambda: original(*args, **kwargs), leads)

    return stand_in


def _is_users(frame: types.FrameType) -> bool:
    return origins.origin(frame.f_globals.get("__name__")) is not origins.CodeOrigin.LIBRARY


def _is_decorated(given: tuple[Any, ...]) -> bool:
    return len(given) == 1 and isinstance(given[0], type | types.FunctionType)


def _may_change(value: object) -> bool:
    return not (is_immutable(value) or isinstance(value, (*CODE, os.PathLike)))


def _make(
    dotted: str, steps: list[Step], effect: Effect, make: Callable[[], Any], leads: str
) -> Any:
    top, seedings = dotted.partition(".")[0], process.seedings
    if effect.need is Need.REPEAT:
        call = set_up_calls.prepare(top, dotted, call_by_name, ((dotted, steps), {}))
    else:
        call = set_up_calls.refused(top, dotted, "has been called, and may not be safe to repeat")
    with set_up_calls.unheard():
        result = make()
    if "seed" in dotted.rpartition(".")[2].lower():
        if process.seedings != seedings:  # Those generators travel.
            return result
        # Each slot would repeat the same numbers.
        call = set_up_calls.refused(top, dotted, "has seeded a generator that DOTS cannot see")
    set_up_calls.note(call._replace(leads=leads))
    return result


def _is_watched(site: CallSite) -> bool:
    return site in _sites.get(site.function, ())


def _is_called(function: str, text: str) -> bool:
    """Whether a statement at the top of the text calls it."""
    return bool(re.search(rf"(?m)^(?![\s#]|def\b).*\b{function}\(", text))


def _note_earlier(sites: Iterable[CallSite], texts: list[Any], line: int) -> None:
    """`line` is the one that is running, in the last of the script's texts."""
    if not (heard := list(filter(_is_watched, sites))):
        return
    as_text = [os.fsdecode(each) for each in texts]
    before = "\n".join([*as_text[:-1], *as_text[-1].splitlines()[: line - 1]])
    earlier = setups.scan("", tuple(as_text[:-1])).calls
    for site in heard:
        if site.within:
            was_reached = _is_called(site.within, before)
        else:
            was_reached = not site.module and (site in earlier or site.lines[0] < line)
        if not was_reached:
            continue
        effect, top = effects.effect_of(site), site.function.partition(".")[0]
        if site.literals and not site.within and effect.need is Need.REPEAT:
            given = site.function, [(site.literals[0], dict(site.literals[1]))]
            call = set_up_calls.prepare(top, site.function, call_by_name, (given, {}), importer="")
            set_up_calls.note(call)
        else:
            _note_unheard(site, "may have been called before `import dots`")


def _note_unheard(site: CallSite, problem: str) -> None:
    call = MadeCall(site.function.partition(".")[0], site.function, problem=problem)
    is_repeated = site.module and site.at_import
    set_up_calls.note(call._replace(problem="", importer=site.module) if is_repeated else call)
