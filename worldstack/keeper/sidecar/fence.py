"""Pausing an engine whose node may have been given up for lost, until its keeper knows that it has the lease.

A pause loses nothing. Without it, the engine of a node that comes back could save, or answer, before it is killed.
"""

import itertools
import socket
import time
from collections.abc import Callable

from worldstack.keeper.formats.subjects import SILENCE_SECONDS
from worldstack.keeper.sidecar.engine import Run

_ISOLATED_SECONDS = 20
"""Kubernetes takes 40 or more to give a node up, and the next pod waits another 10."""


class Fence:
    def __init__(self, api_server: tuple[str, int]) -> None:
        self._api_server, self._confirmed, self._doubted = api_server, time.monotonic(), 0.0
        self._has_heard_api_server = False

    def confirm(self, run: Run | None, read_at: float) -> None:
        """A read of the lease that began at `read_at` has found it ours."""
        self._confirmed = read_at
        if run and read_at > self._doubted:
            run.resume()

    def watch(self, current_run: Callable[[], Run | None]) -> None:
        """Never returns."""
        for look in itertools.count():
            before = time.time()  # The monotonic clock may stand still while a machine does.
            if not (self._has_heard_api_server or look % 600):
                self._is_api_server_silent()
            time.sleep(0.1)
            is_cut_off = time.monotonic() - self._confirmed > _ISOLATED_SECONDS and self._is_cut_off()
            if (run := current_run()) and (is_cut_off or time.time() - before > SILENCE_SECONDS):
                self._doubted = time.monotonic()
                run.pause()

    def _is_cut_off(self) -> bool:
        """A store that is away is no reason to pause. Nor is an API server that a policy has always kept from us."""
        time.sleep(1)
        is_silent = self._has_heard_api_server and self._is_api_server_silent()
        return is_silent and time.monotonic() - self._confirmed > _ISOLATED_SECONDS

    def _is_api_server_silent(self) -> bool:
        try:
            socket.create_connection(self._api_server, timeout=3).close()
            self._has_heard_api_server = True
        except OSError as error:
            return not isinstance(error, ConnectionRefusedError)
        return False
