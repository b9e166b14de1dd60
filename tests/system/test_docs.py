"""The manual's samples run and print what it says, its links lead somewhere, and it is complete."""

import re
import shlex
import subprocess

import click
import pytest

import dots
import dots_mining
import dots_sat
from dots._worker.cli import main as worker
from dots_commander.control.cli import main as commander
from dots_mining._cli import generate_command, mine_command
from dots_sat._cli import command as sat
from support import BIN, ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        if page.stem not in ("tutorial", "recipes")  # Those have tests of their own.
        for number, text in enumerate(
            re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.mark.sample(4)
@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_sample_prints_what_its_comments_say(project, standing, code):
    if "orders.csv" in code:
        project.run(ROOT / "examples" / "shop.py")
    project.write("app.py", f"import dots\n{code}")
    printed = project.run().out.splitlines()
    assert set(re.findall(r"print\(.*\)  # (.*)", code)) <= set(printed)


@pytest.mark.parametrize("text", [x for x in blocks("console") if "$ dots-mine" in x.values[0]])
def test_the_shops_commands_print_what_is_shown(project, text):
    project.run(ROOT / "examples" / "shop.py")
    for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.M):
        name, *arguments = shlex.split(line.removesuffix("| cat"))
        run = project.spawn(BIN / name, *arguments).finish()
        assert run.err + run.out == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]


def words_of(command):
    options = [x for x in command.params if isinstance(x, click.Option) and not x.hidden]
    yield from (max(option.opts, key=len) for option in options)
    for name, below in getattr(command, "commands", {}).items():
        yield from (name, *words_of(below))


def test_the_reference_has_every_public_name_and_option():
    text = (ROOT / "docs" / "reference.md").read_text()
    commands = commander, worker, sat, mine_command, generate_command
    wanted = {*dots.__all__, *dots_sat.__all__, *dots_mining.__all__}
    wanted.update(word for command in commands for word in words_of(command))
    assert {word for word in wanted if not re.search(rf"(?<![\w-]){word}(?![\w-])", text)} == set()


def test_the_site_builds_without_warnings(tmp_path):
    command = BIN / "mkdocs", "build", "--site-dir", tmp_path
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert not done.returncode and "WARNING" not in done.stderr, done.stderr
    assert "examples/mcmc.py.txt" in (tmp_path / "guide.html").read_text()
