import inspect
import textwrap

import pytest

from dots._frames.client import Client
from dots._frames.frames import Parent
from dots._frames.turns import Turns
from dots._frames.waits import AllOf
from dots_commander.scheduler import chunks, membership, threads
from matrices import matrix
from simulation.world import simulate


@matrix(first=range(0, 10_000, 200), quick=2)
def test_every_job_ends_with_the_right_answer_through_any_faults(first):
    for seed in range(first, first + 200):
        simulate(seed)


BUGS = {
    "records a per-context result": (threads, "done", " and not outcome.footprint.per_context", ""),
    "answers early": (threads, "finish", "state.send_committed(", "state.send("),
    "keeps claims": (threads, "requeue", "    claims.lapse(state, thread)\n", ""),
    "trusts a stale attempt": (
        membership, "resume", "attempt < thread.attempt\n        or (this_epoch", "(False",
    ),
    "leaks a core": (membership, "remove_slot", "capacity.attempt_stopped(", "("),
    "forgets its forks": (Client, "declarations", "*forks, ", ""),
    "forgets its requests": (Client, "declarations", "*requests, ", ""),
    "forgets a result": (Turns, "greeting", "in turns if each.done", "in ()"),
    "leaves children behind": (Turns, "end", "if attempt.children:", "if False:"),
    "starts beside another": (Turns, "advance", " and not self.running:", ":"),
    "resumes on other globals": (Turns, "_must_wait", "if name is not None:", "if False:"),
    "joins early": (AllOf, "_arrive", "not self._remaining or frame.outcome.ending", "True"),
    "loses the rest of a chunk": (chunks, "split", "threads.requeue_rows(state, chunk,", "dict("),
    "runs a split call again": (chunks, "split", "running.number in rows:", "False:"),
    "forgets who shares a row": (threads, "requeue_rows", "for claim in live:", "for claim in ():"),
    "loses rows at a crash": (chunks, "culprit", "threads.requeue_rows(state, chunk,", "dict("),
    "never stops": (Parent, "check", "self.cancelled or self.ended", "False"),
}  # fmt: skip


@matrix(bug=BUGS, quick=2)
def test_the_simulator_catches_a_planted_bug(monkeypatch, bug):
    owner, name, right, wrong = BUGS[bug]
    source = textwrap.dedent(inspect.getsource(getattr(owner, name)))
    assert right in source
    planted = {}
    exec(source.replace(right, wrong), vars(inspect.getmodule(owner)), planted)
    monkeypatch.setattr(owner, name, planted[name])
    with pytest.raises(AssertionError):
        for seed in range(10_000):  # The rarest shows in about one seed of a thousand.
            simulate(seed)
