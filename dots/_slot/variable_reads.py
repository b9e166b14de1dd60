"""Keeps a thread from reading a variable that its worker has otherwise than its program.

A thread's environment is its worker's, with what its parents have set. Suppose that the program was
started with `MODE=fast` and the worker without. A plain call would read "fast", so the thread must
not go on with None, and its read raises. A read that agrees becomes a fact, so that the result is
not reused for a program that has another value.

Code that copies the whole environment, as for a subprocess, asks for none of its variables itself.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Container

from msgspec.structs import replace

from dots._calls.session import Session
from dots._footprints import facts, harmless
from dots._os import system, variables
from dots._protocol import messages as m

_HOSTS_OWN = re.compile(rb"PATH|HOME|LANG|LC_.*|LD_.*|PYTHON.*|VIRTUAL_ENV|CONDA_.*").fullmatch


def differs_in_program(slot: Session, name: bytes, value: bytes | None) -> bool:
    """Whether the program was started with the variable, and with another value."""
    return slot.job.environment.get(name) not in (None, variables.checksum(value))


def may_differ(name: bytes) -> bool:
    """Whether each host or login is expected to have its own."""
    return bool(harmless.is_variable(name) or _HOSTS_OWN(name))


class VariableReads:
    """The reads of one attempt's own code."""

    def __init__(
        self,
        template: m.Template,
        texts: Container[str],
        environment: variables.Environment,
        given: variables.Environment,
    ) -> None:
        """`given` is the `environment` that it started with, less what imports have set."""
        self._template, self._texts = template, texts
        self._environment, self._given = environment, given
        self._agreed: set[bytes] = set()
        self._copies = False

    def counts(self, name: bytes) -> bool:
        """Whether a read belongs in the footprint. An empty name is for a look at all of them."""
        self._copies |= not name
        return self._is_named(name) or not (self._copies and harmless.is_variable(name))

    def refusal(self, name: bytes, slot: Session, drain: Callable[[], None]) -> str:
        """Says why the code must not read it, if that is so. `drain` hears its earlier reads."""
        template, value = self._template, system.environment.get(name)
        was_set = value != self._environment.get(name) or name in dict(template.variables)
        if was_set or name in self._agreed:
            return ""
        if not self._copies:
            with slot.lock:
                drain()
        if self._copies and not self._is_named(name):
            return ""
        if not differs_in_program(slot, name, value):
            if value == self._given.get(name):
                self._agreed.add(name)
            return ""
        shown = variables.shown(name)
        text = (
            f"{template.function} reads the variable {shown}, which its worker does not have as "
            "the program has it; pass the value as an argument, or start the worker with it"
        )
        if any(fnmatch.fnmatch(shown, each) for each in template.ignored_variables):
            if value is None:
                slot.warn(text)
        elif self._copies and value is not None:  # This read may only be part of the copy.
            slot.warn(text)
        else:
            return f'{text}. If each host has its own, fork with ignore_env="{shown}"'
        return ""

    def facts(self) -> list[facts.Fact]:
        return [
            replace(facts.of_variable(name, self._given), folder=facts.AS_IN_PROGRAM)
            for name in sorted(self._agreed)
        ]

    def _is_named(self, name: bytes) -> bool:
        return bool(name) and os.fsdecode(name) in self._texts
