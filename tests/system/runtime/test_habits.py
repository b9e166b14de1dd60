"""What analysts write in serial code gives the right answer when forked."""

import sys

import pytest

pytestmark = pytest.mark.usefixtures("standing")


def test_globals_in_a_query_string_are_keyed_and_sent(project):
    project.write("config.py", "LOW, QUERY = 0, 'x > @config.LOW and x < @HIGH'")
    project.script("""
        import config, pandas as pd

        @dots.fork
        def between(size):
            mark("ran")
            frame = pd.DataFrame({"x": range(9)})
            return len(frame.query(config.QUERY).query("x < @size")), int(pd.eval("HIGH + 1"))

        for config.LOW, HIGH, size in ((0, 8, 1), (2, 8, 2), (2, 5, 3), (2, 5, 4)):
            print(*dots.join(between(7)))
    """)
    assert project.run().out == "6 9\n4 9\n2 6\n2 6\n"
    assert len(project.marks("ran")) == 3


def test_an_edit_to_the_class_of_a_loaded_pickle_runs_a_thread_again(project):
    project.write("model.py", "class Model:\n    def predict(self): return 1")
    project.run("-c", "import model, pickle; pickle.dump(model.Model(), open('saved', 'wb'))")
    project.script("""
        import pathlib, pickle
        saved = pathlib.Path("saved").read_bytes()
        print(dots.join(dots.fork(lambda: pickle.loads(saved).predict())()))
    """)
    assert project.run().out == "1\n"
    project.edit("model.py", "1", "2")
    assert project.run().out == "2\n"


def test_an_edit_behind_a_function_in_a_polars_expression_runs_a_thread_again(project):
    project.write("steps.py", "def shift(column): return column + 1")
    project.script("""
        import polars as pl, steps
        step = pl.col("a").map_batches(steps.shift, pl.Int64)
        print(dots.join(dots.fork(lambda x: pl.DataFrame({"a": [0]}).select(x).item())(step)))
    """)
    assert project.run().out == "1\n"
    project.edit("steps.py", "1", "2")
    assert project.run().out == "2\n"


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", ["'data/in.txt'", "config.INPUT", "config.FOLDER / 'in.txt'"])
def test_a_changed_file_that_the_code_names_is_read_again(project, name):
    project.write("config.py", "from pathlib import Path\nFOLDER = Path('data').absolute()\n")
    project.edit("config.py", "FOLDER =", "INPUT = 'data/in.txt'\nFOLDER =")
    project.write("data/in.txt", "one")
    project.script(f"""
        import config
        from pathlib import Path
        print(dots.join(dots.fork(lambda: Path({name}).read_text())()))
    """)
    assert "Warning" not in project.run().err + project.run().err
    project.write("data/in.txt", "another")
    assert project.run().out == "another\n"


@pytest.mark.slow
def test_an_accessor_counts_when_its_module_is_imported_in_the_function(project):
    project.write(
        "extra.py",
        """
        import pandas as pd

        @pd.api.extensions.register_series_accessor("extra")
        class Extra:
            def __init__(self, series):
                self.total = int(series.sum()) + 1
        """,
    )
    project.script("""
        @dots.fork
        def total():
            import extra, pandas as pd
            return pd.Series([1, 2]).extra.total

        print(dots.join(total()))
    """)
    assert project.run().out == "4\n"
    project.edit("extra.py", "+ 1", "+ 2")
    assert project.run().out == "5\n"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_annotations_may_name_what_does_not_exist_yet(project):
    project.script("""
        import dataclasses

        @dataclasses.dataclass
        class Node:
            value: int
            parent: Node | None = None
            frame: pandas.DataFrame | None = None

        @dots.fork
        def child(node: Node, frame: pandas.DataFrame = None) -> Node:
            mark("ran")
            return Node(node.value + 1, node)

        print(dots.join(child(Node(1))).parent.value)
    """)
    assert project.run().out == project.run().out == "1\n"
    assert len(project.marks("ran")) == 1


@pytest.mark.skipif(sys.version_info < (3, 15), reason="imports may be lazy from Python 3.15")
def test_a_lazy_import_is_followed(project):
    project.write("config.py", "CUT = 1")
    project.script("""
        lazy import json
        lazy from config import CUT
        print(dots.join(dots.fork(lambda: json.dumps([CUT]))()))
    """)
    assert project.run().out == "[1]\n"
    project.edit("config.py", "1", "2")
    assert project.run().out == "[2]\n"
