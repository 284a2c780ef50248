"""Deploys when something is already wrong, or the release is. No play is lost, or else the loss is told."""

import base64
import json
import re
import time

import pytest
import yaml

from support import ROOT
from support.disasters import await_save
from support.faults import checkpoints, delete_pod, run_checkpoint_job, saved_ticks
from support.load import NO_FAULTS, falling_behind, under_load
from support.releases import as_released
from support.sandbox import eventually
from worldstack import WorldstackError
from worldstack.cluster.api.keeper_status import ask_keeper

pytestmark = pytest.mark.long

PLAYERS = 3
REFUSED = "was not handed over, and plays on in its old pod"
GIVEN_BACK = "went back to its old pod"
LOSS = r"lost up to [\d,.]+ s of play"
BEHIND = "is behind|has not saved for"


@pytest.fixture
def new_stack(new_stack):
    return lambda name="test", tier="", **config: new_stack(name, f"gate = true\n{tier}", **config)


def with_variables(**variables):
    return {"game": {"env": variables}}


PANICS = with_variables(STANDIN_FIRST_TICK="panic")
CANNOT_READ_THE_CRASH = with_variables(STANDIN_UNKNOWN_COMPONENT="half-migrated")


def game_pods(stack):
    """The UIDs of all that are not being deleted. `Stack.pods` shows only one, and a rollout has two."""
    found = stack.sandbox.cluster.find("v1", "Pod", stack.namespace, "worldstack.dev/instance=game")
    return {pod["metadata"]["uid"] for pod in found if "deletionTimestamp" not in pod["metadata"]}


def await_engine_log(stack, text):
    eventually(lambda: text in stack.kubectl("logs", stack.shard, "--container=shard"))


def await_rollout(stack, old_pod):
    stack.kubectl("rollout", "status", stack.shard, "--timeout=180s")
    eventually(lambda: old_pod not in game_pods(stack))


def stall_for_good(stack, player):
    """Once what the world holds is saved."""
    await_save(stack, player)
    player.send("stall", "1h")
    await_engine_log(stack, "stalling for 1h")


def loss_marks(stack):
    return [each for each in checkpoints(stack) if each["kind"] == "rewound"]


def assert_refused(output, reasons):
    assert re.search(f"(?s){REFUSED}.*({reasons})", output), output


def assert_loss_is_told(stack, game):
    """Returns the seconds that its mark gives."""
    (mark,) = loss_marks(stack)
    assert mark["lost_seconds"] > 0
    status = stack.worldstack("status", status=1)
    assert re.search(LOSS, status), status
    succeeded, log = run_checkpoint_job(stack, game, "after-the-loss")
    assert not succeeded, log  # Its failure is what pages.
    assert "lost up to" in log
    return mark["lost_seconds"]


def test_up_fails_while_nats_is_full_and_the_world_plays_on_until_there_is_room(new_stack, sandbox, game):
    stack = new_stack(pins={"nats": "provision"}, provisioned={"nats": {"storage_size": "4Mi"}})
    stack.up()
    (old_pod,) = game_pods(stack)
    server = "--server=" + base64.b64decode(stack.get("secret", f"{game}-nats")["data"]["url"]).decode()
    reasons = "has not saved for|no room for a checkpoint|insufficient"

    with under_load(player := stack.player(), PLAYERS) as outcome:
        sandbox.nats(server, "stream", "add", "junk", "--subjects=junk", "--defaults")
        fill = 'for size in 100000 10000 1000 50; do nats "$1" pub junk "{{Random $size $size}}" --count=40; done'
        sandbox.nats_shell(fill, server)
        player.send("build", "50000")  # So that no save fits in the room that a pruned checkpoint leaves.
        await_engine_log(stack, "insufficient")

        stack.configure(tag="v2")
        assert_refused(stack.up(status=None), reasons)
        assert_refused(stack.worldstack("status", status=1), reasons)
        player.join("grace")
        assert old_pod in game_pods(stack)

        sandbox.nats(server, "stream", "rm", "junk", "--force")
        await_rollout(stack, old_pod)
    assert outcome.faults == NO_FAULTS
    assert "grace" in player.players()


def test_a_world_that_is_behind_is_handed_over_whole_or_not_at_all(new_stack):
    stack = new_stack(shards=with_variables(STANDIN_TICK_WORK="300ms"))
    stack.apply()
    (old_pod,) = game_pods(stack)

    with under_load(player := stack.player(), PLAYERS) as outcome:
        with falling_behind(player):
            stack.configure(tag="v2")
            try:
                stack.apply()
            except WorldstackError as refusal:
                assert_refused(str(refusal), BEHIND)
        await_rollout(stack, old_pod)
    assert outcome.faults == NO_FAULTS
    assert not loss_marks(stack)


