"""How each batch system is asked for a job, for its queue, and to end a job.

PSI/J or dask-jobqueue could do this, but a description here takes ten lines, and the user's own
options pass through as they were typed.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple


class BatchSystem(NamedTuple):
    title: str
    example: str  # Of the options that a user adds.
    # Reads a script. It is given the folder for logs, the time to drain, and the user's options.
    submit: Callable[[Path, float, Sequence[str]], list[str]]
    job: str  # Finds the job in the answer, among a site's banners, and then any cluster's name.
    queue: str  # Lists the user's unfinished jobs. `{}` is the user's name.
    queued: str  # Finds a job's number in that list.
    cancel: str
    cores: str  # A job's, in the shell's words.
    misleading: tuple[str, ...] = ()  # The starts of variables that its commands must not have.


def _sbatch(logs: Path, drain_s: float, own: Sequence[str]) -> list[str]:
    """Slurm may warn up to a minute early, but never late."""
    output = f"--output={str(logs).replace('%', '%%')}/%j.log"
    usual = "--parsable", "--job-name=dots-worker", "--ntasks=1"
    return ["sbatch", *usual, f"--signal=B:TERM@{int(drain_s) + 5}", output, *own]


def _pbs_qsub(logs: Path, _: float, own: Sequence[str]) -> list[str]:
    """It has no warning but the SIGTERM at the limit."""
    return ["qsub", *"-N dots-worker -V -r n -S /bin/sh -j oe".split(), "-o", f"{logs}/", *own]


def _bsub(logs: Path, drain_s: float, own: Sequence[str]) -> list[str]:
    """Its warning reaches every process of the job, so it is one that they ignore."""
    warning = "-wa", "URG", "-wt", str(math.ceil((drain_s + 5) / 60))
    one_host = () if any("span[" in each for each in own) else ("-R", "span[hosts=1]")
    return ["bsub", "-J", "dots-worker", "-o", f"{logs}/%J.log", *warning, *one_host, *own]


def _sge_qsub(logs: Path, _: float, own: Sequence[str]) -> list[str]:
    """It warns with SIGUSR1 at `s_rt`, and with SIGUSR2 before it kills."""
    usual = "-terse -N dots-worker -V -cwd -notify -S /bin/sh -j y".split()
    return ["qsub", *usual, "-o", f"{logs}/", *own]


SYSTEMS = {
    "slurm": BatchSystem(
        "Slurm",
        "--cpus-per-task=16 --time=4:00:00 --partition=short",
        _sbatch,
        job=r"^\s*(?:Submitted batch job )?(\d+)(?:;(\S+))?\s*$",
        queue="squeue --all -h -o%i -u{}",
        queued=r"^\s*(\d+)",
        cancel="scancel",
        cores="$SLURM_CPUS_ON_NODE",
        # The user's filters would hide jobs, and a job's limits would pass into those it submits.
        misleading=("SQUEUE_", "SCANCEL_", "SLURM_MEM_PER_", "SLURM_CPUS_", "SLURM_TRES_"),
    ),
    "pbs": BatchSystem(
        "PBS",
        "-l select=1:ncpus=16 -l walltime=4:00:00 -q short",
        _pbs_qsub,
        job=r"^\s*(\d+(?:\.\S+)?)()\s*$",
        queue="qselect -u {} -s HQRTW",
        queued=r"^(\d+)",
        cancel="qdel",
        cores="${NCPUS:-${PBS_NUM_PPN:-1}}",  # OpenPBS's, and Torque's.
    ),
    "lsf": BatchSystem(
        "LSF",
        "-n 16 -W 4:00 -q short",
        _bsub,
        job=r"^Job <(\d+)>() is submitted",
        queue="bjobs -w -u {}",
        queued=r"^(\d+) ",
        cancel="bkill",
        cores="${LSB_DJOB_NUMPROC:-1}",
        misleading=("LSB_BJOBS_FORMAT",),
    ),
    "sge": BatchSystem(
        "Grid Engine",
        "-pe smp 16 -l s_rt=3:59:00,h_rt=4:00:00",
        _sge_qsub,
        job=r"^\s*(\d+)()\s*$",
        queue="qstat -u {}",
        queued=r"^\s*(\d+)(?: +\S+){3} +[^E ]+ ",  # One in the state `E` will never start.
        cancel="qdel",
        cores="${NSLOTS:-1}",
    ),
}
