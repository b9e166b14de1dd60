"""A real sshd as a bare server: another user, another network, and none of this host's folders.

The "laptop" has a network of its own too, with one link to the server, and a small environment.
"""

import contextlib
import importlib.metadata
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

from packaging.requirements import Requirement

USER_ID = 61_234
ROOT = Path(__file__).parents[1]
_LAPTOP, _SERVER = "10.231.0.1", "10.231.0.2"
# The kernel lets no process within a chroot make one.
WITHOUT_USER_NAMESPACES = "mkdir /mnt/root; mount --rbind / /mnt/root; within='chroot /mnt/root'"
_NEEDED = "click cloudpickle msgspec pyzmq rich sqlalchemy starlette tblib uvicorn xxhash".split()


def _run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def small_environment(folder, *more):
    """Links to some of this environment's packages. Returns its `bin`."""
    venv.create(folder, symlinks=True)
    own = Path(sysconfig.get_path("purelib"))
    site, wanted, seen = folder / own.relative_to(sys.prefix), [*_NEEDED, *more], set()
    while wanted:
        if (found := importlib.metadata.distribution(wanted.pop())).name not in seen:
            seen.add(found.name)
            needs = map(Requirement, found.requires or ())
            wanted += [x.name for x in needs if not x.marker or x.marker.evaluate({"extra": ""})]
            for top in {each.parts[0] for each in found.files} - {"..", "__pycache__"}:
                (site / top).symlink_to(own / top)
    for each in [*own.glob("__editable__*dots*"), *own.glob("dots_threads-*")]:
        (site / each.name).symlink_to(each)
    (folder / "bin/uv").symlink_to(Path(sys.executable).with_name("uv"))
    return folder / "bin"


class Server:
    def __init__(self, folder, name):
        self.folder, self.home, self.config = folder, folder / "home", folder / "ssh_config"
        self._laptop, self._server = f"{name}-laptop", f"{name}-server"
        self.on_laptop = "ip", "netns", "exec", self._laptop
        self.on_server = "ip", "netns", "exec", self._server

    def cut(self):
        """Packets vanish, and neither end is told."""
        _run("ip", "-n", self._server, "link", "set", "wire", "down")

    def mend(self):
        _run("ip", "-n", self._server, "link", "set", "wire", "up")

    def slow_down(self, rate):
        for each in self._laptop, self._server:
            _run(
                *f"tc -n {each} qdisc add dev wire root tbf rate {rate} burst 9k latency 1s".split()
            )

    def processes(self):
        """Those of the server's user, other than sshd's own."""
        found = {}
        for each in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                command = (each / "cmdline").read_bytes().replace(b"\0", b" ").decode()
                is_there = os.stat(each / "ns/net").st_ino == self._network
                if is_there and command and not command.startswith(("sshd", "/usr/sbin/sshd")):
                    found[int(each.name)] = command
        return found

    @contextlib.contextmanager
    def running(self, before=""):
        """`before` is a script that changes the server's view of the system."""
        with contextlib.ExitStack() as stack:
            self._join_networks(stack)
            self._write_settings()
            hidden = {"/home", "/tmp", "/root", "/run", f"/{ROOT.parts[1]}"}
            script = f"""
                set -e; mount -t tmpfs none /mnt; mkdir /mnt/own; mount --bind "$1" /mnt/own
                for each in {shlex.join(hidden)}; do mount -t tmpfs -o mode=755 none $each; done
                chmod 1777 /tmp; mkdir /run/sshd /home/guest
                mount --bind /mnt/own/home /home/guest; mount --bind /mnt/own/passwd /etc/passwd
                {before}
                exec $within /usr/sbin/sshd -D -e -f /mnt/own/sshd_config
            """
            command = *self.on_server, "unshare", "-m", "sh", "-c", script
            log = stack.enter_context(open(self.folder / "log", "wb"))
            sshd = stack.enter_context(subprocess.Popen([*command, "sh", self.folder], stderr=log))
            stack.callback(self._end_all)
            while "listening" not in (said := (self.folder / "log").read_text()):
                assert sshd.poll() is None, said
                time.sleep(0.01)
            yield self

    def _end_all(self):
        for each in subprocess.check_output(["ip", "netns", "pids", self._server]).split():
            with contextlib.suppress(OSError):
                os.kill(int(each), 9)

    def _join_networks(self, stack):
        for each in self._laptop, self._server:
            _run("ip", "netns", "add", each)
            stack.callback(_run, "ip", "netns", "delete", each)
        self._network = os.stat(f"/run/netns/{self._server}").st_ino
        pair = f"link add wire type veth peer name wire netns {self._server}"
        _run("ip", "-n", self._laptop, *pair.split())
        for each, address in (self._laptop, _LAPTOP), (self._server, _SERVER):
            for step in "link set lo up", f"addr add {address}/24 dev wire", "link set wire up":
                _run("ip", "-n", each, *step.split())

    def _write_settings(self):
        folder = self.folder
        if not self.home.exists():
            folder.chmod(0o755), self.home.mkdir(), os.chown(self.home, USER_ID, USER_ID)
            for each in "host", "user":
                _run("ssh-keygen", "-q", "-ted25519", "-N", "", "-f", folder / each)
        guest = f"guest:*:{USER_ID}:{USER_ID}::/home/guest:/bin/sh\n"
        (folder / "passwd").write_text(Path("/etc/passwd").read_text() + guest)
        (folder / "known_hosts").write_text(f"{_SERVER} {(folder / 'host.pub').read_text()}")
        (folder / "sshd_config").write_text(
            f"ListenAddress {_SERVER}\nHostKey /mnt/own/host\n"
            "AuthorizedKeysFile /mnt/own/user.pub\n"
            "StrictModes no\nUsePAM no\nPasswordAuthentication no\nDisableForwarding yes\n"
            "KbdInteractiveAuthentication no\nSubsystem sftp internal-sftp\n"
        )
        self.config.write_text(
            f"Host lab\nHostName {_SERVER}\nUser guest\nIdentityFile {folder}/user\n"
            f"UserKnownHostsFile {folder}/known_hosts\nStrictHostKeyChecking yes\n"
        )


@contextlib.contextmanager
def bare_server():
    folder = Path(tempfile.mkdtemp(prefix="server-"))
    try:
        yield Server(folder, f"dots-{os.getpid()}-{folder.name[-4:]}")
    finally:
        shutil.rmtree(folder)