def test_a_final_save_that_takes_15_seconds_is_waited_for(new_stack):
    stack = new_stack(shards=with_variables(STANDIN_STOP_DELAY="15s"))
    stack.apply()

    with under_load(stack.player(), PLAYERS) as outcome:
        stack.configure(shards={})
        stack.apply()
    assert outcome.faults == NO_FAULTS
    # The old engine's last periodic save may hold every command too, so the count alone would not show the wait.
    assert outcome.longest_pause >= 15
    assert not loss_marks(stack)


def test_a_release_that_hangs_in_its_first_tick_is_given_back_and_its_loss_is_told(stack, game):
    stack.apply()
    (old_pod,) = game_pods(stack)

    with under_load(player := stack.player(), PLAYERS) as outcome:
        stack.configure(shards={"game": {"boot_timeout": 5, "env": {"STANDIN_FIRST_TICK": "hang"}}})
        began = time.monotonic()
        with pytest.raises(WorldstackError, match=GIVEN_BACK) as failure:
            stack.apply()
        given_back = time.monotonic()
        player.join("grace")
    assert re.search(LOSS, str(failure.value)), failure.value
    assert old_pod in game_pods(stack)
    assert (outcome.failed, outcome.doubled) == ([], 0)

    assert outcome.lost, "the hung engine acknowledged nothing, so there was no loss to tell"
    first, last = outcome.loss_times[0], outcome.loss_times[-1]
    assert began < first <= last < given_back
    assert last - first <= assert_loss_is_told(stack, game) + 1  # The mark counts whole seconds.


def test_a_release_that_panics_in_its_first_tick_leaves_the_world_as_it_was_handed_over(new_stack):
    stack = new_stack(shards=CANNOT_READ_THE_CRASH)
    stack.apply()
    (old_pod,) = game_pods(stack)

    with under_load(player := stack.player(), PLAYERS) as outcome:
        stack.configure(shards=PANICS)
        with pytest.raises(WorldstackError, match=f"(?s){GIVEN_BACK}.*the migration failed"):
            stack.apply()
    assert outcome.faults == NO_FAULTS
    assert player.values("half-migrated") == []
    assert old_pod in game_pods(stack)
    assert not loss_marks(stack)


def test_a_change_of_region_is_an_ordinary_handover(stack, game):
    stack.apply()
    stack.project.add_tiers('[moved]\nextends = "test-tier"\nregion = "eu-west1"')
    player = stack.player()
    player.next_region = "eu-west1"

    with under_load(player, PLAYERS) as outcome, saved_ticks(stack, game) as ticks:
        stack.configure(tier="moved")
        stack.apply()
        await_save(stack, player)
    assert outcome.faults == NO_FAULTS
    assert ticks, "no save was seen"
    assert ticks == sorted(ticks), "two engines saved"

    moved = stack.player()
    moved.address["region"] = "eu-west1"
    moved.join("grace")


def test_a_world_with_no_room_for_a_checkpoint_plays_on(new_stack):
    stack = new_stack(tier="snapshots.checkpoints.max_bytes = 100_000")
    stack.apply()
    (old_pod,) = game_pods(stack)

    with under_load(player := stack.player(), PLAYERS) as outcome:
        player.send("build", "200000")
        await_save(stack, player)
        assert_refused(stack.worldstack("restart", "--yes", status=2), "no room for a checkpoint")
        assert_refused(stack.worldstack("status", status=1), "no room for a checkpoint")
    assert outcome.faults == NO_FAULTS
    assert old_pod in game_pods(stack)


def test_a_damaged_journal_stops_no_world_and_a_command_repairs_it(new_stack, sandbox, game):
    stack = new_stack(shards={"game": {"pool_size": 2}})
    stack.apply()
    (old_pod,) = game_pods(stack)
    stack.player("game-2").join("ada")

    with under_load(stack.player(), PLAYERS) as outcome:
        sandbox.put_object(f"studio_{game}_checkpoints", "game/journal.json", b"not a journal")
        assert_refused(stack.worldstack("restart", "game", "--yes", status=2), "journal is damaged")
        assert old_pod in game_pods(stack)

        status = json.loads(stack.worldstack("status", "--format=json", status=1, stderr=-1))
        remedies = {(each["subject"], each["remedy"]) for each in status["troubles"]}
        assert ("game", "worldstack snapshot repair test game") in remedies
        assert "game-2" not in {subject for subject, _ in remedies}
        assert {row["name"]: row["tick"] for row in status["workloads"]}["game-2"]
        assert json.loads(stack.worldstack("snapshot list", "game-2", "--format=json", stderr=-1))

        stack.worldstack("snapshot repair", "game")
        await_rollout(stack, old_pod)
    assert outcome.faults == NO_FAULTS
    stack.player("game-2").expect("ada")


