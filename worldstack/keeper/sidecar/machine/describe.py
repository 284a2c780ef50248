"""The machine's state, as the status that others read."""

import math
from dataclasses import replace

from worldstack.keeper.formats.status import KeeperStatus
from worldstack.keeper.sidecar.machine import crashes, gates, soak, vitals
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.handover import live_request
from worldstack.keeper.sidecar.machine.pace import LONGEST_WAIT
from worldstack.keeper.sidecar.machine.states import (
    Asleep,
    Draining,
    Failed,
    Left,
    Obstacle,
    Paused,
    Phase,
    Probation,
    Purpose,
    Serving,
    Settling,
    Standby,
    State,
    Stopping,
    Waiting,
)

_STUCK_SECONDS = 30
"""An engine may take 20 to find a NATS that has restarted. It then has until its next save."""


def describe(config: Config, state: State, now: float) -> KeeperStatus:
    status = _with_sickness(_of_lease(config, state, now), config, state, now)
    return _with_soak(_with_figures(status, config, state, now), state, now)


def _of_lease(config: Config, state: State, now: float) -> KeeperStatus:
    phase, run = state.phase, state.run
    obstacle = _obstacle(state)
    is_playing = isinstance(phase, Probation | Serving | Draining)
    is_trying = isinstance(phase, Serving | Draining) and phase.attempt.checked_at
    interval = min(run.pace.interval, LONGEST_WAIT) if run else 0
    return KeeperStatus(
        instance=config.instance,
        pod=config.pod,
        state=type(phase).__name__,
        holds_lease=state.lease.holder == config.pod,
        is_playing=is_playing,
        is_proven=isinstance(phase, Serving) and not state.lease.is_on_probation and not state.soak,
        obstacle=obstacle.what if obstacle else "",
        is_stuck=bool(obstacle and not is_trying and now - obstacle.since > _STUCK_SECONDS + interval),
        is_asked_for=is_playing and bool(live_request(state, now) or soak.is_going_back(state)),
        failure=state.failure,
        has_given_back=isinstance(phase, Failed),
        lost_seconds=state.lost_seconds,
        seconds_since_loss=now - state.lost_at if state.lost_at else 0.0,
        unsaved_seconds=int(now - run.pace.stamp) if run and is_playing else 0,
        overdue_seconds=_overdue_seconds(state, now) if is_playing else 0.0,
        layout=state.last_layout or "",
        is_falling_asleep=_is_falling_asleep(phase),
        woke_at=state.lease.woke_at,
    )


def _is_falling_asleep(phase: Phase) -> bool:
    if isinstance(phase, Stopping):
        return phase.purpose is Purpose.SLEEP
    if isinstance(phase, Settling):
        return phase.ending.purpose is Purpose.SLEEP
    return isinstance(phase, Asleep)


def _with_sickness(status: KeeperStatus, config: Config, state: State, now: float) -> KeeperStatus:
    crashed = state.crashes
    return replace(
        status,
        crashes=crashed.total,
        restarts_in_place=crashed.restarts_in_place,
        last_crash=crashed.cause,
        seconds_since_crash=now - crashed.recent[-1] if crashed.recent else 0.0,
        save_trouble=vitals.save_trouble(config, state, now),
        tick_trouble=vitals.tick_trouble(config, state),
        crash_trouble=crashes.crash_trouble(crashed, now),
    )


def _with_figures(status: KeeperStatus, config: Config, state: State, now: float) -> KeeperStatus:
    run = vitals.playing_run(state)
    if not run:
        return status
    rate = state.rate
    is_stalled = bool(status.tick_trouble) and vitals.is_stalled(config, state)
    has_own_pace = vitals.has_own_pace(config, state, run)
    return replace(
        status,
        is_stalled=is_stalled,
        looks_well=not status.overdue_seconds and vitals.looks_well(config, state, run),
        tick_rate=0.0 if is_stalled else _per_second(rate.tick_seconds),
        wanted_tick_rate=_per_second(rate.wanted_seconds),
        players=gates.open_streams(state, now),
        world_bytes=run.saved.size,
        save_ticks=run.pace.save_ticks if has_own_pace else 0,
        overrides_save_rate=has_own_pace and vitals.overrides_save_rate(config, run),
    )


def _with_soak(status: KeeperStatus, state: State, now: float) -> KeeperStatus:
    if not state.soak or not state.soak.since:
        return status
    if state.soak.fault:
        return replace(status, failure=state.soak.fault, has_failed_soak=True, is_going_back=soak.is_going_back(state))
    seconds_left = max(0, math.ceil(state.soak.since + state.soak.seconds - now))
    return replace(status, is_soaking=status.holds_lease, soak_seconds_left=seconds_left)


def _per_second(seconds: float) -> float:
    return 1 / seconds if seconds else 0.0


def _overdue_seconds(state: State, now: float) -> float:
    """A save that landed since the last look has not been seen. So this counts to that look, if the store answers."""
    if not (state.run and state.run.pace.is_known):
        return 0.0
    counted_until = now if state.contact.store_error else state.looked_at
    return max(0.0, counted_until - state.run.pace.overdue_at)


def _obstacle(state: State) -> Obstacle | None:
    phase, contact = state.phase, state.contact
    if isinstance(phase, Waiting | Standby | Failed):
        return phase.watch.obstacle
    if isinstance(phase, Serving | Draining):
        return phase.attempt.obstacle
    if isinstance(phase, Probation):
        return phase.obstacle
    if isinstance(phase, Paused):
        return Obstacle("its engine is paused, until its keeper can read the lease.", phase.since)
    if isinstance(phase, Settling) and contact.store_error:
        return Obstacle(contact.store_error, phase.ending.at)
    return None


def is_staying(config: Config, state: State) -> bool:
    """What it answers to another keeper. A holder that is leaving still has to be waited for."""
    return not state.leaving_since or (state.lease.holder == config.pod and not isinstance(state.phase, Left))
