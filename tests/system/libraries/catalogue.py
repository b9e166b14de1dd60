"""The libraries to try, read from `entries/`. As a script, it prints what to install for them.

An entry opens with a distribution and the modules whose docstring examples are mined. That line is
enough. Any of these may follow it, and an indented line continues the one above:

    [distribution] module module...
    setup    a statement at the top of the script
    object   expression => a use of it as `x` !! a statement that changes `x` in place
    error    a statement that raises
    setting  a statement <- the statement that undoes it => an expression that shows the effect
    setting  with a context manager => an expression that shows the effect
    shown    as a setting, for one that changes only logs or speed, and so is in no key
    fault    check, check... <- the start of a line above, or the owner of a mined example

An object needs neither a use nor a change. Mined examples may use the names that `setup` binds.
A `fault` is one that is known and not yet mended. The library passes only if exactly those fail.
"""

import re
import sys
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

SAMPLE = "torch jax hydra-core omegaconf astropy rdkit patsy uncertainties mpmath loguru".split()


@dataclass
class Library:
    requirement: str
    modules: list[str]
    listed: bool = True
    setup: list[str] = field(default_factory=list)
    objects: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @property
    def name(self):
        return self.requirement.partition("[")[0]


def _read(path):
    libraries = []
    for line in re.sub(r"\n +", " ", path.read_text()).splitlines():
        if line.startswith("["):
            requirement, *modules = line.split()
            libraries.append(Library(requirement[1:-1], modules))
        elif line and not line.startswith("#"):
            kind, text = line.split(maxsplit=1)
            getattr(libraries[-1], kind if kind in ("setup", "shown") else kind + "s").append(text)
    return libraries


CATALOGUE = {
    library.name: library
    for path in sorted(Path(__file__).with_name("entries").glob("*.txt"))
    for library in _read(path)
}


def find(name):
    """The entry of that name, or else one made up for an installed distribution or module."""
    if name in CATALOGUE:
        return CATALOGUE[name]
    try:
        files = metadata.files(name) or []
    except metadata.PackageNotFoundError:
        files = []
    tops = {each.parts[0].removesuffix(".py") for each in files if each.suffix == ".py"}
    modules = {top for top in tops if re.fullmatch(r"(?!tests?$|docs?$|examples$)[^\W_]\w*", top)}
    return Library(name, sorted(modules) or [name], listed=False)


if __name__ == "__main__":
    for name in SAMPLE if sys.argv[1:] == ["sample"] else CATALOGUE:
        print(CATALOGUE[name].requirement)
