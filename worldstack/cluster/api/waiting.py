"""Waiting for something in a cluster.

A wait only reads, and returns the last thing that it saw. Its caller decides what to do about that.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")

SETTLE_SECONDS = 30
"""How long to keep trying a request that another writer's changes keep making out of date."""


def wait_for(look: Callable[[], T], until: Callable[[T], object] = bool, timeout: float = math.inf) -> T:
    """Call `look` until its result satisfies `until`, or the time is up. Returns the last result either way."""
    for _ in polling(timeout):
        seen = look()
        if until(seen):
            break
    return seen


def wait_while(look: Callable[[], T], timeout: float = math.inf) -> T:
    """Call `look` until it finds nothing, or the time is up. Returns what it still finds."""
    return wait_for(look, lambda seen: not seen, timeout)


def polling(timeout: float = math.inf) -> Iterator[float]:
    """Set the pace of every wait and retry. Yields the seconds waited so far, the last time at `timeout`."""
    began = time.monotonic()
    waited = 0.0
    while waited < timeout:
        yield waited
        # Ask less often about what has taken long, and ask a slow cluster less often too.
        usual_pause = min(0.2 + waited / 4, 1)
        last_look_took = time.monotonic() - began - waited
        time.sleep(max(usual_pause, last_look_took))
        waited = time.monotonic() - began
    yield waited


class GracePeriod:
    """The time that a fault is given to pass by itself. It starts when `is_over` is first called."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._began: float | None = None

    def is_over(self) -> bool:
        if self._began is None:
            self._began = time.monotonic()
        return time.monotonic() - self._began > self._seconds

    def reset(self) -> None:
        self._began = None
