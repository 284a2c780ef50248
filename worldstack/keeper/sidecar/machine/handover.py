"""Serving, and choosing the moment at which to give the world up.

The engine acknowledges a command before it runs it, runs no last tick, and only logs a save that fails. One thing shows
that it is safe to stop: a periodic save whose tick began after the last request got through. So the gate starts to hold
just before such a save is due. It is the rollout that waits for that moment, and not the players.
"""

import math

from worldstack.keeper.formats.announcements import REPLY_SECONDS
from worldstack.keeper.formats.lease import Peer
from worldstack.keeper.formats.subjects import HEARTBEAT_SECONDS
from worldstack.keeper.sidecar.machine import gates, soak, vitals
from worldstack.keeper.sidecar.machine.actions import Need, Next, Record
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.observations import Checked, Observation, TaskFailed
from worldstack.keeper.sidecar.machine.pace import LONGEST_WAIT, Pace
from worldstack.keeper.sidecar.machine.runs import check, look_within, quiet_seconds
from worldstack.keeper.sidecar.machine.states import Attempt, Draining, Purpose, Request, Run, Serving, State

REQUEST_SECONDS = 3
"""A pod that wants the world asks every second."""
_DELETION_SECONDS = 20
"""For Kubernetes to delete the other pods of a rollout, once this one is ready."""
_LEARNING_SECONDS = 10
_RECHECK_SECONDS = 10
_FRESH_SECONDS = 5
"""A gate may have come since the check, so the gates are listed again this long before the hold."""
_ANSWER_SECONDS = 0.02
"""For the gates to hear of a hold and to say that they have drained, as a rule."""
_LEAD_SECONDS = 0.15
_LONGEST_LEAD = 2.5
_COSTLY_INTERVAL = 10
_LEAVING_WAIT = 5.5
"""A pod that is being deleted serves this long for a save. A provisioned NATS in the same drain stays for 10 s."""
_POD_START_SECONDS = 2
"""It passes over the saves that come before this, unless the pod that replaces it has already started."""
_FASTEST_TICK = 1 / 60


def serving(config: Config, state: State, phase: Serving, seen: Observation) -> Next:
    now = seen.now
    run = state.run
    lease = state.lease
    assert run
    if state.leaving_since:
        return prepare_to_leave(config, state, seen)
    verdict = None if run.is_recorded else run.verdict
    has_just_soaked = state.has_soaked and soak.is_new_build(config, lease)
    doubt = state.doubtful_stop
    lost_seconds = doubt.lost_seconds if doubt and doubt.had_stalled else 0
    has_news = verdict or lease.is_on_probation or has_just_soaked or lost_seconds or _has_new_pace(config, state, run)
    if has_news and now - state.contact.troubled_at > HEARTBEAT_SECONDS:
        return Next(state, Record(lease, run, verdict, state.has_soaked, lost_seconds))
    purpose = purpose_of_stop(state, now)
    if purpose:
        return _try_to_stop(config, state, run, purpose, _after_check(state, phase.attempt, seen), now)
    return look_within(state._replace(phase=Serving()), now, _seconds_between_looks(config, state, run, now))


def purpose_of_stop(state: State, now: float) -> Purpose | None:
    """Why the engine should be stopped as soon as that is safe, if it should."""
    if successor(state, now):
        return Purpose.HANDOVER
    is_rolling_out = state.soak or state.lease.is_on_probation or live_request(state, now)
    if gates.all_allow_sleep(state, now) and not is_rolling_out:
        return Purpose.SLEEP
    return None


def successor(state: State, now: float) -> Peer | None:
    """The pod that should have the world now, in place of this one."""
    request = live_request(state, now)
    if soak.is_going_back(state):
        return request.peer if request else soak.old_pod(state)
    # While this pod is not ready, one that asks has only replaced the old pod.
    if not request or state.lease.is_on_probation or soak.old_pod(state) or _may_be_deleted_soon(state, request, now):
        return None
    return request.peer


def _seconds_between_looks(config: Config, state: State, run: Run, now: float) -> float:
    is_learning = run.pace.saves_seen < 2 and now - run.opened_at < _LEARNING_SECONDS
    if is_learning or (state.soak and not state.soak.fault):
        return 0.5
    until_stalled = vitals.stalled_at(config, state, run) - state.looked_at
    return min(max(until_stalled, 0.5), HEARTBEAT_SECONDS)


def live_request(state: State, now: float) -> Request | None:
    """A request from before this pod had the lease does not count. A pod that still wants the world asks again."""
    request = state.request
    if request and request.heard_at > max(state.acquired_at, now - REQUEST_SECONDS):
        return request
    return None


def saves_too_seldom(config: Config, run: Run, now: float) -> bool:
    if run.pace.is_known:
        return run.pace.next_save - now > LONGEST_WAIT
    return config.configured_save_ticks * _FASTEST_TICK > LONGEST_WAIT


def prepare_to_leave(config: Config, state: State, seen: Observation) -> Next:
    now, run = seen.now, state.run
    assert run
    if config.has_gate and run.pace.is_known and not find_obstacle(config, state, run, now):
        hold_at = _moment_to_leave(config, state, run.pace, now)
        if now < hold_at:
            return _await_hold(state, hold_at, now)
    return Next(state._replace(phase=Draining(Purpose.LEAVING, now, stop_by(config, state))))


