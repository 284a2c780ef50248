"""One pod on a node of its own: the kubelet, start.sh, and the loop round the real machine."""

import math

from simulation.engine import Engine
from simulation.network import SimulatedNetwork
from simulation.store import KilledError, SimulatedHost, StoreClient
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.lease import Peer
from worldstack.keeper.sidecar.machine import observations, step
from worldstack.keeper.sidecar.machine.actions import Announce, AskEngine, MarkReady, Order, Prepare, ProbeApiServer
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.observations import EngineAnswered, Fault, Observation, Probed, TaskFailed
from worldstack.keeper.sidecar.machine.states import Draining, Left, Outcome, Settling, State, Stopping
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.sidecar.tasks.perform import perform

GRACE_PERIOD = 30
BOOT_TIMEOUT = 15
_CONNECTION_SECONDS = 25
"""After which the NATS server drops a client that is silent."""
_RECONNECT_SECONDS = 0.5
"""The engine's client waits at least this long before it connects again."""


class Pod:
    def __init__(self, world, name, release):
        self.world = world
        self.clock = world.clock
        self.name = name
        self.release = release
        self.peer = Peer(name, release.region)
        self.config = Config(
            instance="game",
            pod=name,
            prefix=release.region,
            address=name,
            release=release.name,
            build=release.name,
            has_gate=True,
            boot_timeout=BOOT_TIMEOUT,
            grace_period=GRACE_PERIOD,
            configured_save_ticks=100,
            shrink_limit=1,
            is_quiet=world.is_quiet,
            soak_seconds=world.soak_seconds,
        )
        self.state = State()
        self.facts = observations.Engine()
        self.engine = None
        self.network = SimulatedNetwork(self)
        self.host = SimulatedHost(self.clock)
        self.store = StoreClient(world.disk, self.reaches_nats)
        self.is_keeper_up = False
        self.is_frozen = False
        self.is_cut_off = False
        self.has_lost_nats = False
        self.is_gone = False
        self.is_terminating = False
        self.away_since = None
        self.ready_since = None
        self.engine_reconnects_at = 0
        self.dies_in_next_task = None
        self.made_at = self.clock.now
        self.thawed_at = 0
        self.must_fail_soak = False
        self._deferred = []
        self._life = 0
        self._wake_at = math.inf
        self._restarts = 0
        self._is_signalled = False
        self._later(self.clock.random.uniform(0.5, 2), self._start)

    def is_reachable(self):
        return not (self.is_frozen or self.is_cut_off or self.is_gone)

    def reaches_nats(self):
        return self.world.is_nats_up and not self.has_lost_nats and self.is_reachable()

    def engine_reaches_nats(self):
        return self.reaches_nats() and self.clock.now >= self.engine_reconnects_at

    def answers(self):
        return bool(self.engine and self.engine.is_listening and not self.engine.is_paused and self.is_reachable())

    # The node.

    def go_away(self, is_frozen):
        self.away_since = self.clock.now
        self.is_frozen = is_frozen
        self.is_cut_off = not is_frozen
        if is_frozen and self.engine:
            self.engine.pause()

    def come_back(self):
        if self.clock.now - self.away_since > _CONNECTION_SECONDS:
            self.engine_reconnects_at = self.clock.now + _RECONNECT_SECONDS
        if self.is_frozen and self.engine and not self.facts.is_paused:
            self.thawed_at = self.clock.now
            self.engine.resume()
        self.away_since = None
        self.is_frozen = False
        self.is_cut_off = False
        deferred = self._deferred
        self._deferred = []
        for action, arguments in deferred:
            self._later(0.1, action, *arguments)  # The engine may run for that long before its keeper does.
        self._wake_at = math.inf
        self._wake(0.1)
        if self.is_terminating:
            self._later(2, self.delete)

    def vanish(self):
        self.is_gone = True
        self.is_keeper_up = False
        if self.engine:
            self.engine.kill()

    def _later(self, seconds, action, *arguments):
        self.clock.after(seconds, self._unless_frozen, action, arguments)

    def _unless_frozen(self, action, arguments):
        if self.is_frozen:
            self._deferred.append((action, arguments))
        elif not self.is_gone:
            action(*arguments)

    # The kubelet.

    def delete(self):
        self.is_terminating = True
        if self._is_signalled or not self.is_reachable():
            return
        self._is_signalled = True
        self.clock.note(self.name, "gets SIGTERM")
        self.log(is_leaving=True)
        self._later(GRACE_PERIOD, self._remove)
        self._later(5, self._stop_without_keeper)
        if not self.facts.is_container_up:
            self._end_keeper()

    def kill_container(self):
        if self.facts.is_container_up:
            self._exit_container()

    def kill_keeper(self):
        if self.is_keeper_up:
            self.is_keeper_up = False
            self._life = self._life + 1
            self._later(self.clock.random.choice([1, 1, 12]), self._start_keeper)

    def is_ready(self):
        return self.facts.is_ready and self.is_keeper_up

    def _start(self):
        self._start_keeper()
        self._later(0.5, self._start_container)

    def _start_keeper(self):
        if self._is_signalled:
            return
        if self._life:
            self.state = step.after_restart(self.state, self.clock.now)
        repository = CheckpointRepository(self.store, "game", keep=3, host=self.host)
        self._context = Context(self.config, repository, self.network, lambda: self.release.name)
        self.is_keeper_up = True
        self._messages = []
        self._result = None
        self._is_busy = False
        self._wake_at = math.inf
        self._wake()
        self.world.kubernetes.look_soon()

    def _start_container(self):
        if not self._is_signalled:
            self.log(container=self.facts.container + 1, is_container_up=True)

    def _exit_container(self):
        if self.engine:
            self.engine.kill()
        self.ready_since = None
        self.log(is_container_up=False, is_ready=False)
        if self._is_signalled:
            self._end_keeper()
        else:
            self._later(min(1 + 10 * self._restarts, 30), self._start_container)
            self._restarts += 1

    def _end_keeper(self):
        self._later(0.1 if isinstance(self.state.phase, Left) else 5, self._remove)

    def _remove(self):
        self.vanish()
        self.world.kubernetes.remove(self)

    # start.sh.

    def log(self, **facts):
        if self.world.is_quiet:
            facts = {name: value for name, value in facts.items() if name not in ("has_begun_loop", "is_shutting_down")}
        self.facts = self.facts._replace(**facts)
        self._wake(0.002)

    def engine_exited(self, status):
        self.log(exit_status=status, is_listening=False)

    def _stop_without_keeper(self):
        if self.is_keeper_up:
            self._later(5, self._stop_without_keeper)
        elif self.engine and self.engine.is_alive:
            self.engine.terminate()

    def _carry_out(self, order):
        engine = self.engine
        if order.verb == "start" and order.number > self.facts.run:
            facts = self.facts
            self.facts = observations.Engine(
                facts.container,
                is_container_up=True,
                is_ready=facts.is_ready,
                is_leaving=facts.is_leaving,
                run=order.number,
            )
            self.engine = Engine(self)
            self.engine_reconnects_at = 0
            self.world.promises.engine_started(self.engine)
            self._wake(0.002)
        elif order.verb == "exit":
            self._exit_container()
        elif order.verb != "wait" and engine and engine.is_alive:
            self.world.promises.engine_ordered(engine, order.verb)
            self._signal(engine, order.verb)

    def _signal(self, engine, verb):
        if verb == "kill":
            engine.kill()
        elif verb == "stop":
            self.log(was_told_to_stop=True)
            engine.terminate()
        elif verb == "pause":
            engine.pause()
            self.log(is_paused=True)
        elif verb == "resume":
            engine.resume()
            self.log(is_paused=False)

    # The keeper's loop.

    def receive(self, message):
        if self.is_keeper_up and self.reaches_nats():
            self._messages.append(message)
            self._wake(0.002)

    def _wake(self, seconds=0.0):
        at = self.clock.now + seconds
        if at < self._wake_at:
            self._wake_at = at
            self.clock.at(at, self._step, at)

    def _step(self, at):
        if at != self._wake_at or self.is_frozen or not self.is_keeper_up:
            return
        facts, before = self.facts, self.state.phase
        if facts.is_listening != bool(self.engine and self.engine.is_listening):
            facts = facts._replace(is_listening=not facts.is_listening)
            self.facts = facts
        seen = Observation(self.clock.now, facts, tuple(self._messages), self._result, self._is_busy)
        self._messages = []
        self._result = None
        self._wake_at = math.inf
        self.state, actions, wake_at = step.step(self.config, self.state, seen)
        if type(before) is not type(self.state.phase):
            self.clock.note(self.name, _described(self.state.phase))
            self.world.promises.keeper_moved(self)
        self._wake(max(wake_at - self.clock.now, 0.001))
        for action in actions:
            self._act(action)

    def _act(self, action):
        if isinstance(action, Announce):
            self.network.announce(action)
        elif isinstance(action, Order):
            self._carry_out(action)
        elif isinstance(action, MarkReady):
            self.ready_since = self.clock.now
            self.log(is_ready=True)
            self.world.kubernetes.look_soon()
        elif isinstance(action, AskEngine):
            self._later(0.01, self._hear, self._life, EngineAnswered(self.release.tick_seconds))
        elif isinstance(action, ProbeApiServer):
            has_answered = self.world.is_api_server_up and self.is_reachable()
            self._later(0.01 if has_answered else 2, self._hear, self._life, Probed(has_answered))
        else:
            self._is_busy = True
            seconds = self.world.save_seconds if isinstance(action, Prepare) else 0.005
            self._later(seconds, self._perform, self._life, action)

    def _hear(self, life, message):
        if life == self._life and self.is_keeper_up:
            self._messages.append(message)
            self._wake()

    def _perform(self, life, task):
        if life != self._life:
            return
        self.network.waited = 0
        if self.dies_in_next_task:
            self.store.calls_left = self.clock.random.randrange(20)
            self.store.then = self.dies_in_next_task
        try:
            result = self.world.promises.keeping_history(perform, self._context, task)
        except KilledError:
            self.dies_in_next_task = None
            self.clock.note(self.name, f"its keeper is killed in {type(task).__name__}")
            self.kill_keeper()
            return
        finally:
            if self.store.calls_left == math.inf:
                self.dies_in_next_task = None
            self.store.calls_left = math.inf
        if isinstance(result, TaskFailed) and result.fault is Fault.STORE_AWAY and self.world.is_nats_silent(self):
            self.network.waited += 10
        self._later(0.005 + self.network.waited, self._finish, life, result)

    def _finish(self, life, result):
        if life == self._life:
            self._result = result
            self._is_busy = False
            self._wake()


def _described(phase):
    name = type(phase).__name__
    if isinstance(phase, Settling):
        words = [name]
        if phase.ending.outcome is Outcome.REJECTED:
            words.append("(rejected)")
        if phase.ending.has_lost_play:
            words.append("(play lost)")
        return " ".join([*words, phase.ending.failure[:60]])
    if isinstance(phase, Draining | Stopping):
        return f"{name} for {phase.purpose.name.lower()}"
    return name
