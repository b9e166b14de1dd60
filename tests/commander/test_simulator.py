import inspect

import pytest

from dots_commander.scheduler import membership, threads
from simulator.world import simulate


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_every_job_ends_with_the_right_answer_through_any_faults(first):
    for seed in range(first, first + 100):
        simulate(seed)


@pytest.mark.parametrize(
    ("function", "right", "wrong"),
    [
        (threads.done, "call.shared and not outcome.marked", "call.shared"),
        (threads.finish, "state.send_committed(", "state.send("),
        (threads.requeue, "    lapse(state, thread)\n", ""),
        (membership.resume, "attempt < thread.attempt\n        or (this_epoch", "(False"),
        (membership.remove_slot, "capacity.attempt_stopped(slot, attempt)", "pass"),
    ],
    ids=["records a marked result", "answers early", "keeps claims", "trusts stale", "leaks"],
)
def test_the_simulator_catches_a_planted_bug(monkeypatch, function, right, wrong):
    source, module = inspect.getsource(function), inspect.getmodule(function)
    assert right in source
    planted = {}
    exec(source.replace(right, wrong), vars(module), planted)
    monkeypatch.setattr(module, function.__name__, planted[function.__name__])
    with pytest.raises(AssertionError):
        for seed in range(3000):
            simulate(seed)
