"""HAProxy's admin socket, through which its maps are changed and its counters are read."""

import re
import socket

from worldstack.keeper.formats.gate import SLOTS
from worldstack.keeper.formats.paths import BLOCKS_MAP, GATE_MAPS, GATE_SOCKET, SLOTS_MAP, STALLED_MAP, WORLDS_MAP

HELD = "held"
"""In the map of worlds, in place of an address."""
# That map's other keys, which are no worlds.
CLOSED = "_closed"
READY = "_ready"

_PROMPT = b"> "
_TABLES = ("in_flight", "replies", "streams")
_EXPIRY_SECONDS = 60
_BACKENDS = ("worlds", "inspected")


class Proxy:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(GATE_SOCKET)
        self._run("prompt")  # This keeps the socket open between commands.
        self._maps = {path: self._read_map(path) for path in GATE_MAPS}

    def addresses(self) -> dict[str, str]:
        """Of the worlds that it routes to."""
        entries = self._maps[WORLDS_MAP]
        return {key: value for key, value in entries.items() if not key.startswith("_") and value != HELD}

    def route(self, instance: str, destination: str, is_stalled: bool, has_crashed: bool = False) -> None:
        slots = self._maps[SLOTS_MAP]
        if instance not in slots:  # Two share one only once more worlds have come and gone than a game may have.
            self._put(SLOTS_MAP, instance, f"slot{len(slots) % SLOTS + 1}")
        self._put(WORLDS_MAP, instance, destination)
        if has_crashed:
            self._put(STALLED_MAP, instance, "crashed")
        else:
            self._put(STALLED_MAP, instance, "true" if is_stalled else "")

    def set_flag(self, flag: str, is_set: bool) -> None:
        self._put(WORLDS_MAP, flag, "true" if is_set else "false")

    def set_blocks(self, commands: dict[str, list[str]]) -> None:
        """`commands` are by instance."""
        for instance in commands.keys() | self._maps[BLOCKS_MAP].keys():
            names = commands.get(instance)
            self._put(BLOCKS_MAP, instance, f",{','.join(names)}," if names else "")

    def end_streams(self, instance: str) -> None:
        slot = self._maps[SLOTS_MAP][instance]
        for backend in _BACKENDS:
            self._run(f"shutdown sessions server {backend}/{slot}")

    def in_flight(self, instance: str) -> int:
        return self._connections("in_flight", instance)

    def awaiting_replies(self, instance: str) -> int:
        return self._connections("replies", instance)

    def idle_seconds(self, instance: str) -> float | None:
        """Since a request to it was last under way, or None if that was over a minute ago."""
        rows = "".join(self._run(f"show table {table} key {instance}") for table in _TABLES)
        seconds = []
        for expires_in, connections in re.findall(r"exp=(\d+) .*conn_cur=(\d+)", rows):
            seconds.append(0 if int(connections) else _EXPIRY_SECONDS - int(expires_in) / 1000)
        return min(seconds, default=None)

    def await_held_worlds(self) -> list[str]:
        """Those whose requests are held. It returns as soon as another request is, or after a tenth of a second."""
        return self._run("await held").split()

    def open_streams(self, instance: str) -> int:
        return self._connections("streams", instance)

    def counts(self) -> dict[str, float]:
        rows = [line.split(",") for line in self._run("show stat players 1 -1").strip().splitlines()]
        totals = dict(zip(*rows, strict=False))  # The first row has the names of the second's values.
        of_scripts = re.findall(r"(\w+) (\d+)", self._run("show counts"))
        return {
            "gate_requests_total": int(totals["req_tot"]),
            "gate_failed_requests_total": int(totals["hrsp_5xx"]),
            "gate_open_streams": self._connections("streams"),
            "gate_closed": self._maps[WORLDS_MAP].get(CLOSED) == "true",
            **{f"gate_{name}": int(count) for name, count in of_scripts},
        }

    def check(self) -> None:
        """Raises OSError if HAProxy has gone."""
        self._run("show cli level")

    def _connections(self, table: str, key: str = "") -> int:
        rows = self._run(f"show table {table} key {key}" if key else f"show table {table}")
        return sum(int(number) for number in re.findall(r"conn_cur=(\d+)", rows))

    def _read_map(self, path: str) -> dict[str, str]:
        rows = [line.split() for line in self._run(f"show map {path}").splitlines() if line]
        return {key: value for _, key, value in rows}

    def _put(self, path: str, key: str, value: str) -> None:
        """An empty value removes the key."""
        entries = self._maps[path]
        if entries.get(key, "") == value:
            return
        if value:
            verb = "set" if key in entries else "add"
            self._run(f"{verb} map {path} {key} {value}")
            entries[key] = value
        else:
            self._run(f"del map {path} {key}")
            del entries[key]

    def _run(self, command: str) -> str:
        self._socket.sendall(f"{command}\n".encode())
        reply = b""
        while not reply.endswith(_PROMPT):
            more = self._socket.recv(1 << 16)
            if not more:
                raise ConnectionResetError
            reply += more
        return reply.removesuffix(_PROMPT).decode()
