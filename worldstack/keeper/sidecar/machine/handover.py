"""Serving, and the way from there to a stopped engine: Draining and Stopping.

The engine acknowledges a command before it runs it, runs no last tick, and only logs a save that fails. One thing shows
that it is safe to stop: a periodic save whose tick began after the last request got through. So the gate starts to hold
just before such a save is due. It is the rollout that waits for that moment, and not the players.
"""

import math

from worldstack.keeper.formats.subjects import HEARTBEAT_SECONDS
from worldstack.keeper.sidecar.machine import gates
from worldstack.keeper.sidecar.machine.actions import Check, Next, Record
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.observations import Checked, Engine, Observation, TaskFailed
from worldstack.keeper.sidecar.machine.pace import LONGEST_WAIT, SAVE_LIMIT, Pace
from worldstack.keeper.sidecar.machine.runs import came_up_empty, end, look_within
from worldstack.keeper.sidecar.machine.states import (
    Attempt,
    Draining,
    Ending,
    Obstacle,
    Probation,
    Purpose,
    Request,
    Run,
    Serving,
    State,
    Stopping,
)

REQUEST_SECONDS = 3
"""A pod that wants the world asks every second."""
_DELETION_SECONDS = 20
"""For Kubernetes to delete the other pods of a rollout, once this one is ready."""
_RECHECK_SECONDS = 10
_RETRY_SECONDS = 30
"""Between two holds that lead nowhere."""
_LONGEST_LEAD = 2.5
_SHORT_WAIT = 1
"""For a save that is this near, the players may wait."""
_LEAVING_WAIT = 5.5
"""A pod that is being deleted serves this long for a save. A provisioned NATS in the same drain stays for 10 s."""
_FASTEST_TICK = 1 / 60
_UNKNOWN_PACE_QUIET = 2.5
_SAVED_BYTES_A_SECOND = 10e6
_PROMPT_SECONDS = 0.5
_PANIC_STATUS = 2
_KILL_MARGIN = 4
"""Seconds of the grace period that are kept for settling."""


def serving(config: Config, state: State, phase: Serving, seen: Observation) -> Next:
    now, run, lease = seen.now, state.run, state.lease
    assert run
    if state.leaving_since:
        return prepare_to_leave(config, state, seen)
    verdict = None if run.is_recorded else run.verdict
    if (
        verdict or lease.is_on_probation or _has_new_pace(state, run)
    ) and now - state.contact.troubled_at > HEARTBEAT_SECONDS:
        return Next(state, Record(lease, run, verdict))
    request = live_request(state, now)
    if not request or lease.is_on_probation or _may_be_deleted_soon(state, request, now):
        is_learning = run.pace.saves_seen < 2 and now - run.opened_at < _RECHECK_SECONDS
        return look_within(state._replace(phase=Serving()), now, 0.5 if is_learning else HEARTBEAT_SECONDS)
    return _try_handover(config, state, run, phase.attempt, seen)


def live_request(state: State, now: float) -> Request | None:
    """One from before this pod had the lease may have crossed a handover. A pod that still wants it asks again."""
    request = state.request
    if request and request.heard_at > max(state.acquired_at, now - REQUEST_SECONDS):
        return request
    return None


def _has_new_pace(state: State, run: Run) -> bool:
    pace, lease = run.pace, state.lease
    is_the_same = pace.save_ticks == lease.save_ticks and math.isclose(
        pace.shortest_tick, lease.tick_seconds, rel_tol=0.2
    )
    return pace.is_measured and not is_the_same


def _may_be_deleted_soon(state: State, request: Request, now: float) -> bool:
    """A pod that was there during our probation may be of the old release."""
    return request.since < state.promoted_at and now - state.promoted_at < _DELETION_SECONDS


def _try_handover(config: Config, state: State, run: Run, attempt: Attempt, seen: Observation) -> Next:
    now, pace = seen.now, run.pace
    if isinstance(seen.result, Checked) and not seen.result.obstacle:
        attempt = attempt._replace(checked_at=now)
    elif isinstance(seen.result, Checked):
        attempt = _blocked(attempt, seen.result.obstacle, now)._replace(retry_at=now + _RECHECK_SECONDS)
    elif isinstance(seen.result, TaskFailed):
        attempt = _blocked(attempt, seen.result.message, now)._replace(retry_at=now + 1)
    if obstacle := _obstacle(config, state, run, now):
        return look_within(state._replace(phase=Serving(_blocked(attempt, obstacle, now))), now, 1)
    state = state._replace(phase=Serving(attempt))
    if now < attempt.retry_at:
        return look_within(state, now, 1)
    if not attempt.checked_at:
        knows_a_gate = bool(gates.known(state, now)) or not config.has_gate
        return Next(state, Check(state.lease, run.saved.size, is_for_handover=True, knows_a_gate=knows_a_gate))

    longest_hold = gates.longest_hold(state, now)
    if _saves_too_seldom(config, run, now):
        if now - attempt.checked_at > _SHORT_WAIT:
            return Next(state._replace(phase=Serving(attempt._replace(checked_at=0))), wake_at=now)
        until = now + _quiet_seconds(run) + longest_hold
        return Next(state._replace(phase=Draining(Purpose.HANDOVER, now, until, attempt)))
    if pace.is_known and _is_time_to_hold(run, attempt.lead, now):
        until = max(now, pace.next_save) + longest_hold
        return Next(state._replace(phase=Draining(Purpose.HANDOVER, now, until, attempt)))
    return _await_hold(state, run, attempt.lead, now)


