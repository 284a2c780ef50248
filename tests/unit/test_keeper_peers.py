"""What a keeper concludes from the silence of another pod, a gate or the API server.

The simulation meets these cases too seldom for the suite's histories to hold them, or not at all.
"""

import io
import json
import socket
from types import SimpleNamespace

import pytest

from simulation.store import Disk, SimulatedHost, StoreClient
from support.keepers import CONFIG, LEASE, RUN, RUNNING, SERVING
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.lease import Lease
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.sidecar.machine import gates
from worldstack.keeper.sidecar.machine.actions import Acquire, Check, Need, Prepare, Seek
from worldstack.keeper.sidecar.machine.observations import Checked, Engine, GateCame, Observation, Probed, Sighted
from worldstack.keeper.sidecar.machine.states import Booting, Contact, Gate, Paused, Serving, State
from worldstack.keeper.sidecar.machine.step import after_restart, step
from worldstack.keeper.sidecar.network import Network
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.sidecar.tasks.perform import perform

BOOTING = SERVING._replace(phase=Booting(), run=RUN._replace(number=2, began=1000, opened_at=0), gates=())


def context_with(**answers):
    """Of a keeper with an empty store, whose network gives those answers and is otherwise silent."""
    silence = {
        "deployment": "here",
        "is_there": False,
        "is_engine_on_nats": False,
        "plays_at": False,
        "address_known_to_gate": "",
        "is_own_service_open": False,
        "gates_in_dns": set(),
    }
    network = SimpleNamespace()
    for name, answer in (silence | answers).items():
        setattr(network, name, lambda *_, answer=answer, **__: answer)
    host = SimulatedHost(SimpleNamespace(now=1000))
    repository = CheckpointRepository(StoreClient(Disk(), lambda: True), "game", keep=3, host=host)
    return Context(CONFIG, repository, network, lambda: "v1")


def test_a_holder_whose_saves_stopped_long_ago_still_gets_30_seconds():
    lease = Lease(2, "old", prefix="west", running="old", tick_seconds=0.05, save_ticks=50)
    sighted = Sighted(lease, saved=Snapshot("good", 500, 100, revision="1", stamp=100))
    state, taken_at = State(), []
    for now in range(1000, 1032):
        state, actions, _ = step(CONFIG, state, Observation(now, Engine(is_container_up=True), result=sighted))
        if any(isinstance(each, Acquire) for each in actions):
            taken_at.append(now)
    assert taken_at == [1030, 1031]


def with_lease_of_0_2_0(holder):
    context = context_with()
    released = {"epoch": 3, "holder": holder, "deployment": "here", "fallback": "", "tick_seconds": 0}
    context.store.put(context.store.file_key("game/lease.json"), io.BytesIO(json.dumps(released).encode()), "")
    return context, perform(context, Seek(Lease(), asks=False))


def test_a_silent_holder_of_0_2_0_is_waited_for_and_its_loss_is_marked():
    context, sighted = with_lease_of_0_2_0("old")
    state = State()
    now = 999
    actions = []
    while not any(isinstance(each, Acquire) for each in actions):
        now += 1
        state, actions, _ = step(CONFIG, state, Observation(now, Engine(is_container_up=True), result=sighted))
    assert now == 1030
    taken = perform(context, actions[-1]).lease
    assert perform(context, Prepare(taken, has_made_bucket=False)).lost_seconds


def test_a_world_that_a_keeper_of_0_2_0_has_handed_over_has_lost_nothing():
    context, sighted = with_lease_of_0_2_0(CONFIG.pod)
    assert perform(context, Prepare(sighted.lease, has_made_bucket=False)).lost_seconds == 0


def test_once_the_lease_is_lost_a_pod_that_only_answers_is_not_taken_for_its_holder():
    sighted = perform(context_with(is_there=True), Seek(Lease(2, "old"), asks=True))
    assert sighted == Sighted(None)


def test_the_loss_of_a_world_that_never_saved_counts_from_its_birth():
    context, lease = context_with(), Lease(2, "new", world="0000000960-old", running="old")
    context.leases.write(lease)
    assert perform(context, Prepare(lease, has_made_bucket=False)).lost_seconds == 40


@pytest.mark.parametrize(("has_answered", "phase"), [(True, Serving), (False, Paused)])
def test_a_keeper_that_was_killed_probes_once_more_before_it_pauses_its_engine(has_answered, phase):
    before = SERVING._replace(contact=Contact(980, has_heard_api_server=True, silent_probes=5))
    state = step(CONFIG, after_restart(before, 1000), Observation(1000, RUNNING)).state
    assert isinstance(state.phase, Serving)
    assert isinstance(step(CONFIG, state, Observation(1002, RUNNING, (Probed(has_answered),))).state.phase, phase)


def test_a_booting_engine_is_paused_even_if_the_api_server_has_never_answered():
    state = BOOTING._replace(contact=Contact(985, silent_probes=3))
    assert isinstance(step(CONFIG, state, Observation(1001, RUNNING._replace(run=2))).state.phase, Paused)


def test_a_new_gate_counts_as_having_sent_requests_only_once_it_has_failed_to_answer():
    state = gates.after_message(BOOTING, GateCame("10.0.0.9"), 1000)
    assert not gates.with_exposure(state, RUNNING, 1000.01).run.is_exposed
    assert gates.with_exposure(state, RUNNING, 1001).run.is_exposed


def test_a_silent_gate_that_dns_does_not_list_holds_a_handover_up_for_40_seconds():
    state = SERVING._replace(gates=(("10.0.0.9", Gate(heard_at=1000)),))

    def obstacle_at(now):
        return gates.obstacle_in(Checked(""), gates.after_check(state, Checked(""), now), now)

    assert "a gate does not answer" in obstacle_at(1039)
    assert not obstacle_at(1041)


@pytest.mark.parametrize("code", [socket.EAI_NONAME, socket.EAI_AGAIN])
def test_a_name_with_no_address_lists_no_gates(code, monkeypatch):
    def fail(*_, **__):
        raise socket.gaierror(code, "no address")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    subjects = SimpleNamespace(keeper=lambda *_: "keeper")
    assert Network(CONFIG, None, subjects, "game", "gate-pods", ("127.0.0.1", 1)).gates_in_dns() == set()


@pytest.mark.parametrize(("is_in_nats", "obstacle"), [(True, "its engine does not answer on NATS."), (False, "")])
def test_a_deleted_pod_waits_for_its_engines_nats_only_if_it_saves_there(is_in_nats, obstacle):
    context = context_with()
    context.store.is_in_nats = lambda: is_in_nats
    assert perform(context, Check(LEASE, Need.CONTACT, 100, frozenset())) == Checked(obstacle)
