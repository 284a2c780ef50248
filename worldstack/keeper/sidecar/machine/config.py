"""What a keeper is told when its pod starts."""

from typing import NamedTuple


class Config(NamedTuple):
    instance: str
    pod: str
    prefix: str
    address: str
    release: str
    """The hash of the pod's template."""
    has_gate: bool
    boot_timeout: int
    grace_period: int
    configured_save_ticks: int
    shrink_limit: float
    is_quiet: bool
    """At its log level the engine does not say when it starts to tick."""
