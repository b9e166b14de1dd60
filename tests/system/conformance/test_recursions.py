"""Generated recursions give the plain answer whether their forks are inline or not."""

import shutil

import pytest

from matrices import matrix
from support import INLINE, LONG
from system.conformance import recursions


@pytest.mark.slow
@matrix(quick=1, seed=range(60 if LONG else 4))
@pytest.mark.timeout(600)
def test_inline_forks_change_no_answer_error_or_footprint(project, seed):
    def write_files(size):
        project.write("data.txt", "x" * size), project.write("cached.txt", "y" * size)

    recursions.write(project, seed, count=12)
    expected = {}
    for size in (1, 2):
        write_files(size)
        expected[size] = project.run(PLAIN=1).out.splitlines()
    for number, mode in enumerate(INLINE):
        shutil.rmtree(project.access.parent, ignore_errors=True)
        project.set_limits(**INLINE[mode])
        for size in (1, 2):  # The rerun must see the edit through every ancestor.
            write_files(size)
            run = project.run(DOTS_SLOTS=1 + (seed + number) % 2)
            assert run.out.splitlines() == expected[size], (mode, size, run.err)
