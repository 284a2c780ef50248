"""World Engine v0.16, with its habits.

It acknowledges a command before it runs it, and takes its queue at the start of a tick. It saves inside a tick, gives
up after 2 s, and only logs that. It runs no last tick, ignores SIGTERM while in a tick, and saves on its way out of a
panic or a failed boot. Ticks in which nothing happens are counted, and not run one by one.
"""

import math
from dataclasses import dataclass
from enum import Enum

from simulation.store import SNAPSHOT
from support.snapshots import envelope

SAVE_LIMIT = 2


class Flaw(Enum):
    CANNOT_RESTORE = "cannot restore"
    DIES_IN_RESTORE = "dies in its restore, with no save"
    HANGS_IN_RESTORE = "hangs in its restore"
    COMES_UP_EMPTY = "comes up empty"
    HANGS_IN_FIRST_TICK = "hangs in its first tick"
    PANICS_IN_FIRST_TICK = "panics in its first tick"
    PANICS_AT_A_COMMAND = "panics at its first command"


@dataclass(frozen=True)
class Release:
    name: str
    tick_seconds: float
    save_ticks: int
    region: str = "west"
    stop_seconds: float = 0
    flaw: Flaw | None = None
    tick_work: float = 0
    """Each of its ticks takes this long, so it cannot keep its rate. Nothing may be lost for that."""

    @property
    def interval(self):
        return max(self.tick_seconds, self.tick_work) * self.save_ticks


@dataclass(frozen=True)
class Saved:
    tick: int = 0
    commands: int = 0
    """A bit for each that has been run."""
    is_half_changed: bool = False


