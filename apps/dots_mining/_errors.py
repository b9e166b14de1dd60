"""What the miner refuses, or warns of."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple


class Choice(NamedTuple):
    """One way out of a doubt: when it is right, and the arguments of `read` that take it."""

    when: str
    options: dict[str, Any]


class InputError(ValueError):
    """The data cannot be read as baskets, or could be read in more than one way.

    `choices` has each reading that is on offer, with `when` it is right and the further `options`
    that `read` needs for it.
    """

    __module__ = "dots_mining"

    def __init__(self, cause: str, choices: Sequence[Choice] = ()) -> None:
        super().__init__(cause)
        self.cause, self.choices = cause, list(choices)
        self.given: dict[str, Any] = {}  # The arguments of the call that was refused.

    def __str__(self) -> str:
        return self.cause + "".join(f"\nIf {x.when}:\n  {self._call(x)}" for x in self.choices)

    def _call(self, choice: Choice) -> str:
        arguments = dict(self.given)
        for name, value in choice.options.items():
            earlier = arguments.get(name, [])
            earlier = [*earlier] if isinstance(earlier, list | tuple) else [earlier]
            arguments[name] = earlier + value if isinstance(value, list) else value

        def spelled(value: Any) -> str:
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            is_plain = isinstance(value, str | int | list | tuple | dict) and len(repr(value)) < 500
            return repr(value) if is_plain else "..."

        source = arguments.pop("source", None)
        source = spelled(source) if isinstance(source, str | os.PathLike) else "..."
        more = "".join(f", {name}={spelled(value)}" for name, value in arguments.items())
        return f"dots_mining.read({source}{more})"


class TooLarge(ValueError):
    """The result is too large to list. The message gives its size, and what to try."""

    __module__ = "dots_mining"


class InputWarning(UserWarning):
    """Some items have no category to be rolled up to, and keep their own names."""

    __module__ = "dots_mining"
