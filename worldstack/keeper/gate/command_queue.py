"""Commands from other shards, in the order in which they came, and the memory that they take."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_OVERHEAD_BYTES = 500
"""What a command takes in memory, beside its body."""


@dataclass(slots=True)
class Command:
    name: str
    body: bytes
    reply: str
    """Where its sender waits for the answer. No two commands share one."""
    heard_at: float
    sequence: int = 0
    """Its place in the order of delivery, which all gates agree on. Their clocks alone could not tell."""
    is_answered: bool = False
    number: int = 0
    sent_after: float = 0
    """On the keeper's clock, a time at which the engine surely did not have it yet."""
    taken_at: float = math.inf
    """On the keeper's clock, about when the engine had it."""
    tries: int = 0
    """At delivering it."""
    ping: int = 0
    """The number of the first ping that follows it."""

    @property
    def size(self) -> int:
        return len(self.body) + _OVERHEAD_BYTES


@dataclass
class Memory:
    """What the commands of all worlds take."""

    used: int = 0


class CommandQueue:
    def __init__(self, memory: Memory) -> None:
        self.size = 0
        self._memory = memory
        self._commands: deque[Command] = deque()

    def __len__(self) -> int:
        return len(self._commands)

    def __getitem__(self, index: int) -> Command:
        return self._commands[index]

    def copy(self) -> list[Command]:
        """Another thread may call this."""
        return list(self._commands)

    def add(self, command: Command) -> None:
        self._commands.append(command)
        self._charge(command.size)

    def pop_while(self, condition: Callable[[Command], bool]) -> Iterator[Command]:
        while self._commands and condition(self._commands[0]):
            command = self._commands.popleft()
            self._charge(-command.size)
            yield command

    def pop_all(self) -> list[Command]:
        return list(self.pop_while(lambda _: True))

    def pop_matching(self, condition: Callable[[Command], bool]) -> list[Command]:
        matching = []
        for command in self.pop_all():
            if condition(command):
                matching.append(command)
            else:
                self.add(command)
        return matching

    def _charge(self, size: int) -> None:
        self.size += size
        self._memory.used += size
