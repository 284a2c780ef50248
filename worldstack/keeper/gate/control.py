"""Beside the gate's proxy: tells it where each world is, and which to hold. The proxy routes on if this is away."""

import math
import re
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from worldstack.keeper.formats.announcements import REPLY_SECONDS, GateAnswer, WorldNews
from worldstack.keeper.formats.paths import ENGINE_PORT, GATE_SERVICES
from worldstack.keeper.formats.subjects import (
    HEARTBEAT_SECONDS,
    SILENCE_SECONDS,
    UNHEARD_GATE_SECONDS,
    Subjects,
    in_any_region,
)
from worldstack.keeper.gate.addresses import PodAddresses
from worldstack.keeper.gate.orders import apply_orders, visible_files
from worldstack.keeper.gate.proxy import HELD, READY, Proxy
from worldstack.keeper.gate.relay import Relay
from worldstack.keeper.gate.sleepers import Sleepers
from worldstack.keeper.ports import Port, probe
from worldstack.keeper.reporting.metrics import Sample
from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.nats_connection import Connection

_STARTING_SECONDS = 0.5
"""For the keepers to answer a new gate, before it takes requests."""
_MOST_UNCONFIRMED = 2048


@dataclass(frozen=True)
class Route:
    address: str
    is_open: bool = True
    epoch: int = 0
    """That of its lease. 0 for a world that has never been announced, and is reached through its Service."""
    heard: float = -SILENCE_SECONDS
    is_stalled: bool = False
    has_crashed: bool = False
    detour: str = ""
    """Its Service's address, while its keeper is silent and its pod does not answer."""


class _Hold(NamedTuple):
    since: float
    address: str
    """Where the world was when the hold began."""


class _Handovers(NamedTuple):
    total: int = 0
    seconds: float = 0


