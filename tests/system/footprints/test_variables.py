"""Environment variables: they count in a footprint, and travel with a fork."""

import re

import pytest

from system.footprints.scripts import one_thread


def test_variables_count_in_any_command_and_under_any_name(project, standing, rerun):
    one_thread(
        project, "os.system('echo $A > o'); return open('o').read()[0] + os.getenv('RAY' + chr(95))"
    )
    assert [rerun(A=a, RAY_=b)[0] for a, b in ("11", "21", "22")] == ["11", "21", "22"]


@pytest.mark.slow
def test_variables_count_travel_and_are_stored_hashed(project, rerun):
    project.script("""
        @dots.fork
        def read(name):
            mark("ran")
            return os.getenv(name)
        @dots.fork
        def parent():
            os.environ["INNER"] = "set"
            return dots.join([read("INNER"), read("MODE")])
        threads = []
        for mode in "ab":
            os.environ["MODE"] = mode
            threads.append(read("MODE"))
        dots.join(threads)
        del os.environ["MODE"]
        print(*dots.join(threads), *dots.join(parent()), len(dots.join(read("SECRET"))))
    """)
    assert rerun(SECRET="hunter2")[0] == "a b set None 7"
    assert b"SECRET" in (stored := (project.folder / ".dots/history.sqlite").read_bytes())
    assert stored.count(b"hunter2") == 1  # The result.
    assert rerun(SECRET="hunter22", UNREAD=1)[0] == "a b set None 8"
    assert "the variable SECRET" in project.report("history", "why", "read")[-1]["changed"]


def test_a_thread_never_gets_another_value_of_a_variable_than_its_program_has(project):
    project.commander(), project.worker(HOSTS_OWN="worker")
    project.script("""
        os.environ["SET"] = "1"
        def read():
            mark("ran")
            return os.getenv("SET"), os.getenv("GIVEN"), os.getenv("HOSTS_OWN")
        def overwrite():
            os.environ.pop("GIVEN", None)
            os.environ["GIVEN"] = "thread"
            return os.environ["GIVEN"]
        print(dots.join(dots.fork(overwrite)()))
        print(dots.join(dots.fork(read, ignore_env=sys.argv[1:])()))
    """)
    for _ in range(2):
        assert project.run().out == "thread\n('1', None, 'worker')\n"
    assert len(project.marks("ran")) == 1
    for name in ("GIVEN", "HOSTS_OWN"):  # The recorded result must not do either.
        run = project.run(status=1, **{name: "program"})
        assert run.out == "thread\n"
        assert re.findall(r"DotsError: app.read reads the variable (\w+)", run.err) == [name]
    run = project.run("app.py", "HOSTS_*", HOSTS_OWN="program")
    assert run.out.endswith("'worker')\n") and "HOSTS_OWN" not in run.err


def test_names_that_mean_something_only_on_windows_count_elsewhere(project, rerun):
    one_thread(project, "return subprocess.check_output('echo $PROMPT $TEMP', shell=True).decode()")
    assert [rerun(PROMPT=x, TEMP=x) for x in "ab"] == [("a a", 1), ("b b", 1)]


def test_ignore_env_is_in_no_key_and_reaches_the_parent(project, standing, rerun):
    project.script("""
        @dots.fork(ignore_env=sys.argv[1:])
        def child():
            mark("ran"), os.system("true")
            return os.getenv("RUN_ID"), os.getenv("MODE")
        print(*dots.join(dots.fork(lambda: mark("ran") or dots.join(child()))()))
        dots.join(child())
    """)
    assert rerun(RUN_ID=1) == ("1 None", 2)
    assert rerun("RUN_*", RUN_ID=2) == ("1 None", 1)
    assert rerun("RUN_*", RUN_ID=3, RUN_NAME="a") == ("1 None", 0)
    assert rerun("RUN_*", RUN_ID=3, MODE="a") == ("3 a", 2)
    assert rerun(RUN_ID=4, MODE="a")[1] == 1


def test_a_variable_with_a_computed_name_is_compared_too_but_a_copy_of_all_is_not(project):
    project.commander(), project.worker()
    project.script("""
        print(dots.join(dots.fork(lambda: len(dict(os.environ)) > 0)()))
        print(dots.join(dots.fork(lambda n: os.getenv(f"KEY_{n}"))(1)))
    """)
    assert project.run().out == "True\nNone\n"
    run = project.run(status=1, KEY_1="program")
    assert run.out == "True\n" and "reads the variable KEY_1" in run.err
