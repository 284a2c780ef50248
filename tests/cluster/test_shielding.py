"""The gate's limits and blocks, behind the real router. tests/stores/test_shield.py has their details."""

import json
from concurrent.futures import ThreadPoolExecutor
from copy import copy

from support.load import NO_FAULTS, under_load


def code_of(player, name="build", payload=""):
    command = {"name": name, "persona": {"id": "dev"}, "payload": payload, "address": player.address}
    with player.post("CardinalService/SendCommand", {"command": command}) as response:
        return json.load(response).get("code", "ok")


def test_a_flood_and_a_huge_body_are_refused_while_the_others_play_on(new_stack):
    def flood(_):
        with flooder.staying_connected() as client:
            return {code_of(client) for _ in range(300)}

    stack = new_stack(gate={"player_rate": 40})
    stack.apply()
    player = stack.player()
    flooder = copy(player)
    flooder.login = {"X-Email": "mallory@example.com"}
    with under_load(player) as outcome, ThreadPoolExecutor(4) as pool:
        assert code_of(flooder, payload="A" * 8_000_000) == "resource_exhausted"
        assert code_of(flooder, payload="A" * 1_000_000) == "ok"
        assert set().union(*pool.map(flood, range(4))) == {"ok", "resource_exhausted"}
    assert outcome.faults == NO_FAULTS
    assert "requests as too many or too large" in stack.worldstack("status")
    assert "mallory" not in stack.logs("proxy") + stack.logs("control")


def test_a_block_needs_no_restart_and_lasts_through_a_deploy_until_it_is_lifted(new_stack):
    stack = new_stack(shards={"game": {"pool_size": 2}})
    stack.apply()
    first, second = stack.player(), stack.player("game-2")
    second.join("ada")
    before = stack.pod_uids()

    stack.worldstack("block", "build", "game-2", "--yes")
    assert (code_of(first), code_of(second), code_of(second, "join")) == ("ok", "permission_denied", "ok")
    stack.worldstack("block", "build", "--yes")
    assert code_of(first) == "permission_denied"
    assert stack.pod_uids() == before
    assert stack.worldstack("diff", "--drift") == ""

    stack.configure(gate={"hold_seconds": 29, "drain_seconds": 0})
    stack.apply()
    assert code_of(first) == "permission_denied"
    assert 'Did you mean "build"?' in stack.worldstack("unblock", "biuld", status=2)
    assert "is not the name of a command" in stack.worldstack("block", "a b", "--yes", status=2)
    (trouble,) = stack.report("status", status=1)["troubles"]
    assert trouble["what"].startswith("has been blocked in every world since")

    stack.run(*trouble["remedy"].split())
    assert code_of(first) == code_of(second) == "ok"
    stack.worldstack("status")
