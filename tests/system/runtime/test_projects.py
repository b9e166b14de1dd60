"""Projects that share a state folder, and packages that change under one version."""

import pytest

from matrices import matrix

MAIN = """
    @dots.fork({options})
    def run():
        s = dots.state({{"resumed": False}})
        if not marks("go"):
            s["resumed"] = True
            dots.checkpoint()
            raise ValueError
        return "{name}", s["resumed"]

    print(*dots.join(run()))
"""


@pytest.mark.slow
@matrix(options=["", "version=1"], quick=1)
def test_two_projects_with_one_script_name_keep_their_own_work(project, options):
    def run(name, **env):
        state = project.root / "state"
        return project.run("main.py", cwd=project.folder / name, DOTS_DIR=state, **env).out

    for name in "ab":
        project.script(MAIN.format(name=name, options=options), f"{name}/main.py")
    run("a", status=1), project.mark("go")
    assert run("b") == run("b", DOTS_FRESH=1) == "b False\n"
    assert run("a") == "a True\n"


def test_a_package_that_is_installed_again_at_its_version_is_in_the_key(project):
    def install(text):
        site = project.root / "site-packages"
        (site / "tool-1.0.dist-info").mkdir(parents=True, exist_ok=True)
        (site / "tool.py").write_text(text)
        (site / "tool-1.0.dist-info/METADATA").write_text("Name: tool\nVersion: 1.0\n")
        (site / "tool-1.0.dist-info/RECORD").write_text(f"tool.py,sha256={text[-1]},9\n")
        (site / "tool-1.0.dist-info/direct_url.json").write_text('{"url": "file:///t"}')
        return project.run(PYTHONPATH=site).out

    project.script("import tool; print(dots.join(dots.fork(lambda: mark('ran') or tool.f())()))")
    assert [install(f"def f(): return {n}") for n in (1, 2, 2)] == ["1\n", "2\n", "2\n"]
    assert len(project.marks("ran")) == 2
