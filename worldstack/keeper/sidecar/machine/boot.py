"""From having the lease to a release that has proved itself: Preparing, MakingBucket, Booting and Probation."""

from worldstack.keeper.formats.lease import Lease
from worldstack.keeper.formats.subjects import HEARTBEAT_SECONDS, RECONNECT_SECONDS
from worldstack.keeper.sidecar.machine import gates, soak
from worldstack.keeper.sidecar.machine.actions import Need, Next, Prepare
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.handover import live_request, prepare_to_leave
from worldstack.keeper.sidecar.machine.observations import Checked, Fault, Observation, Prepared, TaskFailed
from worldstack.keeper.sidecar.machine.pace import LONGEST_WAIT, Pace
from worldstack.keeper.sidecar.machine.runs import came_up_empty, check, end, look_within, time_of_proof, with_loss
from worldstack.keeper.sidecar.machine.states import (
    Booting,
    Draining,
    Ending,
    MakingBucket,
    Obstacle,
    Outcome,
    Preparing,
    Probation,
    Purpose,
    Run,
    Serving,
    Settling,
    State,
)

_STORE_SECONDS = 10
_QUIET_SECONDS = 1
"""How long after its port opens an engine that does not log is taken to tick."""
_EXIT_SECONDS = 3
"""A failed boot saves at tick 0 and exits. An engine that runs on this long after such a save is empty."""
_UNKNOWN_TICK_SECONDS = 1
_ADOPTION_SECONDS = 20
_RECHECK_SECONDS = 5


def preparing(config: Config, state: State, phase: Preparing, seen: Observation) -> Next:
    now, result = seen.now, seen.result
    if isinstance(result, Prepared):
        return Next(_prepared(config, state, result, seen))
    if isinstance(result, TaskFailed):
        if result.fault is Fault.BUCKET_MISSING and not phase.has_made_bucket:
            return Next(state._replace(phase=MakingBucket(seen.engine.run + 1)))
        if result.fault is not Fault.STORE_AWAY or now - phase.since > _STORE_SECONDS:
            return Next(state._replace(phase=Settling(Ending(now, failure=f"will not start: {result.message}"))))
        phase = phase._replace(retry_at=now + 0.5)
    if state.leaving_since and not seen.is_busy:
        return Next(state._replace(phase=Settling(Ending(now, Purpose.LEAVING))))
    if now < phase.retry_at:
        return Next(state._replace(phase=phase), wake_at=phase.retry_at)
    return Next(state, Prepare(state.lease, phase.has_made_bucket))


def _prepared(config: Config, state: State, result: Prepared, seen: Observation) -> State:
    lease, given = result.lease, result.given
    is_rate_kept = lease.configured_save_ticks == config.configured_save_ticks
    told_seconds = state.rate.told_seconds or result.rehearsed.tick_seconds
    tick_seconds = max(lease.tick_seconds, told_seconds) if lease.tick_seconds else 0
    run = Run(
        number=seen.engine.run + 1,
        began=seen.now,
        given=given,
        layout=result.layout,
        places=result.places,
        is_first_under_keeper=result.is_first_under_keeper,
        pace=Pace(tick_seconds, lease.save_ticks if is_rate_kept else 0, given.tick, seen.now),
        saved=given,
        is_on_probation=lease.is_on_probation,
    )
    if lease.is_on_probation:
        state = with_loss(state, result.lost_seconds, seen.now)
    state = soak.begin(config, state, lease, result.rehearsed.can_go_back)
    return state._replace(
        phase=Booting(),
        rate=state.rate._replace(told_seconds=told_seconds, usual_seconds=_usual_tick_seconds(config, state, lease)),
        lease=lease,
        run=run,
        looked_at=seen.now,
        failure=state.failure if lease.is_on_probation else "",
        last_layout=result.layout,
    )


def _usual_tick_seconds(config: Config, state: State, lease: Lease) -> float:
    """world.toml may be out of date. So its rate can excuse a slower world, but never asks for a faster one."""
    if state.rate.usual_seconds or not lease.wanted_tick_seconds:
        return state.rate.usual_seconds
    return max(lease.wanted_tick_seconds, config.declared_tick_seconds)


def making_bucket(state: State, phase: MakingBucket, seen: Observation) -> Next:
    engine = seen.engine
    if state.leaving_since:
        return Next(state._replace(phase=Settling(Ending(seen.now, Purpose.LEAVING))))
    if engine.run == phase.number and not engine.is_running:
        return Next(state._replace(phase=Preparing(seen.now, has_made_bucket=True)))
    return Next(state)


