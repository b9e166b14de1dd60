"""Real servers for `make test-cluster`, each kept on loopback or on a socket file."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path


class Postgres:
    def __init__(self, folder):
        self.folder, self._databases = folder, 0
        self._bin = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self._run("initdb", "--auth=trust", "--no-sync", "--username=dots", "data")

    def start(self):
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-h '' -k {self.folder}")

    def stop(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def new_url(self):
        self._databases += 1
        self._run("createdb", "-h", self.folder, "-U", "dots", name := f"db{self._databases}")
        return f"postgresql+psycopg://dots@/{name}?host={self.folder}"

    def _run(self, program, *arguments):
        user = None if os.geteuid() else "postgres"
        command = self._bin / program, *arguments
        subprocess.run(command, cwd=self.folder, user=user, check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        if not os.geteuid():  # It refuses to run as root.
            shutil.chown(folder, "postgres")
        server = Postgres(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextlib.contextmanager
def private_network():
    """Gives the prefix of a command that runs where there is only loopback."""
    name = f"dots-{os.getpid()}-engine"
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        for step in "link set lo up", "addr add 127.0.0.2/8 dev lo":  # The second, for look-ups.
            subprocess.run(["ip", "-n", name, *step.split()], check=True)
        yield "ip", "netns", "exec", name
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)
