"""The keeper's side of start.sh, which runs the engine in the shard's container.

They share a folder. What has happened is in a file there, so a keeper that restarts knows all that its last one did.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from worldstack.keeper.formats.last_words import last_words
from worldstack.keeper.formats.paths import ENGINE_PORT, EVENTS, ORDERS, PANIC, READY
from worldstack.keeper.ports import Port, probe
from worldstack.keeper.sidecar.machine.actions import Order
from worldstack.keeper.sidecar.machine.observations import KILLED, Engine

_LONGEST_MESSAGE = 2000
"""So that an order is one write to the pipe, which nothing can split."""


class EngineLink:
    def __init__(self) -> None:
        self._engine = Engine()
        self._read_bytes = 0

    def observe(self) -> Engine:
        is_container_up = self._write_order(b"")  # First, so that the events are no older than this.
        with suppress(FileNotFoundError), Path(EVENTS).open("rb") as events:
            events.seek(self._read_bytes)
            lines = [line for line in events if line.endswith(b"\n")]
            self._read_bytes += sum(map(len, lines))
            self._engine = after_events(self._engine, (line.decode() for line in lines))
            if lines and self._engine.exit_status is not None:
                self._engine = self._engine._replace(panic=_read_panic())
        engine = self._engine if is_container_up else _without_process(self._engine)
        return engine._replace(
            is_container_up=is_container_up,
            is_ready=is_container_up and Path(READY).exists(),
            is_listening=engine.is_running and _is_listening(),
        )

    def send(self, order: Order) -> None:
        message = " ".join(order.message.split())[:_LONGEST_MESSAGE]
        self._write_order(f"{order.verb} {order.number} {message}\n".encode())

    def mark_ready(self) -> None:
        Path(READY).touch()

    def _write_order(self, line: bytes) -> bool:
        """Returns whether start.sh is there."""
        try:
            pipe = os.open(ORDERS, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with suppress(BlockingIOError, BrokenPipeError):  # The machine repeats what has not been done.
            os.write(pipe, line)
        os.close(pipe)
        return True


def after_events(engine: Engine, events: Iterable[str]) -> Engine:
    for event in events:
        match event.split():
            case ["container"]:
                engine = _without_process(engine)._replace(container=engine.container + 1, is_leaving=False)
            case ["leaving"]:
                engine = engine._replace(is_leaving=True)
            case ["started"]:
                engine = Engine(engine.container, is_leaving=engine.is_leaving, run=engine.run + 1)
            case ["looping"]:
                engine = engine._replace(has_begun_loop=True)
            case ["shutting-down"]:
                engine = engine._replace(is_shutting_down=True)
            case ["failed-a-save"]:
                engine = engine._replace(failed_saves=engine.failed_saves + 1)
            case ["told-to-stop"]:
                engine = engine._replace(was_told_to_stop=True)
            case ["paused" | "resumed" as word]:
                engine = engine._replace(is_paused=word == "paused")
            case ["exited", status]:
                engine = engine._replace(exit_status=int(status))
    return engine


def _read_panic() -> str:
    text = Path(PANIC).read_text(errors="replace")
    return last_words(text) if text else ""


def _without_process(engine: Engine) -> Engine:
    """The engine ends with its container."""
    return engine._replace(exit_status=KILLED) if engine.is_running else engine


def _is_listening() -> bool:
    """Only a refusal says that it is not. A busy engine may be slow to accept."""
    return probe("127.0.0.1", ENGINE_PORT, timeout=0.2) is not Port.CLOSED
