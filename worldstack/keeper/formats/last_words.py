"""The one line of a program's log that says why it ended."""

import json
import re
from typing import Any

from worldstack.keeper.formats.text import printable

_MAX_LENGTH = 300
_PANIC = re.compile(r"^(panic|fatal error): .*", re.MULTILINE)
_FRAME = re.compile(r"^\t(\S+\.go:\d+)", re.MULTILINE)
_NOT_THE_GAME = re.compile(r"(^|/)(runtime|pkg/(assert|cardinal|telemetry))/")
_NOTE_OF_A_REPANIC = re.compile(r" \[recovered[^\]]*\]")
FAILED_RESTORE = "failed running world"


def last_words(log: str) -> str:
    """It may quote what a player typed, so it is short, and has nothing that steers a terminal."""
    words = _panic(log) or _error(log) or log.strip().rpartition("\n")[2] or "(nothing)"
    if len(words) > _MAX_LENGTH:
        words = f"{words[:_MAX_LENGTH].rpartition(' ')[0]} ..."  # A secret that was cut could not be hidden.
    return printable(words)


def _panic(log: str) -> str:
    """The first one, since a panic as the engine shuts down follows from it."""
    panic = _PANIC.search(log)
    if not panic:
        return ""
    message = _NOTE_OF_A_REPANIC.sub("", panic[0])
    for frame in _FRAME.findall(log, panic.end()):
        if not _NOT_THE_GAME.search(frame):
            return f"{message}, at {'/'.join(frame.split('/')[-2:])}"
    return message


def _error(log: str) -> str:
    for line in reversed(log.splitlines()):
        fields = _fields(line)
        is_only_a_stop = fields.get("error") == "context canceled"
        if fields.get("level") in ("warn", "error", "fatal") and not is_only_a_stop:
            return ": ".join(str(fields[key]) for key in ("message", "error") if key in fields)
    return ""


def _fields(line: str) -> dict[str, Any]:
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}