def _moment_to_leave(config: Config, state: State, pace: Pace, now: float) -> float:
    """When a pod that is being deleted has its requests held: just before a save, and once the next pod can run."""
    last_chance = state.leaving_since + min(_LEAVING_WAIT, config.grace_period / 4)
    next_pod_at = min(_next_pod_at(state, now), last_chance)
    hold_at = pace.next_save - _lead(pace, misses=1)
    while hold_at < next_pod_at and hold_at + pace.interval < last_chance:
        hold_at += pace.interval
    is_save_in_reach = state.leaving_since <= hold_at < last_chance
    return hold_at if is_save_in_reach else next_pod_at


def _next_pod_at(state: State, now: float) -> float:
    """From when another pod could take the world of one that is being deleted."""
    if state.lease.fallback or soak.old_pod(state):
        return state.leaving_since
    expected_at = state.leaving_since + _POD_START_SECONDS
    request = live_request(state, now)
    if request:
        return min(max(request.since, state.leaving_since), expected_at)
    return expected_at


def stop_by(config: Config, state: State) -> float:
    """When a pod that is being deleted stops its engine. The other half of its grace period is for the final save."""
    return state.leaving_since + config.grace_period / 2


def _has_new_pace(config: Config, state: State, run: Run) -> bool:
    pace, lease = run.pace, state.lease
    has_same_tick = math.isclose(pace.shortest_tick, lease.tick_seconds, rel_tol=0.2)
    is_recorded = has_same_tick and pace.save_ticks == lease.save_ticks and lease.measured_release == config.release
    return pace.is_measured and not is_recorded


def _may_be_deleted_soon(state: State, request: Request, now: float) -> bool:
    """A pod that was there during our probation may be of the old release."""
    return request.since < state.promoted_at and now - state.promoted_at < _DELETION_SECONDS


def _after_check(state: State, attempt: Attempt, seen: Observation) -> Attempt:
    now, result = seen.now, seen.result
    if not isinstance(result, Checked | TaskFailed):
        return attempt
    what = gates.obstacle_in(result, state, now)
    if not what:
        return attempt._replace(checked_at=now)
    seconds = 1 if isinstance(result, TaskFailed) else _RECHECK_SECONDS
    return attempt.blocked(what, now)._replace(retry_at=now + seconds)


def _try_to_stop(config: Config, state: State, run: Run, purpose: Purpose, attempt: Attempt, now: float) -> Next:
    obstacle = find_obstacle(config, state, run, now)
    if obstacle:
        return look_within(state._replace(phase=Serving(attempt.blocked(obstacle, now))), now, 1)
    state = state._replace(phase=Serving(attempt))
    if now < attempt.retry_at:
        return look_within(state, now, min(1, attempt.retry_at - state.looked_at))
    is_seldom = saves_too_seldom(config, run, now)
    lead = _lead(run.pace, attempt.misses)
    # If it saves seldom, no save will show that the store still works.
    if not attempt.checked_at or (is_seldom and now - attempt.checked_at > 1):
        return check(state, run, now, Need.HANDOVER)
    is_stale = False
    if run.pace.is_known:
        recheck_at = run.pace.next_save - lead - _FRESH_SECONDS
        is_stale = attempt.checked_at < recheck_at <= now
    if is_stale or gates.is_any_silent(state, now):
        return check(state, run, now, Need.CONTACT)

    if is_seldom:
        safe_at = now + quiet_seconds(state, run)
    elif run.pace.is_known and is_time_to_hold(run, lead, now):
        safe_at = max(now, run.pace.next_save)
    else:
        return _await_hold(state, run.pace.next_save - lead if run.pace.is_known else 0, now)
    until = safe_at + gates.longest_hold(state)
    return Next(state._replace(phase=Draining(purpose, now, until, attempt)))


def find_obstacle(config: Config, state: State, run: Run, now: float) -> str:
    if state.contact.store_error:
        return state.contact.store_error
    unsaved_seconds = now - run.pace.stamp
    has_never_saved = not run.pace.is_known and unsaved_seconds > LONGEST_WAIT
    if run.pace.is_overdue(state.looked_at) or (has_never_saved and not saves_too_seldom(config, run, now)):
        return f"it has not saved for {unsaved_seconds:.0f} s. Its saves fail, or it is behind or hung."
    return ""


def _lead(pace: Pace, misses: int) -> float:
    """How long before a save the gate starts to hold. The first try is short, if the next save is not far off."""
    if misses:
        return pace.tick_seconds + min(_LEAD_SECONDS * 2.0 ** min(misses, 5), _LONGEST_LEAD)
    if pace.interval > _COSTLY_INTERVAL:
        return REPLY_SECONDS + _LEAD_SECONDS
    return REPLY_SECONDS + _ANSWER_SECONDS


def is_time_to_hold(run: Run, lead: float, now: float) -> bool:
    """In a world that saves without a break, the next save has begun by the time that the last is seen."""
    next_save = run.pace.next_save
    return next_save - lead <= now <= max(next_save, run.saved_seen_at + 0.5)


def _await_hold(state: State, hold_at: float, now: float) -> Next:
    if hold_at <= now:
        return look_within(state, now, 0.25)
    if hold_at - now < 0.25:
        return Next(state, wake_at=hold_at)
    looking = look_within(state, now, min(1 + (hold_at - now) / 4, HEARTBEAT_SECONDS))
    return looking._replace(wake_at=min(looking.wake_at, hold_at))
