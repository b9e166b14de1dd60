"""A callee is a function with its options and globals, ready to be forked again and again.

Making one walks and packs all the code that the function reaches, which takes milliseconds. Each
later fork only asks the package whether anything in it has changed, which takes a microsecond.
"""

import contextlib
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar, copy_context
from fnmatch import fnmatch
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from dots._calls import projects
from dots._calls.keyers import NAMED, Keyer
from dots._calls.options import Options
from dots._calls.session import Caller, Provenance, Session
from dots._calls.signatures import parameter_count
from dots._code.package import PackedCode
from dots._errors import DotsError
from dots._footprints import stopwatch
from dots._footprints.events import muted
from dots._formats import doubts
from dots._formats.keys import MOVED, counts_max_age, names_as_format_2, names_no_callables
from dots._keys import unsteady
from dots._keys.data import digest, plain
from dots._keys.reach import Reach, walk
from dots._os import secrets
from dots._protocol.messages import GeneratorState, Policy, Template, Variables

_CALLEES = 256
_OFTEN = 64  # After this many forks, their code no longer rides with each.
_SLOW_CHECK_S = 0.005
_SLOW_CHECKS = 16


class Callee(Struct, eq=False):
    function: Callable[..., Any]
    options: Options
    code: PackedCode
    template: Template  # As it was last used.
    keyer: Keyer
    provenance: Provenance
    count: int  # Of its parameters, if a call can give them all in order. If not, -1.
    may_draw: bool  # As far as its code shows.
    forks: int = 0  # Counted only as far as anything depends on that.
    has_shared: bool = False
    has_had_objects: bool = False  # Among its arguments.
    site: Any = None  # See inline/sites.py.
    seeded: tuple[Template, Template] | None = None  # The last with generators, and without.

    def template_for(self, parent: Caller) -> Template:
        """Call it for each fork. It may wait for the Commander."""
        if self.forks < _OFTEN:
            self.announce(parent)
        if (variables := parent.variables()) is not (template := self.template).variables:
            template = self.template_with(variables)
        if template.age_above_s != parent.age_above_s:
            template = self.template = replace(template, age_above_s=parent.age_above_s)
        if not template.recordable and template.for_checkpoint != parent.saves_footprint():
            template = self.template = replace(template, for_checkpoint=parent.saves_footprint())
        return template

    def template_with(self, variables: Variables) -> Template:
        """Equal calls in other environments are other threads, with their own footprints."""
        if variables != self.template.variables:
            variant = _variant(self.code, self.options, variables)
            self.template = replace(self.template, variables=variables, variant=variant)
        return self.template

    def with_generators(self, template: Template, states: tuple[GeneratorState, ...]) -> Template:
        """Forks gather in one message only while they have the very same template."""
        if not (self.seeded and self.seeded[1] is template and self.seeded[0].generators == states):
            self.seeded = replace(template, generators=states), template
        return self.seeded[0]

    def announce(self, parent: Caller) -> None:
        """Does what is due at the first forks."""
        session, template, reach = parent.session, self.template, self.code.reach
        if template.recordable:
            session.describe(template, reach.parts, self.options.version, sparingly=True)
        elif reach.per_context:
            self.announce_sharing(session)
        if not self.forks and reach.watch.contents and parent.place is None:
            data = {id(each.value) for each in reach.watch.contents}
            held = [(x.name, x.value) for x in reach.bindings.values() if id(x.value) in data]
            self.check_steadiness(session, held)
        self.forks += 1
        if self.forks in (1, _OFTEN) and (name := secrets.named_in(self.code.packed.value.data)):
            self._announce_secret(session, name)  # Its code never becomes a blob, which is a file.
        elif self.forks == _OFTEN and session.is_connected():
            session.packer.set_apart(self.code)
            self.template = replace(template, code=self.code.packed.value)
        elif self.forks == _SLOW_CHECKS and reach.watch.contents:
            self._warn_of_large_globals(session)

    def check_steadiness(self, session: Session, values: Iterable[tuple[Any, object]]) -> None:
        """Says if one of these named values will have another key in the next run."""
        if (name := self.template.function) in session.unsteady or not self.template.recordable:
            return
        with muted():
            found = (unsteady.find(each, value) for each, value in values if type(each) is str)
            cause = next(filter(None, found), "")
        if cause:
            session.unsteady.add(name)
            session.notify(
                f"{name} will not be reused or resumed in another run, as {cause}; leave that out, "
                "or say what counts with dots.register(kind, key=...)"
            )

    def announce_sharing(self, session: Session) -> None:
        if self.options.checkpoint and not self.has_shared:
            self.has_shared = True
            session.notify(
                f"the results of {self.template.function} are not kept, as it is given a writable "
                "memmap or something else that other processes can change; if it only reads that, "
                "open it with mode='r' or pass a copy"
            )

    def _announce_secret(self, session: Session, name: str) -> None:
        is_ignored = any(fnmatch(name, each) for each in self.options.ignore_env)
        if is_ignored and self.forks == 1 and self.template.recordable:
            session.notify(
                f"{self.template.function} has the value of {name} in a global, where ignore_env "
                "does not reach, so a new value would make all its calls again; read the variable "
                "inside the function"
            )

    def _warn_of_large_globals(self, session: Session) -> None:
        reach, costs = self.code.reach, []
        for contents in reach.watch.contents:
            started_at = time.thread_time()
            contents.unchanged()
            costs.append((time.thread_time() - started_at, contents.value))
        if (seconds := sum(cost for cost, _ in costs)) > _SLOW_CHECK_S and reach.size_bytes > 2**14:
            largest = max(costs, key=lambda pair: pair[0])[1]
            names = [each.name for each in reach.bindings.values() if each.value is largest]
            what = f"`{names[0]}`" if names and isinstance(names[0], str) else "its data"
            session.notify(
                f"each fork of {self.template.function} spends {1000 * seconds:.0f} ms to see "
                f"whether {what} has changed; pass that as an argument, through dots.put"
            )


