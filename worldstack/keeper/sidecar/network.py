"""What a keeper says to other pods, and hears from them."""

import asyncio
import json
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from nats.aio.client import Client

from worldstack.keeper.formats import status
from worldstack.keeper.formats.announcements import GateAnswer
from worldstack.keeper.formats.lease import Peer
from worldstack.keeper.formats.paths import ENGINE_PORT, METRICS_PORT
from worldstack.keeper.formats.status import KeeperStatus
from worldstack.keeper.formats.subjects import Subjects, in_any_region
from worldstack.keeper.ports import Port, probe
from worldstack.keeper.sidecar.bare_http import body_of_reply
from worldstack.keeper.sidecar.machine.actions import Announce
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.fence import PROBE_SECONDS
from worldstack.keeper.sidecar.machine.observations import Asked, GateCame, GateLeft, Message, Nudged
from worldstack.keeper.store.nats_connection import Connection

_CONNECT_SECONDS = 1
_TELLING_SECONDS = 3
_DENSE_SECONDS = 0.015
_DENSE_INTERVAL = 0.0001


class Network:
    def __init__(
        self,
        config: Config,
        nats: Connection,
        subjects: Subjects,
        own_service: str,
        gates_service: str,
        api_server: tuple[str, int],
    ) -> None:
        """`own_service` names this instance's Service, and `gates_service` the one that lists the gates, if any."""
        self._config = config
        self._nats = nats
        self._subjects = subjects
        self._own_service = own_service
        self._gates_service = gates_service
        self._api_server = api_server
        self._own_subject = subjects.keeper(config.pod, config.prefix)
        self._gates_inbox = f"{self._own_subject}.gates"
        self._telling_from = 0.0
        self._telling: Future[None] | None = None

    def listen(
        self, deliver: Callable[[Message], object], is_staying: Callable[[], bool], describe: Callable[[], KeeperStatus]
    ) -> None:
        def from_keeper(message: Any) -> object:
            """A message with an empty `successor` only asks whether we are there."""
            if message.get("status"):
                return vars(describe())
            if message.get("successor"):
                deliver(Asked(Peer(message["successor"], message.get("prefix", ""))))
            elif "successor" not in message:
                deliver(Nudged())
            return is_staying()

        def from_gate(message: Any) -> None:
            deliver(GateLeft(message["gate"]) if message["is_leaving"] else GateCame(message["gate"]))

        self._nats.subscribe(self._own_subject, from_keeper)
        for subject in in_any_region(self._subjects.gates):
            self._nats.subscribe(subject, from_gate)
        self._nats.subscribe(self._gates_inbox, lambda message: deliver(GateAnswer.from_fields(message)))

    def deployment(self) -> str:
        return self._subjects.deployment()

    def announce(self, announcement: Announce) -> None:
        news = replace(announcement.news, deployment=self.deployment())
        self._nats.publish_soon(self._subjects.worlds, vars(news), self._gates_inbox)
        if announcement.tell_time_from != self._telling_from:
            self._telling_from = announcement.tell_time_from
            if self._telling:
                self._telling.cancel()
            self._telling = self._nats.start(self._tell_time) if self._telling_from else None

    async def _tell_time(self, client: Client) -> None:
        """A command that reaches a gate after one of these was sent after that time, however late the gate reads it."""
        began = self._telling_from
        await asyncio.sleep(began - time.time())
        while client.is_connected and time.time() - began < _TELLING_SECONDS:
            told = [self._config.instance, self._config.address, time.time()]
            await client.publish(self._subjects.times, json.dumps(told).encode())
            elapsed = time.time() - began
            if elapsed < _DENSE_SECONDS:
                await asyncio.to_thread(time.sleep, _DENSE_INTERVAL)  # The loop's own timers take a millisecond.
            else:
                await asyncio.sleep(elapsed / 20)

    def is_there(self, peer: Peer, asks: bool = False) -> bool:
        """Whether that pod's keeper answers, and is staying. With `asks`, it is asked for the world."""
        message = {"successor": self._config.pod if asks else "", "prefix": self._config.prefix}
        return self._nats.ask(self._subject_of(peer), message) == b"true"

    def nudge(self, peer: Peer) -> None:
        self._nats.publish_soon(self._subject_of(peer), {})

    def is_engine_on_nats(self, prefix: str) -> bool:
        pings = self._subjects.engine_pings(self._config.instance, prefix or self._config.prefix)
        return any(self._nats.ask(each, b"") is not None for each in pings)

    def address_known_to_gate(self) -> str | None:
        """None if no gate answers."""
        question = {"instance": self._config.instance, "deployment": self.deployment()}
        reply = self._nats.ask(self._subjects.routes, question)
        return None if reply is None else str(json.loads(reply))

    def plays_at(self, address: str, pod: str = "") -> bool:
        """Asks that pod itself, which may have lost NATS and still have its players."""
        try:
            found = _status_at(address)
        except (OSError, ValueError, TypeError):
            return False  # No keeper is at that address any more.
        is_another_of_ours = found.instance == self._config.instance and found.pod != self._config.pod
        return is_another_of_ours and found.holds_lease and pod in ("", found.pod)

    def is_own_service_open(self) -> bool:
        return self.takes_requests(self._own_service)

    def gates_in_dns(self) -> set[str]:
        """It may still list a gate that has gone, or one that cannot start."""
        if not self._gates_service:
            return set()
        try:
            found = socket.getaddrinfo(self._gates_service, ENGINE_PORT, type=socket.SOCK_STREAM)
        except socket.gaierror:  # A name with no address can give any error, by way of the node's own resolver.
            return set()
        return {str(address[0]) for *_, address in found}

    def takes_requests(self, address: str) -> bool:
        """Whether a gate or an engine takes players' requests there."""
        return probe(address, ENGINE_PORT, _CONNECT_SECONDS) is Port.OPEN

    def reaches_api_server(self) -> bool:
        """A refusal is an answer too: it shows that this node is not cut off."""
        return probe(*self._api_server, PROBE_SECONDS) is not Port.SILENT

    def _subject_of(self, peer: Peer) -> str:
        return self._subjects.keeper(peer.pod, peer.prefix or self._config.prefix)


def _status_at(address: str) -> KeeperStatus:
    body = body_of_reply((address, METRICS_PORT), f"GET {status.PATH} HTTP/1.0\r\n\r\n", _CONNECT_SECONDS, 1 << 16)
    return KeeperStatus.from_fields(json.loads(body))
