"""Counting an engine's crashes, and choosing when to start it again."""

from worldstack.keeper.sidecar.machine.observations import KILLED, Engine
from worldstack.keeper.sidecar.machine.states import Crashes, Run

SICK_SECONDS = 300
"""A world counts as crashing until it has gone this long without a crash."""
_SHORT_RUN_SECONDS = 20
_PROMPT_RESTARTS = 4
_LONGEST_DELAY = 10
"""Well under the time for which the gate holds a request."""


def after_crash(crashes: Crashes, run: Run, engine: Engine, now: float) -> Crashes:
    is_short = now - run.began < _SHORT_RUN_SECONDS
    return crashes._replace(
        total=crashes.total + 1,
        recent=(*_recent(crashes, now), now),
        cause=_cause(engine),
        short_runs=crashes.short_runs + 1 if is_short else 0,
    )


def restart_delay(crashes: Crashes) -> float:
    """Each start copies the world, so one that crashes again and again must not start as fast as it can."""
    beyond = crashes.short_runs - _PROMPT_RESTARTS
    return min(beyond, _LONGEST_DELAY) if beyond > 0 else 0


def crash_trouble(crashes: Crashes, now: float) -> str:
    recent = _recent(crashes, now)
    if not recent:
        return ""
    ago = f"{max(0, now - recent[-1]):.0f} s ago"
    if len(recent) == 1:
        return f"crashed {ago}: {crashes.cause}"
    return f"has crashed {len(recent)} times in {SICK_SECONDS // 60} minutes, last {ago}: {crashes.cause}"


def _recent(crashes: Crashes, now: float) -> tuple[float, ...]:
    return tuple(at for at in crashes.recent if now - at < SICK_SECONDS)


def _cause(engine: Engine) -> str:
    if engine.panic:
        return engine.panic
    if engine.exit_status is None:
        return "it closed its port, and was ended before it had said why."
    if engine.exit_status == KILLED:
        return "it was killed, perhaps for lack of memory."
    return f"it exited with status {engine.exit_status}."
