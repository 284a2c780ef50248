"""What a keeper is told when its pod starts."""

import math
from typing import NamedTuple


class Config(NamedTuple):
    instance: str
    pod: str
    prefix: str
    address: str
    release: str
    """The hash of the pod's template."""
    build: str
    """The name of its engine's image, command and variables."""
    has_gate: bool
    boot_timeout: int
    grace_period: int
    configured_save_ticks: int
    shrink_limit: float
    is_quiet: bool
    """At its log level the engine does not say when it starts to tick."""
    logs_warnings: bool = True
    """Its log level lets the engine say that a save has failed."""
    declared_tick_seconds: float = 0
    """By world.toml, which the engine does not read."""
    soak_seconds: int = 0
    slowdown_limit: float = 0.5
    expects_rehearsal: bool = False

    @property
    def most_slowness(self) -> float:
        """How many times as long as they should a healthy world's ticks may take."""
        return 1 / (1 - self.slowdown_limit) if self.slowdown_limit < 1 else math.inf
