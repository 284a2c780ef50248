"""The machine's state, as the status that others read."""

from worldstack.keeper.formats.status import KeeperStatus
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.handover import live_request
from worldstack.keeper.sidecar.machine.pace import LONGEST_WAIT
from worldstack.keeper.sidecar.machine.states import (
    Draining,
    Failed,
    Left,
    Obstacle,
    Paused,
    Probation,
    Serving,
    Settling,
    Standby,
    State,
    Waiting,
)

_STUCK_SECONDS = 30
"""An engine may take 20 to find a NATS that has restarted. It then has until its next save."""


def describe(config: Config, state: State, now: float) -> KeeperStatus:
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
        is_proven=isinstance(phase, Serving) and not state.lease.is_on_probation,
        obstacle=obstacle.what if obstacle else "",
        is_stuck=bool(obstacle and not is_trying and now - obstacle.since > _STUCK_SECONDS + interval),
        is_asked_for=is_playing and bool(live_request(state, now)),
        failure=state.failure,
        has_given_back=isinstance(phase, Failed),
        lost_seconds=state.lost_seconds,
        seconds_since_loss=now - state.lost_at if state.lost_at else 0.0,
        unsaved_seconds=int(now - run.pace.stamp) if run and is_playing else 0,
        overdue_seconds=_overdue_seconds(state, now) if is_playing else 0.0,
        layout=state.last_layout or "",
    )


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
