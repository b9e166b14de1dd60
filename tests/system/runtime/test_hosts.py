"""A Commander, a program and two workers, each on a host of its own that shares no disk."""

import os
import shutil
import subprocess
import sys

import pytest

from support import wait_until

pytestmark = pytest.mark.cluster
HOSTS = ["commander", "program", "one", "two"]


def sh(command):
    subprocess.run(command, shell=True, check=True)


class Network:
    """The bridge has a namespace too, so nothing touches this machine's own network."""

    def __init__(self, project):
        self.project = project
        self.names = {host: f"dots-{os.getpid()}-{host}" for host in ("switch", *HOSTS)}

    def build(self):
        switch = self.names["switch"]
        for name in self.names.values():
            sh(f"ip netns add {name} && ip -n {name} link set lo up")
        sh(f"ip -n {switch} link add br0 type bridge && ip -n {switch} link set br0 up")
        for number, host in enumerate(HOSTS, 1):
            name = self.names[host]
            sh(f"ip -n {switch} link add p{number} type veth peer name eth0 netns {name}")
            sh(f"ip -n {switch} link set p{number} master br0 up")
            sh(f"ip -n {name} addr add 10.77.0.{number}/24 dev eth0")
            sh(f"ip -n {name} link set eth0 up")

    def on(self, host):
        """The prefix of a command that runs there, with other hosts' folders hidden."""
        folders = {"commander": self.project.root / "state", "program": self.project.folder}
        hide = "".join(f"mount -t tmpfs none {f}; " for h, f in folders.items() if h != host)
        script = f'set -e; hostname {host}; {hide}exec "$@"'
        return ["ip", "netns", "exec", self.names[host], "unshare", "-u", "sh", "-c", script, "sh"]

    def cut(self, host):
        chain = "chain {0} {{ type filter hook {0} priority 0; policy drop; }}; "
        rules = f"table inet cut {{ {chain.format('input')}{chain.format('output')}}}"
        sh(f"ip netns exec {self.names[host]} nft '{rules}'")

    def heal(self, host):
        sh(f"ip netns exec {self.names[host]} nft delete table inet cut")

    def remove(self):
        for name in self.names.values():
            subprocess.run(["ip", "netns", "delete", name], check=False)


@pytest.fixture
def network(project):
    network = Network(project)
    try:
        network.build()
        yield network
    finally:
        project.close()
        network.remove()


def test_a_job_crosses_hosts_and_outlasts_a_partition(project, network):
    state = project.root / "state"
    state.mkdir()
    project.write("model/__init__.py", "")
    project.write("model/maths.py", "from . import scale\ndef f(n):\n    return n * scale.K\n")
    project.write("model/scale.py", "K = 2\n")
    project.write("input.txt", "7")
    project.script("""
        import numpy as np
        from model import maths

        @dots.fork
        def work(n, array, file):
            assert not os.path.exists(maths.__file__)
            hosts = dots.state([])
            hosts.append(os.uname()[1])
            dots.checkpoint()
            mark(f"on {hosts[-1]}")
            await_mark("go")
            print("from", hosts[-1])
            with open(file) as text:
                return array + maths.f(n) * int(text.read()), hosts

        array = np.arange(3_000_000)
        results = dots.join([work(n, array, dots.File("input.txt")) for n in (1, 2)])
        hosts = sorted(hosts for _, hosts in results)
        print([set((result - array).tolist()) for result, _ in results], hosts)
    """)
    listen = "--dir", state, "--listen", "10.77.0.1:7420"
    project.commander(*listen, prefix=network.on("commander"), cwd=project.root)
    access = shutil.copy(state / "access.json", project.root)
    _, two = (project.worker(access=access, prefix=network.on(host)) for host in ("one", "two"))

    def start():
        return project.spawn(*network.on("program"), sys.executable, "app.py", DOTS_ACCESS=access)

    program = start()
    project.await_mark("on one"), project.await_mark("on two")
    network.cut("two")
    project.mark("go")
    lines = program.finish().out.splitlines()
    assert lines == ["from one", "from one", "[{14}, {28}] [['one'], ['two', 'one']]"]

    wait_until(lambda: "is waiting" in two.err)
    network.heal("two")
    wait_until(lambda: two.err.count("joined") == 2)
    network.cut("one")
    project.edit("model/scale.py", "2", "3")
    lines = start().finish().out.splitlines()
    assert lines == ["from two", "from two", "[{21}, {42}] [['two'], ['two']]"]
