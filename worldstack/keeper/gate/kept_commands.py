"""The commands that other shards send to one world: which of them its engine has missed, and when to deliver those.

The gate hears each command beside the engine, and follows it with a ping. NATS keeps the order, so an engine that
answers the ping has the command. A command is kept only if the engine cannot have run it. One in doubt is dropped.

This is pure: the caller gives the time, and a `Link` to speak through.
"""

import itertools
import math
from collections import deque
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple, Protocol

from worldstack.keeper.formats.announcements import EngineStage, WorldNews

_SILENT_SECONDS = 0.05
"""A sender waits no longer than this for an engine that is there and does not answer."""
_POLL_SECONDS = 0.1
_STARTING_POLL_SECONDS = 0.001
_RETRY_SECONDS = 0.02
_MOST_TRIES = 10
"""An engine subscribes to its commands just after its pings. If it has not by then, it does not know the command."""
_MOST_PINGS = 2000
_HOLD_SECONDS = {EngineStage.PREPARING.value: 0.2, EngineStage.STARTING.value: 0.5}
"""A sender that went on as the engine subscribes would overtake its own kept commands. So it may wait this long."""
_MARGIN_SECONDS = 0.0005
_OVERHEAD_BYTES = 500
"""What a command takes in memory, beside its body."""


class Limits(NamedTuple):
    commands: int
    """For each world."""
    bytes: int
    """For all worlds together."""
    seconds: int


@dataclass(slots=True)
class Command:
    name: str
    body: bytes
    reply: str
    """Where its sender waits, until it has been answered."""
    heard_at: float
    number: int = 0
    sent_after: float = 0
    """On the keeper's clock, a time at which the engine surely did not have it yet."""
    taken_at: float = math.inf
    """On the keeper's clock, about when the engine had it."""
    tries: int = 0
    ping: int = 0
    """The number of the first ping that follows it."""

    @property
    def size(self) -> int:
        return len(self.body) + _OVERHEAD_BYTES


class Link(Protocol):
    def ping(self, address: str, number: int) -> None: ...

    def deliver(self, address: str, command: Command) -> None: ...

    def answer(self, reply: str, refusal: str = "") -> None: ...


@dataclass
class Memory:
    """What the commands of all worlds take."""

    used: int = 0


class _Ping(NamedTuple):
    number: int
    sent_at: float


