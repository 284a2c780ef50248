"""When an engine's last tick began. The gate keeps the commands from other shards that came after it.

The engine acknowledges those until it exits, and says nothing of which it has run.
"""

from worldstack.keeper.sidecar.machine import gates
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.observations import KILLED
from worldstack.keeper.sidecar.machine.states import Draining, Ending, LastTick, Run, State, Stopping

_SIGNAL_SECONDS = 0.008
"""For a signal to reach the engine."""
_LATE_SECONDS = 0.003
"""By when a tick that is due has begun, as a rule."""
_EARLY_SECONDS = 0.002
"""By how much the time of a tick may be misjudged."""
_LONGEST_WAIT = 1.1


def moment_to_stop(state: State, run: Run, now: float) -> float:
    """Just after a tick has begun, so that few commands come between that tick and the stop."""
    pace = run.pace
    tick_seconds = _tick_seconds(state, run)
    if not (gates.have_shard_commands(state) and pace.saves_seen and 0 < tick_seconds < _LONGEST_WAIT):
        return now
    if now + _SIGNAL_SECONDS < pace.stamp + tick_seconds:  # The last tick will be the save's, whose time is known.
        return now
    return now + (pace.stamp + _LATE_SECONDS - now) % tick_seconds


def may_begin_at(state: State) -> float:
    """When the last tick of an engine that is being stopped may begin, or 0. It is renewed as the engine shuts down."""
    phase = state.phase
    if isinstance(phase, Stopping) and state.run:
        return max(phase.since, state.run.shutdown_seen_at)
    if isinstance(phase, Draining) and state.run and state.run.pace.is_known:
        return state.run.pace.next_save - 2 * _EARLY_SECONDS
    return 0


def before_final_save(state: State, run: Run, phase: Stopping) -> LastTick:
    pace, final = run.pace, run.saved
    tick_seconds = _tick_seconds(state, run)
    later_ticks = final.tick - pace.tick - 1
    if pace.saves_seen and later_ticks == 0 and phase.since < pace.stamp + tick_seconds:
        return LastTick(pace.stamp, pace.stamp)
    latest = final.stamp
    if run.shutdown_seen_at > phase.since:  # A large world is stamped only once it has been encoded.
        latest = min(latest, run.shutdown_seen_at)
    # Until it has saved, the stamp is only when it was seen to tick. That may be long after it began to.
    counted_from = pace.stamp if pace.saves_seen else run.began
    earliest = counted_from + later_ticks * tick_seconds
    if latest - phase.since < tick_seconds:  # It was not busy, so it had missed no more than the tick just due.
        earliest = max(earliest, phase.since - _LATE_SECONDS - tick_seconds)
    return LastTick(earliest - _EARLY_SECONDS, latest)


def of_ended_run(config: Config, run: Run, ending: Ending) -> LastTick | None:
    """None if it is not known, as after a kill."""
    if not (run.opened_at or run.has_logged_loop or config.is_quiet):
        return LastTick(0, 0)  # It never ticked.
    if ending.last_tick:
        return ending.last_tick._replace(earliest=0) if ending.is_undone else ending.last_tick
    if run.closed_at:  # It crashed, and saved before it closed its port.
        return LastTick(0, run.closed_at - _EARLY_SECONDS)
    if ending.has_crashed and ending.exit_status != KILLED and not ending.is_undone:  # Or before it was seen to.
        return LastTick(0, ending.at - _EARLY_SECONDS)
    return None


def _tick_seconds(state: State, run: Run) -> float:
    """The ticker's own period. A mean is longer, by the ticks that a slow save has made it skip."""
    return state.rate.told_seconds or run.pace.shortest_tick or run.pace.tick_seconds
