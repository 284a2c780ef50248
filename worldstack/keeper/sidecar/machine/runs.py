"""What holds for a running engine in every state: following its saves, and noticing its end."""

from worldstack.keeper.checkpoints.decisions import judge
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.sidecar.machine import crashes, gates, vitals
from worldstack.keeper.sidecar.machine.actions import Check, Look, Need, Next
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.observations import Engine, Looked, Observation
from worldstack.keeper.sidecar.machine.pace import SAVE_LIMIT
from worldstack.keeper.sidecar.machine.states import Ending, Outcome, Run, Settling, State

WAY_BACK = "`worldstack rollback --with-snapshots` goes back to the release before, with the world as that left it"
_RETRY_SECONDS = 0.5
_PANIC_SECONDS = 2.5
"""For an engine that has closed its port to print its panic. Its server takes a second to let the gates go."""
_UNKNOWN_PACE_QUIET = 2.5
_SURVIVAL_SECONDS = 1
"""A crash saves too, and then closes its port. So a save counts only once the engine has outlived it."""
_CRASH_SECONDS = SAVE_LIMIT + 0.5
_SAVED_BYTES_A_SECOND = 10e6


def after_look(config: Config, state: State, looked: Looked, seen: Observation) -> State:
    now = seen.now
    run = state.run
    saved = looked.saved
    state = state._replace(lease=looked.lease)
    if not run or not saved:
        return state._replace(contact=state.contact._replace(troubled_at=now))
    state = state._replace(looked_at=looked.began)
    if looked.places:  # One that could not be read at the boot is watched from now.
        run = run._replace(places=looked.places | run.places)
    if looked.move and not looked.move.brings_world:
        run = run._replace(given=Snapshot("absent"), places={}, is_adopted=True, layout=looked.move.layout)
        state = state._replace(last_layout=looked.move.layout)
    if saved.revision == run.saved.revision:
        return state._replace(run=run)
    if saved.state not in ("good", "wiped"):  # A save may have been under way.
        is_gone = saved.state == "absent"
        return state._replace(run=run if is_gone else run._replace(excused_at=now))
    state = vitals.after_save(config, state, run, saved)
    run = run._replace(saved=saved, saved_seen_at=now, failed_saves_at_last_save=run.failed_saves)
    if saved.state == "wiped" and run.given.state == "good" and not run.opened_at:
        return state._replace(run=run)  # A failed boot's, or an empty world's. Booting tells which.
    run = run._replace(first_save_seen_at=run.first_save_seen_at or now)
    if seen.engine.is_listening and not seen.engine.was_told_to_stop:  # A final save, or a crash's, keeps no pace.
        pace = run.pace
        if pace.saves_seen == 1 and max(run.failed_save_at, state.contact.troubled_at) > pace.stamp:
            pace = pace._replace(saves_seen=0)  # Saves may be missing between these two, so they give no save rate.
        run = run._replace(pace=pace.after(saved))
    if not run.verdict:
        run = run._replace(verdict=judge(run.given, saved, config.shrink_limit))
        if run.verdict == "shrunk":
            state = state._replace(failure=_shrunk(run))
    return state._replace(run=run)


def unplanned_end(state: State, run: Run, seen: Observation) -> Next | None:
    """For a run that has ended by itself, or has shown that it must."""
    now, engine = seen.now, seen.engine
    move = seen.result.move if isinstance(seen.result, Looked) else None
    if move and move.brings_world:
        return end(state, Ending(now, outcome=move, has_lost_play=bool(run.opened_at)))
    if run.verdict == "unrestored":
        return came_up_empty(state, now)
    if run.verdict == "shrunk" and run.is_on_probation and state.lease.fallback:
        failure = f"{_sizes(run)}, so the old pod keeps the world. If this is meant, raise snapshots.shrink_limit."
        return end(state, Ending(now, failure=failure, outcome=Outcome.REJECTED, has_lost_play=bool(run.opened_at)))
    if engine.run != run.number and not run.opened_at:
        return None  # It has yet to start.
    if engine.is_running and engine.run == run.number and (engine.is_listening or not run.opened_at):
        return None
    if engine.is_running and not run.closed_at:
        # After a panic it closes its port, and then waits for the event streams, which the gates are told to end.
        return Next(state._replace(run=run._replace(closed_at=now)), wake_at=now + _PANIC_SECONDS)
    if engine.is_running and now - run.closed_at < _PANIC_SECONDS:
        return Next(state, wake_at=run.closed_at + _PANIC_SECONDS)
    ending = Ending(
        now,
        failure="exited.",
        outcome=Outcome.KEPT if run.opened_at and not run.is_on_probation else Outcome.REJECTED,
        has_lost_play=bool(run.opened_at),
        exit_status=1 if engine.exit_status is None else engine.exit_status,
        has_crashed=True,
    )
    return end(state._replace(crashes=crashes.after_crash(state.crashes, run, engine, now)), ending)