class KeptCommands:
    def __init__(self, address: str, link: Link, limits: Limits, memory: Memory) -> None:
        self.address = address
        self.delivered = 0
        self.dropped = 0
        """With those in doubt, which the engine may have run."""
        self._link = link
        self._limits = limits
        self._memory = memory
        self._numbers = itertools.count(1)
        self._pings: deque[_Ping] = deque()
        """Those that have had no result."""
        self._last_ping = _Ping(0, -math.inf)
        self._is_absent = False
        self._news = WorldNews(is_open=True)
        self._hold_until = 0.0
        self._keeper_time = 0.0
        self._keeper_time_heard_at = 0.0

        # Each command is in one of these four, in the order in which they came.
        self._unconfirmed: deque[Command] = deque()
        self._taken: deque[Command] = deque()
        """The engine has them, but it may be stopped before its next tick."""
        self._doubtful: deque[Command] = deque()
        """The engine went from NATS just as they came."""
        self._kept: deque[Command] = deque()
        self._unanswered: list[Command] = []

    @property
    def waiting(self) -> int:
        """Those in doubt are kept too, if it turns out that no engine was running."""
        return len(self._kept) + len(self._doubtful)

    @property
    def remembered(self) -> int:
        return len(self._unconfirmed) + len(self._taken) + len(self._doubtful) + len(self._kept)

    def on_command(self, command: Command, now: float) -> None:
        self._make_room(command)
        if not self._has_room(command):
            self.dropped += 1
            self._answer(command, "worldstack: too many commands are waiting for that world")
            return
        command.number = next(self._numbers)
        self._memory.used += command.size
        self._await_ping(command)
        self._unanswered.append(command)
        self.act(now)

    def on_ping_result(self, number: int, is_answered: bool, now: float) -> None:
        """`is_answered` is false if NATS has said that nobody listens."""
        if not self._pings or number < self._pings[0].number:
            return
        while self._pings and self._pings[0].number <= number:
            self._pings.popleft()
        was_absent = self._is_absent
        self._is_absent = not is_answered
        while self._unconfirmed and self._unconfirmed[0].ping <= number:
            command = self._unconfirmed.popleft()
            if not is_answered or command.ping < number:  # No engine has answered the ping that followed it.
                (self._kept if was_absent else self._doubtful).append(command)
            elif was_absent and self._kept:  # The engine came within a moment of it, before or after.
                self._doubtful.append(command)
            else:
                self._take(command, now)
        if is_answered:
            self._drop(self._doubtful)
            self._deliver()
        if is_answered or now >= self._hold_until:
            self._answer_up_to(number)
        self.act(now)

    def on_undelivered(self, number: int) -> None:
        """NATS has said that nobody listens for a command which we have delivered."""
        command = next((each for each in self._unconfirmed if each.number == number), None)
        if not command:
            return
        self._unconfirmed.remove(command)
        self.delivered -= 1
        if command.tries < _MOST_TRIES:
            self._kept.append(command)
        else:
            self._drop(deque([command]))

    def on_news(self, news: WorldNews, now: float) -> None:
        if news.engine != self._news.engine:
            self._hold_until = now + _HOLD_SECONDS.get(news.engine, 0)
            if not self.remembered:
                self._is_absent = news.engine != EngineStage.RUNNING
        self._news = news
        if news.engine in (EngineStage.ENDED, EngineStage.PREPARING):
            self._judge_ended_engine(news)
        elif news.is_open:
            self._forget(self._taken)
        self.on_keeper_time(news.at, now)
        self.act(now)

    def on_keeper_time(self, time: float, now: float) -> None:
        self._keeper_time = time
        self._keeper_time_heard_at = now

    def on_listening(self, now: float) -> None:
        """The gate listens again. What the engine has done meanwhile is not known."""
        self._pings.clear()
        self._is_absent = False
        self._drop(self._unconfirmed)
        self._drop(self._doubtful)
        self._forget(self._taken)
        self._ping(now)

    def give_up(self) -> list[Command]:
        """Returns those that are kept, for another gate to keep."""
        kept = sorted(self._kept, key=attrgetter("number"))
        self._answer_up_to(math.inf)
        self._drop(self._doubtful)
        for commands in (self._unconfirmed, self._taken, self._kept):
            self._forget(commands)
        return kept

    def act(self, now: float) -> None:
        self._drop_old(now)
        if now >= self._answer_at():
            self._answer_up_to(math.inf)
        if now >= self._ping_at(now):
            self._ping(now)

    def due_at(self, now: float) -> float:
        """When `act` next has something to do."""
        expiry = now + 1 if self.remembered else math.inf
        return min(self._answer_at(), self._ping_at(now), expiry)

    def _answer_at(self) -> float:
        if not self._unanswered:
            return math.inf
        if self._is_absent:
            return max(self._hold_until, self._unanswered[0].heard_at)
        waiting_since = self._pings[0].sent_at if self._pings else self._unanswered[0].heard_at
        return waiting_since + _SILENT_SECONDS

    def _ping_at(self, now: float) -> float:
        last = self._last_ping
        lacks_ping = bool(self._unconfirmed) and self._unconfirmed[-1].ping > last.number
        if lacks_ping and not self._pings:
            return now
        if not (self._unconfirmed or self._doubtful or self._kept):
            return math.inf
        if self._is_absent and self._news.engine == EngineStage.STARTING and now < self._hold_until + 5:
            return last.sent_at + _STARTING_POLL_SECONDS
        return last.sent_at + (_POLL_SECONDS if self._is_absent or self._pings else _RETRY_SECONDS)

    def _ping(self, now: float) -> None:
        self._last_ping = _Ping(self._last_ping.number + 1, now)
        if len(self._pings) < _MOST_PINGS:
            self._pings.append(self._last_ping)
        self._link.ping(self.address, self._last_ping.number)

    def _await_ping(self, command: Command) -> None:
        command.ping = self._last_ping.number + 1
        command.sent_after = self._keeper_time
        command.taken_at = math.inf
        self._unconfirmed.append(command)

    def _take(self, command: Command, now: float) -> None:
        if self._news.is_open:
            self._memory.used -= command.size
        else:
            command.taken_at = self._keeper_time + now - self._keeper_time_heard_at
            self._taken.append(command)

    def _deliver(self) -> None:
        for command in sorted(self._kept, key=attrgetter("number")):
            command.tries += 1
            self.delivered += 1
            self._await_ping(command)
            self._link.deliver(self.address, command)
        self._kept.clear()

    def _judge_ended_engine(self, news: WorldNews) -> None:
        self._is_absent = True
        self._pings.clear()
        if not news.is_last_tick_known:
            self._drop(self._taken)
        for commands in (self._taken, self._doubtful, self._unconfirmed):
            while commands:
                command = commands.popleft()
                if not news.is_last_tick_known or command.sent_after > news.last_tick_until + _MARGIN_SECONDS:
                    self._kept.append(command)
                    self.delivered -= min(command.tries, 1)
                elif command.taken_at < news.last_tick_from:
                    self._memory.used -= command.size
                else:
                    self._drop(deque([command]))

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
        if command.reply:
            self._link.answer(command.reply, refusal)
            command.reply = ""

    def _has_room(self, command: Command) -> bool:
        return self.remembered < self._limits.commands and self._memory.used + command.size <= self._limits.bytes

    def _make_room(self, command: Command) -> None:
        """The oldest that the engine has taken are the likeliest to have been run."""
        while self._taken and not self._has_room(command):
            self._memory.used -= self._taken.popleft().size

    def _drop_old(self, now: float) -> None:
        for commands in (self._unconfirmed, self._taken, self._doubtful, self._kept):
            while commands and now - commands[0].heard_at > self._limits.seconds:
                self._drop(deque([commands.popleft()]))

    def _drop(self, commands: deque[Command]) -> None:
        self.dropped += len(commands)
        self._forget(commands)

    def _forget(self, commands: deque[Command]) -> None:
        self._memory.used -= sum(each.size for each in commands)
        commands.clear()
