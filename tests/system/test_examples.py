import runpy
import sys

import pytest

from support import ROOT, wait_until

EXAMPLES = ROOT / "examples"


@pytest.mark.sample(2)
@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("fibonacci", "23416728348467685"),
        ("queens", "724"),
        ("race", "10000000019 30000000001"),
        ("long_loop", "3.14"),
        ("figure1", "4950 [0, 1, 4, 9, 16]"),
    ],
)
def test_an_example_gives_its_answer(project, standing, name, output):
    assert project.run(EXAMPLES / f"{name}.py").out == f"{output}\n"


@pytest.mark.full
@pytest.mark.parametrize("victim", ["program", "slot"])
def test_branch_and_bound_stays_optimal_across_a_kill(project, victim):
    items, room = runpy.run_path(EXAMPLES / "knapsack.py")["generate"](52)
    best = [0] * (room + 1)
    for value, weight in items:
        best[weight:] = map(max, best[weight:], [each + value for each in best])
    # The example, with a pause after the third checkpoint, by when bounds have been shared.
    project.script(f"""
        exec(open({str(EXAMPLES / "knapsack.py")!r}).read().replace(
            "dots.checkpoint(every=0.5)",
            "dots.checkpoint(); mark('saved'); marks('saved') < 3 or await_mark('go')",
        ))
    """)
    program = project.start("app.py", "52")
    slot = project.await_mark("saved", 3)[0]
    if victim == "program":
        program.kill()
        wait_until(lambda: not project.processes())
        program = project.start("app.py", "52")
    else:
        next(each for each in project.slots() if each.pid == slot).kill()
    project.mark("go")
    assert program.finish().out == f"{best[room]}\n"


@pytest.mark.full
def test_a_sampler_that_is_killed_half_way_ends_as_its_serial_run_does(project):
    serial = project.run(EXAMPLES / "mcmc.py", 2000, DOTS_SERIAL=1).out
    assert serial.startswith("slope 1.9") and not (project.folder / ".dots").exists()
    pause = "s['step'] == 1000 and dots.checkpoint() and (mark('half'), await_mark('go'))"
    project.script((EXAMPLES / "mcmc.py").read_text().replace("dots.checkpoint(every=1.0)", pause))
    program = project.start("app.py", 2000, PYTHONHASHSEED=1)
    project.await_mark("half", 2)
    program.kill()
    wait_until(lambda: not project.processes())
    project.mark("go")
    rerun = project.run("app.py", 2000, PYTHONHASHSEED=2)
    assert rerun.out == serial and rerun.err.count("carries on from step 1,000") == 2
    assert "Warning" not in rerun.err


@pytest.mark.full
def test_the_demo_resumes_after_its_kill(project):
    out = project.spawn(sys.executable, EXAMPLES / "demo.py").finish().out
    assert "resumed from a checkpoint" in out and "s UNSATISFIABLE" in out
