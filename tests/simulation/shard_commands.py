"""Another shard that sends the world commands, the NATS between them, and each gate's real `KeptCommands`."""

import math
from collections import deque
from dataclasses import dataclass

from simulation.clock import START, BrokenPromiseError
from worldstack.keeper.gate.command_queue import Command, Memory
from worldstack.keeper.gate.kept_commands import KeptCommands, Limits

_HOP_SECONDS = 0.0002
_LATE_SECONDS = 0.02
_SEND_LIMIT = 10
_CONNECTION_SECONDS = 25
_LONGEST_WAIT = 0.8
_UNSEEN_SECONDS = 0.05
"""For how long after its last tick the keeper may not know that an engine has stopped."""


@dataclass
class Sent:
    number: int
    at: float
    is_answered: bool = False
    taken_by: object = None
    taken_at: float = 0
    run_by: object = None
    run_at: float = 0


class Sender:
    """It waits for each answer before it sends the next, as v0.16 does."""

    def __init__(self, world):
        self.world = world
        self.clock = world.clock
        self.sent = []
        self.relays = []
        self._last_run = None
        self._unread = deque()
        """What waits in the connection of an engine that is silent."""

    def send_around_now(self):
        for _ in range(2):
            self.clock.after(self.world.random.choice([0.002, 0.05, 0.3]) * self.world.random.random(), self.send)

    def send(self):
        world = self.world
        last = self.sent[-1] if self.sent else None
        is_waiting = last and not last.is_answered and self.clock.now - last.at < _SEND_LIMIT
        if is_waiting or not (world.do_shards_send and world.is_nats_up):
            return
        sent = Sent(len(self.sent), self.clock.now)
        self.sent.append(sent)
        world.used_at = self.clock.now
        is_heard = self.to_engine(lambda engine: self.take(engine, sent.number))
        gate = world.listening_gate()
        if gate:
            command = Command("tell", b"%d" % sent.number, str(sent.number), sent.at, sequence=sent.number)
            gate.relay.hear(gate.relay.on_command, command)
        elif not is_heard:
            sent.is_answered = True

    def to_engine(self, action):
        """Returns whether NATS knows of an engine that listens."""
        self._read_on()
        engine = self.world.promises.newest
        if not (engine and engine.has_subscribed and self.world.is_nats_up):
            return False
        pod = engine.pod
        if self._reads(engine):
            action(engine)
            return True
        if pod.away_since:
            is_silent = self.clock.now - pod.away_since < _CONNECTION_SECONDS
        else:
            is_silent = engine.is_alive and engine.is_paused and pod.engine_reaches_nats()
        if is_silent:
            self._unread.append((engine, action))
        return is_silent

    def take(self, engine, number):
        sent = self.sent[number]
        sent.taken_by = engine
        sent.taken_at = self.clock.now
        engine.take_from_shard(sent)
        self.answered(number)

    def answered(self, number):
        sent = self.sent[number]
        if not sent.is_answered and self.clock.now - sent.at > _LONGEST_WAIT and not self._may_be_unheard(sent):
            raise BrokenPromiseError(f"a sender was stalled for {self.clock.now - sent.at:.1f} s")
        sent.is_answered = True

    def run(self, engine, sent):
        if sent.run_by and not self._was_run_unseen_and_lost(sent):
            raise BrokenPromiseError(f"a shard's command ran twice: that of {sent.at - START:.3f}")
        last = self._last_run
        is_overtaken = last and last.number > sent.number and last.at > engine.subscribed_at + _UNSEEN_SECONDS
        if is_overtaken and not self.world.promises.faults:
            raise BrokenPromiseError(f"a shard's command was overtaken: that of {sent.at - START:.3f}")
        sent.run_by = engine
        sent.run_at = self.clock.now
        self._last_run = sent

    def check_losses(self, until):
        """Of those sent before that time. Faults may lose any that are under way, as they may the players'."""
        if self.world.promises.faults:
            return
        lost = [each for each in self.sent if each.at < until and not each.run_by]
        for sent in lost:
            if not self._is_in_doubt(sent):
                raise BrokenPromiseError(f"a shard's command was not kept: that of {sent.at - START:.3f}")
        must_be_counted = [each for each in lost if not _was_taken_by_a_bad_release(each)]
        if len(must_be_counted) > sum(each.commands.dropped for each in self.relays):
            raise BrokenPromiseError(
                f"a shard's command was lost uncounted: that of {must_be_counted[0].at - START:.3f}"
            )

    def _is_in_doubt(self, sent):
        """Whether the gate cannot tell it from one that an engine has run."""
        engine = sent.taken_by
        if engine:
            return engine.release.flaw or sent.taken_at < engine.last_seen_ticking() + _UNSEEN_SECONDS
        engines = self.world.promises.engines
        is_at_a_start = any(0 <= each.subscribed_at - sent.at <= _LATE_SECONDS for each in engines)
        is_at_a_stop = any(0 <= sent.at - each.last_seen_ticking() < _UNSEEN_SECONDS for each in engines)
        return is_at_a_start or is_at_a_stop

    def _was_run_unseen_and_lost(self, sent):
        """Its engine went before the gate's ping came, and no save that is kept has it. The manual lists that."""
        engine = sent.run_by
        ends = [engine.ended, *(fault.began for fault in self.world.promises.faults)]
        is_unseen = any(0 <= end - sent.at <= _UNSEEN_SECONDS for end in ends)
        return is_unseen and (engine.saved_at < sent.run_at or engine.release.flaw)

    def _may_be_unheard(self, sent):
        faults = ("NATS outage", "lost store", "a gate has no NATS")
        return self.world.promises.has_suffered(None, sent.at - 1, self.clock.now, *faults)

    def _reads(self, engine):
        return engine.is_alive and not engine.is_paused and engine.pod.engine_reaches_nats()

    def _read_on(self):
        while self._unread:
            engine, action = self._unread[0]
            if engine.is_alive and not self._reads(engine):
                return
            self._unread.popleft()
            if engine.is_alive:
                action(engine)


