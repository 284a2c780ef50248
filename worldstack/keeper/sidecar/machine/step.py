"""One step of the machine: take in what was seen, let the state decide, and ask for what that state needs."""

from typing import NamedTuple, assert_never

from worldstack.keeper.formats.lease import Peer
from worldstack.keeper.formats.subjects import HEARTBEAT_SECONDS
from worldstack.keeper.sidecar.machine import (
    announcing,
    boot,
    draining,
    election,
    fence,
    gates,
    handover,
    runs,
    settling,
    sleep,
    soak,
    stopping,
    vitals,
)
from worldstack.keeper.sidecar.machine.actions import Action, MarkReady, Next, Order, ProbeApiServer
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.observations import (
    Asked,
    Checked,
    Engine,
    EngineAnswered,
    GateCame,
    Looked,
    Message,
    Nudged,
    Observation,
    Probed,
    Recorded,
    Replaced,
)
from worldstack.keeper.sidecar.machine.states import (
    Asleep,
    Booting,
    Draining,
    Ending,
    Exiting,
    Failed,
    Left,
    MakingBucket,
    Paused,
    Preparing,
    Probation,
    Request,
    Serving,
    Settling,
    Standby,
    State,
    Stopping,
    Waiting,
)

_MOST_CHANGES = 8
_CLOSING_POLL_SECONDS = 0.05
_WITH_ENGINE = (Booting, Probation, Serving, Draining, Stopping, Paused)
_WITH_LEASE = (Preparing, MakingBucket, *_WITH_ENGINE, Settling, Asleep)


class Step(NamedTuple):
    state: State
    actions: list[Action]
    wake_at: float
    """When to step again, if nothing happens before."""


def step(config: Config, state: State, seen: Observation) -> Step:
    if fence.was_frozen(state, seen.now):
        seen = seen._replace(result=None, messages=())  # They may be from before the freeze.
    state = _take_in(config, state, seen)
    decided = _decide(config, state, seen)
    # A new state acts at once. A result is for the state that asked for it.
    for _ in range(_MOST_CHANGES):
        if type(decided.state.phase) is type(state.phase):
            break
        state = announcing.again(decided.state)
        seen = seen._replace(result=None)
        decided = _decide(config, state, seen)
    return _with_actions(config, decided, seen)


def after_restart(state: State, now: float) -> State:
    """For a keeper that was killed. Its node has run all the while, so that is no reason to pause the engine."""
    return state._replace(stepped_at=now, contact=fence.with_one_more_probe(state.contact))


def _take_in(config: Config, state: State, seen: Observation) -> State:
    now, result = seen.now, seen.result
    if seen.engine.is_leaving != bool(state.leaving_since):
        state = state._replace(leaving_since=now if seen.engine.is_leaving else 0)
    if state.run and seen.engine.run == state.run.number:
        state = state._replace(run=runs.after_log(state.run, seen.engine, now))
    if config.has_gate:
        state = gates.with_exposure(state, seen.engine, now)
    for message in seen.messages:
        state = _after_message(state, message, now)
    if result is not None:
        state = state._replace(contact=fence.after_result(state.contact, result, now))
    if isinstance(result, Looked):
        state = runs.after_look(config, state, result, seen)
    elif isinstance(result, Checked):
        state = gates.after_check(state, result, now)
    elif isinstance(result, Recorded):
        state = _after_record(state, result, now)
    elif isinstance(result, Replaced):
        state = state._replace(lease=result.lease)
        if not isinstance(state.phase, Settling):
            state = state._replace(phase=Settling(Ending(now)))
    return fence.pause_if_in_doubt(state, now)


def _after_message(state: State, message: Message, now: float) -> State:
    if isinstance(message, Asked):
        return _after_request(state, message.peer, now)
    if isinstance(message, Probed):
        return state._replace(contact=fence.after_probe(state.contact, message, now))
    if isinstance(message, EngineAnswered):
        return vitals.after_answer(state, message, now)
    if isinstance(message, Nudged):
        return state
    if isinstance(message, GateCame):
        state = announcing.again(state)
    return gates.after_message(state, message, now)


def _after_request(state: State, peer: Peer, now: float) -> State:
    """Of two pods that ask, the first is the rollout's. The second only replaces an old pod that is being deleted."""
    before = state.request
    if not before or now - before.heard_at > handover.REQUEST_SECONDS:
        before = Request(peer, now, now)
    if before.peer != peer:
        return state
    return state._replace(request=before._replace(heard_at=now))


