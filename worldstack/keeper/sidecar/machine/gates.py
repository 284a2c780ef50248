"""What the holder knows of the gates. A world is safe to stop only if all of them hold its requests."""

from worldstack.keeper.formats.announcements import GateAnswer
from worldstack.keeper.formats.subjects import SILENCE_SECONDS
from worldstack.keeper.sidecar.machine.observations import Checked, Engine, GateCame, GateLeft, TaskFailed
from worldstack.keeper.sidecar.machine.states import UNKNOWN_GATE, Draining, Gate, State

_FORGET_SECONDS = 40
"""By then DNS lists a new gate, and one whose NATS server was lost has found another."""
_ANSWER_SECONDS = 0.25
"""For a new gate to answer its first announcement. It takes no request that soon."""
_LONGEST_HOLD = 10
_IN_FLIGHT_SECONDS = 2
"""A request that is still open by then has been queued, and only waits for its reply."""


def obstacle_in(result: Checked | TaskFailed, state: State, now: float) -> str:
    """What a check has found against stopping the engine, or nothing."""
    if isinstance(result, TaskFailed):
        return result.message
    if not result.obstacle and is_any_silent(state, now):
        return "a gate does not answer on NATS, so it could not hold the players' requests."
    return result.obstacle


def after_message(state: State, message: GateCame | GateAnswer | GateLeft, now: float) -> State:
    gates = dict(state.gates)
    if isinstance(message, GateLeft):
        gates.pop(message.gate, None)
    elif isinstance(message, GateCame):
        gates.setdefault(message.gate, Gate(heard_at=now))
    else:
        since = _holding_since(state, gates.get(message.gate), now)
        gates[message.gate] = Gate(
            heard_at=now,
            held_at=message.at,
            is_drained=message.is_drained,
            hold_seconds=message.hold_seconds,
            holding_since=since,
            open_streams=message.open_streams,
            has_shard_commands=message.has_shard_commands,
            may_sleep=message.may_sleep,
        )
        if message.idle_seconds >= 0:
            state = state._replace(used_at=max(state.used_at, now - message.idle_seconds))
        gates.pop(UNKNOWN_GATE, None)
    return state._replace(gates=tuple(gates.items()))


def after_check(state: State, checked: Checked, now: float) -> State:
    """Only a check forgets a silent gate, since only a check shows that it takes no requests."""
    gates = {name: Gate() for name in checked.unheard_gates}
    for name, gate in state.gates:
        if now - gate.heard_at < _FORGET_SECONDS:
            gates[name] = gate
    return state._replace(gates=tuple(gates.items()))


def heard(state: State, now: float) -> frozenset[str]:
    return frozenset(name for name, gate in state.gates if not _is_silent(gate, now))


def open_streams(state: State, now: float) -> int:
    """-1 if no gate answers."""
    counts = [gate.open_streams for _, gate in state.gates if not _is_silent(gate, now)]
    return sum(counts) if counts else -1


def have_shard_commands(state: State) -> bool:
    return any(gate.has_shard_commands for _, gate in state.gates)


def all_allow_sleep(state: State, now: float) -> bool:
    """There must be a gate, since nothing else could wake the world."""
    answers = [gate.may_sleep for _, gate in state.gates if not _is_silent(gate, now)]
    return bool(answers) and all(answers)


def is_any_silent(state: State, now: float) -> bool:
    """A gate that does not hear us may be sending requests on. One that held them is about to give that up."""
    return any(_is_silent(gate, now) for _, gate in state.gates)


def longest_hold(state: State) -> float:
    """How long to hold for a save that is late. The rest of a gate's time is needed for the stop and the boot."""
    return min([_LONGEST_HOLD, *(gate.hold_seconds / 3 for _, gate in state.gates if gate.hold_seconds)])


def may_have_leaked(state: State, now: float) -> bool:
    """Whether a gate has been silent for so long that it has stopped holding requests."""
    return any(now - gate.heard_at > SILENCE_SECONDS for _, gate in state.gates)


def with_exposure(state: State, engine: Engine, now: float) -> State:
    """A gate that does not hear us sends requests to a pod that has had them before, even while its engine boots."""
    run = state.run
    if not run or run.number == 1 or run.opened_at:
        return state
    has_missed_closing = any(_has_missed_closing(state, gate, now) for _, gate in state.gates)
    if may_have_leaked(state, now) or (engine.is_listening and has_missed_closing):
        return state._replace(run=run._replace(is_exposed=True))
    return state


def are_drained(state: State, since: float, now: float) -> bool:
    return all(_is_drained(gate, since, now) for _, gate in state.gates)


def _has_missed_closing(state: State, gate: Gate, now: float) -> bool:
    has_just_come = not gate.held_at and now - gate.heard_at < _ANSWER_SECONDS
    return gate.held_at <= state.announced.last_open_at and not has_just_come


def _is_drained(gate: Gate, since: float, now: float) -> bool:
    if gate.held_at < since or _is_silent(gate, now):
        return False
    return gate.is_drained or now - gate.holding_since > _IN_FLIGHT_SECONDS


def _holding_since(state: State, gate: Gate | None, now: float) -> float:
    if gate and isinstance(state.phase, Draining) and gate.held_at >= state.phase.since and not _is_silent(gate, now):
        return gate.holding_since
    return now


def _is_silent(gate: Gate, now: float) -> bool:
    return now - gate.heard_at > SILENCE_SECONDS - 1
