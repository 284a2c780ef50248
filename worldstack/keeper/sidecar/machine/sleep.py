"""Asleep: the engine has stopped, and the pod waits to be taken away."""

from worldstack.keeper.sidecar.machine import gates
from worldstack.keeper.sidecar.machine.actions import Next
from worldstack.keeper.sidecar.machine.handover import live_request
from worldstack.keeper.sidecar.machine.observations import Observation
from worldstack.keeper.sidecar.machine.states import Ending, Preparing, Purpose, Settling, State, Waiting


def asleep(state: State, seen: Observation) -> Next:
    now = seen.now
    if state.leaving_since:
        return Next(state._replace(phase=Settling(Ending(now, Purpose.LEAVING, was_asleep=True))))
    if live_request(state, now):
        return Next(state._replace(phase=Settling(Ending(now, Purpose.HANDOVER))))
    if gates.all_allow_sleep(state, now):
        return Next(state)
    return Next(state._replace(phase=Preparing(now) if seen.engine.is_container_up else Waiting()))
