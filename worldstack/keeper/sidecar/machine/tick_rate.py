"""A world's tick rate of late, beside the rate that it should have."""

from typing import NamedTuple

WINDOW_SECONDS = 15
"""A rate is judged over at least this long, so that a moment's stall is no slow world."""
_RECOVERED = 0.85
"""A slow world must get this far under the limit, so that one which is near it does not page again and again."""


class Stretch(NamedTuple):
    """From one save to the next that was seen."""

    ticks: int
    seconds: float


class TickRate(NamedTuple):
    stretches: tuple[Stretch, ...] = ()
    """The fewest of the latest that fill the window."""
    last_two: tuple[Stretch, ...] = ()
    told_seconds: float = 0
    """How long a tick should take, as this release's engine has said. Only its debug service does."""
    usual_seconds: float = 0
    """The best that this release or those before it have kept up for a whole window."""
    is_slow: bool = False

    @property
    def ticks(self) -> int:
        return sum(each.ticks for each in self.stretches)

    @property
    def wanted_seconds(self) -> float:
        """0 while it is not known, as are the next two."""
        return self.told_seconds or self.usual_seconds

    @property
    def tick_seconds(self) -> float:
        return _seconds(self.stretches) / self.ticks if self.stretches else 0

    @property
    def slowness(self) -> float:
        """How many times as long as they should its ticks take."""
        return self.tick_seconds / self.wanted_seconds if self.wanted_seconds else 0

    @property
    def is_window_full(self) -> bool:
        return _seconds(self.stretches) >= WINDOW_SECONDS

    def has_slowness_lasted(self, limit: float) -> bool:
        """One stall may fill a whole window, but it lies between two saves."""
        longest_tick = limit * self.wanted_seconds
        return len(self.last_two) == 2 and all(each.seconds > each.ticks * longest_tick for each in self.last_two)

    def after(self, stretch: Stretch, limit: float) -> "TickRate":
        """A world is slow once its `slowness` is over the limit."""
        stretches = (*self.stretches, stretch)
        while _seconds(stretches[1:]) >= WINDOW_SECONDS:
            stretches = stretches[1:]
        rate = self._replace(stretches=stretches, last_two=(*self.last_two[-1:], stretch))
        if not rate.is_window_full:
            return rate
        rate = rate._replace(usual_seconds=min(self.usual_seconds or rate.tick_seconds, rate.tick_seconds))
        return rate._replace(is_slow=rate.slowness > (_RECOVERED * limit if self.is_slow else limit))

    def as_baseline(self) -> "TickRate":
        """A run's first stretch may lack a save's time, which matters until there are many more."""
        return self if self.is_window_full else self._replace(stretches=self.stretches[-1:])

    def unmeasured(self) -> "TickRate":
        return self._replace(stretches=(), last_two=(), is_slow=False)

    def comparison(self) -> str:
        figures = f"{1 / self.tick_seconds:.3g} times a second"
        if self.told_seconds:
            return f"{figures}, where it should tick {1 / self.told_seconds:.3g}."
        return (
            f"{figures}, where it used to tick {1 / self.usual_seconds:.3g}. "
            "If that is meant, give the shard's tick_rate in world.toml."
        )


def _seconds(stretches: tuple[Stretch, ...]) -> float:
    return sum(each.seconds for each in stretches)
