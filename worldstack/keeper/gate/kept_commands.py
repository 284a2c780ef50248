"""The commands that other shards send to one world: which of them its engine has missed, and when to deliver those.

The gate hears each command beside the engine, and follows it with a ping. NATS keeps the order, so an engine that
answers the ping has the command. A command is kept only if the engine cannot have run it. One in doubt is dropped.

This is pure: the caller gives the time, and a `Link` to speak through.
"""

import itertools
import math
from collections import deque
from collections.abc import Container
from operator import attrgetter
from typing import NamedTuple, Protocol

from worldstack.keeper.formats.announcements import EngineStage, WorldNews
from worldstack.keeper.gate.command_queue import Command, CommandQueue, Memory

_SILENT_SECONDS = 0.05
"""A sender waits no longer than this for an engine that is there and does not answer."""
_POLL_SECONDS = 0.1
_RECONNECTING_POLL_SECONDS = 0.005
_STARTING_POLL_SECONDS = 0.001
_LONGEST_START = 5
_RETRY_SECONDS = 0.02
_MOST_TRIES = 10
"""An engine subscribes to its commands just after its pings. If it has not by then, it does not know the command."""
_MOST_PINGS = 2000
_HOLD_SECONDS = {EngineStage.PREPARING.value: 0.2, EngineStage.STARTING.value: 0.5}
"""A sender that went on as the engine subscribes would overtake its own kept commands. So it may wait this long."""
_MARGIN_SECONDS = 0.0001
"""An engine stamps its tick just before it takes its commands."""
_SAME_PACE_SECONDS = 0.1
"""Over this long, two machines' clocks do not drift apart."""


class Limits(NamedTuple):
    commands: int
    """For each world."""
    bytes: int
    """For all worlds together. No world may take more than it leaves free."""
    seconds: int


class Link(Protocol):
    def ping(self, address: str, number: int) -> None: ...

    def deliver(self, address: str, command: Command) -> None: ...

    def answer(self, reply: str, refusal: str = "") -> None: ...


class _Ping(NamedTuple):
    number: int
    sent_at: float


