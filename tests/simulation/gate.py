"""The gate, by the rules of keeper/gate/control.py."""

from simulation.shard_commands import Relay
from worldstack.keeper.formats.announcements import GateAnswer, WorldNews
from worldstack.keeper.formats.gate import FINAL_SAVE_SECONDS, Pool
from worldstack.keeper.formats.subjects import SILENCE_SECONDS, UNHEARD_GATE_SECONDS
from worldstack.keeper.gate.sleepers import Sleepers
from worldstack.keeper.sidecar.machine.observations import GateCame, GateLeft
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
        self._has_held_requests = False
        self._is_scaling = False
        self._relayed = WorldNews()
        self._relayed_at = 0
        self.relay = Relay(self)
        self.sleepers = Sleepers(30, lambda _: world.kubernetes.count_pods())
        self.sleepers.configure(
            [Pool(["game"], {"game": "game"} if world.sleep_after else {}, world.sleep_after, 0, [])]
        )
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
        if self.world.has_other_shards and self.reaches_nats():
            self.relay.hear(self.relay.commands.on_listening)

    def leave(self, seconds=0):
        # Its proxy waits for those in flight, and its control stops after the proxy.
        commands = self.relay.commands
        patience = 5 + FINAL_SAVE_SECONDS if commands.awaits_last_tick else 5
        if self._in_flight or (commands.remembered and seconds < patience):
            self.clock.after(0.2, self.leave, seconds + 0.2)
            return
        self._tell_keepers(GateLeft(self.name))
        self.world.gates.remove(self)
        successor = self.world.listening_gate()
        if successor and self.reaches_nats():
            self.relay.pass_on(successor.relay)

    def hear(self, pod, announcement):
        if self not in self.world.gates or not self.reaches_nats():
            return
        now = self.clock.now
        if announcement.replaces(self._epoch, now - self._heard_at):
            self.sleepers.note_news(announcement, now)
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
        if self._has_held_requests:
            self.sleepers.note_use("game", now)
        answer = GateAnswer(
            self.name,
            announcement.at,
            is_drained,
            has_shard_commands=self.world.has_other_shards,
            idle_seconds=self.sleepers.idle_seconds("game", now),
            may_sleep=self.sleepers.may_sleep("game", now),
        )
        pod.receive(answer)
        self.scale()

    def relay_news(self, news, now):
        if news.replaces(self._relayed.epoch, now - self._relayed_at):
            self._relayed = news
            self._relayed_at = now
            self.relay.commands.on_news(news, now)

    def relay_time(self, address, time, now):
        if address == self._relayed.address:
            self.relay.commands.on_keeper_time(time, now)

    def scale(self):
        """What keeper/gate/scaler.py does. The API server takes a moment, in which anything may happen."""
        if not self.world.sleep_after or self._is_scaling or not self.world.is_api_server_up:
            return
        now = self.clock.now
        held = ["game"] if self._has_held_requests else []
        commanded = ["game"] if self.relay.commands.waiting() else []
        if held or commanded:
            self.sleepers.note_use("game", now)
        replicas = self.world.kubernetes.replicas
        wants_wake = not replicas and list(self.sleepers.to_wake(held, commanded, now))
        if wants_wake or (replicas and self.sleepers.to_scale_down(now)):
            self._is_scaling = True
            self.clock.after(self.world.random.choice([0.02, 0.02, 0.8]), self._set_replicas, int(bool(wants_wake)))

    def _set_replicas(self, replicas):
        self._is_scaling = False
        self.world.kubernetes.scale(replicas)

    def send_command(self, in_flight_for=0):
        if not self.world.do_players_send:
            self._has_held_requests = False
            return
        engine = self._destination()
        if self.world.sleep_after and self.clock.now >= self.ready_at:
            self.world.used_at = self.clock.now
            self.sleepers.note_use("game", self.clock.now)
            self._has_held_requests = not engine
            self.scale()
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
