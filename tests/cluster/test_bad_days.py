"""Deploys when something is already wrong. No play is lost, or else the loss is told.

These show that real pods behave as tests/simulation has them. The simulation has many more variants.
"""

import json
import re
import time

import pytest

from support.disasters import (
    await_save,
)
from support.faults import (
    await_rollout,
    loss_marks,
    run_checkpoint_job,
    with_variables,
)
from support.load import NO_FAULTS, falling_behind, under_load
from support.waiting import eventually
from worldstack import WorldstackError
from worldstack.cluster.api.keeper_status import ask_keeper

pytestmark = pytest.mark.long

REFUSED = "was not handed over, and plays on in its old pod"
GIVEN_BACK = "went back to its old pod"
LOSS = r"lost up to [\d,.]+ s of play"
BEHIND = "is behind|has not saved for"


def await_engine_log(stack, text):
    eventually(lambda: text in stack.logs("shard"))


def stall_for_good(stack, player):
    """Once what the world holds is saved."""
    await_save(stack, player)
    player.send("stall", "1h")
    await_engine_log(stack, "stalling for 1h")


def assert_refused(output, reasons):
    assert re.search(f"(?s){REFUSED}.*({reasons})", output), output


def assert_loss_is_told(stack):
    """Returns the seconds that its mark gives."""
    (mark,) = loss_marks(stack)
    assert mark["lost_seconds"] > 0
    status = stack.worldstack("status", status=1)
    assert re.search(LOSS, status), status
    succeeded, log = run_checkpoint_job(stack, "after-the-loss")
    assert not succeeded, log  # Its failure is what pages.
    assert "lost up to" in log
    return mark["lost_seconds"]


def test_a_release_that_hangs_in_its_first_tick_is_given_back_and_its_loss_is_told(stack):
    stack.apply()
    (old_pod,) = stack.uids_of("game")

    player = stack.player()
    with under_load(player) as outcome:
        stack.configure(shards={"game": {"boot_timeout": 5, "env": {"STANDIN_FIRST_TICK": "hang"}}})
        began = time.monotonic()
        with pytest.raises(WorldstackError, match=GIVEN_BACK) as failure:
            stack.apply()
        given_back = time.monotonic()
        player.join("grace")
    assert re.search(LOSS, str(failure.value)), failure.value
    assert old_pod in stack.uids_of("game")
    assert (outcome.failed, outcome.doubled) == ([], 0)

    assert outcome.lost, "the hung engine acknowledged nothing, so there was no loss to tell"
    first, last = outcome.loss_times[0], outcome.loss_times[-1]
    assert began < first <= last < given_back
    assert last - first <= assert_loss_is_told(stack) + 1  # The mark counts whole seconds.


@pytest.mark.before_release
def test_a_damaged_journal_stops_no_world_and_a_command_repairs_it(new_stack, sandbox, game):
    stack = new_stack(shards={"game": {"pool_size": 2}})
    stack.apply()
    (old_pod,) = stack.uids_of("game")
    stack.player("game-2").join("ada")

    with under_load(stack.player()) as outcome:
        sandbox.put_object(f"studio_{game}_checkpoints", "game/journal.json", b"not a journal")
        assert_refused(stack.worldstack("restart", "game", "--yes", status=2), "journal is damaged")
        assert old_pod in stack.uids_of("game")

        status = stack.report("status", status=1)
        remedies = {(each["subject"], each["remedy"]) for each in status["troubles"]}
        assert ("game", "worldstack snapshot repair test game") in remedies
        assert "game-2" not in {subject for subject, _ in remedies}
        assert {row["name"]: row["tick"] for row in status["workloads"]}["game-2"]
        assert stack.report("snapshot list", "game-2")

        stack.worldstack("snapshot repair", "game")
        await_rollout(stack, old_pod)
    assert outcome.faults == NO_FAULTS
    stack.player("game-2").expect("ada")


def test_a_forced_restart_gets_past_a_stuck_handover_and_says_what_it_may_lose(new_stack):
    stack = new_stack(shards={"game": {"grace_period": 5}})
    stack.apply()
    (old_pod,) = stack.uids_of("game")
    player = stack.player()
    player.join("ada")
    stall_for_good(stack, player)
    assert_refused(stack.worldstack("restart", "game", "--yes", status=2), BEHIND)

    assert "may lose" in stack.worldstack("restart", "game", "--force", "--yes")

    assert old_pod not in stack.uids_of("game")
    player.join("grace")
    player.expect("ada", "grace")


