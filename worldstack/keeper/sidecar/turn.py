"""One pod's turn at a world: taking the lease, asking its holder for it, and passing it on."""

import threading
import time
from contextlib import suppress
from typing import Any

from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.lease import Lease, StoredLease
from worldstack.keeper.formats.subjects import RECONNECT_SECONDS, SILENCE_SECONDS, Subjects
from worldstack.keeper.store.base import ChangedError, StoreError
from worldstack.keeper.store.nats_connection import Connection

_FOREIGN_SILENCE_SECONDS = 60
"""Another deployment may be on another NATS, where its saves are the only sign of it, or be replacing its pod."""


class Turn:
    def __init__(self, keeper: CheckpointRepository, nats: Connection, subjects: Subjects, pod: str) -> None:
        self._keeper, self._nats, self._subjects, self.pod = keeper, nats, subjects, pod
        self._stored = StoredLease(keeper.store, keeper.instance)
        self._last_sign: tuple[object, float, float] = (None, 0, 0)
        """What was last seen of the holder, since when, and when we last looked."""
        self.successor, self.is_leaving, self.obstacle = "", False, ""
        self._has_heard_a_lone_engine = False
        self.on_news = threading.Event()
        nats.subscribe(subjects.keeper(pod), self._on_message)

    @property
    def lease(self) -> Lease:
        return self._stored.last

    @property
    def is_ours(self) -> bool:
        return self.lease.holder == self.pod

    def seek(self, may_ask: bool, is_last_resort: bool) -> bool:
        """One try for the lease. If it fails, `obstacle` says why."""
        if not self.is_ours:
            self.successor = ""  # It asked as our last turn ended. One that still wants the world asks again.
        lease = self._stored.read() or Lease()
        if lease.holder == self.pod:
            return True
        is_foreign = lease.deployment not in ("", self._subjects.deployment())
        if lease.holder and self._tell(lease.holder, wants=may_ask and not is_foreign):
            self.obstacle = f"its world is run from {lease.deployment}" if is_foreign else ""
        elif self.is_an_engine_on_nats():
            self.obstacle = "its world is run by a pod whose keeper does not answer, or that has none"
            self._has_heard_a_lone_engine = True
        else:
            self.obstacle = "its last pod may still be running its world, or be about to be replaced"
            patience = max(
                _FOREIGN_SILENCE_SECONDS * is_foreign,
                RECONNECT_SECONDS * self._has_heard_a_lone_engine,
                SILENCE_SECONDS * bool(lease.holder or is_last_resort),
            )
            if patience and self._silence(lease) < patience:
                return False
            with suppress(ChangedError):
                self._stored.write(self.pod, self._subjects.deployment())
                return True
        self._last_sign = (None, 0, 0)
        return False

    def is_an_engine_on_nats(self) -> bool:
        return any(self._nats.ask(each, b"") is not None for each in self._subjects.engine_pings(self._keeper.instance))

    def require_room(self) -> None:
        """Raises StoreError if the store takes no write, as then neither the final save nor the lease would land."""
        if not self.has_been_replaced():
            self._stored.rewrite()

    def has_been_replaced(self) -> bool:
        """Only another pod's name in the lease says so. One that has gone, as with its store, is written again."""
        found, here = self._stored.read(), self._subjects.deployment()
        if self.is_ours and (not found or found.deployment != here):  # Or the cluster's authority has been rotated.
            with suppress(ChangedError):
                self._stored.write(self.pod, here, self.lease.fallback)
        return not self.is_ours

    def has_fallback(self) -> bool:
        return self.is_ours and bool(self.lease.fallback) and self._tell(self.lease.fallback)

    def has_successor(self) -> bool:
        if (asking := self.successor) and not self._tell(asking) and self.successor == asking:
            self.successor = ""
        return bool(self.successor)

    def pass_to(self, pod: str, *, fallback: str = "", tick_seconds: float = 0) -> None:
        """Only once our engine has exited. With no `pod` the lease is free."""
        self.successor = ""
        if not self.has_been_replaced():
            self._stored.write(pod, self._subjects.deployment(), fallback * (fallback != pod), tick_seconds)
            if pod:
                with suppress(StoreError):  # It also looks by itself.
                    self._nats.publish(self._subjects.keeper(pod), {})

    def _tell(self, pod: str, wants: bool = False) -> bool:
        """Whether that pod's keeper is there, and is staying."""
        return self._nats.ask(self._subjects.keeper(pod), {"successor": self.pod * wants}) == b"true"

    def _on_message(self, message: Any) -> bool:
        self.successor = message.get("successor") or self.successor
        self.on_news.set()
        return not self.is_leaving or self.is_ours

    def _silence(self, lease: Lease) -> float:
        """For how long we have looked, without a break, and seen neither a save nor another lease."""
        self._keeper.load()
        sign, now = (lease, self._keeper.store.stat(self._keeper.snapshot_key()).revision), time.monotonic()
        seen, since, looked = self._last_sign
        self._last_sign = (sign, since if sign == seen and now - looked < SILENCE_SECONDS / 2 else now, now)
        return now - self._last_sign[1]
