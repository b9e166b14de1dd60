"""Simulated slots on a real Commander: `many_slots.py SLOTS THREAD_SECONDS COMMANDER_PID`.

Each slot and each worker of 50 has its own encrypted connection, with heartbeats. Two processes
have half each, and one is also the program. They share the cores with the Commander, which a real
cluster would not.
"""

import heapq
import json
import multiprocessing
import os
import random
import select
import sys
import time

import psutil
import zmq

from dots._os import system
from dots._protocol import messages as m
from dots._wire import sockets
from dots._wire.access import find_access, read_access

SLOTS, SECONDS, commander = int(sys.argv[1]), float(sys.argv[2]), psutil.Process(int(sys.argv[3]))
PER_WORKER, WARM_UP_S, MEASURED_S = 50, 6.0, 10.0

if system.allow_descriptors(wanted := SLOTS + SLOTS // 10 + 100) < wanted:
    sys.exit(f"this needs `ulimit -Hn {wanted}`")
ours, theirs = multiprocessing.Pipe()
leads = os.fork()
other = ours if leads else theirs
access, context = read_access(find_access()), sockets.new_context(8)
context.set(zmq.MAX_SOCKETS, 2 * SLOTS)
poller, by_descriptor = select.epoll(), {}
due: list[tuple[float, int, sockets.Socket]] = []
runs: list[tuple[float, float]] = []
chance, welcomed, finished = random.Random(1), 0, 0


def send(socket: sockets.Socket, *batch: m.Message) -> None:
    sockets.send_frame(socket, m.encode(batch))
    receive(socket)


def connect(peer: bytes, hello: m.Message) -> sockets.Socket:
    socket = context.socket(zmq.DEALER)
    socket.routing_id = b"p" + peer + bytes(4)
    sockets.dial(socket, access.address, access.server_public, access)
    poller.register(socket.fileno(), select.EPOLLIN)
    by_descriptor[socket.fileno()] = socket
    send(socket, hello)
    return socket


def receive(socket: sockets.Socket) -> None:
    global welcomed, finished
    while socket.get(zmq.EVENTS) & 1:  # type: ignore[operator]
        for message in m.decode(sockets.receive_frame(socket), at_commander=False):
            if type(message) is m.Run:
                now = time.monotonic()
                runs.append((now, end := now + SECONDS * chance.uniform(0.75, 1.25)))
                heapq.heappush(due, (end, message.assignment.attempt, socket))
            welcomed += type(message) is m.Welcome
            finished += len(message.forks) if type(message) is m.Finished else 0


def cpu_s() -> list[float]:
    return [sum(each.cpu_times()[:2]) for each in (commander, psutil.Process())]


def turn() -> None:
    for descriptor, _ in poller.poll(0.002):
        receive(by_descriptor[descriptor])
    outcome = m.Outcome(m.Ending.RETURNED, m.Value(b"1"))
    for _ in range(500):
        if due and due[0][0] <= time.monotonic():
            _, attempt, socket = heapq.heappop(due)
            send(socket, m.Started(attempt), m.Done(attempt, outcome, SECONDS), m.Active(False))


for _ in range(SLOTS // 2 // PER_WORKER):
    worker = m.WorkerInfo(os.urandom(16), "worker", "3", PER_WORKER)
    connect(worker.id, m.WorkerHello(worker))
    for _ in range(PER_WORKER):
        connect(os.urandom(16), m.SlotHello(worker))
    while welcomed < len(by_descriptor) - 200:
        turn()
other.send("ready")
while not other.poll():
    turn()
other.recv()
job, forks, payload = (
    m.JobInfo(os.urandom(16), "job", bytes(16), "3", False, False),
    0,
    m.Value(bytes(100)),
)
program = leads and connect(job.id, m.ProgramHello(job))
start, spent = time.monotonic() + WARM_UP_S, []
while time.monotonic() < (end := start + MEASURED_S):
    if time.monotonic() >= start and not spent:
        spent = cpu_s()
    if program and forks - finished < 1.5 * SLOTS:
        calls = [m.Call(forks + n, os.urandom(16), payload.data) for n in range(100)]
        send(program, m.Fork(m.MAIN, m.Template("f", b"", job.id, payload, chunkable=True), calls))
        forks += 100
    turn()
commander_cores, own_cores = ((x - y) / MEASURED_S for x, y in zip(cpu_s(), spent, strict=True))
if not leads:
    other.send((runs, own_cores))
    os._exit(0)
its_runs, its_cores = other.recv()
runs += its_runs
busy_s = sum(max(0.0, min(stop, end) - max(began, start)) for began, stop in runs)
figures = {
    "busy": busy_s / MEASURED_S / SLOTS,
    "threads_per_s": sum(start <= began < end for began, _ in runs) / MEASURED_S,
    "commander_cores": commander_cores,
    "simulation_cores": own_cores + its_cores,
    "commander_mb": commander.memory_info().rss / 2**20,
}
print(json.dumps(figures), flush=True)
os._exit(0)
