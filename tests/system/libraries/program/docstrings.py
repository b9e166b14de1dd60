"""Turns the examples in installed docstrings into recipes.

Each value that an example binds or shows gets a recipe with only the statements that lead to it.
So the example's plots, prints and settings are left out.
"""

import ast
import builtins
import contextlib
import doctest
import importlib
import inspect
import pkgutil
import re
import sys

ALIASES = {"np": "numpy", "pd": "pandas", "xr": "xarray", "nx": "networkx", "pa": "pyarrow"}
# An example is left alone if it waits, starts processes, downloads or handles files.
UNWANTED = re.compile(
    r"""\.show\(|input\(|sleep|download|fetch|pretrained|://|["'](/|~|\.\./)|rmtree|unlink"""
    r"|\bopen\("
    r"|os\.|sys\.|subprocess|Client|Cluster|Pool|n_jobs|num_workers|num_proc|distributed|compile\("
)


def import_submodules(name):
    for each in pkgutil.iter_modules(getattr(sys.modules[name], "__path__", [])):
        if not re.match("_|test|conftest|setup|cli|main|bench|example", each.name):
            with contextlib.suppress(Exception, SystemExit):
                importlib.import_module(f"{name}.{each.name}")


def documented(modules):
    """Maps each docstring with an example to its owner's name and the modules around it."""
    found = {}
    inner = tuple(f"{name}." for name in modules)
    below = sorted(x for x in sys.modules if x.startswith(inner) and "._" not in x)
    for module in (*modules, *below):
        members = getattr(sys.modules[module], "__dict__", {})
        for name, value in [("", sys.modules[module]), *members.items()]:
            with contextlib.suppress(Exception):
                home = getattr(value, "__module__", None) or module
                foreign = home.partition(".")[0] != module.partition(".")[0]
                if name.startswith("_") or foreign or (name and inspect.ismodule(value)):
                    continue
                methods = vars(value).items() if inspect.isclass(value) else ()
                for method, each in [("", value), *methods]:
                    if isinstance(each.__doc__, str) and ">>>" in each.__doc__:
                        owner = ".".join(filter(None, (module, name, method)))
                        found.setdefault(each.__doc__, (owner, (module, home)))
    return found


def _names(statement, context):
    nodes = list(ast.walk(statement))
    names = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, context)}
    if context is ast.Store:
        names |= {x.asname or x.name.split(".")[0] for x in nodes if isinstance(x, ast.alias)}
        names |= {x.name for x in nodes if isinstance(x, ast.FunctionDef | ast.ClassDef)}
    return names


def _receivers(statement):
    """The names whose objects the statement may change, as `model.fit()` and `a[0] = 1` do."""
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            node = node.value.func
        elif not isinstance(getattr(node, "ctx", None), ast.Store):
            continue
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        if isinstance(node, ast.Name):
            names.add(node.id)
    return names


def _recipe(earlier, last, homes, known):
    imports = [x for x in earlier if isinstance(x, ast.Import | ast.ImportFrom)]
    variables = set().union(*(_names(x, ast.Store) for x in earlier if x not in imports))
    needed, kept = _names(last, ast.Load), [last]
    for each in reversed(earlier):
        if (_names(each, ast.Store) | _receivers(each) & variables) & (needed | {"*"}):
            needed |= _names(each, ast.Load)
            kept.insert(0, each)
    bound = set().union(*(_names(x, ast.Store) for x in kept[:-1]), known, vars(builtins))
    lines = []
    for name in sorted(needed - bound):
        home = next((x for x in homes if name in getattr(sys.modules.get(x), "__dict__", ())), None)
        if name in ALIASES or name == homes[0].partition(".")[0]:
            lines.append(f"import {ALIASES.get(name, name)} as {name}")
        elif home:
            lines.append(f"from {home} import {name}")
    return "\n".join([*lines, *map(ast.unparse, kept)])


def recipes(docstring, homes, known):
    """Pairs of a recipe and whether it should raise. The names in `known` need no import."""
    try:
        examples = doctest.DocTestParser().get_examples(inspect.cleandoc(docstring))
        parsed = [(x, bool(e.exc_msg)) for e in examples for x in ast.parse(e.source).body]
    except (ValueError, SyntaxError):
        return
    earlier = []
    for statement, raises in parsed:
        if isinstance(statement, ast.Assign | ast.Expr):
            last = ast.parse(f"x = ({ast.unparse(statement.value)})").body[0]
            source = _recipe(earlier, last, homes, known)
            if not UNWANTED.search(source):
                yield re.sub(r"\b(default_rng|RandomState)\(\)", r"\1(0)", source), raises
        if not raises:
            earlier.append(statement)