class Gate:
    def __init__(
        self, variables: Mapping[str, str], nats: Connection, addresses: PodAddresses, sleepers: Sleepers, relay: Relay
    ) -> None:
        subjects = Subjects(variables)
        self._nats = nats
        self._subjects = subjects
        self._addresses = addresses
        self._sleepers = sleepers
        self._relay = relay
        self._name = variables["POD_IP"]  # By which keepers also find it in DNS.
        self._hold_seconds = int(variables["WORLDSTACK_HOLD_SECONDS"])
        self._deployment = subjects.deployment()
        self._lock = threading.Lock()
        self._proxy: Proxy | None = None
        self._ready_at = math.inf
        self._routes: dict[str, Route] = {}
        self._unconfirmed: dict[str, tuple[WorldNews, float]] = {}
        """By instance, the last announcement whose address Kubernetes has not listed, and when it was heard."""
        self._holds: dict[str, _Hold] = {}
        self._handovers: dict[str, _Handovers] = {}
        self.block_files: list[str] = []
        for subject in in_any_region(subjects.worlds):
            nats.subscribe(subject, self._on_announcement)
        nats.subscribe(subjects.routes, self._last_address)

    def metrics(self) -> list[Sample]:
        with self._lock:
            try:
                counts = self._proxy.counts() if self._proxy else {}
            except OSError:
                return []  # HAProxy has gone, which the main loop is about to find.
            samples = [(name, "", value) for name, value in counts.items()]
            for world in self._routes:
                handovers = self._handovers.get(world, _Handovers())
                samples.append(("handovers_total", world, handovers.total))
                samples.append(("handover_pause_seconds_total", world, handovers.seconds))
                if self._sleepers.is_asleep(world, time.monotonic()):
                    samples.append(("world_asleep", world, 1))
        return samples + self._relay.metrics()

    def wakeable(self) -> list[str]:
        with self._lock:
            return [name for name in self._routes if self._sleepers.deployment(name)]

    def run(self) -> None:
        """Never returns."""
        signal.signal(signal.SIGTERM, self._leave)
        self._relay.start()
        threading.Thread(target=self._keep_listening, daemon=True).start()
        threading.Thread(target=self._addresses.follow, args=[self._take_confirmed], daemon=True).start()
        checked = -float(HEARTBEAT_SECONDS)
        while True:
            time.sleep(0.5 if self._proxy else 0.1)
            try:
                self._update_proxy(is_ready=checked > 0 and time.monotonic() > self._ready_at)
                if time.monotonic() - checked > HEARTBEAT_SECONDS / 2:
                    self._route_silent_worlds()
                    checked = time.monotonic()
            except OSError:
                self._proxy = None
            except Exception:  # noqa: BLE001 A sidecar that exits makes its pod unready, and shuts the players out.
                traceback.print_exc()

    def _on_announcement(self, message: Any) -> dict[str, Any] | None:
        news = WorldNews.from_fields(message)
        instance = news.instance
        # Both go into a command to HAProxy.
        is_well_formed = re.fullmatch(r"[\w-]+ [\w.:]+", f"{instance} {news.address}")
        if news.deployment != self._deployment or not is_well_formed:
            return None
        now = time.monotonic()
        with self._lock:
            if not self._is_its_pod(instance, news.address):
                if len(self._unconfirmed) < _MOST_UNCONFIRMED:
                    self._unconfirmed[instance] = (news, now)
                return None
            self._take(news, now)
            if not self._proxy:
                return None
            if news.has_crashed and self._routes[instance].address == news.address:
                self._proxy.end_streams(instance)  # The engine prints its panic only once they have ended.
            return vars(self._answer(self._proxy, news, now))

    def _answer(self, proxy: Proxy, news: WorldNews, now: float) -> GateAnswer:
        instance = news.instance
        if self._sleepers.deployment(instance):
            idle_seconds = proxy.idle_seconds(instance)
            if idle_seconds is not None:
                self._sleepers.note_use(instance, now - idle_seconds)
        return GateAnswer(
            gate=self._name,
            at=news.at,
            is_drained=not news.is_open and self._is_drained(proxy, instance, now),
            hold_seconds=self._hold_seconds,
            open_streams=proxy.open_streams(instance),
            has_shard_commands=self._relay.has_commands(instance),
            idle_seconds=self._sleepers.idle_seconds(instance, now),
            may_sleep=self._sleepers.may_sleep(instance, now),
        )

    def _is_drained(self, proxy: Proxy, instance: str, now: float) -> bool:
        hold = self._holds.get(instance)
        if hold and now - hold.since < REPLY_SECONDS and proxy.awaiting_replies(instance):
            return False
        return not proxy.in_flight(instance)

    def _is_its_pod(self, instance: str, address: str) -> bool:
        """A pod that is leaving may be taken off Kubernetes' list while it still runs its world."""
        known = self._routes.get(instance)
        is_running_there = known and known.address == address and time.monotonic() - known.heard < SILENCE_SECONDS
        return bool(is_running_there) or self._addresses.has(instance, address)

    def _take_confirmed(self) -> None:
        """A new pod may announce itself just before Kubernetes lists it."""
        with self._lock:
            for instance, (news, heard) in list(self._unconfirmed.items()):
                if time.monotonic() - heard > SILENCE_SECONDS:
                    del self._unconfirmed[instance]
                elif self._addresses.has(instance, news.address):
                    with suppress(OSError):  # HAProxy has gone. It is given every route when it is back.
                        self._take(news, heard)

    def _take(self, news: WorldNews, heard: float) -> None:
        instance = news.instance
        waiting, _ = self._unconfirmed.get(instance, (None, 0))
        if waiting and waiting.address == news.address:
            del self._unconfirmed[instance]
        known = self._routes.get(instance)
        if not known or news.replaces(known.epoch, heard - known.heard):
            self._routes[instance] = Route(
                news.address, news.is_open, news.epoch, heard, news.is_stalled, news.has_crashed
            )
            self._sleepers.note_news(news, heard)
            self._count_handover(instance, known, heard)
            if news.is_asleep:  # Its next pod is no handover.
                self._holds.pop(instance, None)
        if self._proxy:
            self._put(instance)

    def _last_address(self, message: Any) -> str | None:
        if message["deployment"] != self._deployment:
            return None
        route = self._routes.get(message["instance"])
        return route.address if route and route.heard > 0 else ""

    def _count_handover(self, instance: str, before: Route | None, now: float) -> None:
        route = self._routes[instance]
        if not route.is_open:
            if before and before.is_open and before.epoch:
                self._holds[instance] = _Hold(now, before.address)
            return
        hold = self._holds.pop(instance, None)
        if hold and hold.address != route.address:
            earlier = self._handovers.get(instance, _Handovers())
            self._handovers[instance] = _Handovers(earlier.total + 1, earlier.seconds + now - hold.since)

    def _put(self, instance: str) -> None:
        assert self._proxy
        route = self._routes[instance]
        destination = route.address if route.is_open else HELD
        self._proxy.route(instance, route.detour or destination, route.is_stalled, route.has_crashed)

    def _update_proxy(self, is_ready: bool) -> None:
        self._deployment = self._subjects.deployment()
        with self._lock:
            if self._proxy:
                self._proxy.check()
            else:
                self._proxy = Proxy()
                self._be_ready_within(UNHEARD_GATE_SECONDS)
                # If it is this process that has restarted, the proxy still knows where the worlds are.
                for instance, address in self._proxy.addresses().items():
                    self._routes.setdefault(instance, Route(address, epoch=1))
                for instance in self._routes:
                    self._put(instance)
            self.block_files = apply_orders(self._proxy)
            if is_ready:
                self._proxy.set_flag(READY, True)

    def _be_ready_within(self, seconds: float) -> None:
        self._ready_at = min(self._ready_at, time.monotonic() + seconds)

    def _route_silent_worlds(self) -> None:
        for path in visible_files(GATE_SERVICES):
            instance = path.name
            before = self._routes.get(instance)
            if before and not _is_in_doubt(before):
                continue
            if self._sleepers.deployment(instance) and not self._addresses.count_pods(instance):
                held = replace(before or Route(""), is_open=False, detour="")
                self._replace_route(instance, before, held)
                if self._addresses.is_known:
                    continue
                before = held
            # Its Service may not be in DNS yet, or HAProxy may have gone. The next round tries again.
            with suppress(OSError):
                self._replace_route(instance, before, _route_without_keeper(before, service=path.read_text()))

    def _replace_route(self, instance: str, before: Route | None, route: Route) -> None:
        with self._lock:
            if self._routes.get(instance) == before:  # Otherwise its keeper has spoken meanwhile.
                self._routes[instance] = route
                self._put(instance)

    def _keep_listening(self) -> None:
        """The keepers answer a greeting at once, so it is sent on each new connection."""
        is_known = False
        while True:
            try:
                self._nats.run(lambda client: client.flush())
                if not is_known and self._proxy and self._addresses.is_known:
                    self._nats.publish(self._subjects.gates, {"gate": self._name, "is_leaving": False})
                    is_known = True
                    with self._lock:
                        self._be_ready_within(_STARTING_SECONDS)
            except StoreError:
                is_known = False
            retry_seconds = 0.5 if self._proxy else 0.1
            time.sleep(1 if is_known else retry_seconds)

    def _leave(self, *_: object) -> None:
        with suppress(StoreError):  # The keepers then forget this gate once it is silent and takes no requests.
            self._nats.publish(self._subjects.gates, {"gate": self._name, "is_leaving": True})
            self._nats.run(lambda client: client.flush(1))
        self._relay.leave()
        sys.exit()


def _is_in_doubt(route: Route) -> bool:
    """Whether it leads to a pod whose keeper has fallen silent."""
    leads_to_service = route.is_open and not route.epoch
    return not leads_to_service and time.monotonic() - route.heard >= SILENCE_SECONDS


def _route_without_keeper(before: Route | None, service: str) -> Route:
    """A world whose keeper is away stays where it is while it answers there. After that, its Service knows best."""
    if before and before.is_open and _answers(before.address):
        return replace(before, detour="", is_stalled=False, has_crashed=False)
    *_, socket_address = socket.getaddrinfo(service, ENGINE_PORT)[0]
    address = str(socket_address[0])
    if not before:
        return Route(address)
    return replace(before, detour=address if _answers(address) else "", is_stalled=False, has_crashed=False)


def _answers(address: str) -> bool:
    return probe(address, ENGINE_PORT, timeout=0.5) is Port.OPEN