class Engine:
    def __init__(self, pod):
        self.pod = pod
        self.world = pod.world
        self.clock = pod.world.clock
        self.release = pod.release
        self.tick = 0
        self.commands = 0
        self.queue = 0
        self.from_shards = []
        self.has_subscribed = False
        self.subscribed_at = math.inf
        self.shut_down_at = math.inf
        self.is_half_changed = False
        self.next_tick_at = math.inf
        self.busy_until = 0
        self.stall_seconds = 0
        self.is_alive = True
        self.is_listening = False
        self.is_stopping = False
        self.is_paused = False
        self.is_saving_last = False
        self.has_acknowledged = False
        self.stop_began = 0
        self.has_restored = False
        self.has_half_run_a_tick = False
        self.has_stopped_unseen = False
        self.was_tested = False
        self.was_deleted = False
        self.was_opened = False
        self.began = self.clock.now
        self.restored_at = self.clock.now
        self.saved_at = 0
        self.ended = math.inf
        self.world_id = pod.state.lease.world
        self._plan = 0
        self._waiting = []
        self._after(0.05, self._open_port)

    def acknowledge(self, command):
        if not self.is_paused:
            self._catch_up()
        self.queue |= command
        self.has_acknowledged = True
        if self.release.flaw is Flaw.PANICS_AT_A_COMMAND:
            self._plan_next_event()

    def take_from_shard(self, sent):
        self._catch_up()
        self.from_shards.append(sent)

    def last_seen_ticking(self):
        return min(self.shut_down_at, self.ended)

    def stall(self, seconds):
        """Its next tick takes that long, as when another shard is silent."""
        if self._is_ticking():
            self._catch_up()
            self.stall_seconds = seconds
            self._plan_next_event()

    def change_pace(self):
        if self._is_ticking():
            self._catch_up()
            self._plan_next_event()

    def panic(self):
        if self._is_ticking() and self.busy_until <= self.clock.now:
            self._catch_up()
            self._shut_down(status=2)

    def terminate(self):
        if self.is_alive and not self.is_stopping:
            self.stop_began = self.stop_began or self.clock.now
            # In a slow world a tick is always due as well, and Go's select may take that first.
            more_ticks = self.clock.random.randrange(4) if self.release.tick_work else 0
            self._after(0.001 + more_ticks * self.release.tick_work, self._notice_signal)

    def kill(self, status=137):
        if self.is_alive:
            self.world.send_commands()
            self.is_alive = False
            self.is_listening = False
            self.ended = self.clock.now
            self.was_deleted = self.pod.is_terminating
            self.pod.engine_exited(status)

    def pause(self):
        if not self.is_paused and self.is_alive:
            self._catch_up()
            self.is_paused = True

    def resume(self):
        """Its ticker has fired meanwhile, so it ticks at once."""
        self.is_paused = False
        if self.next_tick_at < self.clock.now:
            self.next_tick_at = self.clock.now
            self._plan_next_event()
        waiting = self._waiting
        self._waiting = []
        for action, arguments in waiting:
            self._after(0, action, *arguments)

    def _is_ticking(self):
        return self.is_alive and not self.is_stopping and not self.is_paused and self.next_tick_at < math.inf

    def _after(self, seconds, action, *arguments):
        self.clock.after(seconds, self._if_running, action, arguments)

    def _if_running(self, action, arguments):
        if self.is_paused:
            self._waiting.append((action, arguments))
        elif self.is_alive:
            action(*arguments)

    def _open_port(self):
        if not self.pod.reaches_nats():
            self.kill(status=2)
            return
        self.is_listening = True
        self.has_subscribed = True
        self.subscribed_at = self.clock.now
        if self.release.flaw is Flaw.HANGS_IN_RESTORE:
            self.busy_until = math.inf
        else:
            self._after(self.world.save_seconds, self._restore)

    def _restore(self):
        if self.is_stopping:
            return
        if self.release.flaw is Flaw.CANNOT_RESTORE or not self.pod.reaches_nats():
            self._shut_down(status=0)
            return
        if self.release.flaw is Flaw.DIES_IN_RESTORE:
            self.kill(status=2)
            return
        saved = self.world.saved()
        if saved and self.release.flaw is not Flaw.COMES_UP_EMPTY:
            self.tick = saved.tick + 1
            self.commands = saved.commands
            self.is_half_changed = saved.is_half_changed
        self.has_restored = True
        self.restored_at = self.clock.now
        self.world.promises.engine_restored(self)
        self.pod.log(has_begun_loop=True)
        self.next_tick_at = self.clock.now + self.release.tick_seconds
        self._plan_next_event()

    def _tick_work(self):
        return max(self.release.tick_work, self.world.tick_work)

    def _period(self):
        return max(self.release.tick_seconds, self._tick_work())

    def _plain_ticks(self):
        """How many come before the next in which something happens."""
        flaw = self.release.flaw
        if self.stall_seconds or flaw in (Flaw.HANGS_IN_FIRST_TICK, Flaw.PANICS_IN_FIRST_TICK):
            return 0
        if flaw is Flaw.PANICS_AT_A_COMMAND and self.queue:
            return 0
        return -self.tick % self.release.save_ticks

    def _catch_up(self):
        if self.next_tick_at > self.clock.now or self.is_stopping:
            return
        period = self._period()
        ticks = min(int((self.clock.now - self.next_tick_at) / period) + 1, self._plain_ticks())
        if ticks:
            self._run_queue()
            self.tick += ticks
            self.next_tick_at += ticks * period
            self.busy_until = self.next_tick_at - period + self._tick_work()

    def _run_queue(self):
        self.commands = self.commands | self.queue
        self.queue = 0
        for sent in self.from_shards:
            self.world.sender.run(self, sent)
        self.from_shards = []

    def _plan_next_event(self):
        self._plan += 1
        if self.next_tick_at < math.inf:
            at = self.next_tick_at + self._plain_ticks() * self._period()
            self._after(max(0, at - self.clock.now) + 1e-6, self._eventful_tick, self._plan)

    def _eventful_tick(self, plan):
        if plan != self._plan or self.is_stopping:
            return
        self.world.send_commands()
        self._catch_up()
        if self._plain_ticks():
            self._plan_next_event()
            return
        self._plan += 1
        began = self.clock.now
        flaw = self.release.flaw
        had_commands = self.queue
        self._run_queue()
        self.next_tick_at = math.inf
        self.busy_until = math.inf
        if flaw is Flaw.PANICS_IN_FIRST_TICK or (flaw is Flaw.PANICS_AT_A_COMMAND and had_commands):
            run = self.pod.state.run
            self.has_half_run_a_tick = True
            self.is_half_changed = bool(
                run and run.is_on_probation and (not run.opened_at or began - run.opened_at < 0.4)
            )
            self._shut_down(status=2)
        elif flaw is not Flaw.HANGS_IN_FIRST_TICK:
            work = max(self.stall_seconds, self._tick_work())
            self.stall_seconds = 0
            if self.tick % self.release.save_ticks:
                self._after(work, self._end_tick, began)
            else:
                self._after(work, self._save, began, self._end_tick, began)

    def _end_tick(self, began):
        self.world.send_commands()
        self.tick += 1
        self.busy_until = self.clock.now
        self.next_tick_at = max(began + self._period(), self.clock.now)
        if self.stop_began:
            self.has_stopped_unseen = self.clock.now - self.stop_began < 0.5 and not self.pod.state.run.pace.is_measured
            self._notice_signal()
        else:
            self._plan_next_event()

    def _notice_signal(self):
        if self.is_stopping or self.busy_until == math.inf:
            return
        self.world.send_commands()
        # With a tick due as well, Go's select may take either. Stopping is the worse.
        if self.next_tick_at < self.clock.now:
            self._catch_up()
        self.is_stopping = True
        self._after(max(0, self.busy_until - self.clock.now), self._shut_down, 0)

    def _shut_down(self, status):
        self.is_stopping = True
        self.is_saving_last = True
        self.shut_down_at = self.clock.now
        self.pod.log(is_shutting_down=True)
        delay = 0 if status else self.release.stop_seconds
        self._after(delay, self._save, self.clock.now, self._close_port, status)

    def _save(self, stamp, then, *arguments):
        seconds = self.world.save_seconds * self.world.slowness
        if seconds < SAVE_LIMIT and self.pod.engine_reaches_nats():
            self._after(seconds, self._land, stamp, self.clock.now + SAVE_LIMIT, then, arguments)
        else:
            self._after(SAVE_LIMIT, self._land, stamp, 0, then, arguments)

    def _land(self, stamp, deadline, then, arguments):
        # Once a release has passed probation, its crash's save is the newest world that there is.
        is_on_probation = self.pod.state.run and self.pod.state.run.is_on_probation
        saved = Saved(
            self.tick, self.commands, self.is_half_changed or bool(self.has_half_run_a_tick and is_on_probation)
        )
        content = envelope(self.tick, stamp, self.world.bytes_of(saved))
        fits = len(content) <= self.world.disk.largest_write
        if self.clock.now <= deadline and fits and self.pod.engine_reaches_nats():
            self.world.promises.save_lands(self)
            self.saved_at = self.clock.now
            self.world.disk.write(SNAPSHOT, content)
        else:
            self.pod.log(failed_saves=self.pod.facts.failed_saves + 1)
        then(*arguments)

    def _close_port(self, status):
        self.world.send_commands()
        self.is_listening = False
        self.is_saving_last = False
        self._after(10 if self.world.has_streams else 0.005, self.kill, status)
