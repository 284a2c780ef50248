"""Telling the gates where a world is, and having them hold its requests."""

import time
from contextlib import suppress
from typing import Any

from worldstack.keeper.formats.subjects import SILENCE_SECONDS, Subjects
from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.nats_connection import Connection

_DRAIN_SECONDS = 2


class Announcer:
    def __init__(self, nats: Connection, subjects: Subjects, instance: str, pod: str, address: str) -> None:
        self._nats, self._subjects, self._inbox = nats, subjects, f"{subjects.keeper(pod)}.gates"
        self._world = {"instance": instance, "address": address}
        self._last: dict[str, Any] = {}
        self._gates: dict[str, tuple[float, float]] = {}
        """When each was last heard, and the last announcement at which it had nothing in flight."""
        nats.subscribe(subjects.gates, self._on_gate)
        nats.subscribe(self._inbox, self._on_answer)

    def announce(self, epoch: int, is_open: bool) -> None:
        deployment = self._subjects.deployment()
        self._last = self._world | {
            "deployment": deployment,
            "epoch": epoch,
            "is_open": is_open,
            "at": time.monotonic(),
        }
        self._nats.publish(self._subjects.worlds, self._last, self._inbox)

    def fall_silent(self) -> None:
        self._last = {}

    def drain(self, epoch: int) -> None:
        """Returns once every gate holds new requests and has none in flight, or has had its time."""
        began = time.monotonic()
        with suppress(StoreError):
            while (waited := time.monotonic() - began) < _DRAIN_SECONDS:
                self.announce(epoch, is_open=False)
                time.sleep(0.005 + waited / 4)
                if all(idle >= began for heard, idle in list(self._gates.values()) if began - heard < SILENCE_SECONDS):
                    return

    def _on_gate(self, message: Any) -> None:
        if message["is_leaving"]:
            self._gates.pop(message["gate"], None)
        elif self._last:
            self._gates[message["gate"]] = (time.monotonic(), 0)
            self._nats.publish_soon(self._subjects.worlds, self._last, self._inbox)

    def _on_answer(self, message: Any) -> None:
        now = time.monotonic()
        others = {name: each for name, each in self._gates.items() if now - each[0] < SILENCE_SECONDS}
        self._gates = others | {message["gate"]: (now, message["at"] if message["is_drained"] else 0)}
