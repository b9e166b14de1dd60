"""Real servers for `make test-cluster`, each kept on loopback or on a socket file."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

# A thread that loses no step if its worker drains.
COUNTING = """
@dots.fork
def count():
    s = dots.state({"step": 0})
    mark("began")
    while not marks("enough"):
        s["step"] += 1
        mark("step"), time.sleep(0.05)
        dots.checkpoint(every=3600)
    return s["step"]
print(dots.join(count()))
"""


class Postgres:
    def __init__(self, folder, prefix, host):
        self.folder, self._databases, self._prefix, self._host = folder, 0, prefix, host
        self._bin = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self._run(
            "initdb", "--auth=trust", "--no-sync", "--username=dots", "--locale=C", "-EUTF8", "data"
        )
        with open(f"{folder}/data/pg_hba.conf", "a") as file:
            file.write("host all all samenet trust\n")

    def start(self):
        self._run(
            "pg_ctl",
            "start",
            "-D",
            "data",
            "-l",
            "log",
            "-o",
            f"-h '{self._host}' -k {self.folder}",
        )

    def stop(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def sql(self, url, text):
        self._run("psql", url.replace("+psycopg", ""), "-c", text)

    def new_url(self, *options):
        self._databases += 1
        self._run(
            "createdb", "-h", self.folder, "-U", "dots", *options, name := f"db{self._databases}"
        )
        return f"postgresql+psycopg://dots@/{name}?host={self._host or self.folder}"

    def _run(self, program, *arguments):
        user = () if os.geteuid() else ("runuser", "-u", "postgres", "--")
        command = *self._prefix, *user, self._bin / program, *arguments
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def postgres(prefix=(), host=""):
    """With a `host`, it listens there too. Give the `prefix` of a private network then."""
    with tempfile.TemporaryDirectory() as folder:
        if not os.geteuid():  # It refuses to run as root.
            shutil.chown(folder, "postgres")
        server = Postgres(folder, prefix, host)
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