class KeptCommands:
    def __init__(self, address: str, link: Link, limits: Limits, memory: Memory) -> None:
        self.delivered = 0
        self.dropped = 0
        """With those in doubt, which the engine may have run."""
        self._address = address
        self._link = link
        self._limits = limits
        self._memory = memory
        self._numbers = itertools.count(1)
        self._pings: deque[_Ping] = deque()
        """Those that have had no result."""
        self._last_ping = _Ping(0, -math.inf)
        self._is_absent = False
        """Whether no engine listened, when that was last known."""
        self._news = WorldNews(is_open=True)
        self._stage_began = 0.0
        self._keeper_time = 0.0
        self._keeper_time_heard_at = 0.0

        # Each command is in one of these four.
        self._unconfirmed = CommandQueue(memory)
        self._taken = CommandQueue(memory)
        """The engine has them, but it may be stopped before its next tick."""
        self._doubtful = CommandQueue(memory)
        """The engine came to NATS, or went from it, just as they came."""
        self._kept = CommandQueue(memory)
        self._queues = (self._taken, self._doubtful, self._unconfirmed, self._kept)
        self._unanswered: list[Command] = []

    @property
    def remembered(self) -> int:
        return sum(map(len, self._queues))

    @property
    def awaits_ping(self) -> bool:
        return bool(self._unconfirmed)

    @property
    def awaits_last_tick(self) -> bool:
        return bool(self._taken)

    def waiting(self) -> list[Command]:
        """Those in doubt are kept too, if it turns out that no engine was running."""
        return self._kept.copy() + self._doubtful.copy()

    def on_command(self, command: Command, now: float) -> None:
        if self._admit(command):
            self._await_ping(command)
            self._unanswered.append(command)
            self.act(now)

    def on_passed_command(self, command: Command) -> None:
        """Another gate has kept it until now."""
        if self._admit(command):
            self._kept.add(command)

    def on_ping_result(self, number: int, is_answered: bool, now: float) -> None:
        """`is_answered` is false if NATS has said that nobody listens."""
        if not self._pings or number < self._pings[0].number:
            return
        if self._pings[0].number < number and self._news.engine == EngineStage.RUNNING:
            # Someone took an earlier ping in silence. If that is a frozen engine, it will yet read what it was sent.
            self._is_absent = False
        while self._pings and self._pings[0].number <= number:
            self._advance_keeper_time(self._pings.popleft())
        was_watched = bool(self._kept) or self._news.engine == EngineStage.STARTING
        for command in self._unconfirmed.pop_while(lambda each: each.ping <= number):
            is_missed = not is_answered or command.ping < number
            if is_missed and self._is_absent:
                self._kept.add(command)
            elif is_missed or (self._is_absent and was_watched):
                self._doubtful.add(command)
            elif self._may_stop_ticking():
                command.taken_at = self._keeper_time + now - self._keeper_time_heard_at
                self._taken.add(command)
        if is_answered and self._is_absent and was_watched:
            # These were heard before its first answer. If the gate read them late, they were sent before it came.
            for command in self._unconfirmed.pop_all():
                self._doubtful.add(command)
        self._is_absent = not is_answered
        if is_answered and self._news.engine != EngineStage.MAKING_BUCKET:
            self._drop(self._doubtful.pop_all())
            self._deliver()
        if is_answered or now >= self._hold_until():
            self._answer_up_to(number)
        self.act(now)

    def on_undelivered(self, number: int) -> None:
        """NATS has said that nobody listens for a command which we have delivered."""
        for command in self._unconfirmed.pop_matching(lambda each: each.number == number):
            self.delivered -= 1
            if command.tries < _MOST_TRIES:
                self._kept.add(command)
            else:
                self._drop([command])

    def on_news(self, news: WorldNews, now: float) -> None:
        if news.engine != self._news.engine:
            self._stage_began = now
            if not self.remembered:
                self._is_absent = news.engine != EngineStage.RUNNING
        self._news = news
        if news.engine in (EngineStage.ENDED, EngineStage.PREPARING):
            self._judge_ended_engine(news)
        elif not self._may_stop_ticking():
            self._taken.pop_all()
        self.on_keeper_time(news.at, now)
        self.act(now)

    def on_keeper_time(self, time: float, now: float) -> None:
        self._keeper_time = time
        self._keeper_time_heard_at = now

    def on_listening(self, now: float) -> None:
        """The gate listens again. What the engine has done meanwhile is not known."""
        self._pings.clear()
        self._is_absent = False
        self._drop_all_in_doubt()
        self._ping(now)

    def give_up(self) -> list[Command]:
        """Returns those that are kept, for another gate to keep."""
        self._answer_up_to(math.inf)
        self._drop_all_in_doubt()
        return self._kept.pop_all()

    def drop_kept(self) -> None:
        self._drop(self._kept.pop_all())

    def forget(self, names: Container[str]) -> None:
        """These commands need not be delivered."""
        for queue in (self._kept, self._doubtful):
            queue.pop_matching(lambda each: each.name in names)

    def act(self, now: float) -> None:
        for queue in self._queues:
            self._drop(list(queue.pop_while(lambda each: now - each.heard_at > self._limits.seconds)))
        if now >= self._answer_at():
            self._answer_up_to(math.inf)
        if now >= self._ping_at(now):
            self._ping(now)

    def due_at(self, now: float) -> float:
        """When `act` next has something to do."""
        expiry = now + 1 if self.remembered else math.inf
        return min(self._answer_at(), self._ping_at(now), expiry)

    def _advance_keeper_time(self, ping: _Ping) -> None:
        """What comes after a ping's result was sent after that ping."""
        elapsed = ping.sent_at - self._keeper_time_heard_at
        if 0 < elapsed < _SAME_PACE_SECONDS:
            self.on_keeper_time(self._keeper_time + elapsed, ping.sent_at)

    def _may_stop_ticking(self) -> bool:
        return not self._news.is_open or self._news.is_stalled

    def _hold_until(self) -> float:
        return self._stage_began + _HOLD_SECONDS.get(self._news.engine, 0)

    def _answer_at(self) -> float:
        if not self._unanswered:
            return math.inf
        if self._is_absent:
            return max(self._hold_until(), self._unanswered[0].heard_at)
        waiting_since = self._pings[0].sent_at if self._pings else self._unanswered[0].heard_at
        return waiting_since + _SILENT_SECONDS

    def _ping_at(self, now: float) -> float:
        last = self._last_ping
        stage = self._news.engine
        lacks_ping = bool(self._unconfirmed) and self._unconfirmed[-1].ping > last.number
        if lacks_ping and not self._pings:
            return now
        if self._is_absent and stage == EngineStage.STARTING and now < self._stage_began + _LONGEST_START:
            return last.sent_at + _STARTING_POLL_SECONDS
        if not (self._unconfirmed or self._doubtful or self._kept):
            may_be_back = self._is_absent and stage == EngineStage.RUNNING  # It would then take the next command.
            return last.sent_at + _POLL_SECONDS if may_be_back else math.inf
        if self._pings or (self._is_absent and stage != EngineStage.RUNNING):
            return last.sent_at + _POLL_SECONDS
        return last.sent_at + (_RECONNECTING_POLL_SECONDS if self._is_absent else _RETRY_SECONDS)

    def _ping(self, now: float) -> None:
        self._last_ping = _Ping(self._last_ping.number + 1, now)
        if len(self._pings) < _MOST_PINGS:
            self._pings.append(self._last_ping)
        self._link.ping(self._address, self._last_ping.number)

    def _await_ping(self, command: Command) -> None:
        command.ping = self._last_ping.number + 1
        command.sent_after = self._keeper_time
        command.taken_at = math.inf
        self._unconfirmed.add(command)

    def _deliver(self) -> None:
        replies = set()
        for command in sorted(self._kept.pop_all(), key=attrgetter("sequence", "number")):
            if command.reply and command.reply in replies:  # Two gates heard it, as a split of NATS ended.
                continue
            replies.add(command.reply)
            command.tries += 1
            self.delivered += 1
            self._await_ping(command)
            self._link.deliver(self._address, command)

    def _judge_ended_engine(self, news: WorldNews) -> None:
        self._is_absent = True
        self._pings.clear()
        if not news.is_last_tick_known:
            self._drop(self._taken.pop_all())
        for command in (*self._taken.pop_all(), *self._doubtful.pop_all(), *self._unconfirmed.pop_all()):
            if not news.is_last_tick_known or command.sent_after > news.last_tick_until + _MARGIN_SECONDS:
                self._kept.add(command)
                if command.tries:
                    self.delivered -= 1
            elif command.taken_at >= news.last_tick_from:
                self._drop([command])

    def _answer_up_to(self, ping: float) -> None:
        """If the engine has answered already, the sender takes no notice."""
        later = []
        for command in self._unanswered:
            if command.ping <= ping or command.tries:
                self._answer(command)
            else:
                later.append(command)
        self._unanswered = later

    def _answer(self, command: Command, refusal: str = "") -> None:
        if command.reply and not command.is_answered:
            self._link.answer(command.reply, refusal)
            command.is_answered = True

    def _admit(self, command: Command) -> bool:
        """To make room it forgets the oldest that the engine has taken, which are the likeliest to have been run."""
        list(self._taken.pop_while(lambda _: not self._has_room(command)))
        if not self._has_room(command):
            self._drop([command])
            self._answer(command, "worldstack: too many commands are waiting for that world")
            return False
        command.number = next(self._numbers)
        return True

    def _has_room(self, command: Command) -> bool:
        own_bytes = command.size + sum(queue.size for queue in self._queues)
        free_bytes = self._limits.bytes - self._memory.used - command.size
        return self.remembered < self._limits.commands and own_bytes <= free_bytes

    def _drop_all_in_doubt(self) -> None:
        for queue in (self._taken, self._doubtful, self._unconfirmed):
            self._drop(queue.pop_all())

    def _drop(self, commands: list[Command]) -> None:
        self.dropped += len(commands)