def callee_of(
    parent: Caller, roots: tuple[Any, ...], options: Options, name: str | None, owner: object = None
) -> Callee:
    """`roots` are a plain function and the code in its arguments. It may apply an `owner`."""
    session, ids = parent.session, tuple(map(id, roots)) if len(roots) > 1 else roots[0]
    which = id(parent.place), options, name, ids
    callee: Callee | None = session.callees.get(which)
    if callee is None or not callee.code.is_current(parent.place):
        if len(session.callees) >= _CALLEES:
            session.callees.clear()
        callee = session.callees[which] = _new(parent, roots, options, name, owner)
    return callee


def function_name(function: Callable[..., Any], parent: Caller) -> str:
    module = getattr(function, "__module__", None) or type(function).__module__
    if module == "__main__":
        module = parent.session.job.name or module
    return f"{module}.{getattr(function, '__qualname__', type(function).__qualname__)}"[:1000]


def _new(
    parent: Caller, roots: tuple[Any, ...], options: Options, name: str | None, owner: object
) -> Callee:
    session, function = parent.session, roots[0]
    name = name or function_name(function, parent)
    code = session.packer.code(roots, parent.place)
    reach = code.reach
    count = -1 if options.ignore_args or reach.evaluated else parameter_count(function)
    recipe, old_key_valid = reach.recipe, reach.old_key_valid
    if options.version is not None:
        module = getattr(function if owner is None else owner, "__module__", None)
        project = projects.of_module(module or "__main__", session.job)
        more = digest(plain(project), reach.more_data)
        recipe = digest(plain((name, options.version))) + reach.data + more
        old_key_valid &= not project or session.job.at_home
    template = Template(
        name,
        recipe,
        code.id,
        code.packed.value,
        _variant(code, options, ()),
        recordable=options.checkpoint and not reach.per_context,
        chunkable=options.allow_chunks(),
        parameters=function.__code__.co_varnames[: max(0, min(count, NAMED))],
        retries=options.retries,
        timeout_s=options.timeout,
        cores=options.cores,
        resources=options.needs(),
        max_age_s=options.max_age,
        ignored=options.ignore_files,
        calls_per_slot=options.calls_per_slot,
        ignored_variables=options.ignore_env,
        doubt=_doubt_about(reach) if session.has_old_entries else "",
        ages_below=tuple([seconds for _, seconds in sorted(reach.max_ages)]),
        policy=Policy(*options.policy) if options.policy else None,
        is_coroutine=options.is_coroutine,
    )
    keyer = Keyer(template, former_is_sure=old_key_valid if session.wants_former_keys else None)
    if session.has_old_entries:
        _add_released_keys(keyer, template, reach, options)
    provenance = Provenance(function, options, reach.identity_objects, reach)
    return Callee(
        function,
        options,
        code,
        template,
        keyer,
        provenance,
        count,
        bool(reach.hidden_generators or reach.generators),
    )


def _doubt_about(reach: Reach) -> str:
    tells_time = not reach.attributes.isdisjoint(("time", "time_ns")) and any(
        stopwatch.proven_calls(code, function.__globals__) is None
        for function in reach.functions()
        for code in doubts.codes_in(function)
    )
    return doubts.doubt_about(reach, tells_time=tells_time)


def _add_released_keys(keyer: Keyer, template: Template, reach: Reach, options: Options) -> None:
    """Tells the keyer how earlier releases keyed the function, if they did so in another way."""

    def recipe_with(differences: list[ContextVar[bool]]) -> bytes:
        context, recipe = copy_context(), template.recipe
        for each in differences:
            context.run(each.set, True)
        then = context.run(walk, reach.roots)
        return then.recipe if options.version is None else recipe[:16] + then.data + recipe[32:]

    # A key that counted only a function's type was right only if that was under its own name.
    is_unnamed = reach.callables and reach.callables == reach.imported_callables
    unnamed = [names_no_callables] if is_unnamed else []
    moved = [names_as_format_2] if any(x.startswith(MOVED) for x in reach.library_names) else []
    has_format_2 = keyer.former_is_sure is not None
    with contextlib.suppress(DotsError):  # They refused to fork it.
        if reach.max_ages or (unnamed and not has_format_2):
            recipe = recipe_with([counts_max_age, *unnamed])
            keyer.was_keyed_by(replace(template, recipe=recipe))
        elif has_format_2 and (unnamed or moved):
            keyer.had_recipe(recipe_with(unnamed + moved))


def _variant(code: PackedCode, options: Options, variables: Variables) -> bytes:
    return xxh3_64_digest(code.folder + options.encoded + plain(variables))
