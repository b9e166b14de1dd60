"""A function under a library's decorator gives the plain answer, in a script or in a module."""

import pytest

pytestmark = pytest.mark.usefixtures("standing")

# Each defines `f`, whose answer rests on the number 10.
DECORATED = {
    "errstate": """
@np.errstate(divide="ignore")
def f(a): return min(np.float64(1) / 0, a + 10)
""",
    "register_jitable": """
@numba.extending.register_jitable
def inner(a): return a + 10
@numba.njit
def f(a): return inner(a)
""",
    "overload": """
def stub(a): raise NotImplementedError
@numba.extending.overload(stub, inline="always")
def choose(a): return lambda a: a + 10
@numba.njit
def f(a): return stub(a)
""",
    "curry": """
@toolz.curry
def add(a, b): return a + b + 10
def f(a): return add(a)(1) + add_two(1)
add_two = add(2)
""",
    "memoize": """
@toolz.memoize
def f(a): return a + 10
""",
    "cachetools": """
@cachetools.cached(cachetools.LRUCache(4))
def f(a): return a + 10
""",
}
APP = """
{definitions}
for name, function in {functions}.items():
    print(name, dots.join(dots.fork(lambda f: mark("ran") or f(1))(function)))
"""


@pytest.mark.full
@pytest.mark.parametrize("where", ["app.py", "model.py"])
def test_decorated_functions_are_right_keep_their_keys_and_notice_edits(project, where):
    text = "import cachetools, numba, numba.extending, numpy as np, toolz\n" + "".join(
        source.replace(" f(", f" f_{name}(") for name, source in DECORATED.items()
    )
    project.write("model.py", text)
    functions = "{" + ", ".join(f"{name!r}: f_{name}" for name in DECORATED) + "}"
    definitions = text if where == "app.py" else "from model import *"
    project.script(APP.format(definitions=definitions, functions=functions))

    def plain():
        return project.run(DOTS_SERIAL=1).out

    first = project.run(PYTHONHASHSEED=1)
    assert not first.err
    assert project.run(PYTHONHASHSEED=2).out == first.out
    assert len(project.marks("ran")) == len(DECORATED)
    assert first.out == plain()
    project.edit(where, "+ 10", "+ 20")
    assert project.run().out == plain() != first.out
