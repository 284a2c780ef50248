"""What must hold after every step."""

import math
from contextlib import suppress
from typing import NamedTuple

from simulation.clock import START, BeyondPromisesError, BrokenPromiseError
from simulation.engine import Flaw
from simulation.store import JOURNAL
from worldstack.keeper.formats.journal import DamagedJournalError, Journal
from worldstack.keeper.formats.subjects import HEARTBEAT_SECONDS
from worldstack.keeper.sidecar.machine.describe import describe
from worldstack.keeper.sidecar.machine.fence import TAKEOVER_SECONDS
from worldstack.keeper.sidecar.machine.pace import LONGEST_WAIT
from worldstack.keeper.sidecar.machine.states import Draining, Left, Probation, Purpose, Stopping

_RECOVERY_SECONDS = 15
"""For a keeper to write its lease and its journal again, in a store that has lost them."""
_SILENCING_FAULTS = (
    "NATS outage",
    "lost store",
    "no NATS",
    "a gate has no NATS",
    "killed keeper",
    "a task will be cut short",
)
"""Faults after which a gate may no longer hold a stopping engine's requests."""
_NODE_FAULTS = ("lost node", "freeze", "cut off")
"""Faults that take a whole pod away."""
_SLOWING_FAULTS = ("stall", "behind", "slow saves", "full store")
_SLOW_SAVE_SECONDS = 20
"""A final save that takes no longer than this must be waited for."""


class Fault(NamedTuple):
    kind: str
    began: float
    ends: float
    pod: object
    """The one that it struck, or None if it struck all."""


