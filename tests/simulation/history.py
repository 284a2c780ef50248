"""A seed's deploys and faults. Once they end, the world must be served again."""

import itertools
import math
from contextlib import suppress
from dataclasses import replace

from simulation.clock import BeyondPromisesError, BrokenPromiseError, Clock
from simulation.engine import Flaw, Release, Saved
from simulation.promises import Fault
from simulation.store import JOURNAL, SNAPSHOT, KilledError, SimulatedHost, StoreClient
from simulation.verdicts import check_verdicts
from simulation.world import World
from support.snapshots import envelope
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.sidecar.machine.states import Failed
from worldstack.keeper.store.base import StoreError

# Seconds a tick, and ticks between saves: the two templates, worldstack's default, and both extremes.
_PACES = [(0.05, 50), (0.05, 50), (0.05, 100), (0.05, 100), (1, 50), (0.05, 10), (0.05, 6000)]
_FIRST_TICK = 1_000_000
_RECOVERY_SECONDS = 300


class History:
    def __init__(self, seed):
        self.seed = seed
        self.clock = Clock(seed)
        self.random = self.clock.random
        self.world = World(self.clock, seed)
        self.kubernetes = self.world.kubernetes
        self.promises = self.world.promises
        self.releases = [Release("v1", *self.random.choice(_PACES))]
        self._names = (f"v{number}" for number in itertools.count(2))
        self._calm_at = 0
        self._recovered_from = 0
        self._outages = {"NATS": 0, "API server": 0}

    def run(self):
        """Returns what went wrong, with the seed and the end of the trace, or nothing."""
        try:
            self._begin()
            self._disturb()
            self._recover()
            self.promises.check_marks()
            self.world.sender.check_losses(until=self._recovered_from)
        except BeyondPromisesError as limit:
            self.clock.note("", str(limit))
        except BrokenPromiseError as error:
            return f"Seed {self.seed}: {error}\n{self.clock.story(40)}"
        return None

    def _begin(self):
        first = self.releases[0]
        self.clock.note("game", f"saves every {first.interval:g} s, in {self.world.save_seconds} s")
        for _ in range(self.random.choice([1, 1, 2])):
            self.world.add_gate()
        self.world.disk.write(SNAPSHOT, envelope(_FIRST_TICK, self.clock.now, self.world.bytes_of(Saved(_FIRST_TICK))))
        self.kubernetes.deploy(first)
        self._pass(10 + first.interval * self.random.uniform(1, 2))
        self.world.do_shards_send = self.world.has_other_shards

    def _disturb(self):
        deeds = [self._roll_out] * 8 + [self._roll_out_bad_release] * 5 + [self._delete_pod] * 3
        deeds += [self._roll_out_slow_release] * 2
        deeds += [self._roll_back, self._roll_back, self._force, self._roll_gate, self._take_checkpoint]
        faults = [
            self._kill_container,
            self._crash,
            self._kill_keeper,
            self._cut_task_short,
            self._cut_task_short,
            self._lose_node,
            self._freeze,
            self._cut_off,
            self._cut_pod_from_nats,
            self._cut_gate_from_nats,
            self._stop_nats,
            self._stop_nats,
            self._stop_api_server,
            self._lose_store,
            self._stall,
            self._fall_behind,
            self._slow_saves,
            self._fill_store,
            self._fill_checkpoints,
            self._bloat,
            self._damage_journal,
        ]
        for _ in range(self.random.randint(2, 6)):
            events = self.random.choice([deeds, faults])
            event = self.random.choice(events)
            if self.world.sleep_after and self.world.random.random() < 0.6:
                self._leave_idle()
            event()
            self._pass(self.random.choice([0.3, 3, 8, 20]) * self.random.random())

    def _recover(self):
        """A full bucket of checkpoints and a damaged journal stay. They may hold a rollout up, but not the world."""
        self._pass(max(0, self._calm_at - self.clock.now))
        self._come_back()
        if self.kubernetes.wanted.flaw or self.kubernetes.wanted.tick_work:
            self._pass(self.random.choice([5, 40, 150]))
            self._deploy(self._new_release())
        calm_at = self.clock.now
        self._recovered_from = calm_at
        patience = _RECOVERY_SECONDS + 4 * max(each.interval for each in self.releases)
        may_be_held_up = self.promises.has_suffered(None, calm_at, calm_at, "no room", "damaged journal")
        while not self._has_recovered(calm_at, may_be_held_up):
            if self.clock.now - calm_at > patience:
                raise BrokenPromiseError("the world was not served again, or its rollout never ended")
            if self._runs_an_accepted_bad_release():
                self._force()
            if any(isinstance(pod.state.phase, Failed) for pod in self._wanted_pods()) and not may_be_held_up:
                self._try_again()
            self._pass(3)

    def _has_recovered(self, calm_at, may_be_held_up):
        is_in_doubt = any(pod.state.doubtful_stop for pod in self.kubernetes.living())
        is_settled = self.kubernetes.is_settled() and not is_in_doubt
        return self.promises.is_safe(since=calm_at) and (may_be_held_up or is_settled)

    def _try_again(self):
        """As `worldstack restart` does. One that its own saves make slow rightly fails, so the next saves less."""
        last = self.releases[-1]
        is_slowed = self.world.save_seconds > last.interval
        self._deploy(self._new_release(save_ticks=last.save_ticks * (3 if is_slowed else 1)))

    def _leave_idle(self):
        """Players or another shard come back later, and often just as the world falls asleep."""
        world = self.world
        random = world.random
        if not world.do_players_send:
            return
        self.clock.note("", "IDLE")
        world.do_players_send = False
        world.do_shards_send = False
        is_shard_first = world.has_other_shards and random.random() < 0.5
        come_back = self._send_from_shard if is_shard_first else self._come_back
        if random.random() < 0.5:
            world.on_drowsiness = lambda: self.clock.after(random.choice([0.01, 0.3, 2]) * random.random(), come_back)
        seconds = world.sleep_after + self.releases[-1].interval * random.random() + random.choice([0, 10, 25])
        self.clock.after(seconds + 30 * random.random(), come_back)
        self._pass(min(seconds, 90))
        self.promises.check_sleep()

    def _send_from_shard(self):
        self.world.do_shards_send = True
        self.world.sender.send()
        self.clock.after(20, self._come_back)

    def _come_back(self):
        world = self.world
        if not world.do_players_send:
            self.clock.note("", "PLAYERS ARE BACK")
            world.on_drowsiness = lambda: None
            world.do_players_send = True
            world.do_shards_send = world.has_other_shards
            world.send_commands()

    def _wanted_pods(self):
        return [pod for pod in self.kubernetes.living() if pod.release is self.kubernetes.wanted]

    def _runs_an_accepted_bad_release(self):
        pod = self._holder()
        return pod and pod.release.flaw and pod.state.lease.release == pod.release.name

    def _pass(self, seconds):
        end = self.clock.now + seconds
        while self.clock.now < end:
            self.clock.run_until(min(end, self.clock.now + 3))
            self.world.send_commands()
            self.promises.check_rollout()
            check_verdicts(self.world)

    def _holder(self):
        pod = self.promises.newest and self.promises.newest.pod
        return pod if pod in self.kubernetes.pods and not pod.is_gone else None

    def _any_pod(self):
        """Mostly the one that has the world."""
        pods = [pod for pod in self.kubernetes.pods if pod.is_reachable()]
        holder = self._holder()
        if holder in pods:
            pods += [holder, holder]
        return self.random.choice(pods or [None])

    def _suffer(self, kind, seconds=0.0, pod=None, mend=None):
        how_long = f" for {seconds:.1f} s" if 0 < seconds < math.inf else ""
        self.clock.note(pod.name if pod else "", f"FAULT: {kind}{how_long}")
        self.promises.faults.append(Fault(kind, self.clock.now, self.clock.now + seconds, pod))
        if mend:
            self.clock.after(seconds, mend)
            self._calm_at = max(self._calm_at, self.clock.now + seconds)

    def _lasting(self, *choices):
        return self.random.choice(choices) * self.random.uniform(0.7, 1.3)

    # What people and Kubernetes do.

    def _new_release(self, **changes):
        plain = replace(self.releases[-1], name=next(self._names), flaw=None, stop_seconds=0, tick_work=0)
        return replace(plain, **changes)

    def _deploy(self, release):
        flaw = f", which {release.flaw.value}" if release.flaw else ""
        slow = ", whose final save is slow" if release.stop_seconds else ""
        if release.tick_work:
            slow += ", which cannot keep its rate"
        self.clock.note(
            "", f"DEPLOY {release.name} in {release.region}{flaw}{slow}, saving every {release.interval:g} s"
        )
        if release.region != self.releases[-1].region:
            self.clock.after(self.random.uniform(0.5, 3), self._roll_gate)
        self.releases.append(release)
        self.kubernetes.deploy(release)

    def _roll_out(self):
        last = self.releases[-1]
        other_region = "east" if last.region == "west" else "west"
        changes = [{}] * 5 + [{"stop_seconds": 15}, {"region": other_region}]
        if last.interval < 20:
            changes.append({"save_ticks": last.save_ticks * 3})
            changes.append({"tick_seconds": last.tick_seconds * 3})
        self._deploy(self._new_release(**self.random.choice(changes)))

    def _roll_out_bad_release(self):
        self._deploy(self._new_release(flaw=self.random.choice(list(Flaw))))

    def _roll_out_slow_release(self):
        last = self.releases[-1]
        if last.tick_seconds * last.save_ticks <= 5:
            self._deploy(self._new_release(tick_work=7 * last.tick_seconds))

    def _roll_back(self):
        self._deploy(self.releases[max(0, len(self.releases) - 2)])

    def _delete_pod(self):
        pod = self._any_pod() if self.world.is_api_server_up else None
        if pod:
            self.clock.note(pod.name, "DELETE")
            self.kubernetes.delete(pod)

    def _force(self):
        pod = self._holder()
        kubernetes = self.kubernetes
        is_old = pod and pod.release is not kubernetes.wanted and pod.release in kubernetes.replica_sets
        if is_old and self.world.is_api_server_up:
            self.clock.note(pod.name, "FORCE")
            kubernetes.scale_down(pod.release)

    def _roll_gate(self):
        staying = [gate for gate in self.world.gates if not gate.is_leaving]
        old = staying[0]
        new = self.world.add_gate()
        self.clock.note(new.name, f"starts, to replace {old.name}")
        old.is_leaving = True
        self.clock.at(new.ready_at + 8, old.leave)

    def _take_checkpoint(self):
        self.clock.note("", "the CronJob runs")
        store = StoreClient(self.world.disk, lambda: self.world.is_nats_up)
        repository = CheckpointRepository(store, "game", keep=3, host=SimulatedHost(self.clock))
        with suppress(KeeperError):  # It pages.
            self.promises.keeping_history(repository.take_checkpoint, 600)

    # Faults of a pod.

    def _kill_container(self):
        pod = self._any_pod()
        if pod:
            self._suffer("kill", pod=pod)
            pod.kill_container()

    def _crash(self):
        pod = self._holder()
        if pod and pod.engine:
            self._suffer("crash", 3, pod)
            pod.engine.panic()

    def _kill_keeper(self):
        pod = self._any_pod()
        if pod:
            self._suffer("killed keeper", 12, pod)
            pod.kill_keeper()

    def _cut_task_short(self):
        pod = self._any_pod()
        if pod:
            error = self.random.choice([KilledError(), StoreError("cannot read NATS: timeout")])
            self._suffer("a task will be cut short", math.inf, pod)
            pod.dies_in_next_task = error

    # Faults of a node and of the network.

    def _lose_node(self):
        pod = self._any_pod()
        if pod:
            self._suffer("lost node", pod=pod)
            pod.away_since = self.clock.now
            pod.vanish()
            self.kubernetes.look_after_losing_a_node()

    def _freeze(self):
        # An engine whose keeper is down has no one to pause it. docs/recovery.md lists that.
        pod = self._any_pod()
        if pod and pod.is_keeper_up and not pod.dies_in_next_task:
            self._send_away(pod, "freeze")

    def _cut_off(self):
        pod = self._any_pod()
        if pod:
            self._send_away(pod, "cut off")

    def _send_away(self, pod, kind):
        self._suffer(kind, self._lasting(4, 15, 30, 70), pod, pod.come_back)
        pod.go_away(is_frozen=kind == "freeze")
        self.kubernetes.look_after_losing_a_node()

    def _cut_pod_from_nats(self):
        pod = self._any_pod()
        if pod and not pod.has_lost_nats:
            self._suffer("no NATS", self._lasting(3, 15, 50), pod, lambda: setattr(pod, "has_lost_nats", False))
            pod.has_lost_nats = True

    def _cut_gate_from_nats(self):
        def mend():
            gate.is_cut_off = False
            gate.greet()

        gate = self.world.gates[-1]
        if not gate.is_cut_off:
            self._suffer("a gate has no NATS", self._lasting(3, 15, 25, 70), mend=mend)
            gate.is_cut_off = True

    def _stop_nats(self, seconds=None, kind="NATS outage"):
        def mend():
            self._outages["NATS"] -= 1
            self.world.is_nats_up = not self._outages["NATS"]
            for pod in self.kubernetes.pods:
                pod.engine_reconnects_at = self.clock.now + self.random.uniform(0.5, min(20, 0.5 + seconds))
            for gate in self.world.gates:
                self.clock.after(0.5, gate.greet)

        seconds = seconds or self._lasting(1, 3, 15, 45)
        self._suffer(kind, seconds, mend=mend)
        self._outages["NATS"] += 1
        self.world.is_nats_up = False
        self.world.does_nats_refuse = self.random.random() < 0.5

    def _stop_api_server(self):
        def mend():
            self.world.is_api_server_up = True
            self.kubernetes.look_soon()

        if self.world.is_api_server_up:
            seconds = self._lasting(3, 3, 20, 50)
            self._suffer("API outage" if seconds < 5 else "long API outage", seconds, mend=mend)
            self.world.is_api_server_up = False

    # Faults of the store and of the game.

    def _lose_store(self):
        self._stop_nats(self._lasting(3, 10), "lost store")
        self.world.disk.objects.clear()

    def _stall(self):
        pod = self._holder()
        if pod and pod.engine:
            seconds = self._lasting(1, 10, 35)
            self._suffer("stall", seconds, pod, mend=lambda: None)
            pod.engine.stall(seconds)

    def _fall_behind(self):
        def set_work(seconds):
            engines = [pod.engine for pod in self.kubernetes.pods if pod.engine]
            for engine in engines:
                engine.change_pace()
            self.world.tick_work = seconds
            for engine in engines:
                engine.change_pace()

        self._suffer("behind", self._lasting(10, 40), mend=lambda: set_work(0))
        set_work(self.random.choice([0.1, 0.3, 2]))

    def _slow_saves(self):
        self._suffer("slow saves", self._lasting(3, 15, 40), mend=lambda: setattr(self.world, "slowness", 1))
        self.world.slowness = 1000

    def _fill_store(self):
        disk = self.world.disk
        self._suffer("full store", self._lasting(5, 40), mend=lambda: setattr(disk, "largest_write", math.inf))
        disk.largest_write = 50

    def _fill_checkpoints(self):
        self._suffer("no room", math.inf)
        self.world.disk.cap = self.random.choice([50, sum(map(len, self.world.disk.copies())) + 50])

    def _bloat(self):
        for _ in range(3):
            self._take_checkpoint()
            self._pass(3)
        self._suffer("no room", math.inf)
        self.world.disk.cap = 2000
        self.world.size = 3000

    def _damage_journal(self):
        revision, content = self.world.disk.read(JOURNAL)
        if revision:
            self._suffer("damaged journal", math.inf)
            self.world.disk.objects[JOURNAL] = revision, b"?" + content[1:]
