"""Declares the observer, the SAT hooks and the mining kernels. Everything else is in setup.cfg."""

import hashlib
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, setup

SOURCES = sorted(Path("apps/dots_mining/kernels").rglob("*.*"))
DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in SOURCES)).hexdigest()[:16]

setup(
    ext_modules=[
        # A plain shared library, not a module. Without it DOTS sees fewer reads.
        Extension(
            "dots._os._observer",
            ["dots/_os/observer.c"],
            libraries=["dl", "pthread"],
            optional=True,
        ),
        # Likewise. Without it dots-sat has no Kissat, and a slower way to drive CaDiCaL.
        Extension(
            "dots_sat._hooks",
            [f"apps/dots_sat/hooks/{name}.c" for name in ("arena", "trade", "tracer")],
            depends=["apps/dots_sat/hooks/kissat.h"],
            libraries=["dl"],
            optional=True,
        ),
        Pybind11Extension(
            "dots_mining._kernels",
            ["apps/dots_mining/kernels/module.cpp"],
            depends=[str(path) for path in SOURCES],
            cxx_std=17,
            define_macros=[("DOTS_SOURCES", f"sha{DIGEST}")],
            # Without fused multiply-adds, every machine makes the same choices in the search.
            extra_compile_args=["-O3", "-ffp-contract=off"],
        ),
    ]
)
