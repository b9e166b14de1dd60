"""Generated programs give the plain answer: on any number of slots, again, and after edits."""

import itertools

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from support import LONG, Project
from system.conformance import programs
from system.conformance.links import LINKS, ROUTES
from system.conformance.programs import Step

steps = st.builds(Step, st.sampled_from(sorted(LINKS)), st.none() | st.sampled_from(sorted(ROUTES)))


def check(project, chains):
    def answers(**env):
        lines = project.run(**env).out.splitlines()
        return dict(zip(map(str, enumerate(chains)), lines, strict=True))

    programs.write(project, chains)
    expected = answers(PLAIN=1)
    assert answers(DOTS_SLOTS=1, PYTHONHASHSEED=1) == expected
    assert answers(DOTS_SLOTS=3, PYTHONHASHSEED=2, DOTS_FRESH=1) == expected
    ran = len(project.marks("ran"))
    programs.write(project, chains, blank_lines=300)
    assert answers(PYTHONHASHSEED=3) == expected
    assert len(project.marks("ran")) == ran
    for mutations in range(1, 1 + max(map(len, chains))):
        programs.write(project, chains, mutations)
        before, expected = expected, answers(PLAIN=1)
        assert expected != before
        assert answers() == expected


@pytest.mark.slow
def test_every_link_by_some_route(project):
    routes = itertools.cycle([None, *ROUTES])
    check(project, [[Step(link, next(routes))] for link in LINKS])


@pytest.mark.full
@pytest.mark.parametrize("route", [None, *ROUTES])
def test_every_link_by_every_route(project, route):
    check(project, [[Step(link, route), Step("function", None)] for link in LINKS])


@pytest.mark.full
@pytest.mark.timeout(0)
@settings(max_examples=200 if LONG else 5, phases=[Phase.generate])
@given(st.lists(st.lists(steps, min_size=2, max_size=4), min_size=12, max_size=12))
def test_chains_of_links(tmp_path_factory, chains):
    project = Project(tmp_path_factory.mktemp("program"))
    try:
        check(project, chains)
    finally:
        project.close()
