"""Lets a slot import the program's modules from the shipped source, with no shared disk."""

import importlib.machinery
import importlib.util
import linecache
import sys
import types
from collections.abc import Sequence

from dots._keys import sources
from dots._keys.origins import ShippedLoader


class Importer(ShippedLoader):
    """A finder and a loader. Their base classes would bring in `importlib.resources`."""

    def __init__(self) -> None:
        self.optimize = 0
        sys.meta_path.insert(0, self)

    def install(self, table: dict[str, sources.ModuleSource]) -> bool:
        """Returns True if the program has reloaded a module, and so all were forgotten."""
        known = sources.shipped
        reloaded = any(known.get(name, source) != source for name, source in table.items())
        known.update(table)
        if reloaded:
            self.forget()
        return reloaded

    def forget(self) -> None:
        for name in sources.shipped:
            sys.modules.pop(name, None)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if (source := sources.shipped.get(name)) is None:
            return None
        spec = importlib.machinery.ModuleSpec(name, self, origin=source.file)  # type: ignore[arg-type]
        spec.has_location = source.file is not None
        if source.locations is not None:
            # Compiled modules are not shipped, but this host may have the package installed.
            here = self._installed(name, path)
            spec.submodule_search_locations = list(dict.fromkeys([*source.locations, *here]))
        return spec

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        source = sources.shipped[module.__name__]
        if source.file is not None:
            lines = importlib.util.decode_source(source.text).splitlines(keepends=True)
            linecache.cache[source.file] = (len(source.text), None, lines, source.file)
            code = compile(
                source.text, source.file, "exec", dont_inherit=True, optimize=self.optimize
            )
            exec(code, vars(module))

    def get_resource_reader(self, name: str) -> object:
        """Package data is not shipped, but can be read where the disk is shared."""
        file = sources.shipped[name].file
        return file and importlib.machinery.SourceFileLoader(name, file).get_resource_reader(name)

    def _installed(self, name: str, path: Sequence[str] | None) -> list[str]:
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path)):
                return list(spec.submodule_search_locations or ())
        return []
