"""Driving the new release's engine through its debug service."""

import json
import select
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any

from worldstack.keeper.formats.debug import DEBUG_SERVICE
from worldstack.keeper.formats.last_words import FAILED_RESTORE
from worldstack.keeper.formats.paths import ENGINE_PORT
from worldstack.keeper.rehearsal.private_nats import LOOPBACK, PrivateNats, is_engine_port_open
from worldstack.keeper.rehearsal.runner import Runner

_POLL_SECONDS = 0.01
_SHUTDOWN_SECONDS = 15
"""The engine gives itself 10. It takes all of them if a call is waiting, and prints a panic only after that."""


class EngineError(Exception):
    """The message says what the release did, such as "hangs as it starts"."""


class NoDebugServiceError(EngineError):
    pass


class Engine:
    def __init__(self, runner: Runner, nats: PrivateNats, timeout: int) -> None:
        """Each stage of a boot and each tick may take `timeout` seconds."""
        self.runner = runner
        self._nats = nats
        self._timeout = timeout
        self.introspection: dict[str, Any] = {}

    @contextmanager
    def paused(self, instance: str, storage: str = "") -> Iterator[int]:
        """Boot it, and give the number of its next tick once it has restored the world, and before it runs that tick.

        An engine that has not been stopped by the end of the block is killed.
        """
        try:
            with self._nats.holding_the_restore():
                self.runner.start(instance, storage)
                self._await(is_engine_port_open, "as it starts", has_opened_port=False)
                if not self._nats.has_had_a_client:  # It may have the real NATS, so it must not get to tick.
                    raise EngineError("does not connect to NATS_URL. Leave the address of NATS to that variable.")
                pause = self._send("Pause", "as it starts")
                # This is answered at once, by which time the pause is waiting for the engine's loop.
                self.introspection = self._call("Introspect", "as it starts")
            yield int(self._reply(pause, "as it restores the world").get("tickHeight", 0))
        finally:
            self.runner.kill()

    def tick(self, count: int) -> None:
        """`count` is 1 for the first since the boot."""
        self._call("Step", "in its first tick" if count == 1 else "in its first ticks")

    def resume(self) -> None:
        self._call("Resume", "as it goes on ticking")

    def require_running(self, when: str) -> None:
        self._await(is_engine_port_open, when)

    def stop(self) -> None:
        """It saves the world on its way out."""
        self.runner.signal("TERM")
        if not self.runner.has_exited(wait_seconds=self._timeout + _SHUTDOWN_SECONDS):
            raise EngineError("hangs as it stops.")

    def _call(self, method: str, when: str) -> dict[str, Any]:
        return self._reply(self._send(method, when), when)

    def _send(self, method: str, when: str) -> HTTPConnection:
        connection = HTTPConnection(LOOPBACK, ENGINE_PORT, timeout=self._timeout)
        try:
            connection.request("POST", f"{DEBUG_SERVICE}/{method}", b"{}", {"Content-Type": "application/json"})
        except OSError:
            raise self._failure(when) from None
        return connection

    def _reply(self, connection: HTTPConnection, when: str) -> dict[str, Any]:
        def has_answered() -> bool:
            readable, _, _ = select.select([connection.sock], [], [], _POLL_SECONDS)
            return bool(readable)

        with closing(connection):
            self._await(has_answered, when)
            try:
                response = connection.getresponse()
                body = response.read()
            except (OSError, HTTPException):
                raise self._failure(when) from None
        if response.status != HTTPStatus.OK:
            raise NoDebugServiceError(f"answers {response.status} to a call of its debug service.")
        return dict(json.loads(body))

    def _await(self, is_done: Callable[[], bool], when: str, has_opened_port: bool = True) -> None:
        deadline = time.monotonic() + self._timeout
        while not is_done():
            is_shutting_down = has_opened_port and not is_engine_port_open()
            if is_shutting_down or self.runner.has_exited(wait_seconds=_POLL_SECONDS):
                raise self._failure(when)
            if time.monotonic() > deadline:
                raise EngineError(f"hangs {when}: nothing happened for {self._timeout} s, which is its boot_timeout.")

    def _failure(self, when: str) -> EngineError:
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        while not self.runner.has_exited(wait_seconds=0.1) and time.monotonic() < deadline:
            if FAILED_RESTORE in self.runner.log():
                break
        return EngineError(f"fails {when}: {self.runner.last_words()}")
