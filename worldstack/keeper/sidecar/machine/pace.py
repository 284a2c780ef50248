"""How fast a world ticks and how often it saves. Only its saves tell, since a game's code may set either."""

import math
from typing import NamedTuple

from worldstack.keeper.formats.snapshot import Snapshot

SAVE_LIMIT = 2
"""Seconds after which the engine gives a save up."""
LONGEST_WAIT = 120
"""Seconds that a rollout waits for a save. A game that saves less often goes by its final save alone."""


class Pace(NamedTuple):
    tick_seconds: float = 0
    """0 while it is not known, as is `save_ticks`."""
    save_ticks: int = 0
    tick: int = 0
    stamp: float = 0
    """When `tick` ran. That is the last save's, or at first the one that the engine was started on."""
    shortest_tick: float = 0
    """The lowest `tick_seconds` of this run."""
    saves_seen: int = 0

    @property
    def is_known(self) -> bool:
        return bool(self.tick_seconds and self.save_ticks)

    @property
    def is_measured(self) -> bool:
        """Whether it has been measured on this run of the engine."""
        return bool(self.shortest_tick)

    @property
    def interval(self) -> float:
        return self.tick_seconds * self.save_ticks

    @property
    def next_save(self) -> float:
        """When its tick should begin. The engine saves at each multiple of `save_ticks`."""
        return self.stamp + (self.save_ticks - self.tick % self.save_ticks) * self.tick_seconds

    @property
    def slack(self) -> float:
        """How late a healthy world's save may land."""
        return SAVE_LIMIT + 1 + self.interval / 10

    @property
    def overdue_at(self) -> float:
        return self.next_save + self.slack

    def is_overdue(self, now: float) -> bool:
        return self.is_known and now > self.overdue_at

    def after(self, save: Snapshot) -> "Pace":
        """What was known before this engine started holds only until two of its own saves have been seen."""
        ticks = save.tick - self.tick
        seconds = save.stamp - self.stamp
        pace = self._replace(tick=save.tick, stamp=save.stamp, saves_seen=self.saves_seen + 1)
        if not self.saves_seen or ticks <= 0 or seconds <= 0:
            return pace
        tick_seconds = seconds / ticks
        if self.saves_seen == 1:
            save_ticks = math.gcd(self.tick, save.tick)
            return pace._replace(tick_seconds=tick_seconds, save_ticks=save_ticks, shortest_tick=tick_seconds)
        save_ticks = math.gcd(self.save_ticks, save.tick)
        shortest = min(self.shortest_tick or tick_seconds, tick_seconds)
        # One slow stretch does not yet make a slow world.
        expected = min(tick_seconds, 2 * self.tick_seconds) if self.is_known else tick_seconds
        return pace._replace(tick_seconds=expected, save_ticks=save_ticks, shortest_tick=shortest)

    def has_ticked_since(self, time: float, final: Snapshot) -> bool:
        """Whether the last tick before a final save surely began after `time`. Ticks can be late, but never early."""
        ticks_between = final.tick - self.tick - 2
        return self.stamp + ticks_between * self.shortest_tick >= time
