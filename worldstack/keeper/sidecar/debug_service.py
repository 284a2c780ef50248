"""Asking the running engine's debug service. A game in production has none, and then nothing is learned."""

import json
import re

from worldstack.keeper.formats.debug import DEBUG_SERVICE, tick_seconds_in
from worldstack.keeper.formats.paths import ENGINE_PORT
from worldstack.keeper.sidecar.bare_http import body_of_reply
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
    return body_of_reply(("127.0.0.1", ENGINE_PORT), f"{head}\r\n\r\n{{}}", _TIMEOUT, most_bytes)
