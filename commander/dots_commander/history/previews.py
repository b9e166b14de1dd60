"""What a dry run has found that a real one would compute, with the reasons and earlier times."""

from collections import Counter

from dots._protocol import parts
from dots._protocol.control import FRESH, LIVE, Rerun
from dots._protocol.messages import Skipped
from dots_commander.history import causes, reasons
from dots_commander.history.store import History
from dots_commander.scheduler.state import Job

_EXPLAINED = 200  # A sweep over a global has a recipe for each value.


def skipped(history: History, job: Job) -> list[Skipped]:
    counts: Counter[tuple[str, str]] = Counter()
    last: dict[str, str] = {}
    for number, ((function, recipe, why), count) in enumerate(job.skipped.items()):
        if number < _EXPLAINED or function not in last:
            last[function] = _reason(history, job, function, recipe, why)
        counts[function, last[function]] += count
    seconds = {function: history.results.usual_seconds(function) for function in last}
    return [Skipped(name, count, why, seconds[name]) for (name, why), count in counts.items()]


def _reason(history: History, job: Job, function: str, recipe: bytes, why: str) -> str:
    if why == "checkpoint=False":
        return "it has checkpoint=False"
    if job.info.fresh:
        rerun = Rerun(function, "", 0.0, "first", [FRESH])
    elif why.startswith(LIVE):
        rerun = Rerun(function, "", 0.0, "live", [why.removeprefix(LIVE)])
    elif why:
        rerun = Rerun(function, "", 0.0, "footprint", [why])
    else:
        now = parts.decode(job.described.get(recipe))
        rerun = reasons.foresee(history.database, function, recipe, now)
    return causes.in_words(rerun)
