"""Why a job computed a function, in words."""

from dots._protocol import parts
from dots._protocol.control import FRESH, Rerun

_REASONS = {
    "first": "nothing of it was recorded",
    "code": "its code changed, or code or a package that it uses",
    "globals": "a global or closure value that it reads changed",
    "arguments": "its arguments were new, or had no result yet",
    "failed": "calls of it failed last time, which left no result, or its arguments were new",
}


def in_words(rerun: Rerun) -> str:
    if not rerun.changed:
        return _REASONS[rerun.reason]
    if rerun.changed == ["its age"]:
        return "its result, or one that it rests on, was older than max_age"
    if rerun.reason == "live":
        return f"nothing changed, but its result was live: it rested on {rerun.changed[0]}"
    if rerun.changed == [FRESH]:
        return "the run was told to start over, by DOTS_FRESH=1 or --fresh"
    if rerun.unfinished:
        return (
            "the run before did not finish, and left no result for these values of "
            + parts.in_words(rerun.changed)
        )
    if rerun.unstable:
        return (
            f"{parts.in_words(rerun.changed)} differed, though the program was not edited: such a "
            "value comes from outside it, or its key is unstable"
        )
    return f"{parts.in_words(rerun.changed)} changed"
