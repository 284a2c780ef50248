"""Asking the running engine's debug service. A game in production has none, and then nothing is learned."""

import json
import re
import socket

from worldstack.keeper.formats.debug import DEBUG_SERVICE, tick_seconds_in
from worldstack.keeper.formats.paths import ENGINE_PORT
from worldstack.keeper.sidecar.machine.actions import AskEngine
from worldstack.keeper.sidecar.machine.observations import EngineAnswered

_TIMEOUT = 5
_LONGEST_INTROSPECTION = 1 << 23
_HEAD_OF_STATE = 1024
"""The whole world follows."""
_IS_PAUSED = re.compile(rb'\{\s*"isPaused":\s*true')


def ask_engine(question: AskEngine) -> EngineAnswered:
    try:
        if question.about_pause:
            return EngineAnswered(is_paused_by_debugger=bool(_IS_PAUSED.match(_call("GetState", _HEAD_OF_STATE))))
        return EngineAnswered(tick_seconds_in(json.loads(_call("Introspect", _LONGEST_INTROSPECTION))))
    except (OSError, ValueError):
        return EngineAnswered()


def _call(method: str, most_bytes: int) -> bytes:
    head = f"POST {DEBUG_SERVICE}/{method} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: 2"
    with socket.create_connection(("127.0.0.1", ENGINE_PORT), _TIMEOUT) as connection:
        connection.sendall(f"{head}\r\n\r\n{{}}".encode())
        _, _, body = connection.makefile("rb").read(most_bytes).partition(b"\r\n\r\n")
    return body
