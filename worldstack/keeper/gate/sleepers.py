"""Which instances may sleep, and which must be woken. This is pure: the caller gives the time, and does the scaling."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from worldstack.keeper.formats.announcements import WorldNews
from worldstack.keeper.formats.gate import Pool
from worldstack.keeper.formats.subjects import SILENCE_SECONDS

_STARTING_SECONDS = 10
"""After which an instance that was woken has a pod, or is tried again."""
_FRESH_SECONDS = 1
"""A keeper that is asleep says so several times a second."""


class Cause(Enum):
    """Each has its own cap on wakes, so that a flood of requests keeps no shard from waking another."""

    REQUEST = auto()
    COMMAND = auto()
    SPARE = auto()


@dataclass
class _Instance:
    news: WorldNews | None = None
    heard_at: float = -math.inf
    used_at: float = -math.inf
    """By what this gate has seen."""
    woken_at: float = -math.inf


class Sleepers:
    def __init__(self, wakes_a_minute: int, count_pods: Callable[[str], int]) -> None:
        self._wakes_a_minute = wakes_a_minute
        self._count_pods = count_pods
        self._pools: dict[str, Pool] = {}
        self._instances: dict[str, _Instance] = {}
        self._wakes: dict[Cause, deque[float]] = {cause: deque() for cause in Cause}

    def configure(self, pools: list[Pool]) -> None:
        self._pools = {name: pool for pool in pools for name in pool.instances}

    def instances(self) -> list[str]:
        """All that are not stopped. A new one announces itself long before the kubelet refreshes our settings."""
        return list(self._pools.keys() | {name for name in list(self._instances) if self._count_pods(name)})

    def knows(self, instance: str) -> bool:
        return instance in self._pools or bool(self._count_pods(instance))

    def deployment(self, instance: str) -> str | None:
        """Its name, if the instance may sleep."""
        pool = self._pools.get(instance)
        return pool.sleepers.get(instance) if pool else None

    def slept_through(self, instance: str) -> list[str]:
        """The commands that do not wake it."""
        return self._pools[instance].sleep_through if self.deployment(instance) else []

    def note_use(self, instance: str, at: float) -> None:
        own = self._of(instance)
        own.used_at = max(own.used_at, at)

    def note_news(self, news: WorldNews, now: float) -> None:
        own = self._of(news.instance)
        own.news = news
        own.heard_at = now

    def note_wake(self, instance: str, cause: Cause, now: float) -> None:
        self._of(instance).woken_at = now
        self._wakes[cause].append(now)

    def idle_seconds(self, instance: str, now: float) -> float:
        """By what this gate has seen, or -1 if it has seen no use."""
        used_at = self._of(instance).used_at
        return now - used_at if used_at > -math.inf else -1

    def is_asleep(self, instance: str, now: float) -> bool:
        own = self._of(instance)
        if not self.deployment(instance) or now - own.woken_at < _STARTING_SECONDS:
            return False
        if own.news and own.news.is_asleep:
            return True
        return now - own.heard_at > SILENCE_SECONDS and not self._count_pods(instance)

    def may_sleep(self, instance: str, now: float) -> bool:
        """A second pod is a rollout, or a release that has failed and would be all that is left to wake."""
        if not self.deployment(instance) or self._count_pods(instance) > 1:
            return False
        pool = self._pools[instance]
        return self._is_idle(instance, pool, now) and instance not in self._spares(pool, now)

    def to_scale_down(self, now: float) -> list[str]:
        """Those whose keepers have stopped their engines, and wait for their pods to go."""
        ready = []
        for name, own in list(self._instances.items()):
            if own.news and own.news.is_asleep and now - own.heard_at < _FRESH_SECONDS and self.may_sleep(name, now):
                ready.append(name)
        return ready

    def to_wake(self, held: Collection[str], commanded: Collection[str], now: float) -> Iterator[tuple[str, Cause]]:
        """Those that must have a pod, and may lack one. The first two name those for which something waits."""
        wanted = dict.fromkeys(self._missing_spares(now), Cause.SPARE)
        wanted |= dict.fromkeys(held, Cause.REQUEST)
        wanted |= dict.fromkeys(commanded, Cause.COMMAND)
        for name, cause in wanted.items():
            if self.deployment(name) and self._is_under_cap(cause, now):
                yield name, cause

    def _is_under_cap(self, cause: Cause, now: float) -> bool:
        wakes = self._wakes[cause]
        while wakes and now - wakes[0] > 60:
            wakes.popleft()
        return len(wakes) < self._wakes_a_minute

    def _is_idle(self, instance: str, pool: Pool, now: float) -> bool:
        own = self._of(instance)
        if not own.news or now - own.used_at < pool.sleep_after:
            return False
        return own.news.is_asleep or own.news.idle_seconds >= pool.sleep_after

    def _spares(self, pool: Pool, now: float) -> list[str]:
        """The first `keep_awake` that are awake, and that nobody uses. One that nobody has used yet counts."""
        spares: list[str] = []
        for name in pool.instances:
            if len(spares) == pool.keep_awake:
                break
            if not self.is_asleep(name, now) and not self._is_in_use(name, pool, now):
                spares.append(name)
        return spares

    def _is_in_use(self, instance: str, pool: Pool, now: float) -> bool:
        own = self._of(instance)
        is_used_elsewhere = own.news and own.news.was_used and own.news.idle_seconds < pool.sleep_after
        return now - own.used_at < pool.sleep_after or bool(is_used_elsewhere and not self.is_asleep(instance, now))

    def _missing_spares(self, now: float) -> Iterator[str]:
        pools = {pool.instances[0]: pool for pool in self._pools.values() if pool.keep_awake}
        for pool in pools.values():
            missing = pool.keep_awake - len(self._spares(pool, now))
            if missing:
                yield from [name for name in pool.sleepers if self.is_asleep(name, now)][:missing]

    def _of(self, instance: str) -> _Instance:
        return self._instances.setdefault(instance, _Instance())
