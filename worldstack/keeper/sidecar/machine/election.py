"""The states without the world: Waiting, Standby and Failed."""

from worldstack.keeper.formats.lease import Lease
from worldstack.keeper.formats.subjects import RECONNECT_SECONDS, SILENCE_SECONDS
from worldstack.keeper.sidecar.machine.actions import Acquire, Next, Seek
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.fence import TAKEOVER_SECONDS
from worldstack.keeper.sidecar.machine.observations import Nudged, Observation, Sighted, TaskFailed
from worldstack.keeper.sidecar.machine.states import (
    Ending,
    Failed,
    Left,
    Obstacle,
    Preparing,
    Purpose,
    Settling,
    Standby,
    State,
    Waiting,
    Watch,
)

_LOOK_SECONDS = 1
_FOREIGN_SECONDS = 60
"""Another deployment may be on another NATS, where its saves are the only sign of it, or be replacing its pod."""


def seek(config: Config, state: State, phase: Waiting | Standby | Failed, seen: Observation) -> Next:
    now = seen.now
    result = seen.result
    watch = phase.watch
    can_start = seen.engine.is_container_up
    if isinstance(phase, Standby) and not seen.engine.is_ready:
        return Next(state._replace(phase=Waiting(watch)))  # Kubernetes will not choose it, so it would wait for ever.
    if isinstance(result, TaskFailed):
        if state.leaving_since:
            return Next(state._replace(phase=Left()))
        obstacle = Obstacle.after(watch.obstacle, result.message, now)
        watch = watch._replace(silent_since=0, look_at=now + _LOOK_SECONDS, obstacle=obstacle)
    elif isinstance(result, Sighted):
        known = state.lease
        state = state._replace(lease=result.lease or known)
        if result.lease and result.lease.holder == config.pod:
            if known.holder != config.pod or known.epoch != result.lease.epoch:
                state = state._replace(acquired_at=now)
            return _with_lease(state, phase, seen)
        if state.leaving_since:
            return Next(state._replace(phase=Left()))
        watch = _watched(watch, state.lease, result, now)
        if can_start and watch.silent_since and now - watch.silent_since >= _required_silence(state, watch, result):
            return Next(state._replace(phase=phase._replace(watch=watch)), Acquire(known, result.lease))
    has_just_come_up = can_start and not watch.could_start
    if has_just_come_up or any(isinstance(each, Nudged) for each in seen.messages) or state.leaving_since == now:
        watch = watch._replace(look_at=0)
    state = state._replace(phase=phase._replace(watch=watch))
    if now < watch.look_at:
        return Next(state, wake_at=watch.look_at)
    asks = isinstance(phase, Waiting) and can_start and not state.leaving_since
    if not seen.is_busy:
        state = state._replace(phase=phase._replace(watch=watch._replace(could_start=can_start)))
    return Next(state, Seek(state.lease, asks, watch.announced_address))


def _with_lease(state: State, phase: Waiting | Standby | Failed, seen: Observation) -> Next:
    now, request = seen.now, state.request
    if state.leaving_since:
        return Next(state._replace(phase=Settling(Ending(now, Purpose.LEAVING))))
    if seen.engine.is_container_up:
        return Next(state._replace(phase=Preparing(now)))
    if request and request.heard_at > state.acquired_at:  # An earlier one may have crossed a handover.
        return Next(state._replace(phase=Settling(Ending(now, Purpose.HANDOVER))))
    look_at = now + _LOOK_SECONDS
    return Next(state._replace(phase=phase._replace(watch=Watch(look_at=look_at))), wake_at=look_at)


def _watched(watch: Watch, lease: Lease, sighted: Sighted, now: float) -> Watch:
    watch = watch._replace(look_at=now + _LOOK_SECONDS, announced_address=sighted.announced_address)
    if sighted.does_holder_answer:
        assert sighted.lease
        elsewhere = f"its world is run from {sighted.lease.deployment}"
        obstacle = Obstacle(elsewhere, now) if sighted.is_foreign else None
        return Watch(look_at=watch.look_at, obstacle=obstacle, could_start=watch.could_start)
    # With no lease ever seen, the pod behind the Service may run another world: one of another name, or store.
    if sighted.is_engine_alive or (sighted.is_service_open and lease.epoch):
        what = "its world is run by a pod whose keeper does not answer, or that has none"
        obstacle = Obstacle.after(watch.obstacle, what, now)
        is_lone = not (sighted.lease and sighted.lease.holder)
        return watch._replace(silent_since=0, has_heard_lone_engine=is_lone, obstacle=obstacle)
    last_seen = (sighted.lease, sighted.saved.revision)
    is_free = sighted.lease and not sighted.lease.holder and not sighted.is_foreign
    obstacle = Obstacle("its last pod may still be running its world, or be about to be replaced", now)
    is_still_silent = watch.silent_since and last_seen == watch.last_seen
    return watch._replace(
        last_seen=last_seen,
        silent_since=watch.silent_since if is_still_silent else now,
        obstacle=None if is_free and not watch.has_heard_lone_engine else obstacle,
    )


def _required_silence(state: State, watch: Watch, sighted: Sighted) -> float:
    """For how many seconds there must have been no sign of life, before this pod takes the lease unasked."""
    lease = sighted.lease
    if sighted.is_foreign:
        return _FOREIGN_SECONDS
    if isinstance(state.phase, Failed):
        return TAKEOVER_SECONDS + SILENCE_SECONDS  # Any other pod goes first.
    has_run_before = state.lease.epoch or sighted.announced_address or sighted.is_service_open
    if lease is None and (has_run_before or sighted.is_gate_silent or state.contact.troubled_at):
        return TAKEOVER_SECONDS  # The store may have been lost. A holder has the only current world, and will say so.
    if lease is None or not lease.holder:
        return RECONNECT_SECONDS if watch.has_heard_lone_engine else 0
    if not lease.running:
        return SILENCE_SECONDS
    return TAKEOVER_SECONDS
