"""Real programs, Commanders and workers in a scratch folder, and waiting for conditions."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

WINDOWS = os.name == "nt"
ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
DATA = Path(os.environ.get("DOTS_TEST_DATA", ROOT.parent / "shared" / "data"))
DEADLINE_S = float(os.environ.get("DOTS_TEST_DEADLINE", 90))
LONG = bool(os.environ.get("DOTS_TEST_LONG"))  # The conformance tests then take an hour.
UNSEEN = "__pycache__"  # What is in such a folder is in no footprint.
INLINE = {  # Limits for `set_limits`, which force inline forks and chunks on or off.
    "on": {"PROOF_S": -1.0, "QUICK_S": 1.0, "CHUNK_S": 100.0, "FIRST_CHUNK_CALLS": 64},
    "off": {"PROOF_S": 1e9, "CHUNK_CALLS": 1},
    "chosen": {},
}
LOOPBACK_ONLY = (
    *("unshare", "--net", *(["--map-root-user"] if not WINDOWS and os.geteuid() else [])),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
)

# Every script starts with this. Marks are files, so they are seen across processes and kills.
PRELUDE = """\
import os, signal, sys, time
import dots

def mark(name):
    with open(os.path.join(os.environ["MARKS"], name), "a") as file:
        file.write(f"{os.getpid()}\\n")

def marks(name):
    path = os.path.join(os.environ["MARKS"], name)
    if not os.path.exists(path):
        return 0
    with open(path) as file:
        return len(file.readlines())

def await_mark(name, count=1):
    while marks(name) < count:
        time.sleep(0.005)
"""

# Importing DOTS this early would hide the script's name from it.
_SETTING_LIMITS = """
import importlib.machinery, sys

class Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        vars(module).update({!r})

class Finder:
    def find_spec(name, path, target=None):
        if name == "dots._protocol.limits":
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            spec.loader = Loader(name, spec.origin)
            return spec

sys.meta_path.insert(0, Finder)
"""


def wait_until(condition, what="the condition"):
    deadline = time.monotonic() + DEADLINE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def can_isolate():
    with contextlib.suppress(OSError):
        return not subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode
    return False


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(processes):
    """Any of them may have ended since it was listed, as a child does with its parent."""
    assert processes
    for each in processes:
        with contextlib.suppress(psutil.Error):
            each.kill()


def _parent(process):
    with contextlib.suppress(psutil.Error):
        return process.ppid()


_OWN_SESSION = {
    "start_new_session": True,
    # Started in the background, a test run would pass on an ignored SIGINT.
    "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
}


class Process:
    def __init__(self, command, cwd, env, log, stdin=None):
        self._paths = log.with_suffix(".out"), log.with_suffix(".err")
        with open(self._paths[0], "wb") as out, open(self._paths[1], "wb") as err:
            self.popen = subprocess.Popen(
                [str(part) for part in command],
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
                stdout=out,
                stderr=err,
                **({} if WINDOWS else _OWN_SESSION),
            )
        self.pid = self.popen.pid
        if stdin is not None:
            self.popen.stdin.write(stdin if isinstance(stdin, bytes) else stdin.encode())
            self.popen.stdin.close()

    @property
    def out(self):
        return self._paths[0].read_text(errors="replace")

    @property
    def err(self):
        return self._paths[1].read_text(errors="replace")

    def finish(self, status=0):
        try:
            self.popen.wait(DEADLINE_S)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running:\n{self.out}\n{self.err}") from None
        assert status in (None, self.popen.returncode), f"{self.out}\n{self.err}"
        return self

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def interrupt(self):
        os.killpg(self.pid, signal.SIGINT)


@contextlib.contextmanager
def frozen(process):
    """With all that it has started, as when its host sleeps."""
    family = [first := psutil.Process(process.pid), *first.children(recursive=True)]
    try:
        for each in family:
            with contextlib.suppress(psutil.Error):
                each.suspend()
        yield
    finally:
        for each in family:
            with contextlib.suppress(psutil.Error):
                each.resume()


def large_files(folder):
    """A blob's name ends with its size, so one that is swept meanwhile needs no `stat`."""
    names = (Path(inner, name) for inner, _, files in os.walk(folder) for name in files)
    return [x for x in names if len(x.name) == 48 and int(x.name[32:], 16) > 10**6]


