"""What the engine's debug service says, as far as both a rehearsal and a sidecar ask."""

from typing import Any

DEBUG_SERVICE = "/worldengine.cardinal.v1.DebugService"


def tick_seconds_in(introspection: dict[str, Any]) -> float:
    """How long a tick should take, or 0 if the reply of `Introspect` does not say."""
    rate = introspection.get("tickRateHz")
    return 1 / rate if isinstance(rate, int | float) and rate > 0 else 0.0
