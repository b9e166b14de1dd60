"""`dots.File`."""

import os

import pytest

from support import wait_until
from system.footprints.scripts import HEAD


@pytest.mark.slow
def test_a_file_keeps_its_name_may_be_a_folder_and_outlives_the_program(project):
    project.write("data/a.txt", "same"), project.write("data/in/b.txt", "same")
    (project.folder / "data/empty").mkdir()
    project.script("""
        import pathlib, tempfile
        @dots.fork
        def tree(file):
            path = pathlib.Path(file)
            return path.stem, sorted(str(each.relative_to(path)) for each in path.rglob("*"))
        @dots.fork
        def make():
            with tempfile.TemporaryDirectory() as folder:
                (path := pathlib.Path(folder, "made.txt")).write_text("kept")
                return dots.join(dots.fork(lambda file: file)(dots.File(path)))
        for name in ("data/a.txt", "data/in/b.txt", "data/"):
            print(*dots.join(tree(dots.File(name))))
        print(dots.join(make()))
    """)
    *lines, made = project.run().out.splitlines()
    assert lines == ["a []", "b []", "data ['a.txt', 'empty', 'in', 'in/b.txt']"]
    assert made.endswith("/made.txt") and (project.folder / made).read_text() == "kept"
    os.remove(project.folder / "data/a.txt"), project.edit("app.py", '"data/a.txt", ', "")
    assert "data ['empty', 'in', 'in/b.txt']" in project.run().out


def test_a_file_that_can_be_run_can_be_run_in_a_thread(project, standing, rerun):
    project.write("tool", "#!/bin/sh\necho ran").chmod(0o755)
    one = "dots.dots_fork(subprocess.check_output, [dots.File('tool')], checkpoint=True)"
    project.script(f"{HEAD}print(dots.join({one}))")
    assert rerun()[0] == str(b"ran\n")


@pytest.mark.slow
def test_a_rerun_that_reuses_a_call_does_not_copy_its_file(project):
    project.write("in.txt", "x" * 1000)
    project.script("""
        from dots._blobs.store import Store
        Store._write = lambda *given, real=Store._write: mark(f"{len(given[2])}") or real(*given)
        print(dots.join(dots.fork(lambda file: mark("ran") or len(open(file).read()))(
            dots.File("in.txt")
        )))
    """)
    assert project.run().out == project.run().out == "1000\n"
    assert len(project.marks("1000")) == len(project.marks("ran")) == 1


def test_a_call_with_a_file_and_no_recorded_result_is_not_said_to_have_failed(project):
    project.write("data.txt", "a")
    project.script("""
        @dots.fork
        def slow(file):
            await_mark("go")

        dots.join([slow(dots.File("data.txt")), dots.fork(lambda: 1 / 0)()])
    """)
    program = project.start()
    wait_until(lambda: "ZeroDivisionError" in program.err)
    project.mark("go")
    assert "slow has failed" not in program.finish(status=1).err
