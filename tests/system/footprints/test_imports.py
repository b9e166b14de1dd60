"""What a module has read counts for each thread that may use it, and for no other."""

import os

import pytest

from matrices import matrix


def install(project, name, text, version="1"):
    """As a library in a folder of packages."""
    root = project.root / "site-packages"
    for old in root.glob(f"{name}-*"):
        (old / "RECORD").unlink(), old.rmdir()
    (root / f"{name}-{version}.dist-info").mkdir(parents=True)
    (root / f"{name}-{version}.dist-info/RECORD").write_text(f"{name}.py,,\n")
    (root / f"{name}.py").write_text(text)
    project.env["PYTHONPATH"] = str(root)


APP = """
    import first
    ask = dots.fork(lambda n: mark("ran") or first.answer())
    other = dots.fork(lambda m: mark("ran") or first.answer())
    plain = dots.fork(lambda: mark("plain"))
    print(*[dots.join(each) for each in (ask(1), ask(2), other(1))], dots.join(plain()))
"""
LIBRARIES = {
    "a variable at its import": "X = os.getenv('MODE')\nanswer = lambda: X",
    "a file at its import": "X = open('mode').read()\nanswer = lambda: X",
    "a variable that it keeps": "answer = functools.cache(lambda: os.getenv('MODE'))",
    "a variable in native code": "get = ctypes.CDLL(None).getenv\nget.restype = ctypes.c_char_p\n"
    "answer = functools.cache(lambda: get(b'MODE').decode())",
    "a file that it keeps": "answer = functools.cache(lambda: open('mode').read())",
    "a file in a global": "X = None\ndef answer():\n global X\n"
    " X = X or open('mode').read()\n return X",
    "a library that no key names": "answer = functools.cache(lambda: __import__('second').X)",
    "a module of the user's, by name": "answer = lambda: importlib.import_module('models').X",
}


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    "what", [pytest.param(x, marks=[pytest.mark.full] * (n % 2)) for n, x in enumerate(LIBRARIES)]
)
def test_each_user_of_a_library_rests_on_it(project, standing, rerun, what):
    install(project, "first", f"import ctypes, functools, importlib, os\n{LIBRARIES[what]}")
    project.script(APP), project.write("models.py", "X = open('mode').read()")
    for mode, ran in ("a", 3), ("a", 0), ("b", 3):
        if ran:
            project.write("mode", mode), install(project, "second", f"X = {mode!r}", mode)
        assert rerun(MODE=mode, UNREAD=ran, DOTS_SLOTS=1) == (f"{mode} {mode} {mode} None", ran)
    assert len(project.marks("plain")) == 1 + ("user's" in what)


CACHING = """
import functools
kinds, files = {}, {}
def read(name):
    kinds.setdefault(type(name), 1)
    return open(name).read()
def in_a_table(name):
    return files.get(name) or files.setdefault(name, read(name))
in_a_cache = functools.lru_cache(8)(read)
"""


@matrix(how=["in_a_table", "in_a_cache", "read"], quick=1)
def test_a_file_that_a_library_keeps_counts_for_later_threads(project, standing, rerun, how):
    install(project, "first", CACHING)
    project.script(f"""
        import first
        ask = dots.fork(lambda name, n: mark("ran") or first.{how}(name))
        print(*[dots.join(ask(f"{{x[0]}}.txt", x)) for x in sys.argv[1:]])
    """)
    project.write("a.txt", "1"), project.write("b.txt", "2")
    assert rerun("a1", "a2", "b", DOTS_SLOTS=1) == ("1 1 2", 3)
    project.write("a.txt", "3")
    assert rerun("a2", "b") == ("3 2", 1 if how == "read" else 2)


@pytest.mark.slow
def test_quick_calls_keep_their_short_cuts_and_still_rest_on_the_import(project, standing):
    install(project, "first", "import os\nX = int(os.getenv('MODE'))")
    project.set_limits(PROOF_S=-1.0, QUICK_S=1.0)
    project.env["PYTHONPATH"] += f"{os.pathsep}{project.root / 'site-packages'}"
    project.script("""
        import first
        scaled = dots.fork(lambda n: n * vars(first)["X"])
        print(sum(scaled.map(range(1000))))
    """)
    runs = [project.run(MODE=mode) for mode in "112"]
    assert [each.out for each in runs] == ["499500\n", "499500\n", "999000\n"]
    assert ["reused 1000 results" in each.err for each in runs] == [False, True, False]


def test_a_threads_import_does_not_count_for_another_in_its_slot(project, rerun):
    project.script("""
        import importlib, subprocess, time

        @dots.fork(cores=0, ignore_files="imported")
        def wait():
            while not os.path.exists("imported"):
                time.sleep(0.01)

        @dots.fork(ignore_files="imported")
        def neighbour():
            mark("ran")
            subprocess.run("true")  # It now listens to the slot even while it joins.
            dots.join(wait())

        @dots.fork(ignore_files="imported")
        def load():
            value = importlib.import_module("settings").VALUE
            open("imported", "w").close()
            return value

        print(dots.join([neighbour(), load()])[1])
    """)
    for value in (1, 22):
        project.write("settings.py", f"VALUE = {value}")
        assert rerun(DOTS_SLOTS=1) == (str(value), int(value == 1))
