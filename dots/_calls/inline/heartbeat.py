"""Promotes and records a slot's inline frames as time passes, and as other slots fall idle.

The OS thread that receives drives it, so that it beats even while one frame takes long.
"""

import math
from collections.abc import Callable, Container

from dots._calls.inline.sites import Sites
from dots._calls.inline.stacks import Stack
from dots._calls.session import Session
from dots._frames.client import Topic
from dots._protocol import messages as m

_BEAT_S = 0.05
_UNRECORDED_S = 0.025  # With one beat and one commit, this is what a kill can lose.
_UNRECORDED_BLOCKED_S = 0.002
_FEED_S = 0.002
_MOST_FED = 256
_LINGER_S = 1.0


class Heartbeat:
    """Call under the slot's lock."""

    def __init__(self, slot: Session, sites: Sites, wake: Callable[[], None]) -> None:
        self.sites = sites
        self._client, self._wake = slot.client, wake
        self._stacks: dict[Stack, None] = {}
        self._feed_at = self._calm_at = self._sleep_at = 0.0
        self._fed = 1  # It doubles for as long as that leaves slots idle.

    def add(self, stack: Stack, now: float) -> None:
        if m.IDLE_TOPIC not in self._client.topics:
            self._client.topics[m.IDLE_TOPIC] = Topic()
            self._client.send([m.Listen(0, m.IDLE_TOPIC)])
        self._stacks[stack], stack.beat_at = None, now + _BEAT_S
        if now > self._sleep_at or (self._client.idle_slots and self._feed_at > now + _FEED_S):
            self._feed_at, self._sleep_at = now + _FEED_S, now + _LINGER_S
            self._wake()

    def pause(self, stack: Stack) -> None:
        if not stack.parent.cancelled:
            stack.record(_UNRECORDED_BLOCKED_S)
        self._client.send_soon(self.sites.tallies(stack.parent.attempt))
        self._feed_at = 0.0

    def remove(self, stack: Stack) -> list[m.Tally]:
        del self._stacks[stack]
        stack.close()
        return self.sites.settle(stack.parent.attempt)

    def is_awake(self, now: float) -> bool:
        return bool(self._stacks) or now < self._sleep_at

    def tick(self, now: float, running: Container[object]) -> float:
        """Returns the seconds until the next is due."""
        if not self._stacks:
            return _BEAT_S if now < self._sleep_at else math.inf
        self._sleep_at, due_at = now + _LINGER_S, now + _BEAT_S
        stacks = [each for each in self._stacks if not each.parent.cancelled]
        for stack in stacks:
            if stack.parent in running:
                if now >= stack.beat_at:
                    self._beat(stack, now)
                due_at = min(due_at, stack.beat_at)
        if self._client.idle_slots:
            if now >= self._feed_at:
                self._feed(stacks, now)
            due_at = min(due_at, self._feed_at)
        self._client.flush()
        return due_at - now

    def _beat(self, stack: Stack, now: float) -> None:
        stack.beat_at = now + _BEAT_S
        stack.promote_oldest(1)
        stack.record(_UNRECORDED_S)
        if news := self.sites.settle(stack.parent.attempt):
            self._client.send_soon(news)
        if not self.sites.are_quick():
            stack.promote_all(if_slow=True)

    def _feed(self, stacks: list[Stack], now: float) -> None:
        if now > self._calm_at:
            self._fed = max(1, self._fed >> int(min(8, 1 + (now - self._calm_at) / _BEAT_S)))
        if any(each.promote_oldest(self._fed) for each in stacks):
            self._fed = min(2 * self._fed, _MOST_FED)
            self._feed_at, self._calm_at = now + _FEED_S, now + _BEAT_S
        else:
            self._feed_at = now + _BEAT_S / 4
