"""Draining: the gate holds new requests, until it is safe to stop the engine or the wait has to end."""

from worldstack.keeper.sidecar.machine import gates, last_tick
from worldstack.keeper.sidecar.machine.actions import Need, Next
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.handover import purpose_of_stop, saves_too_seldom, stop_by
from worldstack.keeper.sidecar.machine.observations import Checked, Observation, TaskFailed
from worldstack.keeper.sidecar.machine.pace import SAVE_LIMIT
from worldstack.keeper.sidecar.machine.runs import check, look_within, quiet_seconds, time_of_proof
from worldstack.keeper.sidecar.machine.states import (
    Attempt,
    Draining,
    Obstacle,
    Probation,
    Purpose,
    Run,
    Serving,
    State,
    Stopping,
)
from worldstack.keeper.sidecar.machine.stopping import leaving_deadline

_RETRY_SECONDS = 30
"""Between two holds that lead nowhere."""
_RECHECK_SECONDS = 0.5
_SHORT_WAIT = 1
"""For a save that is this near, the players may wait."""


def draining(config: Config, state: State, phase: Draining, seen: Observation) -> Next:
    now, run = seen.now, state.run
    assert run
    if state.leaving_since and phase.purpose is not Purpose.LEAVING:
        phase = phase._replace(purpose=Purpose.LEAVING, until=stop_by(config, state))
    if not gates.are_drained(state, phase.since, now):
        phase = phase._replace(drained_at=0)
    elif not phase.drained_at and state.announced.at >= phase.since and not state.announced.news.is_open:
        phase = phase._replace(drained_at=now)
    state = state._replace(phase=phase)

    if phase.purpose is Purpose.LEAVING:
        return _for_leaving(config, state, run, phase, seen)
    if phase.purpose in (Purpose.HANDOVER, Purpose.SLEEP):
        decided = for_handover(config, state, run, phase, now)
    else:
        decided = _for_test(state, run, phase, now)
    return decided or _look(state, run, phase, now)


def _look(state: State, run: Run, phase: Draining, now: float) -> Next:
    """It looks most often when the save is due, since the players are waiting."""
    due = run.pace.next_save if run.pace.is_known else phase.since
    return look_within(state, now, min(0.01 + abs(state.looked_at - due) / 2, 0.25))


def for_handover(config: Config, state: State, run: Run, phase: Draining, now: float) -> Next | None:
    attempt = phase.attempt
    if purpose_of_stop(state, now) is not phase.purpose:
        return Next(state._replace(phase=Serving(attempt._replace(checked_at=0))))
    if _is_saved(run, phase):
        return stop(state, phase, now, is_saved=config.has_gate)
    if run.saved_seen_at > phase.since:
        if not _is_save_near(run, now):  # That save began too early, and the next is too far off to hold for.
            attempt = attempt._replace(misses=attempt.misses + 1, retry_at=now + 0.1)
            return Next(state._replace(phase=Serving(attempt)))
    elif (
        saves_too_seldom(config, run, phase.since)
        and _is_quiet(state, run, phase, now)
        and not state.contact.store_error
    ):
        return stop(state, phase, now, is_saved=False)
    if now >= phase.until:
        what = f"it is behind, or its saves fail: none came while its requests were held for {now - phase.since:.0f} s."
        attempt = attempt.blocked(what, now)._replace(retry_at=now + _RETRY_SECONDS)
        return Next(state._replace(phase=Serving(attempt)))
    return None


def _for_leaving(config: Config, state: State, run: Run, phase: Draining, seen: Observation) -> Next:
    """The final save is the last chance, so it waits for an engine or a store that is away."""
    now = seen.now
    if run.is_on_probation and run.first_save_seen_at and now >= time_of_proof(run):
        # So its saves are kept, whatever the last does.
        state = state._replace(run=run._replace(is_on_probation=False))
    if _is_saved(run, phase):
        return stop(state, phase, now, is_saved=config.has_gate)
    is_due = now >= phase.until or (_is_quiet(state, run, phase, now) and not _is_save_near(run, now))
    result = seen.result
    could_save = isinstance(result, Checked) and not result.obstacle
    if is_due and (could_save or now >= last_chance(config, state)):
        return stop(state, phase, now, is_saved=False)
    attempt = phase.attempt
    if isinstance(result, Checked | TaskFailed):
        what = gates.obstacle_in(result, state, now)
        attempt = Attempt(checked_at=now, obstacle=Obstacle.after(attempt.obstacle, what, now) if what else None)
        state = state._replace(phase=phase._replace(attempt=attempt))
    is_first = attempt.checked_at < phase.since  # That one finds any gate that does not hold.
    is_waiting = is_due or gates.is_any_silent(state, now)
    if is_first or (is_waiting and now - attempt.checked_at >= _RECHECK_SECONDS):
        return check(state, run, now, Need.CONTACT)._replace(wake_at=now + _RECHECK_SECONDS)
    return _look(state, run, phase, now)


def last_chance(config: Config, state: State) -> float:
    """The last moment at which a final save can begin and still land."""
    return leaving_deadline(config, state) - SAVE_LIMIT - 1


def _for_test(state: State, run: Run, phase: Draining, now: float) -> Next | None:
    if run.first_save_seen_at or run.failed_save_at > phase.since:
        return Next(state._replace(phase=Probation()))
    # A gate that has just come begins the hold anew. Only a stop well after that shows that nothing was lost.
    hold_seconds = phase.until - phase.since
    if now >= max(phase.until, phase.drained_at + hold_seconds / 2):
        return stop(state, phase, now, is_saved=False)
    return None


def _is_saved(run: Run, phase: Draining) -> bool:
    return bool(phase.drained_at and run.pace.saves_seen and run.pace.stamp >= phase.drained_at)


def _is_quiet(state: State, run: Run, phase: Draining, now: float) -> bool:
    return bool(phase.drained_at) and now - phase.drained_at >= quiet_seconds(state, run)


def _is_save_near(run: Run, now: float) -> bool:
    """A save that is late counts as near."""
    return run.pace.is_known and run.pace.next_save - now < _SHORT_WAIT


def stop(state: State, phase: Draining, now: float, is_saved: bool) -> Next:
    assert state.run
    since = last_tick.moment_to_stop(state, state.run, now)
    return Next(state._replace(phase=Stopping(phase.purpose, since, phase.drained_at, is_saved)))