def booting(config: Config, state: State, phase: Booting, seen: Observation) -> Next:
    """The gate opens only after the first tick, so that an engine which dies in it has acknowledged nothing."""
    now = seen.now
    engine = seen.engine
    run = state.run
    assert run
    if state.leaving_since:
        return end(state, Ending(now, Purpose.LEAVING, outcome=Outcome.REJECTED))
    if now - run.began > config.boot_timeout and not phase.ticking_since:
        if state.lease.fallback:
            failure = f"did not start to tick within {config.boot_timeout} s."
            return end(state, Ending(now, failure=failure, outcome=Outcome.REJECTED))
        if live_request(state, now):
            return end(state, Ending(now, Purpose.HANDOVER, outcome=Outcome.REJECTED))
    poll_at = now + min(0.02 + (now - run.began) / 10, 1)
    if engine.run != run.number or not engine.is_listening or engine.is_shutting_down:
        return Next(state, wake_at=poll_at)

    if run.saved.state == "wiped" and run.given.state == "good":
        phase = phase._replace(wiped_since=phase.wiped_since or now)
        if engine.has_begun_loop or now - phase.wiped_since > _EXIT_SECONDS:
            return came_up_empty(state, now)
        return Next(state._replace(phase=phase), wake_at=poll_at)

    phase = phase._replace(listening_since=phase.listening_since or now)
    has_listened_long = now - phase.listening_since > _QUIET_SECONDS
    if not (engine.has_begun_loop or run.first_save_seen_at or (config.is_quiet and has_listened_long)):
        state = state._replace(phase=phase)
        # The game's own code may keep the engine from logging. Its first save then tells.
        return look_within(state, now, 0.5) if has_listened_long else Next(state, wake_at=poll_at)
    phase = phase._replace(ticking_since=phase.ticking_since or now)
    return _open_after_first_tick(state._replace(phase=phase), run, phase.ticking_since, now)


def _open_after_first_tick(state: State, run: Run, ticking_since: float, now: float) -> Next:
    first_tick_seconds = 1.5 * run.pace.tick_seconds if run.is_on_probation else 0
    ticked_at = ticking_since + max(first_tick_seconds, 0.1)
    if now < ticked_at:
        return Next(state, wake_at=ticked_at)
    if state.looked_at < ticked_at:
        return look_within(state, now, 0)
    if not run.pace.saves_seen:
        run = run._replace(pace=run.pace._replace(stamp=ticking_since))
    phase = Probation() if run.is_on_probation else Serving()
    return Next(state._replace(phase=phase, run=run._replace(opened_at=now)))


def probation(config: Config, state: State, phase: Probation, seen: Observation) -> Next:
    now, run = seen.now, state.run
    assert run
    if state.leaving_since:
        return prepare_to_leave(config, state, seen)
    expected = _expected_pace(config, run)
    is_too_seldom = run.pace.tick_seconds and expected.next_save - run.opened_at > LONGEST_WAIT
    if run.first_save_seen_at or is_too_seldom:
        proved_at = time_of_proof(run)
        if now < proved_at:
            looking = look_within(state, now, 0.5)
            return looking._replace(wake_at=min(looking.wake_at, proved_at))
        return Next(state._replace(phase=Serving(), run=run._replace(is_on_probation=False)))

    is_trying_to_save = now < run.failed_save_at + expected.interval + expected.slack
    if is_trying_to_save:  # It ticks, so a stop would lose its play.
        state = state._replace(phase=Probation(Obstacle.after(phase.obstacle, "its saves fail.", now)))
        return look_within(state, now, 1)
    if isinstance(seen.result, Checked | TaskFailed):
        what = gates.obstacle_in(seen.result, state, now)
        if not what:
            until = now + max(config.boot_timeout / 3, 1)
            return Next(state._replace(phase=Draining(Purpose.TEST, now, until)))
        phase = Probation(Obstacle.after(phase.obstacle, what, now), now + _RECHECK_SECONDS)
        state = state._replace(phase=phase, contact=state.contact._replace(troubled_at=now))
    test_at = max(_test_at(state, run, expected), phase.check_at)
    if state.looked_at >= test_at:
        return check(state, run, now, Need.SAVE)
    due = expected.next_save if run.pace.is_known else run.opened_at
    seconds = min(0.25 + abs(state.looked_at - due) / 3, HEARTBEAT_SECONDS, test_at - state.looked_at)
    return look_within(state, now, seconds)


def _expected_pace(config: Config, run: Run) -> Pace:
    pace = run.pace
    return pace._replace(
        tick_seconds=pace.tick_seconds or _UNKNOWN_TICK_SECONDS,
        save_ticks=pace.save_ticks or config.configured_save_ticks,
    )


def _test_at(state: State, run: Run, expected: Pace) -> float:
    """When an engine that has not saved is stopped as a test. A save that the store may have missed is excused."""
    times = [min(expected.overdue_at, run.opened_at + 2 * LONGEST_WAIT)]
    if state.contact.troubled_at > run.began:
        times.append(state.contact.troubled_at + RECONNECT_SECONDS + expected.interval)
    if run.is_first_under_keeper:
        times.append(run.began + _ADOPTION_SECONDS)
    return max(times)
