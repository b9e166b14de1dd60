"""What a job's threads can hear while they run: each other's messages, and how many slots idle."""

from collections import deque

from dots._protocol import limits
from dots._protocol.messages import IDLE_TOPIC, Broadcast, Idle, Listen, Reply
from dots_commander.scheduler import placement
from dots_commander.scheduler.state import Job, State

_TOPICS = 1000
_MESSAGE_BYTES = 1024  # What a message counts as, beyond its data.


def listen(state: State, peer: bytes, job: Job, message: Listen) -> None:
    if message.topic in job.listeners or len(job.listeners) < _TOPICS:
        job.listeners.setdefault(message.topic, {})[peer] = None
    if message.topic == IDLE_TOPIC:
        state.watching[job] = None
        state.send(peer, Idle(job.idle_slots))
    for earlier in job.recent.get(message.topic, ()):
        state.send(peer, earlier)
    state.send_committed(peer, Reply(message.request))


def broadcast(state: State, job: Job, message: Broadcast) -> None:
    """Messages past the job's allowance are dropped, since a busy listener cannot take them."""
    if state.now >= job.allowance_until:
        job.allowance_until, job.allowance_bytes = state.now + 1, limits.BROADCAST_BYTES_PER_S
    job.allowance_bytes -= len(message.data) + _MESSAGE_BYTES
    if job.allowance_bytes < 0 or (message.topic not in job.recent and len(job.recent) >= _TOPICS):
        return
    job.recent.setdefault(message.topic, deque(maxlen=limits.RECENT_BROADCASTS)).append(message)
    for peer in job.listeners.get(message.topic, ()):
        state.send(peer, message)


def announce_idle_slots(state: State) -> None:
    for job in state.watching:
        idle = 0
        if not placement.front(job.queues.get((), [])):
            idle = sum(
                worker.info.slots - worker.busy
                for workers in state.open_workers.values()
                for worker in workers
                if worker.serves(job)
            )
        if idle != job.idle_slots:
            job.idle_slots = idle
            for peer in job.listeners.get(IDLE_TOPIC, ()):
                state.send(peer, Idle(idle))
