"""Judging a new release after its probation: until its tick rate is known, and for as long as the tier asks."""

from worldstack.keeper.formats.lease import Lease, Peer
from worldstack.keeper.sidecar.machine import vitals
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.pace import LONGEST_WAIT
from worldstack.keeper.sidecar.machine.states import Serving, Soak, State
from worldstack.keeper.sidecar.machine.tick_rate import SLOW

_WORSE = 1.5
"""A world that was slow before is no fault of a release that is less than this many times slower still."""
_STALL_SECONDS = 45
"""Until then a world that looks stalled may yet save, and so give its tick rate."""


def begin(config: Config, state: State, lease: Lease, can_go_back: bool) -> State:
    """At each boot. A first release replaces none, and a restore brings another world. Neither has a soak."""
    if state.soak or state.has_soaked:
        return state
    is_new_build = not has_soaked(config, lease)
    replaces_a_release = (lease.release or lease.fallback) and (lease.is_on_probation or is_new_build)
    if not replaces_a_release or lease.request:
        return state._replace(has_soaked=True)
    old_pod = None
    if lease.fallback and can_go_back and config.has_gate:  # Without a gate, players reach only a pod that is ready.
        old_pod = Peer(lease.fallback, lease.fallback_prefix)
    return state._replace(soak=Soak(config.soak_seconds if is_new_build else 0, old_pod, lease.slowness))


def has_soaked(config: Config, lease: Lease) -> bool:
    """So neither a restart nor a rollback waits."""
    return config.build in lease.soaked.split()


def judge(config: Config, state: State, now: float) -> State:
    soak = state.soak
    run = state.run
    if not soak or soak.fault or not run or run.is_on_probation:
        return state
    soak = soak._replace(since=soak.since or now)
    soak = soak._replace(fault=_fault(config, state, soak, now))
    is_in_doubt = _has_collapsed(state, soak) or vitals.is_stalled(config, state) or _is_failing_to_save(state)
    is_serving = isinstance(state.phase, Serving) and not run.closed_at
    if soak.fault or is_in_doubt or not is_serving or now < soak.since + soak.seconds:
        return state._replace(soak=soak)
    return state._replace(soak=None, has_soaked=True, promoted_at=now)


def old_pod(state: State) -> Peer | None:
    return state.soak.old_pod if state.soak else None


def is_going_back(state: State) -> bool:
    return bool(state.soak and state.soak.fault and state.soak.old_pod)


def _fault(config: Config, state: State, soak: Soak, now: float) -> str:
    """It follows "The new engine"."""
    assert state.run
    crashes = state.crashes
    if crashes.recent and crashes.recent[-1] >= soak.since:
        return f"crashed after {crashes.recent[-1] - soak.since:.0f} s of its soak: {crashes.cause}"
    has_waited_long = now > soak.since + soak.seconds + LONGEST_WAIT
    if _has_collapsed(state, soak) and (state.rate.is_window_full or has_waited_long):
        return f"ticked {state.rate.comparison()}"
    if vitals.is_stalled(config, state) and now > vitals.stalled_at(config, state, state.run) + _STALL_SECONDS:
        return f"stalled, and did not reach its next save in {now - state.run.pace.stamp:.0f} s."
    return vitals.save_trouble(config, state, now)


def _has_collapsed(state: State, soak: Soak) -> bool:
    return state.rate.slowness > max(SLOW, _WORSE * soak.earlier_slowness)


def _is_failing_to_save(state: State) -> bool:
    run = state.run
    return bool(run and run.failed_saves > run.failed_saves_at_last_save and run.pace.is_overdue(state.looked_at))