class Project:
    def __init__(self, root):
        self.root = root
        self.folder, self._marks, self._logs, temporary = (
            root / name for name in ("project", UNSEEN, "logs", "tmp")
        )
        for folder in (self.folder, self._marks, self._logs, temporary):
            folder.mkdir(exist_ok=True)
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("DOTS_")},
            **({"DOTS_PORTABLE": "1"} if os.getenv("DOTS_PORTABLE") else {}),
            "MARKS": str(self._marks),
            "TMPDIR": str(temporary),
            "DOTS_SLOTS": "2",
            # The project's modules are edited within a second, which fools Python's own cache.
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        self._started = []

    @property
    def access(self):
        return self.folder / ".dots" / "access.json"

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def script(self, text, name="app.py"):
        return self.write(name, PRELUDE + textwrap.dedent(text))

    def set_up(self, code):
        """Every process that is started from now on runs this first."""
        (folder := self.root / "site").mkdir(exist_ok=True)
        (folder / "sitecustomize.py").write_text(code)
        self.env["PYTHONPATH"] = os.pathsep.join(
            [str(folder), *os.getenv("PYTHONPATH", "").split()]
        )

    def set_limits(self, **limits):
        self.set_up(_SETTING_LIMITS.format(limits))

    def spawn(self, *command, cwd=None, stdin=None, **env):
        log = self._logs / str(len(self._started))
        env = {**self.env, **{name: str(value) for name, value in env.items()}}
        self._started.append(Process(command, cwd or self.folder, env, log, stdin))
        return self._started[-1]

    def start(self, *arguments, **options):
        return self.spawn(sys.executable, *(arguments or ["app.py"]), **options)

    def run(self, *arguments, status=0, **options):
        return self.start(*arguments, **options).finish(status)

    def commander(self, *arguments, prefix=(), **options):
        self.env.pop("DOTS_DIR", None)  # Of the shared one.
        process = self.spawn(*prefix, BIN / "dots-commander", "start", *arguments, **options)
        wait_until(lambda: "dots-worker join" in process.out or process.popen.poll() is not None)
        assert process.popen.poll() is None, process.err
        return process

    def standby(self, *arguments, prefix=(), **options):
        command = BIN / "dots-commander", "start", "--standby", *arguments
        process = self.spawn(*prefix, *command, **options)
        wait_until(lambda: "Standing by" in process.err or process.popen.poll() is not None)
        assert process.popen.poll() is None, process.err
        return process

    def worker(self, *arguments, slots=1, access=None, prefix=(), **options):
        command = BIN / "dots-worker", "join", access or self.access, "--slots", slots, *arguments
        process = self.spawn(*prefix, *command, **{"cwd": self.root, **options})
        wait_until(lambda: "joined" in process.err or process.popen.poll() is not None)
        assert process.popen.poll() is None, process.err
        return process

    def control(self, *arguments, status=0, prefix=()):
        return self.spawn(*prefix, BIN / "dots-commander", *arguments).finish(status)

    def report(self, *arguments, **options):
        return json.loads(self.control(*arguments, "--json", **options).out)

    def mark(self, name):
        with open(self._marks / name, "a") as file:
            file.write("0\n")

    def marks(self, name):
        """The process ids of those who made this mark."""
        path = self._marks / name
        return [int(line) for line in path.read_text().split()] if path.exists() else []

    def await_mark(self, name, count=1):
        wait_until(lambda: len(self.marks(name)) >= count, f"{count} of the mark {name}")
        return self.marks(name)

    def processes(self, containing=""):
        """Every live process that this project started, directly or not."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                ours = process.environ().get("MARKS") == self.env["MARKS"]
                if ours and containing in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def commanders(self):
        return self.processes("dots_commander") + self.processes("dots-commander")

    def supervisors(self):
        family = self.processes("dots._worker") + self.processes("dots-worker")
        return [each for each in family if not {_parent(each)} & {p.pid for p in family}]

    def slots(self):
        supervisors = {each.pid for each in self.supervisors()}
        return [each for each in self.processes() if _parent(each) in supervisors]

    def close(self):
        while processes := self.processes():
            kill(processes)
        for process in self._started:
            process.kill()
