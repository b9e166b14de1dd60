"""What the program has set, and cannot send, is refused and not left out."""

import pytest

STORE = """
    import sqlite3

    def connect(n):
        (db := sqlite3.connect(":memory:")).execute(f"create table t as select {n}")
        return db

    def reopen(n):
        global DB
        DB = connect(n)

    def read():
        return DB.execute("select * from t").fetchone()[0]

    reopen(1)
"""
TRYING = """
def tried(function):
    try:
        return dots.join(dots.fork(function)())
    except dots.DotsError as error:
        return error
"""


@pytest.mark.parametrize("imports", ["dots, store", "store, dots"])
def test_a_replaced_global_that_cannot_be_sent_is_refused(project, imports):
    project.write("store.py", STORE)
    for change in "store.reopen(2)", "store.DB = store.connect(2)":
        project.write("app.py", f"import {imports}{TRYING}{change}\nprint(tried(store.read))")
        assert "sets store.DB to a value that cannot be sent" in project.run().out
    unused = "def unused(): store.reopen(2)\n" * imports.startswith("dots")
    project.write("app.py", f"import {imports}{TRYING}{unused}print(tried(store.read))")
    run = project.run()
    assert (run.out, run.err) == ("1\n", "")


@pytest.mark.parametrize("start", ["reopen(1)", "DB = None"])
def test_a_global_that_cannot_be_sent_may_be_set_where_the_thread_runs(project, start):
    project.write("store.py", STORE.replace("reopen(1)", start))
    project.script("""
        import store
        store.reopen(2)
        print(dots.join(dots.fork(lambda: store.reopen(3) or store.read())()))
        with dots.Executor(initializer=store.reopen, initargs=(4,)) as executor:
            print(executor.submit(store.read).result())
        dots.setup(store.reopen, 5)
        print(dots.join(dots.fork(store.read)()))
        store.reopen(6)
        dots.fork(store.read)()
    """)
    run = project.run(status=1)
    assert run.out.split() == ["3", "4", "5"]
    assert "sets store.DB" in run.err and "Warning" not in run.err


def test_an_unsendable_attribute_of_a_local_is_refused_unless_the_code_makes_its_own(project):
    project.script(f"""{TRYING}
import sqlite3, threading
local = threading.local()

def own():
    if not hasattr(local, "db"):
        local.db = sqlite3.connect(":memory:")
    return local.db.execute("select 1").fetchone()[0]

own()
print(tried(own), tried(lambda: getattr(local, "db", None) is None))
    """)
    out = project.run().out
    assert out.startswith("1 cannot fork <lambda>, as the value of local.db cannot be sent")
