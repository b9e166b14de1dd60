"""Commanders, a program and two workers, each on a host of its own."""

import os
import shutil
import subprocess
import sys
import time

import pytest

import engines
from support import LONG, frozen, wait_until

pytestmark = pytest.mark.cluster
HOSTS = ["commander", "program", "one", "two", "standby", "database"]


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
        owner = "commander" if host == "standby" else host
        hide = "".join(f"mount -t tmpfs none {f}; " for h, f in folders.items() if h != owner)
        script = f'set -e; hostname {host}; {hide}exec "$@"'
        return ["ip", "netns", "exec", self.names[host], "unshare", "-u", "sh", "-c", script, "sh"]

    def cut(self, host):
        chain = "chain {0} {{ type filter hook {0} priority 0; policy drop; }}; "
        rules = f"table inet cut {{ {chain.format('input')}{chain.format('output')}}}"
        sh(f"ip netns exec {self.names[host]} nft '{rules}'")

    def slow_down(self, host, rate):
        """What it receives."""
        port = f"p{HOSTS.index(host) + 1}"
        shaper = f"tbf rate {rate} burst 16kb latency 400ms"
        sh(f"ip netns exec {self.names['switch']} tc qdisc add dev {port} root {shaper}")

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


def start_cluster(project, network, *options):
    (state := project.root / "state").mkdir(exist_ok=True)
    where = {"prefix": network.on("commander"), "cwd": project.root}
    return state, project.commander("--dir", state, "--listen", "10.77.0.1:7420", *options, **where)


def start_program(project, network, access):
    return project.spawn(*network.on("program"), sys.executable, "app.py", DOTS_ACCESS=access)


def test_a_slow_link_carries_what_takes_longer_than_a_heartbeat_may(project, network):
    project.set_limits(SILENCE_S=4.0)
    project.script("print(dots.join(dots.fork(len)(os.urandom(1_500_000))))")
    access = shutil.copy(start_cluster(project, network)[0] / "access.json", project.root)
    network.slow_down("one", "1200kbit")
    worker = project.worker(access=access, prefix=network.on("one"))
    assert start_program(project, network, access).finish().out == "1500000\n"
    assert worker.err.count("joined") == 1


LOAD = """
import hashlib

def mix(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()

def leaf(n, data, pause=0.05):
    time.sleep(pause)
    return mix(n, len(data), data[-1]).encode() * 3000

def branch(n, shared, call=None):
    own = bytes([n % 256]) * 5_000_000
    calls = [(call or dots.fork(leaf))(k, data) for k in (n, -n) for data in (own, shared)]
    return mix(calls if call else dots.join(calls))

data, n = bytes(range(256)) * 20_000, 0
shared = dots.put(data)
while not marks("calm"):
    got = dots.join([dots.fork(branch)(n + k, shared) for k in range(3)])
    assert got == [branch(n + k, data, lambda *x: leaf(*x, 0)) for k in range(3)]
    mark("round")
    n += 3
print("exact")
"""


@pytest.mark.timeout(900)
@pytest.mark.full
def test_a_job_outlasts_a_freeze_of_each_process_and_the_death_of_the_leader(project, network):
    """`make test-long` has the real time-outs, and freezes of a minute."""
    grace = () if LONG else ("--grace", 0.5)
    project.set_limits(**{} if LONG else {"SILENCE_S": 3.0})
    project.script(LOAD)

    def goes_on():
        project.await_mark("round", len(project.marks("round")) + 2)

    with engines.postgres(network.on("database")[:4], "10.77.0.6") as postgres:
        state, leader = start_cluster(project, network, "--db", postgres.new_url(), *grace)
        where = {"prefix": network.on("standby"), "cwd": project.root}
        standby = project.standby("--dir", state, "--listen", "10.77.0.5:7420", *grace, **where)
        access = shutil.copy(state / "access.json", project.root)
        workers = [project.worker(access=access, prefix=network.on(x)) for x in ("one", "two")]
        program = start_program(project, network, access)
        for process in program, *workers, standby, leader:
            goes_on()
            with frozen(process):
                time.sleep(60 if LONG else 6)
                if process is not program:
                    goes_on()
        wait_until(lambda: "Standing by" in leader.err)
        network.cut("standby")  # It leads now, and loses PostgreSQL without a word.
        goes_on()
        network.heal("standby")
        wait_until(lambda: "Stepping down" in standby.err)
        leader.kill()
        goes_on()
        project.mark("calm")
        assert program.finish().out == "exact\n"
        assert not any("Traceback" in each.err for each in (program, *workers, leader, standby))


def test_a_host_whose_name_has_only_ipv6_is_reached(project, network):
    (hosts := project.root / "hosts").write_text("::1 commander\n")
    there = (
        *network.on("commander"),
        "sh",
        "-c",
        f'mount --bind {hosts} /etc/hosts; exec "$@"',
        "sh",
    )
    (state := project.root / "state").mkdir()
    project.commander("--dir", state, "--listen", "0.0.0.0:7420", prefix=there, cwd=project.root)
    project.worker(access=state, prefix=there)
