"""Tries one library: mines its examples, then runs its script twice, with only loopback."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from support import LOOPBACK_ONLY, wait_until
from system.libraries import scripts
from system.libraries.scripts import Subject
from system.libraries.verdicts import Run, Verdict

OBJECTS = int(os.environ.get("DOTS_TEST_OBJECTS", 25))
PROGRAM_S = 200 + 4 * OBJECTS
PROGRAM = Path(__file__).with_name("program")
ENVIRONMENT = {
    "DOTS_SLOTS": "1",  # So each thread meets what the earlier ones have left.
    "MPLBACKEND": "Agg",
    "JAX_PLATFORMS": "cpu",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    **dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "TRANSFORMERS_OFFLINE"), "1"),
    **dict.fromkeys(("HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK"), "1"),
    "WANDB_MODE": "disabled",
    "PROJ_NETWORK": "OFF",
}


def _run(project, *arguments, **options):
    """The process, after its end or its time-out, and after the end of its cluster."""
    process = project.spawn(*LOOPBACK_ONLY, sys.executable, *arguments, **options)
    with contextlib.suppress(subprocess.TimeoutExpired, AssertionError):
        process.popen.wait(PROGRAM_S)
        wait_until(lambda: not project.commanders())
    project.close()
    return process


def _mine(project, library):
    (folder := project.root / "mining").mkdir()
    count = max(0, OBJECTS - len(library.objects))
    request = {"head": scripts.head(library), "modules": library.modules, "listed": library.listed}
    (folder / "request.json").write_text(json.dumps({**request, "count": count}))
    miner = _run(
        project, project.folder / "mining.py", "request.json", cwd=folder, PYTHONHASHSEED=0
    )
    found = map(json.loads, miner.out.splitlines())
    return [Subject(kind, source, owner) for kind, owner, source in found]


def try_library(project, library):
    start = time.monotonic()
    (home := project.root / "home").mkdir()
    project.env |= {**ENVIRONMENT, "HOME": str(home)}
    del project.env["PYTHONDONTWRITEBYTECODE"]  # uv compiles nothing, and each library loads often.
    for path in PROGRAM.glob("*.py"):
        shutil.copy(path, project.folder)

    subjects = [Subject("object", each) for each in library.objects[:OBJECTS]]
    subjects += [Subject("error", each) for each in library.errors]
    subjects += [Subject("setting", each) for each in library.settings]
    subjects += [Subject("shown", each) for each in library.shown]
    subjects += _mine(project, library)
    project.write("app.py", scripts.script(library, subjects))

    runs = []
    for seed in (1, 2):
        process = _run(project, "app.py", PYTHONHASHSEED=seed)
        path = Path(project.env["MARKS"], f"records{seed}")
        lines = path.read_text().splitlines() if path.exists() else []
        runs.append(Run(list(map(json.loads, lines)), process.popen.returncode, process.err))
    return Verdict(library.name, subjects, runs, time.monotonic() - start, library.faults)
