"""A copy of a project reuses its results, but for those that point into the original."""

import shutil

import pytest

from support import BIN, INLINE

WHY = BIN / "dots-commander", "history", "why", "--json"


@pytest.mark.parametrize("grain", ["on", "off"])
def test_a_result_that_holds_the_working_directory_is_not_reused_in_a_copy(project, grain):
    project.set_limits(**INLINE[grain])
    project.write("data.txt", "7")
    project.script("""
        from pathlib import Path

        @dots.fork
        def text(n): return os.path.abspath(str(n)) if n % 3 == 2 else ""
        @dots.fork
        def path(): return Path("data.txt").resolve()
        @dots.fork
        def name(): return Path.cwd().name
        @dots.fork
        def above(): return Path.cwd().parent
        @dots.fork
        def many(): return [os.path.abspath(str(n)) for n in range(10_000)]
        @dots.fork
        async def light(): return os.getcwd()
        @dots.fork
        def parent(): return [each[:-1] for each in dots.join([text(n) for n in range(20, 30)])]
        @dots.fork
        def only_opens():
            mark("ran")
            return Path("data.txt").resolve().read_text()

        assert list(text.map(range(20))) == [text.local(n) for n in range(20)]
        for function in path, name, above, many, light, parent:
            plain = os.getcwd() if function is light else function.local()
            assert dots.join(function()) == plain
        print(dots.join(only_opens()))
    """)
    assert project.run().out == "7\n"
    shutil.copytree(project.folder, copy := project.root / "copy")
    assert project.run(cwd=copy).out == "7\n"
    assert len(project.marks("ran")) == 1
    why = project.spawn(*WHY, "path", cwd=copy).finish().out
    assert "working directory" in why
