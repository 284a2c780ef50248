"""Beside the gate's proxy: tells it where each world is, and which to hold. The proxy routes on if this is away."""

import math
import re
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from worldstack.keeper.formats.paths import ENGINE_PORT, GATE_CLOSED, GATE_MAP, GATE_SERVICES, GATE_SOCKET
from worldstack.keeper.formats.subjects import (
    HEARTBEAT_SECONDS,
    SILENCE_SECONDS,
    UNHEARD_GATE_SECONDS,
    Subjects,
    in_any_region,
)
from worldstack.keeper.reporting.metrics import Sample
from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.nats_connection import Connection

_STARTING_SECONDS = 0.5
"""For the keepers to answer a new gate, before it takes requests."""


@dataclass(frozen=True)
class Route:
    address: str
    is_open: bool = True
    epoch: int = 0
    heard: float = -SILENCE_SECONDS
    detour: str = ""
    """Its Service's address, while its keeper is silent and its pod does not answer."""


class Proxy:
    """HAProxy's admin socket."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(GATE_SOCKET)
        self._run("prompt")
        self.entries = dict(line.split()[1:] for line in self._run(f"show map {GATE_MAP}").splitlines() if line)

    def put(self, key: str, value: str) -> None:
        if self.entries.get(key) != value:
            self._run(f"{'set' if key in self.entries else 'add'} map {GATE_MAP} {key} {value}")
            self.entries[key] = value

    def in_flight(self, instance: str) -> int:
        return sum(map(int, re.findall(r"conn_cur=(\d+)", self._run(f"show table in_flight key {instance}"))))

    def counts(self) -> dict[str, float]:
        rows = [line.split(",") for line in self._run("show stat players 1 -1").strip().splitlines()]
        totals, table = dict(zip(*rows, strict=False)), self._run("show table counts")

        def count(key: str, kind: str) -> int:
            return sum(map(int, re.findall(rf"key={key} .*\b{kind}=(\d+)", table)))

        return {
            "gate_requests_total": int(totals["req_tot"]),
            "gate_failed_requests_total": int(totals["hrsp_5xx"]),
            "gate_held_requests": count("held", "conn_cur"),
            "gate_held_requests_total": count("held", "conn_cnt"),
            "gate_open_streams": count("streams", "conn_cur"),
            "gate_closed": self.entries.get("_closed") == "true",
        }

    def check(self) -> None:
        self._run("show cli level")

    def _run(self, command: str) -> str:
        self._socket.sendall(f"{command}\n".encode())
        reply = b""
        while not reply.endswith(b"> "):
            if not (more := self._socket.recv(1 << 16)):
                raise ConnectionResetError
            reply += more
        return reply[:-2].decode()


class Gate:
    def __init__(self, nats: Connection, subjects: Subjects, name: str, hold_seconds: int) -> None:
        """`name` is its pod's address, by which keepers also find it in DNS."""
        self._nats, self._subjects, self._name, self._hold_seconds = nats, subjects, name, hold_seconds
        self._routes: dict[str, Route] = {}
        self._proxy: Proxy | None = None
        self._ready_at = math.inf
        self._lock, self._deployment = threading.Lock(), subjects.deployment()
        self._held: dict[str, tuple[float, str]] = {}
        """Since when each world has been held, and where it was."""
        self._handovers: dict[str, tuple[int, float]] = {}
        for subject in in_any_region(subjects.worlds):
            nats.subscribe(subject, self._on_announcement)
        nats.subscribe(subjects.routes, self._last_address)

    def metrics(self) -> list[Sample]:
        with self._lock, suppress(OSError):
            samples = [(name, "", value) for name, value in (self._proxy.counts() if self._proxy else {}).items()]
            for world in self._routes:
                count, seconds = self._handovers.get(world, (0, 0))
                samples += [("handovers_total", world, count), ("handover_pause_seconds_total", world, seconds)]
            return samples
        return []

    def run(self) -> None:
        """Never returns."""
        signal.signal(signal.SIGTERM, self._leave)
        threading.Thread(target=self._keep_listening, daemon=True).start()
        checked = -float(HEARTBEAT_SECONDS)
        while True:
            time.sleep(0.5 if self._proxy else 0.1)
            try:
                self._send(is_ready=checked > 0 and time.monotonic() > self._ready_at)
                if time.monotonic() - checked > HEARTBEAT_SECONDS / 2:
                    self._route_silent_worlds()
                    checked = time.monotonic()
            except OSError:
                self._proxy = None
            except Exception:  # noqa: BLE001 A sidecar that exits makes its pod unready, and shuts the players out.
                traceback.print_exc()

    def _on_announcement(self, message: Any) -> dict[str, Any] | None:
        instance, now = message["instance"], time.monotonic()
        if message["deployment"] != self._deployment or not re.fullmatch(
            r"[\w-]+ [\w.:]+", f"{instance} {message['address']}"
        ):
            return None
        with self._lock:
            known = self._routes.get(instance)
            if not known or message["epoch"] >= known.epoch or now - known.heard > SILENCE_SECONDS:
                self._routes[instance] = Route(message["address"], message["is_open"], message["epoch"], now)
                self._count_handover(instance, known, now)
            if not self._proxy:
                return None
            self._put(instance)
            is_drained = not message["is_open"] and not self._proxy.in_flight(instance)
        return {"gate": self._name, "at": message["at"], "is_drained": is_drained, "hold_seconds": self._hold_seconds}

    def _last_address(self, message: Any) -> str | None:
        if message["deployment"] != self._deployment:
            return None
        route = self._routes.get(message["instance"])
        return route.address if route and route.heard > 0 else ""

    def _count_handover(self, instance: str, before: Route | None, now: float) -> None:
        if not (route := self._routes[instance]).is_open and before and before.is_open and before.epoch:
            self._held[instance] = (now, before.address)
        elif route.is_open and (held := self._held.pop(instance, None)) and held[1] != route.address:
            count, seconds = self._handovers.get(instance, (0, 0))
            self._handovers[instance] = (count + 1, seconds + now - held[0])

    def _put(self, instance: str) -> None:
        assert self._proxy
        route = self._routes[instance]
        self._proxy.put(instance, route.detour or (route.address if route.is_open else "held"))

    def _send(self, is_ready: bool) -> None:
        is_closed, self._deployment = any(Path(GATE_CLOSED).glob("[!.]*")), self._subjects.deployment()
        with self._lock:
            if self._proxy:
                self._proxy.check()
            else:
                self._proxy = Proxy()
                self._be_ready_within(UNHEARD_GATE_SECONDS)
                known = {key: value for key, value in self._proxy.entries.items() if key[0] != "_" and value != "held"}
                self._routes = {key: Route(value, epoch=1) for key, value in known.items()} | self._routes
                list(map(self._put, self._routes))
            self._proxy.put("_closed", str(is_closed).lower())
            if is_ready:
                self._proxy.put("_ready", "true")

    def _be_ready_within(self, seconds: float) -> None:
        self._ready_at = min(self._ready_at, time.monotonic() + seconds)

    def _route_silent_worlds(self) -> None:
        """A world whose keeper is away stays where it is while it answers there. After that, its Service knows best."""
        for path in Path(GATE_SERVICES).glob("[!.]*"):
            before = self._routes.get(path.name)
            if before and (time.monotonic() - before.heard < SILENCE_SECONDS or (before.is_open and not before.epoch)):
                continue
            with suppress(OSError):
                if before and before.is_open and _answers(before.address):
                    route = replace(before, detour="")
                else:
                    service = str(socket.getaddrinfo(path.read_text(), ENGINE_PORT)[0][4][0])
                    route = replace(before, detour=service if _answers(service) else "") if before else Route(service)
                with self._lock:
                    if self._routes.get(path.name) == before:
                        self._routes[path.name] = route
                        self._put(path.name)

    def _keep_listening(self) -> None:
        """The keepers answer a greeting at once, so it is sent on each new connection."""
        is_known = False
        while True:
            try:
                self._nats.run(lambda client: client.flush())
                if not is_known and self._proxy:
                    self._nats.publish(self._subjects.gates, {"gate": self._name, "is_leaving": False})
                    is_known = True
                    with self._lock:
                        self._be_ready_within(_STARTING_SECONDS)
            except StoreError:
                is_known = False
            time.sleep(1 if is_known else 0.1 if not self._proxy else 0.5)

    def _leave(self, *_: object) -> None:
        with suppress(StoreError):
            self._nats.publish(self._subjects.gates, {"gate": self._name, "is_leaving": True})
            self._nats.run(lambda client: client.flush(1))
        sys.exit()


def _answers(address: str) -> bool:
    with suppress(OSError), socket.create_connection((address, ENGINE_PORT), timeout=0.5):
        return True
    return False
