"""After the engine: Settling and Exiting."""

from worldstack.keeper.formats.lease import Peer
from worldstack.keeper.sidecar.machine import crashes, handover, soak
from worldstack.keeper.sidecar.machine.actions import Next, Settle
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.observations import Observation, Settled, TaskFailed
from worldstack.keeper.sidecar.machine.runs import WAY_BACK, promoted, with_loss
from worldstack.keeper.sidecar.machine.states import (
    Asleep,
    Ending,
    Exiting,
    Failed,
    Left,
    Outcome,
    Phase,
    Preparing,
    Purpose,
    Settling,
    Standby,
    State,
    Waiting,
)
from worldstack.keeper.sidecar.machine.stopping import leaving_deadline

_RETRY_SECONDS = 0.5


def settling(config: Config, state: State, phase: Settling, seen: Observation) -> Next:
    now, ending = seen.now, phase.ending
    if isinstance(seen.result, Settled):
        return Next(_settled(config, state, phase, seen.result, seen))
    if isinstance(seen.result, TaskFailed):
        if state.leaving_since and now >= leaving_deadline(config, state):
            return Next(state._replace(phase=Left(), run=None))  # Whoever takes the lease marks what may be lost.
        phase = phase._replace(retry_at=now + _RETRY_SECONDS)
        state = state._replace(phase=phase)
    if seen.engine.is_running:
        return Next(state)
    if now < phase.retry_at:
        return Next(state, wake_at=phase.retry_at)
    successor = _successor(state, ending, now)
    task = Settle(state.lease, state.run, ending, successor, is_leaving=bool(state.leaving_since))
    if state.doubtful_stop and _ends_the_doubt(state, ending):
        task = task._replace(earlier_loss=state.doubtful_stop.lost_seconds)
    if state.soak:
        return Next(state, task._replace(old_pod=state.soak.old_pod))
    return Next(state, task._replace(rate=state.rate.as_baseline()))


def _ends_the_doubt(state: State, ending: Ending) -> bool:
    """A stop that is still doubtful counts as a loss, unless this is that stop, and another run follows here."""
    return ending.purpose is not Purpose.TEST or bool(state.leaving_since)


def _successor(state: State, ending: Ending, now: float) -> Peer | None:
    request = handover.live_request(state, now)
    asker = request.peer if request else None
    if ending.purpose is Purpose.HANDOVER:
        last_asker = state.request.peer if state.request else None
        return handover.successor(state, now) or last_asker
    if state.leaving_since:
        return asker
    if ending.failure and state.lease.is_on_probation and not soak.is_going_back(state):
        return asker
    return handover.successor(state, now) if ending.has_crashed else None


def _settled(config: Config, state: State, phase: Settling, result: Settled, seen: Observation) -> State:
    ending = phase.ending
    is_ours = result.lease.holder == config.pod
    following = _following(config, state, ending, is_ours, seen)
    if ending.has_crashed and isinstance(following, Preparing):
        state = state._replace(crashes=state.crashes._replace(restarts_in_place=state.crashes.restarts_in_place + 1))
    if not is_ours:
        state = state._replace(rate=state.rate.unmeasured())
    state = _with_verdict(config, state, ending, result.lost_seconds, seen.now)
    return state._replace(phase=following, lease=result.lease, run=None, request=None)


def _following(config: Config, state: State, ending: Ending, is_ours: bool, seen: Observation) -> Phase:
    engine = seen.engine
    if state.leaving_since:
        return Left()
    if not is_ours:
        if (ending.failure and _was_on_probation(config, state)) or soak.is_going_back(state):
            return Failed()
        return Standby() if engine.is_ready else Waiting()
    if ending.has_crashed and ending.outcome is Outcome.KEPT and engine.is_container_up:
        # Kubernetes would wait twice as long after each exit of the container.
        start_at = seen.now + crashes.restart_delay(state.crashes)
        return Preparing(start_at, retry_at=start_at)
    if ending.failure:
        return Exiting(engine.container, ending.exit_status, _exit_message(config, state, ending))
    if ending.purpose is Purpose.SLEEP:
        return Asleep()
    return Preparing(seen.now) if engine.is_container_up else Waiting()


def _with_verdict(config: Config, state: State, ending: Ending, lost_seconds: int, now: float) -> State:
    """What the end of this run says of the pod's release."""
    was_on_probation = _was_on_probation(config, state)
    if was_on_probation:
        state = state._replace(failure=ending.failure or state.failure)
    if was_on_probation or state.soak:
        state = with_loss(state, lost_seconds, now)
    if ending.outcome is Outcome.PASSED:
        state = promoted(state, now)
    if state.soak and soak.is_going_back(state):  # That is tried once. If the old pod cannot read the world, it stays.
        state = state._replace(soak=state.soak._replace(old_pod=None))
    if state.run and _ends_the_doubt(state, ending):
        state = state._replace(doubtful_stop=None)
    return state


def _was_on_probation(config: Config, state: State) -> bool:
    return state.lease.is_on_probation or state.lease.release != config.release


def _exit_message(config: Config, state: State, ending: Ending) -> str:
    words = f"{config.instance} {ending.failure}"
    return f"{words} {WAY_BACK}." if state.run and state.run.verdict == "unrestored" else words


def exiting(state: State, phase: Exiting, seen: Observation) -> Next:
    if seen.engine.is_container_up and seen.engine.container == phase.container:
        return Next(state)
    return Next(state._replace(phase=Waiting()))