def test_the_loss_of_a_pod_that_is_deleted_during_a_stall_is_marked_told_and_paged(new_stack, game):
    stack = new_stack(shards={"game": {"grace_period": 5}})
    stack.apply()
    (player := stack.player()).join("ada")
    stall_for_good(stack, player)
    player.send("join", "acknowledged and never run")

    delete_pod(stack)

    player.join("grace")
    player.expect("ada", "grace")
    assert_loss_is_told(stack, game)


def test_a_deleted_pod_waits_for_nats_before_its_final_save(new_stack, sandbox, game):
    stack = new_stack(
        tier="snapshots.rate = 1000000", pins={"nats": "provision"}, shards={"game": {"grace_period": 90}}
    )
    stack.apply()
    (player := stack.player()).join("ada")
    pod, nats = stack.pods()["game"], stack.pods()[f"{game}-nats"]

    sandbox.kill(nats, signal="SIGSTOP")
    stack.kubectl("delete", "pod", pod["metadata"]["name"], "--wait=false")
    eventually(lambda: "Draining: cannot read NATS" in stack.kubectl("logs", pod["metadata"]["name"], "-c", "keeper"))
    sandbox.kill(nats, signal="SIGCONT")

    stack.kubectl("wait", "--for=delete", "pod", pod["metadata"]["name"], "--timeout=120s")
    player.expect("ada")
    assert not loss_marks(stack)


def test_a_gate_that_has_never_reached_nats_serves_players_and_holds_a_handover_up(stack, game):
    stack.apply()
    (old_pod,) = game_pods(stack)
    gate = stack.get("deployment", f"{game}-gate")
    gate["metadata"] = {"name": "deaf-gate", "namespace": stack.namespace}
    gate["spec"]["selector"]["matchLabels"]["deaf"] = "true"
    gate["spec"]["template"]["metadata"]["labels"]["deaf"] = "true"
    gate["spec"]["template"]["spec"]["initContainers"][0]["env"].append({"name": "NATS_URL", "value": "127.0.0.1:1"})
    stack.kubectl("create", "-f-", input=json.dumps(gate))
    stack.kubectl("rollout", "status", "deployment/deaf-gate", "--timeout=120s")

    with under_load(stack.player(), PLAYERS) as outcome:
        assert_refused(stack.worldstack("restart", "game", "--yes", status=2), "a gate does not answer")
        stack.kubectl("delete", "deployment", "deaf-gate")
        await_rollout(stack, old_pod)
    assert outcome.faults == NO_FAULTS


def test_a_forced_restart_gets_past_a_stuck_handover_and_says_what_it_may_lose(new_stack):
    stack = new_stack(shards={"game": {"grace_period": 5}})
    stack.apply()
    (old_pod,) = game_pods(stack)
    (player := stack.player()).join("ada")
    stall_for_good(stack, player)
    assert_refused(stack.worldstack("restart", "game", "--yes", status=2), BEHIND)

    assert "may lose" in stack.worldstack("restart", "game", "--force", "--yes")

    assert old_pod not in game_pods(stack)
    player.join("grace")
    player.expect("ada", "grace")


def test_a_world_that_does_not_save_is_not_stopped_and_is_reset_only_by_force(new_stack):
    stack = new_stack(shards={"game": {"grace_period": 5}})
    stack.up()
    (old_pod,) = game_pods(stack)
    (player := stack.player()).join("ada")
    stall_for_good(stack, player)
    eventually(
        lambda: json.loads(ask_keeper(stack.sandbox.cluster, stack.pods()["game"], "/status"))["overdue_seconds"]
    )

    stack.configure(stopped=["game"])
    assert "was not stopped, and plays on" in stack.up(status=None)
    assert (game_pods(stack), player.players()) == ({old_pod}, ["ada"])

    stack.configure()
    assert "may lose" in stack.worldstack("snapshot reset", "game", "--force", "--yes")
    player.expect()


def test_a_pod_of_0_2_0_takes_its_world_back_from_a_bad_release_and_hands_it_to_a_good_one(
    new_stack, sandbox, game, tmp_path
):
    stack = new_stack(shards=CANNOT_READ_THE_CRASH)
    released = as_released(sandbox, ROOT / "tests/releases/0.2.0", tmp_path / "release")
    for manifest in yaml.safe_load_all(stack.worldstack("render", env=released, stderr=-1)):
        sandbox.cluster.apply(manifest, "worldstack")
    for deployment in (f"deployment/{game}-gate", stack.shard):
        stack.kubectl("rollout", "status", deployment, "--timeout=180s")
    (old_pod,) = game_pods(stack)

    with under_load(player := stack.player(), PLAYERS) as outcome:
        await_save(stack, player)
        stack.configure(shards=PANICS)
        with pytest.raises(WorldstackError, match=GIVEN_BACK):
            stack.apply()
        player.join("grace")
        assert old_pod in game_pods(stack)

        stack.configure(tag="v2")
        stack.apply()
        await_rollout(stack, old_pod)
    assert outcome.faults == NO_FAULTS
    assert player.values("half-migrated") == []
    assert not loss_marks(stack)
