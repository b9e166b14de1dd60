"""A rerun never leaves a file without the rows that a fresh run would append."""

import pytest

APP = """
    @dots.fork
    def add(n):
        mark("ran")
        with open("rows.csv", "a") as file:
            file.write(f"{n % 2}\\n")

    if os.getenv("DOTS_HEADER"):
        with open("rows.csv", "w") as file:
            file.write("n\\n")
    for n in sys.argv[1]:
        dots.join(add(int(n)))
    print("".join(open("rows.csv").read().split()))
"""


@pytest.mark.slow
def test_rows_are_appended_again_once_they_are_gone(project, standing, rerun):
    project.script(APP)
    assert [rerun("13", DOTS_HEADER=1), rerun("13")] == [("n11", 2), ("n11", 0)]
    # An equal row is at the place of the first call's by the time that it is looked up.
    assert rerun("31", DOTS_HEADER=1) == ("n11", 2)
    assert rerun("531", DOTS_HEADER=1) == ("n111", 3)
    project.write("rows.csv", "n\n7\n7\n7\n")
    assert rerun("5") == ("n7771", 1)


def test_a_file_that_stays_open_counts_and_a_log_does_not(project, standing, rerun):
    project.script("""
        import logging.handlers
        @dots.fork
        def add(n):
            mark("ran")
            if "rows" not in (cache := dots.slot_cache()):
                cache["rows"] = open("log_returns.csv", "a", buffering=1)
            print(n, file=cache["rows"])
        @dots.fork
        def talk():
            mark("ran")
            handler = logging.handlers.TimedRotatingFileHandler("diary")
            handler.handle(logging.makeLogRecord({})), handler.close()
            os.system("echo done >> run.log")
        print(*[dots.join(add(n)) for n in (1, 2)][:0], dots.join(talk()))
    """)
    assert rerun(DOTS_SLOTS=1)[1] == 3
    for name in ("log_returns.csv", "diary", "run.log"):
        (project.folder / name).unlink()
    assert rerun(DOTS_SLOTS=1)[1] == 2
    assert (project.folder / "log_returns.csv").read_text() == "1\n2\n"
