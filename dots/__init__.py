"""Fork/join threads that spread over cores and machines, and survive any crash.

    @dots.fork
    def fib(n):
        return n if n < 2 else sum(dots.join([fib(n - 1), fib(n - 2)]))

    print(dots.join(fib(80)))

A finished thread's result is recorded, so a killed program that is run again carries on.
"""

# A map for readers of the code. The user's *program* sends each fork to the *Commander* (the
# package `dots_commander`), which keeps the history and hands work to *slots*: the processes of a
# *worker*. One start of a program is a *job*, and one try at a thread an *attempt*. A fork is a
# *call* of a *template* (a function with its globals and options), and its *key* names its result.
# Read `_api`, `_calls`, `_frames`, the Commander's `scheduler` and `_slot`, in that order.

import gc as _gc
import sys as _sys
import typing as _typing


def _load() -> None:
    collects = _gc.isenabled()
    _gc.disable()  # Imports make little garbage, and looking for it takes a tenth of their time.
    try:
        from dots import _public
    finally:
        if not _gc.get_freeze_count():  # This moves the new objects to the oldest generation.
            _gc.freeze()
            _gc.unfreeze()
        if collects:
            _gc.enable()
    names = "__all__", *_public.__all__
    globals().update({x: getattr(_public, x) for x in names if x != "Pool"})


if _typing.TYPE_CHECKING:
    from dots._public import *  # noqa: F403
    from dots._public import __all__ as __all__
else:

    def __getattr__(name):
        if "__all__" not in globals() and (name == "__all__" or not name.startswith("_")):
            _load()
        if name == "Pool":  # It imports `multiprocessing`.
            from dots._adapters.pool import Pool

            globals()[name] = Pool
        if name in globals():
            return globals()[name]
        raise AttributeError(f"module 'dots' has no attribute {name!r}")

    def __dir__():
        return [*{*globals(), "Pool"}]

    # The Commander needs only the lowest layers, and a program is waiting for it to start.
    if "dots_commander" not in _sys.modules:
        _load()
