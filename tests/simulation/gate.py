"""The gate, by the rules of keeper/gate/control.py."""

from worldstack.keeper.formats.subjects import SILENCE_SECONDS, UNHEARD_GATE_SECONDS
from worldstack.keeper.sidecar.machine.observations import GateAnswered, GateCame, GateLeft
from worldstack.keeper.sidecar.machine.states import Draining, Stopping

_DNS_SECONDS = 5
_UNSEEN_SECONDS = _DNS_SECONDS + 5
_STARTING_SECONDS = 0.5


class Gate:
    def __init__(self, world, name):
        self.world = world
        self.clock = world.clock
        self.name = name
        self.began = self.clock.now
        self.ready_at = self.clock.now + UNHEARD_GATE_SECONDS
        self.is_cut_off = False
        self.is_leaving = False
        self._pod = None
        self._is_open = True
        self._is_stalled = False
        self._epoch = 0
        self._heard_at = 0
        self._in_flight = 0
        self.greet()

    def reaches_nats(self):
        return self.world.is_nats_up and not self.is_cut_off

    def is_in_dns(self):
        return self.clock.now >= self.began + _DNS_SECONDS

    def last_address(self):
        return self._pod.name if self._pod else ""

    def greet(self):
        if self.reaches_nats():
            self.ready_at = min(self.ready_at, self.clock.now + _STARTING_SECONDS)
        self._tell_keepers(GateCame(self.name))

    def leave(self):
        if self._in_flight:  # Its proxy waits for those, and its control stops after the proxy.
            self.clock.after(0.2, self.leave)
            return
        self._tell_keepers(GateLeft(self.name))
        self.world.gates.remove(self)

    def hear(self, pod, announcement):
        if self not in self.world.gates or not self.reaches_nats():
            return
        now = self.clock.now
        if announcement.epoch >= self._epoch or now - self._heard_at > SILENCE_SECONDS:
            is_news = (pod, announcement.is_open) != (self._pod, self._is_open)
            if is_news:
                self.send_command(in_flight_for=self.clock.random.choice([0, 0.02, 0.3]))
            self._pod = pod
            self._is_open = announcement.is_open
            self._is_stalled = announcement.is_stalled
            self._epoch = announcement.epoch
            self._heard_at = now
            if is_news:
                self.send_command()
        is_drained = not announcement.is_open and not self._in_flight
        pod.receive(GateAnswered(self.name, announcement.at, is_drained, 30))

    def send_command(self, in_flight_for=0):
        engine = self._destination()
        if not engine:
            return
        if self._has_just_missed_the_keeper(engine.pod):
            return
        if in_flight_for:
            self._in_flight += 1
            self.clock.after(in_flight_for, self._arrive, engine)
        else:
            self.world.promises.acknowledged(engine)

    def _has_just_missed_the_keeper(self, pod):
        """It reached NATS, and a keeper that was about to stop its engine did not hear. The manual lists that."""
        is_new = not self._heard_at and self.ready_at < self.began + UNHEARD_GATE_SECONDS
        if not (is_new and isinstance(pod.state.phase, Draining | Stopping)):
            return False
        return self.name not in dict(pod.state.gates) and pod.state.phase.since - self.began < _UNSEEN_SECONDS

    def _arrive(self, engine):
        if engine.is_alive and engine.pod.answers():
            self.world.promises.acknowledged(engine)
        self._in_flight -= 1

    def _destination(self):
        if self.clock.now < self.ready_at:
            return None
        if self._is_stalled and self.clock.now - self._heard_at <= SILENCE_SECONDS:
            return None
        pod = self._pod if self._is_open else None
        if self.clock.now - self._heard_at > SILENCE_SECONDS and not (pod and pod.answers()):
            pod = next((each for each in self.world.kubernetes.endpoints() if each.answers()), None)
        return pod.engine if pod and pod.answers() else None

    def _tell_keepers(self, message):
        for pod in self.world.kubernetes.pods:
            if self.reaches_nats():
                pod.receive(message)
