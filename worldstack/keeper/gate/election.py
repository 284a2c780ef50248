"""Which gate listens for the commands between shards: the oldest, so that they stay in order. This is pure.

Gates listen as one queue group, so while one takes over from another, no command is heard by both. A gate that has
fallen silent is still in its group, and would swallow a share. So its successor starts a new group. That is safe,
since a gate takes no command unless NATS has lately confirmed a greeting of its own.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from worldstack.keeper.formats.fields import FromFields

GREETING_SECONDS = 0.5
SILENCE_SECONDS = 2.0
_CONFIRMED_SECONDS = 1.8


@dataclass(frozen=True)
class Greeting(FromFields):
    gate: str = ""
    began: float = 0.0
    group: int = 0
    is_leaving: bool = False
    is_listening: bool = False
    dropped_if_gone: dict[str, int] = field(default_factory=dict)
    """By instance, the commands that it has dropped and those that it keeps."""

    @property
    def rank(self) -> tuple[bool, float, str]:
        return self.is_leaving, self.began, self.gate

    @property
    def role(self) -> tuple[bool, bool]:
        return self.is_leaving, self.is_listening


class _Peer(NamedTuple):
    greeting: Greeting
    heard_at: float


class Election:
    def __init__(self, gate: str, began: float) -> None:
        self.own = Greeting(gate, began)
        self.dropped_by_others = Counter[str]()
        """By instance, what the gates that have gone had dropped, or took with them."""
        self.peers: dict[str, _Peer] = {}
        self._confirmed_at = -math.inf

    def hear(self, greeting: Greeting, now: float) -> None:
        self.peers[greeting.gate] = _Peer(greeting, now)

    def confirm(self, greeted_at: float) -> None:
        self._confirmed_at = greeted_at

    def may_have_been_replaced(self, now: float) -> bool:
        has_had_peers = bool(self.peers or self.own.group)
        return has_had_peers and now - self._confirmed_at > _CONFIRMED_SECONDS

    def has_elder(self) -> bool:
        """Whether a gate listens that comes before this one."""
        return any(each.greeting.is_listening and each.greeting.rank < self.own.rank for each in self.peers.values())

    def stand_back(self, now: float) -> None:
        """For a gate that has been deaf. It must hear the others before it listens, or takes them for gone."""
        self.own = replace(self.own, is_listening=False)
        self.peers = {name: peer._replace(heard_at=now) for name, peer in self.peers.items()}

    def leave(self) -> None:
        self.own = replace(self.own, is_leaving=True)

    def decide(self, now: float) -> None:
        group = max([self.own.group, *(peer.greeting.group for peer in self.peers.values())])
        for name, (greeting, heard_at) in list(self.peers.items()):
            if now - heard_at > SILENCE_SECONDS:
                del self.peers[name]
                self.dropped_by_others.update(greeting.dropped_if_gone)
                if greeting.is_listening:
                    group = max(group, greeting.group + 1)
        self.own = replace(self.own, group=group, is_listening=not self.has_elder())