def _obstacle(config: Config, state: State, run: Run, now: float) -> str:
    if state.contact.store_error:
        return state.contact.store_error
    is_silent = not run.pace.is_known and now - run.pace.stamp > LONGEST_WAIT
    if (is_silent and not _saves_too_seldom(config, run, now)) or run.pace.is_overdue(state.looked_at):
        return f"it has not saved for {now - run.pace.stamp:.0f} s. Its saves fail, or it is behind or hung."
    if gates.is_any_silent(state, now):
        return "a gate does not answer on NATS, so it could not hold the players' requests."
    return ""


def _blocked(attempt: Attempt, what: str, now: float) -> Attempt:
    return attempt._replace(checked_at=0, obstacle=Obstacle(what, attempt.obstacle.since if attempt.obstacle else now))


def _saves_too_seldom(config: Config, run: Run, now: float) -> bool:
    if run.pace.is_known:
        return run.pace.next_save - now > LONGEST_WAIT
    return config.configured_save_ticks * _FASTEST_TICK > LONGEST_WAIT


def _is_time_to_hold(run: Run, lead: float, now: float) -> bool:
    """In a world that saves without a break, the next save has begun by the time that the last is seen."""
    next_save = run.pace.next_save
    return next_save - lead <= now <= max(next_save, run.saved_seen_at + 0.5)


def _await_hold(state: State, run: Run, lead: float, now: float) -> Next:
    hold_at = run.pace.next_save - lead if run.pace.is_known else 0
    if hold_at <= now:
        return look_within(state, now, 0.25)
    looking = look_within(state, now, min(1 + (hold_at - now) / 4, HEARTBEAT_SECONDS))
    if hold_at - now < 0.25:
        return Next(state, wake_at=hold_at)
    return looking._replace(wake_at=min(looking.wake_at, hold_at))


def prepare_to_leave(config: Config, state: State, seen: Observation) -> Next:
    now, run = seen.now, state.run
    assert run
    pace, lead = run.pace, 2 * Attempt().lead
    last_chance = state.leaving_since + min(_LEAVING_WAIT, config.grace_period / 4)
    if config.has_gate and pace.is_known and now < pace.next_save - lead < last_chance:
        return _await_hold(state, run, lead, now)
    until = state.leaving_since + config.grace_period / 2
    return Next(state._replace(phase=Draining(Purpose.LEAVING, now, until)))


def draining(config: Config, state: State, phase: Draining, seen: Observation) -> Next:
    now, run = seen.now, state.run
    assert run
    if state.leaving_since and phase.purpose is not Purpose.LEAVING:
        phase = phase._replace(purpose=Purpose.LEAVING, until=state.leaving_since + config.grace_period / 2)
    if not gates.are_drained(state, phase.since, now) or gates.is_any_silent(state, now):
        phase = phase._replace(drained_at=0)
    elif not phase.drained_at and state.announced.at >= phase.since and not state.announced.is_open:
        phase = phase._replace(drained_at=now)
    state = state._replace(phase=phase)

    if phase.purpose is Purpose.TEST and (run.first_save_seen_at or seen.engine.has_failed_a_save):
        return Next(state._replace(phase=Probation()))
    if phase.purpose is Purpose.HANDOVER and not live_request(state, now):
        return Next(state._replace(phase=Serving(phase.attempt._replace(checked_at=0))))
    if phase.drained_at and run.pace.saves_seen and run.saved.stamp >= phase.drained_at:
        return _stop(state, phase, now, is_saved=config.has_gate)

    is_quiet = phase.drained_at and now - phase.drained_at >= _quiet_seconds(run)
    is_save_near = run.pace.is_known and run.pace.next_save - now < _SHORT_WAIT
    if phase.purpose is Purpose.LEAVING and is_quiet and not is_save_near:
        return _stop(state, phase, now, is_saved=False)
    if phase.purpose is not Purpose.HANDOVER:
        if now >= phase.until:
            return _stop(state, phase, now, is_saved=False)
    elif _saves_too_seldom(config, run, phase.since) and run.saved_seen_at < phase.since:
        if is_quiet and not state.contact.store_error:
            return _stop(state, phase, now, is_saved=False)
    elif run.saved_seen_at > phase.since and not is_save_near:  # That save began too early.
        attempt = phase.attempt._replace(lead=min(2 * phase.attempt.lead, _LONGEST_LEAD))
        return Next(state._replace(phase=Serving(attempt)))
    if now >= phase.until:
        what = f"it is behind, or its saves fail: none came while its requests were held for {now - phase.since:.0f} s."
        attempt = _blocked(phase.attempt, what, now)._replace(retry_at=now + _RETRY_SECONDS)
        return Next(state._replace(phase=Serving(attempt)))
    return look_within(state, now, _polling_seconds(run.pace, phase, now))


