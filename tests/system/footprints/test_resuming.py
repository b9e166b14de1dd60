"""An explicit checkpoint has a footprint too."""

import sys

import pytest

from matrices import matrix


def test_a_thread_resumes_over_its_own_outputs_but_not_over_a_changed_input(project, standing):
    project.script("""
        import glob
        @dots.fork
        def work():
            s = dots.state([])
            for name in sorted(glob.glob("data/*.in"))[len(s) :]:
                open("data/run.log", "a").close(), os.makedirs(f"data/s{len(s)}", exist_ok=True)
                with open(name + ".out", "w") as file, open("all", "r+" if s else "w") as total:
                    file.write(text := open(name).read()), total.seek(0, 2), total.write(text)
                if name.endswith(f"{marks('stops')}.in"):
                    raise ValueError
                s.append(text), mark("step"), dots.checkpoint()
            return "".join(s)
        print(dots.join(work()))
    """)
    for n in (1, 2, 3):
        project.write(f"data/{n}.in", str(n))
    project.mark("stops"), project.mark("stops")
    project.run(status=1), project.mark("stops"), project.run(status=1)
    assert len(project.marks("step")) == 2
    project.write("data/1.in", "9"), project.mark("stops")
    run = project.run()
    assert run.out == "923\n" and "starts over, as the file data/1.in changed" in run.err
    project.write("data/2.in", "8")
    assert project.run().out == "983\n"


def test_a_resumed_thread_still_rests_on_what_it_read_before(project, standing, rerun):
    project.write("in", "old")
    project.script("""
        read = dots.fork(lambda: open("in").read())
        @dots.fork
        def work():
            if not (s := dots.state([])):
                s.append(dots.join(read())), dots.checkpoint()
                marks("go") or sys.exit(1)
            return s[0]
        print(dots.join(work()))
    """)
    project.run(status=1), project.mark("go")
    assert rerun()[0] == "old"
    project.write("in", "new")
    assert rerun()[0] == "new"


ROTATING = """
    import pathlib, shutil
    def train():
        s = dots.state({"epoch": 0})
        print(s["epoch"], flush=True)
        os.listdir("."), os.path.exists("best")
        while s["epoch"] < 9:
            s["epoch"] = n = s["epoch"] + 1
            os.makedirs(f"model{n}", exist_ok=True), pathlib.Path(f"model{n}/a").write_text("")
            shutil.rmtree(f"model{n - 2}", ignore_errors=True)
            if n % 3 == 0:
                dots.checkpoint()
            elif n in (4, 7):
                open("best", "w").close()
            elif n == (5, 8, 8, 2)[marks("runs") - 1]:
                os.kill(os.getpid(), 9) if sys.argv[1] == "main" else 1 / 0
    train() if sys.argv[1] == "main" else dots.join(dots.fork(train)())
"""


@pytest.mark.parametrize("where", ["main", "thread"])
def test_later_writes_and_deletions_void_a_checkpoint_only_if_they_are_anothers(
    project, standing, where
):
    def first_epoch():
        project.mark("runs")
        return int(project.run("app.py", where, status=None).out)

    project.script(ROTATING)
    assert [first_epoch(), first_epoch(), first_epoch()] == [0, 3, 6]
    project.write("new", "")
    assert first_epoch() == 0


READS = {
    "a child": ("", "dots.join(dots.fork(lambda: open(NAME).read())())"),
    "native code": ("import pyarrow", "pyarrow.OSFile(NAME).read().decode()"),
    "Python": ("", "open(NAME).read()"),
    "a subprocess": ("import subprocess", "subprocess.getoutput('cat ' + NAME)"),
    "a variable": ("", "os.environ['VALUE']"),
    "code before the import": ("early = open('in.txt').read()", "early"),
}


@matrix(reader=READS, quick=2)
def test_the_main_program_resumes_only_over_what_it_has_read(project, standing, reader):
    before, expression = READS[reader]
    project.write(
        "app.py",
        f"""
        import os, sys
        {before}
        import dots
        NAME = "".join(reversed("txt.ni"))
        value = {expression}
        s = dots.state([])
        s.append(value), dots.checkpoint(), print(*s), sys.exit(1)
        """,
    )
    for text, expected in ("a", "a"), ("a", "a a"), ("b", "b"):
        project.write("in.txt", text)
        run = project.run(status=1, VALUE=text if reader == "a variable" else "")
        assert run.out.strip() == expected and ("starts over" in run.err) == (text == "b")


@pytest.mark.slow
@pytest.mark.parametrize("feeding", ["{} < in", "cat in | {}"])
def test_the_main_program_rests_on_its_standard_input(project, standing, feeding):
    project.script("""
        lines = list(sys.stdin)
        s = dots.state([])
        s += lines
        dots.checkpoint(), print(*s), sys.exit(1)
    """)
    for text, expected in ("a", "a"), ("a", "a a"), ("b", "b"):
        project.write("in", text)
        run = project.spawn("sh", "-c", feeding.format(f"{sys.executable} app.py")).finish(1)
        assert run.out.strip() == expected


@pytest.mark.slow
def test_a_deletion_by_a_subprocess_is_the_threads_own(project, standing):
    project.script("""
        import subprocess
        if not (s := dots.state([])):
            open("old", "w").close(), s.append(1), dots.checkpoint()
            subprocess.run(["rm", "old"]), os.kill(os.getpid(), 9)
        print("resumed")
    """)
    project.run(status=-9)
    assert project.run().out == "resumed\n"
