"""What the gate's real proxy does with a command that waits for its reply, and tells of the requests that wait."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.gates import local_gate
from support.waiting import eventually
from worldstack.keeper.gate.proxy import HELD

WITH_REPLY = "CardinalService/SendCommandWithReply"


@pytest.fixture
def gate(project, tmp_path):
    with local_gate(tmp_path / "gate", project.plan(tier="local").objects) as gate:
        yield gate


@pytest.mark.parametrize("body", [b"{}", [b"{", b"}"], b" " * 500_000], ids=["small", "in pieces", "large"])
def test_a_reply_reaches_its_caller(gate, body):
    assert gate.post(body, method=WITH_REPLY).code == "ok"


def test_a_command_whose_engine_goes_is_aborted_and_not_sent_again(gate):
    gate.post()
    reply = gate.post(headers={"Recorder-Fault": "exit"}, method=WITH_REPLY)
    assert (reply.status, reply.code, len(gate.received)) == (409, "aborted", 2)


def test_a_waiting_command_holds_no_handover_up_and_is_aborted_at_a_crash_in_its_own_protocol(gate):
    headers = {"Recorder-Fault": "silence", "Content-Type": "application/grpc-web+proto"}
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(gate.post, headers=headers, method=WITH_REPLY)
        eventually(lambda: gate.received)
        assert (gate.proxy.awaiting_replies("game"), gate.proxy.in_flight("game")) == (1, 0)
        assert gate.proxy.idle_seconds("game") == 0
        gate.proxy.route("game", HELD, is_stalled=False, has_crashed=True)
    assert waiting.result().headers["grpc-status"] == "10"


def test_the_proxy_names_the_worlds_that_hold_requests_and_knows_when_each_was_last_used(gate):
    assert (gate.proxy.await_held_worlds(), gate.proxy.idle_seconds("game-2")) == ([], None)
    gate.proxy.route("game-2", HELD, is_stalled=False)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(gate.post, instance="game-2")
        eventually(lambda: gate.proxy.await_held_worlds() == ["game-2"])
        gate.proxy.route("game-2", "127.0.0.1", is_stalled=False)
    assert held.result().code == "ok"
    assert gate.proxy.await_held_worlds() == []
    eventually(lambda: 0 < gate.proxy.idle_seconds("game-2") < 60)