def _polling_seconds(pace: Pace, phase: Draining, now: float) -> float:
    """Shortest when the save is due, since the players are waiting."""
    due = pace.next_save if pace.is_known else phase.since
    return min(0.01 + abs(now - due) / 2, 0.25)


def _quiet_seconds(run: Run) -> float:
    """For the engine to run what it has queued, where no save shows that it has."""
    if not run.pace.is_measured:
        return _UNKNOWN_PACE_QUIET
    # It ran no ticks during its last save. Waiting for as long again lets the count of ticks show that it kept pace.
    save_seconds = min(run.saved.size / _SAVED_BYTES_A_SECOND, SAVE_LIMIT)
    return 3 * run.pace.tick_seconds + save_seconds + 0.5


def _stop(state: State, phase: Draining, now: float, is_saved: bool) -> Next:
    return Next(state._replace(phase=Stopping(phase.purpose, now, phase.drained_at, is_saved)))


def stopping(config: Config, state: State, phase: Stopping, seen: Observation) -> Next:
    """The engine saves, closes its port, and then waits 10 s for streams that never end. Only that is cut short."""
    now, engine, run = seen.now, seen.engine, state.run
    assert run
    if not phase.ended_at and engine.is_running and engine.is_listening:
        # A gate that has lost us is about to send requests on. If the world is saved, the engine must not take them.
        is_leaking = gates.is_any_silent(state, now)
        if is_leaking:
            phase = phase._replace(drained_at=0)
        if now < _kill_at(config, phase, engine) and not (is_leaking and phase.is_saved):
            poll_seconds = min(0.005 + (now - phase.since) / 10, 0.25)
            looking = look_within(state._replace(phase=phase), now, HEARTBEAT_SECONDS)
            return looking._replace(wake_at=now + poll_seconds)
    phase = phase._replace(ended_at=phase.ended_at or now)
    state = state._replace(phase=phase)
    if state.looked_at < phase.ended_at:
        return look_within(state, now, 0)
    if run.verdict == "unrestored":
        return came_up_empty(state, now)
    return end(state, _ending(config, run, phase, seen))


def _kill_at(config: Config, phase: Stopping, engine: Engine) -> float:
    if phase.purpose is Purpose.TEST and not engine.is_shutting_down:
        return phase.since + max(2 * config.boot_timeout / 3, SAVE_LIMIT + 1)
    return phase.since + max(config.grace_period - _KILL_MARGIN, SAVE_LIMIT + 1)


def leaving_deadline(config: Config, state: State) -> float:
    """When the engine is killed whatever it is doing, since the kubelet is about to."""
    return state.leaving_since + max(config.grace_period - _KILL_MARGIN, 0.9 * min(config.grace_period, 10))


def out_of_time(state: State, run: Run, now: float) -> Next:
    is_rejected = run.is_on_trial or not run.opened_at
    is_whole = isinstance(state.phase, Stopping) and state.phase.is_saved and not is_rejected
    ending = Ending(now, Purpose.LEAVING, is_rejected=is_rejected, has_lost_play=bool(run.opened_at) and not is_whole)
    return end(state, ending)


def _ending(config: Config, run: Run, phase: Stopping, seen: Observation) -> Ending:
    final = run.saved
    has_crashed = seen.engine.exit_status == _PANIC_STATUS
    has_final_save = run.saved_seen_at > phase.since and final.stamp >= int(phase.since) and not has_crashed
    if run.is_on_trial and not (has_final_save and final.tick > run.given.tick + 1):
        failure = "did not tick: it made no save when one was due, and none when it was told to stop."
        return Ending(phase.ended_at, phase.purpose, failure, is_rejected=True, has_lost_play=True)
    is_whole = phase.is_saved and not has_crashed
    if has_final_save and phase.drained_at:
        is_whole = is_whole or _had_caught_up(config, run, phase)
    return Ending(phase.ended_at, phase.purpose, has_lost_play=not is_whole, has_passed=phase.purpose is Purpose.TEST)


def _had_caught_up(config: Config, run: Run, phase: Stopping) -> bool:
    """Whether a tick began after the last request got through, as far as the final save tells."""
    final, pace = run.saved, run.pace
    if pace.is_measured and config.has_gate:
        return pace.has_ticked_since(phase.drained_at, final)
    # An engine that begins its final save at once was between two ticks.
    mean_tick = (phase.since - pace.stamp) / max(1, final.tick - pace.tick)
    was_idle = final.stamp - phase.since < _PROMPT_SECONDS
    return was_idle and (not config.has_gate or phase.since - phase.drained_at >= 2 * mean_tick)