@pytest.mark.before_release
def test_a_world_that_does_not_save_is_not_stopped_and_is_reset_only_by_force(new_stack):
    stack = new_stack(shards={"game": {"grace_period": 5}})
    stack.up()
    (old_pod,) = stack.uids_of("game")
    player = stack.player()
    player.join("ada")
    stall_for_good(stack, player)
    eventually(
        lambda: json.loads(ask_keeper(stack.sandbox.cluster, stack.pods()["game"], "/status"))["overdue_seconds"]
    )

    stack.configure(stopped=["game"])
    assert "was not stopped, and plays on" in stack.up(status=None)
    assert (stack.uids_of("game"), player.players()) == ({old_pod}, ["ada"])

    stack.configure()
    assert "may lose" in stack.worldstack("snapshot reset", "game", "--force", "--yes")
    player.expect()


@pytest.mark.before_release
def test_up_fails_while_nats_is_full_and_the_world_plays_on_until_there_is_room(new_stack, sandbox, game):
    stack = new_stack(pins={"nats": "provision"}, provisioned={"nats": {"storage_size": "4Mi"}})
    stack.up()
    (old_pod,) = stack.uids_of("game")
    server = "--server=" + stack.secret(f"{game}-nats", "url")
    reasons = "has not saved for|no room for a checkpoint|insufficient"

    player = stack.player()
    with under_load(player) as outcome:
        sandbox.nats(server, "stream", "add", "junk", "--subjects=junk", "--defaults")
        fill = 'for size in 100000 10000 1000 50; do nats "$1" pub junk "{{Random $size $size}}" --count=40; done'
        sandbox.nats_shell(fill, server)
        player.send("build", "50000")  # So that no save fits in the room that a pruned checkpoint leaves.
        await_engine_log(stack, "insufficient")

        stack.configure(tag="v2")
        assert_refused(stack.up(status=None), reasons)
        assert_refused(stack.worldstack("status", status=1), reasons)
        player.join("grace")
        assert old_pod in stack.uids_of("game")

        sandbox.nats(server, "stream", "rm", "junk", "--force")
        await_rollout(stack, old_pod)
    assert outcome.faults == NO_FAULTS
    assert "grace" in player.players()


@pytest.mark.before_release
def test_a_world_that_is_behind_is_handed_over_whole_or_not_at_all(new_stack):
    stack = new_stack(shards=with_variables(STANDIN_TICK_WORK="300ms"))
    stack.apply()
    (old_pod,) = stack.uids_of("game")

    player = stack.player()
    with under_load(player) as outcome:
        with falling_behind(player):
            stack.configure(tag="v2")
            try:
                stack.apply()
            except WorldstackError as refusal:
                assert_refused(str(refusal), BEHIND)
        await_rollout(stack, old_pod)
    assert outcome.faults == NO_FAULTS
    assert not loss_marks(stack)


@pytest.mark.before_release
def test_a_gate_that_has_never_reached_nats_serves_players_and_holds_a_handover_up(stack, game):
    stack.apply()
    (old_pod,) = stack.uids_of("game")
    gate = stack.get("deployment", f"{game}-gate")
    gate["metadata"] = {"name": "deaf-gate", "namespace": stack.namespace}
    gate["spec"]["selector"]["matchLabels"]["deaf"] = "true"
    gate["spec"]["template"]["metadata"]["labels"]["deaf"] = "true"
    gate["spec"]["template"]["spec"]["initContainers"][0]["env"].append({"name": "NATS_URL", "value": "127.0.0.1:1"})
    stack.kubectl("create", "-f-", input=json.dumps(gate))
    stack.kubectl("rollout", "status", "deployment/deaf-gate", "--timeout=120s")

    with under_load(stack.player()) as outcome:
        assert_refused(stack.worldstack("restart", "game", "--yes", status=2), "a gate does not answer")
        stack.kubectl("delete", "deployment", "deaf-gate")
        await_rollout(stack, old_pod)
    assert outcome.faults == NO_FAULTS
