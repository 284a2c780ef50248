"""Stopping: waiting for the final save, and judging whether the world is whole."""

from worldstack.keeper.formats.subjects import HEARTBEAT_SECONDS
from worldstack.keeper.sidecar.machine import gates, last_tick
from worldstack.keeper.sidecar.machine.actions import Next
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.observations import Engine, Observation
from worldstack.keeper.sidecar.machine.pace import SAVE_LIMIT
from worldstack.keeper.sidecar.machine.runs import came_up_empty, end, look_within, save_seconds
from worldstack.keeper.sidecar.machine.states import DoubtfulStop, Ending, Outcome, Purpose, Run, State, Stopping

_PROMPT_SECONDS = 0.5
_PANIC_STATUS = 2
_KILL_MARGIN = 4
"""Seconds of the grace period that are kept for settling."""


def stopping(config: Config, state: State, phase: Stopping, seen: Observation) -> Next:
    """The engine saves, closes its port, and then waits 10 s for streams that never end. Only that is cut short."""
    now = seen.now
    engine = seen.engine
    run = state.run
    assert run
    if now < phase.since and engine.is_listening:
        return Next(state, wake_at=phase.since)
    if not phase.ended_at:
        if config.has_gate and gates.may_have_leaked(state, now):
            phase = phase._replace(drained_at=0, is_saved=False)
        # A gate that has lost us is about to send requests on. If the world is saved, the engine must not take them.
        is_exposed = phase.is_saved and gates.is_any_silent(state, now)
        must_end = is_exposed or now >= kill_at(config, state, phase, engine)
        if engine.is_running and engine.is_listening and not must_end:
            looking = look_within(state._replace(phase=phase), now, HEARTBEAT_SECONDS)
            return looking._replace(wake_at=now + min(0.005 + (now - phase.since) / 10, 0.25))
        phase = phase._replace(ended_at=now)
        state = state._replace(phase=phase)
    if state.looked_at < phase.ended_at:
        return look_within(state, now, 0)
    if run.verdict == "unrestored":
        return came_up_empty(state, now)
    ending = _ending(config, run, phase, engine)
    if _has_final_save(run, phase, engine):
        ending = ending._replace(last_tick=last_tick.before_final_save(state, run, phase))
    if state.soak and ending.has_lost_play and _may_only_be_slow(config, run, phase, ending):
        doubt = DoubtfulStop(_mean_tick(run, phase), phase.drained_at - run.played_since)
        return end(state._replace(doubtful_stop=doubt), ending._replace(has_lost_play=False))
    return end(state, ending)


def kill_at(config: Config, state: State, phase: Stopping, engine: Engine) -> float:
    is_old_pod_waiting = phase.purpose is Purpose.TEST and state.lease.fallback
    if is_old_pod_waiting and not engine.is_shutting_down:
        return phase.since + max(2 * config.boot_timeout / 3, SAVE_LIMIT + 1)
    return phase.since + max(config.grace_period - _KILL_MARGIN, SAVE_LIMIT + 1)


def leaving_deadline(config: Config, state: State) -> float:
    """When the engine is killed whatever it is doing, since the kubelet is about to."""
    return state.leaving_since + max(config.grace_period - _KILL_MARGIN, 0.9 * min(config.grace_period, 10))


def out_of_time(state: State, run: Run, now: float) -> Next:
    is_whole = isinstance(state.phase, Stopping) and state.phase.is_saved
    is_kept = run.opened_at and (is_whole or not run.is_on_probation)
    outcome = Outcome.KEPT if is_kept else Outcome.REJECTED
    return end(state, Ending(now, Purpose.LEAVING, outcome, has_lost_play=bool(run.opened_at) and not is_whole))


def _ending(config: Config, run: Run, phase: Stopping, engine: Engine) -> Ending:
    final = run.saved
    has_crashed = engine.exit_status == _PANIC_STATUS
    has_final_save = _has_final_save(run, phase, engine)
    ending = Ending(phase.ended_at, phase.purpose, held_since=phase.drained_at if config.has_gate else 0)
    has_ticked = phase.is_saved or final.tick > run.given.tick + 1
    if run.is_on_probation and not (has_final_save and has_ticked):
        failure = (
            "made no save when one was due, and none when it was told to stop. "
            "It does not tick, or its code sets another storage than the tier's."
        )
        return ending._replace(outcome=Outcome.REJECTED, failure=failure, has_lost_play=True)
    is_whole = phase.is_saved and not has_crashed
    if has_final_save and phase.drained_at:
        is_whole = is_whole or _had_caught_up(config, run, phase)
    outcome = Outcome.PASSED if phase.purpose is Purpose.TEST else Outcome.KEPT
    return ending._replace(outcome=outcome, has_lost_play=not is_whole)


def _has_final_save(run: Run, phase: Stopping, engine: Engine) -> bool:
    is_new = run.saved_seen_at > phase.since and run.saved.stamp >= int(phase.since)
    return is_new and engine.exit_status != _PANIC_STATUS


def _had_caught_up(config: Config, run: Run, phase: Stopping) -> bool:
    """Whether a tick began after the last request got through, as far as the final save tells."""
    final, pace = run.saved, run.pace
    if pace.is_measured and config.has_gate:
        return pace.has_ticked_since(phase.drained_at, final)
    # An engine that begins its final save at once was between two ticks. It stamps the save after encoding the world.
    was_idle = final.stamp - phase.since < _PROMPT_SECONDS + save_seconds(run)
    return was_idle and (not config.has_gate or _was_held_for_two_ticks(run, phase))


def _may_only_be_slow(config: Config, run: Run, phase: Stopping, ending: Ending) -> bool:
    was_held = config.has_gate and phase.drained_at > 0
    return was_held and ending.outcome is Outcome.PASSED and _was_held_for_two_ticks(run, phase)


def _was_held_for_two_ticks(run: Run, phase: Stopping) -> bool:
    return phase.since - phase.drained_at >= 2 * _mean_tick(run, phase)


def _mean_tick(run: Run, phase: Stopping) -> float:
    return (phase.since - run.pace.stamp) / max(1, run.saved.tick - run.pace.tick)
