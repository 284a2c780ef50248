"""Faults on real pods, each ending with the players counted. A wipe is first shown to be real, without the guard."""

import base64
import json
from functools import partial

import pytest

from support.faults import checkpoints, delete_pod, variable_set
from support.players import read_frame
from support.sandbox import eventually
from support.snapshots import snapshot
from worldstack import WorldstackError

UNGUARDED = "snapshots.guard = false"
ONE_POD = 'shards."*".second_pod = false'  # So that no old pod takes the world back.
NO_AUTH = {"auth": "http://127.0.0.1:1"}


@pytest.fixture(params=["guarded", "bare"])
def played(request, new_stack):
    """A stack with two players, and who should be left after a wipe."""
    stack = new_stack(tier=ONE_POD if request.param == "guarded" else UNGUARDED)
    stack.apply()
    stack.player().join("ada", "grace")
    return stack, ("ada", "grace") if request.param == "guarded" else ()


def test_the_guard_outlasts_an_auth_outage_at_boot(played):
    stack, survivors = played
    stack.configure(pins=NO_AUTH)
    with pytest.raises(WorldstackError, match="connection refused"):
        stack.apply()
    stack.configure()
    stack.apply()
    stack.player().expect(*survivors)


@pytest.mark.parametrize("new_stored_stack", ["s3"], indirect=True)
def test_a_world_on_s3_outlasts_an_auth_outage_too(new_stored_stack):
    (stack := new_stored_stack(tier=ONE_POD)).apply()
    stack.player().join("ada")
    test_the_guard_outlasts_an_auth_outage_at_boot((stack, ["ada"]))


def test_the_guard_outlasts_a_stop_during_boot(played):
    stack, survivors = played
    with variable_set(stack, "STANDIN_RESTORE_DELAY=1h"):
        eventually(lambda: "restoring slowly" in stack.kubectl("logs", stack.shard, "--container=shard"))
    stack.player().expect(*survivors)


def test_the_guard_outlasts_an_image_that_cannot_read_the_snapshot(played):
    stack, survivors = played
    stack.configure(shards={"game": {"env": {"STANDIN_UNKNOWN_COMPONENT": "player"}}})
    if survivors:
        with pytest.raises(
            WorldstackError, match=r"(?s)keeps exiting \(status 0\).*component player is not registered"
        ):
            stack.apply()
        troubles = json.loads(stack.worldstack("status", "--format=json", status=1))["troubles"]
        assert any("worldstack rollback test" in each["remedy"] for each in troubles)
        stack.configure()
    stack.apply()  # The bare engine comes up healthy.
    stack.player().expect(*survivors)


def test_a_shard_does_not_start_while_its_guard_cannot_read_nats(new_stack):
    stack = new_stack(pins={"nats": "nats://127.0.0.1:1"})
    with pytest.raises(WorldstackError, match="will not start: cannot read NATS") as failure:
        stack.apply()
    assert "panic" not in str(failure.value)


@pytest.mark.alone  # The engine gives a save 2 s and a load 5 s, which 50 MB miss on cores that are busy.
def test_a_large_world_survives_losing_nats_alone_and_together_with_it(new_stack, game):
    stack = new_stack(tier="snapshots.rate = 1", pins={"nats": "provision"})
    stack.apply()
    player, nats = stack.player(), f"{game}-nats-0"

    # NATS is killed outright while one 50 MB save follows another.
    player.join("ada")
    player.send("build", "50000000")
    url = base64.b64decode(stack.get("secret", f"{game}-nats")["data"]["url"]).decode()
    saved = partial(stack.sandbox.nats, f"--server={url}", "object", "info", f"studio_{game}_game_snapshot", "snapshot")
    eventually(lambda: " MiB" in saved())
    stack.sandbox.kill(stack.pods()[f"{game}-nats"])
    eventually(lambda: stack.get("pod", nats)["status"]["containerStatuses"][0]["restartCount"])
    stack.sandbox.kill(stack.pods()["game"])
    player.expect("ada")
    assert [len(terrain) for terrain in player.values("terrain")] == [50_000_000]

    backup = stack.worldstack("snapshot backup", "--to", stack.project.root, stderr=-1).strip()
    stack.worldstack("snapshot reset", "--yes")
    player.expect()
    stack.worldstack("snapshot restore", "--from", backup, "--yes")
    player.expect("ada")
    assert [len(terrain) for terrain in player.values("terrain")] == [50_000_000]


