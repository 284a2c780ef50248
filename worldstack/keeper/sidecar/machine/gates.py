"""What the holder knows of the gates. A world is safe to stop only if all of them hold its requests."""

from worldstack.keeper.formats.subjects import SILENCE_SECONDS
from worldstack.keeper.sidecar.machine.observations import GateAnswered, GateLeft
from worldstack.keeper.sidecar.machine.states import Draining, Gate, State

SILENT_GATE = "a gate does not answer on NATS, so it could not hold the players' requests."
_FORGET_SECONDS = 40
"""A gate whose NATS server was lost has found another by then. If it is still there, a check finds it again."""
_LONGEST_HOLD = 10
_IN_FLIGHT_SECONDS = 2
"""A request that is still open by then has been queued, and only waits for its reply."""


def after_message(state: State, message: GateAnswered | GateLeft, now: float) -> State:
    gates = dict(without_forgotten(state, now).gates)
    if isinstance(message, GateLeft):
        gates.pop(message.gate, None)
    else:
        since = _holding_since(state, gates.get(message.gate), now)
        gates[message.gate] = Gate(now, message.to_announcement_at, message.is_drained, message.hold_seconds, since)
    return state._replace(gates=tuple(gates.items()))


def _holding_since(state: State, gate: Gate | None, now: float) -> float:
    has_held = gate and isinstance(state.phase, Draining) and gate.held_at >= state.phase.since
    return gate.holding_since if gate and has_held and not _is_silent(gate, now) else now


def _is_silent(gate: Gate, now: float) -> bool:
    return now - gate.heard_at > SILENCE_SECONDS - 1


def without_forgotten(state: State, now: float) -> State:
    return state._replace(
        gates=tuple((name, gate) for name, gate in state.gates if now - gate.heard_at < _FORGET_SECONDS)
    )


def after_check(state: State, unheard: tuple[str, ...], now: float) -> State:
    """Each counts as silent until it answers."""
    silent = dict.fromkeys(unheard, Gate(now - SILENCE_SECONDS, 0, False, 0))
    return state._replace(gates=tuple((silent | dict(without_forgotten(state, now).gates)).items()))


def known(state: State, now: float) -> list[Gate]:
    return [gate for _, gate in state.gates if now - gate.heard_at < _FORGET_SECONDS]


def names(state: State, now: float) -> frozenset[str]:
    return frozenset(name for name, _ in without_forgotten(state, now).gates)


def is_any_silent(state: State, now: float) -> bool:
    """A gate that does not hear us may be sending requests on. One that held them gives that up after a while."""
    return any(_is_silent(gate, now) for gate in known(state, now))


def longest_hold(state: State, now: float) -> float:
    """For a save that is late. The rest of a gate's patience is for the stop and the boot."""
    return min([_LONGEST_HOLD, *(gate.hold_seconds / 3 for gate in known(state, now))])


def may_have_leaked(state: State, now: float) -> bool:
    return any(now - gate.heard_at > SILENCE_SECONDS for _, gate in state.gates)


def with_exposure(state: State, now: float) -> State:
    """For a pod that is ready, as one that has got its world back is. A gate that hears no keeper uses the Service."""
    run = state.run
    if run and not run.opened_at and may_have_leaked(state, now):
        return state._replace(run=run._replace(is_exposed=True))
    return state


def are_drained(state: State, since: float, now: float) -> bool:
    return all(
        gate.held_at >= since and (gate.is_drained or now - gate.holding_since > _IN_FLIGHT_SECONDS)
        for gate in known(state, now)
    )
