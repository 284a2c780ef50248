"""Restarts under load. Every command that was acknowledged is looked for in the world afterwards."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.disasters import (
    await_save,
)
from support.faults import (
    delete_pod,
    loss_marks,
    saved_ticks,
    with_variables,
)
from support.load import NO_FAULTS, under_load
from support.players import read_frame
from support.races import FAULTS, STEPS, disturb, racing
from support.waiting import eventually
from worldstack import WorldstackError
from worldstack.keeper.sidecar.machine.fence import TAKEOVER_SECONDS

pytestmark = pytest.mark.long

GIVEN_BACK = "went back to its old pod"


@pytest.fixture(scope="module")
def deployed(shared_game):
    # Such an engine cannot read what a crash in the first tick saves.
    return shared_game.new_stack(shards=with_variables(STANDIN_UNKNOWN_COMPONENT="half-migrated"))


@pytest.fixture
def playing(deployed):
    """The shared stack, on a good release and with one pod."""
    deployed.configure()
    deployed.apply()
    eventually(lambda: len(deployed.uids_of("game")) == 1)
    return deployed


def restart_in_every_way(stack):
    player = stack.player()
    with under_load(player) as outcome:
        with player.post("CardinalService/StartEventStream") as stream:
            read_frame(stream)
            stack.change(tag="v2")
            stack.apply()
        stack.worldstack("restart", "--yes")
        delete_pod(stack)
    return outcome


def test_no_way_of_restarting_fails_or_loses_a_command(playing):
    assert restart_in_every_way(playing).faults == NO_FAULTS


@pytest.mark.before_release
def test_nor_does_any_with_the_world_on_s3(new_s3_stack):
    stack = new_s3_stack()
    stack.apply()
    assert restart_in_every_way(stack).faults == NO_FAULTS


def test_a_release_that_panics_in_its_first_tick_leaves_the_world_as_it_was_handed_over(playing):
    (old_pod,) = playing.uids_of("game")
    player = playing.player()

    with under_load(player) as outcome:
        playing.configure(shards=with_variables(STANDIN_FIRST_TICK="panic"))
        with pytest.raises(WorldstackError, match=f"(?s){GIVEN_BACK}.*the migration failed"):
            playing.apply()
    assert outcome.faults == NO_FAULTS
    assert player.values("half-migrated") == []
    assert old_pod in playing.uids_of("game")
    assert not loss_marks(playing)
    assert "game went back to its old pod, which plays on." in playing.worldstack("status", status=1)


@pytest.mark.before_release
@pytest.mark.parametrize(
    ("release", "last_words"),
    [
        ({"pins": {"auth": "http://127.0.0.1:1"}}, "connection refused"),
        ({"shards": {"game": {"boot_timeout": 3, "env": {"STANDIN_RESTORE_DELAY": "1h"}}}}, "within 3 s"),
        ({"shards": with_variables(STANDIN_IGNORE_SNAPSHOT="true")}, "without its world"),
    ],
    ids=["no auth", "hangs", "empty"],
)
def test_a_release_that_does_not_restore_fails_while_the_old_pod_plays_on(playing, release, last_words):
    (old_pod,) = playing.uids_of("game")
    with under_load(playing.player()) as outcome:
        playing.configure(**release)
        with pytest.raises(WorldstackError, match=f"(?s){GIVEN_BACK}.*{last_words}"):
            playing.apply()
        playing.configure()
        playing.apply()
    assert outcome.faults == NO_FAULTS
    assert playing.uids_of("game") == {old_pod}


def test_a_world_plays_on_while_its_keeper_is_killed_and_is_then_handed_over(playing):
    def restarts(kind):
        return playing.pods()["game"]["status"][kind][0]["restartCount"]

    with under_load(playing.player()) as outcome:
        playing.sandbox.kill(playing.pods()["game"], "keeper")
        eventually(lambda: restarts("initContainerStatuses"))
        assert restarts("containerStatuses") == 0
        delete_pod(playing)
    assert outcome.faults == NO_FAULTS


def refusal(player):
    with player.post("DebugService/GetState") as response:
        assert response.status == 503
        return json.load(response)


def test_a_closed_game_says_so_until_it_is_opened(playing):
    player = playing.player()
    playing.worldstack("close", "--yes")
    assert refusal(player) == {"code": "unavailable", "message": "the game is closed for maintenance"}
    assert "closed to players" in playing.worldstack("status", status=1)
    playing.worldstack("open")
    player.join("ada")


def test_rolling_the_gate_or_growing_the_pool_disturbs_no_player(stack):
    stack.apply()
    before = stack.uids_of("game")
    with under_load(stack.player()) as outcome:
        stack.configure(gate={"replicas": 2, "hold_seconds": 20}, shards={"game": {"pool_size": 2}})
        stack.apply()
        stack.player("game-2").join("ada")
        eventually(lambda: len(stack.get("pods", "--selector=app.kubernetes.io/component=gate")) == 2)
        assert stack.uids_of("game") == before
        stack.worldstack("restart", "game", "--yes")
    assert outcome.faults == NO_FAULTS


def test_a_request_is_held_only_for_so_long(new_stack):
    stack = new_stack(gate={"hold_seconds": 3, "hold_requests": 2})
    stack.apply()
    player = stack.player()
    player.join("ada")

    stack.configure(shards={"game": {"second_pod": False, "env": {"STANDIN_RESTORE_DELAY": "1h"}}})
    stack.apply(wait=False)
    eventually(lambda: refusal(player))
    with ThreadPoolExecutor(5) as pool:
        replies = list(pool.map(refusal, [player] * 5))
    assert replies == [{"code": "unavailable", "message": "the world is restarting"}] * 5


@pytest.mark.before_release
def test_a_change_of_region_is_an_ordinary_handover(stack):
    stack.apply()
    stack.project.add_tiers('[moved]\nextends = "test-tier"\nregion = "eu-west1"')
    player = stack.player()
    player.next_region = "eu-west1"

    with under_load(player) as outcome, saved_ticks(stack) as ticks:
        stack.configure(tier="moved")
        stack.apply()
        await_save(stack, player)
    assert outcome.faults == NO_FAULTS
    assert ticks, "no save was seen"
    assert ticks == sorted(ticks), "two engines saved"

    moved = stack.player()
    moved.address["region"] = "eu-west1"
    moved.join("grace")


@pytest.mark.before_release
def test_a_second_deployment_waits_until_the_first_gives_the_world_up(new_stack):
    first, second = new_stack("first"), new_stack("second")
    first.apply()
    first.player().join("ada")
    second.apply(wait=False)
    eventually(lambda: f"is run from namespace {first.namespace}" in second.worldstack("status", status=1))
    first.player().join("grace")

    first.kubectl("scale", first.shard, "--replicas=0")
    second.player().expect("ada", "grace")


@pytest.mark.before_release
def test_a_fault_in_each_step_of_a_handover_leaves_one_writer_and_every_player(stack):
    """The `races` benchmark has every fault in every step."""
    with racing(stack, stack.player(), players=2) as (outcome, ticks):
        for step, fault in zip([*STEPS, "restoring"], FAULTS, strict=True):
            disturb(stack, step, fault)
    assert outcome.faults == NO_FAULTS
    assert len(ticks) > len(FAULTS)
    assert ticks == sorted(ticks)


def play_past_every_limit(player):
    """The longest of the keeper's and the gate's limits is the wait before a takeover. The world must tick after it."""
    end = time.monotonic() + TAKEOVER_SECONDS + 5
    eventually(lambda: player.tick() and time.monotonic() > end)
    tick = player.tick()
    eventually(lambda: player.tick() > tick)


@pytest.mark.before_release
def test_a_world_plays_on_while_its_keeper_or_nats_is_away_and_is_handed_over_as_nats_returns(new_stack, game):
    stack = new_stack(pins={"nats": "provision"})
    stack.apply()
    pod = stack.pods()["game"]
    player = stack.player()
    with under_load(player, players=1) as outcome:
        stack.sandbox.kill(pod, "keeper", "SIGSTOP")
        play_past_every_limit(player)
        stack.sandbox.kill(pod, "keeper", "SIGCONT")

        stack.kubectl("scale", f"statefulset/{game}-nats", "--replicas=0")
        stack.kubectl("wait", "--for=delete", f"pod/{game}-nats-0", "--timeout=120s")
        stack.kubectl("rollout", "restart", stack.shard)
        play_past_every_limit(player)
        stack.kubectl("scale", f"statefulset/{game}-nats", "--replicas=1")
        stack.kubectl("rollout", "status", stack.shard, "--timeout=120s")
    assert outcome.faults == NO_FAULTS


@pytest.mark.before_release
def test_a_world_plays_on_while_the_api_server_is_away_and_is_paused_only_while_nats_is_too(new_stack, sandbox, game):
    """With both away, its keeper cannot tell that from being cut off."""
    stack = new_stack(pins={"nats": "provision"})
    stack.apply()
    nats = stack.pods()[f"{game}-nats"]
    player = stack.player()
    player.join("ada")

    with sandbox.api_server_silent_to(stack.pods()["game"]):
        with under_load(player) as outcome:
            play_past_every_limit(player)
        assert outcome.faults == NO_FAULTS
        assert "Paused" not in stack.logs("keeper")
        before = player.players()

        sandbox.kill(nats, signal="SIGSTOP")
        eventually(lambda: "Paused" in stack.logs("keeper"))
        sandbox.kill(nats, signal="SIGCONT")
        player.join("grace")
        assert player.players() == [*before, "grace"]