def test_the_final_save_lands_when_nats_stops_too_and_on_eviction(new_stack, game):
    stack = new_stack(
        tier="snapshots.rate = 1000000", pins={"nats": "provision"}
    )  # So only a final save holds a player.
    stack.apply()
    player = stack.player()
    player.join("ada")
    stack.kubectl("delete", "pod", f"{game}-nats-0", stack.pods()["game"]["metadata"]["name"])
    player.expect("ada")

    player.join("grace")
    name = stack.pods()["game"]["metadata"]["name"]
    with player.post("CardinalService/StartEventStream") as stream:
        read_frame(stream)
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
        stack.kubectl(
            "create", "--raw", f"/api/v1/namespaces/{stack.namespace}/pods/{name}/eviction", "-f-", input=eviction
        )
        stack.kubectl("wait", "--for=delete", "pod", name, "--timeout=120s")
    player.expect("ada", "grace")


def test_failed_saves_are_cleared_away_while_the_world_runs_and_a_deleted_bucket_comes_back(stack, game):
    stack.apply()
    stack.player().join("ada")
    bucket = f"studio_{game}_game_snapshot"
    for save in ("killed", "late"):
        stack.sandbox.nats("request", f"$O.{bucket}.C.failed-{save}", "a chunk")
    subjects = partial(stack.sandbox.nats, "stream", "subjects", f"OBJ_{bucket}", "--json")
    assert subjects().count("failed-") == 2
    eventually(lambda: "failed-" not in subjects())
    delete_pod(stack)
    stack.player().expect("ada")
    assert "putting checkpoint" not in stack.kubectl("logs", stack.shard, "--container=keeper")

    stack.sandbox.nats("object", "rm", bucket, "--force")
    delete_pod(stack)
    stack.player().expect("ada")


@pytest.mark.long
def test_a_wiped_world_comes_back_from_its_newest_checkpoint_past_the_tenth(new_stack):
    (stack := new_stack(tier=ONE_POD)).apply()
    names = [f"player-{number}" for number in range(13)]
    for name in names:
        stack.player().join(name)
        delete_pod(stack)
    with variable_set(stack, "STANDIN_RESTORE_DELAY=1h"):
        eventually(lambda: "restoring slowly" in stack.kubectl("logs", stack.shard, "--container=shard"))
    stack.player().expect(*names)
    numbers = [each["number"] for each in checkpoints(stack)]
    assert numbers == sorted(set(numbers))


def test_checkpoints_with_repeated_numbers_are_read_in_the_order_of_writing(stack, game):
    """As 0.1.0 left them. The last is the world's only good copy, though its number and tick are not the highest."""
    stored = [(9, 900, "stale"), (10, 1000, "staler"), (9, 1100, "rewound"), (9, 70, "ada")]
    stack.sandbox.nats("object", "add", bucket := f"studio_{game}_checkpoints")
    for second, (number, tick, player) in enumerate(stored, 1):
        world = snapshot(tick, second, player)
        name = f"game,{number:08},{tick:012},{second},{len(world)},boot,test.local/game:v1,test.local/game:v1"
        stack.sandbox.put_object(bucket, name, world)
    stack.apply()
    stack.player().expect("ada")
    delete_pod(stack)
    stack.player().expect("ada")

    kinds = ["boot"] * 4 + ["rewound", "boot"]  # The first start found no snapshot, and says so.
    assert [(each["number"], each["kind"]) for each in checkpoints(stack)] == list(enumerate(kinds, 9))
    stack.worldstack("snapshot restore", "game", "--to=1970-01-01T00:00:03Z", "--yes")
    stack.player().expect("rewound")