def after_log(run: Run, engine: Engine, now: float) -> Run:
    if engine.failed_saves > run.failed_saves:
        run = run._replace(failed_saves=engine.failed_saves, failed_save_at=now)
    if engine.is_shutting_down and not run.shutdown_seen_at:
        run = run._replace(shutdown_seen_at=now)
    if engine.has_begun_loop and not run.has_logged_loop:
        run = run._replace(has_logged_loop=True)
    return run


def is_about_to_close(run: Run, now: float) -> bool:
    """Nothing wakes the keeper when the port closes."""
    return not run.closed_at and now - run.shutdown_seen_at < _CRASH_SECONDS


def came_up_empty(state: State, now: float) -> Next:
    run = state.run
    assert run
    failure = f"came up without its world, which was at tick {run.given.tick} and is safe."
    ending = Ending(now, failure=failure, outcome=Outcome.REJECTED, has_lost_play=bool(run.opened_at))
    return end(state._replace(run=run._replace(verdict="unrestored")), ending)


def time_of_proof(run: Run) -> float:
    """When a release passes probation, if it has saved. A crash at the first commands has closed its port by then."""
    return max(run.first_save_seen_at + _SURVIVAL_SECONDS, run.opened_at + 2 * run.pace.tick_seconds + _CRASH_SECONDS)


def promoted(state: State, now: float) -> State:
    """A release that has passed probation is forgiven its earlier tries."""
    has_shrunk = state.run and state.run.verdict == "shrunk"
    return state._replace(promoted_at=now, failure=state.failure if has_shrunk else "")


def with_loss(state: State, seconds: int, now: float) -> State:
    """Notes a loss that bringing this pod's release in has caused."""
    return state._replace(lost_seconds=max(state.lost_seconds, seconds), lost_at=now) if seconds else state


def end(state: State, ending: Ending) -> Next:
    if state.run and state.run.is_exposed and not state.run.opened_at:
        ending = ending._replace(has_lost_play=True)
    return Next(state._replace(phase=Settling(ending)))


def look_within(state: State, now: float, seconds: float) -> Next:
    """Look at the store, unless that was done less than `seconds` ago."""
    assert state.run
    due = state.looked_at + seconds
    if state.contact.troubled_at > state.looked_at:
        due = max(due, state.contact.troubled_at + _RETRY_SECONDS)
    if now < due:
        return Next(state, wake_at=due)
    return Next(state, Look(state.lease, state.run, may_reclaim=bool(state.run.opened_at)))


def check(state: State, run: Run, now: float, need: Need) -> Next:
    return Next(state, Check(state.lease, need, run.saved.size, gates.heard(state, now)))


def quiet_seconds(state: State, run: Run) -> float:
    """How long the engine needs to run what it has queued, where no save shows that it has."""
    if not run.pace.is_measured:  # An earlier run in this pod may have shown that its ticks are long.
        return max(_UNKNOWN_PACE_QUIET, 3 * state.rate.tick_seconds)
    # It ran no ticks during its last save. Waiting for as long again lets the count of ticks show that it kept pace.
    seconds = 3 * run.pace.tick_seconds + save_seconds(run) + 0.5
    if run.pace.saves_seen == 2:  # That one interval may have had a stall, so a save may be under way at any time.
        return max(seconds, _UNKNOWN_PACE_QUIET)
    return seconds


def save_seconds(run: Run) -> float:
    return min(run.saved.size / _SAVED_BYTES_A_SECOND, SAVE_LIMIT)


def _shrunk(run: Run) -> str:
    return f"{_sizes(run)}. {WAY_BACK}. If this is meant, `worldstack restart` accepts it."


def _sizes(run: Run) -> str:
    return f"came up with {run.saved.world_size:,} bytes, where it had {run.given.world_size:,}"
