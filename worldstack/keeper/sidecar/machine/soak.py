"""Judging a new release after its probation: until its tick rate is known, and for as long as the tier asks."""

import math

from worldstack.keeper.formats.lease import Lease, Peer
from worldstack.keeper.sidecar.machine import vitals
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.pace import LONGEST_WAIT
from worldstack.keeper.sidecar.machine.states import Run, Serving, Soak, State

_WORSE = 1.5
"""A world that was slow before is no fault of a release that is less than this many times slower still."""
_FEWEST_TICKS = 10
"""A first save may come only a tick after the start, which says nothing of the rate."""
_STALL_SECONDS = 45
"""Until then a world that looks stalled may yet save, and so give its tick rate."""


def begin(config: Config, state: State, lease: Lease, can_go_back: bool) -> State:
    """At each boot."""
    if state.soak or state.has_soaked:
        return state
    is_first_release = not (lease.release or lease.fallback)
    has_changed = is_new_build(config, lease) or (lease.is_on_probation and not lease.request)
    if is_first_release or not has_changed:
        return state._replace(has_soaked=True)
    seconds = config.soak_seconds if is_new_build(config, lease) else 0
    soak = Soak(seconds, None, lease.slowness, lease.tick_seconds, is_resumed=not lease.is_on_probation)
    if lease.request:  # A restore has brought another world, so the release before is neither a measure nor a way back.
        return state._replace(soak=soak._replace(earlier_slowness=math.inf))
    if lease.fallback and can_go_back and config.has_gate:  # Without a gate, players reach only a pod that is ready.
        soak = soak._replace(old_pod=Peer(lease.fallback, lease.fallback_prefix))
    return state._replace(soak=soak)


def is_new_build(config: Config, lease: Lease) -> bool:
    """A restart or a rollback brings none, and so does not wait for the tier's time."""
    return config.build not in lease.soaked.split()


def judge(config: Config, state: State, now: float) -> State:
    soak = state.soak
    run = state.run
    if not soak or soak.fault or not run or run.is_on_probation:
        return state
    soak = soak._replace(since=soak.since or now)
    soak = soak._replace(fault=_fault(config, state, run, soak, now))
    if soak.fault or now < soak.since + soak.seconds or _is_in_doubt(config, state, run, soak, now):
        return state._replace(soak=soak)
    return state._replace(soak=None, has_soaked=True, promoted_at=now)


def old_pod(state: State) -> Peer | None:
    return state.soak.old_pod if state.soak else None


def is_going_back(state: State) -> bool:
    return bool(state.soak and state.soak.fault and state.soak.old_pod)


def _fault(config: Config, state: State, run: Run, soak: Soak, now: float) -> str:
    """It follows "The new engine"."""
    crashes = state.crashes
    if crashes.recent and crashes.recent[-1] >= soak.since:
        return f"crashed after {crashes.recent[-1] - soak.since:.0f} s of its soak: {crashes.cause}"

    has_lasted = state.rate.is_window_full and state.rate.has_slowness_lasted(_most_slowness(config, state, soak))
    has_waited_long = now > soak.since + soak.seconds + LONGEST_WAIT
    if _has_collapsed(config, state, soak) and (has_lasted or has_waited_long):
        return f"ticked {state.rate.comparison()} To accept that, raise the shard's slowdown_limit."

    unsaved_seconds = now - run.pace.stamp
    if vitals.is_stalled(config, state) and now > vitals.stalled_at(config, state, run) + _STALL_SECONDS:
        return f"stalled, and did not reach its next save in {unsaved_seconds:.0f} s."
    may_be_the_stores_fault = state.contact.troubled_at > run.pace.stamp and unsaved_seconds < LONGEST_WAIT
    return "" if may_be_the_stores_fault else vitals.save_trouble(config, state, now)


def _is_in_doubt(config: Config, state: State, run: Run, soak: Soak, now: float) -> bool:
    if not isinstance(state.phase, Serving) or run.closed_at or state.doubtful_stop:
        return True
    if _has_collapsed(config, state, soak) or vitals.is_stalled(config, state):
        return True
    if _lacks_a_rate(state, soak) and now < soak.since + LONGEST_WAIT:
        return True
    has_failed_to_save = run.failed_saves > run.failed_saves_at_last_save
    # A save may be overdue only by an earlier release's pace. So with no time set, that keeps no deploy waiting.
    return run.pace.is_overdue(state.looked_at) and (has_failed_to_save or soak.seconds > 0)


def _lacks_a_rate(state: State, soak: Soak) -> bool:
    """A release that has passed probation with no save at all saves too seldom to be waited for."""
    ticks = state.rate.ticks
    return ticks < _FEWEST_TICKS and (ticks > 0 or soak.is_resumed)


def _has_collapsed(config: Config, state: State, soak: Soak) -> bool:
    return state.rate.slowness > _most_slowness(config, state, soak)


def _most_slowness(config: Config, state: State, soak: Soak) -> float:
    earlier = soak.earlier_slowness
    if not earlier and state.rate.told_seconds:
        earlier = soak.earlier_tick_seconds / state.rate.told_seconds
    return max(config.most_slowness, _WORSE * earlier)
