"""Whether a running world ticks and saves as it should.

An engine has two ways to show that it ticks: a save lands, or it logs that one has failed. With neither, it is stalled.
"""

import math

from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.formats.subjects import HEARTBEAT_SECONDS, RECONNECT_SECONDS
from worldstack.keeper.sidecar.machine.actions import AskEngine
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.observations import EngineAnswered
from worldstack.keeper.sidecar.machine.states import Draining, Probation, Run, Serving, State
from worldstack.keeper.sidecar.machine.tick_rate import Stretch

_SICK_SECONDS = 10
"""No shorter silence is worth a person's time, however often the world saves."""
_GUESSED_INTERVALS = 10
_ALIKE = 1.5


def playing_run(state: State) -> Run | None:
    return state.run if isinstance(state.phase, Probation | Serving | Draining) else None


def after_save(config: Config, state: State, run: Run, saved: Snapshot) -> State:
    """`run` has yet to take the save in. Ticks that waited for a store or a debugger say nothing of the game."""
    stretch = Stretch(saved.tick - run.pace.tick, saved.stamp - run.pace.stamp)
    is_undisturbed = max(run.failed_save_at, run.excused_at, state.contact.troubled_at) < run.pace.stamp
    is_start_known = run.opened_at and (run.pace.saves_seen or not run.is_adopted)
    if not (is_start_known and is_undisturbed and stretch.ticks > 0 and stretch.seconds > 0):
        return state
    doubt = state.doubtful_stop
    if doubt and not doubt.had_stalled:
        is_as_slow = _ALIKE * stretch.seconds / stretch.ticks > doubt.mean_tick
        doubt = None if is_as_slow else doubt._replace(had_stalled=True)
    return state._replace(rate=state.rate.after(stretch, config.most_slowness), doubtful_stop=doubt)


def question(config: Config, state: State, now: float) -> AskEngine | None:
    run = playing_run(state)
    if not run:
        return None
    if not run.asked_at:
        return AskEngine(about_pause=False)
    if is_stalled(config, state) and now - run.asked_at > HEARTBEAT_SECONDS:
        return AskEngine(about_pause=True)
    return None


def after_answer(state: State, answer: EngineAnswered, now: float) -> State:
    if answer.tick_seconds:
        state = state._replace(rate=state.rate._replace(told_seconds=answer.tick_seconds))
    if answer.is_paused_by_debugger and state.run:
        state = state._replace(run=state.run._replace(excused_at=now))
    return state


def has_own_pace(config: Config, state: State, run: Run) -> bool:
    """Otherwise it is an earlier release's, and this one may save far less often."""
    return run.pace.is_known and (run.pace.is_measured or state.lease.measured_release == config.release)


def stalled_at(config: Config, state: State, run: Run) -> float:
    """When it counts as stalled, unless it shows itself before."""
    signs = (run.opened_at, run.pace.stamp, run.failed_save_at, run.excused_at, state.contact.troubled_at)
    return max(signs) + _longest_silence(config, state, run)


def is_stalled(config: Config, state: State) -> bool:
    """With a log that leaves warnings out, it may be only its saves that fail."""
    run = playing_run(state)
    return bool(run and not run.closed_at and state.looked_at > stalled_at(config, state, run))


def must_hold_commands(config: Config, state: State) -> bool:
    """Only where there is no doubt, since a world that ticks must never be kept from its players."""
    run = state.run
    return bool(run and is_stalled(config, state) and has_own_pace(config, state, run) and _shows_failures(config, run))


def tick_trouble(config: Config, state: State) -> str:
    run = playing_run(state)
    if run and is_stalled(config, state) and _shows_failures(config, run):
        silence = state.looked_at - run.pace.stamp
        # The margin is for the answer of a debugger that has paused it.
        if silence > _SICK_SECONDS and state.looked_at > stalled_at(config, state, run) + 1:
            return f"has stalled, or is far behind: it has not reached its next save in {silence:.0f} s."
    return f"ticks {state.rate.comparison()}" if state.rate.is_slow else ""


def save_trouble(config: Config, state: State, now: float) -> str:
    run = playing_run(state)
    if not run:
        return ""
    contact = state.contact
    since = max(run.pace.stamp, run.opened_at, run.excused_at)
    unsaved = (now if contact.troubled_at > state.looked_at else state.looked_at) - since
    failures = run.failed_saves - run.failed_saves_at_last_save
    patience = _longest_silence(config, state, run)
    if failures > 1:
        patience = min(patience, run.pace.interval + run.pace.slack)
    if contact.troubled_at > since:  # A NATS that restarts is no fault.
        patience += RECONNECT_SECONDS
    if unsaved < max(patience, _SICK_SECONDS):
        return ""

    trouble = f"has not saved for {now - run.pace.stamp:.0f} s"
    if failures:
        return f"{trouble}: its engine says that its saves fail."
    if contact.store_error:
        return f"{trouble}, as far as its keeper can tell: {contact.store_error.rstrip('.')}."
    if not _shows_failures(config, run):
        return f"{trouble}. Its saves fail or it has stalled, and its log level hides which."
    return ""


def looks_well(config: Config, state: State, run: Run) -> bool:
    has_saved = run.pace.saves_seen > 0 and run.failed_save_at < run.saved_seen_at
    return has_saved and state.rate.slowness <= config.most_slowness


def overrides_save_rate(config: Config, run: Run) -> bool:
    """A keeper that has missed a save may, for a while, measure a multiple of the true rate."""
    pace = run.pace
    if pace.save_ticks % config.configured_save_ticks:
        return True
    has_missed_none = pace.interval > 2 * HEARTBEAT_SECONDS or pace.saves_seen > 20
    return has_missed_none and pace.save_ticks > config.configured_save_ticks


def _longest_silence(config: Config, state: State, run: Run) -> float:
    """That of a healthy world, even at half of its pace."""
    if not run.pace.is_known:
        return math.inf
    intervals = 2 if has_own_pace(config, state, run) else _GUESSED_INTERVALS
    interval = max(run.pace.tick_seconds, state.rate.told_seconds) * run.pace.save_ticks
    return intervals * interval + run.pace.slack


def _shows_failures(config: Config, run: Run) -> bool:
    """The game's own code may have silenced the engine, whatever the log level says."""
    return config.logs_warnings and (config.is_quiet or run.has_logged_loop)
