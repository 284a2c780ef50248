"""What sidecar/network.py does, between simulated pods."""

from worldstack.keeper.sidecar.machine.describe import describe, is_staying
from worldstack.keeper.sidecar.machine.observations import Asked, Nudged
from worldstack.keeper.store.base import StoreError


class SimulatedNetwork:
    def __init__(self, pod):
        self._pod = pod
        self._world = pod.world
        self._telling_from = 0
        self.had_an_address = False
        self.waited = 0
        """Seconds that the present task has spent on answers that never came."""

    def deployment(self):
        return "here"

    def announce(self, announcement):
        world = self._world
        for gate in world.gates:
            if self._pod.reaches_nats():
                world.clock.after(0.002, gate.hear, self._pod, announcement.news)
                if world.has_other_shards:
                    gate.relay.hear(gate.relay_news, announcement.news)
        if world.has_other_shards and announcement.tell_time_from != self._telling_from:
            self._telling_from = announcement.tell_time_from
            if self._telling_from:
                world.clock.at(self._telling_from, self._tell_time, self._telling_from)

    def _tell_time(self, began):
        clock = self._world.clock
        gate = self._world.listening_gate()
        if began == self._telling_from and clock.now - began < 3 and gate and self._pod.reaches_nats():
            gate.relay.hear(gate.relay_time, self._pod.name, clock.now)
            clock.after(max(0.002, (clock.now - began) / 20), self._tell_time, began)

    def is_there(self, peer, asks=False):
        other = self._keeper_of(peer)
        if not other:
            self.waited += 1
            return False
        if asks:
            other.receive(Asked(self._pod.peer))
        return is_staying(other.config, other.state)

    def nudge(self, peer):
        other = self._keeper_of(peer)
        if other:
            other.receive(Nudged())

    def is_engine_on_nats(self, prefix):
        self._require_nats()
        regions = (prefix, self._pod.release.region)
        pods = self._world.kubernetes.pods
        return any(pod.answers() and pod.engine_reaches_nats() and pod.release.region in regions for pod in pods)

    def address_known_to_gate(self):
        gates = [gate for gate in self._world.gates if gate.reaches_nats()]
        address = gates[0].last_address() if gates else None
        self.had_an_address = self.had_an_address or bool(address)
        return address

    def plays_at(self, address, holder=""):
        for pod in self._world.kubernetes.pods:
            if pod.name == address and pod is not self._pod and pod.is_keeper_up and pod.is_reachable():
                status = describe(pod.config, pod.state, self._world.clock.now)
                return status.holds_lease
        return False

    def is_own_service_open(self):
        endpoints = self._world.kubernetes.endpoints()
        pod = self._world.clock.random.choice(endpoints) if endpoints else None
        if pod and not pod.is_reachable():
            self.waited += 1
            return False
        return bool(pod and pod.engine and pod.engine.is_listening)

    def gates_in_dns(self):
        return {gate.name for gate in self._world.gates if gate.is_in_dns()}

    def takes_requests(self, address):
        return any(gate.name == address for gate in self._world.gates)

    def _keeper_of(self, peer):
        self._require_nats()
        for pod in self._world.kubernetes.pods:
            if pod.peer == peer and pod.is_keeper_up and pod.reaches_nats():
                return pod
        return None

    def _require_nats(self):
        if not self._pod.reaches_nats():
            raise StoreError("cannot read NATS: timeout")
