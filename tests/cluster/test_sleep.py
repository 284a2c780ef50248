"""Idle worlds give up their pods, and nobody notices."""

import pytest

from support.disasters import BACKUPS
from support.faults import checkpoints, loss_marks, run_checkpoint_job
from support.players import read_frame
from support.shards import add_lobby, announced, await_awake, with_pods
from support.waiting import eventually

SLEEPY = {"sleep_after": "5s"}

pytestmark = pytest.mark.long


def states(stack):
    return {row["name"]: row["state"] for row in stack.report("status")["workloads"]}


def test_a_request_wakes_a_sleeper_whose_command_wakes_another_and_a_stream_keeps_it_awake(new_stack):
    stack = new_stack(shards={"*": SLEEPY}, gate={"replicas": 2})
    add_lobby(stack)
    stack.apply()
    game = stack.player()
    game.join("ada")
    await_awake(stack)
    assert states(stack) == {"game": "asleep", "lobby": "asleep"}

    stack.kubectl("rollout", "restart", f"deployment/{stack.game}-gate")  # The new gates have never heard of either.
    stack.kubectl("rollout", "status", f"deployment/{stack.game}-gate")
    with game.post("CardinalService/StartEventStream") as stream:
        read_frame(stream)
        pod = stack.uids_of("game")
        game.send_once("join", "bob")
        await_awake(stack, "game", "lobby")
        eventually(lambda: announced(stack) == ["ada", "bob"])
        await_awake(stack, "game")
        assert stack.uids_of("game") == pod
    game.expect("ada", "bob")
    assert not loss_marks(stack)


def test_a_request_that_comes_as_a_world_falls_asleep_is_answered_and_run(new_stack):
    def is_stopped():
        return not stack.sandbox.cluster.get(deployment)["spec"]["replicas"]

    stack = new_stack(shards={"*": SLEEPY})
    stack.apply()
    deployment = stack.get(stack.shard)
    player = stack.player()
    player.join("ada")
    eventually(lambda: "Draining" in stack.logs("keeper"), interval=0.01)
    player.send_once("join", "bob")
    eventually(is_stopped, interval=0.01)
    player.send_once("join", "cy")
    player.expect("ada", "bob", "cy")
    assert not loss_marks(stack)


def test_sleep_is_no_drift_and_no_deploy_wakes_a_sleeper_until_it_is_told_to_stay_awake(new_stack):
    pool = SLEEPY | {"pool_size": 3}
    stack = new_stack(shards={"game": pool}, rehearsal=True, tier="snapshots.checkpoints.stale_after = 1")
    stack.up()
    assert with_pods(stack) <= {"game"}
    stack.player("game-2").join("ada")
    await_awake(stack)
    assert stack.worldstack("diff") == stack.worldstack("diff", "--drift") == ""
    stack.pulumi("preview", "--refresh", "--expect-no-changes")
    assert "asleep: game, game-2, game-3" in stack.run("worldstack", "env", "list")
    assert run_checkpoint_job(stack, "asleep")[0]

    stack.configure(shards={"game": pool | {"env": {"STANDIN_UNREGISTER": "player"}}})
    assert "game-2" in stack.worldstack("up", "--yes", status=2).partition("The rehearsal failed")[2]
    stack.configure(tag="v2")
    assert "game, game-2, game-3 will sleep on" in stack.worldstack("up", "--yes")
    assert not with_pods(stack)
    stack.player("game-2").expect("ada")
    assert stack.pods()["game-2"]["spec"]["containers"][0]["image"].endswith(":v2")

    with stack.player("game-2").post("CardinalService/StartEventStream") as stream:
        read_frame(stream)
        stack.configure(tag="v2", shards={"game": {"pool_size": 3}}, stopped=["game-2"])
        stack.pulumi("up", "--yes")
    assert with_pods(stack) == {"game", "game-3"}
    assert stack.pods()[f"{stack.game}-gate"]["spec"]["serviceAccountName"] == "default"


def test_a_sleeper_is_shown_backed_up_and_restored(new_stack, tmp_path):
    stack = new_stack(shards={"*": SLEEPY})
    stack.apply()
    player = stack.player()
    player.join("ada")
    await_awake(stack)
    assert "ada" in stack.worldstack("snapshot show", "game", "--find", "ada")
    backup = stack.back_up("--to", tmp_path)
    stack.worldstack("restart", "--yes")
    assert not with_pods(stack)

    player.join("bob")
    await_awake(stack)
    stack.worldstack("snapshot restore", "game", "--from", backup, "--yes")
    player.expect("ada")
    assert "restored" in [each["kind"] for each in checkpoints(stack)]


@pytest.mark.before_release
def test_a_restore_of_the_database_takes_a_sleeper_back_with_it(new_stack):
    stack = new_stack(tier=BACKUPS, pins={"db": "provision"}, shards={"*": SLEEPY})
    stack.up()
    player = stack.player()
    player.join("ada")
    await_awake(stack)
    backup = stack.back_up()
    player.join("bob")
    await_awake(stack)

    stack.worldstack("snapshot restore", "*", f"--from={backup}", "--yes")
    player.expect("ada")
    assert stack.psql("select name from players").split() == ["ada"]
    await_awake(stack)
    assert states(stack)["game"] == "asleep"
    assert stack.worldstack("diff", "--drift") == ""


def test_a_pool_keeps_one_idle_instance_awake_and_its_gate_may_scale_nothing_else(new_stack):
    def can_gate(*words, **options):
        account = f"--as=system:serviceaccount:{stack.namespace}:{stack.game}-gate"
        return stack.kubectl("auth", "can-i", *words, account, **options).strip()

    stack = new_stack(shards={"game": SLEEPY | {"pool_size": 2, "keep_awake": 1}})
    stack.apply()
    await_awake(stack, "game")
    with stack.player().post("CardinalService/StartEventStream") as stream:
        read_frame(stream)
        await_awake(stack, "game", "game-2")

    assert can_gate("patch", stack.shard, "--subresource=scale") == "yes"
    assert can_gate("patch", stack.shard, status=1) == "no"
    assert can_gate("patch", f"deployment/{stack.game}-gate", "--subresource=scale", status=1) == "no"


@pytest.mark.before_release
def test_a_new_sleeper_answers_once_up_has_ended_and_one_that_slept_through_a_release_is_not_rolled_back(new_stack):
    stack = new_stack()
    stack.worldstack("up", "--yes")
    stack.player().join("ada")
    stack.change(shards={"game": SLEEPY | {"pool_size": 3}})
    stack.worldstack("up", "--yes")
    stack.player("game-2").send_once("join", "bob")
    await_awake(stack)

    stack.change(tag="v2")
    stack.worldstack("up", "--yes")
    stack.player().join("cy")
    await_awake(stack)
    assert "game-2: world back" not in stack.worldstack("rollback", "--with-snapshots", "--yes")
    stack.player().expect("ada")
    stack.player("game-2").expect("bob")
