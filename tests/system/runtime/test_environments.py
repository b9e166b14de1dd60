"""Workers whose code or environment differs from the program's."""

import sys

import pytest


def test_a_standing_worker_runs_edited_code_and_keeps_two_versions_apart(project):
    project.commander()
    project.worker(slots=1)
    programs = []
    for name in ("one", "two"):
        project.write(f"{name}/helpers.py", f"def name():\n    return {name!r}\n")
        project.script(
            """
            import helpers, shutil
            task = dots.fork(lambda n: helpers.name())
            dots.join(task(-1))
            os.remove("helpers.py")
            mark("ready")
            await_mark("ready", 2)
            print(*set(task.map(range(50))))
        """,
            f"{name}/app.py",
        )
        programs.append(project.start(cwd=project.folder / name, DOTS_ACCESS=project.access))
    assert [program.finish().out for program in programs] == ["one\n", "two\n"]


def test_a_missing_package_names_the_worker_and_the_fix(project):
    site = project.write("site-packages/rare.py", "VALUE = 1\n").parent
    project.script("""
        import rare
        os.remove(rare.__file__)
        dots.join(dots.fork(lambda: rare.VALUE)())
    """)
    project.commander()
    worker = project.worker()
    error = project.run(PYTHONPATH=site, status=1).err
    assert f"-{worker.pid} has no module named 'rare'; install" in error


@pytest.mark.slow
def test_a_worker_with_another_python_is_named(project):
    project.commander()
    worker = project.worker()
    code = "import dots; dots._program.script.PYTHON = '3.99'; dots.join(dots.fork(abs)(1))"
    here = "{}.{}".format(*sys.version_info)
    error = project.run("-c", code, status=1).err
    assert f"-{worker.pid} runs Python {here} but this job runs 3.99; start the worker" in error


def test_another_protocol_version_is_named(project):
    project.commander()
    code = "import dots; dots._protocol.messages.VERSION = b'??'; dots.fork(abs)(1)"
    assert "another version of DOTS" in project.run("-c", code, status=1).err
