"""Restarts under load. Every command that was acknowledged is looked for in the world afterwards."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.faults import delete_pod
from support.load import NO_FAULTS, under_load
from support.players import read_frame
from support.races import FAULTS, STEPS, disturb, racing
from support.sandbox import eventually
from worldstack import WorldstackError

PLAYERS = 3  # The benchmark has eight.


@pytest.fixture
def new_stack(new_stack):
    return lambda name="test", tier="", **config: new_stack(name, f"gate = true\n{tier}", **config)


@pytest.mark.long
def test_no_way_of_restarting_fails_or_loses_a_command(new_stored_stack):
    (stack := new_stored_stack()).apply()
    with under_load(player := stack.player(), PLAYERS) as outcome:
        with player.post("CardinalService/StartEventStream") as stream:
            read_frame(stream)
            stack.configure(tag="v2")
            stack.apply()
        stack.worldstack("restart", "--yes")
        delete_pod(stack)
    assert outcome.faults == NO_FAULTS


@pytest.mark.long
def test_a_release_that_panics_hangs_or_cannot_restore_fails_while_the_old_pod_plays_on(stack):
    stack.apply()
    before = stack.pod_uids()["game"]
    releases = {
        "connection refused": {"pins": {"auth": "http://127.0.0.1:1"}},
        "within 3 s": {"shards": {"game": {"boot_timeout": 3, "env": {"STANDIN_RESTORE_DELAY": "1h"}}}},
        "component player is not registered": {"shards": {"game": {"env": {"STANDIN_UNKNOWN_COMPONENT": "player"}}}},
        "without its world": {"shards": {"game": {"env": {"STANDIN_IGNORE_SNAPSHOT": "true"}}}},
    }
    with under_load(stack.player(), PLAYERS) as outcome:
        for last_words, release in releases.items():
            stack.configure(**release)
            with pytest.raises(WorldstackError, match=f"(?s)went back to its old pod.*{last_words}"):
                stack.apply()
        assert "went back to its old pod" in stack.worldstack("status", status=1)
        stack.configure()
        stack.apply()
    assert (outcome.faults, stack.pod_uids()["game"]) == (NO_FAULTS, before)


def test_a_game_with_a_tick_a_second_and_a_quiet_log_loses_nothing(new_stack):
    (stack := new_stack(shards={"game": {"log_level": "warn", "env": {"STANDIN_TICK": "1s"}}})).apply()
    with under_load(stack.player(), PLAYERS) as outcome:
        stack.worldstack("restart", "--yes")
    assert outcome.faults == NO_FAULTS


def test_rolling_the_gate_or_growing_the_pool_disturbs_no_player(stack):
    stack.apply()
    before = stack.pod_uids()["game"]
    with under_load(stack.player(), PLAYERS) as outcome:
        stack.configure(gate={"replicas": 2, "hold_seconds": 20}, shards={"game": {"pool_size": 2}})
        stack.apply()
        stack.player("game-2").join("ada")
        eventually(lambda: len(stack.get("pods", "--selector=app.kubernetes.io/component=gate")) == 2)
        assert stack.pod_uids()["game"] == before
        stack.worldstack("restart", "game", "--yes")
    assert outcome.faults == NO_FAULTS


def test_a_second_deployment_waits_until_the_first_gives_the_world_up(new_stack):
    first, second = new_stack("first"), new_stack("second")
    first.apply()
    first.player().join("ada")
    second.apply(wait=False)
    eventually(lambda: f"is run from namespace {first.namespace}" in second.worldstack("status", status=1))
    first.player().join("grace")

    first.kubectl("scale", first.shard, "--replicas=0")
    second.player().expect("ada", "grace")


def test_holding_is_bounded_and_a_closed_game_says_so(new_stack):
    (stack := new_stack(gate={"hold_seconds": 3, "hold_requests": 2})).apply()
    (player := stack.player()).join("ada")

    def refusal(_=None):
        with player.post("DebugService/GetState") as response:
            assert response.status == 503
            return json.load(response)

    stack.worldstack("close", "--yes")
    assert refusal() == {"code": "unavailable", "message": "the game is closed for maintenance"}
    assert "closed to players" in stack.worldstack("status", status=1)
    stack.worldstack("open")
    player.expect("ada")

    stack.configure(shards={"game": {"second_pod": False, "env": {"STANDIN_RESTORE_DELAY": "1h"}}})
    stack.apply(wait=False)
    eventually(refusal)
    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(refusal, range(5))) == [{"code": "unavailable", "message": "the world is restarting"}] * 5


@pytest.mark.long
def test_a_fault_in_each_step_of_a_handover_leaves_one_writer_and_every_player(stack):
    """The `races` benchmark has every fault in every step."""
    with racing(stack, stack.player(), PLAYERS) as (outcome, ticks):
        for step, fault in zip([*STEPS, "restoring"], FAULTS, strict=True):
            disturb(stack, step, fault)
    assert outcome.faults == NO_FAULTS
    assert (len(ticks) > len(FAULTS), ticks) == (True, sorted(ticks))


def play_for(player, ticks):
    """Long enough for every time limit of the keeper and the gate to pass."""
    last = player.tick() + ticks
    eventually(lambda: player.tick() > last)


@pytest.mark.long
def test_a_world_plays_on_while_its_keeper_or_nats_is_away_and_is_handed_over_as_nats_returns(new_stack, game):
    (stack := new_stack(pins={"nats": "provision"})).apply()
    pod, nats = stack.pods()["game"], f"statefulset/{game}-nats"
    with under_load(player := stack.player(), players=1) as outcome:
        stack.sandbox.kill(pod, "keeper", "SIGSTOP")
        play_for(player, 300)
        stack.sandbox.kill(pod, "keeper", "SIGCONT")
        stack.kubectl("scale", nats, "--replicas=0")
        stack.kubectl("wait", "--for=delete", f"pod/{game}-nats-0", "--timeout=120s")
        stack.kubectl("rollout", "restart", stack.shard)
        play_for(player, 100)  # Each save now holds up its tick for 2 s.
        stack.kubectl("scale", nats, "--replicas=1")
        stack.kubectl("rollout", "status", stack.shard, "--timeout=120s")
    assert outcome.faults == NO_FAULTS


@pytest.mark.alone
def test_a_world_plays_on_while_the_api_server_is_away(stack):
    stack.apply()
    with under_load(player := stack.player(), PLAYERS) as outcome, stack.sandbox.stopped("kube-apiserver"):
        play_for(player, 240)
    assert outcome.faults == NO_FAULTS