def _was_taken_by_a_bad_release(sent):
    return sent.taken_by and (sent.taken_by.release.flaw or sent.taken_by.release.tick_work)


class Relay:
    """What keeper/gate/command_router.py does. It reads late at times, as on a busy node, but always in order."""

    def __init__(self, gate):
        self.gate = gate
        self.world = gate.world
        self.clock = gate.clock
        self.sender = gate.world.sender
        self.sender.relays.append(self)
        self.commands = KeptCommands("game", self, Limits(1000, 10**6, 1000), Memory())
        self._read_until = 0
        self._due_at = math.inf

    def hear(self, action, *arguments):
        is_late = self.world.random.random() < 0.02
        self._read_until = max(self._read_until, self.clock.now + (_LATE_SECONDS if is_late else _HOP_SECONDS))
        self.clock.at(self._read_until, self._read, action, arguments)

    def on_command(self, command, now):
        self.gate.sleepers.note_use("game", now)
        self.commands.on_command(command, now)

    def ping(self, address, number):
        def answer(engine):
            self.hear(self.commands.on_ping_result, number, True)

        if self.gate.reaches_nats() and not self.sender.to_engine(answer):
            self.hear(self.commands.on_ping_result, number, False)

    def deliver(self, address, command):
        if not self.sender.to_engine(lambda engine: self.sender.take(engine, int(command.body))):
            self.hear(lambda now: self.commands.on_undelivered(command.number))

    def answer(self, reply, refusal=""):
        if self.gate.reaches_nats():
            self.sender.answered(int(reply))

    def pass_on(self, other):
        for command in self.commands.give_up():
            other.hear(lambda now, passed=command: other.commands.on_passed_command(passed))

    def _read(self, action, arguments):
        if self.gate.reaches_nats() and self.gate in self.world.gates:
            action(*arguments, self.clock.now)
            self._plan()
            self.gate.scale()

    def _plan(self):
        due_at = self.commands.due_at(self.clock.now)
        if due_at < self._due_at:
            self._due_at = due_at
            self.clock.at(due_at + 1e-6, self._act, due_at)

    def _act(self, due_at):
        if due_at == self._due_at:
            self._due_at = math.inf
            self.commands.act(self.clock.now)
            self._plan()
