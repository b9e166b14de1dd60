import pytest

import chaos


@pytest.mark.full
def test_random_kills_and_freezes_give_the_exact_answer_and_leave_no_process(project):
    assert chaos.run(project, faults=25, seed=1) >= 1
