"""Commands between shards outlast their receiver's absence. tests/stores/test_relay.py has the details."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.faults import delete_pod, signal_engine
from support.load import NO_FAULTS
from support.shards import add_lobby, announced, joining, shard_commands
from support.waiting import eventually


@pytest.fixture
def stack(new_stack):
    stack = new_stack()
    add_lobby(stack)
    stack.apply()
    return stack


def test_commands_to_a_world_that_restarts_or_loses_its_pod_arrive_once_and_in_order(stack):
    with joining(stack, players=1) as outcome:
        stack.worldstack("restart", "lobby", "--yes")
        delete_pod(stack, "lobby")
        stack.apply()
    assert outcome.faults == NO_FAULTS
    counts = shard_commands(stack)
    assert counts["delivered"] > 0
    assert len(outcome.missed) <= min(2, counts["dropped"].get("lobby", 0))


def test_a_frozen_receiver_stalls_no_sender_and_a_crashed_one_gets_what_came_meanwhile(stack):
    game = stack.player()
    game.join("ada")
    signal_engine(stack, "lobby", "STOP")
    names = [f"frozen{number}" for number in range(20)]  # Each would hold the tick up for 10 s.
    game.join(*names)
    signal_engine(stack, "lobby", "CONT")
    eventually(lambda: announced(stack) == ["ada", *names])

    signal_engine(stack, "lobby", "STOP")
    game.join("bob", "cy")
    signal_engine(stack, "lobby", "KILL")
    eventually(lambda: announced(stack)[-2:] == ["bob", "cy"])
    assert len(set(announced(stack))) == len(announced(stack))
    assert "Commands between shards: 2 kept and then delivered" in stack.worldstack("status", status=1)


def test_a_command_that_waits_for_its_reply_gets_it_or_is_aborted_by_a_handover(stack):
    def ask(event):
        command = {"name": "join", "persona": {"id": "dev"}, "address": player.address}
        with player.post("CardinalService/SendCommandWithReply", {"command": command, "eventName": event}) as response:
            return json.load(response)

    player = stack.player()
    player.join("ada")
    assert ask("joined")["event"]["name"] == "joined"
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(ask, "never")
        eventually(lambda: len(player.players()) == 3)
        stack.worldstack("restart", "game", "--yes")
    assert waiting.result()["code"] == "aborted"
    assert len(player.players()) == 3
