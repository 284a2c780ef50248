"""HAProxy's admin socket, through which its map of worlds is changed and its counters are read."""

import re
import socket

from worldstack.keeper.formats.paths import GATE_MAP, GATE_SOCKET

HELD = "held"
"""In the map, in place of a world's address."""
# The map's other keys, which are no worlds.
CLOSED = "_closed"
READY = "_ready"

_PROMPT = b"> "


class Proxy:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(GATE_SOCKET)
        self._run("prompt")  # This keeps the socket open between commands.
        self._entries: dict[str, str] = {}
        for line in self._run(f"show map {GATE_MAP}").splitlines():
            if line:
                _, key, value = line.split()
                self._entries[key] = value

    def addresses(self) -> dict[str, str]:
        """Of the worlds that it routes to."""
        return {key: value for key, value in self._entries.items() if not key.startswith("_") and value != HELD}

    def put(self, key: str, value: str) -> None:
        if self._entries.get(key) != value:
            verb = "set" if key in self._entries else "add"
            self._run(f"{verb} map {GATE_MAP} {key} {value}")
            self._entries[key] = value

    def in_flight(self, instance: str) -> int:
        return _total(r"conn_cur=(\d+)", self._run(f"show table in_flight key {instance}"))

    def counts(self) -> dict[str, float]:
        rows = [line.split(",") for line in self._run("show stat players 1 -1").strip().splitlines()]
        totals = dict(zip(*rows, strict=False))  # The first row has the names of the second's values.
        table = self._run("show table counts")
        return {
            "gate_requests_total": int(totals["req_tot"]),
            "gate_failed_requests_total": int(totals["hrsp_5xx"]),
            "gate_held_requests": _total(r"key=held .*\bconn_cur=(\d+)", table),
            "gate_held_requests_total": _total(r"key=held .*\bconn_cnt=(\d+)", table),
            "gate_open_streams": _total(r"key=streams .*\bconn_cur=(\d+)", table),
            "gate_closed": self._entries.get(CLOSED) == "true",
        }

    def check(self) -> None:
        """Raises OSError if HAProxy has gone."""
        self._run("show cli level")

    def _run(self, command: str) -> str:
        self._socket.sendall(f"{command}\n".encode())
        reply = b""
        while not reply.endswith(_PROMPT):
            more = self._socket.recv(1 << 16)
            if not more:
                raise ConnectionResetError
            reply += more
        return reply.removesuffix(_PROMPT).decode()


def _total(pattern: str, text: str) -> int:
    return sum(int(number) for number in re.findall(pattern, text))