class Promises:
    def __init__(self, world):
        self.world = world
        self.clock = world.clock
        self.faults = []
        self.newest = None
        """The engine that was started last."""
        self.commands = []
        """When each was acknowledged, and by which engine."""
        self.losses = 0
        self._expected = 0
        """A bit for each command that has been acknowledged, and has not been judged as lost."""
        self._marks = set()
        self._doubted = []
        """Losses whose marks are due only once the next run has saved."""
        self.engines = []

    def has_suffered(self, pod, since, until, *kinds):
        """From any of those faults, or from any at all."""
        return any(
            (not kinds or kind in kinds) and began <= until and ends >= since and struck in (None, pod)
            for kind, began, ends, struck in self.faults
        )

    def acknowledged(self, engine):
        if engine is not self.newest and self.clock.now - engine.pod.thawed_at < 0.11:
            return  # A request that was in flight to a frozen node. The takeover has marked its loss.
        if engine is not self.newest:
            raise BrokenPromiseError(
                f"two writers: {engine.pod.name} takes commands after {self.newest.pod.name} began"
            )
        if engine.has_restored and not engine.has_acknowledged and not engine.release.flaw:
            self._judge_losses(engine)
        command = 1 << len(self.commands)
        self.commands.append((self.clock.now, engine))
        self._expected |= command
        engine.acknowledge(command)

    def engine_started(self, engine):
        if self.newest and self.newest.is_alive:
            self._end_if_nothing_showed(self.newest.pod, engine.pod)
        self.newest = engine
        self.engines.append(engine)
        engine.had_unknown_pace = self._has_unknown_pace(engine)

    def _end_if_nothing_showed(self, holder, taker):
        """That the holder's engine still runs, or to the holder that it may have been replaced."""
        is_another_world = holder.state.lease.world != taker.state.lease.world
        if is_another_world and not holder.reaches_nats() and not taker.network.had_an_address:
            raise BeyondPromisesError("the store was lost while its holder had no NATS, and no gate knew of that pod")
        if holder.is_cut_off and not holder.state.contact.has_heard_api_server:
            raise BeyondPromisesError("a keeper that had never reached the API server could not tell it was cut off")
        has_no_keeper = not holder.is_keeper_up and self.clock.now - holder.state.stepped_at > TAKEOVER_SECONDS
        if has_no_keeper and not holder.engine_reaches_nats():
            raise BeyondPromisesError("an engine had neither its keeper nor NATS for half a minute")

    def engine_restored(self, engine):
        if engine is not self.newest:
            return  # Its node has thawed. Whatever it then saves or acknowledges is judged.
        if engine.has_acknowledged and not engine.release.flaw:
            self._judge_losses(engine)
        if engine.is_half_changed and self._has_lost_a_spare(0):
            raise BeyondPromisesError("the store had no room for a copy, and the pod that kept one on its disk is away")
        if engine.is_half_changed and self._has_lost_the_note_of_a_probation():
            raise BeyondPromisesError("the journal was damaged, and a pod on probation went without a word")
        if engine.is_half_changed:
            raise BrokenPromiseError(f"a crash's save became the world: {engine.pod.name} restored it")

    def _has_lost_a_spare(self, since):
        """One that had the commands from that time."""
        away = [fault.pod for fault in self.faults if fault.kind in _NODE_FAULTS]
        if self.has_suffered(None, 0, math.inf, "full store"):
            away += [engine.pod for engine in self.engines if engine.pod.is_gone]
        return any(pod.host.open_spare() and pod.host.spare_kept_at >= since for pod in away)

    def _has_lost_the_note_of_a_probation(self):
        if not self.has_suffered(None, 0, math.inf, "damaged journal"):
            return False
        crashed = [each for each in self.engines if each.has_half_run_a_tick]
        return any(
            self.has_suffered(each.pod, each.began, self.clock.now, *_NODE_FAULTS, *_SILENCING_FAULTS)
            for each in crashed
        )

    def save_lands(self, engine):
        if engine is not self.newest:
            raise BrokenPromiseError(f"two writers: {engine.pod.name} saves after {self.newest.pod.name} began")

    def engine_ordered(self, engine, verb):
        """Only a handover, a deleted pod or a real fault may stop a good engine that has players."""
        pod, phase = engine.pod, engine.pod.state.phase
        is_test = verb == "stop" and isinstance(phase, Stopping) and phase.purpose is Purpose.TEST
        engine.was_tested = engine.was_tested or is_test
        if engine.release.flaw or not engine.has_acknowledged:
            return
        if verb == "pause" and not self._may_be_paused(pod):
            raise BrokenPromiseError(f"a healthy world was stopped: {pod.name} paused its engine")
        if verb == "kill" and engine is self.newest and engine.is_listening and not self._may_be_killed(engine):
            raise BrokenPromiseError(f"a healthy world was stopped: {pod.name} killed its engine")
        if verb == "stop" and self._could_have_waited_for_nats(engine):
            raise BrokenPromiseError(f"a healthy world was stopped: {pod.name} did not wait for its engine's NATS")
        if is_test and not (self._may_look_hung(engine) or engine.had_unknown_pace):
            raise BrokenPromiseError(f"a healthy world was stopped: {pod.name} took its engine for hung")

    def _may_be_paused(self, pod):
        now = self.clock.now
        was_cut_off = self.has_suffered(pod, now - 15, now, "cut off")  # A call to the store may hang for most of that.
        return was_cut_off or self.has_suffered(pod, now - 3, now, "freeze", "long API outage")

    def _could_have_waited_for_nats(self, engine):
        pod, now = engine.pod, self.clock.now
        phase, leaving_since = pod.state.phase, pod.state.leaving_since
        if not (leaving_since and isinstance(phase, Stopping)) or phase.is_saved or phase.since < now:
            return False
        has_just_failed = any(now - 1 < fault.began for fault in self.faults)
        return not pod.engine_reaches_nats() and not has_just_failed and now - leaving_since < _SLOW_SAVE_SECONDS

    def _may_be_killed(self, engine):
        pod, now = engine.pod, self.clock.now
        if pod.is_terminating or engine.was_tested:
            return True
        if self.has_suffered(pod, engine.began, now, "freeze", "cut off", "crash", "lost store"):
            return True
        if pod.state.lease.holder != pod.name and self.has_suffered(None, 0, now, "lost store"):
            return True  # The world from before the loss has come back.
        if not engine.stop_began:
            return False
        return now - engine.stop_began > _SLOW_SAVE_SECONDS or self.has_suffered(pod, now - 10, now, *_SILENCING_FAULTS)

    def keeper_moved(self, pod):
        self._read_marks()
        phase = pod.state.phase
        if isinstance(phase, Probation):
            pod.engine.was_opened = True
        if isinstance(phase, Draining | Stopping) and phase.purpose is Purpose.SLEEP:
            self._require_idleness(pod, phase)
            self.world.on_drowsiness()
        if self.world.do_shards_send:
            self.world.sender.send_around_now()

    def _require_idleness(self, pod, phase):
        """The gates tell of a request only in their next answer."""
        idle_seconds = self.clock.now - self._used_until(self.clock.now - HEARTBEAT_SECONDS - 1)
        if isinstance(phase, Draining) and idle_seconds < self.world.sleep_after and not self.faults:
            raise BrokenPromiseError(f"a healthy world was stopped: {pod.name} fell asleep while it was in use")

    def _used_until(self, before):
        return max((time for time, _ in self.commands if time < before), default=0)

    def check_sleep(self):
        """A world that is left alone, on a good day, gives up its pod."""
        world, engine = self.world, self.newest
        if self.faults or not engine.is_alive or not world.kubernetes.is_settled() or engine.pod.state.soak:
            return
        idle_seconds = self.clock.now - max(world.used_at, engine.began, engine.pod.ready_since)
        stopping_seconds = 2 * engine.release.interval + engine.release.stop_seconds + 3
        if idle_seconds > world.sleep_after + 3 * HEARTBEAT_SECONDS + stopping_seconds:
            raise BrokenPromiseError(f"an idle world did not sleep: {engine.pod.name}")

    def keeping_history(self, work, *arguments):
        """Whatever writes checkpoints may drop old ones only to make room for a new one that then fits."""
        disk = self.world.disk
        if disk.cap == math.inf:
            return work(*arguments)
        before = len(disk.copies())
        try:
            return work(*arguments)
        finally:
            if before > 2 and len(disk.copies()) < before / 2 - 1:
                raise BrokenPromiseError(f"the history was erased: {before} checkpoints became {len(disk.copies())}")

    def check_rollout(self):
        for pod in self.world.kubernetes.pods:
            if self._must_fail(pod.release) and describe(pod.config, pod.state, self.clock.now).is_proven:
                raise BrokenPromiseError(f"a bad release was accepted: {pod.name} {pod.release.flaw.value}")

    def _must_fail(self, release):
        if release.flaw is Flaw.COMES_UP_EMPTY:
            return release.interval <= LONGEST_WAIT and not self.has_suffered(None, 0, math.inf, "lost store")
        # With no player, nothing shows the flaw of the one. With no save for minutes, nothing shows a hang.
        return release.flaw not in (None, Flaw.PANICS_AT_A_COMMAND) and release.interval <= LONGEST_WAIT

    def check_marks(self):
        """With no fault and no bad release, nothing may even look lost, unless the saves take most of their 2 s."""
        self._read_marks()
        for loser, times in self._doubted:
            if not self.has_suffered(None, times[0], self.clock.now, "lost store"):
                self._require_mark(loser, times)
        has_seemed_bad = any(each.release.flaw or self._has_stopped_like_a_hang(each) for _, each in self.commands)
        has_seemed_bad = has_seemed_bad or any(each.release.flaw and each.was_opened for each in self.engines)
        has_deleted_a_slow_world = any(each.release.tick_work and each.was_deleted for each in self.engines)
        is_good_day = not (self.faults or has_seemed_bad or has_deleted_a_slow_world)
        if self._marks and is_good_day and self.world.save_seconds < 1:
            raise BrokenPromiseError("a loss was marked on a good day")

    def is_safe(self, since):
        """Whether the store has a command from since then, and each earlier one that is not marked as lost."""
        saved = self.world.saved()
        if not (saved and saved.commands):
            return False
        count = saved.commands.bit_length()
        newest_at, _ = self.commands[count - 1]
        up_to_newest = (1 << count) - 1
        missing = self._expected & up_to_newest & ~saved.commands
        return newest_at >= since and not missing

    def _judge_losses(self, engine):
        lost = self._expected & ~engine.commands & ~engine.queue
        self._expected &= ~lost
        self._read_marks()
        times_by_engine = {}
        for number in range(lost.bit_length()):
            if lost >> number & 1:
                time, loser = self.commands[number]
                times_by_engine.setdefault(loser, []).append(time)
        for loser, times in times_by_engine.items():
            self.losses += 1
            self._judge_loss(engine, loser, times)

    def _judge_loss(self, engine, loser, times):
        """`engine` lacks the commands that `loser` acknowledged at those times."""
        what = f"what {loser.pod.name} acknowledged from {times[0] - START:.2f} to {times[-1] - START:.2f}"
        self.clock.note("", f"lost: {what}")
        last_guarded_at = min(times[0], loser.pod.state.looked_at)
        if self.has_suffered(None, last_guarded_at - _RECOVERY_SECONDS, self.clock.now, "lost store"):
            return  # The marks went with it.
        if engine.pod.state.lease.world < loser.world_id:
            return  # It had begun a new world after the store was lost, and the old one has come back.
        if self.has_suffered(None, loser.began, loser.restored_at, "lost store"):
            return  # It found no world to restore.
        if not self._is_unavoidable(loser, times[0]):
            raise BrokenPromiseError(f"a planned action lost {what}")
        if times[-1] - times[0] > self._longest_loss(loser):
            raise BrokenPromiseError(f"a loss was not kept short: {what}")
        if loser.has_stopped_unseen:
            return  # A stall ended just as it was stopped, before its pace was known. The manual lists that.
        if loser.pod.state.doubtful_stop:
            self._doubted.append((loser, times))
            return
        self._require_mark(loser, times)

    def _require_mark(self, loser, times):
        what = f"what {loser.pod.name} acknowledged from {times[0] - START:.2f} to {times[-1] - START:.2f}"
        # If its keeper could not settle, the next one can only count from the final save.
        is_unsettled = loser.stop_began and isinstance(loser.pod.state.phase, Left) and loser.pod.state.lease.running
        least = 0 if is_unsettled else times[-1] - times[0]
        if not any(time + seconds + 1 > times[0] and seconds + 1 >= least for time, seconds in self._marks):
            raise BrokenPromiseError(f"a loss was not marked: {what}")

    def _longest_loss(self, engine):
        """For a release that hangs on a good day: until its first save is overdue."""
        release = engine.release
        is_measurable = release.flaw is Flaw.HANGS_IN_FIRST_TICK and not self.faults and not engine.had_unknown_pace
        return 1.1 * release.interval + 5 if is_measurable and release.interval <= LONGEST_WAIT else math.inf

    def _is_unavoidable(self, engine, since):
        pod = engine.pod
        until = min(engine.ended, self.clock.now)
        if engine.release.flaw or self._may_look_hung(engine) or self._has_lost_a_spare(since):
            return True
        if engine.release.stop_seconds and engine.had_unknown_pace and pod.is_terminating:
            return True  # Its grace period cannot cover both a save that seems late and its slow stop.
        if self._has_stopped_like_a_hang(engine):
            return True
        if not engine.has_restored and self.has_suffered(pod, engine.began, until, *_SILENCING_FAULTS, "cut off"):
            return True  # Its restore failed after a gate had lost its keeper or, with no log, its port was trusted.
        if self.has_suffered(pod, since, self.clock.now, "kill", "crash", *_NODE_FAULTS):
            return True
        # None of these can wait for a periodic save, so any fault can take their final one.
        cannot_wait = pod.is_terminating or engine.release.interval > LONGEST_WAIT or engine.was_tested
        stopping_since = min(since, pod.state.leaving_since or since)
        return cannot_wait and self.has_suffered(
            pod, stopping_since - 30, until, *_SILENCING_FAULTS, *_SLOWING_FAULTS, "freeze", "cut off"
        )

    def _has_stopped_like_a_hang(self, engine):
        """With no log, nothing tells a slow final save from a hang."""
        return engine.was_tested and engine.release.stop_seconds and self.world.is_quiet

    def _may_look_hung(self, engine):
        """On probation, nothing outside tells these from a hang."""
        if engine.release.tick_work and engine.was_tested:
            return True
        kinds = ("stall", "behind", "freeze")
        is_on_probation = (
            engine.pod.state.lease.is_on_probation or engine.pod.state.lease.release != engine.release.name
        )
        return is_on_probation and self.has_suffered(
            engine.pod, engine.began - 1, min(engine.ended, self.clock.now), *kinds
        )

    def _has_unknown_pace(self, engine):
        """Or another than the release before it had."""
        lease, release = engine.pod.state.lease, engine.release
        return lease.save_ticks != release.save_ticks or not math.isclose(
            lease.tick_seconds, release.tick_seconds, rel_tol=0.1
        )

    def _read_marks(self):
        with suppress(DamagedJournalError):
            journal = Journal.from_json(self.world.disk.read(JOURNAL)[1])
            self._marks |= {(each.time, each.lost_seconds) for each in journal.checkpoints if each.kind == "rewound"}
