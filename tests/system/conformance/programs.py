"""Writes a program out of chains of links. It runs on DOTS or, as the oracle, without."""

from string import Template
from typing import NamedTuple

from system.conformance.links import IMPORTS, LINKS, ROUTES

# Each thread starts from the globals of its fork, and so does a process made by `os.fork`.
_ENGINES = """
if os.environ.get("PLAIN"):
    def fork(function):
        def call(*args):
            read, write = os.pipe()
            if not os.fork():
                os.write(write, pickle.dumps(function(*args)))
                os._exit(0)
            os.close(write)
            with open(read, "rb") as result:
                return pickle.load(result)
        return call
    join = lambda results: results
else:
    fork, join = dots.fork, dots.join
"""
_THREADS = """
@fork
def leaf$chain(n):
    mark("ran")
    return n + $x

@fork
def parent$chain():
    before = join([leaf$chain(0), leaf$chain(1)])
    return before, $x, join([leaf$chain(2), leaf$chain(3)])
"""


class Step(NamedTuple):
    link: str
    route: str | None  # How the step before reaches this one. None if they share a module.


def write(project, chains, mutations=0, blank_lines=0):
    """The first `mutations` links of each chain have another number."""
    files, script, later = {}, [], []
    for number, chain in enumerate(chains):
        modules = _modules(number, chain)
        call, text = "0", []
        for index, step in reversed(list(enumerate(chain))):
            name, module = f"_{number}_{index}", modules[index]
            values = {"n": name, "k": 10 + (index < mutations), "x": call, "m": module or "script"}
            *lines, value = Template(LINKS[step.link]).substitute(values).splitlines()
            text += [each for each in lines if not each.startswith("later ")]
            text.append(f"def f{name}(): return 3 * ({value})")
            for line in (each[6:] for each in lines if each.startswith("later ")):
                later += [f"import {module}", line] if module else [line.replace("script.", "")]
            call = f"f{name}()"
            if step.route:
                files[module.replace(".", "/") + ".py"] = IMPORTS + "\n".join(text) + "\n"
                statement, call = (
                    Template(each).substitute(m=module, f=f"f{name}") for each in ROUTES[step.route]
                )
                text = [statement]
        script += [*text, Template(_THREADS).substitute(chain=number, x=call)]
    for name, text in files.items():
        project.write(name, "\n" * blank_lines + text)
    threads = ", ".join(f"parent{number}()" for number in range(len(chains)))
    ending = f"for each in join([{threads}]):\n    print(each)\n"
    project.script("\n".join([IMPORTS, "\n" * blank_lines, _ENGINES, *script, *later, ending]))


def _modules(number, chain):
    """Empty for the script. Every other module is in a package."""
    modules, module = [], ""
    for index, step in enumerate(chain):
        if step.route:
            module = f"package{number}.inner{index}" if index % 2 else f"module{number}_{index}"
        modules.append(module)
    return modules
