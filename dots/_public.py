"""The public names, and what must happen as a program or a worker imports them."""

from typing import TYPE_CHECKING

from dots import _libraries
from dots._adapters.executor import Executor
from dots._adapters.joblib import register_joblib
from dots._api import stored_names
from dots._api.channels import Channel, idle_slots
from dots._api.checkpoints import checkpoint, slot_cache, state
from dots._api.files import File
from dots._api.forking import Function, fork
from dots._api.gangs import Member, gang
from dots._api.gpus import gpu_count, gpus
from dots._api.history import history
from dots._api.hooks import register, register_setting, setup
from dots._api.joining import Group, cancel, join, race
from dots._api.paper_names import (
    dots_cancel,
    dots_do_cp,
    dots_do_cpobj,
    dots_fork,
    dots_init_cpobj,
    dots_join,
    dots_reg_cpobj,
)
from dots._api.putting import put
from dots._api.stored import stored
from dots._api.thread import Thread
from dots._code import set_up_sites
from dots._errors import Cancelled, Crashed, DotsError, RemoteError, ReuseWarning
from dots._program import main
from dots._program.clusters import connect, local, own_slot_count, slot_count
from dots._random import objects, process, streams

if TYPE_CHECKING:  # `dots` loads it at its first use.
    from dots._adapters.pool import Pool

__all__ = [
    "Cancelled",
    "Channel",
    "Crashed",
    "DotsError",
    "Executor",
    "File",
    "Function",
    "Group",
    "Member",
    "Pool",
    "RemoteError",
    "ReuseWarning",
    "Thread",
    "cancel",
    "checkpoint",
    "connect",
    "dots_cancel",
    "dots_do_cp",
    "dots_do_cpobj",
    "dots_fork",
    "dots_init_cpobj",
    "dots_join",
    "dots_reg_cpobj",
    "fork",
    "gang",
    "gpu_count",
    "gpus",
    "history",
    "idle_slots",
    "join",
    "local",
    "own_slot_count",
    "put",
    "race",
    "register",
    "register_joblib",
    "register_setting",
    "setup",
    "slot_cache",
    "slot_count",
    "state",
    "stored",
]

stored_names.install()
process.install(streams.of_program)
objects.install()
_libraries.install()
set_up_sites.install()
main.observe_if_stateful()