def _after_record(state: State, result: Recorded, now: float) -> State:
    if state.lease.is_on_probation and state.run and not result.lease.is_on_probation:
        state = runs.promoted(state, now)
    if result.lost_seconds:
        state = runs.with_loss(state._replace(doubtful_stop=None), result.lost_seconds, now)
    if result.has_verdict and state.run:
        state = state._replace(run=state.run._replace(is_recorded=True))
    return state._replace(lease=result.lease)


def _decide(config: Config, state: State, seen: Observation) -> Next:
    state = soak.judge(config, state, seen.now)
    phase, run = state.phase, state.run
    if run and isinstance(phase, _WITH_ENGINE):
        if state.leaving_since and seen.now >= stopping.leaving_deadline(config, state):
            return stopping.out_of_time(state, run, seen.now)
        if not isinstance(phase, Stopping | Paused):
            ended = runs.unplanned_end(state, run, seen)
            if ended:
                return ended
    match phase:
        case Serving():
            return handover.serving(config, state, phase, seen)
        case Waiting() | Standby() | Failed():
            return election.seek(config, state, phase, seen)
        case Preparing():
            return boot.preparing(config, state, phase, seen)
        case MakingBucket():
            return boot.making_bucket(state, phase, seen)
        case Booting():
            return boot.booting(config, state, phase, seen)
        case Probation():
            return boot.probation(config, state, phase, seen)
        case Draining():
            return draining.draining(config, state, phase, seen)
        case Stopping():
            return stopping.stopping(config, state, phase, seen)
        case Settling():
            return settling.settling(config, state, phase, seen)
        case Asleep():
            return sleep.asleep(state, seen)
        case Paused():
            return fence.paused(state, phase, seen)
        case Exiting():
            return settling.exiting(state, phase, seen)
        case Left():
            return Next(state if state.leaving_since else state._replace(phase=Waiting()))
        case _:
            assert_never(phase)


def _with_actions(config: Config, decided: Next, seen: Observation) -> Step:
    state = decided.state
    now = seen.now
    engine = seen.engine
    actions: list[Action] = []
    wake_at = min(decided.wake_at, now + (1 if state.leaving_since else HEARTBEAT_SECONDS))
    order = _order(state, engine, now) if engine.is_container_up else None
    if order:
        actions.append(order)
    if _announces_world(config, state):
        state, announcement = announcing.announce_if_due(config, state, engine, now)
        if announcement:
            actions.append(announcement)
        wake_at = min(wake_at, announcing.due_at(state, now))
    if not engine.is_ready and _may_replace_old_pod(config, state):
        actions.append(MarkReady())
    if state.run and fence.wants_probe(state, now):
        actions.append(ProbeApiServer())
        state = state._replace(contact=state.contact._replace(probed_at=now))
    if state.run and now - state.contact.at > HEARTBEAT_SECONDS:
        wake_at = min(wake_at, now + 1)
    if state.run and runs.is_about_to_close(state.run, now):
        wake_at = min(wake_at, now + _CLOSING_POLL_SECONDS)
    question = vitals.question(config, state, now)
    if state.run and question:
        actions.append(question)
        state = state._replace(run=state.run._replace(asked_at=now))
    if decided.task is not None and not seen.is_busy:
        actions.append(decided.task)
    return Step(state._replace(stepped_at=now), actions, wake_at)


def _announces_world(config: Config, state: State) -> bool:
    """A pod that is paused does not, since it may have lost the lease."""
    phase = state.phase
    return state.lease.holder == config.pod and isinstance(phase, _WITH_LEASE) and not isinstance(phase, Paused)


def _order(state: State, engine: Engine, now: float) -> Order | None:
    """What start.sh has yet to do for this state."""
    phase = state.phase
    if isinstance(phase, Left):
        return Order("exit")
    if isinstance(phase, Exiting):
        return Order("exit", phase.status, phase.message)
    if isinstance(phase, MakingBucket) and engine.run < phase.number:
        return Order("make-bucket", phase.number)
    if isinstance(phase, Booting) and state.run and engine.run < state.run.number:
        return Order("start", state.run.number)
    if engine.is_running and not isinstance(phase, MakingBucket):
        if not isinstance(phase, _WITH_ENGINE) or (isinstance(phase, Stopping) and phase.ended_at):
            return Order("kill")
        if isinstance(phase, Paused) != engine.is_paused:
            return Order("resume" if engine.is_paused else "pause")
        if isinstance(phase, Stopping) and now >= phase.since and not engine.was_told_to_stop:
            return Order("stop")
    return Order("wait") if state.leaving_since else None


def _may_replace_old_pod(config: Config, state: State) -> bool:
    """Without a gate, players reach only a pod that is ready, so they cannot wait for its probation."""
    if not isinstance(state.phase, Probation | Serving):
        return False
    return not (soak.old_pod(state) or (state.lease.is_on_probation and state.lease.fallback and config.has_gate))
