"""Guesses from a function's code what an earlier release's result may rest on.

Those releases saw no draws and no dates, and little of subprocesses and the network. A result in
doubt counts as live, so it is computed again unless `max_age` says otherwise.
"""

import dis
import itertools
import types
from collections.abc import Collection, Iterator
from typing import Protocol

from dots._protocol.messages import DATE, NETWORK, RANDOM

_STARTERS = frozenset({"subprocess", "sh", "plumbum", "pexpect"})
_CLIENTS = frozenset(
    "socket http ftplib smtplib xmlrpc requests httpx aiohttp urllib3 grpc psycopg "
    "psycopg2 pymysql pymongo redis boto3 openai anthropic".split()
)
_CALENDAR = frozenset({"today", "now", "utcnow", "localtime", "gmtime", "ctime"})
_ENTROPY = frozenset({"urandom", "uuid1", "uuid4", "SystemRandom", "token_hex", "token_bytes"})
_MAKERS = frozenset({"default_rng", "Random", "RandomState", "SeedSequence", "PCG64", "seed"})
_DRAWING_NAMES = frozenset({"rvs", "sample", "resample", "shuffle", "permutation"})
_DRAWING_LIBRARIES = frozenset({"sklearn", "torch", "tensorflow", "keras", "secrets", "faker"})
_SEEDS = frozenset({"seed", "random_state", "rng", "manual_seed", "set_seed"})


class Walked(Protocol):
    """What the walk over the code has found."""

    libraries: dict[str, str | None]
    attributes: set[str]
    keywords: set[str]
    seeds: bool
    random: bool
    global_generator: bool
    may_take_seed: bool

    def functions(self) -> list[types.FunctionType]: ...


def doubt_about(found: Walked, *, tells_time: bool) -> str:
    """`tells_time` says that it uses `time.time()` as more than a stopwatch."""
    libraries, names = set(found.libraries), found.attributes
    if libraries & _CLIENTS or "urlopen" in names:
        return NETWORK
    if tells_time or (names & _CALENDAR and libraries & {"datetime", "time", "pandas"}):
        return DATE
    if _may_start_programs(libraries, names):
        return "what subprocesses read for an earlier version of DOTS"
    return RANDOM if _may_draw(found) else ""


def _may_start_programs(libraries: Collection[str], names: Collection[str]) -> bool:
    if "os" in libraries and any(each in names for each in ("system", "popen", "posix_spawn")):
        return True
    return not _STARTERS.isdisjoint(libraries) or any("create_subprocess" in x for x in names)


def _may_draw(found: Walked) -> bool:
    names = found.attributes
    if names & _ENTROPY or (found.global_generator and not found.seeds):
        return True
    if names & _MAKERS:
        return any(_makes_unseeded(x) for each in found.functions() for x in codes_in(each))
    may_draw = found.may_take_seed or not names.isdisjoint({"random", *_DRAWING_NAMES})
    may_draw = may_draw or not _DRAWING_LIBRARIES.isdisjoint(found.libraries)
    return may_draw and _SEEDS.isdisjoint(names | found.keywords)


def codes_in(function: types.FunctionType) -> Iterator[types.CodeType]:
    codes = [function.__code__]
    for code in codes:
        yield code
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]


def _makes_unseeded(code: types.CodeType) -> bool:
    steps = [x for x in dis.get_instructions(code) if x.opname not in ("PRECALL", "PUSH_NULL")]
    return any(
        after.opname == "CALL" and not after.arg and step.argval in _MAKERS
        for step, after in itertools.pairwise(steps)
        if isinstance(step.argval, str)
    )
