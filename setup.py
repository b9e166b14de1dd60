"""Builds the observer, the SAT hooks and the mining kernels. Everything else is in setup.cfg.

What no compiler here can build is left out. An error in what one should build ends the install.
"""

import hashlib
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

from pybind11 import get_include
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

SOURCES = sorted(Path("apps/dots_mining/kernels").rglob("*.*"), key=Path.as_posix)
TEXT = b"".join(path.read_bytes().replace(b"\r\n", b"\n") for path in SOURCES)

KERNELS = Extension(
    "dots_mining._kernels",
    ["apps/dots_mining/kernels/module.cpp"],
    language="c++",
    include_dirs=[get_include()],
    depends=[path.as_posix() for path in SOURCES],
    define_macros=[("DOTS_SOURCES", f"sha{hashlib.sha256(TEXT).hexdigest()[:16]}")],
    # Without fused multiply-adds, every machine makes the same choices in the search.
    extra_compile_args=["-std=c++17", "-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden"],
    extra_link_args=["-static"] * (os.name == "nt"),
)
# Plain shared libraries, not modules. Without the first DOTS reuses less. Without the second
# dots-sat has no Kissat, and a slower way to drive CaDiCaL.
FOR_LINUX = [
    Extension(
        "dots._os._observer",
        sorted(path.as_posix() for path in Path("dots/_os/observer").glob("*.c")),
        depends=["dots/_os/observer/observer.h"],
        libraries=["dl", "pthread"],
        # libc declares that paths are never NULL, but passes a NULL on to the kernel.
        extra_compile_args=["-fvisibility=hidden", "-fno-delete-null-pointer-checks"],
        extra_link_args=["-Wl,-Bsymbolic-functions", "-Wl,-z,now"],
    ),
    Extension(
        "dots_sat._hooks",
        [f"apps/dots_sat/hooks/{name}.c" for name in ("arena", "trade", "tracer")],
        depends=["apps/dots_sat/hooks/kissat.h"],
        libraries=["dl"],
    ),
]


class BuildWhatCanBe(build_ext):
    def finalize_options(self) -> None:
        if os.name == "nt":  # The kernels use builtins of GCC and Clang, which MSVC lacks.
            self.compiler = self.compiler or "mingw32"
        super().finalize_options()

    def run(self) -> None:
        if os.name == "nt" and not shutil.which("g++"):
            self.extensions = []
        super().run()

    def build_extensions(self) -> None:
        works = {suffix: self._compiles(suffix) for suffix in (".c", ".cpp")}
        self.extensions = [x for x in self.extensions if works[Path(x.sources[0]).suffix]]
        super().build_extensions()

    def _compiles(self, suffix: str) -> bool:
        header = "<Python.h>" if suffix == ".cpp" else "<stdio.h>"
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, f"probe{suffix}")).write_text(f"#include {header}\n")
            try:
                self.compiler.compile([str(source)], folder)
            except (CCompilerError, ExecError, PlatformError):
                print(f"Cannot compile {header} as {suffix}, so those parts are left out.")
                return False
        return True


HAS_GLIBC = sys.platform == "linux" and platform.libc_ver()[0] == "glibc"
setup(ext_modules=[KERNELS, *FOR_LINUX * HAS_GLIBC], cmdclass={"build_ext": BuildWhatCanBe})
