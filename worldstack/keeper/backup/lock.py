"""Letting one job of a cluster at a time change a repository.

restic's own locks outlive a job that is killed. This one is an answer over NATS, which ends with its job.
"""

import threading
import time

from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.nats_connection import Connection


class JobLock:
    """It is held until the process ends. Jobs that wait get it in the order in which they began."""

    def __init__(self, nats: Connection, subject: str) -> None:
        self._nats = nats
        self._subject = subject
        self._ticket = time.time_ns()
        self._is_held = False
        self._stopped = threading.Event()
        nats.subscribe(subject, self._answer)
        threading.Thread(target=self._stay_connected, daemon=True).start()

    def wait_for_other_jobs(self, silence_seconds: float = 0) -> None:
        """Return once no job that goes before this one has answered for that long."""
        last_heard = time.monotonic()
        while True:
            if self._nats.ask(self._subject, self._ticket):
                last_heard = time.monotonic()
            elif time.monotonic() - last_heard >= silence_seconds:
                return
            time.sleep(1)

    def hold(self) -> None:
        self._is_held = True

    def stop_reconnecting(self) -> None:
        self._stopped.set()

    def _answer(self, ticket: int) -> bool | None:
        """Tell another job to wait, or say nothing."""
        if ticket == self._ticket:
            return None
        if self._is_held or self._ticket < ticket:
            return True
        return None

    def _stay_connected(self) -> None:
        """The connection is made again only when it is used, and a job may not use it for minutes."""
        while not self._stopped.wait(1):
            try:
                self._nats.run(lambda client: client.flush())
            except StoreError:
                continue  # NATS is away. The next round tries again.
