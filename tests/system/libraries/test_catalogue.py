"""Each library's own objects, errors and settings behave in forks as in plain calls."""

import pytest

from support import can_isolate
from system.libraries.catalogue import CATALOGUE, SAMPLE
from system.libraries.running import PROGRAM_S, try_library

pytestmark = [pytest.mark.libraries, pytest.mark.timeout(4 * PROGRAM_S)]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in SAMPLE else pytest.mark.full) for x in CATALOGUE]
)
def test_a_library_works_in_forks_as_in_plain_calls(project, name):
    if not can_isolate():
        pytest.skip("examples may use the network, and `unshare --net` cannot shut it out here")
    verdict = try_library(project, CATALOGUE[name])
    if verdict.faults:
        pytest.fail(verdict.details(), pytrace=False)
