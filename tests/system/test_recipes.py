"""Each recipe, from the page's own text, prints the right result and resumes as the page says."""

import re
import shlex
import shutil
import sys

import pytest

from dots._worker.cli import main as worker_command
from support import ROOT, wait_until

TEXT = (ROOT / "docs" / "recipes.md").read_text()
RECIPES = {name: code for code, name in re.findall(r"```python\n(# (\S+)\n.*?)```", TEXT, re.S)}


def shown(name):
    """What the recipe's comments say that it prints."""
    return "".join(f"{line}\n" for line in re.findall(r"print\(.*\)  # (.*)", RECIPES[name]))


def reused(run):
    found = re.search(r"dots: reused (\d+) result", run.err)
    return int(found[1]) if found else 0


def test_every_recipe_has_a_test_here():
    assert list(RECIPES) == "sweep.py monte_carlo.py train.py ask.py tools.py lab.py".split()
    assert TEXT.count("```python") == len(RECIPES)


def test_a_wider_sweep_runs_only_the_new_combinations(project, standing):
    project.write("app.py", RECIPES["sweep.py"])
    assert project.run().out == shown("sweep.py")
    project.edit("app.py", "45]", "45, 50]")
    wider = project.run()
    assert wider.out == shown("sweep.py") and reused(wider) == 8


def test_a_seeded_monte_carlo_has_independent_batches_and_is_reused(project, standing):
    project.write("app.py", RECIPES["monte_carlo.py"] + "print(len(set(counts)))\n")
    first, second = project.run(), project.run()
    assert first.out.startswith(shown("monte_carlo.py")) and int(first.out.split()[-1]) > 15
    assert second.out == first.out and reused(second) == 20


@pytest.mark.slow
def test_a_killed_training_goes_on_from_its_epoch_to_the_same_weights(project):
    project.env["OMP_NUM_THREADS"] = "1"  # So that the serial run rounds as a slot does.
    project.script(RECIPES["train.py"] + "print(model.coefs_[0].sum().hex())\n")
    pause = "mark('epoch'); s['epoch'] == 10 and await_mark('go')"
    project.edit("app.py", "dots.checkpoint()", f"dots.checkpoint(); {pause}")
    first = project.start()
    project.await_mark("epoch", 10)
    first.kill()
    wait_until(lambda: not project.processes())
    project.mark("go")
    resumed = project.run()
    assert resumed.out.startswith(shown("train.py")) and len(project.marks("epoch")) == 30
    assert resumed.out == project.run(DOTS_SERIAL=1).out


@pytest.mark.slow
def test_paid_calls_are_retried_and_only_missing_ones_are_paid_for_again(project, service):
    project.write("app.py", RECIPES["ask.py"])
    project.write("questions.txt", "plain\nfailing/503\nheld/hold\n")
    project.env |= {"API_URL": service.url, "API_KEY": "the-first-key", "PYTHONUNBUFFERED": "1"}
    first = project.start()
    wait_until(lambda: first.out == "plain\nfailing\n" and "held" in service.counts())
    first.kill()
    wait_until(lambda: not project.processes())
    assert project.run().out == "plain\nfailing\nheld\n"
    assert project.run(API_KEY="the-second-key").out == "plain\nfailing\nheld\n"
    assert service.counts() == {"plain": 1, "failing": 2, "held": 2}


@pytest.mark.skipif(sys.platform != "linux", reason="subprocesses are observed only on Linux")
def test_a_pipeline_of_tools_runs_only_the_steps_that_a_change_affects(project, standing):
    project.write("app.py", RECIPES["tools.py"])
    for name, text in {"a": "tea\njam\n", "b": "jam\negg\n", "c": "oat\n"}.items():
        project.write(f"lists/{name}.txt", text)
    merged = project.folder / "all.txt"
    assert project.run().out == "4 different lines\n"

    project.write("lists/c.txt", "rye\noat\n")
    edited = project.run()
    assert edited.out == "5 different lines\n" and reused(edited) == 2

    merged.unlink()
    assert reused(project.run()) == 3 and merged.read_text() == "egg\njam\noat\nrye\ntea\n"


@pytest.mark.slow
def test_results_from_a_server_are_reused_without_it(project):
    """A worker that joins stands in for the SSH login, which launch/test_ssh.py tests."""
    commands = re.search(r"```sh\n(.*?)```", TEXT, re.S)[1].splitlines()
    launch, program = (shlex.split(line, comments=True) for line in commands)
    ssh = worker_command.commands[launch[1]].commands[launch[2]]
    assert ssh.make_context("ssh", launch[3:]).params["hosts"] == ("lab",)

    project.write(program[1], RECIPES["lab.py"])
    project.write("genomes/a.fasta", ">first\nGCAT\ngcgc\n")
    project.write("genomes/b.fasta", ">second\nATAG\n")
    commander = project.commander("--slots", 0)
    worker = project.worker(access=shutil.copy(project.access, project.root))
    assert project.run(program[1]).out == "a: 75%\nb: 25%\n"
    worker.kill()
    project.control("stop")
    commander.finish()
    again = project.run(program[1])
    assert again.out == "a: 75%\nb: 25%\n" and reused(again) == 2
